use wavelane_hal::{Field, Slice, SliceMut};

use super::spectrum::device;
use super::sweep::Sweep;
use super::{Origin, Preconditioner, inverse_diagonal, replayable_operator};
use crate::{HostCsr, Result, Source, Sparse, SparseMatrix};

/// A half of a square matrix.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Triangle {
    /// On and below the diagonal.
    Lower,
    /// On and above it.
    Upper,
}

/// The diagonal of a triangular matrix.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Diagonal {
    /// As the matrix has it.
    Stored,
    /// All ones, whatever is stored.
    Unit,
}

/// The inverse of a triangle of a matrix. Applying it is a triangular solve on the device.
#[derive(Debug)]
pub struct Triangular<T> {
    origin: Origin,
    form: (Triangle, Diagonal),
    sweep: Sweep<T>,
}

impl<T: Field> Triangular<T> {
    /// Finds which rows can be solved at once. The other triangle is ignored.
    pub fn new(
        sparse: &Sparse,
        matrix: &dyn Source<T>,
        triangle: Triangle,
        diagonal: Diagonal,
    ) -> Result<Self> {
        let matrix = &*matrix.located().on_host(sparse)?;
        let origin = Origin::new(&matrix.pattern)?;
        Ok(Self {
            origin,
            form: (triangle, diagonal),
            sweep: Sweep::of(sparse, matrix, triangle, diagonal)?,
        })
    }

    fn run(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()> {
        // SAFETY: `apply` has checked the lengths.
        unsafe { self.sweep.run(sparse, Some(x), y) }
    }
}

impl<T: Field> Sweep<T> {
    /// The sweep through a triangle of a square matrix.
    pub(super) fn of(
        sparse: &Sparse,
        matrix: &HostCsr<T>,
        triangle: Triangle,
        diagonal: Diagonal,
    ) -> Result<Self> {
        let inverse =
            (diagonal == Diagonal::Stored).then(|| inverse_diagonal(matrix)).transpose()?;
        let inverse = |row: usize| inverse.as_ref().map_or(T::ONE, |inverse| inverse[row]);
        let (rows, is_lower) = (0..matrix.shape()[0], triangle == Triangle::Lower);
        let strict = matrix.filter_map(&|row, column, value| {
            (column != row && (column < row) == is_lower).then_some(value)
        })?;
        let sequence: &mut dyn Iterator<Item = _> =
            if is_lower { &mut { rows } } else { &mut rows.rev() };
        Self::new(sparse, &strict, sequence, &inverse)
    }
}

impl<T: Field> Preconditioner<T> for Triangular<T> {
    fn refresh(&mut self, sparse: &Sparse, matrix: &HostCsr<T>) -> Result<()> {
        self.origin.expect(&matrix.pattern)?;
        let sweep = Sweep::of(sparse, matrix, self.form.0, self.form.1)?;
        std::mem::replace(&mut self.sweep, sweep).supersede();
        Ok(())
    }

    /// On a GPU, the values stay there.
    fn refresh_from(&mut self, sparse: &Sparse, matrix: &SparseMatrix<T>) -> Result<()> {
        if !self.origin.admits(sparse, matrix)? {
            return self.refresh(sparse, &sparse.download(matrix)?);
        }
        let is_stored = self.form.1 == Diagonal::Stored;
        let inverse = is_stored.then(|| device::inverse_diagonal(sparse, matrix)).transpose()?;
        matrix.as_csr(sparse, |csr| self.sweep.refill(sparse, csr, None, inverse.as_ref()))
    }
}

replayable_operator!(Triangular);
