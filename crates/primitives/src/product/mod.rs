//! The one matrix product: a launch of a main loop over tiles, how blocks share their depth, and
//! where their sums go. GEMM and convolutions differ only in the loaders that their kernels have.

mod cost;
mod grid;
pub mod hopper;
mod matrix_unit;
mod merge;
mod output;
mod repack;
mod tile;

pub use cost::{Loading, peak_flops};
pub use grid::{MOST_PHASES, Schedule, Sharing, TileGrid};
pub use matrix_unit::MatrixUnit;
pub use merge::Shares;
pub use output::{Lattice, Output, OutputParams, PreparedOutput};
pub use repack::{Copies, Repacking};
pub use tile::{MainLoop, Tile};

use smallvec::SmallVec;
use wavelane_hal::{ElementType, Properties};
use wavelane_kcache::select::Declined;
use wavelane_kcache::{Kernel, Result, Source};

use crate::chain::longest_chain_on_gpu;
use crate::plan::{Outcome, Plan, Running};
use crate::{Ending, HEADERS};

/// The parts of an `f32` in split precision.
pub const SPLIT_PLANES: usize = 3;
/// In seconds, of a launch that is bound by its loads.
const LONGEST_EARLY_START: f64 = 25e-6;

/// The sizes of a batch of products.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Extents {
    /// The products.
    pub batch: usize,
    /// M.
    pub rows: usize,
    /// N.
    pub columns: usize,
    /// K.
    pub depth: usize,
}

/// One launch of a main loop.
#[derive(Debug, Clone)]
pub struct Product {
    /// The tile, which names the loop and the types of the inputs and of the sums.
    pub tile: Tile,
    /// The type that the kernel writes. Sums for an output of another type all pass through slots.
    pub result: ElementType,
    /// Those of the deepest phase, with any padding.
    pub extents: Extents,
    /// The rows at their end that the output lacks.
    padding_rows: usize,
    /// The depths of the later phases, each of which is a batch like the first.
    pub later_depths: SmallVec<[usize; MOST_PHASES]>,
    /// The most terms that one accumulator may add up in a row.
    pub longest_chain: usize,
    /// Where the sums go.
    pub output: Output,
    /// What the loaders cost.
    pub loading: Loading,
    /// Whether even whole tiles are bound by loads that their neighbours make too.
    pub(crate) shares_loads: bool,
}

impl Product {
    /// A product of one phase, whose kernel writes the usual type for its inputs. A sum has `terms`,
    /// not counting any padding.
    pub fn new(
        tile: Tile,
        extents: Extents,
        terms: usize,
        output: Output,
        loading: Loading,
    ) -> Self {
        let (result, later_depths) = (usual_result(tile.element), SmallVec::new());
        let longest_chain = longest_chain_on_gpu(terms, output.element());
        Self {
            tile,
            result,
            extents,
            padding_rows: 0,
            later_depths,
            longest_chain,
            output,
            loading,
            shares_loads: false,
        }
    }

    /// The same with an even count of tiles down, for blocks that work in pairs.
    pub fn in_pairs(mut self) -> Self {
        let (rows, height) = (self.extents.rows, self.tile.rows as usize);
        self.padding_rows = rows.div_ceil(height) % 2 * height;
        self.extents.rows += self.padding_rows;
        self
    }

    fn steps(&self) -> usize {
        self.extents.depth.div_ceil(self.tile.depth as usize)
    }

    /// The most steps that one accumulator may add up in a row.
    fn chain_steps(&self) -> usize {
        match self.tile.main_loop {
            MainLoop::Double { .. } if self.tile.element.real() == ElementType::F32 => usize::MAX,
            // It adds each step's sum in one rounding.
            MainLoop::Split => self.longest_chain,
            // And this one each half step's.
            MainLoop::Matrix { is_split: true, .. } => self.longest_chain / 2,
            MainLoop::Warpgroup if self.tile.element.is_fp8() => self.longest_chain,
            _ if self.extents.depth <= self.longest_chain => usize::MAX,
            _ => (self.longest_chain / self.tile.depth as usize).max(1),
        }
    }

    /// Whether the kernel can write the output itself.
    fn is_direct(&self) -> bool {
        self.result == self.output.element() && self.output.has_even_columns()
    }

    /// The quickest schedule, or with `is_lean` one that needs no workspace if there is any.
    pub fn best_schedule(&self, device: &Properties, is_lean: bool) -> Outcome<Schedule> {
        let schedules =
            self.schedules(device).into_iter().take(if is_lean { 1 } else { usize::MAX });
        let timed = schedules.map(|schedule| (self.seconds(&schedule, device), schedule));
        let best = timed.min_by(|a, b| a.0.total_cmp(&b.0));
        best.map(|(_, schedule)| schedule)
            .ok_or(Declined::new("cannot share out sums this long, or tiles this many"))
    }

    /// Adds the launch, and any merging of its slots. `describe` gives the kernel, which the tile has
    /// [configured](Tile::configure), and a function that fills its `Params`.
    pub fn launch<P: Copy, F>(
        &self,
        plan: &mut Plan<'_>,
        schedule: Schedule,
        describe: impl FnOnce() -> (Kernel, F) + Send + 'static,
    ) where
        F: Fn(&Running<'_>, TileGrid, OutputParams) -> Result<P> + Send + Sync + 'static,
    {
        let Self { tile, output, .. } = *self;
        let slots = plan.scratch_bytes(self.slot_bytes(&schedule));
        let grid = self.grid(&schedule, plan.device);
        let seconds = self.loop_seconds(&schedule, plan.device);
        // Blocks that start early take whichever compute units fall idle. Neighbouring ones then no
        // longer lie side by side, where they would share their loads.
        let needs_neighbours =
            (schedule.has_slots() || self.shares_loads) && seconds > LONGEST_EARLY_START;
        plan.launch(seconds, move || {
            let ((kernel, params), placed) = (describe(), output.prepared());
            let params = move |running: &Running<'_>| {
                params(running, grid.with_slots(running.address_of(slots)), placed.params(running))
            };
            (kernel, tile.geometry(schedule.blocks, needs_neighbours), params)
        });
        if schedule.has_slots() {
            let seconds = self.merge_seconds(&schedule, plan.device);
            merge::write(plan, seconds, output, [tile.rows, tile.columns], grid, slots);
        } else if output.ending == Ending::Fused {
            plan.surcharge(self.fusion_seconds(plan.device));
        }
    }
}

/// The type that the sums of this type are stored as, unless a caller asks for a wider one.
pub fn usual_result(element: ElementType) -> ElementType {
    if element == ElementType::I8 { ElementType::I32 } else { element }
}

/// The kernels that merge slots and repack operands, for inputs of this type.
pub fn helper_kernels(element: ElementType) -> impl Iterator<Item = Kernel> {
    let merges = [usual_result(element), element.compute()].map(merge::kernel);
    merges.into_iter().chain([Repacking::Same.kernel(element)])
}

fn template(source: &Source, name: &str) -> Kernel {
    Kernel::template(source, name).with_headers(HEADERS)
}
