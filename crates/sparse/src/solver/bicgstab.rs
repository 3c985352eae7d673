//! BiCGStab, preconditioned on the right. bicgstab.hip has the same steps.

use bytemuck::{Pod, Zeroable};
use wavelane_hal::{Field, c64};

use super::pass::Pass;
use super::program::{Action, D, MethodSettings, Parts, Program, Q, R, Scalars, Vector, actions};
use super::state::{Halt, State};
use crate::scalar::Scalar;

/// The direction.
pub(super) const P: Vector = Q + 1;
/// A·y.
pub(super) const V: Vector = Q + 2;
pub(super) const SHADOW: Vector = Q + 3;
/// The preconditioned direction.
pub(super) const Y: Vector = Q + 4;
/// The preconditioned residual of the half step.
pub(super) const Z: Vector = Q + 5;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Step {
    /// p = r, shadow = r + noise, and rho = shadow·r.
    Begin,
    /// alpha = rho / shadow·v.
    FindAlpha,
    /// r −= alpha v.
    Half,
    /// omega = q·r / q·q.
    FindOmega,
    /// d += alpha y + omega z and r −= omega q, and from them rho and beta.
    Advance,
    /// p = r + beta (p − omega v).
    Direction,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Own {
    rho: c64,
    pub alpha: c64,
    pub omega: c64,
    pub beta: c64,
}

/// `squares` are those of the vector whose product with the shadow is `dot`.
impl Own {
    pub fn find_alpha(&mut self, state: &mut State, dot: c64, squares: f64) {
        // Later on, such products sink to the rounding level without doing harm.
        let least = state.epsilon.powi(if state.iterations == 0 { 1 } else { 2 });
        if state.accepts(dot.norm(), least * squares.sqrt()) {
            self.alpha = self.rho.divide(dot);
        }
    }

    /// Also finds beta.
    pub fn take_rho(&mut self, state: &mut State, dot: c64, squares: f64) {
        if state.halt() == Halt::No
            && state.accepts(self.omega.norm(), 0.0)
            && state.accepts(dot.norm(), state.epsilon.powi(2) * squares.sqrt())
        {
            self.beta = dot.divide(self.rho) * self.alpha.divide(self.omega);
            self.rho = dot;
        }
    }
}

pub(super) fn program(settings: &MethodSettings) -> Program {
    let ((find_y, y), (find_z, z)) = (settings.precondition(P, Y), settings.precondition(R, Z));
    let iteration = actions![
        find_y,
        Action::Operator(y, V),
        Step::FindAlpha,
        Step::Half,
        find_z,
        Action::Operator(z, Q),
        Step::FindOmega,
        Step::Advance,
        Step::Direction,
    ];
    Program { vectors: Z + 1, start: actions![Step::Begin], iteration, ..Program::default() }
}

impl Step {
    pub fn parts(self, _: &MethodSettings) -> Parts {
        match self {
            Self::Half | Self::Direction => Parts::Pass,
            Self::Begin => Parts::PassAndRule(1),
            Self::FindAlpha | Self::FindOmega | Self::Advance => Parts::PassAndRule(2),
        }
    }

    pub fn pass<T: Field>(self, pass: Pass<'_, T>) {
        let own: Own = pass.state.scalars();
        let [alpha, omega, beta] = [own.alpha, own.omega, own.beta].map(T::from_c64);
        let (noise, is_preconditioned) = (pass.state.noise, pass.settings.is_preconditioned());
        match self {
            Self::Begin => pass.sum([R, P, SHADOW], |i, [r, p, shadow]| {
                let draw =
                    f64::from((i as u32 + 1).wrapping_mul(0x9e37_79b1)) / 2f64.powi(32) - 0.5;
                (*p, *shadow) = (*r, *r + T::from_f64(noise * draw));
                [shadow.dot(*r)]
            }),
            Self::FindAlpha | Self::FindOmega => {
                let vectors = if self == Self::FindAlpha { [SHADOW, V] } else { [R, Q] };
                pass.sum(vectors, |_, [onto, vector]| [onto.dot(*vector), vector.dot(*vector)]);
            }
            Self::Half => pass.each([R, V], move |_, [r, v]| *r = *r - alpha * *v),
            Self::Advance => {
                pass.sum([D, R, Q, P, SHADOW, Y, Z], move |_, [d, r, q, p, shadow, y, z]| {
                    let (y, z) = if is_preconditioned { (*y, *z) } else { (*p, *r) };
                    (*d, *r) = (*d + alpha * y + omega * z, *r - omega * *q);
                    [shadow.dot(*r), r.dot(*r)]
                });
            }
            Self::Direction => {
                pass.each([R, P, V], move |_, [r, p, v]| *p = *r + beta * (*p - omega * *v));
            }
        }
    }

    pub fn rule(self, Scalars { state, sums, .. }: Scalars<'_>) {
        let (dot, squares) = (sums[0], sums[1].re);
        state.with_scalars(|own: &mut Own, state| match self {
            Self::Begin => own.rho = dot,
            Self::FindAlpha => own.find_alpha(state, dot, squares),
            Self::FindOmega => {
                own.omega = if squares == 0.0 { c64::ZERO } else { dot.conj() / squares }
            }
            Self::Advance => {
                state.end_iteration(squares.sqrt());
                own.take_rho(state, dot, squares);
            }
            Self::Half | Self::Direction => {}
        });
    }
}
