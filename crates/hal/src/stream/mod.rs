//! Ordered work on one device.

mod copy;
mod event;
mod graph;
mod queue;
mod recording;
mod timing;

pub use copy::Direction;
pub use event::Event;
pub use graph::Graph;
pub(crate) use graph::forbid_any_capture;
pub(crate) use queue::{Mark, Queue};
pub(crate) use recording::Node;

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;

use bytemuck::Pod;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::error::log_in_drop;
use crate::memory::{Allocation, Reuse, byte_size};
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
    threads: Option<NonZeroUsize>,
}

struct State {
    device: Device,
    /// `None` on the CPU.
    queue: Option<Arc<Queue>>,
    timer: timing::Timer,
    /// What the program's own graphs use.
    captured_outside: Mutex<graph::Touched>,
}

impl Stream {
    pub(crate) fn new(device: &Device) -> Result<Self> {
        Ok(Self::from_queue(device, device.context().map(Queue::create).transpose()?))
    }

    /// Borrows a stream that another library created.
    ///
    /// Its owner may capture it into a graph, in any mode. Reading results and waiting are errors
    /// meanwhile. The graph's scratch memory lives as long as the [`Workspace`](crate::Workspace),
    /// and the buffers and kernels that it uses as long as this stream.
    ///
    /// # Safety
    /// `raw` is a stream of `device` (on CUDA, of its primary context) whenever this stream or a
    /// clone is used. Its owner may destroy it after that, even with work in flight.
    ///
    /// An owner that captures keeps all that alive for its replays, and orders them with other work
    /// on the same memory. Graphs captured on one stream share each workspace's scratch memory.
    pub unsafe fn from_raw(device: &Device, raw: RawStream) -> Result<Self> {
        Ok(Self::from_queue(device, Some(Queue::borrow(device.gpu("raw streams")?, raw))))
    }

    fn from_queue(device: &Device, queue: Option<Queue>) -> Self {
        let (device, queue) = (device.clone(), queue.map(Arc::new));
        let (timer, captured_outside) = Default::default();
        let state = Arc::new(State { device, queue, timer, captured_outside });
        Self { state, allocator: None, threads: None }
    }

    /// The driver's stream, or `None` on the CPU. Work that touches buffers is better given to
    /// [`enqueue`](Self::enqueue), which orders it.
    pub fn as_raw(&self) -> Option<RawStream> {
        self.state.queue.as_ref().map(|queue| queue.expose())
    }

    /// The device that the work runs on.
    pub fn device(&self) -> &Device {
        &self.state.device
    }

    /// The same sequence of work, with buffers taken from `allocator` instead of the pool.
    /// Dropping such a buffer waits for the work on it.
    pub fn with_allocator(&self, allocator: Arc<dyn Allocator>) -> Self {
        Self { allocator: Some(allocator), ..self.clone() }
    }

    /// The same stream, whose work on the CPU takes this many threads.
    pub fn with_threads(&self, count: NonZeroUsize) -> Self {
        Self { threads: Some(count), ..self.clone() }
    }

    /// A buffer of zeros.
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        // SAFETY: the buffer is filled before it is returned.
        let mut buffer = unsafe { self.uninitialized(len) }?;
        // A captured fill waits for a replay, and the buffer can be read before one.
        if self.captured_outside().is_some() {
            self.device().stream()?.fill_zero(&mut buffer)?;
        } else if self.is_capturing() {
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
        // A graph cannot be ordered after a cached block's last user.
        let reuse = if self.captured_outside().is_some() { Reuse::Never } else { Reuse::Allowed };
        Ok(Buffer::new(Allocation::new(self.device(), self.allocator.as_ref(), bytes, reuse)?, len))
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
            return work(recording?);
        }
        if queue.is_captured_outside() {
            self.prepare_for_outside_graph(queue, accesses, module)?;
            return work(queue.raw);
        }

        // Locked once each and in address order, so that threads cannot deadlock.
        let mut uses = SmallVec::<[_; 16]>::new();
        uses.extend(accesses.iter().filter_map(Access::tracked));
        uses.sort_unstable_by_key(|&(memory, mode)| (Arc::as_ptr(memory), std::cmp::Reverse(mode)));
        uses.dedup_by_key(|(memory, _)| Arc::as_ptr(memory));
        let mut locked = SmallVec::<[_; 16]>::new();
        locked.extend(uses.iter().map(|&(memory, mode)| (memory.usage.lock(), mode)));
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

    /// As [`submit`](Self::submit), for valid work that a graph can also take as a node.
    pub(crate) fn submit_node(
        &self,
        accesses: &[Access<'_>],
        module: Option<&Arc<Loaded>>,
        node: &Node,
        work: impl FnOnce(RawStream) -> Result<()>,
    ) -> Result<()> {
        let queue = self.queue("raw GPU work")?;
        if graph::is_recording(queue) {
            self.check_operands(accesses)?;
            // SAFETY: the node is the same work as the closure's.
            if let Some(outcome) = unsafe { graph::record_node(queue, accesses, module, node) } {
                return outcome;
            }
        }
        self.submit(accesses, module, work)
    }

    /// A captured stream cannot wait for work outside its graph, so the host does that now. Nothing
    /// is recorded, since nothing runs.
    fn prepare_for_outside_graph(
        &self,
        queue: &Queue,
        accesses: &[Access<'_>],
        module: Option<&Arc<Loaded>>,
    ) -> Result<()> {
        let uses = || accesses.iter().filter_map(Access::tracked);
        for (memory, _) in uses() {
            let usage = memory.usage.lock().clone();
            usage.marks().filter(|mark| !mark.is_on(queue.raw)).try_for_each(Mark::wait)?;
        }
        let owned = uses().filter(|(memory, _)| !memory.is_borrowed());
        self.state.captured_outside.lock().add(owned, module);
        Ok(())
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
