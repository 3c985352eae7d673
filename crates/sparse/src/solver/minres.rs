//! Paige and Saunders's MINRES. minres.hip has the same steps.
//!
//! R holds the latest Lanczos vector. With a preconditioner, the method knows the residual only in
//! that one's norm, and reports it in proportion to the first.

use bytemuck::{Pod, Zeroable};
use wavelane_hal::Field;

use super::pass::Pass;
use super::program::{Action, D, MethodSettings, Parts, Program, Q, R, Scalars, Vector, actions};
use super::state::{Halt, State};
use crate::scalar::Scalar;

const OLD_R: Vector = Q + 1;
/// z, normalised.
const V: Vector = Q + 2;
/// The direction.
const W: Vector = Q + 3;
const OLD_W: Vector = Q + 4;
/// R, preconditioned.
const Z: Vector = Q + 5;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Step {
    /// beta = √(r·z), and the other vectors are zero.
    Begin,
    /// The last iteration's direction w and d += phi w, and then v = z / beta.
    Update,
    /// Takes the old r out of q, and alpha = v·q.
    FindAlpha,
    /// Takes r out of q, for the next r. Without a preconditioner, it is `FindBeta` too.
    Lanczos,
    /// beta = √(r·z), and the next rotation.
    FindBeta,
}

/// phi is zero while there is no direction to move along.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Own {
    alpha: f64,
    beta: f64,
    beta_ratio: f64,
    cosine: f64,
    sine: f64,
    delta: f64,
    delta_bar: f64,
    epsilon: f64,
    old_epsilon: f64,
    inverse_gamma: f64,
    phi: f64,
    phi_bar: f64,
    residual_ratio: f64,
}

pub(super) fn program(settings: &MethodSettings) -> Program {
    use Step::{Begin, FindAlpha, FindBeta, Lanczos, Update};
    let find_z = settings.precondition(R, Z).0;
    let find_beta = find_z.and(FindBeta.into());
    Program {
        vectors: Z + 1,
        start: actions![find_z, Begin],
        iteration: actions![Update, Action::Operator(V, Q), FindAlpha, Lanczos, find_z, find_beta],
        finish: actions![Update],
        ..Program::default()
    }
}

impl Step {
    pub fn parts(self, _: &MethodSettings) -> Parts {
        if self == Self::Update { Parts::Pass } else { Parts::PassAndRule(1) }
    }

    pub fn pass<T: Field>(self, pass: Pass<'_, T>) {
        let (own, is_preconditioned) =
            (pass.state.scalars::<Own>(), pass.settings.is_preconditioned());
        let preconditioned = move |r: &T, z: &T| if is_preconditioned { *z } else { *r };
        match self {
            Self::Begin => pass.sum([R, Z, OLD_R, V, W, OLD_W], |_, [r, z, others @ ..]| {
                others.into_iter().for_each(|element| *element = T::ZERO);
                [r.dot(preconditioned(r, z))]
            }),
            Self::Update => {
                let [epsilon, delta, phi, inverse_gamma, inverse_beta] =
                    [own.old_epsilon, own.delta, own.phi, own.inverse_gamma, 1.0 / own.beta]
                        .map(T::from_f64);
                pass.each([D, R, Z, V, W, OLD_W], move |_, [d, r, z, v, w, old_w]| {
                    (*old_w, *w) = (*w, inverse_gamma * (*v - epsilon * *old_w - delta * *w));
                    if phi != T::ZERO {
                        *d += phi * *w;
                    }
                    *v = inverse_beta * preconditioned(r, z);
                });
            }
            Self::FindAlpha => {
                let ratio = T::from_f64(own.beta_ratio);
                pass.sum([Q, OLD_R, V], move |_, [q, old_r, v]| {
                    *q = *q - ratio * *old_r;
                    [v.dot(*q)]
                });
            }
            Self::Lanczos => {
                let ratio = T::from_f64(own.alpha / own.beta);
                pass.sum([R, Q, OLD_R], move |_, [r, q, old_r]| {
                    (*old_r, *r) = (*r, *q - ratio * *r);
                    [r.dot(*r)]
                });
            }
            Self::FindBeta => pass.sum([R, Z], |_, [r, z]| [r.dot(*z)]),
        }
    }

    pub fn rule(self, Scalars { settings, state, sums, .. }: Scalars<'_>) {
        let sum = sums[0].re;
        state.with_scalars(|own: &mut Own, state| match self {
            Self::Begin | Self::FindBeta if sum < 0.0 => {
                state.halt = Halt::IndefinitePreconditioner as u32;
            }
            Self::Begin if state.accepts(sum, 0.0) => {
                (own.beta, own.phi_bar, own.cosine) = (sum.sqrt(), sum.sqrt(), -1.0);
                own.residual_ratio = state.first_residual / own.beta;
            }
            Self::FindAlpha => (own.alpha, own.phi) = (sum, 0.0),
            Self::Lanczos if settings.is_preconditioned() => {}
            Self::Lanczos | Self::FindBeta if sum == 0.0 || state.accepts(sum, 0.0) => {
                own.rotate(state, sum.sqrt());
            }
            _ => {}
        });
    }
}

impl Own {
    /// Applies the last rotation to the new column, and finds the next.
    fn rotate(&mut self, state: &mut State, beta: f64) {
        let gamma_bar = self.sine * self.delta_bar - self.cosine * self.alpha;
        let gamma = gamma_bar.hypot(beta);
        self.delta = self.cosine * self.delta_bar + self.sine * self.alpha;
        if !state.accepts(gamma, state.epsilon * self.delta.abs()) {
            return;
        }
        (self.old_epsilon, self.epsilon) = (self.epsilon, self.sine * beta);
        self.delta_bar = -self.cosine * beta;
        (self.beta_ratio, self.beta) = (beta / self.beta, beta);
        (self.inverse_gamma, self.cosine, self.sine) =
            (1.0 / gamma, gamma_bar / gamma, beta / gamma);
        (self.phi, self.phi_bar) = (self.cosine * self.phi_bar, self.sine * self.phi_bar);
        state.end_iteration(self.phi_bar * self.residual_ratio);
    }
}
