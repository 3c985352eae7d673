//! QMRCGStab, as BiCGStab with each of its half steps followed by quasi-minimal residual smoothing,
//! after Zhou and Walker. It shares BiCGStab's other steps. qmrcgstab.hip has the same ones.

use bytemuck::{Pod, Zeroable};
use wavelane_hal::Field;

use super::bicgstab::{self, P, SHADOW, V, Y, Z};
use super::pass::Pass;
use super::program::{Action, D, MethodSettings, Parts, Program, Q, R, Scalars, Vector, actions};
use crate::scalar::Scalar;

/// BiCGStab's correction, of which D is the smoothed one.
const X: Vector = Z + 1;
/// The residual of D.
const S: Vector = Z + 2;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Step {
    /// x = 0, s = r and tau = ‖r‖.
    Begin,
    /// x += alpha y and r −= alpha v, and from ‖r‖ the weight and tau.
    Half,
    /// The same with omega, z and q.
    Full,
    /// d += weight (x − d), and s += weight (r − s).
    Smooth,
    /// The same, and then rho and beta.
    Advance,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Own {
    shared: bicgstab::Own,
    tau_squared: f64,
    weight: f64,
}

pub(super) fn program(settings: &MethodSettings) -> Program {
    let ((find_y, y), (find_z, z)) = (settings.precondition(P, Y), settings.precondition(R, Z));
    let iteration = actions![
        find_y,
        Action::Operator(y, V),
        bicgstab::Step::FindAlpha,
        Step::Half,
        Step::Smooth,
        find_z,
        Action::Operator(z, Q),
        bicgstab::Step::FindOmega,
        Step::Full,
        Step::Advance,
        bicgstab::Step::Direction,
    ];
    let start = actions![bicgstab::Step::Begin, Step::Begin];
    Program { vectors: S + 1, start, iteration, ..Program::default() }
}

impl Step {
    pub fn parts(self, _: &MethodSettings) -> Parts {
        match self {
            Self::Smooth => Parts::Pass,
            Self::Begin | Self::Half | Self::Full => Parts::PassAndRule(1),
            Self::Advance => Parts::PassAndRule(3),
        }
    }

    pub fn pass<T: Field>(self, pass: Pass<'_, T>) {
        let (own, is_preconditioned): (Own, _) =
            (pass.state.scalars(), pass.settings.is_preconditioned());
        let [alpha, omega] = [own.shared.alpha, own.shared.omega].map(T::from_c64);
        let weight = T::from_f64(own.weight);
        let smooth = move |smooth: &mut T, rough: &T| *smooth += weight * (*rough - *smooth);
        match self {
            Self::Begin => pass.sum([R, X, S], |_, [r, x, s]| {
                (*x, *s) = (T::ZERO, *r);
                [r.dot(*r)]
            }),
            Self::Half => {
                pass.sum(
                    [R, X, V, if is_preconditioned { Y } else { P }],
                    move |_, [r, x, v, y]| {
                        (*x, *r) = (*x + alpha * *y, *r - alpha * *v);
                        [r.dot(*r)]
                    },
                );
            }
            Self::Full => pass.sum([R, X, Q, Z], move |_, [r, x, q, z]| {
                (*x, *r) = (*x + omega * if is_preconditioned { *z } else { *r }, *r - omega * *q);
                [r.dot(*r)]
            }),
            Self::Smooth => pass.each([D, X, S, R], move |_, [d, x, s, r]| {
                smooth(d, x);
                smooth(s, r);
            }),
            Self::Advance => pass.sum([D, X, S, R, SHADOW], move |_, [d, x, s, r, shadow]| {
                smooth(d, x);
                smooth(s, r);
                [shadow.dot(*r), r.dot(*r), s.dot(*s)]
            }),
        }
    }

    pub fn rule(self, Scalars { state, sums, .. }: Scalars<'_>) {
        let squares = sums[0].re;
        state.with_scalars(|own: &mut Own, state| match self {
            Self::Begin => own.tau_squared = squares,
            Self::Half | Self::Full => {
                own.weight = if squares == 0.0 {
                    1.0
                } else {
                    own.tau_squared / (own.tau_squared + squares)
                };
                own.tau_squared = own.weight * squares;
            }
            Self::Advance => {
                state.end_iteration(sums[2].re.sqrt());
                own.shared.take_rho(state, sums[0], sums[1].re);
            }
            Self::Smooth => {}
        });
    }
}
