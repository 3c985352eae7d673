//! Work that the caller does itself, and that the pool's threads join if they wake in time.
//!
//! A scope would wait for every helper to wake, which can take longer than a short job does.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rayon::ThreadPool;

/// About what it would cost the caller to fall asleep and be woken.
const LONGEST_SPIN: Duration = Duration::from_micros(50);

type Work<'a> = &'a (dyn Fn() + Sync);

#[derive(Default)]
struct Crew {
    state: Mutex<State>,
    /// The helpers that are in the work. It changes only under the lock.
    busy: AtomicUsize,
    has_left: Condvar,
}

#[derive(Default)]
struct State {
    /// `None` once the caller has finished its part.
    work: Option<Work<'static>>,
    panic: Option<Box<dyn Any + Send>>,
}

impl Crew {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn help(&self) {
        let state = self.lock();
        let Some(work) = state.work else { return };
        self.busy.fetch_add(1, Ordering::Relaxed);
        drop(state);
        let outcome = catch_unwind(AssertUnwindSafe(work));
        let mut state = self.lock();
        state.panic = state.panic.take().or(outcome.err());
        self.busy.fetch_sub(1, Ordering::Relaxed);
        drop(state);
        self.has_left.notify_one();
    }

    /// Lets no more helpers in, and waits for the others. Returns any panic of theirs.
    fn dismiss(&self) -> Option<Box<dyn Any + Send>> {
        let (is_busy, start) = (|| self.busy.load(Ordering::Relaxed) > 0, Instant::now());
        self.lock().work = None;
        while is_busy() && start.elapsed() < LONGEST_SPIN {
            std::hint::spin_loop();
        }
        let waited = self.has_left.wait_while(self.lock(), |_| is_busy());
        waited.unwrap_or_else(PoisonError::into_inner).panic.take()
    }
}

/// Runs `work` on this thread, and on up to `helpers` of the pool's at the same time.
pub(super) fn run(pool: &ThreadPool, helpers: usize, work: Work<'_>) {
    let crew = Arc::new(Crew::default());
    // SAFETY: a helper uses it only while it counts as busy, and nothing leaves this function
    // before `dismiss` has seen the last of those go.
    crew.lock().work = Some(unsafe { std::mem::transmute::<Work<'_>, Work<'static>>(work) });
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        for _ in 0..helpers {
            let crew = Arc::clone(&crew);
            pool.spawn(move || crew.help());
        }
        work();
    }));
    if let Some(panic) = crew.dismiss().or(outcome.err()) {
        resume_unwind(panic);
    }
}
