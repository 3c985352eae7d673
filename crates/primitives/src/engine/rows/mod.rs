//! Map and reduce for functions whose operands differ in type, or that have many.
//!
//! A function gets the [`Strip`]s of a tensor, or its [`Row`]s, and reads and writes each operand by
//! its place in the call. rows.h offers the same on a GPU.

mod cpu;
mod function;
mod gpu;
mod scalar;

pub use cpu::{Row, Strip};
pub use function::RowFunction;
pub(crate) use function::RowKernel;
pub use scalar::{Room, Scalar};

use smallvec::SmallVec;
use wavelane_hal::{Access, DevicePtr, ElementType};
use wavelane_kcache::{Result, apply, mirrored};

use super::space::{Axes, Axis, Offsets};
use crate::{Context, MOST_AXES, Tensor};

/// Tensors of one shape, and how a function walks them. The first one's strides set the order.
#[derive(Debug, Clone, Copy)]
pub struct Rows<'a, const N: usize> {
    operands: [Tensor<Access<'a>>; N],
    is_along: [bool; MOST_AXES],
    numbering: [isize; MOST_AXES],
    shares: usize,
    share_strides: [isize; N],
}

impl<'a, const N: usize> Rows<'a, N> {
    /// All of the tensors as one row.
    pub fn new(operands: [Tensor<Access<'a>>; N]) -> Self {
        let (is_along, numbering) = ([true; MOST_AXES], [0; MOST_AXES]);
        Self { operands, is_along, numbering, shares: 1, share_strides: [0; N] }
    }

    /// Rows that run along the axes for which this holds.
    pub fn along(self, is_along: impl Fn(usize) -> bool) -> Self {
        Self { is_along: std::array::from_fn(is_along), ..self }
    }

    /// Numbers the elements in row-major order over the axes for which this holds.
    pub fn numbered(mut self, counts: impl Fn(usize) -> bool) -> Self {
        let mut stride = 1isize;
        for (axis, &extent) in self.operands[0].shape().iter().enumerate().rev() {
            if counts(axis) {
                self.numbering[axis] = stride;
                stride = stride.wrapping_mul(extent as isize);
            }
        }
        self
    }

    /// Cuts each row into shares. A share's results lie these many elements after its forerunner's.
    pub fn in_shares(self, shares: usize, share_strides: [isize; N]) -> Self {
        Self { shares: shares.max(1), share_strides, ..self }
    }

    fn in_bytes(&self, strides: impl Fn(usize) -> isize) -> [isize; N] {
        std::array::from_fn(|i| strides(i).wrapping_mul(self.operands[i].element.size() as isize))
    }

    fn walk(&self) -> Walk<N> {
        let leader = &self.operands[0];
        let mut order = SmallVec::<[_; MOST_AXES]>::from_iter(0..leader.rank);
        order.retain(|axis| leader.shape[*axis] != 1);
        // An axis that repeats its elements comes last.
        order.sort_unstable_by_key(|&axis| leader.strides[axis].unsigned_abs().wrapping_sub(1));
        let axes = |is_along: bool| {
            let own = order.iter().filter(|&&axis| self.is_along[axis] == is_along);
            Axes::merged(own.map(|&axis| Axis {
                extent: leader.shape[axis],
                strides: Offsets {
                    inputs: self.in_bytes(|i| self.operands[i].strides[axis]),
                    output: 0,
                    line: self.numbering[axis],
                },
            }))
        };
        Walk {
            elements: self.operands.each_ref().map(|tensor| tensor.element),
            starts: self.operands.each_ref().map(|tensor| tensor.at.address()),
            along: axes(true),
            across: axes(false),
            is_across: order.first().is_some_and(|&finest| !self.is_along[finest]),
            shares: self.shares,
            share_step: Offsets {
                inputs: self.in_bytes(|i| self.share_strides[i]),
                ..Offsets::ZERO
            },
        }
    }
}

/// A call's axes, sorted and merged. Its operands are the `inputs` of each offset, in bytes.
struct Walk<const N: usize> {
    elements: [ElementType; N],
    starts: [DevicePtr; N],
    along: Axes<N>,
    across: Axes<N>,
    /// Whether neighbours in memory are in neighbouring rows.
    is_across: bool,
    shares: usize,
    share_step: Offsets<N>,
}

/// Mirrors `IndexType` in rows.h.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy)]
#[repr(u32)]
pub enum IndexType {
    /// `i32`.
    Signed32,
    /// `u32`.
    Unsigned32,
    /// `i64`.
    Signed64,
}

impl IndexType {
    /// That of a tensor of `i32`, `u32` or `i64`.
    pub fn of(indices: &Tensor<Access<'_>>) -> Self {
        match indices.element {
            ElementType::I64 => Self::Signed64,
            ElementType::U32 => Self::Unsigned32,
            _ => Self::Signed32,
        }
    }
}

/// Mirrors `Lookup` in rows.h: an axis that an operand of indices chooses from.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Lookup {
    extent: usize,
    stride: isize,
    #[hip("type")]
    index_type: IndexType,
}

impl Lookup {
    /// Takes an axis out of a tensor, which then repeats its first index `count` times instead.
    pub fn take(
        tensor: &mut Tensor<Access<'_>>,
        axis: usize,
        count: usize,
        indices: &Tensor<Access<'_>>,
    ) -> Self {
        let extent = std::mem::replace(&mut tensor.shape[axis], count);
        let stride = std::mem::take(&mut tensor.strides[axis]);
        let stride = stride.wrapping_mul(tensor.element.size() as isize);
        Self { extent, stride, index_type: IndexType::of(indices) }
    }

    /// The place on the axis, if there is one. A negative index counts from the end.
    #[inline]
    pub fn place(&self, index: i64) -> Option<usize> {
        let place = if index < 0 { index + self.extent as i64 } else { index };
        usize::try_from(place).ok().filter(|&place| place < self.extent)
    }

    /// The bytes from the axis's first element to that place.
    #[inline]
    pub fn shift(&self, index: i64) -> Option<isize> {
        Some(self.place(index)? as isize * self.stride)
    }
}

impl Context {
    /// Runs a [pointwise](RowFunction::pointwise) function on each strip: its instance for `element`
    /// with these `params` on a GPU, and `on_cpu` on the CPU.
    ///
    /// # Safety
    /// As for [`each_row`](Self::each_row), and all the tensors are one row.
    pub unsafe fn each_strip<const N: usize>(
        &self,
        function: (&'static RowFunction, ElementType),
        params: impl Copy,
        rows: Rows<'_, N>,
        on_cpu: &(dyn Fn(&Strip<'_, N>) + Sync),
    ) -> Result<()> {
        let count: usize = rows.operands[0].shape().iter().product();
        let shares = if self.device().is_cpu() { count.div_ceil(cpu::GRAIN) } else { 1 };
        let each = |row: &Row<'_, N>| row.strips().for_each(|strip| on_cpu(&strip));
        // SAFETY: the caller's promise.
        unsafe { self.each_row(function, params, rows.in_shares(shares, [0; N]), &[], &each) }
    }

    /// The same for a function of each share of each row.
    ///
    /// # Safety
    /// The tensors have one shape, and the types that both sides of the function expect. `params` is
    /// laid out like the function's struct. The function stays within the tensors and the memory of
    /// `others`, writes only what is mutable, and never writes what another row or strip uses.
    pub unsafe fn each_row<'a, const N: usize>(
        &self,
        (function, element): (&'static RowFunction, ElementType),
        params: impl Copy,
        rows: Rows<'a, N>,
        others: &[Access<'a>],
        on_cpu: &(dyn Fn(&Row<'_, N>) + Sync),
    ) -> Result<()> {
        let mut accesses = super::Accesses::from_slice(others);
        accesses.extend(rows.operands.iter().map(|tensor| tensor.at));
        self.stream().check_operands(&accesses)?;
        let walk = rows.walk();
        if self.device().is_cpu() {
            // SAFETY: the caller's promise.
            return self.on_host(&accesses, || unsafe { cpu::run(&walk, on_cpu) });
        }
        // SAFETY: the caller's promise.
        unsafe { gpu::run(self, (function, element), params, walk, &accesses) }
    }

    /// How many shares to cut `rows` rows of this length into, so that they keep the device busy.
    /// The CPU's count does not depend on its threads, so neither do its results.
    pub fn shares_for(&self, rows: usize, length: usize) -> usize {
        const LEAST_SHARE: usize = 1 << 12;
        let device = self.device();
        let wanted = if device.is_cpu() { 16 } else { 8 * device.properties().compute_units };
        (wanted as usize / rows.max(1)).min(length / LEAST_SHARE).max(1)
    }
}
