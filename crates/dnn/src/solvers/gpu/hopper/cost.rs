//! What a launch of implicit_hopper.hip costs. The constants are fitted to an H100.

use wavelane_hal::Properties;
use wavelane_kcache::select::cost::{bytes_to_seconds, cycles_to_seconds, overlapped};
use wavelane_primitives::tiling::{Extents, HopperTile};

use super::LINE;
use crate::recipe::Recipe;

const START_SECONDS: f64 = 2.45e-6;
/// The time of streaming from memory, against its peak.
const STREAMING: f64 = 1.24;
/// How much of an idle compute unit's share the others gain, as power and bandwidth.
const IDLE_GAIN: f64 = 0.42;
const CYCLES_PER_TILE: f64 = 570.0;

/// The cycles of a step: for each of a tile's sums, rows and columns, and at least.
const PER_SUM: f64 = 0.0327;
const PER_ROW: f64 = 1.6;
const PER_COLUMN: f64 = 1.1;
const SHORTEST_STEP: f64 = 340.0;
/// TMA's, for a line that it gathers or pads: a pixel's, and a weight gradient's.
const PER_SLOW_LINE: f64 = 4.75;
const PER_PADDED_COLUMN: f64 = 7.3;
/// How many times as long split precision multiplies and loads.
const SPLIT: [f64; 2] = [4.2, 1.4];

/// The cycles of a fused epilogue, for a tile and for each of its columns. A wave takes 16 rows and
/// mostly waits, so a tall tile takes the same time as a flat one.
const PER_FUSED_TILE: f64 = 1000.0;
const PER_FUSED_COLUMN: f64 = 30.0;

pub(super) fn fusion_seconds(device: &Properties, tile: &HopperTile, extents: Extents) -> f64 {
    let turns = tile.grid(extents).tiles().div_ceil(device.compute_units.max(1) as usize);
    let columns = (tile.columns as usize).min(extents.columns.next_multiple_of(LINE));
    cycles_to_seconds(device, turns as f64 * (PER_FUSED_TILE + PER_FUSED_COLUMN * columns as f64))
}

/// How a tile's sums are written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Writing {
    Mapped,
    /// In this many lattices, of which all but one are blank.
    Packs(usize),
    Scattered,
    Partial,
}

pub(super) struct Launch<'a> {
    pub tile: &'a HopperTile,
    /// Of one phase, or of all the shares.
    pub extents: Extents,
    /// Of each phase.
    pub depths: &'a [usize],
    /// The share of the steps whose lines TMA must pad, which is slow.
    pub padded_steps: f64,
    pub writing: Writing,
    pub is_split: bool,
    pub is_for_weights: bool,
    /// Whether the input's windows are gathered, and are no plain matrix.
    pub has_windows: bool,
    pub traffic: usize,
}

impl Launch<'_> {
    pub fn seconds(&self, recipe: &Recipe<'_>) -> f64 {
        let (device, tile) = (recipe.device, self.tile);
        let (units, tiles) =
            (device.compute_units.max(1) as usize, tile.grid(self.extents).tiles());
        let per_output = match self.writing {
            Writing::Mapped => 0.04,
            Writing::Packs(lattices) => 0.017 + 0.059 * lattices as f64,
            Writing::Partial if self.is_split => 0.08,
            Writing::Partial => 0.23,
            Writing::Scattered => 0.33,
        };
        let writing = CYCLES_PER_TILE + f64::from(tile.rows * tile.columns) * per_output;
        let (step, average) = (self.step_cycles(), tiles as f64 / units as f64);
        // The first block has the most to do.
        let in_phase = |(phase, depth): (usize, &usize)| {
            let turns = ((phase + 1) * tiles).div_ceil(units) - (phase * tiles).div_ceil(units);
            let (turns, steps) = (turns as f64, depth.div_ceil(LINE) as f64);
            (turns - IDLE_GAIN * (turns - average)) * steps * step + turns * writing
        };
        let cycles = self.depths.iter().enumerate().map(in_phase).sum();
        let moving = STREAMING * bytes_to_seconds(device, self.traffic);
        START_SECONDS + overlapped([cycles_to_seconds(device, cycles), moving])
    }

    fn step_cycles(&self) -> f64 {
        let Self { tile, extents, is_for_weights, .. } = *self;
        let (rows, columns) = (f64::from(tile.rows), f64::from(tile.columns));
        let absent =
            (rows - extents.rows as f64).max(0.0) + (columns - extents.columns as f64).max(0.0);
        let gathered = if self.has_windows && !is_for_weights { rows } else { 0.0 };
        let whole = PER_SLOW_LINE * gathered.max(absent);
        let padded = match is_for_weights {
            true => PER_PADDED_COLUMN * columns,
            false => PER_SLOW_LINE * (rows + columns),
        };
        let [multiplying, loading] = if self.is_split { SPLIT } else { [1.0; 2] };
        overlapped([
            multiplying * (PER_SUM * rows * columns + PER_ROW * rows + PER_COLUMN * columns),
            loading * (whole + self.padded_steps * (padded - whole).max(0.0)),
            SHORTEST_STEP,
        ])
    }
}
