//! Inverting small dense blocks.

use std::ops::Range;

use wavelane_hal::{Field, c64};

use crate::HostCsr;
use crate::scalar::{Scalar, add_multiple};

/// A pivot below this many roundings of its row's entries is taken for zero.
const ROUNDINGS: f64 = 64.0;

/// The inverse of a diagonal block, row by row, in double precision.
pub(super) struct Inverse {
    side: usize,
    values: Vec<c64>,
    /// The first column without a pivot. Such unknowns are fixed at zero, which still solves a
    /// singular system that is consistent.
    pub first_singular: Option<usize>,
}

impl Inverse {
    pub fn new<T: Field>(matrix: &HostCsr<T>, block: Range<usize>) -> Self {
        let side = block.len();
        let mut beside_identity = vec![vec![c64::ZERO; 2 * side]; side];
        for (row, own) in beside_identity.iter_mut().enumerate() {
            let inside = || matrix.row(block.start + row).filter(|entry| block.contains(&entry.0));
            // Each row is scaled to one, so that its units do not decide what is negligible.
            let largest = inside().map(|entry| entry.1.modulus()).fold(f64::MIN_POSITIVE, f64::max);
            inside()
                .for_each(|(column, value)| own[column - block.start] = value.to_c64() / largest);
            own[side + row] = largest.recip().into();
        }
        Self::eliminate(beside_identity, ROUNDINGS * T::EPSILON * (side as f64).sqrt())
    }

    /// Gauss-Jordan elimination with partial pivoting.
    fn eliminate(mut rows: Vec<Vec<c64>>, negligible: f64) -> Self {
        let side = rows.len();
        let size_of =
            |column: usize| rows.iter().map(|row| row[column].l1_norm()).fold(0.0, f64::max);
        let least: Vec<_> = (0..side).map(|column| negligible * size_of(column)).collect();
        let (mut pivot_columns, mut first_singular) = (Vec::new(), None);
        for (column, least) in least.into_iter().enumerate() {
            let (rank, size) = (pivot_columns.len(), |row: &usize| rows[*row][column].l1_norm());
            let best = (rank..side).max_by(|a, b| size(a).total_cmp(&size(b)));
            let Some(best) = best.filter(|best| size(best) > least && size(best).is_finite())
            else {
                first_singular.get_or_insert(column);
                continue;
            };
            rows.swap(rank, best);
            let mut pivot_row = std::mem::take(&mut rows[rank]);
            let factor = c64::ONE.divide(pivot_row[column]);
            pivot_row.iter_mut().for_each(|value| *value *= factor);
            for row in
                rows.iter_mut().filter(|row| row.get(column).is_some_and(|&v| v != c64::ZERO))
            {
                let multiple = -row[column];
                add_multiple(&mut row[column..], multiple, &pivot_row[column..]);
            }
            rows[rank] = pivot_row;
            pivot_columns.push(column);
        }
        let mut values = vec![c64::ZERO; side * side];
        for (row, column) in rows.iter().zip(pivot_columns) {
            values[column * side..][..side].copy_from_slice(&row[side..]);
        }
        Self { side, values, first_singular }
    }

    pub fn row<T: Field>(&self, row: usize) -> impl Iterator<Item = T> {
        self.values[row * self.side..][..self.side].iter().map(|&value| T::from_c64(value))
    }
}
