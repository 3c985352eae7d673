//! Summing the time that a stream's kernels take.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::event::{GpuEvent, Timing};
use crate::driver::Context;
use crate::{Access, Error, RawStream, Result, Stream};

/// Bounds the events held for a caller who never asks for the sum.
const MOST_PENDING: usize = 1024;

#[derive(Default)]
pub(super) struct Timer {
    enabled: AtomicBool,
    totals: Mutex<Totals>,
}

#[derive(Default)]
struct Totals {
    total: Duration,
    pending: VecDeque<(GpuEvent, GpuEvent)>,
}

impl Totals {
    fn settle_down_to(&mut self, pending: usize) -> Result<Duration> {
        for (start, end) in self.pending.drain(..self.pending.len().saturating_sub(pending)) {
            self.total += end.elapsed_since(&start)?;
        }
        Ok(self.total)
    }
}

impl Stream {
    /// Starts or stops timing kernels. A replayed graph counts as one kernel; copies do not count.
    pub fn set_kernel_timing(&self, enabled: bool) {
        self.state.timer.enabled.store(enabled, Ordering::Relaxed);
    }

    /// Waits for the timed kernels, and returns their total time since the last reset.
    pub fn kernel_time(&self) -> Result<Duration> {
        self.state.timer.totals.lock().settle_down_to(0)
    }

    /// Sets the total back to zero.
    pub fn reset_kernel_time(&self) {
        *self.state.timer.totals.lock() = Totals::default();
    }

    /// Runs the CPU's version of a kernel: checks that the stream and the memory are on the
    /// host, then calls `work` and counts its time.
    pub fn run_on_host<R>(&self, accesses: &[Access<'_>], work: impl FnOnce() -> R) -> Result<R> {
        if !self.device().is_cpu() {
            return Err(Error::Unsupported { device: self.device().id(), feature: "host code" });
        }
        self.check_operands(accesses)?;
        let start = self.is_timing().then(Instant::now);
        let outcome = crate::threads::with_count(self.threads, work);
        if let Some(start) = start {
            self.state.timer.totals.lock().total += start.elapsed();
        }
        Ok(outcome)
    }

    pub(crate) fn timed(
        &self,
        context: &'static Context,
        raw: RawStream,
        launch: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if !self.is_timing() || self.is_capturing() {
            return launch();
        }
        let mut totals = self.state.timer.totals.lock();
        let start = GpuEvent::record(context, raw, Timing::On)?;
        launch()?;
        totals.pending.push_back((start, GpuEvent::record(context, raw, Timing::On)?));
        totals.settle_down_to(MOST_PENDING).map(drop)
    }

    fn is_timing(&self) -> bool {
        self.state.timer.enabled.load(Ordering::Relaxed)
    }
}
