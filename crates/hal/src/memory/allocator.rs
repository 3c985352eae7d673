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

/// A pass over a large tensor would otherwise miss in the page tables every 4 KiB.
#[cfg(target_os = "linux")]
fn ask_for_huge_pages(first: *mut u8, bytes: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = first.align_offset(HUGE_PAGE);
    let whole = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if whole > 0 {
        // SAFETY: the range is ours, and this advice changes no byte. A refusal costs only speed.
        unsafe { libc::madvise(first.add(skipped).cast(), whole, libc::MADV_HUGEPAGE) };
    }
}

/// Memory straight from the driver or the system, or `None` if it has no room.
pub(crate) fn allocate(device: &Device, kind: Kind, bytes: usize) -> Result<Option<DevicePtr>> {
    let Some(context) = device.context() else {
        let layout = Layout::from_size_align(bytes.max(1), HOST_ALIGNMENT).ok();
        // SAFETY: the size is not zero.
        let pointer = layout.map(|layout| unsafe { std::alloc::alloc(layout) });
        let pointer = pointer.filter(|pointer| !pointer.is_null());
        #[cfg(target_os = "linux")]
        pointer.inspect(|&first| ask_for_huge_pages(first, bytes));
        return Ok(pointer.map(|p| DevicePtr::from_ptr(p)));
    };
    let mut address = DevicePtr::NULL;
    // SAFETY: the out-pointer is valid.
    let outcome = unsafe {
        match kind {
            Kind::Device => {
                // Kernels may read the rest of an aligned 16 bytes, and checkers should not mind.
                call!(context, allocate(&mut address, bytes.max(1).saturating_add(15) & !15))
            }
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
