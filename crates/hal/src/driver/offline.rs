//! The driver of an offline device: it accepts work, runs none, and so has no result to give.

use std::ffi::c_char;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::table::{NOT_SUPPORTED, SUCCESS, Status, Table};
use super::{Handle, RawStream};
use crate::DevicePtr;

pub(super) fn table() -> Table {
    Table {
        allocate,
        allocate_pinned,
        copy_to_host,
        event_elapsed,
        cuda_error_text: Some(error_text),
        ..Table::inert()
    }
}

/// Gives distinct and aligned addresses, as a driver would, with no memory behind them.
unsafe extern "C" fn allocate(address: *mut DevicePtr, bytes: usize) -> Status {
    const ALIGNMENT: usize = 256;
    static NEXT: AtomicUsize = AtomicUsize::new(ALIGNMENT);
    let start = NEXT.fetch_add(bytes.next_multiple_of(ALIGNMENT), Ordering::Relaxed);
    // SAFETY: the caller passes a valid out-pointer.
    unsafe { address.write(DevicePtr::from_ptr(std::ptr::without_provenance::<u8>(start))) };
    SUCCESS
}

extern "C" fn allocate_pinned(_: *mut DevicePtr, _: usize, _: u32) -> Status {
    NOT_SUPPORTED
}

extern "C" fn copy_to_host(_: DevicePtr, _: DevicePtr, _: usize, _: RawStream) -> Status {
    NOT_SUPPORTED
}

extern "C" fn event_elapsed(_: *mut f32, _: Handle, _: Handle) -> Status {
    NOT_SUPPORTED
}

unsafe extern "C" fn error_text(_: Status, text: *mut *const c_char) -> Status {
    // SAFETY: the caller passes a valid out-pointer.
    unsafe { text.write(c"an offline device only selects and compiles".as_ptr()) };
    SUCCESS
}
