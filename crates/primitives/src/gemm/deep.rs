//! The GPU solver for a tiny output with long sums, which tiles would leave to a single block.

use wavelane_hal::{Architecture, DevicePtr, Geometry, Properties};
use wavelane_kcache::select::cost::{LAUNCH_SECONDS, bytes_to_seconds};
use wavelane_kcache::select::{Declined, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};

use super::problem::LinesParams;
use super::{ELEMENTS, Offers, Problem, Types, require_gpu};
use crate::Flag;
use crate::plan::{Plan, Running};
use crate::product::{Extents, OutputParams};

static SOURCE: Source = embed!("gemm/", "gemm_deep.hip");
const THREADS: u32 = 256;
const SIDE: usize = 4;
const LARGEST_OUTPUT_SIDE: usize = 32;
/// Below this, the sums within a block cost more than its products.
const DEPTH_PER_SHARE: usize = 1024;
const BLOCKS_PER_UNIT: usize = 4;

fn kernel(types: Types) -> Kernel {
    types.template(&SOURCE, "wl::GemmDeep").with_params::<Params>().with_int("side", SIDE as u32)
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    output: OutputParams,
    lines: [LinesParams; 2],
    partials: DevicePtr,
    members: usize,
    shares: usize,
    is_merging: Flag,
}

pub(super) struct Deep;

impl Solver<Problem> for Deep {
    fn name(&self) -> &'static str {
        "deep"
    }

    fn offers(&self, &problem: &Problem, device: &Properties) -> Offers {
        let (types, Extents { batch, rows, columns, depth }) = (problem.types(), problem.extents());
        require_gpu(device)?;
        problem.require_unscaled()?;
        Declined::unless(rows.max(columns) <= LARGEST_OUTPUT_SIDE, "needs a tiny output")?;
        Declined::unless(depth >= DEPTH_PER_SHARE, "needs long sums")?;

        let (down, across) = (rows.div_ceil(SIDE), columns.div_ceil(SIDE));
        let (squares, at_once) =
            (batch * down * across, BLOCKS_PER_UNIT * device.compute_units as usize);
        let shares = (at_once / squares).clamp(1, depth / DEPTH_PER_SHARE);
        problem.require_short_chains(shares * THREADS as usize)?;
        let outputs = batch * rows * columns;
        let bytes = (batch * (rows * across + columns * down))
            .saturating_mul(depth)
            .saturating_mul(types.element.size());
        Ok(vec![Plan::offer("", device, |plan| {
            let partials = plan
                .scratch_bytes((outputs * shares).saturating_mul(types.element.compute().size()));
            let summing = bytes_to_seconds(device, bytes)
                + plan.costs.gemm.deep_seconds * (squares * shares).div_ceil(at_once) as f64;
            for (is_merging, blocks, seconds) in
                [(false, squares * shares, summing), (true, outputs, 0.0)]
            {
                plan.launch(LAUNCH_SECONDS + seconds, move || {
                    let output = problem.output().prepared();
                    let params = move |running: &Running<'_>| {
                        Ok(Params {
                            output: output.params(running),
                            lines: problem.lines(running),
                            partials: running.address_of(partials),
                            members: batch,
                            shares,
                            is_merging: is_merging.into(),
                        })
                    };
                    (kernel(types), Geometry::strided(blocks, THREADS), params)
                });
            }
            Ok(())
        })?])
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        Types::all(ELEMENTS).map(kernel).collect()
    }
}
