//! Sharing tasks among threads, and the memory that each thread keeps for them.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::kernel::{Line, Sum};

/// Runs each task once. The caller starts at once, since waking a thread takes as long as a task.
pub(super) fn share(tasks: usize, run: &(dyn Fn(usize) + Sync)) {
    let next = AtomicUsize::new(0);
    let work = || {
        let claims = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        claims.take_while(|&task| task < tasks).for_each(run);
    };
    rayon::in_place_scope(|scope| {
        (1..tasks.min(rayon::current_num_threads())).for_each(|_| scope.spawn(|_| work()));
        work();
    });
}

/// As [`share`], for items too small to be claimed one by one.
pub(super) fn share_items(items: usize, run: impl Fn(usize) + Sync) {
    const TASKS_PER_THREAD: usize = 8;
    let stretch = items.div_ceil(TASKS_PER_THREAD * rayon::current_num_threads()).max(1);
    share(items.div_ceil(stretch), &|task| (task * stretch..items).take(stretch).for_each(&run));
}

/// Lends lines that hold any numbers. Fresh ones for each call would cost their page faults.
pub(super) fn with_lines<S: Sum>(count: usize, work: impl FnOnce(&mut [Line<S>])) {
    thread_local! {
        static KEPT: Cell<Vec<Line<f64>>> = const { Cell::new(Vec::new()) };
    }

    let mut kept = KEPT.try_with(Cell::take).unwrap_or_default();
    kept.resize(kept.len().max(count.div_ceil(size_of::<f64>() / size_of::<S>())), Line::ZERO);
    // SAFETY: the memory is large enough and aligned alike, and any bits are a float.
    work(unsafe { std::slice::from_raw_parts_mut(kept.as_mut_ptr().cast(), count) });
    // A thread that is ending has nowhere to keep them.
    let _ = KEPT.try_with(|cell| cell.set(kept));
}
