use bytemuck::Pod;
use faer::{ColMut, ColRef, MatMut, MatRef};

use crate::{Error, Matrix, MatrixMut, Result, Vector, VectorMut};

impl<'a, T: Pod> From<MatRef<'a, T>> for Matrix<'a, T> {
    fn from(matrix: MatRef<'a, T>) -> Self {
        let strides = [matrix.row_stride(), matrix.col_stride()];
        // SAFETY: the matrix borrows these elements for as long.
        unsafe { Self::of_host(matrix.as_ptr(), matrix.shape().into(), strides) }
    }
}

impl<'a, T: Pod> From<MatMut<'a, T>> for MatrixMut<'a, T> {
    fn from(matrix: MatMut<'a, T>) -> Self {
        let strides = [matrix.row_stride(), matrix.col_stride()];
        // SAFETY: the matrix has these distinct elements to itself, and is given up.
        unsafe { Self::of_host(matrix.as_ptr_mut(), matrix.shape().into(), strides) }
    }
}

impl<'a, T: Pod> From<ColRef<'a, T>> for Vector<'a, T> {
    fn from(column: ColRef<'a, T>) -> Self {
        // SAFETY: the column borrows these elements for as long.
        unsafe { Self::of_host(column.as_ptr(), [column.nrows()], [column.row_stride()]) }
    }
}

impl<'a, T: Pod> From<ColMut<'a, T>> for VectorMut<'a, T> {
    fn from(column: ColMut<'a, T>) -> Self {
        // SAFETY: the column has these distinct elements to itself, and is given up.
        unsafe { Self::of_host(column.as_ptr_mut(), [column.nrows()], [column.row_stride()]) }
    }
}

/// Fails unless the view is on the CPU.
impl<'a, T: Pod> TryFrom<Matrix<'a, T>> for MatRef<'a, T> {
    type Error = Error;

    fn try_from(view: Matrix<'a, T>) -> Result<Self> {
        let ([rows, columns], [down, across]) = (view.shape(), view.strides());
        // SAFETY: the view borrows these elements for as long, and no CPU work outlasts its call.
        Ok(unsafe { Self::from_raw_parts(view.host_origin()?, rows, columns, down, across) })
    }
}

/// Fails unless the view is on the CPU.
impl<'a, T: Pod> TryFrom<MatrixMut<'a, T>> for MatMut<'a, T> {
    type Error = Error;

    fn try_from(view: MatrixMut<'a, T>) -> Result<Self> {
        let ([rows, columns], [down, across]) = (view.shape(), view.strides());
        // SAFETY: as for a shared view. This one has its distinct elements to itself.
        Ok(unsafe { Self::from_raw_parts_mut(view.host_origin()?, rows, columns, down, across) })
    }
}
