//! A block of device memory, and one use of it.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::pool::{Block, Reuse};
use super::{Allocator, Usage};
use crate::error::log_in_drop;
use crate::{Device, Error, Result};

/// An address in a device's memory, laid out as a kernel's pointer argument.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct DevicePtr(u64);

impl DevicePtr {
    /// The null pointer.
    pub const NULL: Self = Self(0);

    /// Wraps a raw pointer.
    pub fn from_ptr<T>(pointer: *const T) -> Self {
        Self(pointer as u64)
    }

    /// The raw pointer. Only the CPU's memory can be read through it.
    pub fn as_ptr<T>(self) -> *mut T {
        self.0 as *mut T
    }

    /// The address this many bytes further on.
    pub fn byte_offset(self, bytes: isize) -> Self {
        Self(self.0.wrapping_add_signed(bytes as i64))
    }

    /// Whether the address is a multiple of `bytes`.
    pub fn is_aligned_to(self, bytes: usize) -> bool {
        self.0.is_multiple_of(bytes as u64)
    }

    pub(crate) fn offset<T>(self, elements: isize) -> Self {
        self.byte_offset(elements.wrapping_mul(size_of::<T>() as isize))
    }
}

impl fmt::Debug for DevicePtr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// Every allocation starts on a multiple of this, which suits the widest loads and tensor maps.
pub(crate) const ALIGNMENT: usize = 16;

/// Bytes in `len` elements.
pub(crate) fn byte_size<T>(len: usize) -> Result<usize> {
    const { assert!(align_of::<T>() <= ALIGNMENT, "elements may be aligned to 16 bytes at most") };
    let bytes = len.checked_mul(size_of::<T>());
    bytes.filter(|&bytes| bytes < isize::MAX as usize - 4096).ok_or_else(|| Error::Overflow {
        what: format!("a buffer of {len} elements of {} bytes", size_of::<T>()),
    })
}

enum Owner {
    Pool,
    Allocator(Arc<dyn Allocator>),
    Caller,
    /// Stands for any memory whose owner orders its use.
    Nobody,
}

pub(crate) struct Allocation {
    pub device: Device,
    pub address: DevicePtr,
    pub usage: Mutex<Usage>,
    /// The operation that put other memory in this one's place.
    pub superseded_by: std::sync::OnceLock<&'static str>,
    bytes: usize,
    owner: Owner,
}

impl Allocation {
    pub fn new(
        device: &Device,
        allocator: Option<&Arc<dyn Allocator>>,
        bytes: usize,
        reuse: Reuse,
    ) -> Result<Self> {
        let bytes = bytes.max(1).next_multiple_of(ALIGNMENT);
        let Some(allocator) = allocator else {
            return Ok(Self::from_block(
                device,
                device.pool().take(device, bytes, reuse)?,
                Owner::Pool,
            ));
        };
        let address = allocator.allocate(device, bytes);
        let address = address.ok_or_else(|| device.pool().exhausted(device, bytes))?;
        Ok(Self::from_block(
            device,
            Block::new(address, bytes),
            Owner::Allocator(allocator.clone()),
        ))
    }

    pub fn borrowed(device: &Device, address: DevicePtr) -> Self {
        Self::from_block(device, Block::new(address, 0), Owner::Caller)
    }

    pub fn untracked(device: &Device) -> Self {
        Self::from_block(device, Block::new(DevicePtr::NULL, 0), Owner::Nobody)
    }

    pub fn is_borrowed(&self) -> bool {
        matches!(self.owner, Owner::Caller)
    }

    fn from_block(device: &Device, Block { address, bytes, usage }: Block, owner: Owner) -> Self {
        let (usage, superseded_by) = (Mutex::new(usage), Default::default());
        Self { device: device.clone(), address, usage, superseded_by, bytes, owner }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let Self { ref device, address, bytes, .. } = *self;
        let usage = std::mem::take(self.usage.get_mut());
        match &self.owner {
            Owner::Pool => log_in_drop(device.pool().give(device, Block { address, bytes, usage })),
            Owner::Nobody => {}
            Owner::Caller => log_in_drop(usage.wait()),
            Owner::Allocator(allocator) => {
                log_in_drop(usage.wait());
                // SAFETY: the block came from this allocator, and its work has ended.
                unsafe { allocator.free(device, address, bytes) }
            }
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    Read,
    Write,
}

/// Says that a piece of work reads or writes some memory, so that the stream can order it.
///
/// Shared slices and views give read accesses, and exclusive ones give write accesses.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    /// `None` for a borrowed host slice.
    pub(crate) allocation: Option<&'a Arc<Allocation>>,
    pub(crate) address: DevicePtr,
    pub(crate) mode: Mode,
}

impl<'a> Access<'a> {
    pub(crate) fn tracked(&self) -> Option<(&'a Arc<Allocation>, Mode)> {
        let allocation = self.allocation.filter(|memory| !matches!(memory.owner, Owner::Nobody))?;
        Some((allocation, self.mode))
    }

    /// The address of the first element.
    pub fn address(&self) -> DevicePtr {
        self.address
    }

    /// The device that holds the memory.
    pub fn device(&self) -> Device {
        self.allocation.map_or_else(Device::cpu, |allocation| allocation.device.clone())
    }

    /// A number that accesses share exactly when they are to one allocation.
    pub fn allocation_id(&self) -> usize {
        self.allocation.map_or(0, |allocation| Arc::as_ptr(allocation).addr())
    }

    /// The same access, starting this many bytes further on.
    pub fn byte_offset(self, bytes: isize) -> Self {
        Self { address: self.address.byte_offset(bytes), ..self }
    }
}

impl fmt::Debug for Access<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at {:?} on {}", self.mode, self.address, self.device().id())
    }
}
