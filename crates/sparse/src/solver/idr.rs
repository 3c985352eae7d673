//! IDR(4) with biorthogonal differences, after van Gijzen and Sonneveld, preconditioned on the
//! right. Each iteration is one product, and each fifth one enters the next space. idr.hip has the
//! same steps.

use std::array::from_fn;

use bytemuck::{Pod, Zeroable};
use wavelane_hal::{Field, c64};

use super::pass::Pass;
use super::program::{Action, D, MethodSettings, Parts, Program, Q, R, Scalars, Vector, actions};
use super::state::{Halt, State};
use crate::scalar::Scalar;

/// The shadow vectors.
const S: usize = 4;
/// omega is enlarged where the cosine between r and its image is below this.
const LEAST_COSINE: f64 = 0.7;

/// The residual, less its share in the differences.
const V: Vector = Q + 1;
/// V preconditioned, and then the direction.
const W: Vector = Q + 2;
/// The differences of r, and those of d.
const G: Vector = Q + 3;
const U: Vector = G + S;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Step {
    /// g = u = 0, and f = shadowᴴ·r.
    Begin,
    /// v = r − g·c.
    Reduce,
    /// w = omega w + u·c.
    Direction,
    /// From shadowᴴ·q: alpha, a column of m, and beta. Or omega, from q·r and q·q.
    Project,
    /// g\[k\] = q − g·alpha and u\[k\] = w − u·alpha. Then r −= beta g\[k\], d += beta u\[k\], f and c.
    Advance,
}

/// Mirrors `Table` in idr.hip.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Table {
    /// shadowᴴ·g, which is lower triangular.
    m: [[c64; S]; S],
    f: [c64; S],
    /// Zero before the current column, and all zeros on entering a space.
    c: [c64; S],
    /// Zero from the current column on, and all zeros on entering a space.
    alpha: [c64; S],
    beta: c64,
    omega: c64,
}

pub(super) fn program(settings: &MethodSettings) -> Program {
    let iteration = actions![
        Step::Reduce,
        settings.precondition(V, W).0,
        Step::Direction,
        Action::Operator(W, Q),
        Step::Project,
        Step::Advance,
    ];
    let table = size_of::<Table>() / size_of::<c64>();
    Program { vectors: U + S, table, start: actions![Step::Begin], iteration, ..Program::default() }
}

/// One element of each shadow vector, from a byte of a hash. Mirrors `shadows` in idr.hip.
#[inline]
fn shadows(index: usize) -> [f64; S] {
    let mut bits = (index as u32).wrapping_add(0x9e37_79b1);
    for _ in 0..2 {
        bits = (bits ^ bits >> 16).wrapping_mul(0x85eb_ca6b);
    }
    (bits ^ bits >> 16).to_le_bytes().map(|byte| f64::from(byte) / 128.0 - 255.0 / 256.0)
}

/// Which difference this iteration replaces. It is `S` on entering a space.
fn column(state: &State) -> usize {
    state.iterations as usize % (S + 1)
}

impl Step {
    pub fn parts(self, _: &MethodSettings) -> Parts {
        match self {
            Self::Reduce | Self::Direction => Parts::Pass,
            Self::Begin | Self::Project => Parts::PassAndRule(S),
            Self::Advance => Parts::PassAndRule(S + 1),
        }
    }

    pub fn pass<T: Field>(self, pass: Pass<'_, T>) {
        let table: Table = *bytemuck::from_bytes(bytemuck::cast_slice(pass.table));
        let (k, is_preconditioned) = (column(pass.state), pass.settings.is_preconditioned());
        let (c, alpha) = (table.c.map(T::from_c64), table.alpha.map(T::from_c64));
        let (beta, omega) =
            (T::from_c64(table.beta), if k == S { T::ONE } else { T::from_c64(table.omega) });
        let blend = |weights: [T; S], elements: &[&mut T; S]| {
            (0..S).fold(T::ZERO, |sum, j| sum + weights[j] * *elements[j])
        };
        let project = |i: usize, element: T| shadows(i).map(|shadow| element.to_c64() * shadow);
        match self {
            Self::Begin => pass.sum(
                from_fn::<_, { 2 * S + 1 }, _>(|j| if j == 0 { R } else { G + j - 1 }),
                |i, [r, rest @ ..]| {
                    rest.into_iter().for_each(|element| *element = T::ZERO);
                    project(i, *r)
                },
            ),
            Self::Reduce => pass
                .each([R, V, G, G + 1, G + 2, G + 3], |_, [r, v, g @ ..]| *v = *r - blend(c, &g)),
            Self::Direction => pass.each([V, W, U, U + 1, U + 2, U + 3], |_, [v, w, u @ ..]| {
                *w = omega * if is_preconditioned { *w } else { *v } + blend(c, &u);
            }),
            Self::Project if k < S => pass.sum([Q], |i, [q]| project(i, *q)),
            Self::Project => {
                pass.sum([R, Q], |_, [r, q]| [q.dot(*r), q.dot(*q), c64::ZERO, c64::ZERO])
            }
            Self::Advance => {
                let vectors = [D, R, Q, W, G, G + 1, G + 2, G + 3, U, U + 1, U + 2, U + 3];
                pass.sum(vectors, |i, [d, r, q, w, g0, g1, g2, g3, u @ ..]| {
                    let g = [g0, g1, g2, g3];
                    let (image, direction) = (*q - blend(alpha, &g), *w - blend(alpha, &u));
                    if k < S {
                        (*g[k], *u[k]) = (image, direction);
                    }
                    (*d, *r) = (*d + beta * direction, *r - beta * image);
                    let [f0, f1, f2, f3] = project(i, *r);
                    [f0, f1, f2, f3, r.dot(*r)]
                });
            }
        }
    }

    pub fn rule(self, Scalars { state, sums, table, .. }: Scalars<'_>) {
        let (table, k): (&mut Table, _) =
            (bytemuck::from_bytes_mut(bytemuck::cast_slice_mut(table)), column(state));
        match self {
            Self::Begin => {
                (0..S).for_each(|j| table.m[j][j] = c64::ONE);
                table.omega = c64::ONE;
                table.prepare(sums, 0);
            }
            Self::Project if k < S => {
                table.alpha = [c64::ZERO; S];
                for (i, &sum) in sums[..S].iter().enumerate() {
                    let rest =
                        (0..i.min(k)).fold(sum, |rest, j| rest - table.m[i][j] * table.alpha[j]);
                    if i < k {
                        table.alpha[i] = rest.divide(table.m[i][i])
                    } else {
                        table.m[i][k] = rest
                    }
                }
                if state.accepts(table.m[k][k].norm(), 0.0) {
                    table.beta = table.f[k].divide(table.m[k][k]);
                }
            }
            Self::Project => {
                let (dot, image) = (sums[0], sums[1].re.sqrt());
                if state.accepts(image, 0.0) {
                    let least = LEAST_COSINE * state.residual(state.iterations);
                    let phase = if dot.norm() > 0.0 { dot / dot.norm() } else { c64::ONE };
                    table.omega = phase * ((dot.norm() / image).max(least) / image);
                    (table.beta, table.alpha) = (table.omega, [c64::ZERO; S]);
                }
            }
            Self::Advance => {
                state.end_iteration(sums[S].re.sqrt());
                if state.halt() == Halt::No {
                    table.prepare(sums, column(state));
                }
            }
            Self::Reduce | Self::Direction => {}
        }
    }
}

impl Table {
    /// Takes f, and solves m·c = f from column `k` on.
    fn prepare(&mut self, sums: &[c64], k: usize) {
        (self.f, self.c) = (from_fn(|i| sums[i]), [c64::ZERO; S]);
        for i in k..S {
            self.c[i] = (k..i)
                .fold(self.f[i], |rest, j| rest - self.m[i][j] * self.c[j])
                .divide(self.m[i][i]);
        }
    }
}
