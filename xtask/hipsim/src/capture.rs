//! What a runtime forbids while streams are being captured.

use std::cell::Cell;
use std::ffi::c_int;
use std::thread::{self, ThreadId};

use crate::world::{Result, Status, Work, World};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Global,
    ThreadLocal,
    Relaxed,
}

impl Mode {
    pub fn numbered(number: c_int) -> Result<Self> {
        let modes = [Self::Global, Self::ThreadLocal, Self::Relaxed];
        modes.get(number as usize).copied().ok_or(Status::InvalidValue)
    }
}

thread_local!(pub static THREAD_MODE: Cell<Mode> = const { Cell::new(Mode::Global) });

pub struct Capture {
    pub work: Vec<Work>,
    pub is_invalidated: bool,
    mode: Mode,
    thread: ThreadId,
}

impl Capture {
    pub fn begin(mode: Mode) -> Self {
        Self { work: Vec::new(), is_invalidated: false, mode, thread: thread::current().id() }
    }
}

impl World {
    /// Allocating and freeing are allowed or not by the modes of the thread and of each capture.
    pub fn check_capture_modes(&mut self) -> Result {
        let (mode, thread) = (THREAD_MODE.get(), thread::current().id());
        self.invalidate_captures(|capture| match (mode, capture.mode) {
            (Mode::Relaxed, _) | (_, Mode::Relaxed) => false,
            (Mode::Global, Mode::Global) => true,
            _ => capture.thread == thread,
        })
    }

    /// From ROCm 6.2, a call that waits for the device ruins every capture, whatever the modes.
    pub fn check_no_capture(&mut self) -> Result {
        self.invalidate_captures(|_| true)
    }

    fn invalidate_captures(&mut self, forbids: impl Fn(&Capture) -> bool) -> Result {
        let captures = self.streams.values_mut().filter_map(|stream| stream.capture.as_mut());
        let mut outcome = Ok(());
        for capture in captures.filter(|capture| forbids(capture)) {
            capture.is_invalidated = true;
            outcome = Err(Status::StreamCaptureUnsupported);
        }
        outcome
    }
}
