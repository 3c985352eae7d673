//! Images and filters as solvers see them: six axes, whatever the caller's rank.

use std::ops::Range;

use wavelane_hal::ElementType;

pub(crate) const GROUP: usize = 0;
/// The images of a batch, or the filters of a group.
pub(crate) const OUTER: usize = 1;
/// The channels of a group.
pub(crate) const CHANNEL: usize = 2;
pub(crate) const Z: usize = 3;
pub(crate) const Y: usize = 4;
pub(crate) const X: usize = 5;
pub(crate) const SPATIAL: [usize; 3] = [Z, Y, X];
/// The axes that number an image's pixels, finest first.
pub(crate) const PIXELS: [usize; 4] = [X, Y, Z, OUTER];

/// Orders in memory, from the finest axis. An image has its groups beside its channels.
pub(crate) const CHANNELS_LAST: [usize; 6] = [CHANNEL, GROUP, X, Y, Z, OUTER];
pub(crate) const CHANNELS_LAST_BY_GROUP: [usize; 6] = [CHANNEL, X, Y, Z, OUTER, GROUP];

/// The memory that a tensor is part of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Memory {
    X,
    W,
    Y,
    Scratch,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Tensor {
    pub memory: Memory,
    /// Whether the memory starts on a multiple of 16 bytes.
    pub memory_is_aligned: bool,
    pub element: ElementType,
    /// Bytes from the start of the memory to index zero.
    pub offset: isize,
    pub shape: [usize; 6],
    pub strides: [isize; 6],
}

impl Tensor {
    pub fn len(&self) -> usize {
        self.shape.iter().fold(1, |len, &extent| len.saturating_mul(extent))
    }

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
    pub fn position(&self, index: [usize; 6]) -> isize {
        (0..6).map(|axis| index[axis] as isize * self.strides[axis]).sum()
    }

    /// How far an image's channel, counted over all groups, moves along an axis.
    pub fn channel_step(&self, axis: usize) -> isize {
        if axis == GROUP { self.shape[CHANNEL] as isize } else { (axis == CHANNEL).into() }
    }

    /// Whether the channels are finer in memory than the pixels.
    pub fn is_channels_last(&self) -> bool {
        let finest = |axes: &[usize]| {
            let long = axes.iter().filter(|&&axis| self.shape[axis] > 1);
            long.map(|&axis| self.strides[axis].unsigned_abs()).min().unwrap_or(usize::MAX)
        };
        finest(&[GROUP, CHANNEL]) < finest(&SPATIAL)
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

    pub fn is_aligned_to(&self, bytes: usize) -> bool {
        self.memory_is_aligned && self.offset % bytes as isize == 0
    }

    /// Whether these axes, finest first, are made of whole, aligned packs of `pack` neighbours.
    pub fn has_packs(&self, axes: &[usize], pack: usize) -> bool {
        let keeps_alignment = |axis: usize| {
            axes.contains(&axis) || self.shape[axis] == 1 || self.strides[axis] % pack as isize == 0
        };
        self.merged_stride(axes) == Some(1)
            && self.count(axes).is_multiple_of(pack)
            && self.is_aligned_to((pack * self.element.size()).min(16))
            && (0..6).all(keeps_alignment)
    }

    pub fn narrowed(self, axis: usize, range: Range<usize>) -> Self {
        self.sampled(axis, range.start, 1, range.len())
    }

    /// Keeps `count` indices of one axis, from `first` on and `step` apart.
    pub fn sampled(mut self, axis: usize, first: usize, step: isize, count: usize) -> Self {
        if count > 0 {
            self.offset += first as isize * self.strides[axis] * self.element.size() as isize;
        }
        self.shape[axis] = count;
        self.strides[axis] = if count > 1 { self.strides[axis] * step } else { 0 };
        self
    }

    pub fn swapped(mut self, a: usize, b: usize) -> Self {
        self.shape.swap(a, b);
        self.strides.swap(a, b);
        self
    }
}

/// Tensors of one layout that are to be added up.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Parts {
    pub first: Tensor,
    pub count: usize,
    /// Elements from one to the next.
    pub stride: usize,
}

impl From<Tensor> for Parts {
    fn from(first: Tensor) -> Self {
        Self { first, count: 1, stride: 0 }
    }
}
