//! Cutting a matrix into tiles of nearly equal work.

use bytemuck::{Pod, Zeroable};
use wavelane_hal::{Buffer, Stream};

use crate::Result;

/// The most entries, and the most rows, in one tile.
pub(super) const CAPACITY: u32 = 1024;

/// Mirrors `RowTile` in csr_balanced.hip.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RowTile {
    first_row: u32,
    rows: u32,
    first_entry: u32,
    entries: u32,
}

/// Mirrors `LongRow` in csr_balanced.hip.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct LongRow {
    row: u32,
    first_partial: u32,
    partials: u32,
}

#[derive(Debug)]
pub(crate) struct Partition {
    pub(super) tiles: Buffer<RowTile>,
    pub(super) long_rows: Buffer<LongRow>,
}

impl Partition {
    /// The CPU divides its work as it goes, and gets an empty partition.
    pub fn new(stream: &Stream, offsets: &[u32]) -> Result<Self> {
        let (tiles, long_rows) =
            if stream.device().is_cpu() { Default::default() } else { cut(offsets) };
        Ok(Self { tiles: stream.upload(&tiles)?, long_rows: stream.upload(&long_rows)? })
    }
}

/// A bound on the pieces that long rows are cut into.
pub(super) fn most_partials(entries: usize, longest_row: usize) -> usize {
    if longest_row > CAPACITY as usize { 2 * entries / CAPACITY as usize } else { 0 }
}

fn cut(offsets: &[u32]) -> (Vec<RowTile>, Vec<LongRow>) {
    let (mut tiles, mut long_rows) = (Vec::new(), Vec::new());
    let (mut row, mut partials) = (0, 0);
    while let [start, ends @ ..] = &offsets[row as usize..]
        && let Some(first_end) = ends.first()
    {
        let ends = &ends[..ends.len().min(CAPACITY as usize)];
        let rows = ends.partition_point(|end| end - start <= CAPACITY);
        if rows > 0 {
            tiles.push(RowTile {
                first_row: row,
                rows: rows as u32,
                first_entry: *start,
                entries: ends[rows - 1] - start,
            });
        } else {
            let first_partial = partials;
            for first_entry in (*start..*first_end).step_by(CAPACITY as usize) {
                let entries = CAPACITY.min(first_end - first_entry);
                tiles.push(RowTile { first_row: partials, rows: 0, first_entry, entries });
                partials += 1;
            }
            long_rows.push(LongRow { row, first_partial, partials: partials - first_partial });
        }
        row += rows.max(1) as u32;
    }
    (tiles, long_rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_rows_share_tiles_and_long_ones_are_cut() {
        let (tiles, long_rows) = cut(&[0, 3, 3, 3 + CAPACITY + 1, 3 + CAPACITY + 5]);
        let tile = |first_row, rows, first_entry, entries| RowTile {
            first_row,
            rows,
            first_entry,
            entries,
        };
        let expected = [
            tile(0, 2, 0, 3),
            tile(0, 0, 3, CAPACITY),
            tile(1, 0, 3 + CAPACITY, 1),
            tile(3, 1, 4 + CAPACITY, 4),
        ];
        assert_eq!(tiles, expected);
        assert_eq!(long_rows, [LongRow { row: 2, first_partial: 0, partials: 2 }]);
        assert!(most_partials(CAPACITY as usize + 1, CAPACITY as usize + 1) >= 2);
    }
}
