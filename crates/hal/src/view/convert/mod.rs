//! Other crates' views of host memory as ours, and back. Nothing is copied.

#[cfg(feature = "faer")]
mod faer;
#[cfg(feature = "ndarray")]
mod ndarray;

use bytemuck::Pod;

use super::{Mutability, Slice, View};
use crate::{Device, DevicePtr, Result};

impl<T: Pod, const N: usize, M: Mutability> View<'_, T, N, M> {
    /// # Safety
    /// Every index names an element that is borrowed as `M` says, for the view's lifetime.
    unsafe fn of_host(origin: *const T, shape: [usize; N], strides: [isize; N]) -> Self {
        let access = Slice::<T, M>::new(None, DevicePtr::from_ptr(origin), 0).access();
        // A stride that is never taken may be anything, and ours must be safe to multiply.
        let is_taken = |axis: usize| shape[axis] > 1 && !shape.contains(&0);
        let strides = std::array::from_fn(|axis| if is_taken(axis) { strides[axis] } else { 1 });
        Self::new(access, shape, strides)
    }

    /// The address of index zero, if the view is on the CPU.
    fn host_origin(&self) -> Result<*mut T> {
        Device::cpu().expect_own("the view", &self.access().device())?;
        Ok(self.access().address().as_ptr())
    }
}
