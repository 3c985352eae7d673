//! Pooling on the CPU, one run of the target at a time: its channels, or the columns of a row.

use std::ops::Range;

use wavelane_primitives::{Elementary, RUN, Staging, vectorised};

use super::{Job, Kind, NOWHERE, Pass};
use crate::layers::image::{CHANNELS, COLUMNS, Image, Index};
use crate::layers::sums::Sums;

/// A shorter run does not fill a vector.
const LEAST_RUN: usize = 8;
/// A gradient's rows take their terms in bunches, one for each tap.
const MOST_TAPS_ALONG_ROWS: usize = 64;

/// # Safety
/// The job has been checked, and its tensors are the host's. `S` is their compute type.
pub(super) unsafe fn run<S: Elementary>(job: &Job) {
    let (target, across) = (&job.target, job.axes[2]);
    let most_taps = if job.pass == Pass::Forward { across.pixels } else { MOST_TAPS_ALONG_ROWS };
    let [own, other] =
        if target.is_channels_last() { [CHANNELS, COLUMNS] } else { [COLUMNS, CHANNELS] };
    let is_own_best = target.shape[own] >= LEAST_RUN.min(target.shape[other]);
    let axis = if across.taps > most_taps {
        CHANNELS
    } else if is_own_best {
        own
    } else {
        other
    };
    let has_weights = job.kind != Kind::Max;
    let weights = (0..across.windows).take_while(|_| has_weights && axis == COLUMNS);
    let weights =
        Vec::from_iter(weights.map(|window| reciprocal(across.divisor(job.kind, window))));
    target.share_runs(axis, job.terms(), &|runs| {
        let mut worker = Worker {
            job,
            axis,
            weights: &weights,
            staging: Staging::<S>::default(),
            places: [0; RUN],
            sums: Sums::new(),
        };
        vectorised(
            #[inline(always)]
            || {
                for (first, len) in runs {
                    // SAFETY: the caller's promise, and each run is visited once.
                    unsafe {
                        match (job.pass, job.kind) {
                            (Pass::Forward, Kind::Max) => worker.maximum(first, len),
                            (Pass::Forward, _) => worker.average(first, len),
                            (Pass::Backward, _) => worker.gradient(first, len),
                        }
                    }
                }
            },
        );
    });
}

#[inline(always)]
fn reciprocal<S: Elementary>(count: usize) -> S {
    S::ONE / S::of(count.max(1) as f64)
}

struct Worker<'a, S> {
    job: &'a Job,
    /// The one that runs lie along.
    axis: usize,
    /// Along rows, each window's share of an average.
    weights: &'a [S],
    staging: Staging<S>,
    places: [u32; RUN],
    sums: Sums<S>,
}

impl Job {
    #[inline(always)]
    fn flat_index(&self, [.., z, y, x]: Index) -> u32 {
        ((z * self.axes[1].pixels + y) * self.axes[2].pixels + x) as u32
    }

    /// The share of each tap in a window's average, as far as these axes go.
    #[inline(always)]
    fn weight<S: Elementary>(&self, window: Index, axes: usize) -> S {
        reciprocal((0..axes).fold(1, |count, i| {
            self.axes[i].divisor(self.kind, window[2 + i]).saturating_mul(count)
        }))
    }

    /// For each tap in order, passes the part of a run of windows that has it, and their first pixel.
    #[inline(always)]
    fn each_tap(
        &self,
        axis: usize,
        first: Index,
        len: usize,
        mut visit: impl FnMut(Range<usize>, Index),
    ) {
        let ([deep, down, across], [image, channel, z, y, x]) = (&self.axes, first);
        for z in deep.taps_of(z).map(|tap| deep.pixel(z, tap)) {
            for y in down.taps_of(y).map(|tap| down.pixel(y, tap)) {
                for tap in if axis == CHANNELS { across.taps_of(x) } else { 0..across.taps } {
                    let (part, window) = if axis == CHANNELS {
                        (0..len, x)
                    } else {
                        let windows = across.windows_at(tap, 0..across.pixels);
                        let start = windows.start.max(x);
                        (start - x..windows.end.clamp(x, x + len) - x, start)
                    };
                    if !part.is_empty() {
                        visit(part, [image, channel, z, y, across.pixel(window, tap)]);
                    }
                }
            }
        }
    }
}

impl<S: Elementary> Worker<'_, S> {
    /// The distance between the pixels of a run's neighbouring windows.
    #[inline(always)]
    fn step(&self) -> usize {
        if self.axis == CHANNELS { 1 } else { self.job.axes[2].stride.get() }
    }

    #[inline(always)]
    unsafe fn maximum(&mut self, first: Index, len: usize) {
        let (job, axis, step) = (self.job, self.axis, self.step());
        let index_step = if axis == CHANNELS { 0 } else { step as u32 };
        self.sums.restart(len);
        let (largest, places) = (self.sums.totals(), &mut self.places[..len]);
        largest.fill(-S::INFINITY);
        places.fill(NOWHERE);
        job.each_tap(
            axis,
            first,
            len,
            #[inline(always)]
            |part, pixel| {
                // SAFETY: the pixels are the source's.
                let values = unsafe {
                    job.source.run(pixel, axis, step, part.len()).read(&mut self.staging)
                };
                let wins = |value: S, best: S| (value > best) | (value.is_nan() & !best.is_nan());
                let candidates = largest[part.clone()].iter_mut().zip(values);
                if job.indices.is_none() {
                    return candidates.for_each(|(best, &value)| {
                        *best = if wins(value, *best) { value } else { *best }
                    });
                }
                let mut index = job.flat_index(pixel);
                for ((best, &value), place) in candidates.zip(&mut places[part]) {
                    let wins = wins(value, *best) | (*place == NOWHERE);
                    (*best, *place) = if wins { (value, index) } else { (*best, *place) };
                    index = index.wrapping_add(index_step);
                }
            },
        );
        // SAFETY: the run is the target's, and the indices have its shape.
        unsafe {
            job.target.run(first, axis, 1, len).store(largest);
            if let Some(indices) = &job.indices {
                let (first, stride) =
                    (indices.address(first).as_ptr::<u32>(), indices.grid.strides[axis]);
                places
                    .iter()
                    .enumerate()
                    .for_each(|(i, &place)| *first.offset(i as isize * stride) = place);
            }
        }
    }

    #[inline(always)]
    unsafe fn average(&mut self, first: Index, len: usize) {
        let (job, axis, step) = (self.job, self.axis, self.step());
        self.sums.restart(len);
        job.each_tap(
            axis,
            first,
            len,
            #[inline(always)]
            |part, pixel| {
                // SAFETY: the pixels are the source's.
                let values = unsafe {
                    job.source.run(pixel, axis, step, part.len()).read(&mut self.staging)
                };
                self.sums.for_terms(1)[part]
                    .iter_mut()
                    .zip(values)
                    .for_each(|(sum, &value)| *sum += value);
            },
        );
        let totals = self.sums.totals();
        if axis == CHANNELS {
            let weight = job.weight(first, 3);
            totals.iter_mut().for_each(|total| *total = *total * weight);
        } else {
            let (weight, own): (S, _) = (job.weight(first, 2), &self.weights[first[COLUMNS]..]);
            totals.iter_mut().zip(own).for_each(|(total, &own)| *total = *total * (weight * own));
        }
        // SAFETY: the run is the target's.
        unsafe { job.target.run(first, axis, 1, len).store(totals) };
    }

    #[inline(always)]
    unsafe fn gradient(&mut self, first: Index, len: usize) {
        let (job, [image, channel, z, y, x]) = (self.job, first);
        let over = |axis: usize, pixel: usize| {
            let axis = &job.axes[axis];
            axis.windows_over(pixel..pixel + 1).filter(move |&window| axis.touches(window, pixel))
        };
        self.sums.restart(len);
        // SAFETY: the windows are the source's, and the run is the target's.
        unsafe {
            for z in over(0, z) {
                for y in over(1, y) {
                    if self.axis == COLUMNS {
                        self.add_row([image, channel, z, y, 0], first, len);
                        continue;
                    }
                    for x in over(2, x) {
                        self.add_window([image, channel, z, y, x], first, len);
                    }
                }
            }
            job.target.run(first, self.axis, 1, len).store(self.sums.totals());
        }
    }

    /// Adds the gradient of one window to the channels of a pixel.
    #[inline(always)]
    unsafe fn add_window(&mut self, window: Index, pixel: Index, len: usize) {
        let job = self.job;
        // SAFETY: the caller's promise.
        let values = unsafe { job.source.run(window, CHANNELS, 1, len).read(&mut self.staging) };
        let terms = self.sums.for_terms(1).iter_mut().zip(values);
        let Some(indices) = &job.indices else {
            let weight: S = job.weight(window, 3);
            return terms.for_each(|(sum, &value)| *sum += weight * value);
        };
        // SAFETY: the indices have the source's shape.
        let winners = unsafe { read_indices(indices, window, CHANNELS, &mut self.places[..len]) };
        let own = job.flat_index(pixel);
        terms.zip(winners).for_each(|((sum, &value), &winner)| {
            *sum += if winner == own { value } else { S::ZERO }
        });
    }

    /// Adds the gradients of a row of windows to a run of pixels.
    #[inline(always)]
    unsafe fn add_row(&mut self, mut row: Index, first: Index, len: usize) {
        let (job, across) = (self.job, &self.job.axes[2]);
        let pixels = first[COLUMNS]..first[COLUMNS] + len;
        let (windows, sums) =
            (across.windows_over(pixels.clone()), self.sums.for_terms(across.taps));
        for start in windows.clone().step_by(RUN) {
            let count = RUN.min(windows.end - start);
            row[COLUMNS] = start;
            // SAFETY: the caller's promise.
            let values = unsafe { job.source.run(row, COLUMNS, 1, count).read(&mut self.staging) };
            if let Some(indices) = &job.indices {
                // SAFETY: the indices have the source's shape.
                let winners =
                    unsafe { read_indices(indices, row, COLUMNS, &mut self.places[..count]) };
                let origin = job.flat_index(first);
                for (&value, &winner) in values.iter().zip(winners) {
                    sums[(winner.wrapping_sub(origin) as usize).min(len)] += value;
                }
                continue;
            }
            let weight: S = job.weight(row, 2);
            for tap in 0..across.taps {
                let own = across.windows_at(tap, pixels.clone());
                for window in own.start.max(start)..own.end.min(start + count) {
                    sums[across.pixel(window, tap) - pixels.start] +=
                        weight * self.weights[window] * values[window - start];
                }
            }
        }
    }
}

/// A run of indices, in place or else in `staging`, whose length it has.
#[inline(always)]
unsafe fn read_indices<'a>(
    indices: &Image,
    first: Index,
    axis: usize,
    staging: &'a mut [u32],
) -> &'a [u32] {
    let (first, stride) = (indices.address(first).as_ptr::<u32>(), indices.grid.strides[axis]);
    // SAFETY: the caller's promise.
    unsafe {
        if stride == 1 {
            return std::slice::from_raw_parts(first, staging.len());
        }
        staging
            .iter_mut()
            .enumerate()
            .for_each(|(i, index)| *index = *first.offset(i as isize * stride));
    }
    staging
}
