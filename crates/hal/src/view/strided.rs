use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;

use bytemuck::Pod;

use super::{Exclusive, Layout, Mutability, Shared, Slice, mode, resolve_range};
use crate::{Access, Buffer, Error, Result};

/// An array of `N` axes with signed strides, checked to lie within the memory it borrows.
///
/// The borrow checker keeps an output apart from the inputs of the same call:
///
/// ```compile_fail,E0502
/// # let stream = wavelane_hal::Device::cpu().stream().unwrap();
/// let mut buffer = stream.zeros::<f32>(4).unwrap();
/// let (input, output) = (buffer.matrix(2, 2), buffer.matrix_mut(2, 2));
/// drop((input, output));
/// ```
#[derive(Clone, Copy)]
pub struct View<'a, T, const N: usize, M = Shared> {
    access: Access<'a>,
    shape: [usize; N],
    strides: [isize; N],
    marker: PhantomData<(&'a T, M)>,
}

/// A [`View`] to write. No two of its indices name the same element.
pub type ViewMut<'a, T, const N: usize> = View<'a, T, N, Exclusive>;
/// A view of one axis.
pub type Vector<'a, T> = View<'a, T, 1>;
/// A view of one axis, to write.
pub type VectorMut<'a, T> = ViewMut<'a, T, 1>;
/// A view of rows and columns.
pub type Matrix<'a, T> = View<'a, T, 2>;
/// A view of rows and columns, to write.
pub type MatrixMut<'a, T> = ViewMut<'a, T, 2>;

impl<'a, T: Pod, const N: usize, M: Mutability> View<'a, T, N, M> {
    pub(super) fn new(access: Access<'a>, shape: [usize; N], strides: [isize; N]) -> Self {
        Self { access: Access { mode: mode::<M>(), ..access }, shape, strides, marker: PhantomData }
    }

    pub(super) fn moved(mut self, elements: isize) -> Self {
        self.access.address = self.access.address.offset::<T>(elements);
        self
    }

    /// The extent of each axis.
    pub fn shape(&self) -> [usize; N] {
        self.shape
    }

    /// The distance in elements between neighbours along each axis.
    pub fn strides(&self) -> [isize; N] {
        self.strides
    }

    /// The shape and strides, placed as in [`Layout::strided`].
    pub fn layout(&self) -> Layout<N> {
        Layout::strided(self.shape, self.strides)
    }

    /// Whether some axis has no extent.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The address of index zero, and the use that a raw launch must declare.
    pub fn access(&self) -> Access<'a> {
        self.access
    }

    /// The same elements, to read.
    pub fn as_shared(&self) -> View<'_, T, N> {
        View::new(self.access, self.shape, self.strides)
    }

    /// One element, if the index is within the shape and the view is on the CPU.
    #[inline]
    pub fn get(&self, index: [usize; N]) -> Option<T> {
        let on_host = self.access.allocation.is_none_or(|memory| memory.device.is_cpu());
        // The references' inner loop. In a debug build an iterator here makes them ten times slower.
        let (mut axis, mut offset) = (0, 0);
        while axis < N && index[axis] < self.shape[axis] {
            offset = isize::wrapping_add(
                offset,
                (index[axis] as isize).wrapping_mul(self.strides[axis]),
            );
            axis += 1;
        }
        if !on_host || axis < N {
            return None;
        }
        // SAFETY: every index within the shape lies in the host memory that the view borrows.
        Some(unsafe { self.access.address.as_ptr::<T>().offset(offset).read() })
    }

    /// Reorders the axes: axis `i` of the result is `axes[i]` of this view.
    pub fn permute(self, axes: [usize; N]) -> Result<Self> {
        if !(0..N).all(|axis| axes.contains(&axis)) {
            return Err(Error::InvalidAxes { axes: axes.into(), rank: N });
        }
        Ok(Self::new(self.access, axes.map(|a| self.shape[a]), axes.map(|a| self.strides[a])))
    }

    /// Keeps a range of one axis.
    pub fn narrow(self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
        self.part(axis, range)
    }

    /// Two disjoint views: the indices before `index` on one axis, and the rest.
    pub fn split_at(self, axis: usize, index: usize) -> Result<(Self, Self)> {
        Ok((self.part(axis, ..index)?, self.part(axis, index..)?))
    }

    fn part(&self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
        let mut shape = self.shape;
        let extent = shape.get_mut(axis);
        let extent = extent.ok_or_else(|| Error::InvalidAxes { axes: vec![axis], rank: N })?;
        let range = resolve_range(range, *extent)?;
        *extent = range.len();
        let start = if shape.contains(&0) { 0 } else { range.start as isize * self.strides[axis] };
        Ok(Self::new(self.access, shape, self.strides).moved(start))
    }
}

impl<T: Pod, const N: usize> ViewMut<'_, T, N> {
    /// Lends the view without giving it up.
    pub fn reborrow(&mut self) -> ViewMut<'_, T, N> {
        View::new(self.access, self.shape, self.strides)
    }
}

impl<'a, T: Pod, M: Mutability> View<'a, T, 1, M> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape[0]
    }

    /// The same elements as a slice, if they are contiguous and in order.
    pub fn into_slice(self) -> Option<Slice<'a, T, M>> {
        let Access { allocation, address, .. } = self.access;
        (self.len() <= 1 || self.strides == [1])
            .then(|| Slice::new(allocation, address, self.len()))
    }
}

impl<'a, T: Pod, M: Mutability> View<'a, T, 2, M> {
    /// The transpose, with no copy.
    pub fn t(self) -> Self {
        let ([rows, columns], [down, across]) = (self.shape, self.strides);
        Self::new(self.access, [columns, rows], [across, down])
    }

    /// A rectangle within the matrix.
    pub fn block(
        self,
        rows: impl RangeBounds<usize>,
        columns: impl RangeBounds<usize>,
    ) -> Result<Self> {
        self.narrow(0, rows)?.narrow(1, columns)
    }

    /// The matrix as a batch of one.
    pub fn batched(self) -> View<'a, T, 3, M> {
        let ([rows, columns], [down, across]) = (self.shape, self.strides);
        View::new(self.access, [1, rows, columns], [0, down, across])
    }
}

impl<'a, T: Pod, M: Mutability> From<Slice<'a, T, M>> for View<'a, T, 1, M> {
    fn from(slice: Slice<'a, T, M>) -> Self {
        Self::new(slice.access(), [slice.len()], [1])
    }
}

impl<'a, T: Pod> From<&'a Buffer<T>> for Vector<'a, T> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        buffer.as_slice().into()
    }
}

impl<'a, T: Pod> From<&'a mut Buffer<T>> for VectorMut<'a, T> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        buffer.as_slice_mut().into()
    }
}

impl<'a, T: Pod> From<&'a [T]> for Vector<'a, T> {
    fn from(host: &'a [T]) -> Self {
        Slice::from(host).into()
    }
}

impl<'a, T: Pod> From<&'a mut [T]> for VectorMut<'a, T> {
    fn from(host: &'a mut [T]) -> Self {
        Slice::from(host).into()
    }
}

impl<T, const N: usize, M> fmt::Debug for View<'_, T, N, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View of {:?} by {:?} ({:?})", self.shape, self.strides, self.access)
    }
}
