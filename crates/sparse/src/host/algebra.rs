//! Operations that make a new pattern.

use wavelane_hal::Field;

use super::{HostCsr, Permutation};
use crate::Result;
use crate::error::expect_size;
use crate::memory::{collected, try_push, zeroed};

impl<T: Field> HostCsr<T> {
    /// The transpose.
    pub fn transpose(&self) -> Result<Self> {
        let (pattern, sources) = self.pattern.transposed()?;
        let values = collected(sources.iter().map(|&entry| self.values[entry as usize]))?;
        Ok(Self { pattern, values })
    }

    /// The conjugate transpose.
    pub fn adjoint(&self) -> Result<Self> {
        let mut adjoint = self.transpose()?;
        adjoint.values.iter_mut().for_each(|value| *value = value.conjugate());
        Ok(adjoint)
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
            // Where each column was last put among the sums, which may have been in another row.
            let (mut places, mut sums) = (zeroed::<u32>(width)?, Vec::<(usize, T)>::new());
            rows.try_for_each(|row| {
                for (middle, left) in a.row(row) {
                    for (column, right) in b.row(middle) {
                        match sums.get_mut(places[column] as usize) {
                            Some((known, sum)) if *known == column => *sum += left * right,
                            _ => {
                                places[column] = sums.len() as u32;
                                try_push(&mut sums, (column, left * right))?;
                            }
                        }
                    }
                }
                part.push_row(sums.drain(..))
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
