//! Recording work once and replaying it with one call.
//!
//! Work is recorded on a private driver stream, for the capturing thread only. The real stream
//! stays free for other threads, and ordering against other streams is left to each replay.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Queue;
use crate::driver::{Context, Handle, call};
use crate::error::log_in_drop;
use crate::memory::{Allocation, Mode};
use crate::module::Loaded;
use crate::{Access, Buffer, Device, Error, RawStream, Result, Stream};

/// Allows allocation and module loading during a capture.
const RELAXED: i32 = 2;

thread_local! {
    static CAPTURE: RefCell<Option<Capture>> = const { RefCell::new(None) };
}

struct Capture {
    queue: Arc<Queue>,
    recording: RawStream,
    touched: Touched,
    /// Scratch that an earlier operation has done with. The graph runs them in order.
    spare: Option<Buffer<u8>>,
}

/// What a graph keeps alive, by address.
#[derive(Default)]
struct Touched {
    allocations: BTreeMap<usize, (Arc<Allocation>, Mode)>,
    modules: BTreeMap<usize, Arc<Loaded>>,
}

impl Touched {
    fn add_module(&mut self, module: &Arc<Loaded>) {
        self.modules.insert(Arc::as_ptr(module).addr(), module.clone());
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

/// If this thread is capturing `queue`, notes what some work touches and says where it goes.
pub(super) fn record(
    queue: &Arc<Queue>,
    accesses: &[Access<'_>],
    module: Option<&Arc<Loaded>>,
) -> Option<RawStream> {
    with_capture(queue, |Capture { recording, touched, .. }| {
        for (memory, mode) in accesses.iter().filter_map(Access::tracked) {
            let entry = touched.allocations.entry(Arc::as_ptr(memory).addr());
            let strongest = &mut entry.or_insert_with(|| (memory.clone(), mode)).1;
            *strongest = mode.max(*strongest);
        }
        module.into_iter().for_each(|module| touched.add_module(module));
        *recording
    })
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
struct Recorder {
    recording: Queue,
    open: bool,
}

impl Recorder {
    fn begin(queue: &Arc<Queue>) -> Result<Self> {
        forbid_any_capture("capturing another graph")?;
        let recording = Queue::create(queue.context)?;
        // SAFETY: the stream is alive and ours alone.
        unsafe { call!(queue.context, begin_capture(recording.raw, RELAXED)) }?;
        CAPTURE.set(Some(Capture {
            queue: queue.clone(),
            recording: recording.raw,
            touched: Touched::default(),
            spare: None,
        }));
        Ok(Self { recording, open: true })
    }

    /// Ends the capture, and lends the driver's description of the graph to `consume`.
    fn end<R>(&mut self, consume: impl FnOnce(Handle, Touched) -> Result<R>) -> Result<R> {
        self.open = false;
        let touched = CAPTURE.take().map(|capture| capture.touched).unwrap_or_default();
        let (context, mut description) = (self.recording.context, Handle::default());
        // SAFETY: the stream is capturing, and the out-pointer is valid.
        unsafe { call!(context, end_capture(self.recording.raw, &mut description)) }?;
        let outcome = consume(description, touched);
        // SAFETY: an instantiated graph does not need its description.
        log_in_drop(unsafe { call!(context, graph_destroy(description)) });
        outcome
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if self.open {
            log_in_drop(self.end(|_, _| Ok(())));
        }
    }
}

/// Captured work. It keeps alive every buffer and kernel that it touches.
pub struct Graph {
    device: Device,
    context: &'static Context,
    executable: Handle,
    touched: Touched,
    /// Drivers do not let two threads use one graph at once.
    launching: parking_lot::Mutex<()>,
}

impl Stream {
    /// Whether [`capture`](Self::capture) works here. It does not on the CPU.
    pub fn can_capture(&self) -> bool {
        self.state.queue.is_some()
    }

    /// Whether this thread is inside [`capture`](Self::capture) on this stream.
    pub fn is_capturing(&self) -> bool {
        self.state.queue.as_ref().is_some_and(|queue| with_capture(queue, |_| ()).is_some())
    }

    /// Records, without running it, the work that `work` gives this stream on this thread.
    ///
    /// Copies to or from the host, events and waits are errors inside the closure.
    pub fn capture<E: From<Error>>(
        &self,
        work: impl FnOnce() -> Result<(), E>,
    ) -> Result<Graph, E> {
        let queue = self.queue("graph capture")?;
        let mut recorder = Recorder::begin(queue)?;
        work()?;
        let (device, context) = (self.device().clone(), queue.context);
        Ok(recorder.end(|description, touched| {
            let mut executable = Handle::default();
            // SAFETY: the description is alive and the out-pointer is valid.
            unsafe { call!(context, graph_instantiate(&mut executable, description, 0)) }?;
            Ok(Graph { device, context, executable, touched, launching: Default::default() })
        })?)
    }

    /// Enqueues a graph's work, on the current contents of the buffers that it captured.
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        self.forbid_capture("replaying a graph")?;
        self.device().expect_own("the graph", &graph.device)?;
        let Graph { context, executable, ref touched, .. } = *graph;
        let accesses: SmallVec<[_; 16]> = (touched.allocations.values())
            .map(|(memory, mode)| Access {
                allocation: Some(memory),
                address: memory.address,
                mode: *mode,
            })
            .collect();
        let _launching = graph.launching.lock();
        self.submit(&accesses, None, |raw| {
            // SAFETY: the graph keeps what it touches alive, and that is declared.
            self.timed(context, raw, || unsafe { call!(context, graph_launch(executable, raw)) })
        })?;
        let mark = self.queue("graphs")?.mark();
        touched.modules.values().for_each(|module| module.record_use(&mark));
        Ok(())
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
        self.touched.modules.values().for_each(|module| log_in_drop(module.wait()));
        // SAFETY: we created the graph, and its kernels have finished.
        log_in_drop(unsafe { call!(self.context, graph_release(self.executable)) });
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph over {} buffers on {}", self.touched.allocations.len(), self.device.id())
    }
}
