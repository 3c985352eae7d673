//! Recording work once and replaying it with one call.
//!
//! Work is recorded for the capturing thread only. The real stream stays free for other threads,
//! and ordering against other streams is left to each replay.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::Queue;
use super::recording::{Executable, Node, Recording};
use crate::error::log_in_drop;
use crate::memory::{Allocation, Mode, Usage};
use crate::module::Loaded;
use crate::{Access, Buffer, Device, Error, RawStream, Result, Stream};

thread_local! {
    static CAPTURE: RefCell<Option<Capture>> = const { RefCell::new(None) };
}

struct Capture {
    queue: Arc<Queue>,
    recording: Recording,
    touched: Touched,
    /// Scratch that an earlier operation has done with. The graph runs them in order.
    spare: Option<Buffer<u8>>,
}

/// What a graph keeps alive, by address.
#[derive(Default)]
pub(super) struct Touched {
    allocations: BTreeMap<usize, (Arc<Allocation>, Mode)>,
    modules: BTreeMap<usize, Arc<Loaded>>,
}

impl Touched {
    pub fn add<'a>(
        &mut self,
        uses: impl Iterator<Item = (&'a Arc<Allocation>, Mode)>,
        module: Option<&Arc<Loaded>>,
    ) {
        for (memory, mode) in uses {
            let entry = self.allocations.entry(Arc::as_ptr(memory).addr());
            let strongest = &mut entry.or_insert_with(|| (memory.clone(), mode)).1;
            *strongest = mode.max(*strongest);
        }
        self.modules.extend(module.map(|module| (Arc::as_ptr(module).addr(), module.clone())));
    }
}

/// Runs `inspect` on this thread's capture, if it is capturing `queue`.
fn with_capture<R>(queue: &Arc<Queue>, inspect: impl FnOnce(&mut Capture) -> R) -> Option<R> {
    let outcome = CAPTURE.try_with(|capture| {
        let mut capture = capture.borrow_mut();
        capture.as_mut().filter(|capture| Arc::ptr_eq(&capture.queue, queue)).map(inspect)
    });
    outcome.ok().flatten()
}

pub(super) fn is_recording(queue: &Arc<Queue>) -> bool {
    with_capture(queue, |_| ()).is_some()
}

/// If this thread is capturing `queue`, notes what some work touches and says where it goes.
pub(super) fn record(
    queue: &Arc<Queue>,
    accesses: &[Access<'_>],
    module: Option<&Arc<Loaded>>,
) -> Option<Result<RawStream>> {
    with_capture(queue, |Capture { recording, touched, .. }| {
        touched.add(accesses.iter().filter_map(Access::tracked), module);
        recording.stream()
    })
}

/// If this thread is capturing `queue` into a graph that takes nodes, adds one.
///
/// # Safety
/// The node is valid work on what is declared.
pub(super) unsafe fn record_node(
    queue: &Arc<Queue>,
    accesses: &[Access<'_>],
    module: Option<&Arc<Loaded>>,
    node: &Node,
) -> Option<Result<()>> {
    with_capture(queue, |Capture { recording, touched, .. }| {
        recording.takes_nodes().then(|| {
            touched.add(accesses.iter().filter_map(Access::tracked), module);
            let _current = queue.context.enter()?;
            // SAFETY: the caller's promise.
            unsafe { recording.add(node) }
        })
    })?
}

/// Runs `work` for real, although this thread is capturing.
pub(super) fn suspended<R>(work: impl FnOnce() -> R) -> R {
    let capture = CAPTURE.take();
    let outcome = work();
    CAPTURE.set(capture);
    outcome
}

pub(crate) fn forbid_any_capture(operation: &'static str) -> Result<()> {
    match CAPTURE.try_with(|capture| capture.borrow().is_some()) {
        Ok(true) => Err(Error::DuringCapture { operation }),
        _ => Ok(()),
    }
}

/// Ends the capture however the closure leaves.
struct Recorder;

impl Drop for Recorder {
    fn drop(&mut self) {
        CAPTURE.take();
    }
}

/// Captured work. It keeps alive every buffer and kernel that it touches.
pub struct Graph {
    device: Device,
    parts: Vec<Executable>,
    touched: Touched,
    /// The latest replays. Drivers do not let two threads use one graph at once.
    replays: Mutex<Usage>,
}

impl Stream {
    /// Whether [`capture`](Self::capture) works here. It does not on the CPU.
    pub fn can_capture(&self) -> bool {
        self.state.queue.is_some()
    }

    /// Whether work given to this stream now goes into a graph: because this thread is inside
    /// [`capture`](Self::capture), or the program is [capturing the driver's stream](Self::from_raw).
    pub fn is_capturing(&self) -> bool {
        self.state
            .queue
            .as_ref()
            .is_some_and(|queue| is_recording(queue) || queue.is_captured_outside())
    }

    /// The driver's stream, if work given now goes into a graph of the program's.
    pub(crate) fn captured_outside(&self) -> Option<RawStream> {
        let queue = self.state.queue.as_ref()?;
        (queue.is_captured_outside() && !is_recording(queue)).then_some(queue.raw)
    }

    /// Records, without running it, the work that `work` gives this stream on this thread.
    ///
    /// Copies to or from the host, events and waits are errors inside the closure.
    pub fn capture<E: From<Error>>(
        &self,
        work: impl FnOnce() -> Result<(), E>,
    ) -> Result<Graph, E> {
        let queue = self.queue("graph capture")?;
        self.device().check_process()?;
        forbid_any_capture("capturing another graph")?;
        let (recording, touched) = (Recording::new(queue.context), Touched::default());
        CAPTURE.set(Some(Capture { queue: queue.clone(), recording, touched, spare: None }));
        let _recorder = Recorder;
        work()?;
        let Capture { recording, touched, .. } = CAPTURE.take().expect("captures do not nest");
        let (device, replays) = (self.device().clone(), Mutex::default());
        Ok(Graph { device, parts: recording.finish()?, touched, replays })
    }

    /// Enqueues a graph's work, on the current contents of the buffers that it captured.
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        self.forbid_capture("replaying a graph")?;
        self.device().expect_own("the graph", &graph.device)?;
        let (Graph { parts, touched, replays, .. }, queue) = (graph, self.queue("graphs")?);
        let mut allocations = touched.allocations.values();
        if let Some(&operation) = allocations.find_map(|(memory, _)| memory.superseded_by.get()) {
            return Err(Error::StaleGraph { operation });
        }
        let accesses: SmallVec<[_; 16]> = (touched.allocations.values())
            .map(|(memory, mode)| Access {
                allocation: Some(memory),
                address: memory.address,
                mode: *mode,
            })
            .collect();
        let mut replays = replays.lock();
        let outcome = self.submit(&accesses, None, |raw| {
            // SAFETY: the graph keeps what it touches alive, and that is declared.
            let launch = || parts.iter().try_for_each(|part| unsafe { part.launch(raw) });
            self.timed(queue.context, raw, launch)
        });
        replays.record(&queue.mark(), Mode::Read);
        outcome.and_then(|()| if accesses.is_empty() { queue.publish() } else { Ok(()) })
    }

    /// Exchanges the spare scratch of this thread's capture. Without a capture, drops `spare`.
    pub(crate) fn swap_spare_scratch(&self, spare: Option<Buffer<u8>>) -> Option<Buffer<u8>> {
        let queue = self.state.queue.as_ref()?;
        with_capture(queue, |capture| std::mem::replace(&mut capture.spare, spare))?
    }

    pub(super) fn forbid_capture(&self, operation: &'static str) -> Result<()> {
        if self.is_capturing() { Err(Error::DuringCapture { operation }) } else { Ok(()) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // Not every HIP release keeps a graph alive for the replays in flight.
        log_in_drop(self.replays.get_mut().wait());
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph over {} buffers on {}", self.touched.allocations.len(), self.device.id())
    }
}
