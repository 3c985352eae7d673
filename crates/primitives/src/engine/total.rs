//! What a line is reduced to. totals.h is the GPU's twin.

use crate::Elementary;

/// A way to reduce a line. The first input is the one that counts, unless a function gives terms.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reduction {
    /// The sum, as the first of the two.
    Sum,
    /// The sum of the first of a function's [terms](super::LineFunction::terms).
    OneSum,
    /// The sums of a function's two [terms](super::LineFunction::terms).
    TwoSums,
    /// The mean as the pivot, and the sum of the squares about it as the first sum.
    Moments,
    /// The largest value as the pivot, and the sum of e^(x − largest) as the first sum.
    Exponentials,
}

/// A line, or a part of one, after a [`Reduction`].
#[derive(Debug, Clone, Copy)]
pub struct Total<S> {
    /// The elements that it stands for.
    pub count: usize,
    /// The value that the sums are about.
    pub pivot: S,
    /// The sums.
    pub sums: [S; 2],
}

impl<S: Elementary> Total<S> {
    pub(super) const EMPTY: Self = Self { count: 0, pivot: S::ZERO, sums: [S::ZERO; 2] };

    #[inline(always)]
    pub(super) fn merged(self, other: Self, reduction: Reduction) -> Self {
        if self.count == 0 {
            return other;
        }
        let count = self.count + other.count;
        let (pivot, sums) = match reduction {
            Reduction::Sum | Reduction::OneSum | Reduction::TwoSums => {
                (self.pivot, [self.sums[0] + other.sums[0], self.sums[1] + other.sums[1]])
            }
            Reduction::Moments => {
                let gap = other.pivot - self.pivot;
                let drift = gap * S::of(other.count as f64 / count as f64);
                let between = gap * S::of(self.count as f64) * drift;
                (self.pivot + drift, [self.sums[0] + other.sums[0] + between, S::ZERO])
            }
            Reduction::Exponentials => {
                let top = self.pivot.at_least(other.pivot);
                let about = |part: Self| part.sums[0] * (part.pivot - finite_base(top)).decay();
                (top, [about(self) + about(other), S::ZERO])
            }
        };
        Self { count, pivot, sums }
    }
}

/// What exponents are taken about. A run that is wholly masked then adds zero, not NaN.
#[inline(always)]
pub(super) fn finite_base<S: Elementary>(largest: S) -> S {
    if largest == -S::INFINITY { S::ZERO } else { largest }
}
