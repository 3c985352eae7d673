//! Conjugate gradients. cg.hip has the same steps.
//!
//! Without a preconditioner, an iteration is one product and ten passes over a vector.

use bytemuck::{Pod, Zeroable};
use wavelane_hal::Field;

use super::Method;
use super::pass::Pass;
use super::program::{
    Action, D, MethodSettings, Parts, Preconditioning, Program, Q, R, Scalars, Vector, actions,
};
use crate::scalar::Scalar;

/// The direction.
const P: Vector = Q + 1;
/// The preconditioned residual, unless the steps apply a diagonal themselves.
const Z: Vector = Q + 2;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Step {
    /// rho = r·z, and beta = rho / its last value.
    Rho,
    /// The same, with beta = z·(r − the last r) / the last rho.
    FlexibleRho,
    /// d += alpha p, put off until now since p is read anyway. Then p = z + beta p.
    Direction,
    /// alpha = rho / p·q.
    Curvature,
    /// r −= alpha q, and `Rho` too unless the preconditioner is general.
    Advance,
}

/// alpha is zero while there is no direction to move along.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Own {
    rho: f64,
    alpha: f64,
    beta: f64,
}

pub(super) fn program(settings: &MethodSettings) -> Program {
    use Step::{Advance, Curvature, Direction, FlexibleRho, Rho};
    let (product, preconditioner) = (Action::Operator(P, Q), Action::Preconditioner(R, Z));
    let rho = if settings.method == Method::FlexibleCg { FlexibleRho } else { Rho };
    let (start, iteration) = match settings.preconditioning {
        Preconditioning::General => {
            (Vec::new(), actions![preconditioner, rho, Direction, product, Curvature, Advance])
        }
        _ => (actions![Rho], actions![Direction, product, Curvature, Advance]),
    };
    Program { vectors: Z + 1, start, iteration, finish: actions![Direction], ..Program::default() }
}

impl Step {
    pub fn parts(self, _: &MethodSettings) -> Parts {
        match self {
            Self::Direction => Parts::Pass,
            Self::Rho | Self::Curvature => Parts::PassAndRule(1),
            Self::FlexibleRho | Self::Advance => Parts::PassAndRule(2),
        }
    }

    pub fn pass<T: Field>(self, pass: Pass<'_, T>) {
        let own: Own = pass.state.scalars();
        let (alpha, beta) = (T::from_f64(own.alpha), T::from_f64(own.beta));
        let (diagonal, is_general) =
            (pass.extras.diagonal, pass.settings.preconditioning == Preconditioning::General);
        let fused = move |i: usize, r: T| diagonal.map_or(r, |diagonal| diagonal[i] * r);
        let preconditioned = move |i, r: &T, z: &T| if is_general { *z } else { fused(i, *r) };
        match self {
            Self::Rho => pass.sum([R, Z], move |i, [r, z]| [r.dot(preconditioned(i, r, z))]),
            Self::FlexibleRho => pass.sum([R, Q, Z], |_, [r, q, z]| [r.dot(*z), q.dot(*z)]),
            Self::Direction if own.alpha == 0.0 => {
                pass.each([R, P, Z], move |i, [r, p, z]| *p = preconditioned(i, r, z));
            }
            Self::Direction => pass.each([D, R, P, Z], move |i, [d, r, p, z]| {
                (*d, *p) = (*d + alpha * *p, preconditioned(i, r, z) + beta * *p);
            }),
            Self::Curvature => pass.sum([P, Q], |_, [p, q]| [p.dot(*q)]),
            Self::Advance => pass.sum([R, Q], move |i, [r, q]| {
                *r = *r - alpha * *q;
                [r.dot(*r), r.dot(fused(i, *r))]
            }),
        }
    }

    pub fn rule(self, Scalars { settings, state, sums, .. }: Scalars<'_>) {
        let [sum, second] = [sums[0].re, sums[1].re];
        state.with_scalars(|own: &mut Own, state| match self {
            Self::Rho => own.set_rho(sum, sum),
            Self::FlexibleRho => own.set_rho(sum, -own.alpha * second),
            Self::Curvature => {
                let is_sound = state.accepts(sum.abs(), 0.0) && state.accepts(own.rho.abs(), 0.0);
                own.alpha = if is_sound { own.rho / sum } else { 0.0 };
            }
            Self::Advance => {
                state.end_iteration(sum.sqrt());
                if settings.preconditioning != Preconditioning::General {
                    own.set_rho(second, second);
                }
            }
            Self::Direction => {}
        });
    }
}

impl Own {
    fn set_rho(&mut self, next: f64, change: f64) {
        self.beta = if self.alpha == 0.0 { 0.0 } else { change / self.rho };
        self.rho = next;
    }
}
