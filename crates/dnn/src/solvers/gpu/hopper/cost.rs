//! What a launch of implicit_hopper.hip costs. The constants are fitted to an H100.

use wavelane_blas::tiling::{Extents, HopperTile};

use super::LINE;
use crate::recipe::Recipe;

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
    /// The share of the steps whose lines the copy engine must pad, which is slow.
    pub padded_steps: f64,
    pub writing: Writing,
    pub is_split: bool,
    pub traffic: usize,
}

impl Launch<'_> {
    pub fn seconds(&self, recipe: &Recipe<'_>) -> f64 {
        let Self { tile, extents, .. } = *self;
        let (units, tiles) =
            (recipe.device.compute_units.max(1) as usize, tile.grid(extents).tiles());
        let (rows, columns) = (f64::from(tile.rows), f64::from(tile.columns));
        let absent =
            (rows - extents.rows as f64).max(0.0) + (columns - extents.columns as f64).max(0.0);
        let whole = (rows * columns / 26.0).max(2.9 * (rows + columns)).max(8.0 * absent);
        let padded = whole.max(8.0 * (rows + columns));
        let step =
            (whole + self.padded_steps * (padded - whole)) * if self.is_split { 5.0 } else { 1.0 };
        let writing = 300.0
            + columns
                * match self.writing {
                    Writing::Mapped => 6.0,
                    Writing::Packs(lattices) => 5.0 + 4.0 * lattices as f64,
                    Writing::Partial => 12.0,
                    Writing::Scattered => 25.0,
                };
        // The first block has the most to do.
        let in_phase = |(phase, depth): (usize, &usize)| {
            let turns = ((phase + 1) * tiles).div_ceil(units) - (phase * tiles).div_ceil(units);
            turns as f64 * (depth.div_ceil(LINE) as f64 * step + writing)
        };
        let cycles: f64 = self.depths.iter().enumerate().map(in_phase).sum();
        let computing =
            2e-6 + wavelane_kcache::select::cost::cycles_to_seconds(recipe.device, cycles);
        recipe.overlapped_seconds(computing, self.traffic)
    }
}
