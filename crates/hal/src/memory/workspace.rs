//! Scratch memory for operations.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::{Mutex, MutexGuard, ReentrantMutex, ReentrantMutexGuard};

use super::allocation::ALIGNMENT;
use crate::{Buffer, Error, RawStream, Result, SliceMut, Stream};

/// The scratch memory of a library handle: growing, fixed, or the caller's.
#[derive(Debug, Default)]
pub struct Workspace {
    limit: Option<usize>,
    size: AtomicUsize,
    /// Other threads wait here, so that only its holder can find `memory` locked.
    turn: ReentrantMutex<()>,
    memory: Mutex<Option<Buffer<u8>>>,
    /// Scratch for the program's own graphs, by the stream that they were captured on. It is never
    /// given back, since only the program knows when they are done.
    captured: Mutex<Vec<(RawStream, Buffer<u8>)>>,
    is_captured: AtomicBool,
}

/// The use of a workspace for one operation. On a GPU, other threads wait until it drops.
#[derive(Debug)]
pub struct Scratch<'a> {
    memory: Lease<'a>,
    bytes: usize,
}

#[derive(Debug)]
enum Lease<'a> {
    Shared(Held<'a>),
    Private(Buffer<u8>, Stream),
    Captured(Buffer<u8>, RawStream, &'a Workspace),
    Empty,
}

/// The fields drop in this order, so the next thread finds the memory free.
#[derive(Debug)]
struct Held<'a> {
    memory: MutexGuard<'a, Option<Buffer<u8>>>,
    _turn: ReentrantMutexGuard<'a, ()>,
}

impl Workspace {
    /// Starts empty, and grows to the largest need.
    pub fn growing() -> Self {
        Self::default()
    }

    /// Allocates `bytes` now, and never again.
    pub fn fixed(stream: &Stream, bytes: usize) -> Result<Self> {
        stream.zeros(bytes).map(Self::from_buffer)
    }

    /// Uses the caller's buffer, which must be aligned to 16 bytes, and never grows.
    pub fn from_buffer(buffer: Buffer<u8>) -> Self {
        let (limit, size) = (Some(buffer.len()), buffer.len().into());
        Self { limit, size, memory: Mutex::new(Some(buffer)), ..Self::default() }
    }

    /// Gives the memory back.
    pub fn into_buffer(self) -> Option<Buffer<u8>> {
        self.memory.into_inner()
    }

    /// The bytes held now.
    pub fn size(&self) -> usize {
        self.size.load(Ordering::Relaxed)
    }

    /// The most that one operation can have, unless the workspace grows.
    pub fn limit(&self) -> Option<usize> {
        self.limit
    }

    /// Whether a graph that the program captured on [its own stream](Stream::from_raw) uses this
    /// workspace, which must then outlive it.
    pub fn is_captured(&self) -> bool {
        self.is_captured.load(Ordering::Relaxed)
    }

    /// Takes `bytes` for one operation on `stream`. Their contents are unspecified.
    ///
    /// A thread that holds a lease already gets newly allocated memory.
    pub fn lease(&self, stream: &Stream, bytes: usize) -> Result<Scratch<'_>> {
        if let Some(available) = self.limit.filter(|&limit| limit < bytes) {
            return Err(Error::WorkspaceTooSmall { needed: bytes, available });
        }
        stream.device().check_process()?;
        if bytes == 0 {
            return Ok(Scratch { memory: Lease::Empty, bytes });
        }
        let outside = stream.captured_outside();
        let is_shared = match outside {
            Some(_) => {
                self.is_captured.store(true, Ordering::Relaxed);
                self.limit.is_some()
            }
            // A graph may be replayed beside other users.
            None => !stream.is_capturing(),
        };
        let memory = if let Some(mut held) = is_shared.then(|| self.share(stream)).flatten() {
            match &*held.memory {
                Some(buffer) if buffer.len() >= bytes => check_usable(stream, buffer)?,
                _ => {
                    // Freed first, so that the old and the new never need room together.
                    *held.memory = None;
                    self.size.store(0, Ordering::Relaxed);
                    *held.memory = Some(scratch_buffer(stream, bytes)?);
                    self.size.store(bytes, Ordering::Relaxed);
                }
            }
            Lease::Shared(held)
        } else if let Some(raw) = outside {
            Lease::Captured(self.take_captured(stream, raw, bytes)?, raw, self)
        } else {
            let spare = stream.swap_spare_scratch(None).filter(|spare| spare.len() >= bytes);
            Lease::Private(spare.map_or_else(|| scratch_buffer(stream, bytes), Ok)?, stream.clone())
        };
        Ok(Scratch { memory, bytes })
    }

    /// The memory, unless this operation must have its own. On the CPU the holder may be waiting
    /// for this very thread, in a thread pool.
    fn share(&self, stream: &Stream) -> Option<Held<'_>> {
        let turn = if stream.device().is_cpu() { self.turn.try_lock()? } else { self.turn.lock() };
        Some(Held { _turn: turn, memory: self.memory.try_lock()? })
    }

    /// Sizes double, so that a program which captures again and again holds a bounded amount.
    fn take_captured(&self, stream: &Stream, raw: RawStream, bytes: usize) -> Result<Buffer<u8>> {
        let mut captured = self.captured.lock();
        let serves = |(owner, buffer): &(RawStream, Buffer<u8>)| {
            *owner == raw && buffer.len() >= bytes && buffer.device() == stream.device()
        };
        match captured.iter().position(serves) {
            Some(place) => Ok(captured.remove(place).1),
            None => scratch_buffer(stream, bytes.checked_next_power_of_two().unwrap_or(bytes)),
        }
    }
}

fn check_usable(stream: &Stream, buffer: &Buffer<u8>) -> Result<()> {
    stream.device().expect_own("the workspace", buffer.device())?;
    if buffer.as_slice().access().address().is_aligned_to(ALIGNMENT) {
        return Ok(());
    }
    let (device, feature) = (stream.device().id(), "a workspace that is not aligned to 16 bytes");
    Err(Error::Unsupported { device, feature })
}

fn scratch_buffer(stream: &Stream, bytes: usize) -> Result<Buffer<u8>> {
    if stream.device().is_cpu() {
        return stream.zeros(bytes);
    }
    // SAFETY: safe code reaches GPU memory only through copies, which yield arbitrary bytes.
    unsafe { stream.uninitialized(bytes) }
}

impl Scratch<'_> {
    /// The leased bytes, or `None` if none were asked for.
    pub fn bytes(&mut self) -> Option<SliceMut<'_, u8>> {
        let buffer = match &mut self.memory {
            Lease::Shared(held) => held.memory.as_mut()?,
            Lease::Private(buffer, _) | Lease::Captured(buffer, ..) => buffer,
            Lease::Empty => return None,
        };
        buffer.slice_mut(..self.bytes).ok()
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        match std::mem::replace(&mut self.memory, Lease::Empty) {
            Lease::Private(buffer, stream) => drop(stream.swap_spare_scratch(Some(buffer))),
            Lease::Captured(buffer, raw, workspace) => {
                workspace.captured.lock().push((raw, buffer))
            }
            Lease::Shared(_) | Lease::Empty => {}
        }
    }
}
