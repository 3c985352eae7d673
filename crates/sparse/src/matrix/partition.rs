//! Cutting a matrix into tiles of nearly equal work. survey.hip does the same on a GPU.

use bytemuck::{Pod, Zeroable};
use wavelane_hal::{Buffer, Stream};

use crate::device::survey::EmptyTiles;
use crate::host::HostPattern;
use crate::{Result, parallel};

/// The most entries, and the most rows, in one tile.
pub(crate) const TILE_CAPACITY: u32 = 1024;
/// In place of the first column of a tile whose columns do not lie within 16 bits of it.
const FAR: u32 = u32::MAX;

/// Mirrors `RowTile` in product.h.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RowTile {
    first_row: u32,
    first_entry: u32,
    first_column: u32,
    rows: u16,
    entries: u16,
}

/// Mirrors `LongRow` in product.h.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct LongRow {
    row: u32,
    first_partial: u32,
    partials: u32,
}

#[derive(Debug)]
pub(crate) struct Partition {
    pub tiles: Buffer<RowTile>,
    pub long_rows: Option<Buffer<LongRow>>,
    /// The pieces that the long rows are cut into.
    pub partials: usize,
}

/// A partition on the host.
#[derive(Default)]
pub(super) struct Cuts {
    tiles: Vec<RowTile>,
    long_rows: Vec<LongRow>,
    pub partials: usize,
}

impl Cuts {
    /// The CPU divides its work as it goes, and gets no tiles.
    pub fn new(stream: &Stream, offsets: &[u32]) -> Self {
        let (mut cuts, mut row) = (Self::default(), 0);
        while !stream.device().is_cpu()
            && let [start, ends @ ..] = &offsets[row..]
            && let Some(&first_end) = ends.first()
        {
            let ends = &ends[..ends.len().min(TILE_CAPACITY as usize)];
            let rows = ends.partition_point(|end| end - start <= TILE_CAPACITY);
            if rows > 0 {
                cuts.add(row, rows, *start, ends[rows - 1]);
            } else {
                let first_partial = cuts.partials as u32;
                for first in (*start..first_end).step_by(TILE_CAPACITY as usize) {
                    cuts.add(cuts.partials, 0, first, first_end.min(first + TILE_CAPACITY));
                    cuts.partials += 1;
                }
                let partials = cuts.partials as u32 - first_partial;
                cuts.long_rows.push(LongRow { row: row as u32, first_partial, partials });
            }
            row += rows.max(1);
        }
        cuts
    }

    fn add(&mut self, first_row: usize, rows: usize, first_entry: u32, end: u32) {
        let (first_row, rows, entries) =
            (first_row as u32, rows as u16, (end - first_entry) as u16);
        self.tiles.push(RowTile { first_row, first_entry, first_column: FAR, rows, entries });
    }

    /// Finds the tiles whose columns lie close together, and counts their entries.
    pub fn find_near_columns(&mut self, pattern: &HostPattern) -> usize {
        parallel::for_chunks(&mut self.tiles, 256, &|_, tiles| {
            for tile in tiles {
                let columns = &pattern.columns[tile.first_entry as usize..][..tile.entries.into()];
                let (low, high) =
                    columns.iter().fold((FAR, 0), |(low, high), &at| (low.min(at), high.max(at)));
                if high.saturating_sub(low) <= u16::MAX.into() {
                    tile.first_column = low;
                }
            }
        });
        let near = self.tiles.iter().filter(|tile| tile.first_column != FAR);
        near.map(|tile| usize::from(tile.entries)).sum()
    }

    pub fn keeping(mut self, empty_tiles: EmptyTiles) -> Self {
        self.tiles.retain(|tile| tile.entries > 0 || empty_tiles == EmptyTiles::Kept);
        self
    }

    pub fn upload(self, stream: &Stream) -> Result<Partition> {
        let long_rows = (self.partials > 0).then(|| stream.upload(&self.long_rows)).transpose()?;
        Ok(Partition { tiles: stream.upload(&self.tiles)?, long_rows, partials: self.partials })
    }
}
