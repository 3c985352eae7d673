//! A view without its type or its rank.

use std::ops::Range;

use wavelane_hal::{Access, Element, ElementType, Layout, Mutability, View};

use crate::{Invalid, require};

/// The most axes that a tensor has.
pub const MOST_AXES: usize = 8;
/// The most that a GPU thread moves in one access.
pub const PACK_BYTES: usize = 16;

/// The layout of a stand-in for an operand in the smallest buffer, where index zero starts a pack
/// only if the operand's does, or if an element fills one.
pub fn stand_in_layout<const N: usize>(
    element: ElementType,
    shape: [usize; N],
    strides: [isize; N],
    is_aligned: bool,
) -> Layout<N> {
    let (layout, pack) = (Layout::strided(shape, strides), PACK_BYTES / element.size());
    Layout {
        offset: layout.offset.next_multiple_of(pack) + usize::from(!is_aligned && pack > 1),
        ..layout
    }
}

/// A [`View`] whose element type and rank are values, so that the code behind a typed call is
/// compiled once. In a call it is at an [`Access`], and in a plan at a [`Place`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tensor<At, const N: usize = MOST_AXES> {
    /// Where index zero is.
    pub at: At,
    /// The elements' type.
    pub element: ElementType,
    /// The axes that the caller gave. The rest have one index.
    pub rank: usize,
    /// The extent of each axis.
    pub shape: [usize; N],
    /// The elements between neighbours along each axis.
    pub strides: [isize; N],
}

/// A place in the memory of any call that a plan may run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    /// The memory.
    pub memory: Memory,
    /// What is known of where that starts.
    pub start: Start,
    /// The bytes from there.
    pub offset: isize,
}

/// The memory that a tensor is part of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Memory {
    /// One of the call's three.
    Operand(u8),
    /// The workspace.
    Scratch,
}

/// Where an operand starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Start {
    /// On a multiple of [`PACK_BYTES`].
    Aligned,
    /// Anywhere.
    Unaligned,
    /// At one address of a list for each index of its first axis.
    Listed,
}

impl Place {
    /// The start of an operand that is not listed.
    pub fn operand(index: u8, is_aligned: bool) -> Self {
        let start = if is_aligned { Start::Aligned } else { Start::Unaligned };
        Self { memory: Memory::Operand(index), start, offset: 0 }
    }

    /// Whether it is known to be on a multiple of this many bytes, which is at most a pack's.
    pub fn is_aligned_to(&self, bytes: usize) -> bool {
        self.start == Start::Aligned && self.offset % bytes as isize == 0
    }
}

impl<'a> Tensor<Access<'a>> {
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
        Self { at: access, element, rank, shape, strides }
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

impl<const N: usize> Tensor<Place, N> {
    /// The count of its elements.
    #[allow(clippy::len_without_is_empty, reason = "no plan has an empty tensor")]
    pub fn len(&self) -> usize {
        self.shape.iter().fold(1, |len, &extent| len.saturating_mul(extent))
    }

    /// The size of its elements together.
    pub fn bytes(&self) -> usize {
        self.len().saturating_mul(self.element.size())
    }

    /// Elements from the lowest address to the highest.
    pub fn span(&self) -> usize {
        let reach = |span: usize, (extent, stride): (usize, isize)| {
            Some(span.saturating_add(extent.checked_sub(1)?.saturating_mul(stride.unsigned_abs())))
        };
        self.shape.into_iter().zip(self.strides).try_fold(1, reach).unwrap_or(0)
    }

    /// The product of some extents.
    pub fn count(&self, axes: &[usize]) -> usize {
        axes.iter().fold(1, |count, &axis| count.saturating_mul(self.shape[axis]))
    }

    /// The distance in elements from index zero.
    #[inline]
    pub fn position(&self, index: [usize; N]) -> isize {
        (0..N).map(|axis| index[axis] as isize * self.strides[axis]).sum()
    }

    /// The one stride that steps through these axes, finest first, if they are evenly spaced.
    pub fn merged_stride(&self, axes: &[usize]) -> Option<isize> {
        let long = || axes.iter().copied().filter(|&axis| self.shape[axis] > 1);
        let first = long().next().map_or(0, |axis| self.strides[axis]);
        let next = |stride: isize, axis: usize| {
            (self.strides[axis] == stride).then(|| stride.saturating_mul(self.shape[axis] as isize))
        };
        long().try_fold(first, next).map(|_| first)
    }

    /// Whether these axes, finest first, are made of whole, aligned packs of `pack` neighbours.
    pub fn has_packs(&self, axes: &[usize], pack: usize) -> bool {
        let keeps_alignment = |axis: usize| {
            axes.contains(&axis) || self.shape[axis] == 1 || self.strides[axis] % pack as isize == 0
        };
        self.merged_stride(axes) == Some(1)
            && self.count(axes).is_multiple_of(pack)
            && self.at.is_aligned_to((pack * self.element.size()).min(PACK_BYTES))
            && (0..N).all(keeps_alignment)
    }

    /// Keeps a range of one axis.
    pub fn narrowed(self, axis: usize, range: Range<usize>) -> Self {
        self.sampled(axis, range.start, 1, range.len())
    }

    /// Keeps `count` indices of one axis, from `first` on and `step` apart.
    pub fn sampled(mut self, axis: usize, first: usize, step: isize, count: usize) -> Self {
        if count > 0 {
            self.at.offset += first as isize * self.strides[axis] * self.element.size() as isize;
        }
        self.shape[axis] = count;
        self.strides[axis] = if count > 1 { self.strides[axis] * step } else { 0 };
        self
    }

    /// Exchanges two axes.
    pub fn swapped(mut self, a: usize, b: usize) -> Self {
        self.shape.swap(a, b);
        self.strides.swap(a, b);
        self
    }
}
