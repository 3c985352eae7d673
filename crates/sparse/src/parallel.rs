//! Cutting loops over vectors and rows into tasks for the CPU's threads.

use std::marker::PhantomData;
use std::ops::Range;

use wavelane_hal::{c64, threads};

use crate::Result;

/// Vector elements that are not worth sharing.
pub(crate) const GRAIN: usize = 1 << 15;

pub(crate) type Sums = [c64; 3];

/// Halves the range down to `grain`. The cuts are fixed, so sums do not depend on the threads.
pub(crate) fn sum<const N: usize>(
    range: Range<usize>,
    grain: usize,
    body: &(dyn Fn(Range<usize>) -> [c64; N] + Sync),
) -> [c64; N] {
    if range.len() <= grain.max(1) {
        return body(range);
    }
    let middle = range.start + range.len() / 2;
    let [mut a, mut b] = [[c64::ZERO; N]; 2];
    threads::join(&mut || a = sum(range.start..middle, grain, body), &mut || {
        b = sum(middle..range.end, grain, body)
    });
    std::array::from_fn(|i| a[i] + b[i])
}

pub(crate) fn for_ranges(len: usize, grain: usize, body: &(dyn Fn(Range<usize>) + Sync)) {
    sum(0..len, grain, &|range| {
        body(range);
        []
    });
}

/// The body gets each chunk, and the position of its first element.
pub(crate) fn for_chunks<T: Send>(
    slice: &mut [T],
    grain: usize,
    body: &(dyn Fn(usize, &mut [T]) + Sync),
) {
    let shared = Shared::new(slice);
    // SAFETY: the ranges are disjoint.
    for_ranges(shared.len, grain, &|range| body(range.start, unsafe { shared.part(range) }));
}

/// The results of `count` tasks in order, or the first error.
pub(crate) fn try_map<R: Send>(
    count: usize,
    task: &(dyn Fn(usize) -> Result<R> + Sync),
) -> Result<Vec<R>> {
    threads::map(count, task).into_iter().collect()
}

/// As many rows as hold enough entries to be worth a task.
pub(crate) fn row_grain(rows: usize, entries: usize) -> usize {
    (4 * GRAIN).saturating_mul(rows) / (rows + entries).max(1)
}

/// A slice that several threads write, each to elements of its own.
pub(crate) struct Shared<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: every access is unsafe, and promises that no other thread has the element.
unsafe impl<T: Send> Sync for Shared<'_, T> {}

impl<'a, T> Shared<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    /// # Safety
    /// Nothing else uses these elements while the result lives.
    #[inline]
    #[expect(clippy::mut_from_ref, reason = "the caller keeps the parts apart")]
    pub unsafe fn part(&self, range: Range<usize>) -> &mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is within the borrowed slice, and the caller has it alone.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }

    /// # Safety
    /// No other thread uses the element meanwhile.
    #[inline]
    pub unsafe fn set(&self, index: usize, value: T) {
        assert!(index < self.len);
        // SAFETY: the index is within the borrowed slice, and the caller has it alone.
        unsafe { *self.start.add(index) = value }
    }

    /// # Safety
    /// No other thread writes the element meanwhile.
    #[inline]
    pub unsafe fn get(&self, index: usize) -> T
    where
        T: Copy,
    {
        assert!(index < self.len);
        // SAFETY: the index is within the borrowed slice, and nothing writes there.
        unsafe { *self.start.add(index) }
    }
}
