//! Compiling on every core.
//!
//! This takes threads of its own. In a shared pool, a thread that waits may be handed a job that
//! wants a lock it holds, and the caller's computations would queue behind the compiler.

use std::thread;

use parking_lot::Mutex;

/// Applies `work` to the items, which are started in order, and returns the results in order.
pub(crate) fn map<T, R: Send>(
    items: impl ExactSizeIterator<Item = T> + Send,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    if items.len() < 2 {
        return items.map(work).collect();
    }
    let threads = thread::available_parallelism().map_or(1, usize::from).min(items.len());
    let (queue, results) = (Mutex::new(items.enumerate()), Mutex::new(Vec::new()));
    let next = || queue.lock().next();
    let serve = || {
        while let Some((place, item)) = next() {
            let result = work(item);
            results.lock().push((place, result));
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            // Compilers recurse deeply. If no thread can be had, this one does more of the work.
            let _ = thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, serve);
        }
        serve();
    });
    let mut results = results.into_inner();
    results.sort_unstable_by_key(|(place, _)| *place);
    results.into_iter().map(|(_, result)| result).collect()
}
