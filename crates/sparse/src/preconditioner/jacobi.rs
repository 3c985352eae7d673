use wavelane_hal::{Buffer, Field, Slice, SliceMut};

use super::spectrum::device;
use super::{Origin, Preconditioner, inverse_diagonal};
use crate::{HostCsr, Operator, Result, Source, Sparse, SparseMatrix};

/// The Jacobi preconditioner: the inverse of a matrix's diagonal.
#[derive(Debug)]
pub struct Jacobi<T> {
    origin: Origin,
    inverse: Buffer<T>,
}

impl<T: Field> Jacobi<T> {
    /// Inverts the diagonal of a square matrix.
    pub fn new(sparse: &Sparse, matrix: &dyn Source<T>) -> Result<Self> {
        if let Some(matrix) = matrix.located().on_gpu(sparse)? {
            let origin = Origin::on_gpu(sparse, matrix)?;
            return Ok(Self { origin, inverse: device::inverse_diagonal(sparse, matrix)? });
        }
        let matrix = &*matrix.located().on_host(sparse)?;
        let origin = Origin::new(&matrix.pattern)?;
        Ok(Self { origin, inverse: sparse.stream().upload(&inverse_diagonal(matrix)?)? })
    }
}

impl<T: Field> Preconditioner<T> for Jacobi<T> {
    fn refresh(&mut self, sparse: &Sparse, matrix: &HostCsr<T>) -> Result<()> {
        self.origin.expect(&matrix.pattern)?;
        Ok(sparse.stream().write(&inverse_diagonal(matrix)?, &mut self.inverse)?)
    }

    /// On a GPU, the values stay there.
    fn refresh_from(&mut self, sparse: &Sparse, matrix: &SparseMatrix<T>) -> Result<()> {
        if !self.origin.admits(sparse, matrix)? {
            return self.refresh(sparse, &sparse.download(matrix)?);
        }
        Ok(sparse.stream().copy(&device::inverse_diagonal(sparse, matrix)?, &mut self.inverse)?)
    }
}

impl<T: Field> Operator<T> for Jacobi<T> {
    fn shape(&self) -> [usize; 2] {
        [self.origin.size; 2]
    }

    fn apply(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()> {
        sparse.scale(&self.inverse, x, y)
    }

    fn as_diagonal(&self) -> Option<Slice<'_, T>> {
        Some(self.inverse.as_slice())
    }

    fn is_replayable(&self) -> bool {
        true
    }
}
