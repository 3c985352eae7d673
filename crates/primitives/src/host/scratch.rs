//! The memory that each thread keeps for its tasks.

use std::cell::Cell;

use super::kernel::{Line, Sum};

/// Lends lines that hold any numbers. Fresh ones for each call would cost their page faults.
pub fn with_lines<S: Sum>(count: usize, work: impl FnOnce(&mut [Line<S>])) {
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
