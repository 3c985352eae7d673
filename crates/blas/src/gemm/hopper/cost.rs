//! What a product costs. The constants are fitted to every variant's times on an H100.

use wavelane_hal::Properties;
use wavelane_kcache::select::cost::{bytes_to_seconds, cycles_to_seconds, overlapped};
use wavelane_primitives::tiling::{Extents, MainLoop};

use super::{Design, Kind};

/// Cycles, unless named otherwise.
struct Rates {
    start_seconds: f64,
    /// Of one depth of a tile: for each of its sums, rows and columns.
    per_sum: f64,
    per_row: f64,
    per_column: f64,
    /// No step is quicker.
    shortest_step: f64,
    /// To load a line from the L2 cache, when all compute units do.
    per_loaded_line: f64,
    /// How much of an idle compute unit's share the others gain, as power and bandwidth.
    idle_gain: f64,
    /// For each output, and for each that has no aligned neighbours.
    per_output: f64,
    per_ragged_output: f64,
}

const WARPGROUPS: Rates = Rates {
    start_seconds: 2e-6,
    per_sum: 0.0266 / 64.0,
    per_row: 1.46 / 64.0,
    per_column: 1.06 / 64.0,
    shortest_step: 350.0,
    per_loaded_line: 1.6,
    idle_gain: 0.4,
    per_output: 0.07,
    per_ragged_output: 0.64,
};

const DOUBLE: Rates = Rates {
    start_seconds: 4.5e-6,
    per_sum: 0.483 / 64.0,
    per_row: 3.36 / 64.0,
    per_column: 3.36 / 64.0,
    shortest_step: 470.0,
    per_loaded_line: 1.2,
    idle_gain: 0.27,
    per_output: 0.09,
    per_ragged_output: 1.2,
};

const CYCLES_PER_TILE: f64 = 960.0;
/// How many times as long one warpgroup takes to write an output as two do.
const LONE_WRITING: f64 = 1.45;
/// How many times as long a line takes that straddles two of the cache's.
const STRADDLING: f64 = 2.5;
/// Of the three planes of each operand.
const SPLIT_PRODUCTS: f64 = 6.0;
const PAIRING_SECONDS: f64 = 0.5e-6;
const MERGE_SECONDS: f64 = 1.7e-6;
/// The time of streaming from memory, against its peak. Narrow tiles read in shorter runs.
const STREAMING: f64 = 1.15;
const NARROW_STREAMING: f64 = 1.18;

impl Design {
    pub fn seconds(&self, device: &Properties) -> f64 {
        let Self { problem, tile, schedule, inputs, .. } = self;
        let rates =
            if matches!(tile.main_loop, MainLoop::Double { .. }) { &DOUBLE } else { &WARPGROUPS };
        let streaming = if tile.columns > 64 { STREAMING } else { NARROW_STREAMING };
        let main = overlapped([
            cycles_to_seconds(device, self.cycles(rates, device)),
            streaming * bytes_to_seconds(device, problem.bytes()),
        ]);
        let slots = schedule.grid.stream_k.sums() * problem.element.compute().size();
        let extra = match schedule.kind {
            Kind::Whole => 0.0,
            Kind::Paired => PAIRING_SECONDS,
            Kind::Split | Kind::Stream => MERGE_SECONDS + bytes_to_seconds(device, 2 * slots),
        };
        let repacking: f64 = inputs.iter().map(|input| input.staging.seconds(device)).sum();
        rates.start_seconds + repacking + main + extra
    }

    /// Of the busiest compute unit.
    fn cycles(&self, rates: &Rates, device: &Properties) -> f64 {
        let Self { problem, tile, schedule, inputs: [a, _], .. } = self;
        let (Extents { rows, columns, depth, .. }, stream_k) =
            (problem.extents, schedule.grid.stream_k);
        let units = f64::from(device.compute_units.max(1));
        let share = if problem.is_triangular { 0.5 } else { 1.0 } / units;
        let steps = depth.div_ceil(a.step_depth as usize) as f64;
        let rounds = (stream_k.whole_tiles as f64 * share).ceil();
        let run = self.merging.map_or(0, |_| stream_k.steps_in_run.get());
        let busiest = rounds * steps + run as f64;
        let average = schedule.grid.tiles() as f64 * share * steps;
        let step = self.step_cycles(rates, (schedule.blocks as f64 / units).min(1.0));

        let outputs = rows.min(tile.rows as usize) * columns.min(tile.columns as usize);
        let is_regular = problem.c.is_regular(problem.output);
        let per_output = if is_regular { rates.per_output } else { rates.per_ragged_output };
        let is_one_warpgroup = tile.main_loop == MainLoop::Narrow && tile.rows == 64;
        let per_output = per_output * if is_one_warpgroup { LONE_WRITING } else { 1.0 };
        (busiest - rates.idle_gain * (busiest - average)) * step
            + rounds * (CYCLES_PER_TILE + outputs as f64 * per_output)
    }

    /// `busy` is the share of the compute units that have a block.
    fn step_cycles(&self, rates: &Rates, busy: f64) -> f64 {
        let Self { tile, schedule, inputs: [a, b], .. } = self;
        let (rows, columns) = (f64::from(tile.rows), f64::from(tile.columns));
        let per_depth =
            rows * columns * rates.per_sum + rows * rates.per_row + columns * rates.per_column;
        let products = if tile.main_loop == MainLoop::Split { SPLIT_PRODUCTS } else { 1.0 };
        let [of_a, of_b] = [(a, tile.rows), (b, tile.columns)].map(|(input, lines)| {
            let straddling = if input.staging.has_whole_cache_lines() { 1.0 } else { STRADDLING };
            f64::from(input.loaded_lines(lines)) * straddling
        });
        let loaded = of_a + if schedule.kind == Kind::Paired { of_b / 2.0 } else { of_b };
        overlapped([
            products * f64::from(a.step_depth) * per_depth,
            loaded * rates.per_loaded_line * busy,
            rates.shortest_step,
        ])
    }
}
