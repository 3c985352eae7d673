//! Working on in a child of `fork`, which has its parent's memory and only one of its threads.
//!
//! A child computes on the CPU as its parent does. It cannot use a GPU runtime that its parent
//! started, and is [told so](crate::Error::Forked).

use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::sync::{OnceLock, PoisonError, RwLock, RwLockReadGuard};

/// The forks between the first process and this one.
static GENERATION: AtomicUsize = AtomicUsize::new(0);
/// Shared by work that a fork must not cut short, and held alone by the thread that forks.
static GATE: RwLock<()> = RwLock::new(());

/// Tells a process from its ancestors, without a system call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Process(usize);

impl Process {
    pub fn current() -> Self {
        watch();
        Self(GENERATION.load(Ordering::Relaxed))
    }
}

/// Makes `fork` on other threads wait for the guard to drop, for ten seconds at most. A lock that
/// is taken only under such a guard is free in the child. Guards may nest.
pub fn postpone() -> Postponed {
    watch();
    Postponed { _gate: GATE.read().unwrap_or_else(PoisonError::into_inner) }
}

/// The guard that [`postpone`] returns.
#[derive(Debug)]
#[must_use]
pub struct Postponed {
    _gate: RwLockReadGuard<'static, ()>,
}

/// A value that each process makes for itself on first use. A child neither uses nor drops its
/// parent's, which may hold threads, locks or connections that did not survive.
#[derive(Debug)]
pub struct PerProcess<T> {
    latest: AtomicPtr<Slot<T>>,
    owns: PhantomData<OnceLock<T>>,
}

struct Slot<T> {
    process: Process,
    value: OnceLock<T>,
}

impl<T> PerProcess<T> {
    /// A cell that holds nothing yet.
    pub const fn new() -> Self {
        Self { latest: AtomicPtr::new(std::ptr::null_mut()), owns: PhantomData }
    }

    /// This process's value.
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        let process = Process::current();
        loop {
            let latest = self.latest.load(Ordering::Acquire);
            // SAFETY: a slot that was published is freed only with the cell.
            if let Some(slot) = unsafe { latest.as_ref() }.filter(|slot| slot.process == process) {
                return slot.value.get_or_init(make);
            }
            let fresh = Box::into_raw(Box::new(Slot { process, value: OnceLock::new() }));
            let swap =
                self.latest.compare_exchange(latest, fresh, Ordering::AcqRel, Ordering::Acquire);
            if swap.is_err() {
                // SAFETY: no other thread has seen the box.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let latest = *self.latest.get_mut();
        // SAFETY: the pointer is null or came from a box, and nothing borrows the cell.
        unsafe {
            if latest.as_ref().is_some_and(|slot| slot.process == Process::current()) {
                drop(Box::from_raw(latest));
            }
        }
    }
}

#[cfg(not(unix))]
fn watch() {}

#[cfg(unix)]
fn watch() {
    use std::cell::Cell;
    use std::sync::RwLockWriteGuard;
    use std::sync::atomic::AtomicBool;
    use std::time::{Duration, Instant};

    /// The guard's holder may itself be waiting for the thread that forks.
    const PATIENCE: Duration = Duration::from_secs(10);
    /// Not a `Once`, which a fork could leave running for ever.
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    thread_local! {
        static CLOSED: Cell<Option<RwLockWriteGuard<'static, ()>>> = const { Cell::new(None) };
    }

    extern "C" fn close_gate() {
        let start = Instant::now();
        // A writer that queued would block a thread's second guard behind its first.
        while start.elapsed() < PATIENCE {
            if let Ok(closed) = GATE.try_write() {
                let _ = CLOSED.try_with(|cell| cell.set(Some(closed)));
                return;
            }
            std::thread::sleep(Duration::from_micros(20));
        }
    }

    extern "C" fn open_gate() {
        let _ = CLOSED.try_with(Cell::take);
    }

    extern "C" fn start_child() {
        GENERATION.fetch_add(1, Ordering::Relaxed);
        open_gate();
    }

    if !IS_WATCHING.load(Ordering::Relaxed) && !IS_WATCHING.swap(true, Ordering::Relaxed) {
        // SAFETY: the handlers take no arguments and do not unwind.
        unsafe { libc::pthread_atfork(Some(close_gate), Some(open_gate), Some(start_child)) };
    }
}
