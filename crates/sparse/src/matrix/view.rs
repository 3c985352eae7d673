//! A matrix as an operand: plain, transposed or conjugated.

use wavelane_hal::{Field, Slice, SliceMut};

use super::{SparseMatrix, Stored};
use crate::{Operator, Pair, Result, Sparse};

/// A borrowed [`SparseMatrix`], perhaps transposed or conjugated.
#[derive(Debug, Clone, Copy)]
pub struct SparseView<'a, T> {
    matrix: &'a SparseMatrix<T>,
    is_transposed: bool,
    pub(crate) is_conjugated: bool,
}

impl<T: Field> SparseMatrix<T> {
    /// The transpose. Its first product makes a transposed copy, which the matrix then keeps up
    /// to date: that makes these products as fast and as repeatable as any.
    pub fn t(&self) -> SparseView<'_, T> {
        SparseView { is_transposed: true, ..self.into() }
    }

    /// The conjugate transpose, which shares the copy that [`t`](Self::t) makes.
    pub fn h(&self) -> SparseView<'_, T> {
        SparseView { is_conjugated: true, ..self.t() }
    }

    /// The complex conjugate.
    pub fn conj(&self) -> SparseView<'_, T> {
        SparseView { is_conjugated: true, ..self.into() }
    }
}

impl<'a, T: Field> SparseView<'a, T> {
    /// Rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        let [rows, columns] = self.matrix.shape();
        if self.is_transposed { [columns, rows] } else { [rows, columns] }
    }

    pub(crate) fn stored(&self, sparse: &Sparse) -> Result<Stored<'a, T>> {
        if self.is_transposed {
            return self.matrix.transposed(sparse);
        }
        Ok(Stored { matrix: self.matrix, fresh_slots: None })
    }
}

impl<'a, T> From<&'a SparseMatrix<T>> for SparseView<'a, T> {
    fn from(matrix: &'a SparseMatrix<T>) -> Self {
        Self { matrix, is_transposed: false, is_conjugated: false }
    }
}

macro_rules! multiply_by {
    ($($type:ty: $view:expr),*) => {$(
        impl<T: Field> Operator<T> for $type {
            fn shape(&self) -> [usize; 2] {
                self.shape()
            }

            fn apply(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()> {
                sparse.spmv(T::ONE, $view(self), x, T::ZERO, y)
            }

            fn apply_several(&self, sparse: &Sparse, pairs: &mut [Pair<'_, T>]) -> Result<()> {
                sparse.multiply_batches([T::ONE, T::ZERO], $view(self), pairs)
            }

            fn is_replayable(&self) -> bool {
                true
            }
        }
    )*};
}

multiply_by!(SparseMatrix<T>: SparseView::from, SparseView<'_, T>: SparseView::clone);
