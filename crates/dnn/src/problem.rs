//! A convolution without its data, checked.

use smallvec::SmallVec;
use wavelane_hal::{Access, Element, ElementType, Layout, View, bf16, f16};
use wavelane_primitives::Ending;
use wavelane_primitives::plan::{Accesses, Call};
use wavelane_primitives::{Epilogue, Memory, PACK_BYTES, Place, stand_in_layout};

use crate::error::require;
use crate::form::{Form, Slide};
use crate::tensor::Tensor;
use crate::{Convolution, Result};

/// A type that images and filters can have.
pub trait Operand: Element {
    /// The type of the results: `i32` for `i8`, else the same.
    type Output: Element<Compute = Self::Compute>;
}

impl Operand for f16 {
    type Output = Self;
}

impl Operand for bf16 {
    type Output = Self;
}

impl Operand for f32 {
    type Output = Self;
}

impl Operand for f64 {
    type Output = Self;
}

impl Operand for i8 {
    type Output = i32;
}

/// Which of a convolution's three tensors is computed from the other two.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Direction {
    /// y, from x and w.
    Forward,
    /// The gradient dx, from dy and w.
    BackwardData,
    /// The gradient dw, from x and dy.
    BackwardWeights,
}

impl Direction {
    /// In the order of a training step.
    pub const ALL: [Self; 3] = [Self::Forward, Self::BackwardData, Self::BackwardWeights];

    /// Arranges things that stand for x, w and y as the two inputs of a call, and its result.
    pub fn arrange<T>(self, [x, w, y]: [T; 3]) -> ([T; 2], T) {
        match self {
            Self::Forward => ([x, w], y),
            Self::BackwardData => ([y, w], x),
            Self::BackwardWeights => ([x, y], w),
        }
    }
}

/// A caller's tensor. Axes that it does not have are one long, and come first among the spatial.
pub(crate) type CallersTensor = wavelane_primitives::Tensor<Place, 5>;

pub(crate) fn tensor_of<T: Element, const N: usize>(view: View<'_, T, N>) -> CallersTensor {
    let is_aligned = view.access().address().is_aligned_to(PACK_BYTES);
    callers_tensor(T::TYPE, view.shape(), view.strides(), is_aligned)
}

pub(crate) fn callers_tensor<const N: usize>(
    element: ElementType,
    shape: [usize; N],
    strides: [isize; N],
    is_aligned: bool,
) -> CallersTensor {
    const { assert!(N >= 3 && N <= 5, "a tensor has one to three spatial axes") };
    let at = Place::operand(0, is_aligned);
    let mut tensor = CallersTensor { at, element, rank: N, shape: [1; 5], strides: [0; 5] };
    for (axis, place) in callers_axes(N).enumerate() {
        tensor.shape[place] = shape[axis];
        tensor.strides[place] = if shape[axis] > 1 { strides[axis] } else { 0 };
    }
    tensor
}

/// Where the axes of a tensor of this rank are.
pub(crate) fn callers_axes(rank: usize) -> impl Iterator<Item = usize> {
    (0..2).chain(7 - rank..5)
}

/// The layout in the smallest aligned buffer.
pub(crate) fn layout_of(tensor: CallersTensor) -> Layout<5> {
    stand_in_layout(
        tensor.element,
        tensor.shape,
        tensor.strides,
        tensor.at.is_aligned_to(PACK_BYTES),
    )
}

/// Splits the groups off one of the first two axes of an operand.
fn grouped(tensor: CallersTensor, operand: u8, axis: usize, groups: usize) -> Tensor {
    let (mut shape, mut strides) = ([groups; 6], [0; 6]);
    shape[1..].copy_from_slice(&tensor.shape);
    strides[1..].copy_from_slice(&tensor.strides);
    shape[1 + axis] /= groups;
    if groups > 1 {
        strides[0] = tensor.strides[axis].wrapping_mul(shape[1 + axis] as isize);
    }
    let at = Place { memory: Memory::Operand(operand), ..tensor.at };
    Tensor { at, element: tensor.element, rank: 6, shape, strides }
}

/// One direction of a convolution on tensors of known types and layouts, without their data: all
/// that the choice of a solver depends on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Problem {
    pub(crate) direction: Direction,
    pub(crate) convolution: Convolution,
    /// x, w and y, or their gradients.
    pub(crate) arrays: [CallersTensor; 3],
    pub(crate) is_fused: bool,
}

impl Problem {
    /// The problem for views with these layouts into buffers of their own. `x`, `w` and `y` stand
    /// for their gradients where the direction asks.
    pub fn new<T: Operand, const N: usize>(
        direction: Direction,
        convolution: &Convolution,
        x: impl Into<Layout<N>>,
        w: impl Into<Layout<N>>,
        y: impl Into<Layout<N>>,
    ) -> Result<Self> {
        let layouts = [(T::TYPE, x.into()), (T::TYPE, w.into()), (T::Output::TYPE, y.into())];
        for ((element, layout), field) in layouts.iter().zip(["input", "filter", "output"]) {
            let volume = Layout::row_major(layout.shape.map(|extent| extent.max(1))).len();
            let is_addressable = layout.span().max(volume) <= isize::MAX as usize / element.size();
            require(is_addressable, field, || format!("{layout:?} is too large to address"))?;
        }
        let arrays = layouts.map(|(element, Layout { offset, shape, strides })| {
            callers_tensor(element, shape, strides, offset % (16 / element.size()) == 0)
        });
        Self::checked(direction, convolution, arrays)
    }

    pub(crate) fn checked(
        direction: Direction,
        &convolution: &Convolution,
        arrays: [CallersTensor; 3],
    ) -> Result<Self> {
        let has_gradients = arrays[0].element != ElementType::I8;
        require(has_gradients || direction == Direction::Forward, "direction", || {
            "i8 has no gradients".to_owned()
        })?;
        let [x, w, y] = arrays.map(|array| {
            SmallVec::<[_; 5]>::from_iter(callers_axes(array.rank).map(|axis| array.shape[axis]))
        });
        let mut wanted = y.clone();
        convolution.fill_output_shape(&x, &w, &mut wanted)?;
        require(y == wanted, "output", || {
            format!("its shape is {y:?}, and the convolution's is {wanted:?}")
        })?;
        Ok(Self { direction, convolution, arrays, is_fused: false })
    }

    /// Says whether the call's [epilogue](crate::Epilogue) does more than alpha and beta, which can
    /// favour another solver. The tuning records are the same either way.
    pub fn fused(self, is_fused: bool) -> Self {
        Self { is_fused, ..self }
    }

    /// Which tensor is computed.
    pub fn direction(&self) -> Direction {
        self.direction
    }

    /// The work of a plain loop, padding included.
    pub fn multiply_adds(&self) -> f64 {
        self.form().multiply_adds()
    }

    /// Whether there is nothing to compute.
    pub(crate) fn is_empty(&self) -> bool {
        self.direction.arrange(self.arrays).1.shape.contains(&0)
    }

    /// Reorders things that stand for x, w and y as the [form](Self::form) has them. A transposed
    /// convolution is a plain one with its two images exchanged.
    pub(crate) fn in_form_order<T>(&self, [x, w, y]: [T; 3]) -> [T; 3] {
        if self.convolution.is_transposed { [y, w, x] } else { [x, w, y] }
    }

    /// What a plan of its [form](Self::form) runs on.
    pub(crate) fn call<'a>(&self, tensors: [Access<'a>; 3], epilogue: Epilogue<'a>) -> Call<'a> {
        let mut accesses = Accesses::from_slice(&tensors);
        epilogue.declare(&mut accesses);
        Call { operands: self.in_form_order(tensors).map(|it| it.address()), epilogue, accesses }
    }

    pub(crate) fn form(&self) -> Form {
        let (convolution, [x, w, y]) = (&self.convolution, self.in_form_order(self.arrays));
        let mut slides = [Slide::NONE; 3];
        for (axis, slide) in slides[5 - x.rank..].iter_mut().enumerate() {
            let along = convolution.along(axis);
            let (origin, dilation) = (-(along.before as isize), along.dilation as isize);
            *slide = Slide { origin, step: along.stride, dilation };
        }
        Form {
            direction: match (self.direction, convolution.is_transposed) {
                (Direction::Forward, true) => Direction::BackwardData,
                (Direction::BackwardData, true) => Direction::Forward,
                (direction, _) => direction,
            },
            x: grouped(x, 0, 1, convolution.groups),
            w: grouped(w, 1, 0, convolution.groups),
            y: grouped(y, 2, 1, convolution.groups),
            slides,
            ending: if self.is_fused { Ending::Fused } else { Ending::Callers },
        }
    }
}
