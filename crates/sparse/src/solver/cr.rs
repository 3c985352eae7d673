//! Conjugate residuals. cr.hip has the same steps.

use bytemuck::{Pod, Zeroable};
use wavelane_hal::Field;

use super::pass::Pass;
use super::program::{Action, D, MethodSettings, Parts, Program, Q, R, Scalars, Vector, actions};
use crate::scalar::Scalar;

/// The direction. Q is its image.
const P: Vector = Q + 1;
/// A·z.
const W: Vector = Q + 2;
/// The preconditioned residual.
const Z: Vector = Q + 3;
/// Q preconditioned.
const M: Vector = Q + 4;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Step {
    /// rho = z·w, and beta = rho / its last value.
    Rho,
    /// p = z + beta p, and q = w + beta q.
    Direction,
    /// alpha = rho / q·m.
    FindAlpha,
    /// d += alpha p, r −= alpha q and z −= alpha m.
    Advance,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Own {
    rho: f64,
    alpha: f64,
    beta: f64,
}

pub(super) fn program(settings: &MethodSettings) -> Program {
    let ((find_z, z), (find_m, _)) = (settings.precondition(R, Z), settings.precondition(Q, M));
    let iteration = actions![
        Action::Operator(z, W),
        Step::Rho,
        Step::Direction,
        find_m,
        Step::FindAlpha,
        Step::Advance,
    ];
    Program { vectors: M + 1, start: actions![find_z], iteration, ..Program::default() }
}

impl Step {
    pub fn parts(self, _: &MethodSettings) -> Parts {
        if self == Self::Direction { Parts::Pass } else { Parts::PassAndRule(1) }
    }

    pub fn pass<T: Field>(self, pass: Pass<'_, T>) {
        let (own, is_preconditioned): (Own, _) =
            (pass.state.scalars(), pass.settings.is_preconditioned());
        let (alpha, beta) = (T::from_f64(own.alpha), T::from_f64(own.beta));
        let z = if is_preconditioned { Z } else { R };
        match self {
            Self::Rho => pass.sum([z, W], |_, [z, w]| [z.dot(*w)]),
            Self::Direction if own.beta == 0.0 => {
                pass.each([P, Q, z, W], |_, [p, q, z, w]| (*p, *q) = (*z, *w));
            }
            Self::Direction => pass.each([P, Q, z, W], move |_, [p, q, z, w]| {
                (*p, *q) = (*z + beta * *p, *w + beta * *q);
            }),
            Self::FindAlpha => {
                pass.sum([Q, M], move |_, [q, m]| [q.dot(if is_preconditioned { *m } else { *q })]);
            }
            Self::Advance => pass.sum([D, R, Q, P, Z, M], move |_, [d, r, q, p, z, m]| {
                (*d, *r) = (*d + alpha * *p, *r - alpha * *q);
                if is_preconditioned {
                    *z = *z - alpha * *m;
                }
                [r.dot(*r)]
            }),
        }
    }

    pub fn rule(self, Scalars { state, sums, .. }: Scalars<'_>) {
        let sum = sums[0].re;
        state.with_scalars(|own: &mut Own, state| match self {
            Self::Rho if state.accepts(sum.abs(), 0.0) => {
                own.beta = if state.iterations == 0 { 0.0 } else { sum / own.rho };
                own.rho = sum;
            }
            Self::FindAlpha if state.accepts(sum.abs(), 0.0) => own.alpha = own.rho / sum,
            Self::Advance => state.end_iteration(sum.sqrt()),
            Self::Rho | Self::FindAlpha | Self::Direction => {}
        });
    }
}
