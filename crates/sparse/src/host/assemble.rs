//! Sorting triplets into rows, in linear time.
//!
//! Each piece of the input is first ordered by bands of rows. Each band is then sorted on its own,
//! which keeps the scattered writes within the cache and needs no lock.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use wavelane_hal::{Field, LongSum};

use super::pattern::count_up;
use super::{HostCsr, HostPattern, check_size};
use crate::memory::{filled, try_push, with_room, zeroed};
use crate::parallel::{self, Shared};
use crate::{Error, Result};

const ENTRIES_PER_PIECE: usize = 1 << 16;
const ENTRIES_PER_BAND: usize = 1 << 15;
const MOST_BANDS: usize = 1024;
/// Rows up to this length are sorted by counting, which has no branches to guess.
const SHORT_ROW: usize = 16;

/// A row, a column and a value.
pub(crate) type Triplet<T> = (u32, u32, T);

/// Triplets that come one at a time.
pub(crate) struct Pieces<T> {
    shape: [usize; 2],
    full: Vec<Vec<Triplet<T>>>,
    last: Vec<Triplet<T>>,
}

impl<T: Field> Pieces<T> {
    pub fn new(shape: [usize; 2]) -> Result<Self> {
        check_size(shape.map(|side| side as u128), 0)?;
        Ok(Self { shape, full: Vec::new(), last: Vec::new() })
    }

    #[inline]
    pub fn push(&mut self, row: usize, column: usize, value: T) -> Result<()> {
        let [rows, columns] = self.shape;
        if row >= rows || column >= columns {
            return Err(Error::OutOfRange { row, column, rows, columns });
        }
        if self.last.len() == ENTRIES_PER_PIECE {
            self.full.push(std::mem::replace(&mut self.last, with_room(ENTRIES_PER_PIECE)?));
        }
        try_push(&mut self.last, (row as u32, column as u32, value))
    }

    pub fn assemble(mut self) -> Result<HostCsr<T>> {
        self.full.push(self.last);
        assemble(self.shape, self.full, None)
    }
}

struct Banded<T> {
    triplets: Vec<Triplet<T>>,
    starts: Vec<u32>,
}

impl<T: Field> Banded<T> {
    fn new(
        piece: Vec<Triplet<T>>,
        mirror: Option<fn(T) -> T>,
        shift: u32,
        bands: usize,
    ) -> Result<Self> {
        let band = |row: u32| (row >> shift) as usize;
        let mut starts = zeroed::<u32>(bands + 1)?;
        for &(row, column, _) in &piece {
            starts[band(row)] += 1;
            if mirror.is_some() && row != column {
                starts[band(column)] += 1;
            }
        }
        let total = count_up(&mut starts, 0) as usize;
        if total == piece.len() && piece.is_sorted_by_key(|triplet| band(triplet.0)) {
            return Ok(Self { triplets: piece, starts });
        }
        let (mut triplets, mut cursors) = (filled(total, (0, 0, T::ZERO))?, starts.clone());
        let mut place = |triplet: Triplet<T>| {
            let cursor = &mut cursors[band(triplet.0)];
            triplets[*cursor as usize] = triplet;
            *cursor += 1;
        };
        for triplet @ (row, column, value) in piece {
            place(triplet);
            if let Some(mirror) = mirror.filter(|_| row != column) {
                place((column, row, mirror(value)));
            }
        }
        Ok(Self { triplets, starts })
    }

    fn band(&self, band: usize) -> &[Triplet<T>] {
        &self.triplets[self.starts[band] as usize..self.starts[band + 1] as usize]
    }
}

/// The triplets must lie within the shape. With `mirror`, each one off the diagonal also gives its
/// transpose that function of its value. Duplicates are summed in the order they come in.
pub(crate) fn assemble<T: Field>(
    shape @ [rows, width]: [usize; 2],
    pieces: Vec<Vec<Triplet<T>>>,
    mirror: Option<fn(T) -> T>,
) -> Result<HostCsr<T>> {
    let listed: usize = pieces.iter().map(Vec::len).sum();
    let wanted_bands = (listed / ENTRIES_PER_BAND).clamp(1, MOST_BANDS);
    let shift = rows.div_ceil(wanted_bands).next_power_of_two().ilog2();
    let bands = rows.div_ceil(1 << shift);

    let pieces: Vec<_> = pieces.into_iter().map(Mutex::new).collect();
    let pieces = parallel::try_map(pieces.len(), &|piece| {
        Banded::new(std::mem::take(&mut *pieces[piece].lock()), mirror, shift, bands)
    })?;
    let band_start = |band| pieces.iter().map(|piece| piece.starts[band] as usize).sum::<usize>();
    let entries = band_start(bands);
    check_size(shape.map(|side| side as u128), entries as u128)?;

    let (mut offsets, mut columns, mut values) =
        (zeroed::<u32>(rows + 1)?, zeroed(entries)?, zeroed(entries)?);
    let outputs =
        (Shared::new(&mut offsets[1..]), Shared::new(&mut columns), Shared::new(&mut values));
    let sort_band = |band: usize| {
        let (first_row, own) = (band << shift, band_start(band)..band_start(band + 1));
        // SAFETY: each band has rows and entries of its own.
        let (cursors, columns, values) = unsafe {
            let ends = outputs.0.part(first_row..rows.min(first_row + (1 << shift)));
            (ends, outputs.1.part(own.clone()), outputs.2.part(own.clone()))
        };
        for piece in &pieces {
            piece.band(band).iter().for_each(|entry| cursors[entry.0 as usize - first_row] += 1);
        }
        // A row's cursor starts where the row does, and so finishes as the next row's offset.
        count_up(cursors, own.start as u32);
        for piece in &pieces {
            for &(row, column, value) in piece.band(band) {
                let cursor = &mut cursors[row as usize - first_row];
                let at = *cursor as usize - own.start;
                (columns[at], values[at]) = (column, value);
                *cursor += 1;
            }
        }
    };
    parallel::for_ranges(bands, 1, &|bands| bands.for_each(sort_band));
    drop(pieces);

    let mut matrix = HostCsr::new(HostPattern { width, offsets, columns }, values);
    matrix.sort_and_merge();
    Ok(matrix)
}

impl<T: Field> HostCsr<T> {
    /// Makes the columns of each row rise strictly, and says whether they did already.
    pub(crate) fn sort_and_merge(&mut self) -> bool {
        let ([rows, _], entries) = (self.shape(), self.nnz());
        let HostPattern { offsets, columns, .. } = &mut self.pattern;
        let (columns, values) = (Shared::new(columns), Shared::new(&mut self.values));
        let (was_sorted, has_duplicates) = (AtomicBool::new(true), AtomicBool::new(false));
        parallel::for_ranges(rows, parallel::row_grain(rows, entries), &|rows| {
            let mut spare = Vec::new();
            for row in rows {
                let own = offsets[row] as usize..offsets[row + 1] as usize;
                // SAFETY: each row has entries of its own.
                let (columns, values) = unsafe { (columns.part(own.clone()), values.part(own)) };
                let rises = |columns: &[u32]| columns.is_sorted_by(|a, b| a < b);
                if !rises(columns) {
                    sort_row(columns, values, &mut spare);
                    if !rises(columns) {
                        has_duplicates.store(true, Ordering::Relaxed);
                    }
                }
            }
            if !spare.is_empty() {
                was_sorted.store(false, Ordering::Relaxed);
            }
        });
        if has_duplicates.into_inner() {
            self.merge_duplicates();
        }
        was_sorted.into_inner()
    }

    fn merge_duplicates(&mut self) {
        let (HostPattern { offsets, columns, .. }, values) = (&mut self.pattern, &mut self.values);
        let (mut kept, mut start, mut total) = (0, 0, LongSum::new(T::ZERO));
        for end in &mut offsets[1..] {
            let first_kept = kept;
            for entry in start..*end as usize {
                if kept > first_kept && columns[kept - 1] == columns[entry] {
                    total += values[entry];
                    values[kept - 1] = total.value;
                } else {
                    (columns[kept], values[kept]) = (columns[entry], values[entry]);
                    (kept, total) = (kept + 1, LongSum::new(values[entry]));
                }
            }
            start = std::mem::replace(end, kept as u32) as usize;
        }
        columns.truncate(kept);
        values.truncate(kept);
    }
}

/// Stable, so that duplicates are always summed in one order.
fn sort_row<T: Field>(columns: &mut [u32], values: &mut [T], spare: &mut Vec<(u32, T)>) {
    spare.clear();
    spare.extend(columns.iter().copied().zip(values.iter().copied()));
    if columns.len() <= SHORT_ROW {
        // Signed, since that is the comparison that every processor has for vectors.
        let (mut keys, mut taken) = ([i32::MAX; SHORT_ROW], 0u32);
        keys.iter_mut().zip(&*columns).for_each(|(key, &column)| *key = column as i32);
        for &entry in &*spare {
            let rank: u32 = keys.iter().map(|&key| u32::from(key < entry.0 as i32)).sum();
            (columns[rank as usize], values[rank as usize]) = entry;
            taken |= 1 << rank;
        }
        // Duplicates have the same rank.
        if taken.count_ones() as usize == columns.len() {
            return;
        }
    }
    spare.sort_by_key(|entry| entry.0);
    spare.iter().enumerate().for_each(|(at, &entry)| (columns[at], values[at]) = entry);
}
