//! Host memory that fails with an error where the usual way would abort, and scratch vectors.

use std::alloc::{Layout, alloc_zeroed};
use std::ptr::NonNull;

use bytemuck::{Pod, Zeroable};
use parking_lot::Mutex;
use wavelane_hal::{Buffer, Device, SliceMut, Stream};

use crate::operator::Batch;
use crate::{Error, Result};

pub(crate) fn exhausted<T>(len: usize) -> Error {
    wavelane_hal::Error::host_exhausted::<T>(len).into()
}

pub(crate) fn host_bytes() -> usize {
    Device::cpu().properties().largest_allocation
}

/// The bytes that a factorisation may take, unless the caller says.
pub(crate) fn usual_limit() -> usize {
    host_bytes() / 2
}

/// Each entry also has an index, and is held twice while the factors are made.
pub(crate) fn expect_factors_within<T>(
    what: &'static str,
    entries: usize,
    limit: usize,
) -> Result<()> {
    let bytes = entries.saturating_mul(2 * (size_of::<T>() + size_of::<u32>()));
    if bytes <= limit { Ok(()) } else { Err(Error::MemoryLimit { what, bytes, limit }) }
}

/// The system may promise more than it has, so an allocation that succeeds is no proof.
pub(crate) fn check_room<T>(len: usize) -> Result<()> {
    if len.saturating_mul(size_of::<T>()) <= host_bytes() {
        Ok(())
    } else {
        Err(exhausted::<T>(len))
    }
}

pub(crate) fn with_room<T>(len: usize) -> Result<Vec<T>> {
    check_room::<T>(len)?;
    let mut vector = Vec::new();
    vector.try_reserve_exact(len).map_err(|_| exhausted::<T>(len))?;
    Ok(vector)
}

/// The pages are untouched, so the threads that fill them share the cost of faulting them in.
pub(crate) fn zeroed<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    check_room::<T>(len)?;
    const { assert!(size_of::<T>() > 0) };
    if len == 0 {
        return Ok(Vec::new());
    }
    let layout = Layout::array::<T>(len).map_err(|_| exhausted::<T>(len))?;
    // SAFETY: the layout is that of the vector and not empty, and zeros are a valid `T`.
    unsafe {
        let start = NonNull::new(alloc_zeroed(layout)).ok_or_else(|| exhausted::<T>(len))?;
        Ok(Vec::from_raw_parts(start.cast().as_ptr(), len, len))
    }
}

pub(crate) fn filled<T: Clone>(len: usize, value: T) -> Result<Vec<T>> {
    let mut vector = with_room(len)?;
    vector.resize(len, value);
    Ok(vector)
}

pub(crate) fn collected<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut vector = with_room(items.len())?;
    vector.extend(items);
    Ok(vector)
}

#[inline]
pub(crate) fn try_push<T>(vector: &mut Vec<T>, value: T) -> Result<()> {
    if vector.len() == vector.capacity() {
        vector.try_reserve(1).map_err(|_| exhausted::<T>(2 * vector.len()))?;
    }
    vector.push(value);
    Ok(())
}

/// Device memory that an operator works in while it is applied.
#[derive(Debug)]
pub(crate) struct Scratch<T> {
    len: usize,
    memory: Mutex<Buffer<T>>,
}

impl<T: Pod> Scratch<T> {
    pub fn new(stream: &Stream, len: usize) -> Result<Self> {
        Ok(Self { len, memory: Mutex::new(stream.zeros(len)?) })
    }

    /// A second thread gets memory of its own, and so does a graph, which may be replayed at any
    /// time. `work` must write the elements before it reads them.
    pub fn lend<R>(
        &self,
        stream: &Stream,
        work: impl FnOnce(SliceMut<'_, T>) -> Result<R>,
    ) -> Result<R> {
        self.lend_times(stream, 1, work)
    }

    /// The same, so many times as long. The memory grows to the most that has been asked for.
    pub fn lend_times<R>(
        &self,
        stream: &Stream,
        times: usize,
        work: impl FnOnce(SliceMut<'_, T>) -> Result<R>,
    ) -> Result<R> {
        let len = self.len.saturating_mul(times);
        let (mut shared, mut private);
        let memory = if stream.is_capturing() {
            // SAFETY: only a GPU captures, and safe code reaches its memory through copies alone.
            private = unsafe { stream.uninitialized(len) }?;
            &mut private
        } else if let Some(guard) = self.memory.try_lock() {
            shared = guard;
            if shared.len() < len {
                *shared = stream.zeros(len)?;
            }
            &mut *shared
        } else {
            private = stream.zeros(len)?;
            &mut private
        };
        work(memory.slice_mut(..len)?)
    }
}

/// Takes so many vectors of one length from the front of scratch memory, and returns the rest too.
pub(crate) fn carve<T: Pod>(
    mut rest: SliceMut<'_, T>,
    count: usize,
    length: usize,
) -> Result<(Batch<SliceMut<'_, T>>, SliceMut<'_, T>)> {
    let mut vectors = Batch::new();
    for _ in 0..count {
        let vector;
        (vector, rest) = rest.split_at(length)?;
        vectors.push(vector);
    }
    Ok((vectors, rest))
}
