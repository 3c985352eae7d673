//! Matrices on the host.

mod algebra;
mod assemble;
#[cfg(any(feature = "faer", feature = "sprs"))]
mod convert;
mod matching;
mod ordering;
mod pattern;
mod rows;
mod value_order;

pub(crate) use algebra::RowSums;
pub(crate) use assemble::{Pieces, Triplet, assemble};
pub(crate) use matching::Matching;
pub use ordering::Permutation;
pub(crate) use pattern::{Flaw, Graph, HostPattern, LARGEST_SIDE, MOST_ENTRIES, check_size};
pub(crate) use rows::Part;
pub(crate) use value_order::BareValues;
pub use value_order::{EntryOrder, HostValues, RowOrder};

use wavelane_hal::Field;

use crate::Result;
use crate::error::{expect_size, invalid};
use crate::memory::collected;

/// A matrix in compressed sparse rows, on the host. The columns of each row rise strictly.
///
/// It has at most 2³¹ − 1 rows and columns, and 2³² − 4097 entries.
#[derive(Debug, Clone)]
pub struct HostCsr<T> {
    pub(crate) pattern: HostPattern,
    pub(crate) values: Vec<T>,
    pub(crate) bare_values: BareValues,
}

impl<T: PartialEq> PartialEq for HostCsr<T> {
    fn eq(&self, other: &Self) -> bool {
        self.pattern == other.pattern && self.values == other.values
    }
}

impl<T: Field> HostCsr<T> {
    pub(crate) fn new(pattern: HostPattern, values: Vec<T>) -> Self {
        Self { pattern, values, bare_values: BareValues::InRowOrder }
    }

    /// A matrix from (row, column, value) in any order. Duplicates are summed, and zeros kept.
    pub fn from_triplets(
        shape: [usize; 2],
        triplets: impl IntoIterator<Item = (usize, usize, T)>,
    ) -> Result<Self> {
        let mut pieces = Pieces::new(shape)?;
        let (mut count, mut last, mut is_sorted) = (0, (0, 0), true);
        for (row, column, value) in triplets {
            pieces.push(row, column, value)?;
            is_sorted &= last <= (row, column);
            (count, last) = (count + 1, (row, column));
        }
        Ok(pieces.assemble()?.listed_as(count, is_sorted))
    }

    /// A matrix from CSR arrays of any integer types, which count from zero. Within a row the
    /// entries may come in any order, and duplicates are summed.
    pub fn from_arrays<O, C>(
        shape: [usize; 2],
        offsets: &[O],
        columns: &[C],
        values: Vec<T>,
    ) -> Result<Self>
    where
        O: Copy + TryInto<usize>,
        C: Copy + TryInto<usize>,
    {
        expect_size("the number of column indices", columns.len(), values.len())?;
        let mut matrix = Self::new(HostPattern::from_arrays(shape, offsets, columns)?, values);
        let was_sorted = matrix.sort_and_merge();
        Ok(matrix.listed_as(columns.len(), was_sorted))
    }

    /// Rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        self.pattern.shape()
    }

    /// The number of stored entries, explicit zeros included.
    pub fn nnz(&self) -> usize {
        self.values.len()
    }

    /// The (column, value) of each entry in a row. A row past the end has none.
    #[inline]
    pub fn row(&self, row: usize) -> impl ExactSizeIterator<Item = (usize, T)> + '_ {
        let entries = self.pattern.entries(row);
        let columns = self.pattern.columns[entries.clone()].iter();
        columns.zip(&self.values[entries]).map(|(&column, &value)| (column as usize, value))
    }

    /// Every (row, column, value), row by row.
    pub fn triplets(&self) -> impl Iterator<Item = (usize, usize, T)> + '_ {
        (0..self.shape()[0])
            .flat_map(|row| self.row(row).map(move |(column, value)| (row, column, value)))
    }

    /// The value at a position, if one is stored there.
    pub fn get(&self, row: usize, column: usize) -> Option<T> {
        self.pattern.find(row, column).map(|entry| self.values[entry])
    }

    /// Adds to the value at a position. The pattern is fixed, so one must be stored there.
    pub fn add_at(&mut self, row: usize, column: usize, value: T) -> Result<()> {
        let absent = || invalid("entry", format!("({row}, {column}) is not in the pattern"));
        self.values[self.pattern.find(row, column).ok_or_else(absent)?] += value;
        Ok(())
    }

    /// The values, row by row, which need not be the order that they were given in.
    pub fn values(&self) -> &RowOrder<T> {
        RowOrder::new(&self.values)
    }

    /// The values, row by row, to change.
    pub fn values_mut(&mut self) -> &mut [T] {
        &mut self.values
    }

    /// The same pattern with other values, perhaps of another type.
    pub fn map<U: Field>(&self, function: impl FnMut(T) -> U) -> Result<HostCsr<U>> {
        let values = collected(self.values.iter().copied().map(function))?;
        Ok(HostCsr { pattern: self.pattern.try_clone()?, values, bare_values: self.bare_values })
    }

    /// The main diagonal, with zeros where nothing is stored.
    pub fn diagonal(&self) -> Result<Vec<T>> {
        let [rows, columns] = self.shape();
        collected((0..rows.min(columns)).map(|row| self.get(row, row).unwrap_or(T::ZERO)))
    }
}
