//! IDR(s) with biorthogonal differences, after van Gijzen and Sonneveld, preconditioned on the
//! right. Each iteration is one product, and after each s of them, one enters the next space. idr.hip has the
//! same steps.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use wavelane_hal::{Field, c64};

use super::pass::{Elements, Pass};
use super::program::{Action, D, MethodSettings, Parts, Program, Q, R, Scalars, Vector, actions};
use super::state::{Halt, State};
use crate::scalar::Scalar;

pub(super) const MOST_SHADOWS: usize = 8;
/// omega is enlarged where the cosine between r and its image is below this.
const LEAST_COSINE: f64 = 0.7;

/// The residual, less its share in the differences.
const V: Vector = Q + 1;
/// V preconditioned, and then the direction.
const W: Vector = Q + 2;
/// The s differences of r. Those of d follow, as u.
const G: Vector = Q + 3;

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
    m: [[c64; MOST_SHADOWS]; MOST_SHADOWS],
    f: [c64; MOST_SHADOWS],
    /// From the current column on.
    c: [c64; MOST_SHADOWS],
    /// Before the current column.
    alpha: [c64; MOST_SHADOWS],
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
    let vectors = G + 2 * settings.depth;
    Program { vectors, table, start: actions![Step::Begin], iteration, ..Program::default() }
}

/// Adds one element's terms to its products with the shadow vectors, whose elements are the bytes of
/// a hash. Mirrors `shadows` in idr.hip.
#[inline]
fn project(sums: &mut [c64], index: usize, element: c64) {
    let mut bits = index as u32;
    for sums in sums.chunks_mut(4) {
        bits = bits.wrapping_add(0x9e37_79b1);
        for _ in 0..2 {
            bits = (bits ^ bits >> 16).wrapping_mul(0x85eb_ca6b);
        }
        bits ^= bits >> 16;
        for (sum, byte) in sums.iter_mut().zip(bits.to_le_bytes()) {
            *sum += element * (f64::from(byte) / 128.0 - 255.0 / 256.0);
        }
    }
}

/// Which difference this iteration replaces. It is s on entering a space.
fn column(state: &State, s: usize) -> usize {
    state.iterations as usize % (s + 1)
}

/// The products with the shadow vectors follow the first sum.
type Sums = [c64; MOST_SHADOWS + 1];

impl Step {
    pub fn parts(self, settings: &MethodSettings) -> Parts {
        match self {
            Self::Reduce | Self::Direction => Parts::Pass,
            Self::Begin | Self::Project | Self::Advance => Parts::PassAndRule(settings.depth + 1),
        }
    }

    pub fn pass<T: Field>(self, pass: Pass<'_, T>) {
        let table: &Table = bytemuck::from_bytes(bytemuck::cast_slice(pass.table));
        let (s, z) = (pass.settings.depth, if pass.settings.is_preconditioned() { W } else { V });
        let (k, u) = (column(pass.state, s), G + s);
        let (beta, omega) =
            (T::from_c64(table.beta), if k == s { T::ONE } else { T::from_c64(table.omega) });
        let (weights, columns): (_, Range<usize>) =
            if self == Self::Advance { (table.alpha, 0..k % s) } else { (table.c, k..s) };
        let weights = weights.map(T::from_c64);
        let blend = |v: &Elements<'_, T>, first: Vector| {
            columns.clone().fold(T::ZERO, |sum, j| sum + weights[j] * v[first + j])
        };
        match self {
            Self::Begin => pass.across(|mut v, sums: &mut Sums| {
                (G..u + s).for_each(|difference| v[difference] = T::ZERO);
                project(&mut sums[1..=s], v.position(), v[R].to_c64());
            }),
            Self::Reduce => pass.across(|mut v, []| v[V] = v[R] - blend(&v, G)),
            Self::Direction => pass.across(|mut v, []| v[W] = omega * v[z] + blend(&v, u)),
            Self::Project if k < s => {
                pass.across(|v, sums: &mut Sums| {
                    project(&mut sums[1..=s], v.position(), v[Q].to_c64())
                });
            }
            Self::Project => pass.sum([R, Q], |_, [r, q]| [q.dot(*r), q.dot(*q)]),
            Self::Advance => pass.across(|mut v, sums: &mut Sums| {
                let (image, direction) = (v[Q] - blend(&v, G), v[W] - blend(&v, u));
                if k < s {
                    (v[G + k], v[u + k]) = (image, direction);
                }
                let r = v[R] - beta * image;
                (v[D], v[R]) = (v[D] + beta * direction, r);
                sums[0] += r.dot(r);
                project(&mut sums[1..=s], v.position(), r.to_c64());
            }),
        }
    }

    pub fn rule(self, Scalars { settings, state, sums, table }: Scalars<'_>) {
        let table: &mut Table = bytemuck::from_bytes_mut(bytemuck::cast_slice_mut(table));
        let s = settings.depth;
        let (k, projections) = (column(state, s), &sums[1..=s]);
        match self {
            Self::Begin => {
                (0..s).for_each(|j| table.m[j][j] = c64::ONE);
                table.omega = c64::ONE;
                table.prepare(projections, 0);
            }
            Self::Project if k < s => {
                for (i, &sum) in projections.iter().enumerate() {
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
                    table.beta = table.omega;
                }
            }
            Self::Advance => {
                state.end_iteration(sums[0].re.sqrt());
                if state.halt() == Halt::No {
                    table.prepare(projections, column(state, s));
                }
            }
            Self::Reduce | Self::Direction => {}
        }
    }
}

impl Table {
    /// Takes f, and solves m·c = f from column `k` on.
    fn prepare(&mut self, projections: &[c64], k: usize) {
        for (i, &f) in projections.iter().enumerate().skip(k) {
            self.f[i] = f;
            self.c[i] =
                (k..i).fold(f, |rest, j| rest - self.m[i][j] * self.c[j]).divide(self.m[i][i]);
        }
    }
}
