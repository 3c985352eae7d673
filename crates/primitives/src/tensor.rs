//! A view without its type or its rank.

use wavelane_hal::{Access, Element, ElementType, Mutability, View};

use crate::{Invalid, require};

/// The most axes that a tensor has.
pub const MOST_AXES: usize = 8;

/// A [`View`] whose element type and rank are values, so that the code behind a typed call is
/// compiled once.
#[derive(Debug, Clone, Copy)]
pub struct Tensor<'a> {
    /// The element at index zero.
    pub access: Access<'a>,
    /// The elements' type.
    pub element: ElementType,
    rank: usize,
    shape: [usize; MOST_AXES],
    strides: [isize; MOST_AXES],
}

impl<'a> Tensor<'a> {
    /// The view's tensor.
    pub fn of<T: Element, const N: usize, M: Mutability>(view: View<'a, T, N, M>) -> Self {
        const { assert!(N <= MOST_AXES, "a tensor has at most eight axes") };
        Self::new(view.access(), T::TYPE, view.shape().into_iter().zip(view.strides()))
    }

    /// A tensor with these extents and strides, of which it takes the first eight. Nothing is
    /// checked, which is why the operations on tensors are `unsafe`.
    pub fn new(
        access: Access<'a>,
        element: ElementType,
        axes: impl IntoIterator<Item = (usize, isize)>,
    ) -> Self {
        let (mut shape, mut strides, mut rank) = ([1; MOST_AXES], [0; MOST_AXES], 0);
        for axis in axes.into_iter().take(MOST_AXES) {
            (shape[rank], strides[rank]) = axis;
            rank += 1;
        }
        Self { access, element, rank, shape, strides }
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape[..self.rank]
    }

    /// The elements between neighbours along each axis.
    pub fn strides(&self) -> &[isize] {
        &self.strides[..self.rank]
    }

    /// Each axis's extent and stride.
    pub fn axes(&self) -> impl Iterator<Item = (usize, isize)> + use<> {
        self.shape.into_iter().zip(self.strides).take(self.rank)
    }

    /// Checks the shape, and names the tensor if it is wrong.
    pub fn shaped(self, name: &'static str, shape: &[usize]) -> Result<Self, Invalid> {
        require(self.shape() == shape, name, || {
            format!("it has the shape {:?}, and {shape:?} is needed", self.shape())
        })?;
        Ok(self)
    }

    /// Repeats each axis of extent one, as far as it must to have this shape.
    pub fn broadcast(mut self, name: &'static str, shape: &[usize]) -> Result<Self, Invalid> {
        for (axis, &extent) in shape.iter().enumerate().take(self.rank) {
            if self.shape[axis] == 1 {
                (self.shape[axis], self.strides[axis]) = (extent, 0);
            }
        }
        self.shaped(name, shape)
    }
}
