//! Bounding the spectrum of a diagonally scaled matrix.

pub(crate) mod device;

use wavelane_hal::{Field, c64};
use wavelane_kcache::verify::random;

use crate::error::invalid;
use crate::memory::{collected, zeroed};
use crate::parallel::{self, GRAIN, Shared};
use crate::scalar::{Scalar, dot};
use crate::{Error, HostCsr, Result};

const LANCZOS_STEPS: usize = 15;
/// Lanczos comes at the largest eigenvalue from below.
const MARGIN: f64 = 1.05;

/// The other ranks, where a matrix is one rank's rows. Their columns follow its own.
pub(crate) trait Spread<T> {
    /// Fills in their elements of a vector.
    fn complete(&self, _: &mut [T]) -> Result<()> {
        Ok(())
    }

    fn sum(&self, own: f64) -> Result<f64> {
        Ok(own)
    }

    fn largest(&self, own: f64) -> Result<f64> {
        Ok(own)
    }
}

pub(crate) struct Whole;

impl<T> Spread<T> for Whole {}

/// A little more than the spectral radius of D⁻¹·A.
pub(super) fn radius<T: Field>(
    matrix: &HostCsr<T>,
    inverse_diagonal: &[T],
    spread: &dyn Spread<T>,
) -> Result<f64> {
    // Signs that agree with their earlier neighbours have a Rayleigh quotient that bounds the radius
    // from below. On a five- or seven-point stencil it leaves Lanczos nothing to find.
    let (mut signs, mut gershgorin) = (zeroed::<T>(matrix.shape()[1])?, 1f64);
    let (mut gain, mut trace) = (0.0, 0.0);
    for (row, &inverse) in inverse_diagonal.iter().enumerate() {
        let (sum, pull) = matrix.row(row).fold((0.0, T::ZERO), |(sum, pull), (column, value)| {
            (sum + value.modulus(), pull + value * signs[column])
        });
        let (size, pull) = (inverse.modulus(), (pull * inverse).to_c64().re);
        if !(sum * size).is_finite() {
            return Err(not_finite(row));
        }
        (signs[row], gershgorin) = (T::from_f64(1f64.copysign(pull)), gershgorin.max(sum * size));
        if size > 0.0 {
            (gain, trace) = (gain + 2.0 * pull.abs() / size, trace + size.recip());
        }
    }
    let (least, bound) =
        (1.0 + spread.sum(gain)? / spread.sum(trace)?, spread.largest(gershgorin)?);
    if MARGIN * least >= bound {
        Ok(bound)
    } else {
        lanczos(matrix, inverse_diagonal, spread, bound)
    }
}

fn not_finite(row: usize) -> Error {
    invalid("matrix", format!("row {row} is not finite"))
}

/// The radius from the tridiagonal matrix that Lanczos makes of |D|^-½ · A · |D|^-½. `step` takes
/// the current vector's length, and returns an entry of the diagonal and the next one's length. It
/// ends early once its estimate has reached `bound`, which then serves.
fn estimate<T: Field>(
    size: usize,
    bound: f64,
    mut length: f64,
    step: &mut dyn FnMut(f64) -> Result<(f64, f64)>,
) -> Result<f64> {
    let (mut diagonal, mut beside, mut radius) = (Vec::new(), Vec::new(), 0.0);
    for _ in 0..LANCZOS_STEPS.min(size) {
        let (alpha, next) = step(length)?;
        diagonal.push(alpha);
        (length, radius) = (next, MARGIN * tridiagonal_radius(&diagonal, &beside, bound));
        if length <= T::EPSILON.sqrt() || radius >= bound {
            break;
        }
        beside.push(length);
    }
    // The scaled matrix has ones on its diagonal, so its radius is at least one.
    Ok(radius.clamp(1.0, bound))
}

fn lanczos<T: Field>(
    matrix: &HostCsr<T>,
    inverse_diagonal: &[T],
    spread: &dyn Spread<T>,
    bound: f64,
) -> Result<f64> {
    let size = inverse_diagonal.len();
    let scales = collected(inverse_diagonal.iter().map(|d| T::from_f64(d.modulus().sqrt())))?;
    let (mut last, mut current, mut scaled) =
        (zeroed::<T>(size)?, zeroed(size)?, zeroed(matrix.shape()[1])?);
    current.iter_mut().zip(random::<T>(1)).for_each(|(element, draw)| *element = draw);
    let length = spread.sum(dot(&current, &current).re)?.sqrt();
    estimate::<T>(spread.sum(size as f64)? as usize, bound, length, &mut |length| {
        let (shared, factor) = (Shared::new(&mut scaled), T::from_f64(length.recip()));
        parallel::for_chunks(&mut current, GRAIN, &|first, chunk| {
            for (i, element) in (first..).zip(chunk) {
                *element = factor * *element;
                // SAFETY: each task has indices of its own.
                unsafe { shared.set(i, scales[i] * *element) };
            }
        });
        spread.complete(&mut scaled)?;
        let grain = parallel::row_grain(size, matrix.nnz());
        let alpha = update(&mut last, grain, &|row, old| {
            let sum = matrix.row(row).fold(T::ZERO, |sum, (j, value)| {
                // SAFETY: there is an element for each column.
                sum + value * unsafe { *scaled.get_unchecked(j) }
            });
            let new = scales[row] * sum - old.times(length);
            (new, current[row].dot(new))
        });
        let alpha = spread.sum(alpha)?;
        let squares = update(&mut last, GRAIN, &|i, old| {
            let new = old - current[i].times(alpha);
            (new, new.dot(new))
        });
        std::mem::swap(&mut last, &mut current);
        Ok((alpha, spread.sum(squares)?.sqrt()))
    })
}

/// Replaces each element, and returns the real part of the sum of the terms that come with them.
fn update<T: Field>(
    vector: &mut [T],
    grain: usize,
    next: &(impl Fn(usize, T) -> (T, c64) + Sync),
) -> f64 {
    let (size, shared) = (vector.len(), Shared::new(vector));
    let sums = parallel::sum(0..size, grain, &|range| {
        // SAFETY: each task has a range of its own.
        let (own, mut sum) = (unsafe { shared.part(range.clone()) }, c64::ZERO);
        for (i, element) in range.zip(own) {
            let (new, term) = next(i, *element);
            (*element, sum) = (new, sum + term);
        }
        [sum]
    });
    sums[0].re
}

/// By bisection: all eigenvalues lie within ±r just when r − T and r + T are both definite.
fn tridiagonal_radius(diagonal: &[f64], beside: &[f64], bound: f64) -> f64 {
    let is_definite = |radius: f64, sign: f64| {
        let above = std::iter::once(&0.0).chain(beside);
        let next = |pivot: f64, (d, e): (&f64, &f64)| {
            Some(radius + sign * d - e * e / pivot).filter(|&pivot| pivot > 0.0)
        };
        diagonal.iter().zip(above).try_fold(1.0, next).is_some()
    };
    let (mut low, mut high) = (0.0, bound);
    while high - low > 1e-3 * high.max(1.0) {
        let middle = f64::midpoint(low, high);
        *if is_definite(middle, 1.0) && is_definite(middle, -1.0) { &mut high } else { &mut low } =
            middle;
    }
    high
}
