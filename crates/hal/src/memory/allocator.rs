//! Where memory comes from.

use std::alloc::Layout;

use crate::driver::{OUT_OF_MEMORY, call};
use crate::{Device, DevicePtr, Error, Result};

/// A source of memory that replaces the device's pool; see
/// [`Stream::with_allocator`](crate::Stream::with_allocator).
///
/// # Safety
/// `allocate` returns that many bytes on that device, aligned to at least 16, which nothing else
/// touches until they are passed to `free`.
pub unsafe trait Allocator: Send + Sync {
    /// A block of `bytes`, which is never zero, or `None` if there is no room.
    fn allocate(&self, device: &Device, bytes: usize) -> Option<DevicePtr>;

    /// Takes a block back.
    ///
    /// # Safety
    /// The block came from `allocate` with these arguments, and all work on it has finished.
    unsafe fn free(&self, device: &Device, address: DevicePtr, bytes: usize);
}

/// A cache line, and the widest vector.
const HOST_ALIGNMENT: usize = 64;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Device,
    Pinned,
}

/// Memory straight from the driver or the system, or `None` if it has no room.
pub(crate) fn allocate(device: &Device, kind: Kind, bytes: usize) -> Result<Option<DevicePtr>> {
    let Some(context) = device.context() else {
        let layout = Layout::from_size_align(bytes.max(1), HOST_ALIGNMENT).ok();
        // SAFETY: the size is not zero.
        let pointer = layout.map(|layout| unsafe { std::alloc::alloc(layout) });
        return Ok(pointer.filter(|pointer| !pointer.is_null()).map(|p| DevicePtr::from_ptr(p)));
    };
    let mut address = DevicePtr::NULL;
    // SAFETY: the out-pointer is valid.
    let outcome = unsafe {
        match kind {
            Kind::Device => call!(context, allocate(&mut address, bytes.max(1))),
            Kind::Pinned => call!(context, allocate_pinned(&mut address, bytes.max(1), 0)),
        }
    };
    match outcome {
        Err(Error::Driver { code: OUT_OF_MEMORY, .. }) => Ok(None),
        other => other.map(|()| Some(address)),
    }
}

/// # Safety
/// The block came from [`allocate`] with these arguments, and all work on it has finished.
pub(crate) unsafe fn free(
    device: &Device,
    kind: Kind,
    address: DevicePtr,
    bytes: usize,
) -> Result<()> {
    // SAFETY: the caller's promise, which also means that the layout was valid.
    unsafe {
        match (device.context(), kind) {
            (Some(context), Kind::Device) => call!(context, free(address)),
            (Some(context), Kind::Pinned) => call!(context, free_pinned(address)),
            (None, _) => {
                let layout = Layout::from_size_align_unchecked(bytes.max(1), HOST_ALIGNMENT);
                std::alloc::dealloc(address.as_ptr(), layout);
                Ok(())
            }
        }
    }
}
