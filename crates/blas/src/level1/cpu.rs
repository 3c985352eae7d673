//! Vector operations on the CPU. Each function needs its vectors there, and of one length.

use std::ops::Range;

use rayon::prelude::*;
use wavelane_hal::{Float, Real, Vector, VectorMut};

use super::Strided;
use super::norm::Ranges;

/// Work is cut at fixed places, so that sums do not depend on the number of threads.
const CHUNK: usize = 1 << 15;
/// Independent sums, enough to fill the widest vector unit.
const LANES: usize = 16;

impl Strided {
    /// `IS_PACKED` shows the compiler that the stride is one, so that it can vectorise.
    #[inline(always)]
    fn at<T, const IS_PACKED: bool>(self, index: usize) -> *mut T {
        self.data
            .as_ptr::<T>()
            .wrapping_offset(index as isize * if IS_PACKED { 1 } else { self.stride })
    }
}

/// Applies `work` to each chunk with the best SIMD at hand, and adds up what it returns.
fn in_chunks<const N: usize>(
    len: usize,
    work: impl Fn(Range<usize>) -> [f64; N] + Sync,
) -> [f64; N] {
    let run = |chunk: usize| {
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || work(chunk * CHUNK..len.min((chunk + 1) * CHUNK)),
        )
    };
    if len <= CHUNK {
        return run(0);
    }
    let sums: Vec<_> = (0..len.div_ceil(CHUNK)).into_par_iter().map(run).collect();
    std::array::from_fn(|i| sums.iter().map(|sums| sums[i]).sum())
}

#[inline(always)]
fn sum<R: Real, const N: usize>(range: Range<usize>, terms: impl Fn(usize) -> [R; N]) -> [f64; N] {
    let mut lanes = [[R::ZERO; LANES]; N];
    let mut add = |lane: usize, index| {
        lanes.iter_mut().zip(terms(index)).for_each(|(sums, term)| sums[lane] += term)
    };
    let tail = range.end - range.len() % LANES;
    for first in (range.start..tail).step_by(LANES) {
        (0..LANES).for_each(|lane| add(lane, first + lane));
    }
    (tail..range.end).for_each(|index| add(0, index));
    lanes.map(|sums| sums.iter().map(|sum| sum.to_f64()).sum())
}

pub(super) unsafe fn axpy<T: Float>(alpha: T::Compute, x: Vector<'_, T>, y: VectorMut<'_, T>) {
    let (len, x, y) = (x.len(), Strided::of(&x), Strided::of(&y));
    // SAFETY: the caller's promise, and no two chunks share an output.
    let update =
        |x: *mut T, y: *mut T| unsafe { *y = T::narrow(alpha * (*x).widen() + (*y).widen()) };
    in_chunks(
        len,
        #[inline(always)]
        |range| {
            if x.stride == 1 && y.stride == 1 {
                range.for_each(|i| update(x.at::<T, true>(i), y.at::<T, true>(i)));
            } else {
                range.for_each(|i| update(x.at::<T, false>(i), y.at::<T, false>(i)));
            }
            []
        },
    );
}

pub(super) unsafe fn dot<T: Float>(x: Vector<'_, T>, y: Vector<'_, T>) -> [f64; 1] {
    let (len, x, y) = (x.len(), Strided::of(&x), Strided::of(&y));
    // SAFETY: the caller's promise.
    let product = |x: *mut T, y: *mut T| unsafe { [(*x).widen() * (*y).widen()] };
    in_chunks(
        len,
        #[inline(always)]
        |range| {
            if x.stride == 1 && y.stride == 1 {
                sum(range, |i| product(x.at::<T, true>(i), y.at::<T, true>(i)))
            } else {
                sum(range, |i| product(x.at::<T, false>(i), y.at::<T, false>(i)))
            }
        },
    )
}

pub(super) unsafe fn squares<T: Float>(x: Vector<'_, T>, ranges: Ranges) -> [f64; 3] {
    let (len, x, zero) = (x.len(), Strided::of(&x), T::Compute::ZERO);
    let [small_below, small_scale, big_above, big_scale] =
        [ranges.small_below, ranges.small_scale, ranges.big_above, ranges.big_scale]
            .map(T::Compute::from_f64);
    let squares = |x: *mut T| {
        // SAFETY: the caller's promise.
        let value = unsafe { *x }.widen();
        let size = if value < zero { -value } else { value };
        let (is_small, is_big) = (size < small_below, size > big_above);
        let square_if = |applies, scaled| if applies { scaled * scaled } else { zero };
        [
            square_if(is_small, size * small_scale),
            square_if(!is_small && !is_big, size),
            square_if(is_big, size * big_scale),
        ]
    };
    in_chunks(
        len,
        #[inline(always)]
        |range| {
            if x.stride == 1 {
                sum(range, |i| squares(x.at::<T, true>(i)))
            } else {
                sum(range, |i| squares(x.at::<T, false>(i)))
            }
        },
    )
}
