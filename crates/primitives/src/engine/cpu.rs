//! How the engine shares a call among the CPU's threads. Its tasks do not depend on the number of
//! threads, so neither do its results.

use std::ops::Range;

use pulp::{Arch, Simd, WithSimd};
use wavelane_hal::threads;

use super::space::{Axes, Offsets, Space};
use super::worker::{Stretch, Worker, each, runs};
use super::{LineFunction, RUN, Reduction, Total, vectorised};
use crate::Elementary;

/// The elements that are worth a task of their own.
pub(super) const GRAIN: usize = 1 << 16;
/// A longer line is cut into shares of this many elements, whose totals are merged in pairs.
const SHARE: usize = 1 << 18;
/// The same for lines that lie side by side, of which a task takes many.
const SHARE_ABREAST: usize = 1 << 9;
/// Fewer lines side by side are better taken one at a time.
const LEAST_ABREAST: usize = 8;

pub(super) type MapRun<'a, S, const N: usize> = dyn Fn([&[S]; N], &mut [S]) + Sync + 'a;

pub(super) fn map_run<S: Elementary, const N: usize>(
    inputs: [&[S]; N],
    outputs: &mut [S],
    function: impl Fn([S; N]) -> S + Copy,
) {
    vectorised(
        #[inline(always)]
        move || {
            each(
                inputs,
                outputs,
                #[inline(always)]
                move |_, values| function(values),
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
    &function: &F,
) {
    let copies = if space.is_across { widen(&mut space) } else { 1 };
    space.is_across &= space.across.finest().extent * copies >= LEAST_ABREAST;
    let (length, abreast) = (space.along.count(), if space.is_across { RUN } else { 1 });
    let mut groups = space.across.clone();
    groups.0[0] = groups.0[0].in_groups_of(abreast);
    let share = if space.is_across { SHARE_ABREAST } else { SHARE };
    let (count, shares, job) = (groups.count(), length.div_ceil(share), F::DEVICE.job);
    let call = Call { space: &space, groups: &groups, copies, function };

    if shares <= 1 {
        let lanes = abreast.min(space.across.finest().extent * copies);
        let per_task = GRAIN.div_ceil((length * lanes).max(1));
        return threads::for_each(count.div_ceil(per_task), &|task| {
            Arch::new().dispatch(Task { call, work: Work::Whole(part(task, per_task, count)) });
        });
    }
    let share_of = |task: usize| (task / shares, part(task % shares, share, length));
    let mut totals = Vec::new();
    if let Some(reduction) = job.reduction() {
        totals = threads::map(count * shares, &|task| {
            let (group, positions) = share_of(task);
            Arch::new().dispatch(Task { call, work: Work::Reduce(group, positions) })
        });
        for (group, shares) in totals.chunks_mut(shares).enumerate() {
            merge_in_pairs(shares, reduction);
            // SAFETY: the caller's promise.
            unsafe { call.publish(call.lines(group), &shares[0]) };
        }
    }
    if job.maps() {
        let unreduced = vec![Total::EMPTY; abreast];
        // Backwards, since what was read last is still in the caches.
        threads::for_each(count * shares, &|task| {
            let (group, positions) = share_of(count * shares - 1 - task);
            let totals = totals.get(group * shares).unwrap_or(&unreduced);
            Arch::new().dispatch(Task { call, work: Work::Map(group, positions, totals) });
        });
    }
}

/// Where few lines lie side by side, lets a run go on through several of their positions. Returns
/// how many.
fn widen<const N: usize>(space: &mut Space<N>) -> usize {
    let (lines, along) = (space.across.finest(), space.along.finest());
    let past_the_lines = Offsets { line: 0, ..Offsets::ZERO.advanced(lines.strides, lines.extent) };
    let most = if along.strides == past_the_lines { RUN / lines.extent.max(1) } else { 1 };
    let is_long = |copies: &usize| {
        along.extent.is_multiple_of(*copies) && along.extent / copies >= LEAST_ABREAST
    };
    let copies = (1..=most)
        .rev()
        .find(is_long)
        .filter(|copies| lines.extent * copies >= LEAST_ABREAST)
        .unwrap_or(1);
    space.along.0[0] = along.in_groups_of(copies);
    copies
}

/// What all the tasks of a call share. Only [`run_lines`] makes one, and its caller vouches for it.
#[derive(Clone, Copy)]
struct Call<'a, F, const N: usize> {
    space: &'a Space<N>,
    /// The lines, one by one or in runs.
    groups: &'a Axes<N>,
    /// The positions of a line in one run across the lines.
    copies: usize,
    function: F,
}

impl<F, const N: usize> Call<'_, F, N> {
    #[inline(always)]
    fn lines(&self, group: usize) -> Stretch<N> {
        let (finest, start) =
            (self.space.across.finest(), self.groups.locate(group, Offsets::ZERO));
        let len = match self.space.is_across {
            true => part(group % self.groups.finest().extent, RUN, finest.extent).len(),
            false => 1,
        };
        Stretch { start, strides: finest.strides, len }
    }

    #[inline(always)]
    unsafe fn publish<S: Elementary>(&self, lines: Stretch<N>, totals: &[Total<S>])
    where
        F: LineFunction<S, N>,
    {
        for (i, &total) in totals[..lines.len].iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { self.function.publish(lines.number(i), total) };
        }
    }
}

enum Work<'a, S> {
    /// All that is done to some groups of lines.
    Whole(Range<usize>),
    /// The totals of some positions of one group.
    Reduce(usize, Range<usize>),
    Map(usize, Range<usize>, &'a [Total<S>]),
}

struct Task<'a, S, F, const N: usize> {
    call: Call<'a, F, N>,
    work: Work<'a, S>,
}

impl<S: Elementary, F: LineFunction<S, N>, const N: usize> WithSimd for Task<'_, S, F, N> {
    type Output = Vec<Total<S>>;

    #[inline(always)]
    fn with_simd<V: Simd>(self, simd: V) -> Self::Output {
        let (call @ Call { space, copies, function, .. }, job) =
            (self.call, const { F::DEVICE.job });
        let (mut worker, mut totals) =
            (Worker::new(space), vec![Total::EMPTY; if space.is_across { RUN } else { 1 }]);
        let (groups, positions, is_whole, known) = match self.work {
            Work::Whole(groups) => (groups, 0..space.along.count(), true, None),
            Work::Reduce(group, positions) => (group..group + 1, positions, false, None),
            Work::Map(group, positions, totals) => {
                (group..group + 1, positions, false, Some(totals))
            }
        };
        // SAFETY: the call has been vouched for. Each index is mapped once, and each line published once.
        unsafe {
            for lines in groups.map(
                #[inline(always)]
                |group| call.lines(group),
            ) {
                if F::MAPS_EXPONENTIALS && is_whole && copies == 1 && worker.keeps_exponentials() {
                    match space.is_across {
                        true => worker.map_exponentials_across(function, lines, positions.len()),
                        false => worker.map_exponentials_along(
                            simd,
                            function,
                            lines.start,
                            positions.len(),
                        ),
                    }
                    continue;
                }
                if job.reduction().is_some() && known.is_none() {
                    match space.is_across {
                        true => worker.reduce_across(
                            function,
                            lines,
                            copies,
                            positions.clone(),
                            &mut totals,
                        ),
                        false => {
                            totals[0] =
                                worker.reduce_along(simd, function, lines.start, positions.clone())
                        }
                    }
                    if !is_whole {
                        totals.truncate(lines.len);
                        break;
                    }
                    call.publish(lines, &totals);
                }
                let totals = known.unwrap_or(&totals);
                if job.maps() && space.is_across {
                    worker.map_across(function, lines, copies, positions.clone(), totals);
                } else if job.maps() {
                    worker.map_along(function, lines.start, positions.clone(), totals[0]);
                }
            }
        }
        totals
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
#[inline(always)]
pub(super) fn part(index: usize, size: usize, count: usize) -> Range<usize> {
    index * size..count.min((index + 1) * size)
}
