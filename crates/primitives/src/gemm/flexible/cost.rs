//! What a launch of a flexible tile costs. Its waves are mostly bound by their instructions.

use wavelane_hal::Properties;
use wavelane_kcache::select::cost::{bytes_to_seconds, cycles_to_seconds};

use super::THREADS;
use super::runs::WORD_BYTES;
use super::tiling::Tiling;
use crate::cost::{Costs, FlexibleCosts};
use crate::product::hopper::LINE_BYTES;

/// What the driver may keep of a block's shared memory.
pub(super) const RESERVED_BYTES: usize = 1 << 10;
/// The waves that a compute unit runs at once.
const SCHEDULERS: usize = 4;

impl Tiling {
    /// `bytes` are those of the operands.
    pub fn seconds(&self, device: &Properties, bytes: usize) -> f64 {
        let (costs, patch) = (&Costs::of(device).flexible, self.patch);
        let per_unit = self.blocks().div_ceil(device.compute_units.max(1) as usize) as f64;
        let fitting = device.shared_memory_per_unit / (self.shared_bytes() + RESERVED_BYTES);
        let rounds = (per_unit / fitting.clamp(1, patch.blocks_per_unit()) as f64).max(1.0);

        let (of_wave, of_task) = (self.copying(costs), self.multiplying(costs));
        let (writing_waves, of_writer) = self.writing(costs);
        let issued = patch.waves() as f64 * of_wave
            + self.tasks().next_multiple_of(SCHEDULERS) as f64 * of_task
            + writing_waves as f64 * of_writer;
        let busy = issued / SCHEDULERS as f64 + self.loaded_lines() * costs.per_loaded_line;
        let in_a_row = of_wave + self.tasks().div_ceil(patch.waves()) as f64 * of_task + of_writer;
        let waiting = self.steps() as f64 * costs.step_latency + in_a_row * costs.latency;
        let computing = cycles_to_seconds(device, per_unit * busy + rounds * waiting);

        let cut_rows =
            if self.counts[1] > 1 { self.blocks() / self.shares * self.lines[0] } else { 0 };
        let moving = bytes_to_seconds(device, bytes) * costs.streaming
            + bytes_to_seconds(device, cut_rows) * costs.cut_row_bytes;
        let sharing = if self.shares > 1 { costs.sharing_seconds } else { 0.0 };
        let wide = 1.0 + patch.types.element.size().saturating_sub(2) as f64 * costs.per_wide_byte;
        let computing = computing * wide;
        let unhidden = costs.unhidden_share * computing.min(moving) / self.steps() as f64;
        costs.start_seconds * wide + sharing + computing.hypot(moving) + unhidden
    }

    /// With what else every wave does.
    fn copying(&self, costs: &FlexibleCosts) -> f64 {
        let turns = self
            .stagings
            .map(|it| (self.members * it.runs * it.chunks_in_run).div_ceil(2 * THREADS));
        costs.per_wave + (self.steps() * (turns[0] + turns[1])) as f64 * costs.per_copy
    }

    fn multiplying(&self, costs: &FlexibleCosts) -> f64 {
        let (patch, slice) = (self.patch, self.patch.slice_depth());
        let lines = patch.side() * if patch.types.element.is_complex() { 2 } else { 1 };
        let reads = 2 * lines * slice / patch.unit.wave_size() as usize;
        let products =
            (lines * lines * slice) as f64 / patch.unit.peak(patch.factor).unwrap_or(1.0);
        let reading = match self.has_words() && self.share_depth >= slice {
            true => (reads * patch.factor.size() / WORD_BYTES) as f64 * costs.per_word,
            false => reads as f64 * costs.per_read,
        };
        let of_slice = reading + products * costs.per_product_cycle;
        self.share_depth.div_ceil(slice * self.splits) as f64 * of_slice
            + patch.squares.pow(2) as f64 * costs.per_square * self.width_of_sums(costs)
    }

    /// The waves that write, and what each does.
    fn writing(&self, costs: &FlexibleCosts) -> (usize, f64) {
        let [rows, members] = self.writers();
        let of_row = costs.per_row + (self.splits - 1) as f64 * costs.per_split;
        let of_member = costs.per_member + self.lines[0].div_ceil(rows) as f64 * of_row;
        let waves = (self.lines[1] * rows * members).div_ceil(self.patch.unit.wave_size() as usize);
        (waves, self.members.div_ceil(members) as f64 * of_member * self.width_of_sums(costs))
    }

    /// How many times as long a sum takes to move as one of a single word.
    fn width_of_sums(&self, costs: &FlexibleCosts) -> f64 {
        let words = self.patch.types.element.compute().size() / WORD_BYTES;
        1.0 + (words - 1) as f64 * costs.per_wide_sum
    }

    /// Of the cache.
    fn loaded_lines(&self) -> f64 {
        let of_step = self
            .stagings
            .map(|it| it.runs as f64 * (it.run_bytes as f64 / f64::from(LINE_BYTES) + 1.0));
        (of_step[0] + of_step[1]) * (self.members * self.share_depth) as f64
            / self.step_depth as f64
    }
}
