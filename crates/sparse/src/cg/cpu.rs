//! The steps on the CPU.

use wavelane_hal::Real;

use super::state::{Halt, State, Step};
use super::{Preconditioning, Vectors};
use crate::Result;

/// Elements that are not worth sharing between threads.
const SMALL_SHARE: usize = 1 << 14;

/// Runs `body` on each index with that element of x, r and p, and sums what it returns. The
/// halves are cut at fixed places, so the sums do not depend on the number of threads.
fn sweep<T: Real, const N: usize>(
    first: usize,
    [x, r, p]: [&mut [T]; 3],
    body: &(impl Fn(usize, [&mut T; 3]) -> [f64; N] + Sync),
) -> [f64; N] {
    let add = |a: [f64; N], b: [f64; N]| std::array::from_fn(|i| a[i] + b[i]);
    if x.len() <= SMALL_SHARE {
        let elements = x.iter_mut().zip(r).zip(p).enumerate();
        return elements.map(|(i, ((x, r), p))| body(first + i, [x, r, p])).fold([0.0; N], add);
    }
    let middle = x.len() / 2;
    let [x, r, p] = [x, r, p].map(|vector| vector.split_at_mut(middle));
    let halves = rayon::join(
        || sweep(first, [x.0, r.0, p.0], body),
        || sweep(first + middle, [x.1, r.1, p.1], body),
    );
    add(halves.0, halves.1)
}

pub(super) fn run<T: Real>(step: Step, state: &mut State, vectors: Vectors<'_, T>) -> Result<()> {
    if state.halt() != Halt::No {
        return Ok(());
    }
    let outputs = [vectors.x.into_host()?, vectors.r.into_host()?, vectors.p.into_host()?];
    let (q, b) = (vectors.q.into_host()?, vectors.b.into_host()?);
    let (diagonal, is_fused) = match vectors.preconditioning {
        Preconditioning::None => (None, true),
        Preconditioning::Diagonal(diagonal) => (Some(diagonal.into_host()?), true),
        Preconditioning::General => (None, false),
    };
    let scaled = |i: usize, r: T| diagonal.map_or(r, |diagonal| diagonal[i] * r);
    let times = |a: T, b: T| a.to_f64() * b.to_f64();
    let (alpha, beta) = (T::from_f64(state.alpha), T::from_f64(state.beta));

    match step {
        Step::Restart => {
            let rho;
            [state.residual_squares, rho, state.rhs_squares, state.rhs_sum] =
                sweep(0, outputs, &|i, [_, r, _]| {
                    *r = b[i] - q[i];
                    [
                        times(*r, *r),
                        times(*r, scaled(i, *r)),
                        times(b[i], b[i]),
                        b[i].to_f64().abs(),
                    ]
                });
            if is_fused {
                state.set_rho(rho);
            }
        }
        Step::Rho => state.set_rho(sweep(0, outputs, &|i, [_, r, _]| [times(*r, q[i])])[0]),
        Step::Direction => {
            [] = sweep(0, outputs, &|i, [_, r, p]| {
                let z = if is_fused { scaled(i, *r) } else { q[i] };
                *p = if beta == T::ZERO { z } else { z + beta * *p };
                []
            });
        }
        Step::Curvature => {
            state.set_curvature(sweep(0, outputs, &|i, [_, _, p]| [times(*p, q[i])])[0])
        }
        Step::Advance => {
            let [squares, rho] = sweep(0, outputs, &|i, [x, r, p]| {
                (*x, *r) = (*x + alpha * *p, *r - alpha * q[i]);
                [times(*r, *r), times(*r, scaled(i, *r))]
            });
            state.end_iteration(squares);
            if is_fused {
                state.set_rho(rho);
            }
        }
    }
    Ok(())
}
