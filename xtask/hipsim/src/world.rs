//! Everything that the runtime holds, and the deferred running of streams.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};

use crate::capture::Capture;
use crate::guarded::Guarded;
use crate::machine::{Kernel, Launch};
use crate::module::Module;

/// The name of a stream, event, module, function or graph.
pub type Handle = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(i32)]
pub enum Status {
    Success = 0,
    InvalidValue = 1,
    OutOfMemory = 2,
    NoDevice = 100,
    InvalidDevice = 101,
    InvalidImage = 200,
    InvalidHandle = 400,
    NotFound = 500,
    NotReady = 600,
    LaunchOutOfResources = 701,
    LaunchFailure = 719,
    StreamCaptureUnsupported = 900,
    StreamCaptureInvalidated = 901,
}

pub type Result<T = ()> = std::result::Result<T, Status>;

#[derive(Clone)]
pub enum Work {
    Copy { from: usize, into: usize, bytes: usize },
    Fill { into: usize, value: u8, bytes: usize },
    Launch(Arc<Launch>),
    Record(Arc<Mutex<Option<Instant>>>),
    Wait(Point),
}

/// The moment when a stream has finished this many pieces of work.
#[derive(Clone, Copy)]
pub struct Point {
    pub stream: Handle,
    pub finished: u64,
}

#[derive(Default)]
pub struct Stream {
    pub device: usize,
    pub pending: VecDeque<Work>,
    pub finished: u64,
    pub capture: Option<Capture>,
}

#[derive(Clone)]
pub struct Recorded {
    pub point: Point,
    pub time: Arc<Mutex<Option<Instant>>>,
}

pub struct Allocation {
    /// `None` for pinned host memory.
    pub device: Option<usize>,
    pub memory: Guarded,
}

/// Fails one call after letting some through.
#[derive(Default)]
pub struct Countdown(pub Option<usize>);

impl Countdown {
    pub fn tick(&mut self, failure: Status) -> Result {
        let is_due = self.0 == Some(0);
        self.0 = self.0.and_then(|left| left.checked_sub(1));
        if is_due { Err(failure) } else { Ok(()) }
    }
}

#[derive(Default)]
pub struct World {
    handles: Handle,
    pub allocations: HashMap<usize, Allocation>,
    pub streams: HashMap<Handle, Stream>,
    pub events: HashMap<Handle, Option<Recorded>>,
    pub modules: HashMap<Handle, Module>,
    pub kernels: HashMap<Handle, Kernel>,
    pub graphs: HashMap<Handle, Vec<Work>>,
    pub lost_devices: Vec<usize>,
    pub allocations_left: Option<usize>,
    pub failing_allocation: Countdown,
    pub failing_launch: Countdown,
}

/// The one lock also means that one kernel runs at a time.
pub fn world() -> MutexGuard<'static, World> {
    static WORLD: LazyLock<Mutex<World>> = LazyLock::new(Mutex::default);
    WORLD.lock()
}

impl World {
    pub fn new_handle(&mut self) -> Handle {
        self.handles += 1;
        self.handles
    }

    /// Only the first device has a null stream.
    pub fn stream(&mut self, handle: Handle) -> Result<&mut Stream> {
        if handle == 0 {
            return Ok(self.streams.entry(handle).or_default());
        }
        self.streams.get_mut(&handle).ok_or(Status::InvalidHandle)
    }

    pub fn bytes_in_use(&self, device: usize) -> usize {
        let on_device = self.allocations.values().filter(|block| block.device == Some(device));
        on_device.map(|block| block.memory.len()).sum()
    }

    pub fn check_alive(&self, device: usize) -> Result {
        if self.lost_devices.contains(&device) { Err(Status::LaunchFailure) } else { Ok(()) }
    }

    pub fn enqueue(&mut self, handle: Handle, work: Work) -> Result {
        let stream = self.stream(handle)?;
        let device = stream.device;
        match &mut stream.capture {
            Some(capture) if capture.is_invalidated => {
                return Err(Status::StreamCaptureInvalidated);
            }
            Some(capture) => capture.work.push(work),
            None => stream.pending.push_back(work),
        }
        self.check_alive(device)
    }

    pub fn end_of(&mut self, handle: Handle) -> Result<Point> {
        let stream = self.stream(handle)?;
        if let Some(capture) = &mut stream.capture {
            capture.is_invalidated = true;
            return Err(Status::StreamCaptureUnsupported);
        }
        Ok(Point { stream: handle, finished: stream.finished + stream.pending.len() as u64 })
    }

    /// Runs exactly the work that the point depends on. A destroyed stream has none left.
    pub fn reach(&mut self, point: Point) -> Result {
        while let Some(stream) = self.streams.get_mut(&point.stream) {
            let device = stream.device;
            let Some(work) = stream.pending.pop_front_if(|_| stream.finished < point.finished)
            else {
                return self.check_alive(device);
            };
            stream.finished += 1;
            if self.check_alive(device).is_ok() && self.run(work).is_err() {
                self.lost_devices.push(device);
            }
        }
        Ok(())
    }

    fn run(&mut self, work: Work) -> Result {
        match work {
            // SAFETY: as with a real runtime, the caller keeps this memory valid until now.
            Work::Copy { from, into, bytes } => unsafe {
                (into as *mut u8).copy_from(from as *const u8, bytes);
            },
            // SAFETY: likewise.
            Work::Fill { into, value, bytes } => unsafe {
                (into as *mut u8).write_bytes(value, bytes)
            },
            Work::Record(time) => *time.lock() = Some(Instant::now()),
            Work::Wait(point) => self.reach(point)?,
            Work::Launch(launch) => {
                let is_loaded = self.modules.contains_key(&launch.kernel.module);
                let outcome =
                    if is_loaded { launch.run() } else { Err("its module was unloaded".into()) };
                outcome.map_err(|fault| {
                    eprintln!("hipsim: {} failed: {fault}", launch.kernel.name);
                    Status::LaunchFailure
                })?;
            }
        }
        Ok(())
    }
}
