//! The shape of a flexible tile, and where its parts lie in shared memory.

use super::runs::{Runs, Staging};
use super::{Patch, THREADS};

#[derive(Clone, Copy)]
pub(super) struct Tiling {
    pub patch: Patch,
    /// Of a tile, like its rows and columns.
    pub members: usize,
    pub lines: [usize; 2],
    /// The tiles down, across and along the batch.
    pub counts: [usize; 3],
    /// The waves that share a patch's depth, and the blocks that share a tile's.
    pub splits: usize,
    pub shares: usize,
    pub share_depth: usize,
    pub step_depth: usize,
    pub runs: [Runs; 2],
    pub stagings: [Staging; 2],
}

impl Tiling {
    pub fn patches(&self, side: usize) -> usize {
        self.lines[side].div_ceil(self.patch.side())
    }

    pub fn tasks(&self) -> usize {
        self.members * self.patches(0) * self.patches(1) * self.splits
    }

    pub fn steps(&self) -> usize {
        self.share_depth.div_ceil(self.step_depth)
    }

    pub fn blocks(&self) -> usize {
        self.counts.iter().product::<usize>() * self.shares
    }

    /// The rows and the members that the block writes at once.
    pub fn writers(&self) -> [usize; 2] {
        let rows = (THREADS / self.lines[1]).min(self.lines[0]);
        [rows, (THREADS / self.lines[1] / rows).min(self.members)]
    }

    pub fn has_words(&self) -> bool {
        self.runs.iter().all(|runs| runs.has_words)
    }

    pub fn stage_bytes(&self) -> usize {
        self.stagings[0].bytes + self.stagings[1].bytes
    }

    fn input_bytes(&self) -> usize {
        self.stage_bytes() * self.steps().min(self.patch.stages())
    }

    /// The sums take the inputs' place, unless later tasks need those.
    pub fn sums_start(&self) -> usize {
        if self.tasks() > self.patch.waves() { self.input_bytes() } else { 0 }
    }

    /// It spreads a square's rows over the banks.
    pub fn sums_pitch(&self) -> usize {
        match self.lines[1] {
            ..=4 => 4,
            columns => columns.next_multiple_of(8) | 8,
        }
    }

    pub fn sums_in_split(&self) -> usize {
        self.members * self.lines[0] * self.sums_pitch()
    }

    pub fn shared_bytes(&self) -> usize {
        let sums = self.splits * self.sums_in_split() * self.patch.types.element.compute().size();
        (self.sums_start() + sums).max(self.input_bytes())
    }
}
