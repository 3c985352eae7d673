//! Which block computes what.

use wavelane_hal::Properties;
use wavelane_primitives::tiling::{HopperTile, MainLoop, TileGrid};

use super::Input;
use crate::gemm::Problem;

/// A shorter run would not repay setting its sums aside.
const FEWEST_STEPS: usize = 2;

/// What becomes of the tiles that are too few to give every compute unit one more.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Whole,
    /// They are whole too, and each two blocks share their loads of B.
    Paired,
    /// Split-K: each has the same number of blocks.
    Split,
    /// Stream-K: all compute units get as many of their steps.
    Stream,
}

impl Kind {
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Whole => "",
            Self::Paired => "-paired",
            Self::Split => "-split-k",
            Self::Stream => "-stream-k",
        }
    }
}

/// Pairs have kernels of their own.
pub(super) fn can_pair(tile: &HopperTile) -> bool {
    tile.main_loop == MainLoop::Narrow
        && matches!([tile.rows, tile.columns], [128, 256] | [128, 128] | [64, 128])
}

#[derive(Clone, Copy)]
pub(super) struct Schedule {
    pub kind: Kind,
    pub grid: TileGrid,
    pub blocks: usize,
}

impl Schedule {
    pub fn all(
        problem: &Problem,
        tile: &HopperTile,
        [a, b]: &[Input; 2],
        device: &Properties,
    ) -> impl Iterator<Item = Self> {
        let (mut grid, units) = (tile.grid(problem.extents), device.compute_units.max(1) as usize);
        grid.absent_lines = tile.rows.max(a.step_depth) - a.loaded_lines(tile.rows)
            + (tile.columns - b.loaded_lines(tile.columns));
        // Half of a triangle's tiles are skipped, so the GPU is left to deal out the others.
        let blocks = if problem.is_triangular { grid.tiles() } else { grid.tiles().min(units) };
        let whole = Self { kind: Kind::Whole, grid, blocks };
        let paired = (can_pair(tile)
            && !problem.is_triangular
            && problem.extents.columns >= tile.columns as usize
            && problem.extents.rows.div_ceil(tile.rows as usize).is_multiple_of(2)
            && blocks.is_multiple_of(2))
        .then_some(Self { kind: Kind::Paired, ..whole });

        let left = if problem.is_triangular { 0 } else { grid.tiles() % units };
        let steps = problem.extents.depth.div_ceil(a.step_depth as usize);
        let slot = problem.extents.rows.min(tile.rows as usize) * tile.columns as usize;
        let shared = move |kind, runs: usize| {
            let stream_k =
                (runs > left).then(|| grid.stream_k.of_last(left, steps, runs, slot))??;
            let blocks = if stream_k.whole_tiles > 0 { units } else { stream_k.runs() };
            let mut grid = grid;
            grid.stream_k = stream_k;
            Some(Self { kind, grid, blocks })
        };
        let runs = units.min(left * (steps / FEWEST_STEPS));
        let even_runs = runs - runs % left.max(1);
        let stream = shared(Kind::Stream, runs).filter(|_| runs > even_runs);
        [Some(whole), paired, shared(Kind::Split, even_runs), stream].into_iter().flatten()
    }
}
