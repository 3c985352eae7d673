//! The products of a set-up. A preconditioner needs no compensated sums, but does need a bound.

use std::sync::atomic::{AtomicUsize, Ordering};

use wavelane_hal::Field;

use crate::host::Part;
use crate::memory::zeroed;
use crate::{Error, HostCsr, Result};

/// The entries that a task makes between two looks at the total.
const BATCH: usize = 1 << 12;
/// Fewer rows than these are not worth a task: of a level, and of the next, which are more work.
const FEWEST_ROWS: [usize; 2] = [1 << 12, 1 << 8];

/// `a · b`, where `row_of` gives the rows of `a`.
pub(super) fn product<T: Field, I: Iterator<Item = (usize, T)>>(
    rows: usize,
    row_of: impl Fn(usize) -> I + Sync,
    b: &HostCsr<T>,
) -> Result<HostCsr<T>> {
    HostCsr::from_sorted_rows([rows, b.shape()[1]], FEWEST_ROWS[0], &|mut rows, part| {
        let mut sums = Accumulator::new(b)?;
        rows.try_for_each(|row| {
            sums.multiply(row_of(row));
            sums.move_to(part)
        })
    })
}

/// R·A·P, one row at a time, so that R·A is never stored. It ends with [`Error::TooLarge`] soon
/// after R·A or the result has passed its limit of entries.
pub(super) fn galerkin<T: Field>(
    [restrictor, matrix, prolongator]: [&HostCsr<T>; 3],
    limits: [usize; 2],
) -> Result<HostCsr<T>> {
    let totals = [0, 0].map(AtomicUsize::new);
    let count_in = |entries: [usize; 2]| {
        (0..2).try_for_each(|i| {
            match totals[i].fetch_add(entries[i], Ordering::Relaxed) + entries[i] {
                count if count > limits[i] => {
                    Err(Error::TooLarge { what: "entries", count: count as u128, limit: limits[i] })
                }
                _ => Ok(()),
            }
        })
    };
    HostCsr::from_sorted_rows([restrictor.shape()[0]; 2], FEWEST_ROWS[1], &|rows, part| {
        let (mut half, mut whole) = (Accumulator::new(matrix)?, Accumulator::new(prolongator)?);
        let mut uncounted = [0; 2];
        for row in rows {
            half.multiply(restrictor.row(row));
            whole.multiply(half.drain());
            uncounted = [uncounted[0] + half.length, uncounted[1] + whole.length];
            whole.move_to(part)?;
            if uncounted[0] >= BATCH {
                count_in(std::mem::take(&mut uncounted))?;
            }
        }
        count_in(uncounted)
    })
}

/// A row times a matrix. It must be emptied before it multiplies again.
struct Accumulator<'a, T> {
    matrix: &'a HostCsr<T>,
    /// For each column, its sum and the last turn that listed it.
    sums: Vec<(T, u32)>,
    turn: u32,
    listed: Vec<u32>,
    length: usize,
}

impl<'a, T: Field> Accumulator<'a, T> {
    fn new(matrix: &'a HostCsr<T>) -> Result<Self> {
        let width = matrix.shape()[1];
        let (sums, listed) = (zeroed(width)?, zeroed(width + 1)?);
        Ok(Self { matrix, sums, turn: 0, listed, length: 0 })
    }

    #[inline(always)]
    fn multiply(&mut self, row: impl Iterator<Item = (usize, T)>) {
        let (sums, listed) = (&mut self.sums[..], &mut self.listed[..]);
        let (matrix, turn, mut length) = (self.matrix, self.turn + 1, 0);
        for (middle, left) in row {
            // Whether a column is new cannot be predicted, so there is no branch on it.
            for (column, right) in matrix.row(middle) {
                // SAFETY: a matrix's columns lie within its width, and each is listed once.
                unsafe {
                    *listed.get_unchecked_mut(length) = column as u32;
                    let (sum, mark) = sums.get_unchecked_mut(column);
                    length += usize::from(std::mem::replace(mark, turn) != turn);
                    *sum += left * right;
                }
            }
        }
        (self.turn, self.length) = (turn, length);
    }

    #[inline(always)]
    fn drain(&mut self) -> impl ExactSizeIterator<Item = (usize, T)> {
        let sums = &mut self.sums[..];
        let take = move |&column: &u32| {
            (column as usize, std::mem::replace(&mut sums[column as usize].0, T::ZERO))
        };
        self.listed[..self.length].iter().map(take)
    }

    #[inline(always)]
    fn move_to(&mut self, part: &mut Part<T>) -> Result<()> {
        sort_distinct(&mut self.listed[..self.length]);
        part.push_row(self.drain())
    }
}

/// Rows of middling length are sorted by counting, which has no branch to mispredict.
#[inline]
fn sort_distinct(columns: &mut [u32]) {
    const COUNTED: std::ops::RangeInclusive<usize> = 9..=48;
    if !COUNTED.contains(&columns.len()) {
        return columns.sort_unstable();
    }
    // Signed, since that is the comparison that every processor has for vectors.
    let mut keys = [i32::MAX; *COUNTED.end()];
    keys.iter_mut().zip(&*columns).for_each(|(key, &column)| *key = column as i32);
    for &own in &keys[..columns.len()] {
        let rank: u32 = keys.iter().map(|&key| u32::from(key < own)).sum();
        columns[rank as usize] = own as u32;
    }
}
