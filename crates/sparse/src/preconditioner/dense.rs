//! Inverting small dense blocks.

use std::ops::Range;

use nalgebra::DMatrix;
use wavelane_hal::{Field, c64};

use crate::HostCsr;
use crate::scalar::Scalar;

/// A smaller pivot is taken for zero, in a block whose lines have been scaled to one.
pub(super) fn least_pivot<T: Field>(side: usize) -> f64 {
    64.0 * T::EPSILON * (side as f64).sqrt()
}

/// The inverse of a diagonal block, in double precision.
pub(super) struct Inverse {
    values: DMatrix<c64>,
    /// The first column without a pivot. Such unknowns are fixed at zero, which still solves a
    /// singular system that is consistent.
    pub first_singular: Option<usize>,
}

impl Inverse {
    pub fn new<T: Field>(matrix: &HostCsr<T>, block: Range<usize>) -> Self {
        let side = block.len();
        let mut dense = DMatrix::zeros(side, side);
        for (row, own) in block.clone().enumerate() {
            for (column, value) in matrix.row(own).filter(|entry| block.contains(&entry.0)) {
                dense[(row, column - block.start)] = value.to_c64();
            }
        }
        if let Some(row) =
            dense.row_iter().position(|row| !row.iter().all(|value| value.is_finite()))
        {
            return Self { values: DMatrix::zeros(side, side), first_singular: Some(row) };
        }
        // Rows and columns are scaled to one, so that their units do not decide what is negligible.
        let row_sizes =
            Vec::from_iter(dense.row_iter_mut().map(|mut row| normalise(row.iter_mut().collect())));
        let column_sizes = Vec::from_iter(
            dense.column_iter_mut().map(|mut column| normalise(column.iter_mut().collect())),
        );

        let (rows, lower, upper, columns) = dense.full_piv_lu().unpack();
        let negligible = least_pivot::<T>(side);
        let rank = upper.diagonal().iter().take_while(|pivot| pivot.l1_norm() > negligible).count();
        let (mut values, pivoted) = (DMatrix::identity(side, side), (rank, rank));
        rows.permute_rows(&mut values);
        values.rows_mut(rank, side - rank).fill(c64::ZERO);
        lower.view((0, 0), pivoted).solve_lower_triangular_mut(&mut values.rows_mut(0, rank));
        upper.view((0, 0), pivoted).solve_upper_triangular_mut(&mut values.rows_mut(0, rank));
        columns.inv_permute_rows(&mut values);

        let first_singular =
            values.row_iter().position(|row| row.iter().all(|&value| value == c64::ZERO));
        let values = values
            .map_with_location(|row, column, value| value / column_sizes[row] / row_sizes[column]);
        Self { values, first_singular }
    }

    pub fn row<T: Field>(&self, row: usize) -> impl Iterator<Item = T> {
        (0..self.values.ncols()).map(move |column| T::from_c64(self.values[(row, column)]))
    }
}

/// Divides a line by its largest entry's size, and returns that.
fn normalise(line: Vec<&mut c64>) -> f64 {
    let size = line.iter().map(|value| value.modulus()).fold(f64::MIN_POSITIVE, f64::max);
    line.into_iter().for_each(|value| *value /= size);
    size
}
