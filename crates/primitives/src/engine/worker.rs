//! What one of the CPU's threads does to runs of lines.

use std::array::from_fn;
use std::ops::Range;

use super::space::{Axes, Offsets, Space};
use super::total::finite_base;
use super::{LineFunction, RUN, Reduction, Run, Staging, Total, vectorised};
use crate::Elementary;

/// The elements of lines that lie side by side which are reduced before their totals are touched.
const DEPTH: usize = 32;
/// Independent sums, enough for any processor's vectors.
const LANES: usize = 16;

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

#[inline(always)]
pub(super) fn each<S: Copy, const N: usize, R>(
    inputs: [&[S]; N],
    outputs: &mut [R],
    function: impl Fn(usize, [S; N]) -> R,
) {
    let inputs: [&[S]; N] = from_fn(
        #[inline(always)]
        |input| &inputs[input][..outputs.len()],
    );
    for (i, output) in outputs.iter_mut().enumerate() {
        *output = function(
            i,
            from_fn(
                #[inline(always)]
                |input| inputs[input][i],
            ),
        );
    }
}

/// Folds values in several lanes at once, and then the lanes in pairs.
#[inline(always)]
fn fold<S: Copy>(values: &[S], neutral: S, term: impl Fn(S) -> S, merge: impl Fn(S, S) -> S) -> S {
    let (mut lanes, (whole, rest)) = ([neutral; LANES], values.as_chunks::<LANES>());
    for chunk in whole {
        for (lane, &value) in lanes.iter_mut().zip(chunk) {
            *lane = merge(*lane, term(value));
        }
    }
    // Were the compiler to see the last steps, it would shape the loop's vectors after them.
    let mut lanes = std::hint::black_box(lanes);
    for width in [8, 4, 2, 1] {
        for lane in 0..width {
            lanes[lane] = merge(lanes[lane], lanes[lane + width]);
        }
    }
    merge(lanes[0], rest.iter().fold(neutral, |total, &value| merge(total, term(value))))
}

#[inline(always)]
fn sum<S: Elementary>(values: &[S], term: impl Fn(S) -> S) -> S {
    fold(values, S::ZERO, term, |a, b| a + b)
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

    pub unsafe fn map_lines<F: LineFunction<S, N>>(
        &mut self,
        &function: &F,
        lines: Stretch<N>,
        positions: Range<usize>,
        totals: &[Total<S>],
    ) {
        let space = self.space;
        // SAFETY: the caller's promise.
        vectorised(
            #[inline(always)]
            || unsafe {
                if !space.is_across {
                    let constants = function.constants(lines.number(0), totals[0]);
                    for run in runs(&space.along, lines.start, positions) {
                        self.map(
                            run,
                            #[inline(always)]
                            |inputs, outputs| {
                                each(
                                    inputs,
                                    outputs,
                                    #[inline(always)]
                                    |_, values| function.map(constants, values),
                                )
                            },
                        );
                    }
                    return;
                }
                for (i, &total) in totals[..lines.len].iter().enumerate() {
                    let constants = function.constants(lines.number(i), total);
                    self.spare.iter_mut().zip(constants).for_each(|(row, value)| row.0[i] = value);
                }
                let [a, b, c, d] = self.spare.each_ref().map(|row| &row.0[..lines.len]);
                for position in positions {
                    let at = Stretch { start: space.along.locate(position, lines.start), ..lines };
                    let inputs = Self::read(space, &mut self.inputs, at);
                    Self::write(
                        space,
                        &mut self.output,
                        at,
                        #[inline(always)]
                        |outputs| {
                            let outputs = &mut outputs[..lines.len];
                            each(
                                inputs,
                                outputs,
                                #[inline(always)]
                                |i, values| function.map([a[i], b[i], c[i], d[i]], values),
                            )
                        },
                    );
                }
            },
        );
    }

    pub unsafe fn reduce<F: LineFunction<S, N>>(
        &mut self,
        &function: &F,
        lines: Stretch<N>,
        positions: Range<usize>,
        totals: &mut [Total<S>],
    ) {
        totals.fill(Total::EMPTY);
        // SAFETY: the caller's promise.
        vectorised(
            #[inline(always)]
            || unsafe {
                let Some(reduction) = (const { F::DEVICE.job.reduction() }) else { return };
                if self.space.is_across {
                    for first in positions.clone().step_by(DEPTH) {
                        self.add_rows(
                            function,
                            reduction,
                            lines,
                            first..positions.end.min(first + DEPTH),
                            totals,
                        );
                    }
                    return;
                }
                let centre = function.centre(lines.number(0));
                for run in runs(&self.space.along, lines.start, positions) {
                    totals[0] = totals[0]
                        .merged(self.total_of(function, reduction, centre, run), reduction);
                }
            },
        );
    }

    #[inline(always)]
    unsafe fn total_of(
        &mut self,
        function: impl LineFunction<S, N>,
        reduction: Reduction,
        centre: S,
        run: Stretch<N>,
    ) -> Total<S> {
        // SAFETY: the caller's promise.
        let (inputs, count) = (unsafe { Self::read(self.space, &mut self.inputs, run) }, run.len);
        let (x, terms) = (inputs[0], &mut self.spare[0].0[..count]);
        let (pivot, sums) = match reduction {
            Reduction::TwoSums => {
                each(
                    inputs,
                    terms,
                    #[inline(always)]
                    |_, values| function.terms(centre, values)[0],
                );
                let first = sum(terms, |term| term);
                each(
                    inputs,
                    terms,
                    #[inline(always)]
                    |_, values| function.terms(centre, values)[1],
                );
                (centre, [first, sum(terms, |term| term)])
            }
            Reduction::Moments => {
                let near = x[0];
                let mean = near + sum(x, |x| x - near) / S::of(count as f64);
                (mean, [sum(x, |x| (x - mean) * (x - mean)), S::ZERO])
            }
            Reduction::Exponentials => {
                let largest = fold(x, -S::INFINITY, |x| x, S::at_least);
                each(
                    [x],
                    terms,
                    #[inline(always)]
                    |_, [x]| (x - finite_base(largest)).exp(),
                );
                (largest, [sum(terms, |term| term), S::ZERO])
            }
        };
        Total { count, pivot, sums }
    }

    /// Takes a few positions of lines that lie side by side into their totals.
    #[inline(always)]
    unsafe fn add_rows(
        &mut self,
        function: impl LineFunction<S, N>,
        reduction: Reduction,
        lines: Stretch<N>,
        positions: Range<usize>,
        totals: &mut [Total<S>],
    ) {
        let (space, count, len) = (self.space, positions.len(), lines.len);
        let [pivots, firsts, seconds, _] = self.spare.each_mut().map(|row| &mut row.0[..len]);
        let row = |position| Stretch { start: space.along.locate(position, lines.start), ..lines };
        firsts.fill(S::ZERO);
        seconds.fill(S::ZERO);
        // SAFETY: the caller's promise.
        unsafe {
            match reduction {
                Reduction::TwoSums => {
                    (0..len).for_each(|i| pivots[i] = function.centre(lines.number(i)))
                }
                // Sums about a value near the mean do not cancel.
                Reduction::Moments => pivots
                    .copy_from_slice(Self::read(space, &mut self.inputs, row(positions.start))[0]),
                Reduction::Exponentials => {
                    pivots.fill(-S::INFINITY);
                    for position in positions.clone() {
                        let x = Self::read(space, &mut self.inputs, row(position))[0];
                        pivots.iter_mut().zip(x).for_each(|(pivot, &x)| *pivot = pivot.at_least(x));
                    }
                }
            }
            for position in positions {
                let inputs = Self::read(space, &mut self.inputs, row(position));
                let inputs: [&[S]; N] = from_fn(
                    #[inline(always)]
                    |input| &inputs[input][..len],
                );
                for i in 0..len {
                    let (values, pivot) = (
                        from_fn(
                            #[inline(always)]
                            |input| inputs[input][i],
                        ),
                        pivots[i],
                    );
                    let x: S = inputs[0][i];
                    let [first, second] = match reduction {
                        Reduction::TwoSums => function.terms(pivot, values),
                        Reduction::Moments => [x - pivot, (x - pivot) * (x - pivot)],
                        Reduction::Exponentials => [(x - finite_base(pivot)).exp(), S::ZERO],
                    };
                    firsts[i] += first;
                    seconds[i] += second;
                }
            }
        }
        for (i, total) in totals[..len].iter_mut().enumerate() {
            let mut added = Total { count, pivot: pivots[i], sums: [firsts[i], seconds[i]] };
            if reduction == Reduction::Moments {
                let drift = firsts[i] / S::of(count as f64);
                added.pivot += drift;
                added.sums[0] = (seconds[i] - firsts[i] * drift).at_least(S::ZERO);
            }
            *total = total.merged(added, reduction);
        }
    }
}
