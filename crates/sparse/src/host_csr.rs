//! Building and holding a matrix on the host.

use rayon::prelude::*;
use wavelane_hal::{Device, Real};

use crate::{Error, Result};

/// The most rows or columns.
pub(crate) const LARGEST_SIDE: usize = i32::MAX as usize;
/// The most entries, with room for a kernel's index to run past the end.
pub(crate) const MOST_ENTRIES: usize = u32::MAX as usize - 4096;

/// A matrix in compressed sparse rows, on the host. The columns of each row rise strictly.
///
/// It has at most 2³¹ − 1 rows and columns, and 2³² − 4097 entries.
#[derive(Debug, Clone, PartialEq)]
pub struct HostCsr<T> {
    columns: usize,
    pub(crate) offsets: Vec<u32>,
    pub(crate) indices: Vec<u32>,
    values: Vec<T>,
}

/// A row, a column and a value.
pub(crate) type Triplet<T> = (u32, u32, T);

pub(crate) fn check_size([rows, columns]: [u128; 2], entries: u128) -> Result<()> {
    let limits = [
        ("rows", rows, LARGEST_SIDE),
        ("columns", columns, LARGEST_SIDE),
        ("entries", entries, MOST_ENTRIES),
    ];
    match limits.into_iter().find(|&(_, count, limit)| count > limit as u128) {
        Some((what, count, limit)) => Err(Error::TooLarge { what, count, limit }),
        None => Ok(()),
    }
}

/// An empty vector with this capacity, or an error where the usual way would abort.
pub(crate) fn with_room<T>(len: usize) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    let fits = len.saturating_mul(size_of::<T>()) <= Device::cpu().properties().largest_allocation;
    if !fits || vector.try_reserve_exact(len).is_err() {
        return Err(wavelane_hal::Error::host_exhausted::<T>(len).into());
    }
    Ok(vector)
}

pub(crate) fn filled<T: Clone>(len: usize, value: T) -> Result<Vec<T>> {
    let mut vector = with_room(len)?;
    vector.resize(len, value);
    Ok(vector)
}

pub(crate) fn try_push<T>(vector: &mut Vec<T>, value: T) -> Result<()> {
    vector
        .try_reserve(1)
        .map_err(|_| wavelane_hal::Error::host_exhausted::<T>(2 * vector.len()))?;
    vector.push(value);
    Ok(())
}

impl<T: Real> HostCsr<T> {
    /// A matrix from (row, column, value) in any order. Duplicates are summed, and zeros kept.
    pub fn from_triplets(
        shape @ [rows, columns]: [usize; 2],
        triplets: impl IntoIterator<Item = (usize, usize, T)>,
    ) -> Result<Self> {
        check_size(shape.map(|side| side as u128), 0)?;
        let mut checked = Vec::new();
        for (row, column, value) in triplets {
            if row >= rows || column >= columns {
                return Err(Error::OutOfRange { row, column, rows, columns });
            }
            try_push(&mut checked, (row as u32, column as u32, value))?;
        }
        Self::from_checked(shape, checked)
    }

    /// The triplets must lie within the shape.
    pub(crate) fn from_checked(
        shape @ [rows, _]: [usize; 2],
        mut triplets: Vec<Triplet<T>>,
    ) -> Result<Self> {
        // Stable, so that duplicates are always summed in one order.
        triplets.par_sort_by_key(|&(row, column, _)| u64::from(row) << 32 | u64::from(column));
        triplets.dedup_by(|later, first| {
            let is_duplicate = (later.0, later.1) == (first.0, first.1);
            if is_duplicate {
                first.2 += later.2;
            }
            is_duplicate
        });
        let mut builder = Builder::new(shape, triplets.len() as u128)?;
        let mut rest = &triplets[..];
        for row in 0..rows as u32 {
            let (own, later) =
                rest.split_at(rest.iter().take_while(|entry| entry.0 == row).count());
            builder.push_row(own.iter().map(|&(_, column, value)| (column as usize, value)));
            rest = later;
        }
        Ok(builder.finish())
    }

    /// Rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        [self.offsets.len() - 1, self.columns]
    }

    /// The number of stored entries, explicit zeros included.
    pub fn nnz(&self) -> usize {
        self.values.len()
    }

    /// The (column, value) of each entry in a row. A row past the end has none.
    pub fn row(&self, row: usize) -> impl ExactSizeIterator<Item = (usize, T)> + '_ {
        let range = match self.offsets.get(row..) {
            Some(&[start, end, ..]) => start as usize..end as usize,
            _ => 0..0,
        };
        range.map(|entry| (self.indices[entry] as usize, self.values[entry]))
    }

    /// Every (row, column, value), row by row.
    pub fn triplets(&self) -> impl Iterator<Item = (usize, usize, T)> + '_ {
        (0..self.shape()[0])
            .flat_map(|row| self.row(row).map(move |(column, value)| (row, column, value)))
    }

    /// The values, row by row.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// The values, row by row, to change.
    pub fn values_mut(&mut self) -> &mut [T] {
        &mut self.values
    }
}

/// Takes a matrix's rows in order, each with its columns rising and within the shape.
pub(crate) struct Builder<T>(HostCsr<T>);

impl<T: Real> Builder<T> {
    pub fn new(shape @ [rows, columns]: [usize; 2], entries: u128) -> Result<Self> {
        check_size(shape.map(|side| side as u128), entries)?;
        let (indices, values) = (with_room(entries as usize)?, with_room(entries as usize)?);
        let mut offsets = with_room(rows + 1)?;
        offsets.push(0);
        Ok(Self(HostCsr { columns, offsets, indices, values }))
    }

    pub fn push_row(&mut self, entries: impl Iterator<Item = (usize, T)>) {
        let matrix = &mut self.0;
        entries.for_each(|(column, value)| {
            matrix.indices.push(column as u32);
            matrix.values.push(value);
        });
        matrix.offsets.push(matrix.values.len() as u32);
    }

    pub fn finish(self) -> HostCsr<T> {
        self.0
    }
}
