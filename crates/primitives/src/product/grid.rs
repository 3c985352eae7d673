//! Which block computes what. tile_grid.h is the GPU's side.

use smallvec::SmallVec;
use wavelane_hal::{DevicePtr, Properties};
use wavelane_kcache::{apply, mirrored};

use super::{Extents, MainLoop, Product};
use crate::counting::Divisor;

/// The phases of a strided data gradient that one launch can take.
pub const MOST_PHASES: usize = 4;
/// Only the portable loop takes so many, since finding one needs 64-bit divisions.
const MANY_TILES: usize = 1 << 27;
/// In steps.
const LONG_RUN: usize = 64;

/// What becomes of the tiles that are too few to give every block one more.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    /// Each is left to one block.
    Whole,
    /// Each has the same number of blocks.
    SplitK,
    /// All blocks get as many of their steps.
    StreamK,
}

impl Sharing {
    /// What follows a tile's size in the name of a solver.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Whole => "",
            Self::SplitK => "-split-k",
            Self::StreamK => "-stream-k",
        }
    }
}

/// How the tiles of a product and their steps are dealt out to blocks.
#[derive(Debug, Clone, Copy)]
pub struct Schedule {
    /// Its kind.
    pub sharing: Sharing,
    /// The blocks of the launch.
    pub blocks: usize,
    pub(super) stream_k: StreamK,
}

impl Schedule {
    /// Whether some sums pass through scratch memory.
    pub fn has_slots(&self) -> bool {
        self.stream_k.runs > 0
    }
}

/// Mirrors `StreamK` in tile_grid.h.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(super) struct StreamK {
    pub whole_tiles: usize,
    slots: DevicePtr,
    pub steps_in_tile: Divisor,
    pub steps_in_run: Divisor,
    steps: u32,
    pub runs: u32,
    pub slot_elements: u32,
    straddles: u32,
    tiles_abreast: Divisor,
    shares: u32,
}

impl StreamK {
    /// None of these tiles is shared.
    fn after(whole_tiles: usize) -> Self {
        let one = Divisor::new(1);
        Self {
            whole_tiles,
            slots: DevicePtr::NULL,
            steps_in_tile: one,
            steps_in_run: one,
            steps: 0,
            runs: 0,
            slot_elements: 0,
            straddles: 0,
            tiles_abreast: one,
            shares: 0,
        }
    }

    pub fn shared_tiles(&self) -> usize {
        self.steps as usize / self.steps_in_tile.get()
    }
}

/// Mirrors `TileGrid` in tile_grid.h.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct TileGrid {
    #[hip("rows columns depth")]
    extents: [usize; 3],
    #[hip("tiles_down tiles_across tiles tiles_in_phase")]
    counts: [usize; 4],
    pub(super) stream_k: StreamK,
    steps: [u32; MOST_PHASES],
    chain_steps: u32,
    /// The lines of a stage that lie past the operands, and that TMA leaves out.
    pub absent_lines: u32,
    band_log_2: u32,
    tiles_in_member: Divisor,
    tiles_in_band: Divisor,
    last_band_height: Divisor,
    chiplets: Divisor,
    tiles_in_chiplet: u32,
    runs_in_chiplet: u32,
}

impl TileGrid {
    /// Each member is one tile, with a slot for each share.
    pub(super) fn of_shared_members(extents: Extents, shares: usize, slot_elements: u32) -> Self {
        let (Extents { batch, rows, columns, depth }, one) = (extents, Divisor::new(1));
        let runs = (batch * shares) as u32;
        let steps_in_tile = Divisor::new(shares);
        Self {
            extents: [rows, columns, depth],
            counts: [1, 1, batch, batch],
            stream_k: StreamK {
                steps_in_tile,
                steps: runs,
                runs,
                slot_elements,
                ..StreamK::after(0)
            },
            steps: [0; MOST_PHASES],
            chain_steps: 0,
            absent_lines: 0,
            band_log_2: 0,
            tiles_in_member: one,
            tiles_in_band: one,
            last_band_height: one,
            chiplets: one,
            tiles_in_chiplet: 0,
            runs_in_chiplet: 0,
        }
    }

    #[inline]
    pub(super) fn with_slots(mut self, slots: DevicePtr) -> Self {
        self.stream_k.slots = slots;
        self
    }
}

/// The dies of an MI300 or MI350, or of one of its partitions.
fn chiplets(device: &Properties) -> usize {
    let units = device.compute_units as usize;
    match device.architecture.processor() {
        "gfx942" => units.div_ceil(38),
        "gfx950" => units.div_ceil(32),
        _ => 1,
    }
}

impl Product {
    pub(super) fn tiles(&self) -> usize {
        self.tile.count(self.extents) * (1 + self.later_depths.len())
    }

    /// The ways to deal out the tiles, of which the first needs the least workspace.
    pub fn schedules(&self, device: &Properties) -> SmallVec<[Schedule; 6]> {
        let (tiles, steps) = (self.tiles(), self.steps());
        let is_portable = matches!(self.tile.main_loop, MainLoop::Portable { .. });
        if tiles >= MANY_TILES && !is_portable {
            return SmallVec::new();
        }
        let units = device.compute_units.max(1) as usize;
        let room = units * self.tile.resident_blocks(device);
        let chain = if self.tile.carries(self.result) { usize::MAX } else { self.chain_steps() };
        let can_share = self.output.part.is_none() && self.later_depths.is_empty() && steps > 0;
        let is_whole = self.is_direct() && steps <= chain;
        let mut all = SmallVec::from_iter(is_whole.then(|| self.whole(room)));
        if !can_share || !self.output.can_be_merged() {
            return all;
        }

        // A shorter run would not repay setting its sums aside.
        let most_shares = match self.tile.main_loop {
            MainLoop::Portable { .. } => steps / 8,
            MainLoop::Matrix { .. } => steps / 4,
            _ => steps / 2,
        };
        let (shared, fewest) =
            if is_whole { (tiles % room, 2) } else { (tiles, steps.div_ceil(chain)) };
        let filling = |blocks: usize| (blocks / shared.max(1)).min(most_shares);
        // If the chains need more runs than there is room for, the last turn is filled too.
        let turns = if is_whole { 1 } else { shared.saturating_mul(fewest).div_ceil(room) };
        let usual = filling(room.saturating_mul(turns));
        // Long runs that leave a tenth of the room idle are worth cutting into more turns.
        let is_loose = shared.saturating_mul(usual) < room.saturating_mul(turns) / 10 * 9
            && steps / usual.max(1) >= LONG_RUN;
        let finer =
            |more: usize| if is_loose { filling(room.saturating_mul(turns + more)) } else { 0 };
        let splits = [if is_whole { 0 } else { fewest }, filling(units), usual, finer(1), finer(2)];
        let mut last = 0;
        for shares in splits.into_iter().filter(|&shares| shared > 0 && shares >= fewest) {
            if shares > last {
                last = shares;
                all.extend(self.sharing(Sharing::SplitK, shared, steps.div_ceil(shares), room));
            }
        }
        let runs = room.min(shared * most_shares);
        if !is_portable && runs > shared && !runs.is_multiple_of(shared) {
            let run = shared.saturating_mul(steps).div_ceil(runs);
            all.extend(self.sharing(Sharing::StreamK, shared, run, room).filter(|_| run <= chain));
        }
        all
    }

    fn whole(&self, room: usize) -> Schedule {
        let tiles = self.tiles();
        // Half of a triangle's tiles are skipped, so the GPU is left to deal out the others.
        let stays = self.tile.is_persistent() && self.output.part.is_none();
        Schedule {
            sharing: Sharing::Whole,
            blocks: if stays { tiles.min(room) } else { tiles },
            stream_k: StreamK::after(tiles),
        }
    }

    /// Cuts the last tiles into runs, if the kernels can count them.
    fn sharing(&self, sharing: Sharing, tiles: usize, run: usize, room: usize) -> Option<Schedule> {
        let straddles = sharing == Sharing::StreamK;
        let steps_in_tile =
            if straddles { self.steps() } else { self.steps().next_multiple_of(run) };
        let slot = self.extents.rows.min(self.tile.rows as usize) * self.tile.columns as usize;
        let steps = tiles.checked_mul(steps_in_tile).filter(|&steps| steps < 1 << 30)?;
        let (whole_tiles, runs) = (self.tiles() - tiles, steps.div_ceil(run));
        let stream_k = StreamK {
            whole_tiles,
            slots: DevicePtr::NULL,
            steps_in_tile: Divisor::new(steps_in_tile),
            steps_in_run: Divisor::new(run),
            steps: steps as u32,
            runs: runs as u32,
            slot_elements: slot as u32,
            straddles: straddles.into(),
            tiles_abreast: Divisor::new(if straddles { 1 } else { tiles }),
            shares: if straddles { 0 } else { (runs / tiles) as u32 },
        };
        let blocks =
            (whole_tiles + runs).min(if self.tile.is_persistent() { room } else { usize::MAX });
        (tiles.checked_mul(slot)? < 1 << 30).then_some(Schedule { sharing, blocks, stream_k })
    }

    pub(super) fn slot_bytes(&self, &Schedule { stream_k, .. }: &Schedule) -> usize {
        let straddled = stream_k.shared_tiles().saturating_sub(1) * stream_k.straddles as usize;
        (stream_k.runs as usize + straddled)
            * (stream_k.slot_elements as usize * self.tile.element.compute().size())
    }

    pub(super) fn grid(&self, schedule: &Schedule, device: &Properties) -> TileGrid {
        let (Extents { rows, columns, depth, .. }, tile) = (self.extents, &self.tile);
        let (down, across) =
            (rows.div_ceil(tile.rows as usize), columns.div_ceil(tile.columns as usize));
        let mut steps = [0; MOST_PHASES];
        for (steps, depth) in steps.iter_mut().zip([depth].iter().chain(&self.later_depths)) {
            *steps = depth.div_ceil(tile.depth as usize) as u32;
        }
        // Each chiplet would get all its tiles from one phase, or from one corner of a triangle.
        let is_even = self.later_depths.is_empty() && self.output.part.is_none();
        let whole = schedule.stream_k.whole_tiles;
        let chiplets = if is_even && whole < 1 << 24 { chiplets(device) } else { 1 };
        let band: usize = if chiplets > 1 { 4 } else { 16 };
        TileGrid {
            extents: [rows - self.padding_rows, columns, depth],
            counts: [down, across, self.tiles(), tile.count(self.extents)],
            stream_k: schedule.stream_k,
            steps,
            chain_steps: self.chain_steps().min(i32::MAX as usize) as u32,
            absent_lines: 0,
            band_log_2: band.ilog2(),
            tiles_in_member: Divisor::new(down * across),
            tiles_in_band: Divisor::new(band * across),
            last_band_height: Divisor::new(down % band),
            chiplets: Divisor::new(chiplets),
            tiles_in_chiplet: if chiplets > 1 { (whole / chiplets) as u32 } else { 0 },
            runs_in_chiplet: if chiplets > 1 {
                schedule.stream_k.runs / chiplets as u32
            } else {
                0
            },
        }
    }
}
