//! The GPU solver for sums so short that writing them takes longest. It needs no matrix cores.

use wavelane_hal::{Architecture, Geometry, Properties};
use wavelane_kcache::select::cost::{bytes_to_seconds, cycles_to_seconds, overlapped};
use wavelane_kcache::select::{Declined, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};

use super::problem::LinesParams;
use super::{ELEMENTS, Offers, Problem, Types, pack, require_gpu};
use crate::counting::Divisor;
use crate::plan::{Outcome, Plan, Running, any_of};
use crate::product::{Extents, OutputParams};
use crate::{Flag, Start};

static SOURCE: Source = embed!("gemm/", "gemm_shallow.hip");
const THREADS: usize = 256;
const BLOCKS_PER_UNIT: usize = 3;
const DEEPEST: usize = 32;
/// The rows that a thread sums at once, and how often it does so at most.
const TOGETHER: usize = 4;
const MOST_TURNS: usize = 8;
const MOST_SHARED_BYTES: usize = 48 << 10;
/// The waves of every GPU divide it.
const WIDEST_WAVE: usize = 64;

/// `width` is the outputs of one store.
fn kernel(types: Types, width: usize) -> Kernel {
    (types.template(&SOURCE, "wl::GemmShallow").with_params::<Params>())
        .with_int("width", width as u32)
        .with_int("together", TOGETHER as u32)
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Staging {
    count: Divisor,
    first_thread: u32,
    threads: u32,
    start: u32,
    pitch: u32,
    is_along_depth: Flag,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Input {
    lines: LinesParams,
    #[hip("")]
    staging: Staging,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    output: OutputParams,
    inputs: [Input; 2],
    #[hip("tiles_across tiles_down depth lanes")]
    divisors: [Divisor; 4],
    rows_at_once: u32,
}

pub(super) struct Shallow;

impl Solver<Problem> for Shallow {
    fn name(&self) -> &'static str {
        "shallow"
    }

    fn offers(&self, &problem: &Problem, device: &Properties) -> Offers {
        require_gpu(device)?;
        problem.require_unscaled()?;
        let depth = problem.extents().depth;
        Declined::unless((1..=DEEPEST).contains(&depth), "needs short sums")?;
        Declined::unless(problem.part.is_none(), "writes whole matrices")?;
        let pack = pack(problem.types().result).filter(|_| problem.output.strides[2] == 1);
        let variants = [("", 1)].into_iter().chain(pack.map(|pack| ("packs", pack)));
        any_of(variants.map(|(name, width)| {
            let offer = Plan::offer(name, device, |plan| {
                write(plan, problem, Tiling::quickest(plan, &problem, width)?)
            })?;
            // These save too little to pay for compiling one more kernel.
            let is_narrow = width == 1 && pack.is_some() && problem.types().result.size() < 4;
            Ok(if problem.is_small() || is_narrow { offer.tuning_only() } else { offer })
        }))
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        let of_types = |types: Types| {
            [1].into_iter().chain(pack(types.result)).map(move |it| kernel(types, it))
        };
        Types::all(ELEMENTS).flat_map(of_types).collect()
    }
}

#[derive(Clone, Copy)]
struct Tiling {
    extents: Extents,
    width: usize,
    /// The threads that share a row.
    lanes: usize,
    turns: usize,
    tiles_across: usize,
    sum_bytes: usize,
}

impl Tiling {
    fn quickest(plan: &Plan<'_>, problem: &Problem, width: usize) -> Outcome<Self> {
        let extents @ Extents { columns, .. } = problem.extents();
        let is_aligned =
            problem.output.has_packs(&[2], width) && problem.output.at.start != Start::Listed;
        let stores = (columns + if is_aligned { 0 } else { width - 1 }).div_ceil(width);
        // With packs, the rows at once must be a multiple of eight.
        let lanes = match width {
            1 => stores.div_ceil(stores.div_ceil(THREADS / 2)),
            _ => stores.next_power_of_two().min(THREADS / 8),
        };
        let (tiles_across, sum_bytes) =
            (stores.div_ceil(lanes), problem.types().element.compute().size());
        let all = (1..=MOST_TURNS).map(|turns| Self {
            extents,
            width,
            lanes,
            turns,
            tiles_across,
            sum_bytes,
        });
        let seconds = |tiling: &Self| tiling.seconds(plan, problem);
        let quickest = all
            .filter(|it| it.shared_bytes() <= MOST_SHARED_BYTES)
            .min_by(|a, b| seconds(a).total_cmp(&seconds(b)));
        quickest.ok_or(Declined::new("lacks the shared memory"))
    }

    fn rows_at_once(&self) -> usize {
        THREADS / self.lanes
    }

    /// Of A and of B, in shared memory.
    fn lines(&self) -> [usize; 2] {
        [self.turns * TOGETHER * self.rows_at_once(), (self.lanes + 1) * self.width - 1]
    }

    /// From one depth to the next there. They are odd, for an input that comes along the depth.
    fn pitches(&self) -> [usize; 2] {
        self.lines().map(|lines| (lines + lines / 32) | 1)
    }

    fn shared_bytes(&self) -> usize {
        self.pitches().iter().sum::<usize>() * self.extents.depth * self.sum_bytes
    }

    fn tiles_down(&self) -> usize {
        self.extents.rows.div_ceil(self.lines()[0])
    }

    fn blocks(&self) -> usize {
        self.extents.batch * self.tiles_down() * self.tiles_across
    }

    fn seconds(&self, plan: &Plan<'_>, problem: &Problem) -> f64 {
        let (device, costs, [rows, columns]) = (plan.device, &plan.costs.gemm, self.lines());
        let (depth, per_unit) = (
            self.extents.depth as f64,
            self.blocks().div_ceil(device.compute_units.max(1) as usize),
        );
        let words = ((self.width + TOGETHER) * self.sum_bytes / 4) as f64;
        let writing =
            if self.width == 1 { costs.shallow_writing } else { costs.shallow_pack_writing };
        let is_shifted = self.width > 1 && !problem.output.has_packs(&[2], self.width);
        let term = if is_shifted { costs.shallow_shifted_term } else { costs.shallow_term };
        let block = costs.shallow_staging * (rows + columns) as f64 * depth
            + self.turns as f64 * (writing + term * words * depth);
        let cycles = per_unit as f64 * block
            + per_unit.div_ceil(BLOCKS_PER_UNIT) as f64 * costs.shallow_round;
        let streaming = match self.width {
            1 => costs.shallow_streaming * (4.0 / problem.output.element.size() as f64).max(1.0),
            _ => costs.shallow_pack_streaming,
        };
        let moving = streaming * bytes_to_seconds(device, problem.bytes());
        costs.shallow_seconds + overlapped([cycles_to_seconds(device, cycles), moving])
    }

    /// Each input gets the waves that its share of the elements deserves.
    fn stagings(&self, problem: &Problem) -> [Staging; 2] {
        let (lines, pitches, waves) = (self.lines(), self.pitches(), THREADS / WIDEST_WAVE);
        let share = lines[0] as f64 / (lines[0] + lines[1]) as f64;
        let of_a = ((share * waves as f64).round() as usize).clamp(1, waves - 1) * WIDEST_WAVE;
        [0, 1].map(|input| Staging {
            count: Divisor::new(lines[input]),
            first_thread: (input * of_a) as u32,
            threads: [of_a, THREADS - of_a][input] as u32,
            start: (input * pitches[0] * self.extents.depth) as u32,
            pitch: pitches[input] as u32,
            is_along_depth: problem.orders().0[input].into(),
        })
    }
}

fn write(plan: &mut Plan<'_>, problem: Problem, tiling: Tiling) -> Outcome {
    Declined::unless(tiling.blocks() < Divisor::LIMIT / 2 / THREADS, "has 32-bit indices")?;
    plan.launch(tiling.seconds(plan, &problem), move || {
        let (output, stagings) = (problem.output().prepared(), tiling.stagings(&problem));
        let divisors =
            [tiling.tiles_across, tiling.tiles_down(), tiling.extents.depth, tiling.lanes]
                .map(Divisor::new);
        let params = move |running: &Running<'_>| {
            let lines = problem.lines(running);
            Ok(Params {
                output: output.params(running),
                inputs: [0, 1].map(|input| Input { lines: lines[input], staging: stagings[input] }),
                divisors,
                rows_at_once: tiling.rows_at_once() as u32,
            })
        };
        let geometry = Geometry::strided(tiling.blocks(), THREADS as u32)
            .with_shared_bytes(tiling.shared_bytes() as u32);
        (kernel(problem.types(), tiling.width), geometry.starting_early(), params)
    });
    Ok(())
}
