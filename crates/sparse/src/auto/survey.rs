//! What a few passes over a matrix tell about it.

use wavelane_hal::{Field, c64};
use wavelane_kcache::verify::random;

use crate::host::HostPattern;
use crate::memory::zeroed;
use crate::preconditioner::spectrum::Spread;
use crate::scalar::Scalar;
use crate::{HostCsr, Result};

/// A row is dominant if its other entries add up to no more than this share of its diagonal.
const DOMINANT_SHARE: f64 = 0.9;
/// Sums that cancel to so many roundings count as zero.
const ROUNDINGS: f64 = 8.0;
/// Those of shells, solids and plane problems.
const BLOCK_SIZES: [usize; 3] = [6, 3, 2];
const SAMPLED_NODES: usize = 200;

#[derive(Debug, Clone, Copy)]
pub(super) struct Survey {
    pub is_finite: bool,
    pub is_hermitian: bool,
    pub diagonal: Signs,
    pub is_dominant: bool,
    /// Whether constants are in the null space.
    pub rows_sum_to_zero: bool,
    pub entries: f64,
}

/// Of the diagonal's real parts.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Signs {
    Alike,
    Mixed,
    /// Some are positive, and some entries zero.
    PositiveAndZero,
    /// None is positive, and some entries are zero.
    Zero,
}

/// The unknowns to a node: the most neighbouring rows that are nearly always tied to the same nodes.
pub(super) fn block_size(pattern: &HostPattern) -> usize {
    let nodes_of = |row: usize, block: usize| {
        let mut nodes =
            Vec::from_iter(pattern.row(row).iter().map(|&column| column as usize / block));
        nodes.dedup();
        nodes
    };
    let fits = |&block: &usize| {
        let nodes = pattern.width / block;
        let sample = (0..nodes).step_by(nodes / SAMPLED_NODES + 1);
        let is_node = |&node: &usize| {
            let first = nodes_of(node * block, block);
            // Rows that share all their nodes by chance have one entry in each.
            first.len() < pattern.row(node * block).len()
                && (1..block).all(|i| nodes_of(node * block + i, block) == first)
        };
        pattern.width.is_multiple_of(block)
            && 10 * sample.clone().filter(is_node).count() > 9 * sample.count()
    };
    BLOCK_SIZES.into_iter().find(fits).unwrap_or(1)
}

impl Survey {
    /// As is the matrix of a pressure between walls.
    pub fn is_floating(self) -> bool {
        self.is_finite
            && self.rows_sum_to_zero
            && self.is_hermitian
            && self.diagonal == Signs::Alike
    }

    /// The matrix is square, or one rank's rows of a square one.
    pub fn new<T: Field>(matrix: &HostCsr<T>, spread: &dyn Spread<T>) -> Result<Self> {
        let [rows, width] = matrix.shape();
        // Two vectors of noise, scaled so that every row counts alike whatever its units.
        let (mut u, mut v, mut draws) = (zeroed::<T>(width)?, zeroed::<T>(width)?, random::<T>(1));
        let mut seen = [false; 6];
        for row in 0..rows {
            let (sum, size) = matrix.row(row).fold((c64::ZERO, 0.0), |(sum, size), (_, value)| {
                (sum + value.to_c64(), size + value.modulus())
            });
            let diagonal = matrix.get(row, row).unwrap_or(T::ZERO);
            let own = [
                !size.is_finite() && !matrix.row(row).all(|entry| entry.1.has_finite_parts()),
                diagonal.to_c64().re > 0.0,
                diagonal.to_c64().re <= 0.0,
                diagonal == T::ZERO,
                size >= (1.0 + DOMINANT_SHARE) * diagonal.modulus(),
                sum.norm() > ROUNDINGS * T::EPSILON * size,
            ];
            seen = std::array::from_fn(|i| seen[i] || own[i]);
            let scale = if size > 0.0 { size.sqrt().recip() } else { 0.0 };
            [u[row], v[row]] = [(); 2].map(|()| draws.next().unwrap_or(T::ONE).times(scale));
        }
        for flag in &mut seen {
            *flag = spread.largest(f64::from(*flag))? > 0.0;
        }
        let [has_non_finite, has_positive, has_other, has_zero, has_weak, has_sum] = seen;

        spread.complete(&mut u)?;
        spread.complete(&mut v)?;
        // uᴴ·A·v − conj(vᴴ·A·u) vanishes for all u and v just when A is Hermitian.
        let term = |(i, j, value): (usize, usize, T)| {
            u[i].dot(value * v[j]) - v[i].dot(value * u[j]).conj()
        };
        let own: c64 = matrix.triplets().map(term).sum();
        let asymmetry = spread.sum(own.re)?.hypot(spread.sum(own.im)?);
        Ok(Self {
            is_finite: !has_non_finite,
            is_hermitian: asymmetry <= 0.01 * (T::EPSILON * spread.sum(rows as f64)?).sqrt(),
            diagonal: match (has_zero, has_positive) {
                (true, true) => Signs::PositiveAndZero,
                (true, false) => Signs::Zero,
                (false, true) if has_other => Signs::Mixed,
                (false, _) => Signs::Alike,
            },
            is_dominant: !has_weak,
            rows_sum_to_zero: !has_sum && (has_positive || has_other),
            entries: spread.sum(matrix.nnz() as f64)?,
        })
    }
}
