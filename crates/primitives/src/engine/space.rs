//! A call's axes, sorted and merged. axes.h is the GPU's side.

use smallvec::SmallVec;
use wavelane_hal::Access;
use wavelane_hal::{DevicePtr, ElementType};
use wavelane_kcache::{apply, mirrored};

use crate::counting::Divisor;
use crate::{MOST_AXES, Tensor};

/// The widest access of a GPU's thread.
pub(super) use crate::PACK_BYTES;

/// How a tensor falls into lines, and the number that a function knows each line by.
#[derive(Debug, Clone, Copy)]
pub struct Lines {
    /// For each axis across the lines, the step in their numbers.
    across: [Option<isize>; MOST_AXES],
}

impl Lines {
    /// All of the tensor as one line.
    pub fn whole() -> Self {
        Self { across: [None; MOST_AXES] }
    }

    /// Lines that run along this axis. They all have the number zero.
    pub fn along(axis: usize) -> Self {
        Self { across: std::array::from_fn(|other| (other != axis).then_some(0)) }
    }

    /// One line for each index of this axis, which is its number.
    pub fn per_index(axis: usize) -> Self {
        Self { across: std::array::from_fn(|other| (other == axis).then_some(1)) }
    }

    /// Lines that run along the axes that have no `step`. A step is that in the lines' numbers.
    pub fn by_steps(step: impl Fn(usize) -> Option<isize>) -> Self {
        Self { across: std::array::from_fn(step) }
    }

    /// Multiplies the lines' numbers.
    pub fn numbered_by(self, factor: isize) -> Self {
        Self { across: self.across.map(|step| Some(step?.wrapping_mul(factor))) }
    }

    /// One line for each index of the leading axes. Its number is its offset at these strides.
    pub fn per_offset(strides: &[isize]) -> Self {
        Self { across: std::array::from_fn(|axis| strides.get(axis).copied()) }
    }
}

/// Mirrors `Radix` in axes.h: the extent of an axis, which positions are divided by.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Radix {
    value: usize,
    divisor: Divisor,
}

impl Radix {
    /// This extent.
    pub fn new(value: usize) -> Self {
        Self { value, divisor: Divisor::new(value) }
    }

    /// The extent.
    #[inline]
    pub fn get(self) -> usize {
        self.value
    }
}

/// Mirrors `Offsets` in axes.h.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub(super) struct Offsets<const N: usize> {
    pub inputs: [isize; N],
    pub output: isize,
    pub line: isize,
}

impl<const N: usize> Offsets<N> {
    pub const ZERO: Self = Self { inputs: [0; N], output: 0, line: 0 };

    #[inline]
    pub fn advanced(self, strides: Self, steps: usize) -> Self {
        let moved =
            |from: isize, stride: isize| from.wrapping_add(stride.wrapping_mul(steps as isize));
        Self {
            inputs: std::array::from_fn(|i| moved(self.inputs[i], strides.inputs[i])),
            output: moved(self.output, strides.output),
            line: moved(self.line, strides.line),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Axis<const N: usize> {
    pub extent: usize,
    pub strides: Offsets<N>,
}

impl<const N: usize> Axis<N> {
    /// The axis that steps over groups of this many, of which the last may be short.
    pub fn in_groups_of(self, size: usize) -> Self {
        Self {
            extent: self.extent.div_ceil(size),
            strides: Offsets::ZERO.advanced(self.strides, size),
        }
    }
}

/// Axes that are counted through with the finest first. There is always one.
#[derive(Debug, Clone)]
pub(super) struct Axes<const N: usize>(pub SmallVec<[Axis<N>; MOST_AXES]>);

impl<const N: usize> Axes<N> {
    /// Joins the neighbours that every operand steps through evenly.
    pub fn merged(sorted: impl Iterator<Item = Axis<N>>) -> Self {
        let mut axes = SmallVec::<[Axis<N>; MOST_AXES]>::new();
        for axis in sorted {
            match axes.last_mut() {
                Some(finer)
                    if Offsets::ZERO.advanced(finer.strides, finer.extent) == axis.strides =>
                {
                    finer.extent = finer.extent.saturating_mul(axis.extent);
                }
                _ => axes.push(axis),
            }
        }
        if axes.is_empty() {
            axes.push(Axis { extent: 1, strides: Offsets::ZERO });
        }
        Self(axes)
    }

    #[inline]
    pub fn finest(&self) -> Axis<N> {
        self.0[0]
    }

    pub fn count(&self) -> usize {
        self.0.iter().fold(1, |count, axis| axis.extent.saturating_mul(count))
    }

    #[inline]
    pub fn locate(&self, mut position: usize, mut offsets: Offsets<N>) -> Offsets<N> {
        for axis in self.0.iter() {
            if position < axis.extent {
                return offsets.advanced(axis.strides, position);
            }
            offsets = offsets.advanced(axis.strides, position % axis.extent);
            position /= axis.extent;
        }
        offsets
    }

    /// For a kernel, with elements of this size. Its middle axes go into the table, from `first` on.
    pub fn params(&self, bytes: usize, table: &mut AxisTable<N>, first: i32) -> AxisGroup<N> {
        let in_bytes = |axis: &Axis<N>| InnerAxis {
            extent: Radix::new(axis.extent),
            strides: Offsets {
                line: axis.strides.line,
                ..Offsets::ZERO.advanced(axis.strides, bytes)
            },
        };
        let last = self.0.len() - 1;
        let middle = &self.0[last.min(1)..last];
        table[first as usize..]
            .iter_mut()
            .zip(middle)
            .for_each(|(entry, axis)| *entry = in_bytes(axis));
        AxisGroup {
            count: self.count(),
            finest: in_bytes(&self.0[0]),
            outer: in_bytes(&self.0[last]).strides,
            first,
            end: first + middle.len() as i32,
            has_inner: (last > 0).into(),
        }
    }
}

/// Mirrors `InnerAxis` in axes.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct InnerAxis<const N: usize> {
    extent: Radix,
    strides: Offsets<N>,
}

/// The axes between the finest and the outermost of a kernel's groups.
pub(super) type AxisTable<const N: usize> = [InnerAxis<N>; MOST_AXES - 2];

pub(super) fn empty_table<const N: usize>() -> AxisTable<N> {
    [InnerAxis { extent: Radix::new(1), strides: Offsets::ZERO }; _]
}

/// Mirrors `AxisGroup` in axes.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct AxisGroup<const N: usize> {
    count: usize,
    finest: InnerAxis<N>,
    outer: Offsets<N>,
    first: i32,
    pub end: i32,
    has_inner: u32,
}

/// The indices of one call, and where each lies in its `N` inputs and its output.
#[derive(Debug, Clone)]
pub(super) struct Space<const N: usize> {
    pub element: ElementType,
    pub inputs: [DevicePtr; N],
    pub output: Option<DevicePtr>,
    pub along: Axes<N>,
    pub across: Axes<N>,
    /// Whether neighbours in memory are in neighbouring lines, and not in one.
    pub is_across: bool,
}

impl<const N: usize> Space<N> {
    pub fn new(
        lines: Lines,
        inputs: &[Tensor<Access<'_>>; N],
        output: Option<&Tensor<Access<'_>>>,
    ) -> Self {
        let leader = output.unwrap_or(&inputs[0]);
        let mut order = SmallVec::<[_; MOST_AXES]>::from_iter(0..leader.shape().len());
        order.retain(|axis| leader.shape()[*axis] != 1);
        // An axis that repeats its elements comes last.
        order.sort_unstable_by_key(|&axis| leader.strides()[axis].unsigned_abs().wrapping_sub(1));
        let axes = |is_across: bool| {
            let own = order.iter().filter(|&&axis| lines.across[axis].is_some() == is_across);
            Axes::merged(own.map(|&axis| Axis {
                extent: leader.shape()[axis],
                strides: Offsets {
                    inputs: inputs.each_ref().map(|input| input.strides()[axis]),
                    output: output.map_or(0, |output| output.strides()[axis]),
                    line: lines.across[axis].unwrap_or(0),
                },
            }))
        };
        Self {
            element: leader.element,
            inputs: inputs.each_ref().map(|input| input.at.address()),
            output: output.map(|output| output.at.address()),
            along: axes(false),
            across: axes(true),
            is_across: order.first().is_some_and(|&finest| lines.across[finest].is_some()),
        }
    }

    /// The axes whose first holds neighbours in memory, and then the others.
    pub fn near_and_far(&self) -> [&Axes<N>; 2] {
        if self.is_across { [&self.across, &self.along] } else { [&self.along, &self.across] }
    }

    /// The address of an element.
    #[inline]
    pub fn at(&self, first: DevicePtr, offset: isize) -> DevicePtr {
        first.byte_offset(offset.wrapping_mul(self.element.size() as isize))
    }

    /// Whether each line is contiguous, short enough for 32 bits, and as far from a pack's boundary in
    /// every operand.
    pub fn is_evenly_misaligned(&self, pack: usize) -> bool {
        let [Axis { extent, strides }] = self.along.0[..] else { return false };
        let phase = |first: DevicePtr| first.as_ptr::<u8>().addr() % (pack * self.element.size());
        let keeps_phase = |strides: Offsets<N>| {
            strides.inputs.iter().all(|stride| (stride - strides.output) % pack as isize == 0)
        };
        !self.is_across
            && extent < 1 << 30
            && (strides.inputs, strides.output) == ([1; N], 1)
            && self.inputs.iter().all(|&input| Some(phase(input)) == self.output.map(phase))
            && self.across.0.iter().all(|axis| keeps_phase(axis.strides))
    }

    /// Whether an operand is aligned, and has its elements in the order of `along` without gaps.
    pub fn is_dense(&self, first: DevicePtr, stride: impl Fn(&Offsets<N>) -> isize) -> bool {
        let next = |count: isize, axis: &Axis<N>| {
            (stride(&axis.strides) == count).then(|| count.saturating_mul(axis.extent as isize))
        };
        first.is_aligned_to(PACK_BYTES) && self.along.0.iter().try_fold(1, next).is_some()
    }

    /// Whether the output is made of packs, each within two runs of the finest axis.
    pub fn has_straddling_packs(&self, pack: usize) -> bool {
        let count = self.along.count();
        self.along.finest().extent >= pack
            && count.is_multiple_of(pack)
            && count < 1 << 30
            && self.output.is_some_and(|output| self.is_dense(output, |strides| strides.output))
    }

    /// Whether the finest axis is made of aligned packs of this many elements, but for a short one
    /// at its end. If `may_repeat`, an input may instead have one element all along it.
    pub fn is_aligned_to(&self, pack: usize, may_repeat: bool) -> bool {
        let [near, far] = self.near_and_far();
        let is_packed = |first: DevicePtr, stride: &dyn Fn(&Offsets<N>) -> isize| {
            let mut others = near.0[1..].iter().chain(&far.0);
            stride(&near.finest().strides) == 1
                && first.is_aligned_to(pack * self.element.size())
                && others.all(|axis| stride(&axis.strides) % pack as isize == 0)
        };
        let input_fits = |i: usize| {
            (may_repeat && near.finest().strides.inputs[i] == 0)
                || is_packed(self.inputs[i], &|strides| strides.inputs[i])
        };
        (0..N).all(input_fits)
            && self.output.is_none_or(|output| is_packed(output, &|strides| strides.output))
    }
}
