use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use bytemuck::Pod;

use super::Allocation;
use crate::{Device, DevicePtr, Layout, Matrix, MatrixMut, Result, Slice, SliceMut, View, ViewMut};

/// An array that lives on a device. A [`Stream`](crate::Stream) creates, reads and writes it.
///
/// It may be dropped while work on it is in flight: its memory is reused only after that work.
pub struct Buffer<T> {
    allocation: Arc<Allocation>,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    pub(crate) fn new(allocation: Allocation, len: usize) -> Self {
        Self { allocation: Arc::new(allocation), len, element: PhantomData }
    }

    /// Borrows memory that another library allocated. Dropping the buffer waits for the work on
    /// it and frees nothing.
    ///
    /// # Safety
    /// `address` points to `len` aligned, initialised elements on `device`, which outlive the
    /// buffer and any graph that captures it. The caller orders all other use of them.
    pub unsafe fn from_raw(device: &Device, address: DevicePtr, len: usize) -> Self {
        Self::new(Allocation::borrowed(device, address), len)
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The device that holds the buffer.
    pub fn device(&self) -> &Device {
        &self.allocation.device
    }

    /// Says that `operation` has put another buffer in this one's place. A graph that captured this
    /// one would work on stale contents, so replaying it becomes an error.
    pub fn supersede(&self, operation: &'static str) {
        self.allocation.superseded_by.get_or_init(|| operation);
    }

    /// The whole buffer, to read.
    pub fn as_slice(&self) -> Slice<'_, T> {
        Slice::new(Some(&self.allocation), self.allocation.address, self.len)
    }

    /// The whole buffer, to write.
    pub fn as_slice_mut(&mut self) -> SliceMut<'_, T> {
        Slice::new(Some(&self.allocation), self.allocation.address, self.len)
    }

    /// A sub-buffer, to read.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Slice<'_, T>> {
        self.as_slice().slice(range)
    }

    /// A sub-buffer, to write.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<SliceMut<'_, T>> {
        self.as_slice_mut().slice(range)
    }

    /// The elements arranged by a layout, or by a shape in row-major order.
    pub fn view<const N: usize>(&self, layout: impl Into<Layout<N>>) -> Result<View<'_, T, N>> {
        self.as_slice().view(layout)
    }

    /// As [`view`](Self::view), to write. The layout may not overlap itself.
    pub fn view_mut<const N: usize>(
        &mut self,
        layout: impl Into<Layout<N>>,
    ) -> Result<ViewMut<'_, T, N>> {
        self.as_slice_mut().view(layout)
    }

    /// The elements as a row-major matrix.
    pub fn matrix(&self, rows: usize, columns: usize) -> Result<Matrix<'_, T>> {
        self.view([rows, columns])
    }

    /// The elements as a row-major matrix, to write.
    pub fn matrix_mut(&mut self, rows: usize, columns: usize) -> Result<MatrixMut<'_, T>> {
        self.view_mut([rows, columns])
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (element, device) = (std::any::type_name::<T>(), self.allocation.device.id());
        write!(f, "Buffer<{element}> of {} on {device}", self.len)
    }
}
