//! BiCGStab(l) with l = 2, after Sleijpen and Fokkema, on A·M. It shares BiCGStab's first steps.
//! bicgstab2.hip has the same ones.

use bytemuck::{Pod, Zeroable};
use wavelane_hal::{Field, c64};

use super::bicgstab::{self, P, SHADOW, V, Y, Z};
use super::pass::Pass;
use super::program::{Action, D, MethodSettings, Parts, Program, Q, R, Scalars, Vector, actions};
use crate::scalar::Scalar;

/// The correction before it is preconditioned.
const X: Vector = Z;
/// The image of r. That of this is Q.
const S: Vector = Z + 1;
/// The image of v.
const W: Vector = Z + 2;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Step {
    /// x = 0.
    Begin,
    /// x += alpha p and r −= alpha v.
    First,
    /// rho = shadow·s, and from it beta.
    Rho,
    /// p = r − beta p and v = s − beta v.
    Directions,
    /// alpha = rho / shadow·w.
    FindAlpha,
    /// As `First`, and s −= alpha w.
    Second,
    /// The gamma and omega that make r − gamma s − omega q least.
    Minimise,
    /// Takes that for r, moves x and p with it, and finds rho and beta.
    Advance,
    /// p = r + beta p.
    Direction,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Own {
    shared: bicgstab::Own,
    gamma: c64,
}

pub(super) fn program(settings: &MethodSettings) -> Program {
    let precondition = |from| settings.precondition(from, Y).0;
    let multiply = |from, into| Action::Operator(settings.precondition(from, Y).1, into);
    let iteration = actions![
        precondition(P),
        multiply(P, V),
        bicgstab::Step::FindAlpha,
        Step::First,
        precondition(R),
        multiply(R, S),
        Step::Rho,
        Step::Directions,
        precondition(V),
        multiply(V, W),
        Step::FindAlpha,
        Step::Second,
        precondition(S),
        multiply(S, Q),
        Step::Minimise,
        Step::Advance,
        Step::Direction,
    ];
    let start = actions![bicgstab::Step::Begin, Step::Begin];
    let finish = actions![settings.precondition(X, D).0];
    Program { vectors: W + 1, start, iteration, finish, ..Program::default() }
}

impl Step {
    pub fn parts(self, _: &MethodSettings) -> Parts {
        match self {
            Self::Begin | Self::Directions | Self::Direction => Parts::Pass,
            Self::First | Self::Second => Parts::PassAndRule(1),
            Self::Rho | Self::FindAlpha | Self::Advance => Parts::PassAndRule(2),
            Self::Minimise => Parts::PassAndRule(5),
        }
    }

    pub fn pass<T: Field>(self, pass: Pass<'_, T>) {
        let Own { shared, gamma } = pass.state.scalars();
        let [alpha, beta, omega, gamma] =
            [shared.alpha, shared.beta, shared.omega, gamma].map(T::from_c64);
        let x = if pass.settings.is_preconditioned() { X } else { D };
        match self {
            Self::Begin => pass.each([x], |_, [x]| *x = T::ZERO),
            Self::First | Self::Second => {
                pass.sum([x, R, P, V, S, W], move |_, [x, r, p, v, s, w]| {
                    (*x, *r) = (*x + alpha * *p, *r - alpha * *v);
                    if self == Self::Second {
                        *s = *s - alpha * *w;
                    }
                    [r.dot(*r)]
                })
            }
            Self::Rho | Self::FindAlpha => {
                let vectors = [SHADOW, if self == Self::Rho { S } else { W }];
                pass.sum(vectors, |_, [shadow, own]| [shadow.dot(*own), own.dot(*own)]);
            }
            Self::Directions => pass.each([R, S, P, V], move |_, [r, s, p, v]| {
                (*p, *v) = (*r - beta * *p, *s - beta * *v);
            }),
            Self::Minimise => pass.sum([R, S, Q], |_, [r, s, q]| {
                [s.dot(*s), s.dot(*q), q.dot(*q), s.dot(*r), q.dot(*r)]
            }),
            Self::Advance => {
                pass.sum([x, R, S, Q, P, V, W, SHADOW], move |_, [x, r, s, q, p, v, w, shadow]| {
                    (*x, *r) = (*x + gamma * *r + omega * *s, *r - gamma * *s - omega * *q);
                    *p = *p - gamma * *v - omega * *w;
                    [shadow.dot(*r), r.dot(*r)]
                });
            }
            Self::Direction => pass.each([R, P], move |_, [r, p]| *p = *r + beta * *p),
        }
    }

    pub fn rule(self, Scalars { state, sums, .. }: Scalars<'_>) {
        let (dot, squares) = (sums[0], sums[1].re);
        state.with_scalars(|Own { shared, gamma }: &mut Own, state| match self {
            // Going on from a solution would break down.
            Self::First | Self::Second if dot.re.sqrt() <= state.target => {
                state.end_iteration(dot.re.sqrt());
            }
            Self::Rho => {
                shared.omega = c64::ONE;
                shared.take_rho(state, dot, squares);
            }
            Self::FindAlpha => shared.find_alpha(state, dot, squares),
            Self::Minimise if state.accepts(dot.re, 0.0) => {
                // q is split into its share along s, and the rest.
                let (along, first) = (sums[1] / dot.re, sums[3] / dot.re);
                let rest = sums[2].re - (along.conj() * sums[1]).re;
                let is_new = rest > state.epsilon * sums[2].re;
                shared.omega =
                    if is_new { (sums[4] - along.conj() * sums[3]) / rest } else { c64::ZERO };
                *gamma = first - along * shared.omega;
            }
            Self::Advance => {
                state.end_iteration(squares.sqrt());
                shared.take_rho(state, dot, squares);
            }
            _ => {}
        });
    }
}
