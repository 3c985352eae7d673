//! Loaded code objects.

use std::ffi::c_void;
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::compile::MAGIC;
use crate::machine::Machine;

/// Mirrors `Entry` in runtime.h.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Entry {
    pub run: unsafe extern "C" fn(*const Machine, *const *const c_void),
    parameters: usize,
    bytes: [usize; 32],
}

impl Entry {
    pub fn parameter_sizes(&self) -> &[usize] {
        &self.bytes[..self.parameters]
    }
}

pub struct Module(libloading::Library);

impl Module {
    /// # Safety
    /// `image` has eight readable bytes, and if they are ours, the rest of a code object.
    pub unsafe fn load(image: *const u8) -> Option<Self> {
        // The loader takes two files of one name for the same library.
        static LOADED: AtomicUsize = AtomicUsize::new(0);
        let prefix = format!("hipsim-{}-", LOADED.fetch_add(1, Ordering::Relaxed));
        // SAFETY: the caller's promise; and `compile` made the library.
        unsafe {
            (image.cast::<[u8; 8]>().read() == *MAGIC).then_some(())?;
            let len = u64::from_le_bytes(image.add(8).cast::<[u8; 8]>().read()) as usize;
            let mut file = tempfile::NamedTempFile::with_prefix(prefix).ok()?;
            file.write_all(std::slice::from_raw_parts(image.add(16), len)).ok()?;
            libloading::Library::new(file.path().as_os_str()).ok().map(Self)
        }
    }

    pub fn entry(&self, name: &str) -> Option<Entry> {
        // SAFETY: `compile` gives these symbols this type.
        unsafe { self.0.get::<*const Entry>(format!("hipsim_{name}")).ok().map(|entry| **entry) }
    }
}
