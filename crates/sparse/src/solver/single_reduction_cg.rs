//! Conjugate gradients with all of an iteration's sums in one pass, after Chronopoulos and Gear.
//! single_reduction_cg.hip has the same steps.
//!
//! It multiplies the preconditioned residual, and keeps the direction's product by a recurrence.

use bytemuck::{Pod, Zeroable};
use wavelane_hal::Field;

use super::pass::Pass;
use super::program::{
    Action, D, MethodSettings, Parts, Preconditioning, Program, Q, R, Scalars, Vector, actions,
};
use super::state::Halt;
use crate::scalar::Scalar;

/// The direction.
const P: Vector = Q + 1;
/// The operator times the direction.
const S: Vector = Q + 2;
/// The preconditioned residual, if there is a preconditioner.
const Z: Vector = Q + 3;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Step {
    /// p = s = 0, and z = diagonal · r if there is one.
    Begin,
    /// p = z + beta p, s = q + beta s, d += alpha p and r −= alpha s. Then z as in `Begin`.
    Advance,
    /// r·r, rho = r·z and z·q, which give alpha and beta.
    Measure,
}

/// alpha is zero until the first `Measure`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Own {
    rho: f64,
    alpha: f64,
    beta: f64,
}

pub(super) fn program(settings: &MethodSettings) -> Program {
    let preconditioner = settings.precondition(R, Z).0;
    let product = Action::Operator(if settings.is_preconditioned() { Z } else { R }, Q);
    Program {
        vectors: Z + 1,
        start: actions![Step::Begin, preconditioner, product, Step::Measure],
        iteration: actions![Step::Advance, preconditioner, product, Step::Measure],
        ..Program::default()
    }
}

impl Step {
    pub fn parts(self, _: &MethodSettings) -> Parts {
        if self == Self::Measure { Parts::PassAndRule(3) } else { Parts::Pass }
    }

    pub fn pass<T: Field>(self, pass: Pass<'_, T>) {
        let own: Own = pass.state.scalars();
        let (alpha, beta) = (T::from_f64(own.alpha), T::from_f64(own.beta));
        let (diagonal, is_plain) =
            (pass.extras.diagonal, pass.settings.preconditioning == Preconditioning::None);
        let preconditioned = move |r: &T, z: &T| if is_plain { *r } else { *z };
        let fuse = move |i: usize, r: T, z: &mut T| {
            if let Some(diagonal) = diagonal {
                *z = diagonal[i] * r;
            }
        };
        match self {
            Self::Begin => pass.each([R, P, S, Z], move |i, [r, p, s, z]| {
                (*p, *s) = (T::ZERO, T::ZERO);
                fuse(i, *r, z);
            }),
            Self::Advance => pass.each([D, R, Q, P, S, Z], move |i, [d, r, q, p, s, z]| {
                (*p, *s) = (preconditioned(r, z) + beta * *p, *q + beta * *s);
                (*d, *r) = (*d + alpha * *p, *r - alpha * *s);
                fuse(i, *r, z);
            }),
            Self::Measure => pass.sum([R, Q, Z], move |_, [r, q, z]| {
                let z = preconditioned(r, z);
                [r.dot(*r), r.dot(z), z.dot(*q)]
            }),
        }
    }

    pub fn rule(self, Scalars { state, sums, .. }: Scalars<'_>) {
        let [squares, rho, mut curvature] = [0, 1, 2].map(|i| sums[i].re);
        state.with_scalars(|own: &mut Own, state| {
            if own.alpha != 0.0 {
                state.end_iteration(squares.sqrt());
                own.beta = rho / own.rho;
                curvature -= own.beta * rho / own.alpha;
            }
            let goes_on = state.halt() == Halt::No
                && state.accepts(curvature.abs(), 0.0)
                && state.accepts(rho.abs(), 0.0);
            if goes_on {
                (own.rho, own.alpha) = (rho, rho / curvature);
            }
        });
    }
}
