use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;

use super::Allocation;
use crate::{Device, DevicePtr, Mutability, Slice};

/// Makes slices of a device's memory that another library owns and orders.
///
/// Unlike [`Buffer::from_raw`](crate::Buffer::from_raw), it allocates nothing for each slice, keeps
/// no record of the work on it, and never waits.
#[derive(Clone)]
pub struct ForeignMemory(Arc<Allocation>);

impl ForeignMemory {
    /// For memory on this device.
    pub fn on(device: &Device) -> Self {
        Self(Arc::new(Allocation::untracked(device)))
    }

    /// A slice to read or to write.
    ///
    /// # Safety
    /// `address` points to `len` aligned, initialised elements on the device, which outlive all
    /// work on the slice. The caller orders that work with every other use of them.
    pub unsafe fn slice<T: Pod, M: Mutability>(
        &self,
        address: DevicePtr,
        len: usize,
    ) -> Slice<'_, T, M> {
        Slice::new(Some(&self.0), address, len)
    }
}

impl fmt::Debug for ForeignMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ForeignMemory on {}", self.0.device.id())
    }
}
