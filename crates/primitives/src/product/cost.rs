//! What a launch of any main loop costs.

use wavelane_hal::{ElementType, Properties, Vendor};
use wavelane_kcache::select::cost::{bytes_to_seconds, cycles_to_seconds, overlapped};

use super::hopper::{LINE_BYTES, LINE_ELEMENTS};
use super::{Extents, MainLoop, MatrixUnit, Product, Schedule, Sharing, Tile, merge};
use crate::cost::{Costs, LoopCosts};

/// What a kernel's loaders ask of a step.
#[derive(Debug, Clone, Copy)]
pub struct Loading {
    /// The lines that it loads, counting more for those that straddle the cache's.
    pub lines: f64,
    /// Those of them that are gathered from windows, or padded by TMA.
    pub gathered_lines: f64,
    /// How many times as long its products take for the loaders' instructions.
    pub slowdown: f64,
    /// How many times more those cost where no other block hides them.
    pub exposure: f64,
    /// The bytes of the whole launch that come from memory, or go there.
    pub traffic: usize,
}

impl Loading {
    /// Plain matrices, of which no more is loaded than they have.
    pub fn plain(tile: &Tile, Extents { rows, columns, .. }: Extents, traffic: usize) -> Self {
        let lines = rows.min(tile.rows as usize) + columns.min(tile.columns as usize);
        Self { lines: lines as f64, gathered_lines: 0.0, slowdown: 1.0, exposure: 0.0, traffic }
    }
}

/// The multiply-adds of one of Hopper's compute units in a cycle, in 16 bits.
const WARPGROUP_PEAK: f64 = 2048.0;

/// The most that a GPU can do in a second, counting a multiply-add as two operations.
pub fn peak_flops(device: &Properties, element: ElementType) -> f64 {
    let per_unit = match MatrixUnit::of(&device.architecture, element) {
        Some(MatrixUnit::Hopper) if element.size() <= 2 => {
            Some(WARPGROUP_PEAK * 2.0 / element.size() as f64)
        }
        unit => unit.and_then(|unit| unit.peak(element)),
    };
    // The runtime counts two of RDNA's compute units as one.
    let is_rdna = device.architecture.vendor() == Vendor::Amd && device.wave_size == 32;
    let lanes = if is_rdna { 128.0 } else { 64.0 };
    2.0 * per_unit.unwrap_or(lanes) * f64::from(device.compute_units)
        / cycles_to_seconds(device, 1.0)
}

impl Tile {
    /// The constants of its loop, and the multiply-adds of a compute unit in a cycle.
    fn rates(&self, costs: &'static Costs) -> (&'static LoopCosts, f64) {
        const PRODUCTS_OF_PLANES: f64 = 6.0;
        match self.main_loop {
            MainLoop::Warpgroup if self.element.is_fp8() => (&costs.fp8, WARPGROUP_PEAK * 2.0),
            MainLoop::Warpgroup => {
                (&costs.warpgroup, WARPGROUP_PEAK * 2.0 / self.element.size() as f64)
            }
            MainLoop::Split => (&costs.split, WARPGROUP_PEAK / PRODUCTS_OF_PLANES),
            MainLoop::Double { .. } => match self.element {
                ElementType::F32 => (&costs.widened, 128.0),
                ElementType::F64 => (&costs.double, 128.0),
                _ => (&costs.complex, 128.0 / 4.0),
            },
            MainLoop::Matrix { unit, is_split: true, .. } => {
                let peak = unit.peak(ElementType::Bf16).unwrap_or(1.0);
                (&costs.matrix_split, peak / PRODUCTS_OF_PLANES)
            }
            MainLoop::Matrix { unit, .. } => {
                (&costs.matrix, unit.peak(self.element).unwrap_or(1.0))
            }
            MainLoop::Portable { .. } => match self.element.compute() {
                ElementType::F32 | ElementType::I32 => (&costs.portable, 128.0),
                // A complex multiply-add is four real ones.
                ElementType::C32 => (&costs.portable_wide, 128.0 / 4.0),
                ElementType::C64 => (&costs.portable_wide, 64.0 / 4.0),
                _ => (&costs.portable_wide, 64.0),
            },
        }
    }
}

impl Product {
    /// The time of the launch, and of merging its slots.
    pub fn seconds(&self, schedule: &Schedule, device: &Properties) -> f64 {
        let merging = if schedule.has_slots() { self.merge_seconds(schedule, device) } else { 0.0 };
        self.loop_seconds(schedule, device) + merging
    }

    pub(super) fn merge_seconds(&self, schedule: &Schedule, device: &Properties) -> f64 {
        merge::seconds(device, self.slot_bytes(schedule))
    }

    /// That of the busiest compute unit, or of the memory.
    pub(super) fn loop_seconds(&self, schedule: &Schedule, device: &Properties) -> f64 {
        let (costs, stream_k) = (Costs::of(device), schedule.stream_k);
        let (rates, _) = self.tile.rates(costs);
        let share = if self.output.part.is_some() { 0.5 } else { 1.0 };
        let per_unit = |tiles: usize| tiles as f64 * share / f64::from(device.compute_units.max(1));

        // The first compute unit has the most to do.
        let (mut turns, mut busiest, mut average) = (0.0, 0.0, 0.0);
        let in_phase = self.tile.count(self.extents);
        let depths = [&self.extents.depth].into_iter().chain(&self.later_depths);
        for (phase, depth) in depths.enumerate() {
            let steps = depth.div_ceil(self.tile.depth as usize) as f64;
            let so_far = per_unit(((phase + 1) * in_phase).min(stream_k.whole_tiles)).ceil();
            busiest += (so_far - turns) * steps;
            average += per_unit(in_phase) * steps;
            turns = so_far;
        }
        let runs = per_unit(stream_k.runs as usize).ceil();
        let in_runs = runs * stream_k.steps_in_run.get() as f64;
        busiest += in_runs;

        let together = (turns + runs).clamp(1.0, self.tile.resident_blocks(device) as f64);
        let busy = per_unit(schedule.blocks).min(1.0);
        let step = self.step_cycles(device, busy, together);
        let (mut delay, mut traffic) = (0.0, self.loading.traffic);
        if schedule.sharing == Sharing::StreamK {
            delay =
                self.step_cycles(device, busy * costs.product.unshared_loading, together) - step;
            traffic += self.reloaded_bytes(schedule, device);
        }
        let cycles = (busiest - rates.idle_gain.min(1.0) * (busiest - average)) * step
            + in_runs * delay
            + (turns + runs) * rates.per_tile
            + turns * self.writing_cycles(costs);
        let moving = rates.streaming * bytes_to_seconds(device, traffic);
        rates.start_seconds + overlapped([cycles_to_seconds(device, cycles), moving])
    }

    /// What stream-K reads from memory again, where whole tiles would find it in the cache.
    fn reloaded_bytes(&self, schedule: &Schedule, device: &Properties) -> usize {
        let (tiles, traffic) = (schedule.stream_k.shared_tiles(), self.loading.traffic as f64);
        let Self { tile, extents: Extents { batch, rows, columns, depth }, .. } = *self;
        let overflow = |bytes: f64| (bytes / device.l2_cache.max(1) as f64 - 0.5).clamp(0.0, 1.0);
        let line_bytes = depth as f64 * tile.element.size() as f64;
        if tiles < self.tiles() {
            let loaded = tiles as f64 * line_bytes * self.loading.lines;
            let own_traffic = traffic * tiles as f64 / self.tiles() as f64;
            let misses = Costs::of(device).product.unshared_misses * overflow(traffic);
            return ((loaded - own_traffic).max(0.0) * misses) as usize;
        }
        // The blocks then lie all over the operands, and one that overflows the cache is never found.
        let reloaded = |(lines, side): (usize, u32)| {
            let stored = traffic.min((batch * lines) as f64 * line_bytes);
            let loaded = (tiles * lines.min(side as usize)) as f64 * line_bytes;
            (loaded - stored).max(0.0) * overflow(stored)
        };
        (reloaded((rows, tile.rows)) + reloaded((columns, tile.columns))) as usize
    }

    /// `busy` is the share of the compute units that have a block. `together` blocks share one.
    fn step_cycles(&self, device: &Properties, busy: f64, together: f64) -> f64 {
        let costs = Costs::of(device);
        let (Self { tile, loading, .. }, (rates, peak)) = (self, self.tile.rates(costs));
        let is_portable = matches!(tile.main_loop, MainLoop::Portable { .. });
        // The A100 has half the lanes of later cards.
        let peak = if is_portable && device.architecture.processor() == "sm_80" {
            peak / 2.0
        } else {
            peak
        };
        let [rows, columns, depth] = [tile.rows, tile.columns, tile.depth].map(f64::from);
        let per_depth =
            rows * columns * rates.per_sum + rows * rates.per_row + columns * rates.per_column;
        let line_share = depth * tile.element.size() as f64 / f64::from(LINE_BYTES);
        let vacant = 1.0 - together / tile.resident_blocks(device) as f64;
        let exposed = loading.exposure * vacant * (loading.slowdown - 1.0).max(0.0);
        overlapped([
            (loading.slowdown + exposed) * depth * per_depth / peak,
            loading.lines * line_share * rates.per_loaded_line * busy,
            loading.gathered_lines * rates.per_gathered_line,
            rates.shortest_step / together,
        ])
    }

    fn writing_cycles(&self, costs: &'static Costs) -> f64 {
        let (Self { tile, extents, .. }, (rates, _)) = (self, self.tile.rates(costs));
        let (rows, columns) = (tile.rows as usize, tile.columns as usize);
        let outputs = match tile.main_loop {
            // Each wave writes its own rows, and each lane its own columns, whatever the others do.
            MainLoop::Warpgroup | MainLoop::Matrix { .. } if !self.output.has_packs() => {
                rows * extents.columns.next_multiple_of(32).min(columns)
            }
            _ => extents.rows.min(rows) * extents.columns.min(columns),
        };
        let is_lone = tile.main_loop == MainLoop::Warpgroup && tile.rows == 64;
        let is_wide = tile.main_loop == MainLoop::Warpgroup && self.result.size() > 2;
        let of_packs = if is_wide { costs.product.wide_output } else { rates.per_output };
        outputs as f64
            * if self.output.has_packs() { of_packs } else { rates.per_ragged_output }
            * if is_lone { costs.product.lone_writing } else { 1.0 }
    }

    /// What a fused epilogue adds, beyond the least that it could. One of Hopper's waves takes 16
    /// rows and mostly waits, so a tall tile takes the same time as a flat one.
    pub(super) fn fusion_seconds(&self, device: &Properties) -> f64 {
        if !matches!(self.tile.main_loop, MainLoop::Warpgroup | MainLoop::Split) {
            return 0.0;
        }
        let Extents { batch, rows, columns, .. } = self.extents;
        let (units, columns) = (
            device.compute_units.max(1) as usize,
            columns.next_multiple_of(LINE_ELEMENTS as usize),
        );
        let (turns, costs) = (self.tiles().div_ceil(units), &Costs::of(device).product);
        let own = turns * columns.min(self.tile.columns as usize);
        let least = (batch * rows.div_ceil(128)).saturating_mul(columns) / units;
        let cycles = costs.fused_column * own.saturating_sub(least) as f64
            + costs.fused_tile * turns.saturating_sub(1) as f64;
        cycles_to_seconds(device, cycles)
    }
}
