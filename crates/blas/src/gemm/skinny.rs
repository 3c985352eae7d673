//! The NVIDIA solver for a large 16-bit matrix times a few rows or columns, as in decoding.

use wavelane_hal::{Access, Architecture, ElementType, Geometry, Properties, Stream};
use wavelane_kcache::select::cost::{bytes_to_seconds, cycles_to_seconds, overlapped};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Kernel, Launch, Result, Source, apply, embed, mirrored};
use wavelane_primitives::tiling::{Divisor, Extents};

use super::problem::{OutputParams, Plan, Problem, Product};
use super::wave::{HALVES, mma_unit, require_packs};
use crate::array::{ArrayParams, Flag};
use crate::engine::template;

static SOURCE: Source = embed!("gemm_skinny.hip");
const THREADS: u32 = 512;
const BLOCKS_PER_UNIT: usize = 2;
/// Of each operand, in a block.
const LINES: usize = 16;
/// What a block has in flight at once.
const DEPTH_OF_ROUND: usize = 1024;

/// The costs are fitted to an H100.
const START_SECONDS: f64 = 3e-6;
const ROUND_CYCLES: f64 = 1800.0;
const WRITING_CYCLES: f64 = 1250.0;
/// The time of streaming from memory, against its peak, and what each of the few lines adds to it.
const STREAMING: f64 = 1.045;
const STREAMING_PER_LINE: f64 = 0.004;

fn kernel(element: ElementType) -> Kernel {
    template(&SOURCE, "wl::GemmSkinny", element).with_params::<Params>()
}

pub(super) struct Skinny;

impl Solver<Problem> for Skinny {
    fn name(&self) -> &'static str {
        "skinny"
    }

    fn offers(
        &self,
        &problem: &Problem,
        device: &Properties,
    ) -> Result<Vec<Offer<Problem>>, Declined> {
        let Problem { element, extents: Extents { batch, rows, columns, depth }, a, b, .. } =
            problem;
        Declined::unless(HALVES.contains(&element), "takes only f16 and bf16")?;
        mma_unit(&device.architecture, element)?;
        Declined::unless(rows.min(columns) <= LINES, "needs at most 16 rows or columns")?;
        let is_along_depth = a.is_along_lines && b.is_along_lines;
        Declined::unless(is_along_depth, "needs inputs that are contiguous along the depth")?;
        require_packs(&problem)?;
        Declined::unless(depth > 0, "has nothing to multiply")?;
        let in_member = rows.max(columns).div_ceil(LINES);
        let blocks = batch * in_member;
        let largest = blocks.saturating_mul(THREADS as usize).max(depth);
        Declined::unless(largest < Divisor::LIMIT / 2, "has 32-bit indices")?;

        let turns = blocks.div_ceil(BLOCKS_PER_UNIT * device.compute_units.max(1) as usize);
        let turn = depth.div_ceil(DEPTH_OF_ROUND) as f64 * ROUND_CYCLES + WRITING_CYCLES;
        let streaming = STREAMING + STREAMING_PER_LINE * rows.min(columns) as f64;
        let seconds = START_SECONDS
            + overlapped([
                cycles_to_seconds(device, turns as f64 * turn),
                streaming * bytes_to_seconds(device, problem.bytes()),
            ]);
        let offer = Offer::<Problem>::new("", seconds, move |loader| {
            let geometry = Geometry::strided(blocks, THREADS).starting_early();
            Ok(Box::new(SkinnyPlan {
                blocks_in_member: Divisor::new(in_member),
                has_few_rows: rows <= columns,
                launch: loader.prepare(&kernel(element), geometry)?,
            }))
        });
        Ok(vec![offer.architecture_specific()])
    }

    fn kernels(&self, target: &Architecture) -> Vec<Kernel> {
        HALVES.into_iter().filter(|&half| mma_unit(target, half).is_ok()).map(kernel).collect()
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    output: OutputParams,
    many: ArrayParams,
    few: ArrayParams,
    blocks_in_member: Divisor,
    has_few_rows: Flag,
}

struct SkinnyPlan {
    blocks_in_member: Divisor,
    has_few_rows: bool,
    launch: Launch,
}

impl Plan for SkinnyPlan {
    fn chain(&self, depth: usize) -> usize {
        depth.div_ceil(THREADS as usize / 32)
    }

    unsafe fn run(
        &self,
        stream: &Stream,
        product: &Product<'_>,
        _: Option<Access<'_>>,
    ) -> Result<()> {
        let [a, b] = product.lines();
        let (many, few) = if self.has_few_rows { (b, a) } else { (a, b) };
        let params = Params {
            output: product.output_params(),
            many,
            few,
            blocks_in_member: self.blocks_in_member,
            has_few_rows: self.has_few_rows.into(),
        };
        // SAFETY: the kernel keeps within the problem's extents, which the caller vouches for.
        unsafe { self.launch.run(stream, &params, &product.accesses()) }
    }
}
