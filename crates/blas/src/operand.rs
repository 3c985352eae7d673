//! What routines take: one view, or a batch of them.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use wavelane_hal::{
    Access, Buffer, DevicePtr, Element, Exclusive, Layout, Mutability, Shared, Slice, Stream, View,
};

use crate::array::{Array, Origin, Structure};
use crate::{Error, Result, Triangle};

/// One vector or matrix, or a batch of them with one shape. A routine runs on every member, in a
/// number of launches that does not depend on how many there are.
///
/// It converts from a view, from a view with the batch as an extra first axis, and from a [`List`].
/// An input that is a single view serves the whole batch.
#[derive(Debug, Clone, Copy)]
pub struct Batch<'a, T, const N: usize, M = Shared> {
    pub(crate) array: Array<'a>,
    marker: PhantomData<(T, M)>,
}

/// Vectors to read.
pub type Vectors<'a, T> = Batch<'a, T, 1>;
/// Vectors to write.
pub type VectorsMut<'a, T> = Batch<'a, T, 1, Exclusive>;
/// Matrices to read.
pub type Matrices<'a, T> = Batch<'a, T, 2>;
/// Matrices to write.
pub type MatricesMut<'a, T> = Batch<'a, T, 2, Exclusive>;

impl<'a, T: Element, const N: usize, M> Batch<'a, T, N, M> {
    fn new(members: usize, origin: Origin<'a>, shape: &[usize], strides: &[isize]) -> Self {
        let form = match (shape, strides) {
            (&[rows, columns], &[down, across]) => Structure::full([rows, columns], [down, across]),
            _ => Structure::full([shape[0], 1], [strides[0], 0]),
        };
        Self { array: Array { element: T::TYPE, members, origin, form }, marker: PhantomData }
    }

    fn of_view<const RANK: usize>(view: View<'a, T, RANK, M>) -> Self
    where
        M: Mutability,
    {
        let (shape, strides) = (view.shape(), view.strides());
        let (members, step) = if RANK > N { (shape[0], strides[0]) } else { (1, 0) };
        Self::new(
            members,
            Origin::Spaced { first: view.access(), step },
            &shape[RANK - N..],
            &strides[RANK - N..],
        )
    }
}

impl<T: Element, M> Batch<'_, T, 2, M> {
    /// Every member transposed.
    pub fn t(self) -> Self {
        Self { array: self.array.transposed(), ..self }
    }
}

impl<'a, T: Element, const N: usize, M: Mutability> From<View<'a, T, N, M>> for Batch<'a, T, N, M> {
    fn from(view: View<'a, T, N, M>) -> Self {
        Self::of_view(view)
    }
}

impl<'a, T: Element, M: Mutability> From<View<'a, T, 2, M>> for Batch<'a, T, 1, M> {
    fn from(view: View<'a, T, 2, M>) -> Self {
        Self::of_view(view)
    }
}

impl<'a, T: Element, M: Mutability> From<View<'a, T, 3, M>> for Batch<'a, T, 2, M> {
    fn from(view: View<'a, T, 3, M>) -> Self {
        Self::of_view(view)
    }
}

impl<'a, T: Element, M: Mutability> From<Slice<'a, T, M>> for Batch<'a, T, 1, M> {
    fn from(slice: Slice<'a, T, M>) -> Self {
        Self::of_view::<1>(slice.into())
    }
}

impl<'a, T: Element> From<&'a Buffer<T>> for Vectors<'a, T> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        buffer.as_slice().into()
    }
}

impl<'a, T: Element> From<&'a mut Buffer<T>> for VectorsMut<'a, T> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        buffer.as_slice_mut().into()
    }
}

/// An input whose elements can be read as their complex conjugates, with no copy.
pub trait Conjugate {
    /// What routines take in its place.
    type Output;

    /// The complex conjugate. A real input is its own.
    fn conj(self) -> Self::Output;
}

impl<'a, T: Element, const N: usize> Conjugate for Batch<'a, T, N> {
    type Output = Self;

    fn conj(self) -> Self {
        Self { array: self.array.conjugated(), ..self }
    }
}

impl<'a, T: Element> Conjugate for View<'a, T, 1> {
    type Output = Vectors<'a, T>;

    fn conj(self) -> Self::Output {
        Vectors::from(self).conj()
    }
}

impl<'a, T: Element> Conjugate for View<'a, T, 2> {
    type Output = Matrices<'a, T>;

    fn conj(self) -> Self::Output {
        Matrices::from(self).conj()
    }
}

/// A batch whose members lie anywhere, through an array of their addresses on the device.
#[derive(Debug)]
pub struct List<'a, T, const N: usize, M = Shared> {
    table: Buffer<DevicePtr>,
    /// One access for each allocation.
    memory: Vec<Access<'a>>,
    layout: Layout<N>,
    marker: PhantomData<(T, M)>,
}

impl<'a, T: Element, const N: usize, M: Mutability> List<'a, T, N, M> {
    /// Uploads the addresses of views that all have one shape and one set of strides.
    pub fn new(
        stream: &Stream,
        views: impl IntoIterator<Item = View<'a, T, N, M>>,
    ) -> Result<Self> {
        let (mut layout, mut addresses, mut memory) = (None, Vec::new(), BTreeMap::new());
        for view in views {
            let first = *layout.get_or_insert(view.layout());
            if view.layout() != first {
                let reason = format!(
                    "member {} has {:?}, and the first has {first:?}",
                    addresses.len(),
                    view.layout()
                );
                return Err(Error::Invalid { field: "list", reason });
            }
            addresses.push(view.access().address());
            memory.insert(view.access().allocation_id(), view.access());
        }
        let (layout, memory) = (layout.unwrap_or([0; N].into()), memory.into_values().collect());
        Ok(Self { table: stream.upload(&addresses)?, memory, layout, marker: PhantomData })
    }

    /// Takes an array of addresses that is on the device already.
    ///
    /// # Safety
    /// Each address is the start of a slice that holds `layout` while the list is in use, and the
    /// caller orders all other work on it. Members to be written overlap nothing else in a call.
    pub unsafe fn from_raw(addresses: Buffer<DevicePtr>, layout: Layout<N>) -> Self {
        Self { table: addresses, memory: Vec::new(), layout, marker: PhantomData }
    }

    fn batch(&self) -> Batch<'_, T, N, M> {
        const { assert!(N == 1 || N == 2, "a list holds vectors or matrices") };
        let shift = if self.memory.is_empty() { self.layout.offset as isize } else { 0 };
        let origin =
            Origin::Listed { table: self.table.as_slice().access(), memory: &self.memory, shift };
        Batch::new(self.table.len(), origin, &self.layout.shape, &self.layout.strides)
    }
}

impl<'a, T: Element, const N: usize> From<&'a List<'_, T, N>> for Batch<'a, T, N> {
    fn from(list: &'a List<'_, T, N>) -> Self {
        list.batch()
    }
}

impl<'a, T: Element, const N: usize> From<&'a mut List<'_, T, N, Exclusive>>
    for Batch<'a, T, N, Exclusive>
{
    fn from(list: &'a mut List<'_, T, N, Exclusive>) -> Self {
        List::batch(list)
    }
}

/// The matrix of a level-2 routine, in full, band or packed storage.
#[derive(Debug, Clone, Copy)]
pub struct Stored<'a, T, M = Shared> {
    pub(crate) array: Array<'a>,
    marker: PhantomData<(T, M)>,
}

impl<'a, T: Element, M: Mutability> Stored<'a, T, M> {
    /// A band matrix with this many rows and `above` diagonals above the main one. As in BLAS,
    /// `bands` has a row for each diagonal, and holds element (i, j) at (`above` + i − j, j).
    pub fn band(bands: impl Into<Batch<'a, T, 2, M>>, rows: usize, above: usize) -> Result<Self> {
        let bands = bands.into().array;
        let diagonals = bands.rows();
        if above >= diagonals || rows > isize::MAX as usize {
            let reason = format!(
                "{diagonals} diagonals cannot have {above} above the main one, in {rows} rows"
            );
            return Err(Error::Invalid { field: "band", reason });
        }
        Ok(Self { array: bands.band(rows, above), marker: PhantomData })
    }

    /// One triangle of a square matrix, packed column by column. Its transpose is the other
    /// triangle, packed row by row.
    pub fn packed(
        elements: impl Into<Batch<'a, T, 1, M>>,
        side: usize,
        triangle: Triangle,
    ) -> Result<Self> {
        let elements = elements.into().array;
        let needed = side as u128 * (side as u128 + 1) / 2;
        if (elements.rows() as u128) < needed {
            let reason = format!(
                "a triangle of side {side} has {needed} elements, and there are {}",
                elements.rows()
            );
            return Err(Error::Invalid { field: "packed matrix", reason });
        }
        Ok(Self { array: elements.unpacked(side, triangle), marker: PhantomData })
    }

    /// The transpose, with no copy.
    pub fn t(self) -> Self {
        Self { array: self.array.transposed(), ..self }
    }
}

impl<T: Element> Conjugate for Stored<'_, T> {
    type Output = Self;

    fn conj(self) -> Self {
        Self { array: self.array.conjugated(), ..self }
    }
}

impl<'a, T: Element, M> From<Batch<'a, T, 2, M>> for Stored<'a, T, M> {
    fn from(matrices: Batch<'a, T, 2, M>) -> Self {
        Self { array: matrices.array, marker: PhantomData }
    }
}

impl<'a, T: Element, M: Mutability> From<View<'a, T, 2, M>> for Stored<'a, T, M> {
    fn from(view: View<'a, T, 2, M>) -> Self {
        Batch::<T, 2, M>::from(view).into()
    }
}

impl<'a, T: Element, M: Mutability> From<View<'a, T, 3, M>> for Stored<'a, T, M> {
    fn from(view: View<'a, T, 3, M>) -> Self {
        Batch::<T, 2, M>::from(view).into()
    }
}

impl<'a, T: Element> From<&'a List<'_, T, 2>> for Stored<'a, T> {
    fn from(list: &'a List<'_, T, 2>) -> Self {
        list.batch().into()
    }
}

/// The matrix of a level-2 routine, to write.
pub type StoredMut<'a, T> = Stored<'a, T, Exclusive>;
