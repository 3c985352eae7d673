//! How the engine shares a call among the CPU's threads. Its tasks do not depend on the number of threads, so neither do
//! its results.

use std::ops::Range;

use wavelane_hal::threads;

use super::space::{Offsets, Space};
use super::worker::{Stretch, Worker, each, runs};
use super::{LineFunction, RUN, Reduction, Total, vectorised};
use crate::Elementary;

/// The elements that are worth a task of their own.
pub(super) const GRAIN: usize = 1 << 15;
/// A longer line is cut into shares of this many elements, whose totals are merged in pairs.
const SHARE: usize = 1 << 16;
/// The same for lines that lie side by side, of which a task takes many.
const SHARE_ABREAST: usize = 1 << 11;
/// Fewer lines side by side are better taken one at a time.
const LEAST_ABREAST: usize = 8;

pub(super) type MapRun<'a, S, const N: usize> = dyn Fn([&[S]; N], &mut [S]) + Sync + 'a;

pub(super) fn map_run<S: Elementary, const N: usize>(
    inputs: [&[S]; N],
    outputs: &mut [S],
    function: &impl Fn([S; N]) -> S,
) {
    vectorised(
        #[inline(always)]
        || {
            each(
                inputs,
                outputs,
                #[inline(always)]
                |_, values| function(values),
            )
        },
    );
}

/// # Safety
/// As for [`Context::map`](crate::Context::map).
pub(super) unsafe fn map<S: Elementary, const N: usize>(
    space: &Space<N>,
    function: &MapRun<'_, S, N>,
) {
    let count = space.along.count();
    threads::for_each(count.div_ceil(GRAIN), &|task| {
        let mut worker = Worker::new(space);
        for run in runs(&space.along, Offsets::ZERO, part(task, GRAIN, count)) {
            // SAFETY: the caller's promise, and each index is visited once.
            unsafe { worker.map(run, function) };
        }
    });
}

/// # Safety
/// As for [`Context::run_lines`](crate::Context::run_lines).
pub(super) unsafe fn run_lines<S: Elementary, const N: usize, F: LineFunction<S, N>>(
    mut space: Space<N>,
    function: &F,
) {
    space.is_across &= space.across.finest().extent >= LEAST_ABREAST;
    let (space, job) = (&space, F::DEVICE.job);
    let (length, abreast) = (space.along.count(), if space.is_across { RUN } else { 1 });
    let share = if space.is_across { SHARE_ABREAST } else { SHARE };
    let mut groups = space.across.clone();
    groups.0[0] = groups.0[0].in_groups_of(abreast);
    let (count, shares) = (groups.count(), length.div_ceil(share));
    let group = |index: usize| {
        let (finest, start) = (space.across.finest(), groups.locate(index, Offsets::ZERO));
        let len = if space.is_across {
            part(index % groups.finest().extent, abreast, finest.extent).len()
        } else {
            1
        };
        Stretch { start, strides: finest.strides, len }
    };
    // SAFETY: the caller's promise. Each index is mapped once, and each line is published once.
    unsafe {
        if shares <= 1 {
            let per_task =
                GRAIN.div_ceil(length.max(1) * abreast.min(space.across.finest().extent.max(1)));
            return threads::for_each(count.div_ceil(per_task), &|task| {
                let (mut worker, mut totals) = (Worker::new(space), vec![Total::EMPTY; abreast]);
                for lines in part(task, per_task, count).map(group) {
                    let totals = &mut totals[..lines.len];
                    if job.reduction().is_some() {
                        worker.reduce(function, lines, 0..length, totals);
                        (0..lines.len).for_each(|i| function.publish(lines.number(i), totals[i]));
                    }
                    if job.maps() {
                        worker.map_lines(function, lines, 0..length, totals);
                    }
                }
            });
        }

        let share_of = |task: usize| (group(task / shares), part(task % shares, share, length));
        let mut totals = Vec::new();
        if let Some(reduction) = job.reduction() {
            totals = threads::map(count * shares, &|task| {
                let (lines, positions) = share_of(task);
                let mut totals = vec![Total::EMPTY; lines.len];
                Worker::new(space).reduce(function, lines, positions, &mut totals);
                totals
            });
            for (index, shares) in totals.chunks_mut(shares).enumerate() {
                merge_in_pairs(shares, reduction);
                let lines = group(index);
                (0..lines.len).for_each(|i| function.publish(lines.number(i), shares[0][i]));
            }
        }
        if job.maps() {
            let unreduced = vec![Total::EMPTY; abreast];
            threads::for_each(count * shares, &|task| {
                let (lines, positions) = share_of(task);
                let totals = totals.get(task / shares * shares).unwrap_or(&unreduced);
                Worker::new(space).map_lines(function, lines, positions, totals);
            });
        }
    }
}

/// Leaves the totals of all the shares in the first.
fn merge_in_pairs<S: Elementary>(shares: &mut [Vec<Total<S>>], reduction: Reduction) {
    if shares.len() > 1 {
        let (early, late) = shares.split_at_mut(shares.len() / 2);
        merge_in_pairs(early, reduction);
        merge_in_pairs(late, reduction);
        for (total, &other) in early[0].iter_mut().zip(&late[0]) {
            *total = total.merged(other, reduction);
        }
    }
}

/// The `index`th part of this size, of a whole that has `count`.
pub(super) fn part(index: usize, size: usize, count: usize) -> Range<usize> {
    index * size..count.min((index + 1) * size)
}
