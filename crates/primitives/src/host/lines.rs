//! The CPU's inner loops over one strided line, and its ways of sharing work among threads.

use std::ops::Range;

use wavelane_hal::{Element, Field, threads};

/// Multiply-adds that are not worth sharing between threads.
pub const SMALL_WORK: usize = 1 << 16;
/// Independent sums, enough to fill the widest vector unit twice.
const LANES: usize = 32;

/// Strided elements on the host. Every method needs its indices to be within them.
pub struct Line<T> {
    /// The first.
    pub first: *mut T,
    /// The elements from each to the next.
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
    /// The address of one.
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
pub fn vectorised<T, R, const N: usize>(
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
pub fn sum<S: Field>(range: Range<usize>, term: impl Fn(usize) -> S) -> S {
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

/// The value, or its conjugate.
#[inline(always)]
pub fn conjugate_if<S: Field>(applies: bool, value: S) -> S {
    if applies { value.conjugate() } else { value }
}

/// The sum of `x[i] · y[i]`, with `x` conjugated if asked.
///
/// # Safety
/// The range is within both lines.
pub unsafe fn dot<T: Element<Compute: Field>>(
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
unsafe fn four_dots<T: Field>(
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
pub unsafe fn axpy<T: Field>(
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
pub fn share(tasks: usize, work: usize, task: impl Fn(usize) + Sync) {
    if tasks > 1 && work > SMALL_WORK {
        threads::for_each_item(tasks, task)
    } else {
        (0..tasks).for_each(task)
    }
}

/// Piece `index` of `0..len`, cut into pieces of `size`.
pub fn piece(index: usize, size: usize, len: usize) -> Range<usize> {
    index * size..len.min((index + 1) * size)
}

/// The range, cut into pieces of `size`.
pub fn blocks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}

/// Of a dense row, an accumulator takes at least this many terms in one addition.
pub const TERMS_AT_ONCE: usize = 4;

/// Adds A · x to `sums`, four lines of A at a time. `first` is A's first row if it `is_along_rows`
/// and else its first column, and the later ones follow `between` elements apart.
///
/// # Safety
/// A has this shape, with a row for each sum and a column for each element of `x`.
pub unsafe fn add_product<T: Field>(
    (first, between): (Line<T>, isize),
    is_along_rows: bool,
    [rows, columns]: [usize; 2],
    conjugates: bool,
    x: Line<T>,
    sums: Line<T>,
) {
    #[cfg(feature = "gemm")]
    if const { !T::TYPE.is_complex() } && first.stride == 1 {
        let a = super::real::Block { first: first.first, strides: [1, between] };
        let a = if is_along_rows { a.t() } else { a };
        // SAFETY: the caller's promise.
        return unsafe { super::real::matvec::add_product(T::ONE, a, [rows, columns], x, sums) };
    }
    let line = |index: usize| Line {
        first: first.first.wrapping_offset(index as isize * between),
        ..first
    };
    let count = if is_along_rows { rows } else { columns };
    // SAFETY: the caller's promise.
    unsafe {
        for start in (0..count - count % 4).step_by(4) {
            let lines @ [a, b, c, d] = [0, 1, 2, 3].map(|i| line(start + i));
            if is_along_rows {
                let dots = four_dots(columns, lines, conjugates, x);
                (start..).zip(dots).for_each(|(row, dot)| *sums.at(row) += dot);
                continue;
            }
            // Four columns at a time pass over the sums a quarter as often.
            let factors = [0, 1, 2, 3].map(|i| *x.at(start + i));
            vectorised(
                [a, b, c, d, sums],
                #[inline(always)]
                |[a, b, c, d, sums]| {
                    for row in 0..rows {
                        let term = |line: Line<T>, i: usize| {
                            conjugate_if(conjugates, *line.at(row)) * factors[i]
                        };
                        *sums.at(row) += (term(a, 0) + term(b, 1)) + (term(c, 2) + term(d, 3));
                    }
                },
            );
        }
        for index in count - count % 4..count {
            match is_along_rows {
                true => *sums.at(index) += dot(0..columns, line(index), conjugates, x),
                false => axpy(0..rows, *x.at(index), line(index), conjugates, sums),
            }
        }
    }
}
