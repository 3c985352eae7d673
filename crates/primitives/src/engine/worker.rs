//! What one of the CPU's threads does to runs of lines.

use std::array::from_fn;
use std::hint::select_unpredictable;
use std::ops::Range;

use pulp::Simd;

use super::fold::{largest, sum};
use super::space::{Axes, Offsets, Space};
use super::total::finite_base;
use super::{LineFunction, RUN, Reduction, Run, Staging, Total};
use crate::Elementary;

/// The elements of lines that lie side by side which are reduced before their totals are touched.
/// The first are fewer, since no mean is yet known to sum about.
const DEPTHS: [usize; 2] = [32, 128];

/// Evenly spaced indices.
#[derive(Clone, Copy)]
pub(super) struct Stretch<const N: usize> {
    pub start: Offsets<N>,
    pub strides: Offsets<N>,
    pub len: usize,
}

impl<const N: usize> Stretch<N> {
    #[inline]
    pub fn number(&self, index: usize) -> isize {
        self.start.line + index as isize * self.strides.line
    }
}

/// Cuts some positions into runs along the finest axis.
#[inline(always)]
pub(super) fn runs<const N: usize>(
    axes: &Axes<N>,
    origin: Offsets<N>,
    mut positions: Range<usize>,
) -> impl Iterator<Item = Stretch<N>> {
    let finest = axes.finest();
    let mut column = if positions.start == 0 { 0 } else { positions.start % finest.extent };
    std::iter::from_fn(move || {
        let len = positions.len().min(finest.extent - column).min(RUN);
        let start = (len > 0).then(|| axes.locate(positions.start, origin))?;
        positions.start += len;
        column = if column + len == finest.extent { 0 } else { column + len };
        Some(Stretch { start, strides: finest.strides, len })
    })
}

/// It takes the function by value, so that what that holds stays in registers.
#[inline(always)]
pub(super) fn each<S: Copy, const N: usize>(
    inputs: [&[S]; N],
    outputs: &mut [S],
    function: impl Fn(usize, [S; N]) -> S,
) {
    assert!(inputs.iter().all(|input| input.len() >= outputs.len()));
    for (i, output) in outputs.iter_mut().enumerate() {
        // SAFETY: just checked. A check in the loop would leave its last turns out of the vectors.
        *output = function(
            i,
            from_fn(
                #[inline(always)]
                |input| unsafe { *inputs[input].get_unchecked(i) },
            ),
        );
    }
}

/// As [`each`], for two terms that are stored or, with `ADDS`, added.
#[inline(always)]
fn each_pair<S: Elementary, const N: usize, const ADDS: bool>(
    inputs: [&[S]; N],
    [firsts, seconds]: [&mut [S]; 2],
    function: impl Fn(usize, [S; N]) -> [S; 2],
) {
    assert!(inputs.iter().all(|input| input.len() >= firsts.len()));
    for (i, (first, second)) in firsts.iter_mut().zip(seconds).enumerate() {
        // SAFETY: just checked.
        let terms = function(
            i,
            from_fn(
                #[inline(always)]
                |input| unsafe { *inputs[input].get_unchecked(i) },
            ),
        );
        [*first, *second] = if ADDS { [*first + terms[0], *second + terms[1]] } else { terms };
    }
}

#[inline(always)]
fn raise<S: Elementary>(largest: &mut [S], values: &[S]) {
    largest
        .iter_mut()
        .zip(values)
        .for_each(|(top, &value)| *top = select_unpredictable(value > *top, value, *top));
}

/// An output, from the inputs as they lie in memory.
#[inline(always)]
fn mapped<S: Elementary, const N: usize, F: LineFunction<S, N>>(
    function: F,
    constants: [S; 4],
    mut values: [S; N],
) -> S {
    if F::MAPS_EXPONENTIALS {
        values[0] = (values[0] - constants[0]).decay();
    }
    function.map(constants, values)
}

/// One thread's staging memory. Its methods need what [`run_lines`](super::cpu::run_lines) does.
pub(super) struct Worker<'a, S, const N: usize> {
    space: &'a Space<N>,
    inputs: [Staging<S>; N],
    output: Staging<S>,
    /// Terms to be summed, or a value for each of the lines that lie side by side.
    spare: [Staging<S>; 4],
}

impl<'a, S: Elementary, const N: usize> Worker<'a, S, N> {
    pub fn new(space: &'a Space<N>) -> Self {
        let staging = Staging::default();
        Self { space, inputs: [staging; N], output: staging, spare: [staging; 4] }
    }

    #[inline(always)]
    unsafe fn read<'s>(
        space: &Space<N>,
        staging: &'s mut [Staging<S>; N],
        at: Stretch<N>,
    ) -> [&'s [S]; N] {
        let mut values: [&[S]; N] = [&[]; N];
        for (i, staging) in staging.iter_mut().enumerate() {
            let first = space.at(space.inputs[i], at.start.inputs[i]);
            let run =
                Run { element: space.element, first, stride: at.strides.inputs[i], len: at.len };
            let is_in_place = Some(space.inputs[i]) == space.output;
            // SAFETY: the caller's promise.
            values[i] = unsafe { if is_in_place { run.copy(staging) } else { run.read(staging) } };
        }
        values
    }

    #[inline(always)]
    unsafe fn write(
        space: &Space<N>,
        staging: &mut Staging<S>,
        at: Stretch<N>,
        fill: impl FnOnce(&mut [S]),
    ) {
        let Some(first) = space.output.map(|output| space.at(output, at.start.output)) else {
            return;
        };
        // SAFETY: the caller's promise.
        unsafe {
            Run { element: space.element, first, stride: at.strides.output, len: at.len }
                .write(staging, fill)
        };
    }

    #[inline(always)]
    pub unsafe fn map(&mut self, at: Stretch<N>, function: impl FnOnce([&[S]; N], &mut [S])) {
        // SAFETY: the caller's promise.
        unsafe {
            let inputs = Self::read(self.space, &mut self.inputs, at);
            Self::write(
                self.space,
                &mut self.output,
                at,
                #[inline(always)]
                |outputs| function(inputs, outputs),
            );
        }
    }

    #[inline(always)]
    pub unsafe fn map_along(
        &mut self,
        function: impl LineFunction<S, N>,
        line: Offsets<N>,
        positions: Range<usize>,
        total: Total<S>,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            let constants = function.constants(line.line, total);
            for run in runs(&self.space.along, line, positions) {
                self.map(
                    run,
                    #[inline(always)]
                    move |inputs, outputs| {
                        each(
                            inputs,
                            outputs,
                            #[inline(always)]
                            move |_, values| mapped(function, constants, values),
                        )
                    },
                );
            }
        }
    }

    #[inline(always)]
    pub unsafe fn map_across(
        &mut self,
        function: impl LineFunction<S, N>,
        lines: Stretch<N>,
        copies: usize,
        positions: Range<usize>,
        totals: &[Total<S>],
    ) {
        let (space, len) = (self.space, lines.len * copies);
        // SAFETY: the caller's promise, and each row of constants has `len`.
        unsafe {
            for (i, &total) in totals[..lines.len].iter().enumerate() {
                let constants = function.constants(lines.number(i), total);
                self.spare.iter_mut().zip(constants).for_each(|(row, value)| row.0[i] = value);
            }
            for (row, copy) in (0..4).flat_map(|row| (1..copies).map(move |copy| (row, copy))) {
                self.spare[row].0.copy_within(..lines.len, copy * lines.len);
            }
            let constants = self.spare.each_ref().map(|row| &row.0[..len]);
            for position in positions {
                let at = Stretch { start: space.along.locate(position, lines.start), len, ..lines };
                let inputs = Self::read(space, &mut self.inputs, at);
                Self::write(
                    space,
                    &mut self.output,
                    at,
                    #[inline(always)]
                    move |outputs| {
                        each(
                            inputs,
                            outputs,
                            #[inline(always)]
                            move |i, values| {
                                mapped(
                                    function,
                                    from_fn(
                                        #[inline(always)]
                                        |row| *constants[row].get_unchecked(i),
                                    ),
                                    values,
                                )
                            },
                        )
                    },
                );
            }
        }
    }

    /// Whether the output can hold exponentials as they are, between two passes.
    pub fn keeps_exponentials(&self) -> bool {
        self.space.element == S::TYPE && self.space.near_and_far()[0].finest().strides.output == 1
    }

    /// Reduces and maps a whole line, with one exponential for each element.
    #[inline(always)]
    pub unsafe fn map_exponentials_along(
        &mut self,
        simd: impl Simd,
        function: impl LineFunction<S, N>,
        line: Offsets<N>,
        count: usize,
    ) {
        let (space, mut pivot, mut total) = (self.space, -S::INFINITY, S::ZERO);
        // SAFETY: the caller's promise.
        unsafe {
            for run in runs(&space.along, line, 0..count) {
                pivot = pivot.at_least(largest(simd, Self::read(space, &mut self.inputs, run)[0]));
            }
            for run in runs(&space.along, line, 0..count) {
                let (x, kept) =
                    (Self::read(space, &mut self.inputs, run)[0], Self::kept(space, run));
                each(
                    [x],
                    kept,
                    #[inline(always)]
                    move |_, [x]| (x - pivot).decay(),
                );
                total += sum(simd, kept);
            }
            let total = Total { count, pivot, sums: [total, S::ZERO] };
            function.publish(line.line, total);
            let constants = function.constants(line.line, total);
            for run in runs(&space.along, line, 0..count) {
                for value in Self::kept(space, run) {
                    *value = function.map(constants, [*value; N]);
                }
            }
        }
    }

    /// The same for short lines that lie side by side.
    #[inline(always)]
    pub unsafe fn map_exponentials_across(
        &mut self,
        function: impl LineFunction<S, N>,
        lines: Stretch<N>,
        count: usize,
    ) {
        let space = self.space;
        let rows = || {
            (0..count).map(|position| Stretch {
                start: space.along.locate(position, lines.start),
                ..lines
            })
        };
        let [pivots, sums, thirds, fourths] =
            self.spare.each_mut().map(|row| &mut row.0[..lines.len]);
        pivots.fill(-S::INFINITY);
        sums.fill(S::ZERO);
        // SAFETY: the caller's promise.
        unsafe {
            for row in rows() {
                raise(pivots, Self::read(space, &mut self.inputs, row)[0]);
            }
            for row in rows() {
                let (x, kept) =
                    (Self::read(space, &mut self.inputs, row)[0], Self::kept(space, row));
                each(
                    [x, pivots],
                    kept,
                    #[inline(always)]
                    |_, [x, pivot]| (x - pivot).decay(),
                );
                sums.iter_mut().zip(kept).for_each(|(sum, term)| *sum += *term);
            }
            for i in 0..lines.len {
                let total = Total { count, pivot: pivots[i], sums: [sums[i], S::ZERO] };
                function.publish(lines.number(i), total);
                [pivots[i], sums[i], thirds[i], fourths[i]] =
                    function.constants(lines.number(i), total);
            }
            for row in rows() {
                for (i, value) in Self::kept(space, row)[..lines.len].iter_mut().enumerate() {
                    *value = function.map([pivots[i], sums[i], thirds[i], fourths[i]], [*value; N]);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn kept<'s>(space: &Space<N>, at: Stretch<N>) -> &'s mut [S] {
        let Some(output) = space.output else { return &mut [] };
        // SAFETY: the caller's promise, and that the output keeps exponentials.
        unsafe {
            std::slice::from_raw_parts_mut(space.at(output, at.start.output).as_ptr(), at.len)
        }
    }

    #[inline(always)]
    pub unsafe fn reduce_along<F: LineFunction<S, N>>(
        &mut self,
        simd: impl Simd,
        function: F,
        line: Offsets<N>,
        positions: Range<usize>,
    ) -> Total<S> {
        let Some(reduction) = (const { F::DEVICE.job.reduction() }) else { return Total::EMPTY };
        // SAFETY: the caller's promise.
        let (centre, mut total) = (unsafe { function.centre(line.line) }, Total::EMPTY);
        for run in runs(&self.space.along, line, positions) {
            // SAFETY: the caller's promise.
            let (inputs, count) =
                (unsafe { Self::read(self.space, &mut self.inputs, run) }, run.len);
            let [firsts, seconds, ..] = &mut self.spare;
            let (x, firsts, seconds) = (inputs[0], &mut firsts.0[..count], &mut seconds.0[..count]);
            let (pivot, sums) = match reduction {
                Reduction::Sum => (centre, [sum(simd, x), S::ZERO]),
                Reduction::OneSum => {
                    each(
                        inputs,
                        firsts,
                        #[inline(always)]
                        move |_, values| function.terms(centre, values)[0],
                    );
                    (centre, [sum(simd, firsts), S::ZERO])
                }
                Reduction::TwoSums => {
                    each_pair::<S, N, false>(
                        inputs,
                        [firsts, seconds],
                        #[inline(always)]
                        move |_, values| function.terms(centre, values),
                    );
                    (centre, [sum(simd, firsts), sum(simd, seconds)])
                }
                Reduction::Moments => {
                    let near = x[0];
                    each([x], firsts, move |_, [x]| x - near);
                    let mean = near + sum(simd, firsts) / S::of(count as f64);
                    each([x], firsts, move |_, [x]| (x - mean) * (x - mean));
                    (mean, [sum(simd, firsts), S::ZERO])
                }
                Reduction::Exponentials => {
                    let top = largest(simd, x);
                    each(
                        [x],
                        firsts,
                        #[inline(always)]
                        move |_, [x]| (x - finite_base(top)).decay(),
                    );
                    (top, [sum(simd, firsts), S::ZERO])
                }
            };
            total = total.merged(Total { count, pivot, sums }, reduction);
        }
        total
    }

    #[inline(always)]
    pub unsafe fn reduce_across<F: LineFunction<S, N>>(
        &mut self,
        function: F,
        lines: Stretch<N>,
        copies: usize,
        mut positions: Range<usize>,
        totals: &mut [Total<S>],
    ) {
        let Some(reduction) = (const { F::DEVICE.job.reduction() }) else { return };
        let (space, len, mut depth) = (self.space, lines.len * copies, DEPTHS[0]);
        let row =
            |position| Stretch { start: space.along.locate(position, lines.start), len, ..lines };
        let [pivots, firsts, seconds, _] = self.spare.each_mut().map(|row| &mut row.0[..len]);
        totals[..len].fill(Total::EMPTY);
        // SAFETY: the caller's promise, and there are `len` pivots.
        unsafe {
            match reduction {
                Reduction::Moments if !positions.is_empty() => pivots
                    .copy_from_slice(Self::read(space, &mut self.inputs, row(positions.start))[0]),
                Reduction::Exponentials => pivots.fill(-S::INFINITY),
                _ => pivots
                    .iter_mut()
                    .zip((0..lines.len).cycle())
                    .for_each(|(pivot, i)| *pivot = function.centre(lines.number(i))),
            }
            while !positions.is_empty() {
                let rows = positions.start..positions.end.min(positions.start + depth);
                for position in rows.clone().filter(|_| reduction == Reduction::Exponentials) {
                    raise(pivots, Self::read(space, &mut self.inputs, row(position))[0]);
                }
                firsts.fill(S::ZERO);
                seconds.fill(S::ZERO);
                for position in rows.clone() {
                    let (inputs, pivots) =
                        (Self::read(space, &mut self.inputs, row(position)), &*pivots);
                    each_pair::<S, N, true>(
                        inputs,
                        [firsts, seconds],
                        #[inline(always)]
                        move |i, values| {
                            let (x, pivot) = (values[0], *pivots.get_unchecked(i));
                            match reduction {
                                Reduction::Sum => [x, S::ZERO],
                                Reduction::OneSum | Reduction::TwoSums => {
                                    function.terms(pivot, values)
                                }
                                Reduction::Moments => [x - pivot, (x - pivot) * (x - pivot)],
                                Reduction::Exponentials => {
                                    [(x - finite_base(pivot)).decay(), S::ZERO]
                                }
                            }
                        },
                    );
                }
                for (i, total) in totals[..len].iter_mut().enumerate() {
                    let mut added = Total {
                        count: rows.len(),
                        pivot: pivots[i],
                        sums: [firsts[i], seconds[i]],
                    };
                    if reduction == Reduction::Moments {
                        let drift = firsts[i] * S::of(1.0 / rows.len() as f64);
                        added.pivot += drift;
                        added.sums[0] = (seconds[i] - firsts[i] * drift).at_least(S::ZERO);
                    }
                    *total = total.merged(added, reduction);
                    pivots[i] = total.pivot;
                }
                (positions.start, depth) = (rows.end, DEPTHS[1]);
            }
        }
        for i in (lines.len..len).rev() {
            totals[i - lines.len] = totals[i - lines.len].merged(totals[i], reduction);
        }
    }
}
