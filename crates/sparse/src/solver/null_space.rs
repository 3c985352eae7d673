//! Projecting a singular operator's null space out of a solve.

use wavelane_hal::{Field, Slice, SliceMut, c64};
use wavelane_kcache::verify::random;

use crate::error::{expect_size, invalid};
use crate::memory::Scratch;
use crate::scalar::{Scalar, add_multiple, dot};
use crate::{Format, HostCsr, Operator, Pair, Reduction, Result, Sparse, SparseMatrix};

const MOST_VECTORS: usize = 64;
/// What the operator may leave of a null vector, as a share of what it makes of noise.
const LARGEST_REMAINDER: f64 = 1e-5;

#[derive(Debug)]
pub(super) struct NullSpace<T> {
    /// Orthonormal columns.
    basis: SparseMatrix<T>,
    adjoint: SparseMatrix<T>,
    coefficients: Scratch<T>,
    /// For the projected right-hand side.
    pub rhs: Scratch<T>,
}

impl<T: Field> NullSpace<T> {
    /// Collective, if the operator is spread over processes.
    pub fn new(
        sparse: &Sparse,
        operator: &dyn Operator<T>,
        mut vectors: Vec<Vec<T>>,
    ) -> Result<Self> {
        let (stream, size, count) = (sparse.stream(), operator.shape()[0], vectors.len());
        let inner = |a: &[T], b: &[T]| {
            let mut sum = [dot(a, b)];
            add_up(sparse, operator.reduction(), &mut sum).map(|()| sum[0])
        };
        let norm = |vector: &[T]| Ok::<_, crate::Error>(inner(vector, vector)?.re.sqrt());
        let gain = |vector: &[T]| {
            let mut image = stream.zeros(size)?;
            operator.apply(sparse, stream.upload(vector)?.as_slice(), image.as_slice_mut())?;
            Ok::<_, crate::Error>(norm(&stream.download(&image)?)? / norm(vector)?)
        };
        let usual_gain = gain(&Vec::from_iter(random(1).take(size)))?;
        for index in 0..count {
            let refusal =
                |reason: &str| Err(invalid("null space", format!("vector {index} {reason}")));
            let (earlier, rest) = vectors.split_at_mut(index);
            let vector = &mut rest[0];
            expect_size("the length of a null-space vector", vector.len(), size)?;
            let length = norm(vector)?;
            if index == MOST_VECTORS || !length.is_finite() {
                return refusal("is not finite, or one too many");
            }
            // Twice, since once leaves too much of the basis in a vector that is nearly in it.
            for basis in earlier.iter().chain(earlier.iter()) {
                let share = T::from_c64(inner(basis, vector)?);
                add_multiple(vector, -share, basis);
            }
            let rest = norm(vector)?;
            if rest <= T::EPSILON.sqrt() * length {
                return refusal("is zero, or a combination of those before it");
            }
            vector.iter_mut().for_each(|element| *element = element.times(rest.recip()));
            if gain(vector)? > LARGEST_REMAINDER * usual_gain {
                return refusal("is not mapped to zero by the matrix");
            }
        }
        let basis = HostCsr::from_rows([size, count], &|mut rows, part| {
            rows.try_for_each(|row| {
                part.push_row(vectors.iter().map(|vector| vector[row]).enumerate())
            })
        })?;
        Ok(Self {
            adjoint: sparse.upload_as(&basis.adjoint()?, Format::Csr)?,
            basis: sparse.upload_as(&basis, Format::Csr)?,
            coefficients: Scratch::new(stream, count)?,
            rhs: Scratch::new(stream, size)?,
        })
    }

    /// Takes the null space out of a vector.
    pub fn project(
        &self,
        sparse: &Sparse,
        reduction: Option<&dyn Reduction>,
        vector: SliceMut<'_, T>,
    ) -> Result<()> {
        let stream = sparse.stream();
        self.coefficients.lend(stream, |mut shares| {
            self.adjoint.apply(sparse, vector.as_shared(), shares.reborrow())?;
            if reduction.is_some() {
                let mut sums =
                    Vec::from_iter(stream.download(shares.as_shared())?.into_iter().map(T::to_c64));
                add_up(sparse, reduction, &mut sums)?;
                stream
                    .write(&Vec::from_iter(sums.into_iter().map(T::from_c64)), shares.reborrow())?;
            }
            sparse.spmv(-T::ONE, &self.basis, shares.as_shared(), T::ONE, vector)
        })
    }
}

fn add_up(sparse: &Sparse, reduction: Option<&dyn Reduction>, sums: &mut [c64]) -> Result<()> {
    let Some(reduction) = reduction else { return Ok(()) };
    let mut on_device = sparse.stream().upload(sums)?;
    reduction.sum(sparse, on_device.as_slice_mut())?;
    Ok(sparse.stream().read(&on_device, sums)?)
}

/// An operator, followed by the projection.
pub(super) struct Projected<'a, T> {
    pub inner: &'a dyn Operator<T>,
    pub space: &'a NullSpace<T>,
    /// The system's operator, which knows how to sum across processes.
    pub spread: &'a dyn Operator<T>,
}

impl<T: Field> Operator<T> for Projected<'_, T> {
    fn shape(&self) -> [usize; 2] {
        self.inner.shape()
    }

    fn apply(&self, sparse: &Sparse, x: Slice<'_, T>, mut y: SliceMut<'_, T>) -> Result<()> {
        self.inner.apply(sparse, x, y.reborrow())?;
        self.space.project(sparse, self.reduction(), y)
    }

    fn apply_several(&self, sparse: &Sparse, pairs: &mut [Pair<'_, T>]) -> Result<()> {
        self.inner.apply_several(sparse, pairs)?;
        pairs
            .iter_mut()
            .try_for_each(|(_, y)| self.space.project(sparse, self.reduction(), y.reborrow()))
    }

    fn is_replayable(&self) -> bool {
        self.inner.is_replayable()
    }

    fn reduction(&self) -> Option<&dyn Reduction> {
        self.spread.reduction()
    }
}
