//! Which entries carry smooth errors from one unknown to another.

use wavelane_hal::Field;

use crate::memory::{collected, zeroed};
use crate::parallel;
use crate::preconditioner::spectrum::Spread;
use crate::scalar::Scalar;
use crate::{HostCsr, Result};

/// A row is a hub if it is so many times as long as the mean, and no shorter than the least.
const HUB_RATIO: usize = 10;
const SHORTEST_HUB: usize = 64;
/// Above the quarter that the corners of a stretched bilinear element have.
pub(super) const STRONG_SHARE: f64 = 0.3;
/// An entry with this share of its row's largest is interpolated along, though its column may be
/// tied far more strongly to others, as across a jump in a coefficient.
pub(super) const KEPT_SHARE: f64 = 0.5;

/// Rows longer than this are hubs. Interpolating through one would join all of its neighbours.
pub(super) fn longest_ordinary_row(rows: usize, entries: usize) -> usize {
    SHORTEST_HUB.max(HUB_RATIO * entries / rows.max(1))
}

/// What makes an entry strong, once it is divided by √|aᵢᵢ · aⱼⱼ|.
#[derive(Debug, Clone, Copy)]
pub(super) enum Threshold {
    /// Being near the largest in its row, and in its column.
    Relative,
    Absolute(f64),
}

impl Threshold {
    /// Coarse matrices spread each coupling over more entries, so a given one halves on each level.
    pub fn new(given: Option<f64>, level: usize, is_scalar: bool) -> Self {
        match given {
            Some(strength) => Self::Absolute(strength * 0.5f64.powi(level as i32)),
            None if is_scalar => Self::Relative,
            None => Self::Absolute(0.0),
        }
    }
}

/// The vectors have an element for each column, which may lie on another rank.
pub(super) struct Strength<'a, T> {
    pub matrix: &'a HostCsr<T>,
    inverse_diagonal: &'a [T],
    /// |aᵢᵢ|^-½.
    scales: Vec<f64>,
    /// A strong entry is above the limits of its row and its column.
    limits: Vec<f64>,
    /// The near-null space, if that is one vector.
    smooth: Option<Vec<T>>,
    longest: usize,
}

impl<'a, T: Field> Strength<'a, T> {
    pub fn new(
        matrix: &'a HostCsr<T>,
        inverse_diagonal: &'a [T],
        smooth: Option<&[T]>,
        threshold: Threshold,
        spread: &dyn Spread<T>,
    ) -> Result<Self> {
        let [rows, width] = matrix.shape();
        let completed = |own: &(dyn Fn(usize) -> T + Sync)| {
            let mut vector = zeroed(width)?;
            parallel::for_chunks(
                &mut vector[..rows],
                parallel::row_grain(rows, matrix.nnz()),
                &|first, chunk| {
                    (first..).zip(chunk).for_each(|(row, element)| *element = own(row));
                },
            );
            spread.complete(&mut vector).map(|()| vector)
        };
        let sizes = |own: &(dyn Fn(usize) -> f64 + Sync)| {
            collected(completed(&|row| T::from_f64(own(row)))?.into_iter().map(T::modulus))
        };
        let mut this = Self {
            matrix,
            inverse_diagonal,
            scales: sizes(&|row| inverse_diagonal[row].modulus().sqrt())?,
            limits: Vec::new(),
            smooth: smooth.map(|vector| completed(&|row| vector[row])).transpose()?,
            longest: longest_ordinary_row(rows, matrix.nnz()),
        };
        this.limits = sizes(&|row| match threshold {
            Threshold::Absolute(limit) => limit,
            Threshold::Relative => {
                let couplings =
                    matrix.row(row).map(|(column, value)| this.coupling(row, column, value));
                STRONG_SHARE * couplings.fold(0.0, f64::max)
            }
        })?;
        Ok(this)
    }

    pub fn is_hub(&self, row: usize) -> bool {
        self.matrix.pattern.entries(row).len() > self.longest
    }

    /// An entry that pushes the smooth vector's elements apart couples nothing.
    #[inline(always)]
    pub fn coupling(&self, row: usize, column: usize, value: T) -> f64 {
        let repels = |smooth: &Vec<T>| {
            smooth[row].dot(self.inverse_diagonal[row] * value * smooth[column]).re > 0.0
        };
        if row == column || self.smooth.as_ref().is_some_and(repels) {
            return 0.0;
        }
        value.modulus() * self.scales[row] * self.scales[column]
    }

    #[inline]
    pub fn is_strong(&self, row: usize, column: usize, coupling: f64) -> bool {
        coupling > self.limits[row].max(self.limits[column])
    }

    /// Turns an entry of A into one of I − damping · D⁻¹·F, which smooths a tentative prolongator.
    /// F has only the entries that matter to their rows. The others go to its diagonal, so that it
    /// does to the smooth vector what A does. A hub's row is not smoothed.
    pub fn jacobi_step(
        &self,
        damping: f64,
    ) -> Result<impl Fn(usize, usize, T) -> Option<T> + Sync> {
        let rows = self.matrix.shape()[0];
        let keeps = move |row, column, value: T, floor: f64| {
            let coupling = self.coupling(row, column, value);
            coupling > 0.0
                && (self.smooth.is_none()
                    || value.modulus() >= floor
                    || self.is_strong(row, column, coupling))
        };
        let (mut floors, mut lumps) = (zeroed::<f64>(rows)?, zeroed::<T>(rows)?);
        if let Some(smooth) = &self.smooth {
            let grain = parallel::row_grain(rows, self.matrix.nnz());
            let beside = |row| self.matrix.row(row).filter(move |entry| entry.0 != row);
            parallel::for_chunks(&mut floors, grain, &|first, chunk| {
                for (row, floor) in (first..).zip(chunk) {
                    *floor =
                        KEPT_SHARE * beside(row).map(|entry| entry.1.modulus()).fold(0.0, f64::max);
                }
            });
            parallel::for_chunks(&mut lumps, grain, &|first, chunk| {
                for (row, lump) in (first..).zip(chunk) {
                    let dropped =
                        beside(row).filter(|&(j, value)| !keeps(row, j, value, floors[row]));
                    let sum = dropped.fold(T::ZERO, |sum, (j, value)| sum + value * smooth[j]);
                    *lump = Some(sum.divide(smooth[row]))
                        .filter(|lump| lump.has_finite_parts())
                        .unwrap_or(T::ZERO);
                }
            });
        }
        Ok(move |row: usize, column: usize, value: T| {
            let damped = |value: T| (self.inverse_diagonal[row] * value).times(damping);
            match (row == column, self.is_hub(row)) {
                (true, true) => Some(T::ONE),
                (true, false) => Some(T::ONE - damped(value + lumps[row])),
                (false, is_hub) => {
                    (!is_hub && keeps(row, column, value, floors[row])).then(|| -damped(value))
                }
            }
        })
    }
}
