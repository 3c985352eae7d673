//! Ordered work on one device.

mod copy;
mod event;
mod graph;
mod queue;
mod timing;

pub use event::Event;
pub use graph::Graph;
pub(crate) use graph::forbid_any_capture;
pub(crate) use queue::{Mark, Queue};

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use smallvec::SmallVec;

use crate::error::log_in_drop;
use crate::memory::{Allocation, byte_size};
use crate::module::Loaded;
use crate::{Access, Allocator, Buffer, Device, RawStream, Result};

/// A sequence of work on one device. Clones add to the same sequence.
///
/// On a GPU, calls return once their work is enqueued, and dropping the last clone waits for it.
/// On the CPU, calls return once their work is done.
#[derive(Clone)]
pub struct Stream {
    state: Arc<State>,
    allocator: Option<Arc<dyn Allocator>>,
}

struct State {
    device: Device,
    /// `None` on the CPU.
    queue: Option<Arc<Queue>>,
    timer: timing::Timer,
}

impl Stream {
    pub(crate) fn new(device: &Device) -> Result<Self> {
        Ok(Self::from_queue(device, device.context().map(Queue::create).transpose()?))
    }

    /// Borrows a stream that another library created.
    ///
    /// # Safety
    /// `raw` is a stream of `device` (on CUDA, of its primary context) whenever this stream or a
    /// clone is used. Its owner may destroy it after that, even with work in flight.
    pub unsafe fn from_raw(device: &Device, raw: RawStream) -> Result<Self> {
        Ok(Self::from_queue(device, Some(Queue::borrow(device.gpu("raw streams")?, raw))))
    }

    fn from_queue(device: &Device, queue: Option<Queue>) -> Self {
        let (device, queue) = (device.clone(), queue.map(Arc::new));
        Self {
            state: Arc::new(State { device, queue, timer: Default::default() }),
            allocator: None,
        }
    }

    /// The driver's stream, or `None` on the CPU. Work that touches buffers is better given to
    /// [`enqueue`](Self::enqueue), which orders it.
    pub fn as_raw(&self) -> Option<RawStream> {
        self.state.queue.as_ref().map(|queue| queue.raw)
    }

    /// The device that the work runs on.
    pub fn device(&self) -> &Device {
        &self.state.device
    }

    /// The same sequence of work, with buffers taken from `allocator` instead of the pool.
    /// Dropping such a buffer waits for the work on it.
    pub fn with_allocator(&self, allocator: Arc<dyn Allocator>) -> Self {
        Self { state: self.state.clone(), allocator: Some(allocator) }
    }

    /// A buffer of zeros.
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        // SAFETY: the buffer is filled before it is returned.
        let mut buffer = unsafe { self.uninitialized(len) }?;
        if self.is_capturing() {
            // The captured fill waits for a replay, and the buffer can be read before one.
            graph::suspended(|| self.fill_zero(&mut buffer))?;
        }
        self.fill_zero(&mut buffer)?;
        Ok(buffer)
    }

    /// A buffer with whatever its memory held.
    ///
    /// # Safety
    /// No element is read before it has been written.
    pub unsafe fn uninitialized<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let bytes = byte_size::<T>(len)?;
        Ok(Buffer::new(Allocation::new(self.device(), self.allocator.as_ref(), bytes)?, len))
    }

    /// Waits for the work enqueued so far.
    pub fn synchronize(&self) -> Result<()> {
        self.forbid_capture("waiting for the stream")?;
        self.state.queue.as_ref().map_or(Ok(()), |queue| queue.synchronize())
    }

    /// Checks that the memory is on this stream's device.
    pub fn check_operands(&self, accesses: &[Access<'_>]) -> Result<()> {
        accesses
            .iter()
            .try_for_each(|access| self.device().expect_own("an operand", &access.device()))
    }

    /// Lets another library enqueue GPU work in this sequence, or in the graph being captured.
    ///
    /// # Safety
    /// `work` enqueues only on the stream it is given, and makes no call into this crate.
    /// `accesses` lists every buffer that it touches.
    pub unsafe fn enqueue<R>(
        &self,
        accesses: &[Access<'_>],
        work: impl FnOnce(RawStream) -> R,
    ) -> Result<R> {
        self.submit(accesses, None, |raw| Ok(work(raw)))
    }

    /// Orders `work` after every conflicting use of its memory, and records its own use.
    pub(crate) fn submit<R>(
        &self,
        accesses: &[Access<'_>],
        module: Option<&Arc<Loaded>>,
        work: impl FnOnce(RawStream) -> Result<R>,
    ) -> Result<R> {
        let queue = self.queue("raw GPU work")?;
        self.check_operands(accesses)?;
        let _current = queue.context.enter()?;
        if let Some(recording) = graph::record(queue, accesses, module) {
            return work(recording);
        }

        // Locked once each and in address order, so that threads cannot deadlock.
        let mut uses: SmallVec<[_; 16]> = accesses.iter().filter_map(Access::tracked).collect();
        uses.sort_unstable_by_key(|&(memory, mode)| (Arc::as_ptr(memory), std::cmp::Reverse(mode)));
        uses.dedup_by_key(|(memory, _)| Arc::as_ptr(memory));
        let mut locked: SmallVec<[_; 16]> =
            uses.iter().map(|&(memory, mode)| (memory.usage.lock(), mode)).collect();
        locked.iter().try_for_each(|(usage, mode)| usage.order_before(queue, *mode))?;

        let outcome = work(queue.raw);
        let mark = queue.mark();
        for (usage, mode) in &mut locked {
            usage.record(&mark, *mode);
        }
        if let Some(module) = module {
            module.record_use(&mark);
        }
        if !locked.is_empty() {
            queue.publish()?;
        }
        outcome
    }

    fn queue(&self, feature: &'static str) -> Result<&Arc<Queue>> {
        let unsupported = crate::Error::Unsupported { device: self.device().id(), feature };
        self.state.queue.as_ref().ok_or(unsupported)
    }
}

impl Drop for State {
    fn drop(&mut self) {
        // Marks outlive the stream. Once they are all done, none touches the raw stream again.
        let owned = self.queue.as_ref().filter(|queue| !queue.is_borrowed());
        log_in_drop(owned.map_or(Ok(()), |queue| queue.synchronize()));
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream on {}", self.device().id())
    }
}
