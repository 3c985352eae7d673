//! Which entries carry smooth errors from one unknown to another.

use bytemuck::Zeroable;
use wavelane_hal::Field;

use crate::memory::zeroed;
use crate::parallel::{self, Shared};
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

/// What is known of an entry. Mirrors `Link` in csr.h.
#[derive(Clone, Copy, Zeroable)]
#[repr(transparent)]
pub(super) struct Link(pub u8);

impl Link {
    /// It ties two unknowns together.
    pub const COUPLED: Self = Self(1);
    pub const STRONG: Self = Self(2);
    /// It smooths the prolongator.
    pub const INTERPOLATED: Self = Self(4);

    #[inline]
    pub fn is(self, kind: Self) -> bool {
        self.0 & kind.0 != 0
    }

    #[inline]
    fn and(self, kind: Self, applies: bool) -> Self {
        Self(self.0 | (kind.0 * u8::from(applies)))
    }
}

pub(super) struct Strength<'a, T> {
    pub matrix: &'a HostCsr<T>,
    inverse_diagonal: &'a [T],
    /// One for each entry.
    pub links: Vec<Link>,
    /// For each row, what its diagonal takes on for the entries that are not interpolated along.
    lumps: Vec<T>,
    longest: usize,
}

impl<'a, T: Field> Strength<'a, T> {
    /// `smooth` is the near-null space, if that is one vector.
    pub fn new(
        matrix: &'a HostCsr<T>,
        inverse_diagonal: &'a [T],
        smooth: Option<&[T]>,
        threshold: Threshold,
        spread: &dyn Spread<T>,
    ) -> Result<Self> {
        let [rows, width] = matrix.shape();
        let (grain, longest) =
            (parallel::row_grain(rows, matrix.nnz()), longest_ordinary_row(rows, matrix.nnz()));
        // These have an element for each column, which may lie on another rank.
        let completed = |own: &(dyn Fn(usize) -> T + Sync)| {
            let mut vector = zeroed(width)?;
            parallel::for_chunks(&mut vector[..rows], grain, &|first, chunk| {
                (first..).zip(chunk).for_each(|(row, element)| *element = own(row));
            });
            spread.complete(&mut vector).map(|()| vector)
        };
        let scales = completed(&|row| T::from_f64(inverse_diagonal[row].modulus().sqrt()))?;
        let smooth = smooth.map(|vector| completed(&|row| vector[row])).transpose()?;
        let (smooth, real) = (smooth.as_deref(), |value: T| value.to_c64().re);
        // An entry that pushes the smooth vector's elements apart couples nothing.
        let couplings = |row: usize| {
            let (scales, scale, inverse) = (&scales[..], real(scales[row]), inverse_diagonal[row]);
            matrix.row(row).map(move |(column, value)| {
                let push = |smooth: &[T]| smooth[row].dot(inverse * value * smooth[column]).re;
                let is_idle = (row == column) | (smooth.map_or(0.0, push) > 0.0);
                let coupling = value.modulus() * scale * real(scales[column]);
                (column, value, if is_idle { 0.0 } else { coupling })
            })
        };
        // A strong entry is above the limits of its row and its column.
        let limits = completed(&|row| {
            T::from_f64(match threshold {
                Threshold::Absolute(limit) => limit,
                Threshold::Relative => {
                    STRONG_SHARE * couplings(row).map(|entry| entry.2).fold(0.0, larger)
                }
            })
        })?;

        let (mut links, mut lumps) = (zeroed::<Link>(matrix.nnz())?, zeroed::<T>(rows)?);
        let shared = Shared::new(&mut links);
        parallel::for_chunks(&mut lumps, grain, &|first, chunk| {
            for (row, lump) in (first..).zip(chunk) {
                // SAFETY: each row has entries of its own.
                let links = unsafe { shared.part(matrix.pattern.entries(row)) };
                let size =
                    |(column, value): (usize, T)| if column == row { 0.0 } else { value.modulus() };
                let floor = smooth
                    .map_or(0.0, |_| KEPT_SHARE * matrix.row(row).map(size).fold(0.0, larger));
                let (is_ordinary, limit, mut dropped) =
                    (links.len() <= longest, real(limits[row]), T::ZERO);
                for (link, (column, value, coupling)) in links.iter_mut().zip(couplings(row)) {
                    let is_strong = coupling > larger(limit, real(limits[column]));
                    let matters = (coupling > 0.0) & (is_strong | (value.modulus() >= floor));
                    let is_kept = (column == row) | (matters & is_ordinary);
                    *link = Link(0)
                        .and(Link::COUPLED, coupling > 0.0)
                        .and(Link::STRONG, is_strong)
                        .and(Link::INTERPOLATED, is_kept);
                    if let Some(smooth) = smooth.filter(|_| !is_kept) {
                        dropped += value * smooth[column];
                    }
                }
                let found = smooth.map(|smooth| dropped.divide(smooth[row]));
                *lump = found.filter(|lump| lump.has_finite_parts()).unwrap_or(T::ZERO);
            }
        });
        Ok(Self { matrix, inverse_diagonal, links, lumps, longest })
    }

    #[inline]
    pub fn is_hub(&self, row: usize) -> bool {
        self.matrix.pattern.entries(row).len() > self.longest
    }

    /// A row of I − damping · D⁻¹·F, which smooths a tentative prolongator. F has only the entries
    /// that matter to their rows. The others go to its diagonal, so that it does to the smooth
    /// vector what A does. A hub's row is not smoothed.
    #[inline]
    pub fn jacobi_step(&self, damping: f64, row: usize) -> impl Iterator<Item = (usize, T)> {
        let factor =
            self.inverse_diagonal[row].times(if self.is_hub(row) { 0.0 } else { -damping });
        let own = T::ONE + factor * self.lumps[row];
        let entries = self.matrix.row(row).zip(&self.links[self.matrix.pattern.entries(row)]);
        entries.filter(|(_, link)| link.is(Link::INTERPOLATED)).map(move |((column, value), _)| {
            (column, factor * value + if column == row { own } else { T::ZERO })
        })
    }
}

/// Quicker than `f64::max`, which minds NaN on either side.
#[inline]
fn larger(known: f64, new: f64) -> f64 {
    if new > known { new } else { known }
}
