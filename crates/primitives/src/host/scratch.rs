//! The memory that each thread keeps for its tasks.

use std::cell::RefCell;

use super::kernel::{Line, Sum};

thread_local! {
    /// A stack, since a task may borrow more while it holds some.
    static KEPT: RefCell<Vec<Vec<Line<f64>>>> = const { RefCell::new(Vec::new()) };
}

/// Lines that hold any numbers. Fresh ones for each call would cost their page faults.
pub(super) struct Lent(Vec<Line<f64>>);

impl Lent {
    pub fn new(count: usize) -> Self {
        let mut lines =
            KEPT.try_with(|kept| kept.borrow_mut().pop()).ok().flatten().unwrap_or_default();
        lines.resize(lines.len().max(count), Line::ZERO);
        Self(lines)
    }

    #[inline]
    pub fn first(&mut self) -> *mut Line<f64> {
        self.0.as_mut_ptr()
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        // A thread that is ending has nowhere to keep them.
        let _ = KEPT.try_with(|kept| kept.borrow_mut().push(std::mem::take(&mut self.0)));
    }
}

/// Lends lines that hold any numbers.
pub fn with_lines<S: Sum>(count: usize, work: impl FnOnce(&mut [Line<S>])) {
    let mut lent = Lent::new(count.div_ceil(size_of::<f64>() / size_of::<S>()));
    // SAFETY: the memory is large enough and aligned alike, and any bits are a float.
    work(unsafe { std::slice::from_raw_parts_mut(lent.first().cast(), count) });
}
