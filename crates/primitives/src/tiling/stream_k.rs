//! Stream-K: blocks share the depth of the tiles that would otherwise leave some of them idle.

use wavelane_hal::DevicePtr;
use wavelane_kcache::{apply, mirrored};

use super::Divisor;

/// Mirrors `StreamK` in tile_grid.h.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct StreamK {
    /// The first tiles, which one block each takes whole.
    pub whole_tiles: usize,
    /// Where blocks leave their partial sums.
    pub slots: DevicePtr,
    /// The steps in a tile's depth.
    pub steps_in_tile: Divisor,
    /// The steps in a block's share.
    pub steps_in_run: Divisor,
    steps: u32,
    /// The sums in one slot.
    pub slot_elements: u32,
}

impl StreamK {
    /// No tile is shared.
    #[inline]
    pub fn none(tiles: usize) -> Self {
        let one = Divisor::new(1);
        Self {
            whole_tiles: tiles,
            slots: DevicePtr::NULL,
            steps_in_tile: one,
            steps_in_run: one,
            steps: 0,
            slot_elements: 0,
        }
    }

    /// Deals the steps of the last `tiles` out to at most `blocks`, if the kernels can count them.
    pub fn of_last(
        self,
        tiles: usize,
        steps_in_tile: usize,
        blocks: usize,
        slot_elements: usize,
    ) -> Option<Self> {
        let steps = tiles.checked_mul(steps_in_tile).filter(|&steps| steps < 1 << 22)?;
        (tiles.checked_mul(slot_elements)? < 1 << 26).then(|| Self {
            whole_tiles: self.whole_tiles - tiles,
            steps_in_tile: Divisor::new(steps_in_tile),
            steps_in_run: Divisor::new(steps.div_ceil(blocks)),
            steps: steps as u32,
            slot_elements: slot_elements as u32,
            ..self
        })
    }

    /// The tiles that blocks share.
    pub fn shared_tiles(&self) -> usize {
        self.steps as usize / self.steps_in_tile.get()
    }

    /// The blocks that have a share.
    pub fn runs(&self) -> usize {
        (self.steps as usize).div_ceil(self.steps_in_run.get())
    }

    /// The sums that all the slots have room for.
    pub fn sums(&self) -> usize {
        (self.runs() + self.shared_tiles()).saturating_sub(1) * self.slot_elements as usize
    }
}
