//! GMRES and its flexible form. gmres.hip has the same steps.
//!
//! Classical Gram-Schmidt, done twice, is as sound as the modified kind and needs three sums over
//! the grid however long the basis is. The column's number stays on the device, so every iteration
//! is the same work for the host.

use bytemuck::{Pod, Zeroable};
use wavelane_hal::{Field, c64};

use super::Method;
use super::pass::Pass;
use super::program::{Action, D, MethodSettings, Parts, Program, Q, R, Scalars, Vector, actions};
use super::state::State;
use crate::parallel::{self, GRAIN, Sums};
use crate::scalar::{Scalar, add_multiple, dot};

/// What lies between the operator and the preconditioner.
const Z: Vector = Q + 1;
/// The first of `restart` vectors. The flexible form keeps as many z after them.
const BASIS: Vector = Q + 2;
/// The elements that stay in the CPU's cache while the whole basis passes by.
const STRETCH: usize = 1 << 11;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Step {
    /// q = r, and its norm.
    Begin,
    /// The norm of q.
    BeginLeft,
    /// The next basis vector, and r, are q normalised.
    Extend,
    /// Stores z.
    Keep,
    /// The coefficients are the basis's products with q, and are added to the column.
    Project,
    /// Takes that combination of the basis out of q.
    Subtract,
    /// The same, and from the norm that is left the next rotation.
    Conclude,
    /// The coefficients solve the triangular system.
    Substitute,
    /// d and r are that combination of the basis.
    CombineBasis,
    /// The same, of the stored z.
    CombineKept,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Own {
    inverse_norm: f64,
    /// The true residual over the one that is minimised, at the start.
    residual_ratio: f64,
}

/// The small least-squares problem, in rows of restart + 1 numbers. It starts as zeros.
struct Table<'a> {
    coefficients: &'a mut [c64],
    cosines: &'a mut [c64],
    sines: &'a mut [c64],
    rhs: &'a mut [c64],
    columns: &'a mut [c64],
}

pub(super) fn program(
    settings @ &MethodSettings { method, depth: restart, .. }: &MethodSettings,
) -> Program {
    use Action::{Operator, Preconditioner};
    use Step::{Begin, BeginLeft, CombineBasis, CombineKept, Extend, Keep, Substitute};
    let mut vectors = BASIS + restart;
    let (start, mut iteration, finish): (_, Vec<_>, _) = match method {
        _ if !settings.is_preconditioned() => {
            (actions![Begin], actions![Extend, Operator(R, Q)], actions![Substitute, CombineBasis])
        }
        Method::LeftGmres => (
            actions![Preconditioner(R, Q), BeginLeft],
            actions![Extend, Operator(R, Z), Preconditioner(Z, Q)],
            actions![Substitute, CombineBasis],
        ),
        Method::FlexibleGmres => {
            vectors += restart;
            (
                actions![Begin],
                actions![Extend, Preconditioner(R, Z), Keep, Operator(Z, Q)],
                actions![Substitute, CombineKept],
            )
        }
        _ => (
            actions![Begin],
            actions![Extend, Preconditioner(R, Z), Operator(Z, Q)],
            actions![Substitute, CombineBasis, Preconditioner(R, D)],
        ),
    };
    iteration.append(&mut actions![Step::Project, Step::Subtract, Step::Project, Step::Conclude]);
    let table = (restart + 4) * (restart + 1);
    Program { vectors, table, cycle: Some(restart), start, iteration, finish }
}

impl Step {
    pub fn parts(self, settings: &MethodSettings) -> Parts {
        match self {
            Self::Begin | Self::BeginLeft | Self::Conclude => Parts::PassAndRule(1),
            Self::Project => Parts::PassAndRule(settings.depth),
            Self::Substitute => Parts::Rule,
            _ => Parts::Pass,
        }
    }

    pub fn pass<T: Field>(self, pass: Pass<'_, T>) {
        let (j, kept) = (pass.state.iterations as usize, BASIS + pass.settings.depth);
        match self {
            Self::Begin => pass.sum([R, Q], |_, [r, q]| {
                *q = *r;
                [q.dot(*q)]
            }),
            Self::BeginLeft => pass.sum([Q], |_, [q]| [q.dot(*q)]),
            Self::Extend => {
                let factor = pass.state.scalars::<Own>().inverse_norm;
                pass.each([R, Q, BASIS + j], move |_, [r, q, v]| {
                    (*r, *v) = (q.times(factor), q.times(factor))
                });
            }
            Self::Keep => pass.each([Z, kept + j], |_, [z, kept]| *kept = *z),
            Self::Project => project(pass, j + 1),
            Self::Subtract => drop(add_combination(pass, Q, -1.0, BASIS, j + 1)),
            Self::Conclude => Self::BeginLeft.pass(add_combination(pass, Q, -1.0, BASIS, j + 1)),
            Self::CombineBasis | Self::CombineKept => {
                let first = if self == Self::CombineKept { kept } else { BASIS };
                add_combination(pass, D, 1.0, first, j).each([D, R], |_, [d, r]| *r = *d);
            }
            Self::Substitute => {}
        }
    }

    pub fn rule(self, Scalars { settings, state, sums, table }: Scalars<'_>) {
        let (mut table, j) = (Table::new(table, settings.depth + 1), state.iterations as usize);
        let norm = sums[0].re.sqrt();
        state.with_scalars(|own: &mut Own, state| match self {
            Self::Project => {
                table.coefficients[..=j].copy_from_slice(&sums[..=j]);
                add_multiple(table.column(j), c64::ONE, &sums[..=j]);
            }
            Self::Substitute => table.substitute(j),
            Self::Conclude => {
                own.inverse_norm = 1.0 / norm;
                table.rotate(j, norm, own, state);
            }
            _ if state.accepts(norm, 0.0) => {
                table.rhs[0] = norm.into();
                *own =
                    Own { inverse_norm: 1.0 / norm, residual_ratio: state.first_residual / norm };
            }
            _ => {}
        });
    }
}

fn project<T: Field>(Pass { settings, sums, vectors, stride, .. }: Pass<'_, T>, count: usize) {
    let vectors = &*vectors;
    for (first, sums) in (0..).step_by(3).zip(sums[..count].chunks_mut(3)) {
        let wanted = sums.len();
        let totals: Sums = parallel::sum(0..settings.length, GRAIN, &|range| {
            let part = |vector: Vector| &vectors[vector * stride..][range.clone()];
            let product = |k| dot(part(BASIS + first + k), part(Q));
            std::array::from_fn(|k| if k < wanted { product(k) } else { c64::ZERO })
        });
        sums.copy_from_slice(&totals[..wanted]);
    }
}

/// target += sign · the coefficients' combination of `count` vectors from `first` on.
fn add_combination<T: Field>(
    pass: Pass<'_, T>,
    target: Vector,
    sign: f64,
    first: Vector,
    count: usize,
) -> Pass<'_, T> {
    let (stride, coefficients) = (pass.stride, &pass.table[..count]);
    let (before, sources) = pass.vectors.split_at_mut(first * stride);
    let target = &mut before[target * stride..][..pass.settings.length];
    parallel::for_chunks(target, GRAIN, &|start, chunk| {
        for (start, stretch) in (start..).step_by(STRETCH).zip(chunk.chunks_mut(STRETCH)) {
            for (k, coefficient) in coefficients.iter().enumerate() {
                add_multiple(
                    stretch,
                    T::from_c64(coefficient * sign),
                    &sources[k * stride + start..],
                );
            }
        }
    });
    pass
}

impl<'a> Table<'a> {
    fn new(table: &'a mut [c64], pitch: usize) -> Self {
        let (coefficients, rest) = table.split_at_mut(pitch);
        let (cosines, rest) = rest.split_at_mut(pitch);
        let (sines, rest) = rest.split_at_mut(pitch);
        let (rhs, columns) = rest.split_at_mut(pitch);
        Self { coefficients, cosines, sines, rhs, columns }
    }

    fn column(&mut self, j: usize) -> &mut [c64] {
        &mut self.columns[j * self.rhs.len()..][..=j]
    }

    /// Applies the rotations so far to column `j`, and finds the one that removes `below`.
    fn rotate(&mut self, j: usize, below: f64, own: &Own, state: &mut State) {
        let (mut top, mut largest) = (self.column(j)[0], 0f64);
        for k in 0..j {
            let (cosine, sine, next) = (self.cosines[k], self.sines[k], self.column(j)[k + 1]);
            self.column(j)[k] = cosine.conj() * top + sine * next;
            largest = largest.max(self.column(j)[k].l1_norm());
            top = cosine * next - sine * top;
        }
        let pivot = top.norm().hypot(below);
        if state.accepts(pivot, state.epsilon * largest) {
            let (cosine, sine, rhs) = (top / pivot, c64::from(below / pivot), self.rhs[j]);
            (self.cosines[j], self.sines[j], self.column(j)[j]) = (cosine, sine, pivot.into());
            (self.rhs[j], self.rhs[j + 1]) = (cosine.conj() * rhs, -sine * rhs);
            state.end_iteration(self.rhs[j + 1].norm() * own.residual_ratio);
        }
    }

    fn substitute(&mut self, count: usize) {
        for row in (0..count).rev() {
            let known: c64 =
                (row + 1..count).map(|k| self.coefficients[k] * self.column(k)[row]).sum();
            self.coefficients[row] = (self.rhs[row] - known) / self.column(row)[row].re;
        }
    }
}
