//! The GPU solver for products much smaller or thinner than any tile, which mostly come in large batches.

use wavelane_hal::{Architecture, Geometry, Properties};
use wavelane_kcache::select::cost::{
    LAUNCH_SECONDS, bytes_to_seconds, cycles_to_seconds, overlapped,
};
use wavelane_kcache::select::{Declined, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};

use super::problem::LinesParams;
use super::{ELEMENTS, Offers, Problem, Types, require_gpu};
use crate::counting::Divisor;
use crate::plan::{Plan, Running};
use crate::product::hopper::LINE_BYTES;
use crate::product::{Extents, OutputParams};

static SOURCE: Source = embed!("gemm/", "gemm_tiny.hip");
const THREADS: u32 = 256;
const LARGEST_OUTPUT: usize = 16 * 16;
/// A larger one must have a side as short as this.
const THIN_SIDE: usize = 8;
const WAVE: usize = 32;
const DEEPEST: usize = 64;
/// What an output takes besides its terms, in terms.
const TERMS_PER_OUTPUT: usize = 10;
/// As far as the kernel is unrolled. What is left over is read in halves of that.
const TERMS_AT_ONCE: usize = 8;

fn kernel(types: Types) -> Kernel {
    types.template(&SOURCE, "wl::GemmTiny").with_params::<Params>()
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    output: OutputParams,
    #[hip("a b")]
    lines: [LinesParams; 2],
    #[hip("rows columns")]
    sides: [Divisor; 2],
    outputs: u32,
}

pub(super) struct Tiny;

impl Solver<Problem> for Tiny {
    fn name(&self) -> &'static str {
        "tiny"
    }

    fn offers(&self, &problem: &Problem, device: &Properties) -> Offers {
        let Extents { batch, rows, columns, depth } = problem.extents();
        require_gpu(device)?;
        problem.require_unscaled()?;
        let is_thin = rows.min(columns) <= THIN_SIDE;
        Declined::unless(
            rows * columns <= LARGEST_OUTPUT || is_thin,
            "needs a tiny or thin output",
        )?;
        Declined::unless((1..=DEEPEST).contains(&depth), "needs short sums")?;
        let outputs = batch * rows * columns;
        Declined::unless(outputs < Divisor::LIMIT / 2, "has 32-bit indices")?;

        let terms = outputs.div_ceil(device.compute_units as usize) * (depth + TERMS_PER_OUTPUT);
        Ok(vec![Plan::offer("", device, |plan| {
            let costs = &plan.costs.gemm;
            let of_term =
                costs.tiny_term.max(costs.tiny_line * touched_lines(&problem) / WAVE as f64);
            let turns =
                (depth / TERMS_AT_ONCE + (depth % TERMS_AT_ONCE).count_ones() as usize) as f64;
            let seconds = overlapped([
                cycles_to_seconds(device, terms as f64 * of_term),
                cycles_to_seconds(device, turns * costs.tiny_latency),
                bytes_to_seconds(device, problem.bytes()),
            ]);
            plan.launch(LAUNCH_SECONDS + seconds, move || {
                let (output, sides) =
                    (problem.output().prepared(), [rows, columns].map(Divisor::new));
                let params = move |running: &Running<'_>| {
                    let (output, lines) = (output.params(running), problem.lines(running));
                    Ok(Params { output, lines, sides, outputs: outputs as u32 })
                };
                let geometry = Geometry::strided(outputs.div_ceil(THREADS as usize), THREADS);
                (kernel(problem.types()), geometry.starting_early(), params)
            });
            Ok(())
        })?])
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        Types::all(ELEMENTS).map(kernel).collect()
    }
}

/// The cache lines that a wave reads for one term.
fn touched_lines(problem: &Problem) -> f64 {
    let columns = problem.extents().columns;
    let apart = |input: usize| {
        let lines = &problem.inputs[input];
        let bytes = lines.strides[1].unsigned_abs().saturating_mul(lines.element.size());
        (bytes as f64 / f64::from(LINE_BYTES)).min(1.0)
    };
    WAVE.div_ceil(columns) as f64 * apart(0) + WAVE.min(columns) as f64 * apart(1)
}
