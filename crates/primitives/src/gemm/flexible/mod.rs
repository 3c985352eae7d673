//! The solver for products that fill no usual tile. Its tile is shaped for the problem at run time.

mod cost;
mod runs;
mod search;
mod tiling;

use wavelane_hal::{Architecture, DevicePtr, ElementType, Geometry, Properties};
use wavelane_kcache::select::{Declined, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};

use super::problem::LinesParams;
use super::{ELEMENTS, Offers, Problem, Types};
use crate::Flag;
use crate::counting::{Counter, Divisor};
use crate::plan::{Outcome, Plan, Running, any_of};
use crate::product::{Extents, MatrixUnit, OutputParams, Shares, Sharing};
use runs::{LooseLayout, Runs};
use search::Search;
use tiling::Tiling;

static SOURCE: Source = embed!("gemm/", "gemm_flexible.hip");
const THREADS: usize = 256;
const SQUARE_SIDE: usize = 16;
/// Past this on every side, repacking costs little beside the product.
const LONGEST_SHORT_SIDE: usize = 512;

/// What one wave multiplies at a time.
#[derive(Clone, Copy)]
struct Patch {
    types: Types,
    unit: MatrixUnit,
    /// The type that the matrix cores take the parts of an element as.
    factor: ElementType,
    /// Along each side.
    squares: usize,
}

impl Patch {
    fn all(types: Types, target: &Architecture) -> impl Iterator<Item = Self> + use<> {
        let real = types.element.real();
        let factors =
            [real].into_iter().chain((real == ElementType::F32).then_some(ElementType::F64));
        let cores = factors.filter_map(|it| Some((MatrixUnit::of(target, it)?, it))).next();
        // Wider numbers are multiplied so slowly that a larger patch would save nothing.
        let most_squares = if real.size() == 2 { 2 } else { 1 };
        (1..=most_squares).filter_map(move |squares| {
            cores.map(|(unit, factor)| Self { types, unit, factor, squares })
        })
    }

    fn side(&self) -> usize {
        self.squares * SQUARE_SIDE
    }

    fn waves(&self) -> usize {
        THREADS / self.unit.wave_size() as usize
    }

    /// Mirrors `slice_depth` in register_tile.h.
    fn slice_depth(&self) -> usize {
        self.unit.wave_size() as usize / self.factor.size()
    }

    /// AMD's copies pass through registers, and so cannot run further ahead.
    fn stages(&self) -> usize {
        if self.unit.is_amd() { 2 } else { 3 }
    }

    fn blocks_per_unit(&self) -> usize {
        if self.squares > 1 || self.types.element.is_complex() { 3 } else { 4 }
    }

    fn kernel(&self) -> Kernel {
        (self.unit.configure(self.types.template(&SOURCE, "wl::GemmFlexible")))
            .with_params::<Params>()
            .with_type("Factor", self.factor)
            .with_int("squares", self.squares as u32)
            .with_int("stages", self.stages() as u32)
            .with_int("threads", THREADS as u32)
            .with_int("blocks_per_unit", self.blocks_per_unit() as u32)
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Input {
    lines: LinesParams,
    layout: LooseLayout,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Shape {
    #[hip("blocks tasks writers")]
    counters: [Counter; 3],
    members: u32,
    tile_members: u32,
    tile_lines: [u32; 2],
    share_depth: u32,
    step_depth: u32,
    has_words: Flag,
    stage_bytes: u32,
    #[hip("sums_start sums_pitch sums_in_split")]
    sums: [u32; 3],
    slot_pitch: u32,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    inputs: [Input; 2],
    #[hip("")]
    shape: Shape,
    slots: DevicePtr,
    output: OutputParams,
}

pub(super) struct Flexible;

impl Solver<Problem> for Flexible {
    fn name(&self) -> &'static str {
        "flexible"
    }

    fn offers(&self, problem: &Problem, device: &Properties) -> Offers {
        let offer = |tiling: Tiling| {
            let suffix = if tiling.shares > 1 { Sharing::SplitK } else { Sharing::Whole }.suffix();
            let name = format_args!("{0}x{0}{suffix}", tiling.patch.side());
            Ok(Plan::offer(name, device, |plan| write(plan, *problem, tiling))?
                .architecture_specific())
        };
        any_of(quickest_tilings(problem, device)?.into_iter().map(offer))
    }

    fn kernels(&self, target: &Architecture) -> Vec<Kernel> {
        Types::all(ELEMENTS).flat_map(|types| kernels(types, target)).collect()
    }
}

pub(super) fn kernels(types: Types, target: &Architecture) -> Vec<Kernel> {
    Patch::all(types, target).map(|patch| patch.kernel()).collect()
}

pub(super) fn write_quickest(plan: &mut Plan<'_>, problem: &Problem) -> Outcome {
    let tilings = quickest_tilings(problem, plan.device)?.into_iter();
    let parts = tilings.map(|tiling| plan.part(|plan| write(plan, *problem, tiling))).collect();
    plan.append_quickest(parts)
}

/// For each patch, with and without sharing a tile's depth.
fn quickest_tilings(problem: &Problem, device: &Properties) -> Outcome<Vec<Tiling>> {
    let Extents { batch, rows, columns, depth } = problem.extents();
    problem.require_unscaled()?;
    let mut patches = Patch::all(problem.types(), &device.architecture).peekable();
    Declined::unless(patches.peek().is_some(), "needs matrix instructions for this type")?;
    Declined::unless(depth > 0, "has nothing to multiply")?;
    Declined::unless(problem.part.is_none(), "writes whole matrices")?;
    Declined::unless(rows.min(columns).min(depth) <= LONGEST_SHORT_SIDE, "needs a short side")?;
    let largest = batch.max(rows).max(columns).max(depth);
    Declined::unless(largest < Divisor::LIMIT / 2, "has 32-bit indices")?;
    let runs = [Runs::of(&problem.inputs[0])?, Runs::of(&problem.inputs[1])?];
    let best = patches.flat_map(|patch| Search::new(problem, device, patch, runs).quickest());
    let tilings = Vec::from_iter(best.flatten());
    Declined::unless(!tilings.is_empty(), "has no tile that fits").map(|()| tilings)
}

fn write(plan: &mut Plan<'_>, problem: Problem, tiling: Tiling) -> Outcome {
    let extents = problem.extents();
    let shares = Shares::new(extents, problem.output.element, tiling.shares);
    let slots = plan.scratch_bytes(shares.bytes());
    plan.launch(tiling.seconds(plan.device, problem.bytes()), move || {
        let Tiling { members, lines, runs, stagings, .. } = tiling;
        let [down, across, _] = tiling.counts;
        let [rows_at_once, members_at_once] = tiling.writers();
        let shape = Shape {
            counters: [
                [across, down, tiling.shares],
                [tiling.patches(1), tiling.patches(0), tiling.splits],
                [lines[1], rows_at_once, members_at_once],
            ]
            .map(Counter::new),
            members: extents.batch as u32,
            tile_members: members as u32,
            tile_lines: lines.map(|count| count as u32),
            share_depth: tiling.share_depth as u32,
            step_depth: tiling.step_depth as u32,
            has_words: tiling.has_words().into(),
            stage_bytes: tiling.stage_bytes() as u32,
            sums: [tiling.sums_start(), tiling.sums_pitch(), tiling.sums_in_split()]
                .map(|count| count as u32),
            slot_pitch: shares.pitch() as u32,
        };
        let layouts = [0, 1]
            .map(|it| runs[it].layout(&stagings[it], it * stagings[0].bytes, tiling.step_depth));
        let output = problem.output().prepared();
        let params = move |running: &Running<'_>| {
            let lines = problem.lines(running);
            Ok(Params {
                inputs: [0, 1].map(|it| Input { lines: lines[it], layout: layouts[it] }),
                shape,
                slots: running.address_of(slots),
                output: output.params(running),
            })
        };
        let geometry = Geometry::strided(tiling.blocks(), THREADS as u32)
            .with_shared_bytes(tiling.shared_bytes() as u32);
        (tiling.patch.kernel(), geometry.starting_early(), params)
    });
    shares.merge(plan, problem.output(), slots)
}
