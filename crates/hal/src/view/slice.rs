use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use bytemuck::Pod;

use super::{Exclusive, Layout, Mutability, Shared, View, mode, resolve_range};
use crate::memory::{Allocation, Mode};
use crate::{Access, Buffer, Device, DevicePtr, Result};

/// A contiguous part of a [`Buffer`], or a host slice lent to the CPU device without a copy.
#[derive(Clone, Copy)]
pub struct Slice<'a, T, M = Shared> {
    access: Access<'a>,
    len: usize,
    marker: PhantomData<(&'a T, M)>,
}

/// A [`Slice`] to write.
pub type SliceMut<'a, T> = Slice<'a, T, Exclusive>;

impl<'a, T: Pod, M: Mutability> Slice<'a, T, M> {
    pub(crate) fn new(
        allocation: Option<&'a Arc<Allocation>>,
        address: DevicePtr,
        len: usize,
    ) -> Self {
        Self { access: Access { allocation, address, mode: mode::<M>() }, len, marker: PhantomData }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address, and the use that a raw launch must declare.
    pub fn access(&self) -> Access<'a> {
        self.access
    }

    /// A part of this slice.
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = resolve_range(range, self.len)?;
        Ok(self.part(range.start, range.len()))
    }

    /// The elements before `index`, and the rest.
    pub fn split_at(self, index: usize) -> Result<(Self, Self)> {
        let rest = resolve_range(index.., self.len)?;
        Ok((self.part(0, index), self.part(index, rest.len())))
    }

    fn part(&self, start: usize, len: usize) -> Self {
        Self::new(self.access.allocation, self.access.address.offset::<T>(start as isize), len)
    }

    /// The elements arranged by a layout, or by a shape in row-major order. The layout of an
    /// exclusive view may not overlap itself.
    pub fn view<const N: usize>(self, layout: impl Into<Layout<N>>) -> Result<View<'a, T, N, M>> {
        let layout = layout.into();
        layout.check_within(self.len)?;
        if mode::<M>() == Mode::Write {
            layout.check_disjoint()?;
        }
        let offset = if layout.is_empty() { 0 } else { layout.offset as isize };
        Ok(View::new(self.access, layout.shape, layout.strides).moved(offset))
    }

    /// The same elements, to read.
    pub fn as_shared(&self) -> Slice<'_, T> {
        Slice::new(self.access.allocation, self.access.address, self.len)
    }

    pub(crate) fn byte_len(&self) -> usize {
        self.len * size_of::<T>()
    }

    fn host_pointer(&self) -> Result<*mut T> {
        Device::cpu().expect_own("the slice", &self.access.device())?;
        Ok(self.access.address.as_ptr())
    }
}

impl<'a, T: Pod> Slice<'a, T> {
    /// The elements, if they are on the CPU.
    pub fn into_host(self) -> Result<&'a [T]> {
        // SAFETY: this is initialised host memory that the slice borrows, and no CPU work
        // outlasts the call that started it.
        Ok(unsafe { std::slice::from_raw_parts(self.host_pointer()?, self.len) })
    }
}

impl<'a, T: Pod> SliceMut<'a, T> {
    /// The elements, if they are on the CPU.
    pub fn into_host(self) -> Result<&'a mut [T]> {
        // SAFETY: as for a shared slice, and the borrow is exclusive.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.host_pointer()?, self.len) })
    }

    /// Lends the slice without giving it up.
    pub fn reborrow(&mut self) -> SliceMut<'_, T> {
        self.part(0, self.len)
    }
}

impl<'a, T: Pod> From<&'a Buffer<T>> for Slice<'a, T> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        buffer.as_slice()
    }
}

impl<'a, T: Pod> From<&'a mut Buffer<T>> for SliceMut<'a, T> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        buffer.as_slice_mut()
    }
}

impl<'a, T: Pod> From<&'a [T]> for Slice<'a, T> {
    fn from(host: &'a [T]) -> Self {
        Self::new(None, DevicePtr::from_ptr(host.as_ptr()), host.len())
    }
}

impl<'a, T: Pod> From<&'a mut [T]> for SliceMut<'a, T> {
    fn from(host: &'a mut [T]) -> Self {
        Self::new(None, DevicePtr::from_ptr(host.as_mut_ptr()), host.len())
    }
}

impl<T, M> fmt::Debug for Slice<'_, T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Slice of {} ({:?})", self.len, self.access)
    }
}
