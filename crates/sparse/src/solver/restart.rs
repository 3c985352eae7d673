//! The steps between two runs of a method. restart.hip has the same ones.

use wavelane_hal::{Field, c64};

use super::pass::{Extras, Pass};
use super::program::{D, Parts, Q, R, Recipe, Scalars};
use crate::scalar::Scalar;

#[derive(Debug, Clone, Copy)]
pub(super) enum Step {
    /// r = b − q. Sums the squares of r and of b, each times its factor, and counts what is not
    /// finite in x, or without x in d.
    Measure,
    /// r = factor · r, and d = 0.
    Begin,
    /// d = x + factor · d.
    Combine,
}

impl Step {
    pub fn parts(self, _: &Recipe) -> Parts {
        match self {
            Self::Measure => Parts::PassAndRule(3),
            Self::Begin | Self::Combine => Parts::Pass,
        }
    }

    pub fn pass<T: Field>(self, pass: Pass<'_, T>) {
        let Extras { b, x, factors: [factor, b_factor], .. } = pass.extras;
        let b = b.unwrap_or_default();
        match self {
            Self::Measure => pass.sum([D, R, Q], |i, [d, r, q]| {
                *r = b[i] - *q;
                let square =
                    |value: T, factor: f64| c64::from((value.to_c64() * factor).norm_sqr());
                let is_finite = x.map_or(*d, |x| x[i]).has_finite_parts();
                [
                    square(*r, factor),
                    square(b[i], b_factor),
                    c64::from(f64::from(u8::from(!is_finite))),
                ]
            }),
            Self::Begin => pass.each([D, R], |_, [d, r]| (*d, *r) = (T::ZERO, r.times(factor))),
            Self::Combine => {
                let x = x.unwrap_or_default();
                pass.each([D], |i, [d]| *d = x[i] + d.times(factor));
            }
        }
    }

    /// The host reads the sums itself.
    pub fn rule(self, _: Scalars<'_>) {}
}
