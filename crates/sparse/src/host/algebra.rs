//! Operations that make a new pattern.

use wavelane_hal::{Field, LongSum};

use super::{HostCsr, Permutation};
use crate::Result;
use crate::error::expect_size;
use crate::long_sum::LONGEST_RUN;
use crate::memory::{try_push, zeroed};

impl<T: Field> HostCsr<T> {
    /// The transpose.
    pub fn transpose(&self) -> Result<Self> {
        let (pattern, values) = self.pattern.transposed_with(|entry| self.values[entry])?;
        Ok(Self::new(pattern, values))
    }

    /// The conjugate transpose.
    pub fn adjoint(&self) -> Result<Self> {
        self.pattern
            .transposed_with(|entry| self.values[entry].conjugate())
            .map(|(pattern, values)| Self::new(pattern, values))
    }

    /// `alpha · a + beta · b`, with an entry wherever either has one.
    pub fn sum(alpha: T, a: &Self, beta: T, b: &Self) -> Result<Self> {
        expect_size("the row count of b", b.shape()[0], a.shape()[0])?;
        expect_size("the column count of b", b.shape()[1], a.shape()[1])?;
        let times = |factor: T| move |(column, value)| (column, factor * value);
        Self::from_rows(a.shape(), &|mut rows, part| {
            rows.try_for_each(|row| {
                part.push_row(a.row(row).map(times(alpha)).chain(b.row(row).map(times(beta))))
            })
        })
    }

    /// `a · b`. Entries that cancel are kept, so the pattern depends on no value.
    pub fn product(a: &Self, b: &Self) -> Result<Self> {
        let ([rows, inner], [depth, width]) = (a.shape(), b.shape());
        expect_size("the row count of b", depth, inner)?;
        Self::from_rows([rows, width], &|mut rows, part| {
            let mut sums = RowSums::new(width)?;
            rows.try_for_each(|row| {
                a.row(row).try_for_each(|(middle, left)| sums.add(left, b.row(middle)))?;
                part.push_row(sums.drain())
            })
        })
    }

    /// The matrix whose entry (i, j) is this one's (`rows[i]`, `columns[j]`).
    pub fn permute(&self, rows: &Permutation, columns: &Permutation) -> Result<Self> {
        expect_size("the length of the row permutation", rows.len(), self.shape()[0])?;
        expect_size("the length of the column permutation", columns.len(), self.shape()[1])?;
        let moved = columns.inverse()?;
        Self::from_rows(self.shape(), &|mut own, part| {
            own.try_for_each(|row| {
                let entries = self.row(rows.0[row] as usize);
                part.push_row(entries.map(|(column, value)| (moved.0[column] as usize, value)))
            })
        })
    }
}

/// One row of a product, as it is summed.
pub(crate) struct RowSums<T> {
    /// Where each column was last put among the sums, which may have been in another row.
    places: Vec<u32>,
    sums: Vec<(usize, LongSum<T>)>,
    /// The rows that have been added, and so the most terms that a sum has.
    depth: usize,
}

impl<T: Field> RowSums<T> {
    pub fn new(width: usize) -> Result<Self> {
        Ok(Self { places: zeroed(width)?, sums: Vec::new(), depth: 0 })
    }

    /// Adds a multiple of a row.
    #[inline]
    pub fn add(&mut self, factor: T, row: impl Iterator<Item = (usize, T)>) -> Result<()> {
        self.depth += 1;
        let is_long = self.depth > LONGEST_RUN;
        for (column, value) in row {
            match self.sums.get_mut(self.places[column] as usize) {
                Some((known, sum)) if *known == column && is_long => *sum += factor * value,
                Some((known, sum)) if *known == column => sum.value += factor * value,
                _ => {
                    self.places[column] = self.sums.len() as u32;
                    try_push(&mut self.sums, (column, LongSum::new(factor * value)))?;
                }
            }
        }
        Ok(())
    }

    pub fn drain(&mut self) -> impl Iterator<Item = (usize, T)> {
        self.depth = 0;
        self.sums.drain(..).map(|(column, total)| (column, total.value))
    }
}
