//! A driver stream whose work is numbered, so that other streams wait for it only when they must.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

use super::event::{GpuEvent, Timing};
use crate::driver::{Context, call};
use crate::error::log_in_drop;
use crate::{RawStream, Result};

/// Keeps the stream clear of the legacy default stream's implicit waits.
const NON_BLOCKING: u32 = 1;

pub(crate) struct Queue {
    pub context: &'static Context,
    pub raw: RawStream,
    origin: Origin,
    /// Whether the program has the driver's stream, and so may capture it.
    is_exposed: AtomicBool,
    /// Advanced after the driver has the work, so an event recorded later covers it.
    submitted: AtomicU64,
    completed: AtomicU64,
    /// How far this queue has already waited for others.
    awaited: Mutex<Vec<Position>>,
    serial: u64,
}

enum Origin {
    Created,
    /// The owner may destroy the stream between calls, so others wait for an event instead. It
    /// follows the latest work on tracked memory.
    Borrowed {
        fence: Mutex<Option<GpuEvent>>,
    },
}

struct Position {
    serial: u64,
    submitted: u64,
}

/// One piece of work on a queue.
#[derive(Clone)]
pub(crate) struct Mark {
    queue: Arc<Queue>,
    number: u64,
}

impl Queue {
    /// Forgetting a queue costs one needless event at worst.
    const REMEMBERED_QUEUES: usize = 16;

    pub fn create(context: &'static Context) -> Result<Self> {
        let mut raw = RawStream::default();
        // SAFETY: the out-pointer is valid.
        unsafe { call!(context, stream_create(&mut raw, NON_BLOCKING)) }?;
        let mut queue = Self::borrow(context, raw);
        (queue.origin, queue.is_exposed) = (Origin::Created, false.into());
        Ok(queue)
    }

    pub fn borrow(context: &'static Context, raw: RawStream) -> Self {
        static CREATED: AtomicU64 = AtomicU64::new(0);
        Self {
            context,
            raw,
            origin: Origin::Borrowed { fence: Mutex::default() },
            is_exposed: true.into(),
            submitted: AtomicU64::new(0),
            completed: AtomicU64::new(0),
            awaited: Mutex::default(),
            serial: CREATED.fetch_add(1, Ordering::Relaxed),
        }
    }

    pub fn is_borrowed(&self) -> bool {
        matches!(self.origin, Origin::Borrowed { .. })
    }

    pub fn expose(&self) -> RawStream {
        self.is_exposed.store(true, Ordering::Relaxed);
        self.raw
    }

    /// Whether the program has begun a capture on the driver's stream.
    pub fn is_captured_outside(&self) -> bool {
        // The null stream cannot be captured.
        if !self.is_exposed.load(Ordering::Relaxed) || self.raw == RawStream::default() {
            return false;
        }
        let (context, mut status) = (self.context, 0);
        let asked = context.enter().and_then(|_current| {
            // SAFETY: the stream is alive, and the out-pointer is valid.
            let code = unsafe { (context.table().capture_status)(self.raw, &mut status) };
            context.check("capture_status", code)
        });
        asked.is_ok() && status != 0
    }

    /// Lets other queues wait for the work that was just enqueued.
    pub fn publish(&self) -> Result<()> {
        let Origin::Borrowed { fence } = &self.origin else { return Ok(()) };
        match &mut *fence.lock() {
            Some(event) => event.record_again(self.raw),
            none => GpuEvent::record(self.context, self.raw, Timing::Off)
                .map(|event| *none = Some(event)),
        }
    }

    /// Numbers the work that was just enqueued.
    pub fn mark(self: &Arc<Self>) -> Mark {
        Mark { queue: self.clone(), number: self.submitted.fetch_add(1, Ordering::AcqRel) + 1 }
    }

    pub fn synchronize(&self) -> Result<()> {
        let submitted = self.submitted.load(Ordering::Acquire);
        // SAFETY: the stream is alive.
        unsafe { call!(self.context, stream_synchronize(self.raw)) }?;
        self.completed.fetch_max(submitted, Ordering::AcqRel);
        Ok(())
    }

    /// Makes later work on this queue wait for `mark`.
    pub fn wait_for(&self, mark: &Mark) -> Result<()> {
        let other = &*mark.queue;
        if other.serial == self.serial || mark.is_done() {
            return Ok(());
        }
        let mut awaited = self.awaited.lock();
        if awaited.iter().any(|seen| seen.serial == other.serial && seen.submitted >= mark.number) {
            return Ok(());
        }
        if let Origin::Borrowed { fence } = &other.origin {
            return fence.lock().as_ref().map_or(Ok(()), |event| event.make_wait(self.raw));
        }
        let submitted = other.submitted.load(Ordering::Acquire);
        GpuEvent::record(other.context, other.raw, Timing::Off)?.make_wait(self.raw)?;
        awaited.retain(|seen| seen.serial != other.serial);
        awaited.truncate(Self::REMEMBERED_QUEUES - 1);
        awaited.insert(0, Position { serial: other.serial, submitted });
        Ok(())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if !self.is_borrowed() {
            // SAFETY: we created the stream, and nothing else refers to it.
            log_in_drop(unsafe { call!(self.context, stream_destroy(self.raw)) });
        }
    }
}

impl Mark {
    /// Whether the host has seen the work finish.
    pub fn is_done(&self) -> bool {
        self.queue.completed.load(Ordering::Acquire) >= self.number
    }

    pub fn is_borrowed(&self) -> bool {
        self.queue.is_borrowed()
    }

    pub fn is_on(&self, stream: RawStream) -> bool {
        self.queue.raw == stream
    }

    /// Becomes the other, if that is on the same queue. Unlike a clone, this counts no references.
    pub fn move_on_to(&mut self, other: &Self) -> bool {
        let shares_queue = Arc::ptr_eq(&self.queue, &other.queue);
        if shares_queue {
            self.number = other.number;
        }
        shares_queue
    }

    /// On a borrowed queue, the work must have been [published](Queue::publish).
    pub fn wait(&self) -> Result<()> {
        if self.is_done() {
            Ok(())
        } else if self.queue.is_borrowed() {
            // HIP cannot wait on the host for an event whose stream has been destroyed.
            let waiter = Queue::create(self.queue.context)?;
            waiter.wait_for(self).and_then(|()| waiter.synchronize())
        } else {
            self.queue.synchronize()
        }
    }
}
