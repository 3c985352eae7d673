//! The GPU solver for products much smaller or thinner than any tile, which mostly come in large batches.

use wavelane_hal::{Architecture, Geometry, Properties};
use wavelane_kcache::select::cost::{
    LAUNCH_SECONDS, bytes_to_seconds, cycles_to_seconds, overlapped,
};
use wavelane_kcache::select::{Declined, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};

use super::problem::{Lines, LinesParams};
use super::{ELEMENTS, Offers, Problem, Types, require_gpu};
use crate::counting::Divisor;
use crate::plan::{Outcome, Plan, Running, any_of};
use crate::product::hopper::LINE_BYTES;
use crate::product::{Extents, OutputParams};

static SOURCE: Source = embed!("gemm/", "gemm_tiny.hip");
const THREADS: usize = 256;
const WAVE: usize = 32;
const DEEPEST: usize = 64;
const LARGEST_OUTPUT: usize = 16 * 16;
/// A larger product must have a side or a depth as short as this.
const THIN_SIDE: usize = 8;
/// The rows and columns of a thread's outputs.
const VARIANTS: [(&str, [usize; 2]); 3] = [("", [1, 1]), ("2x2", [2, 2]), ("4x2", [4, 2])];

/// What a kernel has compiled in.
#[derive(Clone, Copy)]
struct Patch {
    types: Types,
    sides: [usize; 2],
}

impl Patch {
    fn outputs(&self) -> usize {
        self.sides[0] * self.sides[1]
    }

    /// Of one term.
    fn loads(&self) -> usize {
        self.sides[0] + self.sides[1]
    }

    fn words_in_sum(&self) -> usize {
        self.types.element.compute().size() / size_of::<u32>()
    }

    /// As far as the kernel is unrolled. What is left over is read in halves of that.
    fn terms_at_once(&self) -> usize {
        const REGISTERS: usize = 48;
        1 << (REGISTERS / (self.loads() * self.words_in_sum())).clamp(1, 8).ilog2()
    }

    fn blocks_per_unit(&self) -> usize {
        match self.outputs() * self.words_in_sum() {
            ..=4 => 4,
            5..=16 => 3,
            _ => 2,
        }
    }

    fn kernel(&self) -> Kernel {
        (self.types.template(&SOURCE, "wl::GemmTiny").with_params::<Params>())
            .with_int("height", self.sides[0] as u32)
            .with_int("width", self.sides[1] as u32)
            .with_int("terms_at_once", self.terms_at_once() as u32)
            .with_int("blocks_per_unit", self.blocks_per_unit() as u32)
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    output: OutputParams,
    #[hip("a b")]
    lines: [LinesParams; 2],
    #[hip("bands lanes")]
    counts: [Divisor; 2],
    patches: u32,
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
        let is_thin = rows.min(columns).min(depth) <= THIN_SIDE;
        Declined::unless(
            rows * columns <= LARGEST_OUTPUT || is_thin,
            "needs a tiny or thin product",
        )?;
        Declined::unless((1..=DEEPEST).contains(&depth), "needs short sums")?;
        let reach = problem.inputs.map(|it| it.strides[2].unsigned_abs().saturating_mul(depth));
        let largest = (batch * rows * columns).max(reach[0]).max(reach[1]);
        Declined::unless(largest < Divisor::LIMIT / 2, "has 32-bit indices")?;
        any_of(VARIANTS.map(|(name, sides)| {
            let patch = Patch { types: problem.types(), sides };
            let offer = Plan::offer(name, device, |plan| write(plan, problem, patch))?;
            Ok(if problem.is_small() && patch.outputs() > 1 { offer.tuning_only() } else { offer })
        }))
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        let of_types = |types| VARIANTS.map(|(_, sides)| Patch { types, sides }.kernel());
        Types::all(ELEMENTS).flat_map(of_types).collect()
    }
}

fn write(plan: &mut Plan<'_>, problem: Problem, patch: Patch) -> Outcome {
    Declined::unless(problem.part.is_none() || patch.outputs() == 1, "writes whole matrices")?;
    let Extents { batch, rows, columns, .. } = problem.extents();
    let counts @ [bands, lanes] = [rows.div_ceil(patch.sides[0]), columns.div_ceil(patch.sides[1])];
    let patches = batch * bands * lanes;
    let blocks = patches.div_ceil(THREADS);
    plan.launch(seconds(plan, &problem, patch, blocks, counts), move || {
        let (output, counts) = (problem.output().prepared(), counts.map(Divisor::new));
        let params = move |running: &Running<'_>| {
            let (output, lines) = (output.params(running), problem.lines(running));
            Ok(Params { output, lines, counts, patches: patches as u32 })
        };
        (patch.kernel(), Geometry::strided(blocks, THREADS as u32).starting_early(), params)
    });
    Ok(())
}

fn seconds(
    plan: &Plan<'_>,
    problem: &Problem,
    patch: Patch,
    blocks: usize,
    counts: [usize; 2],
) -> f64 {
    let (device, costs, depth) = (plan.device, &plan.costs.gemm, problem.extents().depth);
    let per_unit = blocks.div_ceil(device.compute_units.max(1) as usize);
    let (outputs, words) = (patch.outputs() as f64, patch.words_in_sum() as f64);
    let products = if problem.types().element.is_complex() { 2.0 * words } else { words };
    let term = patch.loads() as f64 * costs.tiny_load + outputs * products * costs.tiny_product;
    let issuing = costs.tiny_block + outputs * costs.tiny_output + depth as f64 * term;
    let [of_a, of_b, of_c] = touched_lines(problem, patch, counts);
    let line = costs.tiny_line * (1.0 + (words - 1.0) * costs.tiny_wide_line);
    let touching = depth as f64 * (of_a + of_b) * line + of_c * costs.tiny_written_line;
    let turns =
        depth / patch.terms_at_once() + (depth % patch.terms_at_once()).count_ones() as usize;
    let rounds = per_unit.div_ceil(patch.blocks_per_unit()) * (turns + 1);
    let cycles = overlapped([
        per_unit as f64 * issuing,
        per_unit as f64 * touching,
        rounds as f64 * costs.tiny_latency,
    ]);
    let moving = costs.tiny_streaming * bytes_to_seconds(device, problem.bytes());
    LAUNCH_SECONDS + overlapped([cycles_to_seconds(device, cycles), moving])
}

/// The cache lines that a wave reads of each input for one term, and those that it writes.
fn touched_lines(problem: &Problem, patch: Patch, [bands, lanes]: [usize; 2]) -> [f64; 3] {
    let [height, width] = patch.sides;
    let (across, in_wave) = (lanes.min(WAVE) as f64, (WAVE as f64 / lanes as f64).max(1.0));
    let down = in_wave.min(bands as f64);
    // Each step is a count of places, and the elements between them.
    let touched = |tensor: Lines, steps: &[(f64, isize)]| {
        let members = (in_wave / down, tensor.strides[0]);
        steps.iter().chain([&members]).fold(1.0, |lines: f64, &(count, stride)| {
            let bytes = stride.unsigned_abs() as f64 * tensor.element.size() as f64;
            lines + (count - 1.0) * (bytes / f64::from(LINE_BYTES)).min(lines)
        })
    };
    let ([a, b], c) = (problem.inputs, problem.output);
    let by_bands = |tensor: Lines| (down, tensor.strides[1].saturating_mul(height as isize));
    [
        height as f64 * touched(a, &[by_bands(a)]),
        width as f64 * touched(b, &[(across, b.strides[1])]),
        patch.outputs() as f64 * touched(c, &[(across, c.strides[2]), by_bands(c)]),
    ]
}
