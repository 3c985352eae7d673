//! The steps before and between the runs of a method. restart.hip has the same ones.

use wavelane_hal::{Field, c64};

use super::pass::{Extras, Pass};
use super::program::{D, MethodSettings, Parts, Q, R, Scalars};
use crate::scalar::Scalar;

#[derive(Debug, Clone, Copy)]
pub(super) enum Step {
    /// r = b − q. Sums the squares of r and of b, each times its factor and the diagonal if there is
    /// one, and counts what is not finite in x, or without x in d.
    Measure,
    /// r = factor · r, and d = 0.
    Begin,
    /// d = x + factor · d.
    Combine,
    /// d = noise of sizes from ½ to 1, which the factor seeds. Seed zero also makes r zero.
    Probe,
    /// r = max(r, |q|). Counts its elements between zero and the first factor, and sums their
    /// squares in units of the second.
    Census,
    /// d = the second factor, wherever r is not below the first.
    Weigh,
    /// q = b, wherever the diagonal is below one and its product with r at most the factor.
    Settle,
}

/// Mirrors `noise` in restart.hip.
fn noise(index: usize, seed: u32) -> f64 {
    let mut bits = (index as u32).wrapping_add(seed.wrapping_add(1).wrapping_mul(0x9e37_79b1));
    for _ in 0..2 {
        bits = (bits ^ bits >> 16).wrapping_mul(0x85eb_ca6b);
    }
    let draw = f64::from(bits) / 2f64.powi(32);
    if draw < 0.5 { draw - 1.0 } else { draw }
}

impl Step {
    pub fn parts(self, _: &MethodSettings) -> Parts {
        match self {
            Self::Measure => Parts::PassAndRule(3),
            Self::Census => Parts::PassAndRule(2),
            _ => Parts::Pass,
        }
    }

    pub fn pass<T: Field>(self, pass: Pass<'_, T>) {
        let Extras { diagonal, b, x, factors: [factor, second] } = pass.extras;
        let (b, real) = (b.unwrap_or_default(), |value: T| value.to_c64().re);
        let weight = |i: usize| diagonal.map_or(1.0, |diagonal| real(diagonal[i]));
        match self {
            Self::Measure => pass.sum([D, R, Q], |i, [d, r, q]| {
                *r = b[i] - *q;
                let square =
                    |value: T, factor: f64| (value.to_c64() * weight(i) * factor).norm_sqr();
                let is_finite = x.map_or(*d, |x| x[i]).has_finite_parts();
                [square(*r, factor), square(b[i], second), f64::from(!is_finite)].map(c64::from)
            }),
            Self::Begin => pass.each([D, R], |_, [d, r]| (*d, *r) = (T::ZERO, r.times(factor))),
            Self::Combine => {
                let x = x.unwrap_or_default();
                pass.each([D], |i, [d]| *d = x[i] + d.times(factor));
            }
            Self::Probe => pass.each([D, R], |i, [d, r]| {
                *d = T::from_f64(noise(i, factor as u32));
                if factor == 0.0 {
                    *r = T::ZERO;
                }
            }),
            Self::Census => pass.sum([R, Q], |_, [r, q]| {
                *r = T::from_f64(real(*r).max(q.to_c64().l1_norm()));
                let (size, share) = (real(*r), real(*r) / second);
                if 0.0 < size && size < factor { [1.0, share * share] } else { [0.0; 2] }
                    .map(c64::from)
            }),
            Self::Weigh => pass.each([D, R], |_, [d, r]| {
                if real(*r) >= factor {
                    *d = T::from_f64(second);
                }
            }),
            Self::Settle => pass.each([R, Q], |i, [r, q]| {
                if weight(i) < 1.0 && weight(i) * r.modulus() <= factor {
                    *q = b[i];
                }
            }),
        }
    }

    /// The host reads the sums itself.
    pub fn rule(self, _: Scalars<'_>) {}
}
