//! BiCGStab(l), after Sleijpen and Fokkema, on A·M. An iteration is l stages of BiCG, and then the
//! polynomial of degree l that makes the residual least. bicgstabl.hip has the same steps.

use bytemuck::{Pod, Zeroable};
use wavelane_hal::{Field, c64};

use super::bicgstab::{self, P, SHADOW, V, Y, Z};
use super::pass::Pass;
use super::program::{Action, D, MethodSettings, Parts, Program, Q, R, Scalars, Vector, actions};
use crate::scalar::Scalar;

pub(super) const HIGHEST_ORDER: usize = 8;
/// The correction before it is preconditioned.
const X: Vector = Z;

/// The residual after `j` products.
fn r(j: usize) -> Vector {
    [R, Q].get(j).copied().unwrap_or(X + 2 * j - 3)
}

/// The direction after `j` products.
fn u(j: usize) -> Vector {
    [P, V].get(j).copied().unwrap_or(X + 2 * j - 2)
}

/// Where r(a)·r(b) is among the sums, for 0 < a and b ≤ a.
const fn gram(a: usize, b: usize) -> usize {
    a * (a + 1) / 2 - 1 + b
}

const MOST_SUMS: usize = gram(HIGHEST_ORDER + 1, 0);

/// In stage j, i runs from 0 to j.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Step {
    /// x = 0.
    Begin,
    /// rho = shadow·r(j), and from it beta.
    Rho,
    /// u(i) = r(i) − beta u(i).
    Directions,
    /// alpha = rho / shadow·u(j + 1).
    FindAlpha,
    /// x += alpha u(0) and r(i) −= alpha u(i + 1), which ends the stage.
    Move,
    /// The table takes the gamma that makes r(0) − Σ gamma\[i\] r(i) least.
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
    stage: usize,
}

pub(super) fn program(settings @ &MethodSettings { depth: order, .. }: &MethodSettings) -> Program {
    let precondition = |from| settings.precondition(from, Y).0;
    let multiply = |from, into| Action::Operator(settings.precondition(from, Y).1, into);
    let mut iteration = Vec::new();
    for j in 0..order {
        if j > 0 {
            iteration.append(&mut actions![Step::Rho, Step::Directions]);
        }
        iteration.append(&mut actions![
            precondition(u(j)),
            multiply(u(j), u(j + 1)),
            Step::FindAlpha,
            Step::Move,
            precondition(r(j)),
            multiply(r(j), r(j + 1)),
        ]);
    }
    iteration.append(&mut actions![Step::Minimise, Step::Advance, Step::Direction]);
    let start = actions![bicgstab::Step::Begin, Step::Begin];
    let finish = actions![settings.precondition(X, D).0];
    Program { vectors: X + 2 * order - 1, table: order + 1, cycle: None, start, iteration, finish }
}

impl Step {
    pub fn parts(self, settings: &MethodSettings) -> Parts {
        match self {
            Self::Begin | Self::Directions | Self::Direction => Parts::Pass,
            Self::Move => Parts::PassAndRule(1),
            Self::Rho | Self::FindAlpha | Self::Advance => Parts::PassAndRule(2),
            Self::Minimise => Parts::PassAndRule(gram(settings.depth + 1, 0)),
        }
    }

    pub fn pass<T: Field>(self, pass: Pass<'_, T>) {
        let (Own { shared, stage }, order) = (pass.state.scalars(), pass.settings.depth);
        let ([alpha, beta], gamma) = ([shared.alpha, shared.beta].map(T::from_c64), pass.table);
        let x = if pass.settings.is_preconditioned() { X } else { D };
        match self {
            Self::Begin => pass.each([x], |_, [x]| *x = T::ZERO),
            Self::Rho | Self::FindAlpha => {
                let vectors = [SHADOW, if self == Self::Rho { r(stage) } else { u(stage + 1) }];
                pass.sum(vectors, |_, [shadow, own]| [shadow.dot(*own), own.dot(*own)]);
            }
            Self::Directions => pass.across(|mut v, []| {
                (0..=stage).for_each(|i| v[u(i)] = v[r(i)] - beta * v[u(i)]);
            }),
            Self::Move => pass.across(|mut v, [squares]| {
                v[x] = v[x] + alpha * v[P];
                (0..=stage).for_each(|i| v[r(i)] = v[r(i)] - alpha * v[u(i + 1)]);
                *squares += v[R].dot(v[R]);
            }),
            Self::Minimise => pass.across(|v, sums: &mut [_; MOST_SUMS]| {
                for a in 1..=order {
                    (0..=a).for_each(|b| sums[gram(a, b)] += v[r(a)].dot(v[r(b)]));
                }
            }),
            Self::Advance => pass.across(|mut v, [rho, squares]| {
                let [mut moved, mut residual, mut direction] = [v[x], v[R], v[P]];
                for (i, gamma) in gamma.iter().map(|&gamma| T::from_c64(gamma)).enumerate().skip(1)
                {
                    moved += gamma * v[r(i - 1)];
                    (residual, direction) =
                        (residual - gamma * v[r(i)], direction - gamma * v[u(i)]);
                }
                (v[x], v[R], v[P]) = (moved, residual, direction);
                *rho += v[SHADOW].dot(residual);
                *squares += residual.dot(residual);
            }),
            Self::Direction => pass.each([R, P], move |_, [r, p]| *p = *r + beta * *p),
        }
    }

    pub fn rule(self, Scalars { settings, state, sums, table: gamma }: Scalars<'_>) {
        let (dot, squares) = (sums[0], sums[1].re);
        state.with_scalars(|Own { shared, stage }: &mut Own, state| match self {
            // Going on from a solution would break down.
            Self::Move if dot.re.sqrt() <= state.target => state.end_iteration(dot.re.sqrt()),
            Self::Move => *stage += 1,
            Self::Rho => {
                shared.omega = c64::ONE;
                shared.take_rho(state, dot, squares);
            }
            Self::FindAlpha => shared.find_alpha(state, dot, squares),
            Self::Minimise if state.accepts(sums[gram(1, 1)].re, 0.0) => {
                minimise(sums, state.epsilon, gamma);
                (shared.omega, *stage) = (gamma[settings.depth], 0);
            }
            Self::Advance => {
                state.end_iteration(squares.sqrt());
                shared.take_rho(state, dot, squares);
            }
            _ => {}
        });
    }
}

/// Solves the normal equations by elimination. An r(a) that depends on the earlier ones gets zero.
fn minimise(sums: &[c64], epsilon: f64, gamma: &mut [c64]) {
    let (mut rest, mut inverses) = ([c64::ZERO; MOST_SUMS], [0.0; HIGHEST_ORDER + 1]);
    for a in 1..gamma.len() {
        for b in (1..=a).chain([0]) {
            let known = (1..if b == 0 { a } else { b }).map(|c| {
                let other = if b == 0 { rest[gram(c, 0)] } else { rest[gram(b, c)].conj() };
                rest[gram(a, c)] * inverses[c] * other
            });
            rest[gram(a, b)] = sums[gram(a, b)] - known.sum::<c64>();
        }
        if rest[gram(a, a)].re > epsilon * sums[gram(a, a)].re {
            inverses[a] = rest[gram(a, a)].re.recip();
        }
    }
    for a in (1..gamma.len()).rev() {
        let known: c64 = (a + 1..gamma.len()).map(|c| rest[gram(c, a)].conj() * gamma[c]).sum();
        gamma[a] = (rest[gram(a, 0)] - known) * inverses[a];
    }
}
