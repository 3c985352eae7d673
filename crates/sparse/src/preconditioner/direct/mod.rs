//! Complete factorisations, on the host.

mod factors;

use std::fmt;
use std::marker::PhantomData;

use wavelane_hal::{Field, Slice, SliceMut, c64};
use wavelane_kcache::verify::random;

use super::{Limits, Origin, Preconditioner};
use crate::error::forbid_capture;
use crate::host::Matching;
use crate::memory::{collected, usual_limit, zeroed};
use crate::operator::check_lengths;
use crate::scalar::Scalar;
use crate::{Error, HostCsr, Operator, Result, Sparse};
use factors::Factors;

/// An inverse that magnifies noise so much belongs to a matrix that may be singular.
const SUSPECT_GROWTH: f64 = 1e12;

/// The inverse of a matrix, by `faer`'s sparse Cholesky factorisation if it is Hermitian and
/// definite, and else by LU with partial pivoting. Applying it is a solve, and as the preconditioner
/// of a [`Solver`](crate::Solver) that solve is checked and refined.
///
/// The factors are in double precision and stay on the host. On a GPU, each application waits for
/// the stream, and copies a vector there and back.
pub struct Direct<T> {
    origin: Origin,
    limits: Limits,
    /// Those of the rows and of the columns of the matrix that was factorised.
    scales: [Vec<f64>; 2],
    factors: Factors,
    element: PhantomData<T>,
    growth: f64,
}

impl<T: Field> Direct<T> {
    /// Factorises a square matrix, in at most half of the host's memory.
    pub fn new(matrix: &HostCsr<T>) -> Result<Self> {
        Self::with_memory_limit(matrix, usual_limit())
    }

    /// Factors that might take more bytes are refused before they are allocated. A zero pivot is
    /// [`Error::Singular`].
    pub fn with_memory_limit(matrix: &HostCsr<T>, bytes: usize) -> Result<Self> {
        Self::within(matrix, Limits { bytes, operations: f64::INFINITY })
    }

    pub(crate) fn within(matrix: &HostCsr<T>, limits: Limits) -> Result<Self> {
        let origin = Origin::new(&matrix.pattern)?;
        let scaled = |[rows, columns]: &[Vec<f64>; 2]| {
            let mut scaled = matrix.map(T::to_c64)?;
            let factors = matrix.triplets().map(|(i, j, _)| rows[i] * columns[j]);
            scaled.values.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
            Ok::<_, Error>(scaled)
        };
        let is_complex = T::TYPE.is_complex();
        let mut found = None;
        if let Some(scales) = scales_if_hermitian(matrix)? {
            found = Factors::cholesky(&scaled(&scales)?, is_complex, limits)?
                .map(|factors| (scales, factors));
        }
        let (scales, factors) = match found {
            Some(found) => found,
            None => {
                let Matching { row_scales, column_scales, .. } = Matching::new(matrix)?;
                let scales = [row_scales, column_scales];
                let factors = Factors::lu(&scaled(&scales)?, is_complex, limits)?;
                (scales, factors)
            }
        };
        let mut noise = zeroed::<c64>(origin.size)?;
        noise.iter_mut().zip(random::<f64>(1)).for_each(|(element, draw)| element.re = draw);
        factors.solve(&mut noise)?;
        if !noise.iter().all(|element| element.is_finite()) {
            return Err(Error::Singular { reason: "its factorisation has a zero pivot".into() });
        }
        let growth = noise.iter().map(|element| element.l1_norm()).fold(0.0, f64::max);
        Ok(Self { origin, limits, scales, factors, element: PhantomData, growth })
    }

    /// Whether the matrix is within a few thousand roundings of a singular one. A right-hand side
    /// may then have no solution.
    pub fn is_nearly_singular(&self) -> bool {
        self.growth > SUSPECT_GROWTH
    }

    /// Turns b into x, on the host.
    pub(crate) fn solve(&self, vector: &mut [T]) -> Result<()> {
        let [rows, columns] = &self.scales;
        let mut wide = collected(vector.iter().zip(rows).map(|(b, scale)| b.to_c64() * scale))?;
        self.factors.solve(&mut wide)?;
        for (x, (wide, scale)) in vector.iter_mut().zip(wide.iter().zip(columns)) {
            *x = T::from_c64(wide * scale);
        }
        Ok(())
    }
}

/// The scales that put ones on the diagonal, if the matrix may be definite.
fn scales_if_hermitian<T: Field>(matrix: &HostCsr<T>) -> Result<Option<[Vec<f64>; 2]>> {
    let diagonal = matrix.diagonal()?;
    let sign = diagonal.first().map_or(1.0, |first| first.to_c64().re.signum());
    let columns =
        collected(diagonal.iter().map(|value| (sign * value.to_c64().re).sqrt().recip()))?;
    let is_mirrored = |(i, j, value): (usize, usize, T)| {
        let mirror = matrix.get(j, i).unwrap_or(T::ZERO).conjugate();
        (value - mirror).modulus() * columns[i] * columns[j] <= 4.0 * T::EPSILON
    };
    if !columns.iter().all(|scale| scale.is_normal()) || !matrix.triplets().all(is_mirrored) {
        return Ok(None);
    }
    Ok(Some([collected(columns.iter().map(|scale| sign * scale))?, columns]))
}

impl<T: Field> Operator<T> for Direct<T> {
    fn shape(&self) -> [usize; 2] {
        [self.origin.size; 2]
    }

    fn apply(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()> {
        check_lengths([self.origin.size; 2], x.len(), y.len())?;
        forbid_capture(sparse.stream(), "a direct solve")?;
        let mut vector = sparse.stream().download(x)?;
        self.solve(&mut vector)?;
        Ok(sparse.stream().write(&vector, y)?)
    }
}

impl<T: Field> Preconditioner<T> for Direct<T> {
    fn refresh(&mut self, _: &Sparse, matrix: &HostCsr<T>) -> Result<()> {
        self.origin.expect(&matrix.pattern)?;
        Self::within(matrix, self.limits).map(|new| *self = new)
    }
}

impl<T> fmt::Debug for Direct<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Direct").field(&self.origin).finish_non_exhaustive()
    }
}
