//! The GPU solver for a tiny output with long sums, which tiles would leave to a single block.

use wavelane_hal::{Access, Architecture, DevicePtr, ElementType, Geometry, Properties, Stream};
use wavelane_kcache::select::cost::{LAUNCH_SECONDS, bytes_to_seconds};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Kernel, Launch, Result, Source, apply, embed, mirrored};
use wavelane_primitives::tiling::Extents;

use super::ELEMENTS;
use super::problem::{OutputParams, Plan, Problem, Product};
use crate::array::{ArrayParams, Flag};
use crate::engine::template;

static SOURCE: Source = embed!("gemm_deep.hip");
const THREADS: u32 = 256;
const SIDE: usize = 4;
const LARGEST_OUTPUT_SIDE: usize = 32;
/// Below this, the sums within a block cost more than its products.
const DEPTH_PER_SHARE: usize = 1024;
const BLOCKS_PER_UNIT: usize = 4;
/// What a block spends on reducing its square.
const BLOCK_SECONDS: f64 = 4e-6;

fn kernel(element: ElementType) -> Kernel {
    template(&SOURCE, "wl::GemmDeep", element).with_params::<Params>().with_int("side", SIDE as u32)
}

pub(super) struct Deep;

impl Solver<Problem> for Deep {
    fn name(&self) -> &'static str {
        "deep"
    }

    fn offers(
        &self,
        &problem: &Problem,
        device: &Properties,
    ) -> Result<Vec<Offer<Problem>>, Declined> {
        let Problem { element, extents: Extents { batch, rows, columns, depth }, .. } = problem;
        Declined::unless(device.architecture.is_gpu(), "needs a GPU")?;
        Declined::unless(rows.max(columns) <= LARGEST_OUTPUT_SIDE, "needs a tiny output")?;
        Declined::unless(depth >= DEPTH_PER_SHARE, "needs long sums")?;

        let (down, across) = (rows.div_ceil(SIDE), columns.div_ceil(SIDE));
        let (squares, at_once) =
            (batch * down * across, BLOCKS_PER_UNIT * device.compute_units as usize);
        let shares = (at_once / squares).clamp(1, depth / DEPTH_PER_SHARE);
        let outputs = batch * rows * columns;
        let workspace = (outputs * shares).saturating_mul(element.compute().size());
        let lines = batch * (rows * across + columns * down);
        let seconds = 2.0 * LAUNCH_SECONDS
            + bytes_to_seconds(device, lines.saturating_mul(depth).saturating_mul(element.size()))
            + BLOCK_SECONDS * (squares * shares).div_ceil(at_once) as f64;
        let offer = Offer::<Problem>::new("", seconds, move |loader| {
            let launch =
                |blocks| loader.prepare(&kernel(element), Geometry::strided(blocks, THREADS));
            let (share, merge) = (launch(squares * shares)?, launch(outputs)?);
            Ok(Box::new(DeepPlan { shares, workspace, share, merge }))
        });
        Ok(vec![offer.workspace(workspace)])
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        ELEMENTS.map(kernel).into()
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    output: OutputParams,
    lines: [ArrayParams; 2],
    partials: DevicePtr,
    members: usize,
    shares: usize,
    is_merging: Flag,
}

struct DeepPlan {
    shares: usize,
    workspace: usize,
    share: Launch,
    merge: Launch,
}

impl Plan for DeepPlan {
    fn chain(&self, depth: usize) -> usize {
        depth.div_ceil(self.shares * THREADS as usize)
    }

    fn workspace(&self) -> usize {
        self.workspace
    }

    unsafe fn run(
        &self,
        stream: &Stream,
        product: &Product<'_>,
        scratch: Option<Access<'_>>,
    ) -> Result<()> {
        let Some(partials) = scratch else { return Ok(()) };
        let mut accesses = product.accesses();
        accesses.push(partials);
        for (launch, is_merging) in [(&self.share, false), (&self.merge, true)] {
            let params = Params {
                output: product.output_params(),
                lines: product.lines(),
                partials: partials.address(),
                members: product.c.members,
                shares: self.shares,
                is_merging: is_merging.into(),
            };
            // SAFETY: the kernel keeps within the problem's extents, which the caller vouches for,
            // and the scratch has a sum for each share of each output.
            unsafe { launch.run(stream, &params, &accesses) }?;
        }
        Ok(())
    }
}
