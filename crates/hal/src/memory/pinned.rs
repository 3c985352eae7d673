use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;

use super::allocator::{self, Kind};
use super::byte_size;
use crate::error::log_in_drop;
use crate::{Device, DevicePtr, Error, Event, Result};

/// Page-locked host memory, which a GPU can copy to and from while the host goes on.
///
/// The buffer holds on to the copy in flight: reading, writing or dropping it waits for that copy.
pub struct PinnedBuffer<T> {
    pub(crate) device: Device,
    pub(crate) address: DevicePtr,
    pub(crate) copy: Option<Event>,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> PinnedBuffer<T> {
    /// `len` zeros, for copies to and from `device`.
    pub fn zeros(device: &Device, len: usize) -> Result<Self> {
        let bytes = byte_size::<T>(len)?;
        let fits = bytes <= Device::cpu().properties().largest_allocation;
        let address = if fits { allocator::allocate(device, Kind::Pinned, bytes)? } else { None };
        let address = address.ok_or_else(|| Error::host_exhausted::<T>(len))?;
        // SAFETY: this is fresh host memory of that size.
        unsafe { address.as_ptr::<u8>().write_bytes(0, bytes) };
        Ok(Self { device: device.clone(), address, copy: None, len, element: PhantomData })
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether the elements can be reached without waiting.
    pub fn is_ready(&self) -> Result<bool> {
        self.copy.as_ref().map_or(Ok(true), Event::is_complete)
    }

    /// The elements, once the copy in flight has finished.
    pub fn wait(&mut self) -> Result<&mut [T]> {
        self.finish_copy()?;
        // SAFETY: the memory is ours and initialised, and no copy is using it.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.address.as_ptr(), self.len) })
    }
}

impl<T> PinnedBuffer<T> {
    fn finish_copy(&mut self) -> Result<()> {
        self.copy.as_ref().map_or(Ok(()), Event::synchronize)?;
        self.copy = None;
        Ok(())
    }
}

impl<T> Drop for PinnedBuffer<T> {
    fn drop(&mut self) {
        log_in_drop(self.finish_copy());
        let bytes = self.len * size_of::<T>();
        // SAFETY: `zeros` allocated the block, and its copy has finished or the device is lost.
        log_in_drop(unsafe { allocator::free(&self.device, Kind::Pinned, self.address, bytes) });
    }
}

impl<T> fmt::Debug for PinnedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PinnedBuffer of {} for {}", self.len, self.device.id())
    }
}
