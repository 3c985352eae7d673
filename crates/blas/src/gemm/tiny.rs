//! The GPU solver for products much smaller than any tile, which mostly come in large batches.

use wavelane_hal::{Access, Architecture, ElementType, Geometry, Properties, Stream};
use wavelane_kcache::select::cost::{LAUNCH_SECONDS, cycles_to_seconds};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Kernel, Launch, Result, Source, apply, embed, mirrored};
use wavelane_primitives::tiling::{Divisor, Extents};

use super::ELEMENTS;
use super::problem::{OutputParams, Plan, Problem, Product};
use crate::array::ArrayParams;
use crate::engine::template;

static SOURCE: Source = embed!("gemm_tiny.hip");
const THREADS: u32 = 256;
const LARGEST_OUTPUT: usize = 16 * 16;
const DEEPEST: usize = 64;
/// What a compute unit spends on one term of one output, and on the rest of an output in terms.
const CYCLES_PER_TERM: f64 = 0.12;
const TERMS_PER_OUTPUT: usize = 10;

fn kernel(element: ElementType) -> Kernel {
    template(&SOURCE, "wl::GemmTiny", element).with_params::<Params>()
}

pub(super) struct Tiny;

impl Solver<Problem> for Tiny {
    fn name(&self) -> &'static str {
        "tiny"
    }

    fn offers(
        &self,
        &problem: &Problem,
        device: &Properties,
    ) -> Result<Vec<Offer<Problem>>, Declined> {
        let Problem { element, extents: Extents { batch, rows, columns, depth }, .. } = problem;
        Declined::unless(device.architecture.is_gpu(), "needs a GPU")?;
        Declined::unless(rows * columns <= LARGEST_OUTPUT, "needs a tiny output")?;
        Declined::unless((1..=DEEPEST).contains(&depth), "needs short sums")?;
        let outputs = batch * rows * columns;
        Declined::unless(outputs < Divisor::LIMIT / 2, "has 32-bit indices")?;

        let terms = outputs.div_ceil(device.compute_units as usize) * (depth + TERMS_PER_OUTPUT);
        let seconds = LAUNCH_SECONDS + cycles_to_seconds(device, terms as f64 * CYCLES_PER_TERM);
        Ok(vec![Offer::<Problem>::new("", seconds, move |loader| {
            let geometry = Geometry::strided(outputs.div_ceil(THREADS as usize), THREADS);
            let launch = loader.prepare(&kernel(element), geometry.starting_early())?;
            let sides = [rows, columns].map(Divisor::new);
            Ok(Box::new(TinyPlan { sides, outputs: outputs as u32, launch }))
        })])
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
    #[hip("rows columns")]
    sides: [Divisor; 2],
    outputs: u32,
}

struct TinyPlan {
    sides: [Divisor; 2],
    outputs: u32,
    launch: Launch,
}

impl Plan for TinyPlan {
    unsafe fn run(
        &self,
        stream: &Stream,
        product: &Product<'_>,
        _: Option<Access<'_>>,
    ) -> Result<()> {
        let params = Params {
            output: product.output_params(),
            lines: product.lines(),
            sides: self.sides,
            outputs: self.outputs,
        };
        // SAFETY: the kernel keeps within the problem's extents, which the caller vouches for.
        unsafe { self.launch.run(stream, &params, &product.accesses()) }
    }
}
