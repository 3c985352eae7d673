//! The CPU's twin of activation.h.

use wavelane_kcache::{apply, mirrored};

use crate::Elementary;

/// Mirrors `Curve` in activation.h.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Curve {
    /// A negative x is multiplied by alpha, and the result is kept between beta and gamma.
    Straight,
    Logistic,
    Tanh,
    SoftRelu,
    Power,
    Elu,
    /// x · logistic(alpha · x + beta · x³).
    Gated,
    Gelu,
}

/// An activation as a curve and its numbers.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Formula<S> {
    pub curve: Curve,
    pub alpha: S,
    pub beta: S,
    pub gamma: S,
}

/// Every gate is wholly open or shut this far out, and an infinity would make NaN of its zero.
const FAR: f64 = 1000.0;

impl<S: Elementary> Formula<S> {
    #[inline(always)]
    pub fn value(self, x: S) -> S {
        let (Self { curve, alpha, beta, gamma }, two) = (self, S::of(2.0));
        let (is_negative, floored) = (x < S::ZERO, x.at_least(S::of(-FAR)));
        let near = floored.at_most(S::of(FAR));
        match curve {
            Curve::Straight => {
                (if is_negative { alpha * x } else { x }).at_least(beta).at_most(gamma)
            }
            Curve::Logistic => x.logistic(),
            Curve::Tanh => {
                let fall = (-two * (alpha * x).abs()).exp_m1();
                (if alpha * x < S::ZERO { beta } else { -beta }) * fall / (fall + two)
            }
            Curve::SoftRelu => x.at_least(S::ZERO) + (-x.abs()).decay().ln_1p(),
            Curve::Power => (alpha + beta * x).powf(gamma),
            Curve::Elu if is_negative => alpha * x.exp_m1(),
            Curve::Elu => x,
            Curve::Gated => floored * (near * (alpha + beta * near * near)).logistic(),
            Curve::Gelu => floored * x.normal_integral(),
        }
    }

    #[inline(always)]
    pub fn slope(self, x: S) -> S {
        let Self { curve, alpha, beta, gamma } = self;
        let near = x.at_least(S::of(-FAR)).at_most(S::of(FAR));
        let slope = match curve {
            Curve::Straight => {
                let slope = if x > S::ZERO { S::ONE } else { alpha };
                let is_below = (slope * x <= beta) & (beta.abs() < S::INFINITY);
                let is_above = (slope * x >= gamma) & (gamma.abs() < S::INFINITY);
                if is_below | is_above { S::ZERO } else { slope }
            }
            Curve::Logistic => logistic_slope(x),
            Curve::Tanh => S::of(4.0) * alpha * beta * logistic_slope(S::of(2.0) * alpha * x),
            Curve::SoftRelu => x.logistic(),
            Curve::Power if gamma == S::ZERO => S::ZERO,
            Curve::Power => beta * gamma * (alpha + beta * x).powf(gamma - S::ONE),
            Curve::Elu if x > S::ZERO => S::ONE,
            Curve::Elu => alpha * x.exp(),
            Curve::Gated => {
                let cubic = beta * near * near;
                let inner = near * (alpha + cubic);
                inner.logistic() + near * (alpha + S::of(3.0) * cubic) * logistic_slope(inner)
            }
            Curve::Gelu => x.normal_integral() + S::of(0.398_942_280_401_432_7) * near * x.bell(),
        };
        if x.is_nan() { x } else { slope }
    }
}

#[inline(always)]
fn logistic_slope<S: Elementary>(x: S) -> S {
    let fall = (-x.abs()).decay();
    fall / ((S::ONE + fall) * (S::ONE + fall))
}

/// Evaluates `$body` with the formula's curve as a constant, so that its loop has no branch.
macro_rules! for_curve {
    ($formula:expr, |$known:ident| $body:expr) => {
        for_curve!($formula, $known, $body, Straight Logistic Tanh SoftRelu Power Elu Gated Gelu)
    };
    ($formula:expr, $known:ident, $body:expr, $($curve:ident)*) => {
        match $formula.curve {
            $(Curve::$curve => {
                let $known = move || Formula { curve: Curve::$curve, ..$formula };
                $body
            })*
        }
    };
}
pub(crate) use for_curve;
