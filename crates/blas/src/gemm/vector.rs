//! The GPU solver for a single row or column of outputs, too small to repay a second launch.

use wavelane_hal::{Access, Architecture, ElementType, Geometry, Properties, Stream};
use wavelane_kcache::select::cost::{
    LAUNCH_SECONDS, bytes_to_seconds, cycles_to_seconds, overlapped,
};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Kernel, Launch, Result, Source, apply, embed, mirrored};
use wavelane_primitives::tiling::{Divisor, Extents};

use super::problem::{OutputParams, Plan, Problem, Product};
use crate::array::{ArrayParams, Flag};
use crate::engine::template;

static SOURCE: Source = embed!("gemm_vector.hip");
const ELEMENTS: [ElementType; 2] = [ElementType::F32, ElementType::F64];
const THREADS: u32 = 512;
/// Those of a block. In `f32` they fill a sector of memory.
const LINES: usize = 8;
const BLOCKS_PER_UNIT: usize = 2;
/// What a block has in flight at once, and how long it waits for that.
const DEPTH_OF_ROUND: usize = 512;
const ROUND_CYCLES: f64 = 1000.0;
/// The time of reading single sectors, against the memory's peak.
const STREAMING: f64 = 1.5;

fn kernel(element: ElementType) -> Kernel {
    let kernel = template(&SOURCE, "wl::GemmVector", element).with_params::<Params>();
    kernel.with_int("threads", THREADS).with_int("lines", LINES as u32)
}

pub(super) struct Vector;

impl Solver<Problem> for Vector {
    fn name(&self) -> &'static str {
        "vector"
    }

    fn offers(
        &self,
        &problem: &Problem,
        device: &Properties,
    ) -> Result<Vec<Offer<Problem>>, Declined> {
        let Problem { element, extents: Extents { batch, rows, columns, depth }, .. } = problem;
        Declined::unless(device.architecture.is_gpu(), "needs a GPU")?;
        Declined::unless(ELEMENTS.contains(&element), "takes only f32 and f64")?;
        Declined::unless(rows.min(columns) == 1, "needs a single row or column")?;
        let (is_row, in_member) = (rows == 1, rows.max(columns).div_ceil(LINES));
        let blocks = batch * in_member;
        Declined::unless(blocks < Divisor::LIMIT / 2 / THREADS as usize, "has 32-bit indices")?;

        let turns = blocks.div_ceil(BLOCKS_PER_UNIT * device.compute_units.max(1) as usize);
        let rounds = turns as f64 * depth.div_ceil(DEPTH_OF_ROUND) as f64;
        let seconds = LAUNCH_SECONDS
            + overlapped([
                cycles_to_seconds(device, rounds * ROUND_CYCLES),
                STREAMING * bytes_to_seconds(device, problem.bytes()),
            ]);
        let is_along_depth = if is_row { problem.b } else { problem.a }.is_along_lines;
        Ok(vec![Offer::<Problem>::new("", seconds, move |loader| {
            let geometry = Geometry::strided(blocks, THREADS).starting_early();
            let launch = loader.prepare(&kernel(element), geometry)?;
            let blocks_in_member = Divisor::new(in_member);
            Ok(Box::new(VectorPlan { blocks_in_member, is_along_depth, is_row, launch }))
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
    matrix: ArrayParams,
    vector: ArrayParams,
    blocks_in_member: Divisor,
    is_along_depth: Flag,
    is_row: Flag,
}

struct VectorPlan {
    blocks_in_member: Divisor,
    is_along_depth: bool,
    is_row: bool,
    launch: Launch,
}

impl Plan for VectorPlan {
    fn chain(&self, depth: usize) -> usize {
        depth.div_ceil(THREADS as usize / LINES)
    }

    unsafe fn run(
        &self,
        stream: &Stream,
        product: &Product<'_>,
        _: Option<Access<'_>>,
    ) -> Result<()> {
        let [a, b] = product.lines();
        let (matrix, vector) = if self.is_row { (b, a) } else { (a, b) };
        let params = Params {
            output: product.output_params(),
            matrix,
            vector,
            blocks_in_member: self.blocks_in_member,
            is_along_depth: self.is_along_depth.into(),
            is_row: self.is_row.into(),
        };
        // SAFETY: the kernel keeps within the problem's extents, which the caller vouches for.
        unsafe { self.launch.run(stream, &params, &product.accesses()) }
    }
}
