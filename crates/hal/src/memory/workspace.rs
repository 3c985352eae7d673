//! Scratch memory for operations.

use parking_lot::{Mutex, MutexGuard};

use crate::{Buffer, Error, Result, SliceMut, Stream};

/// The scratch memory of a library handle: growing, fixed, or the caller's.
#[derive(Debug, Default)]
pub struct Workspace {
    limit: Option<usize>,
    memory: Mutex<Option<Buffer<u8>>>,
}

/// The use of a workspace for one operation. On a GPU, other threads wait until it drops.
#[derive(Debug)]
pub struct Scratch<'a> {
    memory: Lease<'a>,
    bytes: usize,
}

#[derive(Debug)]
enum Lease<'a> {
    Shared(MutexGuard<'a, Option<Buffer<u8>>>),
    Private(Buffer<u8>, Stream),
    Empty,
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

    /// Uses the caller's buffer, which should be aligned to 16 bytes, and never grows.
    pub fn from_buffer(buffer: Buffer<u8>) -> Self {
        Self { limit: Some(buffer.len()), memory: Mutex::new(Some(buffer)) }
    }

    /// Gives the memory back.
    pub fn into_buffer(self) -> Option<Buffer<u8>> {
        self.memory.into_inner()
    }

    /// The bytes held now.
    pub fn size(&self) -> usize {
        self.limit.unwrap_or_else(|| self.memory.lock().as_ref().map_or(0, Buffer::len))
    }

    /// The most that one operation can have, unless the workspace grows.
    pub fn limit(&self) -> Option<usize> {
        self.limit
    }

    /// Takes `bytes` for one operation on `stream`. Their contents are unspecified.
    pub fn lease(&self, stream: &Stream, bytes: usize) -> Result<Scratch<'_>> {
        if let Some(available) = self.limit.filter(|&limit| limit < bytes) {
            return Err(Error::WorkspaceTooSmall { needed: bytes, available });
        }
        let memory = if bytes == 0 {
            Lease::Empty
        } else if let Some(mut memory) = self.share(stream) {
            match &*memory {
                Some(held) if held.len() >= bytes => {
                    stream.device().expect_own("the workspace", held.device())?;
                }
                _ => {
                    // Freed first, so that the old and the new never need room together.
                    *memory = None;
                    *memory = Some(scratch_buffer(stream, bytes)?);
                }
            }
            Lease::Shared(memory)
        } else {
            let spare = stream.swap_spare_scratch(None).filter(|spare| spare.len() >= bytes);
            Lease::Private(spare.map_or_else(|| scratch_buffer(stream, bytes), Ok)?, stream.clone())
        };
        Ok(Scratch { memory, bytes })
    }

    /// The memory, unless this operation must have its own. A graph may be replayed beside other
    /// users. On the CPU the holder may be this very thread, which a thread pool has given more
    /// work while it waits.
    fn share(&self, stream: &Stream) -> Option<MutexGuard<'_, Option<Buffer<u8>>>> {
        if stream.device().is_cpu() {
            return self.memory.try_lock();
        }
        (!stream.is_capturing()).then(|| self.memory.lock())
    }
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
            Lease::Shared(memory) => memory.as_mut()?,
            Lease::Private(buffer, _) => buffer,
            Lease::Empty => return None,
        };
        buffer.slice_mut(..self.bytes).ok()
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        if let Lease::Private(buffer, stream) = std::mem::replace(&mut self.memory, Lease::Empty) {
            stream.swap_spare_scratch(Some(buffer));
        }
    }
}
