//! The factorised sparse approximate inverse of Kolotilina and Yeremin.

use nalgebra::{DMatrix, DVector};
use wavelane_hal::{Field, Slice, SliceMut, c64};

use super::inverses::Parts;
use super::refactor::Arrangement;
use super::{Origin, Preconditioner, REFRESH, inverse_diagonal, replayable_operator, sign_on_gpu};
use crate::memory::Scratch;
use crate::scalar::Scalar;
use crate::{Error, HostCsr, Operator, Result, Source, Sparse, SparseMatrix};

/// A row's work grows with the cube of its entries, so it keeps only so many of the largest.
const MOST_ENTRIES: usize = 48;

/// Gᴴ·G, where G is triangular with the matrix's pattern and G·A·Gᴴ is near the identity. Applying it
/// takes two products and no substitution, which suits a GPU.
#[derive(Debug)]
pub struct Fsai<T> {
    origin: Origin,
    /// G, and Gᴴ with the sign of the matrix.
    factors: [SparseMatrix<T>; 2],
    scratch: Scratch<T>,
}

impl<T: Field> Fsai<T> {
    /// For a Hermitian definite matrix, of which it reads the lower triangle.
    pub fn new(sparse: &Sparse, matrix: &dyn Source<T>) -> Result<Self> {
        let matrix = &*matrix.located().on_host(sparse)?;
        let (origin, inverse) = (Origin::new(&matrix.pattern)?, inverse_diagonal(matrix)?);
        let sign = inverse.first().map_or(1.0, |first| first.to_c64().re.signum());
        let lower = HostCsr::from_rows(matrix.shape(), &|mut rows, part| {
            let mut chosen = Vec::new();
            rows.try_for_each(|row| {
                let size = |&(column, value): &(usize, T)| {
                    value.modulus() * inverse[column].modulus().sqrt()
                };
                chosen.clear();
                chosen.extend(matrix.row(row).take_while(|entry| entry.0 < row));
                chosen.sort_by(|a, b| size(b).total_cmp(&size(a)));
                chosen.truncate(MOST_ENTRIES);
                chosen.sort_unstable_by_key(|entry| entry.0);
                chosen.push((row, T::ZERO));
                let entry = |i: usize, j: usize| {
                    matrix
                        .get(chosen[i].0, chosen[j].0)
                        .map_or(c64::ZERO, |value| value.to_c64() * sign)
                };
                let weights =
                    last_row_of_inverse_factor(DMatrix::from_fn(chosen.len(), chosen.len(), entry))
                        .ok_or(indefinite(row))?;
                part.push_row(
                    chosen
                        .iter()
                        .zip(&weights)
                        .map(|(entry, &weight)| (entry.0, T::from_c64(weight))),
                )
            })
        })?;
        let upper = lower.adjoint()?.map(|value| value.times(sign))?;
        let factors = [sparse.upload(&lower)?, sparse.upload(&upper)?];
        Ok(Self { origin, factors, scratch: Scratch::new(sparse.stream(), origin.size)? })
    }

    fn run(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()> {
        self.scratch.lend(sparse.stream(), |mut between| {
            self.factors[0].apply(sparse, x, between.reborrow())?;
            self.factors[1].apply(sparse, between.as_shared(), y)
        })
    }
}

fn indefinite(row: usize) -> Error {
    Error::Pivot { what: "FSAI", row, reason: "the matrix is not definite" }
}

/// Of L⁻¹, where L·Lᴴ is the matrix.
fn last_row_of_inverse_factor(matrix: DMatrix<c64>) -> Option<DVector<c64>> {
    let (last, factor) = (matrix.nrows() - 1, matrix.cholesky()?.unpack_dirty());
    // A negative pivot has a root among complex numbers.
    let is_definite = factor.diagonal().iter().all(|root| root.re > root.im.abs());
    let unit = DVector::from_fn(last + 1, |i, _| c64::from(f64::from(i == last)));
    factor.ad_solve_lower_triangular(&unit).filter(|_| is_definite).map(|column| column.conjugate())
}

impl<T: Field> Preconditioner<T> for Fsai<T> {
    fn refresh(&mut self, sparse: &Sparse, matrix: &HostCsr<T>) -> Result<()> {
        self.origin.expect(&matrix.pattern)?;
        std::mem::replace(self, Self::new(sparse, matrix)?).factors[0].slots.supersede(REFRESH);
        Ok(())
    }

    /// On a GPU, the values stay there, and a long row keeps the entries that it had.
    fn refresh_from(&mut self, sparse: &Sparse, matrix: &SparseMatrix<T>) -> Result<()> {
        if !self.origin.admits(sparse, matrix)? {
            return self.refresh(sparse, &sparse.download(matrix)?);
        }
        let ([lower, upper], sign) = (&mut self.factors, sign_on_gpu(sparse, matrix)?);
        let pattern = lower.skeleton.csr();
        let rows = Parts::FactorRows { longest: pattern.longest_row.max(1), sign };
        // SAFETY: the factor's rows end on the diagonal, and the origin has the matrix's size.
        let values = unsafe { rows.invert(sparse, matrix, pattern) }?.map_err(indefinite)?;
        let adjoint = Arrangement::Adjoint { sign };
        // SAFETY: both factors have one size.
        let adjoint =
            unsafe { adjoint.values(sparse, pattern.with(&values), upper.skeleton.csr()) }?;
        sparse.set_sorted_values(lower, &values)?;
        sparse.set_sorted_values(upper, &adjoint)
    }
}

replayable_operator!(Fsai);
