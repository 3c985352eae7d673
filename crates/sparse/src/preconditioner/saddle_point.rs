//! A block-diagonal preconditioner for saddle points.

use wavelane_hal::{Buffer, Field, Slice, SliceMut};

use super::refactor::Arrangement;
use super::{Amg, AmgOptions, Origin, Preconditioner, replayable_operator};
use crate::device::DeviceCsr;
use crate::matrix::Skeleton;
use crate::memory::collected;
use crate::scalar::Scalar;
use crate::{Error, HostCsr, Operator, Result, Source, Sparse, SparseMatrix};

/// For the Hermitian matrix \[A, Bᴴ; B, −C\] of Stokes flow or a constraint, with its rows in any
/// order. It is multigrid on A, beside the diagonal of C + B·diag(A)⁻¹·Bᴴ. That is positive definite,
/// as [`Method::Minres`](crate::Method::Minres) needs.
#[derive(Debug)]
pub struct SaddlePoint<T> {
    origin: Origin,
    is_primal: Vec<bool>,
    /// If the matrix was on a GPU, the same there, and the pattern of both blocks.
    on_gpu: Option<(Buffer<u32>, Skeleton)>,
    amg: Amg<T>,
}

impl<T: Field> SaddlePoint<T> {
    /// The rows with a positive diagonal are those of A.
    pub fn new(sparse: &Sparse, matrix: &dyn Source<T>) -> Result<Self> {
        Self::with_options(sparse, matrix, AmgOptions::new())
    }

    /// The options are the multigrid's, and a near-null-space vector has an element for every row.
    pub fn with_options(
        sparse: &Sparse,
        matrix: &dyn Source<T>,
        options: AmgOptions<T>,
    ) -> Result<Self> {
        let is_on_gpu = matrix.located().on_gpu(sparse)?.is_some();
        let matrix = &*matrix.located().on_host(sparse)?;
        let origin = Origin::new(&matrix.pattern)?;
        let is_primal = collected(matrix.diagonal()?.iter().map(|value| value.to_c64().re > 0.0))?;
        let blocks = blocks(matrix, &is_primal)?;
        let (amg, on_gpu) = if is_on_gpu {
            let marks = collected(is_primal.iter().map(|&it| u32::from(it)))?;
            let (marks, blocks) = (sparse.stream().upload(&marks)?, sparse.upload(&blocks)?);
            (Amg::with_options(sparse, &blocks, options)?, Some((marks, blocks.skeleton)))
        } else {
            (Amg::with_options(sparse, &blocks, options)?, None)
        };
        Ok(Self { origin, is_primal, on_gpu, amg })
    }

    fn run(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()> {
        self.amg.apply(sparse, x, y)
    }
}

/// Both blocks as one matrix. Multigrid leaves the second to its smoother.
fn blocks<T: Field>(matrix: &HostCsr<T>, is_primal: &[bool]) -> Result<HostCsr<T>> {
    let diagonal = matrix.diagonal()?;
    HostCsr::from_rows(matrix.shape(), &|mut rows, part| {
        rows.try_for_each(|row| {
            let primal = matrix.row(row).filter(|entry| is_primal[entry.0]);
            if is_primal[row] {
                return part.push_row(primal);
            }
            let terms =
                primal.map(|(column, value)| value.modulus().powi(2) / diagonal[column].modulus());
            let schur = diagonal[row].modulus() + terms.sum::<f64>();
            if schur == 0.0 {
                let reason = "neither it nor any row that it is tied to has a positive diagonal";
                return Err(Error::Pivot { what: "the saddle-point preconditioner", row, reason });
            }
            part.push_row([(row, T::from_f64(schur))].into_iter())
        })
    })
}

impl<T: Field> Preconditioner<T> for SaddlePoint<T> {
    fn refresh(&mut self, sparse: &Sparse, matrix: &HostCsr<T>) -> Result<()> {
        self.origin.expect(&matrix.pattern)?;
        self.amg.refresh(sparse, &blocks(matrix, &self.is_primal)?)
    }

    /// If it was set up from a matrix on a GPU, the values stay there.
    fn refresh_from(&mut self, sparse: &Sparse, matrix: &SparseMatrix<T>) -> Result<()> {
        let (true, Some((is_primal, blocks))) = (self.origin.admits(sparse, matrix)?, &self.on_gpu)
        else {
            return self.refresh(sparse, &sparse.download(matrix)?);
        };
        // SAFETY: all have the origin's size.
        let arrange = |csr: DeviceCsr<'_, T>| unsafe {
            Arrangement::Schur { is_primal }.values(sparse, csr, blocks.csr())
        };
        self.amg.refresh_from(sparse, &blocks.filled(sparse, matrix.as_csr(sparse, arrange)?)?)
    }
}

replayable_operator!(SaddlePoint);
