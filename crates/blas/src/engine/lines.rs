//! The CPU's inner loops over one strided line, and its ways of sharing work among threads.

use std::ops::Range;

use wavelane_hal::{Element, Field, threads};

/// Multiply-adds that are not worth sharing between threads.
pub(crate) const SMALL_WORK: usize = 1 << 16;
/// Independent sums, enough to fill the widest vector unit twice.
const LANES: usize = 32;

/// Strided elements on the host. Every method needs its indices to be within them.
pub(crate) struct Line<T> {
    pub first: *mut T,
    pub stride: isize,
}

impl<T> Clone for Line<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Line<T> {}

// SAFETY: a line is only an address, and whoever shares one keeps the threads' writes apart.
unsafe impl<T> Send for Line<T> {}
// SAFETY: likewise.
unsafe impl<T> Sync for Line<T> {}

impl<T> Line<T> {
    #[inline(always)]
    pub fn at(self, index: usize) -> *mut T {
        self.first.wrapping_offset(index as isize * self.stride)
    }

    /// The same line, in a form that shows the compiler a stride of one.
    #[inline(always)]
    fn packed(self) -> Self {
        Self { stride: 1, ..self }
    }
}

/// Runs `body` with the best SIMD at hand, compiled once more for lines that are all contiguous.
#[inline(always)]
pub(crate) fn vectorised<T, R, const N: usize>(
    lines: [Line<T>; N],
    body: impl Fn([Line<T>; N]) -> R,
) -> R {
    if lines.iter().all(|line| line.stride == 1) {
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || {
                body(lines.map(
                    #[inline(always)]
                    |line| line.packed(),
                ))
            },
        )
    } else {
        body(lines)
    }
}

/// Sums `terms` in an order that depends only on the range.
#[inline(always)]
pub(crate) fn sum<S: Field>(range: Range<usize>, term: impl Fn(usize) -> S) -> S {
    let tail = range.end - range.len() % LANES;
    let mut total = (tail..range.end).fold(
        S::ZERO,
        #[inline(always)]
        |total, index| total + term(index),
    );
    if tail > range.start {
        let mut lanes = [S::ZERO; LANES];
        for first in (range.start..tail).step_by(LANES) {
            for (lane, sum) in lanes.iter_mut().enumerate() {
                *sum += term(first + lane);
            }
        }
        lanes.into_iter().for_each(|sum| total += sum);
    }
    total
}

#[inline(always)]
pub(crate) fn conjugate_if<S: Field>(applies: bool, value: S) -> S {
    if applies { value.conjugate() } else { value }
}

/// The sum of `x[i] · y[i]`, with `x` conjugated if asked.
///
/// # Safety
/// The range is within both lines.
pub(crate) unsafe fn dot<T: Element<Compute: Field>>(
    range: Range<usize>,
    x: Line<T>,
    conjugates: bool,
    y: Line<T>,
) -> T::Compute {
    vectorised(
        [x, y],
        #[inline(always)]
        |[x, y]| {
            // SAFETY: the caller's promise.
            sum(
                range.clone(),
                #[inline(always)]
                |i| unsafe {
                    conjugate_if(conjugates, x.at(i).read().widen()) * y.at(i).read().widen()
                },
            )
        },
    )
}

/// The [`dot`] of each line with `y`. A core reads four lines from memory faster than one.
///
/// # Safety
/// All the lines have `len` elements.
pub(crate) unsafe fn four_dots<T: Field>(
    len: usize,
    [a, b, c, d]: [Line<T>; 4],
    conjugates: bool,
    y: Line<T>,
) -> [T; 4] {
    const WIDTH: usize = LANES / 4;
    vectorised(
        [a, b, c, d, y],
        #[inline(always)]
        |[lines @ .., y]| {
            let (mut sums, tail) = ([[T::ZERO; WIDTH]; 4], len - len % WIDTH);
            // SAFETY: the caller's promise.
            let term =
                |line: Line<T>, i| unsafe { conjugate_if(conjugates, *line.at(i)) * *y.at(i) };
            for first in (0..tail).step_by(WIDTH) {
                for (sums, line) in sums.iter_mut().zip(lines) {
                    for (lane, sum) in sums.iter_mut().enumerate() {
                        *sum += term(line, first + lane);
                    }
                }
            }
            std::array::from_fn(|row| {
                let rest = (tail..len).map(|i| term(lines[row], i));
                rest.chain(sums[row]).fold(T::ZERO, |total, term| total + term)
            })
        },
    )
}

/// `y[i] += factor · x[i]`, with `x` conjugated if asked.
///
/// # Safety
/// The range is within both lines, and this thread has that part of `y` to itself.
pub(crate) unsafe fn axpy<T: Field>(
    range: Range<usize>,
    factor: T,
    x: Line<T>,
    conjugates: bool,
    y: Line<T>,
) {
    vectorised(
        [x, y],
        #[inline(always)]
        |[x, y]| {
            for i in range.clone() {
                // SAFETY: the caller's promise.
                unsafe { *y.at(i) += factor * conjugate_if(conjugates, *x.at(i)) };
            }
        },
    );
}

/// Runs every task, on all threads if the whole is worth it.
pub(crate) fn share(tasks: usize, work: usize, task: impl Fn(usize) + Sync) {
    if tasks > 1 && work > SMALL_WORK {
        threads::for_each_item(tasks, task)
    } else {
        (0..tasks).for_each(task)
    }
}

/// Piece `index` of `0..len`, cut into pieces of `size`.
pub(crate) fn piece(index: usize, size: usize, len: usize) -> Range<usize> {
    index * size..len.min((index + 1) * size)
}

/// The range, cut into pieces of `size`.
pub(crate) fn blocks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}
