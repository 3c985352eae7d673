//! Views whose rank is known only at run time, and how shapes meet.

use std::array::from_fn;
use std::marker::PhantomData;

use wavelane_hal::{
    Access, Buffer, Element, ElementType, Exclusive, Layout, Mutability, Shared, Slice, View,
};
use wavelane_primitives::{MOST_AXES, Tensor};

use crate::Result;
use crate::error::require;

pub(crate) type Operand<'a> = Tensor<Access<'a>>;

/// A [`View`] whose rank, of up to eight, is known only at run time. Any view converts to one, and
/// so does a borrowed buffer, which has one axis.
#[derive(Debug, Clone, Copy)]
pub struct TensorView<'a, T, M = Shared> {
    pub(crate) tensor: Operand<'a>,
    marker: PhantomData<(&'a T, M)>,
}

/// A [`TensorView`] to write.
pub type TensorViewMut<'a, T> = TensorView<'a, T, Exclusive>;

impl<'a, T: Element, M: Mutability> TensorView<'a, T, M> {
    /// The elements of a slice in row-major order.
    pub fn new(memory: Slice<'a, T, M>, shape: &[usize]) -> Result<Self> {
        Self::with_layout(memory, Layout::row_major(padded(shape)?), shape.len())
    }

    /// The elements at these strides, placed as in [`Layout::strided`].
    pub fn strided(memory: Slice<'a, T, M>, shape: &[usize], strides: &[isize]) -> Result<Self> {
        require(strides.len() == shape.len(), "strides", || {
            format!("there are {}, for {} axes", strides.len(), shape.len())
        })?;
        let strides = from_fn(|axis| strides.get(axis).copied().unwrap_or(0));
        Self::with_layout(memory, Layout::strided(padded(shape)?, strides), shape.len())
    }

    fn with_layout(
        memory: Slice<'a, T, M>,
        layout: Layout<MOST_AXES>,
        rank: usize,
    ) -> Result<Self> {
        let all = Tensor::of(memory.view(layout)?);
        Ok(Self {
            tensor: Tensor::new(all.at, T::TYPE, all.axes().take(rank)),
            marker: PhantomData,
        })
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.tensor.shape()
    }

    /// The distance in elements between neighbours along each axis.
    pub fn strides(&self) -> &[isize] {
        self.tensor.strides()
    }
}

fn padded(shape: &[usize]) -> Result<[usize; MOST_AXES]> {
    require(shape.len() <= MOST_AXES, "shape", || {
        format!("it has {} axes, and at most {MOST_AXES} are possible", shape.len())
    })?;
    Ok(from_fn(|axis| shape.get(axis).copied().unwrap_or(1)))
}

impl<'a, T: Element, const N: usize, M: Mutability> From<View<'a, T, N, M>>
    for TensorView<'a, T, M>
{
    fn from(view: View<'a, T, N, M>) -> Self {
        Self { tensor: Tensor::of(view), marker: PhantomData }
    }
}

impl<'a, T: Element> From<&'a Buffer<T>> for TensorView<'a, T> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        View::from(buffer).into()
    }
}

impl<'a, T: Element> From<&'a mut Buffer<T>> for TensorViewMut<'a, T> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        View::from(buffer).into()
    }
}

/// NumPy's rule: the last axes meet, and one that is missing or has one index is repeated.
pub(crate) fn broadcast<'a>(
    name: &'static str,
    tensor: Operand<'a>,
    shape: &[usize],
) -> Result<Operand<'a>> {
    let meets = |(&own, &extent): (&usize, &usize)| own == extent || own == 1;
    let fits = tensor.shape().iter().rev().zip(shape.iter().rev()).all(meets);
    require(fits && tensor.rank <= shape.len(), name, || {
        format!("its shape {:?} does not broadcast to {shape:?}", tensor.shape())
    })?;
    let missing = std::iter::repeat_n((1, 0), shape.len() - tensor.rank);
    Ok(Tensor::new(tensor.at, tensor.element, missing.chain(tensor.axes()))
        .broadcast(name, shape)?)
}

pub(crate) fn require_axis(name: &'static str, axis: usize, tensor: &Operand<'_>) -> Result<()> {
    let rank = tensor.rank;
    require(axis < rank, name, || format!("it is {axis}, and the tensor has {rank} axes"))
}

/// A tensor of the same shape in other memory. It is packed in row-major order over the axes that
/// `is_kept` names, with `pitch` elements for each index, and repeats along the rest.
pub(crate) fn packed_like<'a>(
    model: &Operand<'_>,
    (at, element): (Access<'a>, ElementType),
    mut pitch: usize,
    is_kept: impl Fn(usize) -> bool,
) -> Operand<'a> {
    let mut tensor = Tensor::new(at, element, model.axes().map(|(extent, _)| (extent, 0)));
    for axis in (0..model.rank).rev().filter(|&axis| is_kept(axis)) {
        tensor.strides[axis] = pitch as isize;
        pitch = pitch.saturating_mul(model.shape[axis]);
    }
    tensor
}
