//! Pooling on the CPU, one run of the target at a time: its channels, or the columns of a row.

use std::array::from_fn;
use std::hint::select_unpredictable;
use std::ops::Range;

use wavelane_hal::threads;
use wavelane_primitives::{Elementary, RUN, Staging, vectorised};

use super::{Job, Kind, NOWHERE, Pass};
use crate::layers::image::{CHANNELS, COLUMNS, Image, Index};
use crate::layers::sums::Sums;

/// A shorter run does not fill a vector.
const LEAST_RUN: usize = 8;
/// The taps and the channels that are pooled in registers.
const SMALL_WINDOW: usize = 16;
const BLOCK: usize = 16;
/// A gradient's rows take their terms in bunches, one for each tap.
const MOST_TAPS_ALONG_ROWS: usize = 64;

/// # Safety
/// The job has been checked, and its tensors are the host's. `S` is their compute type.
pub(super) unsafe fn run<S: Elementary>(job: &Job) {
    let (target, across) = (&job.target, job.axes[2]);
    if let Some(indices) =
        job.indices.filter(|_| job.pass == Pass::Backward && job.has_small_planes())
    {
        // SAFETY: the caller's promise.
        return unsafe { scatter_planes::<S>(job, &indices) };
    }
    let most_taps = if job.pass == Pass::Forward { across.pixels } else { MOST_TAPS_ALONG_ROWS };
    let [own, other] =
        if target.is_channels_last() { [CHANNELS, COLUMNS] } else { [COLUMNS, CHANNELS] };
    let is_own_best = target.shape[own] >= LEAST_RUN.min(target.shape[other]);
    let axis = if across.taps > most_taps || (job.pass == Pass::Backward && job.kind == Kind::Max) {
        CHANNELS
    } else if is_own_best {
        own
    } else {
        other
    };
    let is_direct =
        axis == CHANNELS && job.source.grid.strides[CHANNELS] == 1 && job.source.element == S::TYPE;
    let fits_registers = is_direct && job.terms() <= SMALL_WINDOW;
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
            shares: Staging::default(),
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
                            (Pass::Forward, _) if fits_registers && len.is_multiple_of(BLOCK) => {
                                worker.small_window(first, len)
                            }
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

/// The gradient of a maximum. Each window adds to its winner, in a copy of one channel of an image.
unsafe fn scatter_planes<S: Elementary>(job: &Job, indices: &Image) {
    let (source, target) = (&job.source, &job.target);
    let (channels, pixels) = (target.shape[CHANNELS], target.shape[2..].iter().product::<usize>());
    let (planes, per_task) = (target.shape[0] * channels, (1usize << 16).div_ceil(pixels));
    threads::for_each(planes.div_ceil(per_task), &|task| {
        let (mut sums, mut staging, mut places) =
            (vec![S::ZERO; pixels], Staging::default(), [0; RUN]);
        for plane in (task * per_task..planes).take(per_task) {
            let plane = [plane / channels, plane % channels];
            sums.fill(S::ZERO);
            // SAFETY: the caller's promise, and each plane is visited once.
            unsafe {
                for (first, len) in source.runs_of_plane(plane) {
                    let values = source.run(first, COLUMNS, 1, len).read::<S>(&mut staging);
                    for (&value, &winner) in
                        values.iter().zip(read_indices(indices, first, COLUMNS, &mut places[..len]))
                    {
                        if let Some(sum) = sums.get_mut(winner as usize) {
                            *sum += value;
                        }
                    }
                }
                for (first, len) in target.runs_of_plane(plane) {
                    target
                        .run(first, COLUMNS, 1, len)
                        .store(&sums[job.flat_index(first) as usize..][..len]);
                }
            }
        }
    });
}

/// NaN wins, and the earlier wins a tie.
#[inline(always)]
fn wins<S: Elementary>(value: S, best: S) -> bool {
    (value > best) | (value.is_nan() & !best.is_nan())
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
    shares: Staging<S>,
    places: [u32; RUN],
    sums: Sums<S>,
}

impl Job {
    /// Whether a channel of the target lies together, fits in a cache, and has short sums.
    fn has_small_planes(&self) -> bool {
        let pixels = self.target.shape[2..].iter().product::<usize>();
        !self.target.is_channels_last() && pixels <= 1 << 22 && self.terms() <= MOST_TAPS_ALONG_ROWS
    }

    #[inline(always)]
    fn flat_index(&self, [.., z, y, x]: Index) -> u32 {
        ((z * self.axes[1].pixels + y) * self.axes[2].pixels + x) as u32
    }

    /// Writes a run of the target, and of the indices if there are any.
    #[inline(always)]
    unsafe fn store<S: Elementary>(&self, first: Index, axis: usize, values: &[S], places: &[u32]) {
        // SAFETY: the run is the target's, and the indices have its shape.
        unsafe {
            self.target.run(first, axis, 1, values.len()).store(values);
            let Some(indices) = &self.indices else { return };
            let (first, stride) =
                (indices.address(first).as_ptr::<u32>(), indices.grid.strides[axis]);
            if stride == 1 {
                return first.copy_from_nonoverlapping(places.as_ptr(), places.len());
            }
            places
                .iter()
                .enumerate()
                .for_each(|(i, &place)| *first.offset(i as isize * stride) = place);
        }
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
                let candidates = largest[part.clone()].iter_mut().zip(values);
                if job.indices.is_none() {
                    return candidates.for_each(|(best, &value)| {
                        *best = select_unpredictable(wins(value, *best), value, *best)
                    });
                }
                let mut index = job.flat_index(pixel);
                for ((best, &value), place) in candidates.zip(&mut places[part]) {
                    let wins = wins(value, *best) | (*place == NOWHERE);
                    *best = select_unpredictable(wins, value, *best);
                    *place = select_unpredictable(wins, index, *place);
                    index = index.wrapping_add(index_step);
                }
            },
        );
        // SAFETY: the caller's promise.
        unsafe { job.store(first, axis, largest, places) };
    }

    /// A run of channels that lie together in their compute type, a block of them at a time.
    #[inline(always)]
    unsafe fn small_window(&mut self, first: Index, len: usize) {
        let (job, mut taps, mut count) =
            (self.job, [(std::ptr::null::<[S; BLOCK]>(), 0); SMALL_WINDOW], 0);
        job.each_tap(
            CHANNELS,
            first,
            len,
            #[inline(always)]
            |_, pixel| {
                taps[count] = (job.source.address(pixel).as_ptr(), job.flat_index(pixel));
                count += 1;
            },
        );
        let (taps, results, places) =
            (&taps[..count], &mut self.staging.0[..len], &mut self.places[..len]);
        let weight: S = if job.kind == Kind::Max { S::ONE } else { job.weight(first, 3) };
        for (block, (results, places)) in results
            .as_chunks_mut::<BLOCK>()
            .0
            .iter_mut()
            .zip(places.as_chunks_mut::<BLOCK>().0)
            .enumerate()
        {
            // SAFETY: the pixels are the source's, and have these channels.
            let read = |pixel: *const [S; BLOCK]| unsafe { pixel.add(block).read() };
            if job.kind != Kind::Max {
                let mut sums = [S::ZERO; BLOCK];
                for &(pixel, _) in taps {
                    sums.iter_mut().zip(read(pixel)).for_each(|(sum, value)| *sum += value);
                }
                *results = from_fn(
                    #[inline(always)]
                    |i| sums[i] * weight,
                );
                continue;
            }
            let (mut largest, mut winners) =
                ([-S::INFINITY; BLOCK], [taps.first().map_or(NOWHERE, |tap| tap.1); BLOCK]);
            for &(pixel, index) in taps {
                let values = read(pixel);
                for i in 0..BLOCK {
                    let wins = wins(values[i], largest[i]);
                    largest[i] = select_unpredictable(wins, values[i], largest[i]);
                    winners[i] = select_unpredictable(wins, index, winners[i]);
                }
            }
            (*results, *places) = (largest, winners);
        }
        // SAFETY: the caller's promise.
        unsafe { job.store(first, CHANNELS, results, places) };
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
        let weight: S = job.weight(first, if axis == CHANNELS { 3 } else { 2 });
        if axis == COLUMNS {
            totals
                .iter_mut()
                .zip(&self.weights[first[COLUMNS]..])
                .for_each(|(total, &own)| *total = *total * own);
        }
        // SAFETY: the run is the target's.
        unsafe {
            job.target.run(first, axis, 1, len).write(
                &mut self.staging,
                #[inline(always)]
                move |means| {
                    means.iter_mut().zip(totals).for_each(|(mean, total)| *mean = *total * weight)
                },
            );
        }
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
            *sum += select_unpredictable(winner == own, value, S::ZERO)
        });
    }

    /// Adds the gradients of a row of averages to a run of pixels.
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
            let (weight, shares): (S, _) = (job.weight(row, 2), &mut self.shares.0[..count]);
            for ((share, &value), &own) in shares.iter_mut().zip(values).zip(&self.weights[start..])
            {
                *share = weight * own * value;
            }
            for tap in 0..across.taps {
                let own = across.windows_at(tap, pixels.clone());
                let own = own.start.max(start)..own.end.min(start + count);
                if own.is_empty() {
                    continue;
                }
                let (sums, shares) = (
                    &mut sums[across.pixel(own.start, tap) - pixels.start..],
                    &shares[own.start - start..own.end - start],
                );
                match across.stride.get() {
                    1 => sums.iter_mut().zip(shares).for_each(|(sum, &share)| *sum += share),
                    stride => {
                        shares.iter().enumerate().for_each(|(i, &share)| sums[i * stride] += share)
                    }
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
