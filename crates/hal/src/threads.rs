//! The CPU's threads, which all the libraries share.
//!
//! A call from inside a `rayon` pool uses that pool. Any other uses Wavelane's own, which has a
//! thread for each core, or as many as `RAYON_NUM_THREADS` says. It starts with the first job that
//! has more than one task, and again in a child of `fork`. If it cannot start, there is one warning
//! and the calling thread does all the work. A [stream](crate::Stream::with_threads) or a handle
//! may have a count of its own, which overrides both.
//!
//! ```
//! use wavelane_hal::threads;
//!
//! assert_eq!(threads::map(4, &|task| task * task), [0, 1, 4, 9]);
//! ```
//!
//! Tasks are trait objects, so that the pool's code is compiled once and not for every loop.

mod crew;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use rayon::{Scope, ThreadPool, ThreadPoolBuilder};

use crate::fork::PerProcess;

thread_local! {
    /// The count of the stream whose work this thread has begun, if it has one.
    static CHOSEN: Cell<Option<NonZeroUsize>> = const { Cell::new(None) };
}

/// Runs work whose jobs take this many threads.
pub(crate) fn with_count<R>(count: Option<NonZeroUsize>, work: impl FnOnce() -> R) -> R {
    struct Earlier(Option<NonZeroUsize>);

    impl Drop for Earlier {
        fn drop(&mut self) {
            CHOSEN.set(self.0);
        }
    }

    let _earlier = count.map(|count| Earlier(CHOSEN.replace(Some(count))));
    work()
}

/// How many threads to cut a job for. Asking starts none.
pub fn count() -> usize {
    static COUNT: PerProcess<usize> = PerProcess::new();
    if let Some(chosen) = CHOSEN.get() {
        return chosen.get().min(rayon::max_num_threads());
    } else if is_in_pool() {
        return rayon::current_num_threads();
    }
    *COUNT.get_or_init(|| {
        let asked = std::env::var("RAYON_NUM_THREADS").ok().and_then(|text| text.parse().ok());
        let count = asked.or_else(|| std::thread::available_parallelism().ok());
        count.map_or(1, usize::from).min(rayon::max_num_threads())
    })
}

/// Runs each task once. The caller starts at once, since waking a thread takes as long as a task.
pub fn for_each(tasks: usize, run: &(dyn Fn(usize) + Sync)) {
    if tasks <= 1 {
        return (0..tasks).for_each(run);
    }
    let next = AtomicUsize::new(0);
    let work = || {
        let claims = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        claims.take_while(|&task| task < tasks).for_each(run);
    };
    let helpers = tasks.min(count()) - 1;
    if is_in_pool() {
        rayon::in_place_scope(|scope| {
            (0..helpers).for_each(|_| scope.spawn(|_| work()));
            work();
        });
    } else if let Some(pool) = own_pool() {
        crew::run(pool, helpers, &work);
    } else {
        work();
    }
}

/// As [`for_each`], for items whose neighbours have neighbouring data. They come in stretches.
///
/// Each thread starts on a share of its own, and only then helps with the others'. So two seldom
/// write one cache line, and the next job finds its data in the same core's cache.
pub fn for_each_stretch(items: usize, run: &(dyn Fn(Range<usize>) + Sync)) {
    const STRETCHES_PER_SHARE: usize = 8;
    let shares = count().min(items);
    let end = |share: usize| items / shares * share + (items % shares).min(share);
    let length = (items / (STRETCHES_PER_SHARE * shares).max(1)).max(1);
    let next = Vec::from_iter((0..shares).map(|share| AtomicUsize::new(end(share))));
    for_each(shares, &|own| {
        for share in (own..shares).chain(0..own) {
            let claims =
                std::iter::repeat_with(|| next[share].fetch_add(length, Ordering::Relaxed));
            let end = end(share + 1);
            claims.take_while(|&first| first < end).for_each(|it| run(it..end.min(it + length)));
        }
    });
}

/// As [`for_each_stretch`], item by item.
pub fn for_each_item(items: usize, run: impl Fn(usize) + Sync) {
    for_each_stretch(items, &|stretch| stretch.for_each(&run));
}

/// The tasks' results, in order.
pub fn map<R: Send>(tasks: usize, run: &(dyn Fn(usize) -> R + Sync)) -> Vec<R> {
    let results: Vec<_> = (0..tasks).map(|_| Mutex::new(None)).collect();
    for_each(tasks, &|task| *results[task].lock() = Some(run(task)));
    results.into_iter().filter_map(Mutex::into_inner).collect()
}

/// Runs the halves of a job that goes on halving itself. A thread that waits takes other halves.
pub fn join(first: &mut (dyn FnMut() + Send), second: &mut (dyn FnMut() + Send)) {
    let is_done = try_in_pool(&mut || {
        rayon::join(&mut *first, &mut *second);
    });
    if !is_done {
        first();
        second();
    }
}

/// Runs one task in the pool while this thread runs the other. Neither may wait for the other.
pub fn beside(pooled: &mut (dyn FnMut() + Send), own: &mut dyn FnMut()) {
    with_scope(|scope| {
        match scope {
            Some(scope) => scope.spawn(|_| pooled()),
            None => pooled(),
        }
        own();
    });
}

/// Runs code that calls `rayon` itself, inside the pool. If there is none, runs nothing and
/// returns false.
#[must_use]
pub fn try_in_pool(work: &mut (dyn FnMut() + Send)) -> bool {
    if is_in_pool() {
        work();
        return true;
    }
    own_pool().map(|pool| pool.install(work)).is_some()
}

fn with_scope<'scope>(work: impl FnOnce(Option<&Scope<'scope>>)) {
    if is_in_pool() {
        rayon::in_place_scope(|scope| work(Some(scope)));
    } else if let Some(pool) = own_pool() {
        pool.in_place_scope(|scope| work(Some(scope)));
    } else {
        work(None);
    }
}

fn is_in_pool() -> bool {
    CHOSEN.get().is_none() && rayon::current_thread_index().is_some()
}

/// One for each count. Never rayon's global pool, which cannot be started twice, and panics if it
/// did not start.
fn own_pool() -> Option<&'static ThreadPool> {
    static POOLS: PerProcess<Mutex<BTreeMap<usize, Option<&ThreadPool>>>> = PerProcess::new();
    let count = Some(count()).filter(|&count| count > 1)?;
    let start = || {
        let builder = ThreadPoolBuilder::new().num_threads(count);
        let started = builder.thread_name(|index| format!("wavelane-{index}")).build();
        started
            .inspect_err(|error| log::warn!("computing on one thread: no others start: {error}"))
            .ok()
            .map(|pool| &*Box::leak(Box::new(pool)))
    };
    *POOLS.get_or_init(Mutex::default).lock().entry(count).or_insert_with(start)
}
