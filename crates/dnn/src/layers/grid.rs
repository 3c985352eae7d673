//! Tensors as layers see them: five axes, whatever the caller's rank. layer.h is the GPU's side.

use wavelane_hal::{
    Access, DevicePtr, Element, ElementType, Mutability, Pod, View, bf16, f16, threads,
};

use super::THREADS;
use crate::Result;
use crate::error::require;

/// An image, a channel, and a depth, row and column.
pub(super) type Index = [usize; 5];

/// The elements that are worth a task of their own on the CPU.
const CPU_GRAIN: usize = 1 << 14;

#[derive(Clone, Copy)]
pub(super) struct Tensor<'a> {
    pub access: Access<'a>,
    pub rank: usize,
    pub shape: Index,
    pub strides: [isize; 5],
}

/// Where one of the caller's axes goes. Missing spatial axes come first, and a vector is channels.
pub(super) fn slot(rank: usize, axis: usize) -> usize {
    if rank == 1 {
        1
    } else if axis < 2 {
        axis
    } else {
        axis + 5 - rank
    }
}

impl<'a> Tensor<'a> {
    pub fn of<T: Pod, const N: usize, M: Mutability>(view: View<'a, T, N, M>) -> Self {
        const { assert!(N <= 5, "a tensor has at most five axes") };
        let mut tensor = Self { access: view.access(), rank: N, shape: [1; 5], strides: [0; 5] };
        for (axis, (extent, stride)) in view.shape().into_iter().zip(view.strides()).enumerate() {
            (tensor.shape[slot(N, axis)], tensor.strides[slot(N, axis)]) = (extent, stride);
        }
        tensor
    }

    /// Checks the shape, and names the tensor if it is wrong.
    pub fn shaped(self, name: &'static str, shape: Index) -> Result<Self> {
        let given =
            |shape: Index| Vec::from_iter((0..self.rank).map(|axis| shape[slot(self.rank, axis)]));
        require(self.shape == shape, name, || {
            format!("it has the shape {:?}, and {:?} is needed", given(self.shape), given(shape))
        })?;
        Ok(self)
    }

    /// Repeats each axis of extent one, as far as it must to have this shape.
    pub fn broadcast(mut self, name: &'static str, shape: Index) -> Result<Self> {
        for axis in (0..5).filter(move |&axis| self.shape[axis] == 1) {
            (self.shape[axis], self.strides[axis]) = (shape[axis], 0);
        }
        self.shaped(name, shape)
    }

    /// Whether the channels are made of whole packs of this many, each aligned to 16 bytes.
    pub fn has_packs(&self, pack: usize) -> bool {
        let keeps_alignment =
            |axis: usize| self.shape[axis] == 1 || self.strides[axis] % pack as isize == 0;
        self.strides[1] == 1
            && self.shape[1].is_multiple_of(pack)
            && self.access.address().is_aligned_to(16)
            && [0, 2, 3, 4].into_iter().all(keeps_alignment)
    }

    pub fn grid(&self) -> Grid {
        Grid { data: self.access.address(), strides: self.strides }
    }

    pub fn walk(&self) -> Walk {
        let long = |&axis: &usize| self.shape[axis] > 1;
        let finest = (1..5).filter(long).min_by_key(|&axis| self.strides[axis].unsigned_abs());
        Walk { shape: self.shape, is_channels_last: (finest == Some(1)).into() }
    }
}

/// Mirrors `Grid` in layer.h.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Grid {
    pub data: DevicePtr,
    strides: [isize; 5],
}

impl Grid {
    pub const ABSENT: Self = Self { data: DevicePtr::NULL, strides: [0; 5] };

    pub fn or_absent(tensor: Option<Tensor<'_>>) -> Self {
        tensor.map_or(Self::ABSENT, |tensor| tensor.grid())
    }

    pub fn per_channel(data: DevicePtr) -> Self {
        Self { data, strides: [0, 1, 0, 0, 0] }
    }

    pub fn exists(&self) -> bool {
        self.data != DevicePtr::NULL
    }

    #[inline]
    pub fn pointer<T>(&self, index: Index) -> *mut T {
        self.data
            .as_ptr::<T>()
            .wrapping_offset((0..5).map(|axis| index[axis] as isize * self.strides[axis]).sum())
    }

    /// # Safety
    /// The grid is on the host, and has this index and this type.
    #[inline]
    pub unsafe fn get(&self, element: ElementType, index: Index) -> f64 {
        // SAFETY: the caller's promise.
        unsafe {
            match element {
                ElementType::F32 => self.pointer::<f32>(index).read().into(),
                ElementType::F16 => self.pointer::<f16>(index).read().into(),
                ElementType::Bf16 => self.pointer::<bf16>(index).read().into(),
                _ => self.pointer::<f64>(index).read(),
            }
        }
    }

    /// # Safety
    /// As for [`get`](Self::get), and no other thread uses the element.
    #[inline]
    pub unsafe fn set(&self, element: ElementType, index: Index, value: f64) {
        // SAFETY: the caller's promise.
        unsafe {
            match element {
                ElementType::F32 => self.pointer::<f32>(index).write(value as f32),
                ElementType::F16 => self.pointer::<f16>(index).write(Element::from_f64(value)),
                ElementType::Bf16 => self.pointer::<bf16>(index).write(Element::from_f64(value)),
                _ => self.pointer::<f64>(index).write(value),
            }
        }
    }
}

/// Mirrors `Walk` in layer.h.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Walk {
    pub shape: Index,
    is_channels_last: u32,
}

impl Walk {
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_channels_last(&self) -> bool {
        self.is_channels_last != 0
    }

    /// The indices of the first channel.
    pub fn pixels(mut self) -> Self {
        self.shape[1] = 1;
        self
    }

    /// Visits a range of the indices, in the order of memory.
    #[inline]
    pub fn visit(&self, ranks: std::ops::Range<usize>, mut visit: impl FnMut(Index)) {
        let order = if self.is_channels_last() { [1, 4, 3, 2, 0] } else { [4, 3, 2, 1, 0] };
        let (mut index, mut rest) = ([0; 5], ranks.start);
        for axis in order {
            let extent = self.shape[axis].max(1);
            (index[axis], rest) = (rest % extent, rest / extent);
        }
        for _ in ranks {
            visit(index);
            for axis in order {
                index[axis] += 1;
                if index[axis] < self.shape[axis] {
                    break;
                }
                index[axis] = 0;
            }
        }
    }

    /// Visits every index on the CPU's threads. Each visit reads about `cost` elements.
    #[inline]
    pub fn share(&self, cost: usize, visit: impl Fn(Index) + Sync) {
        let (count, per_task) = (self.count(), CPU_GRAIN.div_ceil(cost.max(1)));
        let task =
            |task: usize| self.visit(task * per_task..count.min((task + 1) * per_task), &visit);
        threads::for_each(count.div_ceil(per_task), &task);
    }
}

/// Mirrors `Teams` in layer.h.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Teams {
    size: u32,
    is_interleaved: u32,
}

impl Teams {
    /// The neighbouring tasks that a block takes, if they are neighbours in memory.
    const SIDE_BY_SIDE: usize = 32;

    /// For tasks of `steps` steps, of which each member should have a few.
    pub fn new(tasks: usize, steps: usize, are_tasks_adjacent: bool) -> Self {
        let abreast = if are_tasks_adjacent {
            tasks.clamp(1, Self::SIDE_BY_SIDE).next_power_of_two()
        } else {
            1
        };
        let size = (steps / 8).clamp(1, THREADS / abreast).next_power_of_two();
        Self { size: size as u32, is_interleaved: are_tasks_adjacent.into() }
    }

    pub fn size(self) -> usize {
        self.size as usize
    }
}
