//! Memory between guard pages, and a report of who ran into one.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

/// A multiple of every page size, and wider than a stray row of a small matrix.
const GUARD: usize = 64 << 10;
const ALIGNMENT: usize = 16;

/// Bytes that end at a guard, to within their alignment.
pub struct Guarded {
    mapping: *mut u8,
    usable: usize,
    len: usize,
}

// SAFETY: the mapping is owned, and tied to no thread.
unsafe impl Send for Guarded {}

impl Guarded {
    pub fn new(len: usize) -> Option<Self> {
        let len = len.next_multiple_of(ALIGNMENT);
        let usable = len.next_multiple_of(GUARD);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a fresh mapping is made, and only its middle is opened.
        unsafe {
            let mapping =
                libc::mmap(ptr::null_mut(), usable + 2 * GUARD, libc::PROT_NONE, flags, -1, 0);
            let memory = (mapping != libc::MAP_FAILED).then(|| Self {
                mapping: mapping.cast(),
                usable,
                len,
            })?;
            let opened =
                libc::mprotect(memory.origin().cast(), usable, libc::PROT_READ | libc::PROT_WRITE);
            (opened == 0).then(|| memory.poison())?;
            Some(memory)
        }
    }

    /// The page boundary at or before the start.
    pub fn origin(&self) -> *mut u8 {
        self.mapping.wrapping_add(GUARD)
    }

    pub fn start(&self) -> *mut u8 {
        self.origin().wrapping_add(self.usable - self.len)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// All ones is NaN in every floating-point type.
    pub fn poison(&self) {
        // SAFETY: these bytes are ours and writable.
        unsafe { self.start().write_bytes(0xff, self.len) }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping made in `new`.
        unsafe { libc::munmap(self.mapping.cast(), self.usable + 2 * GUARD) };
    }
}

static REPORT: AtomicPtr<String> = AtomicPtr::new(ptr::null_mut());
static PREVIOUS_HANDLER: OnceLock<libc::sigaction> = OnceLock::new();

/// Runs `work`, and names `kernel` on standard error if it dies on a bad address.
pub fn blaming<R>(kernel: &str, work: impl FnOnce() -> R) -> R {
    // SAFETY: zeros are a valid `sigaction`, and the handler only writes and restores.
    PREVIOUS_HANDLER.get_or_init(|| unsafe {
        let (mut ours, mut previous): (libc::sigaction, _) = std::mem::zeroed();
        ours.sa_sigaction = report as *const () as usize;
        ours.sa_flags = libc::SA_ONSTACK;
        libc::sigaction(libc::SIGSEGV, &ours, &mut previous);
        previous
    });
    let mut message = format!("hipsim: {kernel} accessed memory out of bounds\n");
    REPORT.store(&mut message, Ordering::SeqCst);
    let outcome = work();
    REPORT.store(ptr::null_mut(), Ordering::SeqCst);
    outcome
}

extern "C" fn report(_signal: c_int) {
    // SAFETY: the message outlives its time in `REPORT`. On return the access faults again, and
    // goes to the previous handler.
    unsafe {
        if let Some(message) = REPORT.load(Ordering::SeqCst).as_ref() {
            libc::write(libc::STDERR_FILENO, message.as_ptr().cast::<c_void>(), message.len());
        }
        if let Some(previous) = PREVIOUS_HANDLER.get() {
            libc::sigaction(libc::SIGSEGV, previous, ptr::null_mut());
        }
    }
}
