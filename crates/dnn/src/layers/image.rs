//! Tensors as the layers with windows see them: five axes, whatever the caller's rank. image.h is
//! the GPU's side.

use wavelane_hal::Access;
use wavelane_hal::{DevicePtr, ElementType, threads};
use wavelane_kcache::{apply, mirrored};
use wavelane_primitives::{RUN, Radix, Run, Tensor};

/// An image, a channel, and a depth, row and column.
pub(super) type Index = [usize; 5];

pub(super) const CHANNELS: usize = 1;
pub(super) const COLUMNS: usize = 4;
/// The elements that are worth a task of their own on the CPU.
const CPU_GRAIN: usize = 1 << 15;

/// Where one of the caller's axes goes. Missing spatial axes come first, and a vector is channels.
pub(super) fn slot(rank: usize, axis: usize) -> usize {
    match (rank, axis) {
        (1, _) => CHANNELS,
        (_, 0 | 1) => axis,
        _ => axis + 5 - rank,
    }
}

#[derive(Clone, Copy)]
pub(super) struct Image {
    pub element: ElementType,
    pub shape: Index,
    pub grid: Grid,
}

impl Image {
    /// The tensor has at most five axes.
    pub fn of(tensor: &Tensor<Access<'_>>) -> Self {
        let (mut shape, mut strides, rank) = ([1; 5], [0; 5], tensor.shape().len());
        for (axis, own) in tensor.axes().enumerate() {
            (shape[slot(rank, axis)], strides[slot(rank, axis)]) = own;
        }
        Self { element: tensor.element, shape, grid: Grid { data: tensor.at.address(), strides } }
    }

    pub fn is_channels_last(&self) -> bool {
        let long = (1..5).filter(|&axis| self.shape[axis] > 1);
        long.min_by_key(|&axis| self.grid.strides[axis].unsigned_abs()) == Some(CHANNELS)
    }

    /// A bound on the offsets of its elements, and on their number.
    pub fn span(&self) -> usize {
        let reaches = self
            .shape
            .iter()
            .zip(self.grid.strides)
            .map(|(extent, stride)| extent.saturating_sub(1) * stride.unsigned_abs());
        reaches.sum::<usize>().max(self.shape.into_iter().fold(1, usize::saturating_mul))
    }

    /// Whether the channels are made of whole packs of this many, each aligned to 16 bytes.
    pub fn has_packs(&self, pack: usize) -> bool {
        let Grid { data, strides } = self.grid;
        let keeps_alignment =
            |axis: usize| self.shape[axis] == 1 || strides[axis] % pack as isize == 0;
        strides[CHANNELS] == 1
            && self.shape[CHANNELS].is_multiple_of(pack)
            && data.is_aligned_to(16)
            && [0, 2, 3, 4].into_iter().all(keeps_alignment)
    }

    #[inline(always)]
    pub fn address(&self, index: Index) -> DevicePtr {
        let Grid { data, strides } = self.grid;
        let offset: isize = (0..5).map(|axis| index[axis] as isize * strides[axis]).sum();
        data.byte_offset(offset * self.element.size() as isize)
    }

    /// `len` elements from an index on, `step` apart along an axis.
    #[inline(always)]
    pub fn run(&self, first: Index, axis: usize, step: usize, len: usize) -> Run {
        let stride = self.grid.strides[axis].wrapping_mul(step as isize);
        Run { element: self.element, first: self.address(first), stride, len }
    }

    /// The first index and the length of each run along the rows of one channel of an image.
    #[inline(always)]
    pub fn runs_of_plane(&self, [image, channel]: [usize; 2]) -> Runs {
        let [.., depth, rows, extent] = self.shape;
        let shape = [image + 1, channel + 1, depth, rows, extent.div_ceil(RUN)];
        let (next, left) = ([image, channel, 0, 0, 0], shape[2..].iter().product());
        Runs { shape, order: [4, 3, 2, 1, 0], axis: COLUMNS, extent, next, left }
    }

    /// Cuts the image into runs along an axis, and shares them among the CPU's threads. A task gets
    /// the first index and the length of each of its runs. An element takes about `cost` reads.
    pub fn share_runs(&self, axis: usize, cost: usize, task: &(dyn Fn(&mut Runs) + Sync)) {
        let mut shape = self.shape;
        shape[axis] = shape[axis].div_ceil(RUN);
        let count: usize = shape.iter().product();
        let per_task =
            CPU_GRAIN.div_ceil(self.shape[axis].clamp(1, RUN).saturating_mul(cost.max(1)));
        let order = if self.is_channels_last() { [1, 4, 3, 2, 0] } else { [4, 3, 2, 1, 0] };
        threads::for_each(count.div_ceil(per_task), &|number| {
            let (mut next, mut rest) = ([0; 5], number * per_task);
            for axis in order {
                (next[axis], rest) = (rest % shape[axis], rest / shape[axis]);
            }
            let left = per_task.min(count - number * per_task);
            task(&mut Runs { shape, order, axis, extent: self.shape[axis], next, left });
        });
    }
}

/// The runs of one task.
pub(super) struct Runs {
    /// With `axis` counted in runs.
    shape: Index,
    order: [usize; 5],
    axis: usize,
    extent: usize,
    next: Index,
    left: usize,
}

impl Iterator for Runs {
    type Item = (Index, usize);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let mut first = self.next;
        first[self.axis] *= RUN;
        for axis in self.order {
            self.next[axis] += 1;
            if self.next[axis] < self.shape[axis] {
                break;
            }
            self.next[axis] = 0;
        }
        Some((first, RUN.min(self.extent - first[self.axis])))
    }
}

/// Mirrors `Grid` in image.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Grid {
    pub data: DevicePtr,
    pub strides: [isize; 5],
}

impl Grid {
    pub fn or_absent(image: Option<Image>) -> Self {
        image.map_or(Self { data: DevicePtr::NULL, strides: [0; 5] }, |image| image.grid)
    }
}

/// Mirrors `Walk` in image.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Walk {
    shape: [Radix; 5],
    pub count: usize,
    is_channels_last: u32,
}

impl Walk {
    /// Over an image, with its channels in groups of this many.
    pub fn new(image: &Image, group: usize) -> Self {
        let mut shape = image.shape;
        shape[CHANNELS] = shape[CHANNELS].div_ceil(group);
        let is_channels_last = image.is_channels_last().into();
        Self { shape: shape.map(Radix::new), count: shape.iter().product(), is_channels_last }
    }
}
