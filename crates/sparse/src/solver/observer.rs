//! Watching a solve's residuals.

use std::ops::ControlFlow;

use super::{Progress, Status};

/// Tells the callback of each iteration once, until it cancels or the solve stalls.
pub(super) struct Observer<'a> {
    callback: &'a mut dyn FnMut(Progress) -> ControlFlow<()>,
    next_iteration: usize,
    patience: Option<usize>,
    /// The residual to gain a digit on, and the iteration since which it has stood.
    mark: (f64, usize),
    /// Why the solve should stop.
    pub verdict: Option<Status>,
}

impl<'a> Observer<'a> {
    pub fn new(
        callback: &'a mut dyn FnMut(Progress) -> ControlFlow<()>,
        patience: Option<usize>,
    ) -> Self {
        Self { callback, next_iteration: 0, patience, mark: (0.0, 0), verdict: None }
    }

    pub fn tell(&mut self, iteration: usize, residual: f64) {
        if iteration < self.next_iteration || self.verdict == Some(Status::Cancelled) {
            return;
        }
        self.next_iteration = iteration + 1;
        let (mark, since) = self.mark;
        if residual <= mark / 10.0 {
            self.mark = (residual, iteration);
        } else if since == 0 {
            // CG's residual may rise a long way first, so the first digit counts from the peak.
            self.mark.0 = mark.max(residual);
        }
        if (self.callback)(Progress { iteration, residual }).is_break() {
            self.verdict = Some(Status::Cancelled);
        } else if self.patience.is_some_and(|patience| iteration - self.mark.1 >= patience.max(1)) {
            self.verdict = Some(Status::Stalled);
        }
    }
}
