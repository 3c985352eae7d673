use faer::Index;
use faer::sparse::{
    SparseColMat, SparseColMatRef, SparseRowMat, SparseRowMatRef, SymbolicSparseRowMat,
};
use wavelane_hal::Field;

use crate::{Error, HostCsr, Result};

impl<T: Field, I: Index> TryFrom<SparseRowMatRef<'_, I, T>> for HostCsr<T> {
    type Error = Error;

    fn try_from(matrix: SparseRowMatRef<'_, I, T>) -> Result<Self> {
        let triplets = matrix.triplet_iter().map(|entry| (entry.row, entry.col, *entry.val));
        Self::from_triplets(matrix.shape().into(), triplets)
    }
}

impl<T: Field, I: Index> TryFrom<SparseColMatRef<'_, I, T>> for HostCsr<T> {
    type Error = Error;

    fn try_from(matrix: SparseColMatRef<'_, I, T>) -> Result<Self> {
        let triplets = matrix.triplet_iter().map(|entry| (entry.row, entry.col, *entry.val));
        Self::from_triplets(matrix.shape().into(), triplets)
    }
}

impl<T: Field> TryFrom<&HostCsr<T>> for SparseRowMat<usize, T> {
    type Error = Error;

    fn try_from(matrix: &HostCsr<T>) -> Result<Self> {
        let ([rows, width], (offsets, columns, values)) = (matrix.shape(), matrix.wide_arrays()?);
        Ok(Self::new(
            SymbolicSparseRowMat::new_checked(rows, width, offsets, None, columns),
            values,
        ))
    }
}

impl<T: Field> TryFrom<&HostCsr<T>> for SparseColMat<usize, T> {
    type Error = Error;

    fn try_from(matrix: &HostCsr<T>) -> Result<Self> {
        Ok(SparseRowMat::try_from(&matrix.transpose()?)?.into_transpose())
    }
}
