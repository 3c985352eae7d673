//! A convolution without its data, checked.

use wavelane_hal::{Element, ElementType, Layout, View, bf16, f16};

use crate::error::require;
use crate::form::{Ending, Form, Slide};
use crate::tensor::{Memory, Tensor};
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
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Array {
    pub element: ElementType,
    pub rank: usize,
    pub shape: [usize; 5],
    pub strides: [isize; 5],
    /// Whether index zero is on a multiple of 16 bytes.
    pub is_aligned: bool,
}

impl Array {
    pub fn of<T: Element, const N: usize>(view: View<'_, T, N>) -> Self {
        Self::new(T::TYPE, view.shape(), view.strides(), view.access().address().is_aligned_to(16))
    }

    pub fn new<const N: usize>(
        element: ElementType,
        shape: [usize; N],
        strides: [isize; N],
        is_aligned: bool,
    ) -> Self {
        const { assert!(N >= 3 && N <= 5, "a tensor has one to three spatial axes") };
        let mut array = Self { element, rank: N, shape: [1; 5], strides: [0; 5], is_aligned };
        for (axis, place) in array.axes().enumerate() {
            array.shape[place] = shape[axis];
            array.strides[place] = if shape[axis] > 1 { strides[axis] } else { 0 };
        }
        array
    }

    /// Where the caller's axes are.
    pub fn axes(&self) -> impl Iterator<Item = usize> + use<> {
        (0..2).chain(7 - self.rank..5)
    }

    fn own_shape(&self) -> smallvec::SmallVec<[usize; 5]> {
        self.axes().map(|axis| self.shape[axis]).collect()
    }

    /// The layout in the smallest aligned buffer.
    pub fn layout(&self) -> Layout<5> {
        let layout = Layout::strided(self.shape, self.strides);
        let aligned = layout.offset.next_multiple_of(16 / self.element.size());
        Layout { offset: aligned + usize::from(!self.is_aligned), ..layout }
    }

    /// Splits the groups off one of the first two axes.
    fn grouped(&self, memory: Memory, axis: usize, groups: usize) -> Tensor {
        let Self { element, is_aligned: memory_is_aligned, .. } = *self;
        let (mut shape, mut strides) = ([groups; 6], [0; 6]);
        shape[1..].copy_from_slice(&self.shape);
        strides[1..].copy_from_slice(&self.strides);
        shape[1 + axis] /= groups;
        if groups > 1 {
            strides[0] = self.strides[axis].wrapping_mul(shape[1 + axis] as isize);
        }
        Tensor { memory, memory_is_aligned, element, offset: 0, shape, strides }
    }
}

/// One direction of a convolution on tensors of known types and layouts, without their data: all
/// that the choice of a solver depends on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Problem {
    pub(crate) direction: Direction,
    pub(crate) convolution: Convolution,
    /// x, w and y, or their gradients.
    pub(crate) arrays: [Array; 3],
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
            Array::new(element, shape, strides, offset % (16 / element.size()) == 0)
        });
        Self::checked(direction, convolution, arrays)
    }

    pub(crate) fn checked(
        direction: Direction,
        &convolution: &Convolution,
        arrays: [Array; 3],
    ) -> Result<Self> {
        let has_gradients = arrays[0].element != ElementType::I8;
        require(has_gradients || direction == Direction::Forward, "direction", || {
            "i8 has no gradients".to_owned()
        })?;
        let [x, w, y] = arrays.map(|array| array.own_shape());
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
            x: x.grouped(Memory::X, 1, convolution.groups),
            w: w.grouped(Memory::W, 0, convolution.groups),
            y: y.grouped(Memory::Y, 1, convolution.groups),
            slides,
            ending: if self.is_fused { Ending::Fused } else { Ending::Callers },
        }
    }
}
