//! Reading and adding where a tensor of indices points.

use wavelane_hal::ElementType;
use wavelane_kcache::{Source, apply, embed, mirrored};
use wavelane_primitives::rows::{Lookup, Room, RowFunction, Rows, Scalar, Strip};

use super::binary::Arithmetic;
use super::{
    Index, NUMBERS, Number, Operand, TensorView, TensorViewMut, broadcast, in_scalar, packed_like,
    require_axis,
};
use crate::error::{naming, require};
use crate::{Dnn, Result};

static SOURCE: Source = embed!("operations/", "indexing.hip");
pub(super) static GATHER: RowFunction =
    RowFunction::pointwise::<3, Gather>(&SOURCE, "wl::Gather", NUMBERS);
pub(super) static SCATTER_ADD: RowFunction =
    RowFunction::new::<3, ScatterAdd>(&SOURCE, "wl::ScatterAdd", NUMBERS);

/// The threads that keep a compute unit busy, and the most that share one line of a scatter's target.
const BUSY: usize = 1024;

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Gather {
    lookup: Lookup,
}

/// Its operands are the target, x and the indices, all without the axis. The strides are in bytes.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct ScatterAdd {
    lookup: Lookup,
    count: usize,
    x_stride: isize,
    index_stride: isize,
    owners: usize,
}

fn gather<S: Scalar>(lookup: &Lookup, strip: &Strip<'_, 3>) {
    strip.write(0, strip.gather::<S>([1, 2], lookup, &mut Room::new()));
}

fn scatter_add<S: Arithmetic>(scatter: &ScatterAdd, strip: &Strip<'_, 3>) {
    let add = |strip: Strip<'_, 3>| {
        if let Some(shift) = scatter.lookup.shift(strip.get(2)) {
            strip.shifted(0, shift).map(
                [0, 1],
                0,
                #[inline(always)]
                |_, [sum, x]: [S; 2]| sum.plus(x),
            );
        }
    };
    for turn in 0..scatter.count as isize {
        let strip =
            strip.shifted(1, turn * scatter.x_stride).shifted(2, turn * scatter.index_stride);
        if strip.repeats(2) {
            add(strip)
        } else {
            (0..strip.count()).for_each(|i| add(strip.element(i)))
        }
    }
}

impl Dnn {
    /// Takes each element of `y` from the same place in `x`, but along `axis` from the place that
    /// its index names. The indices are broadcast to `y`, and so are the other axes of `x`.
    ///
    /// A negative index counts from the end, and one that is off the axis gives zero. For an
    /// embedding, `x` is (vocabulary, width), the indices are (tokens, 1), and the axis is 0.
    pub fn gather<'a, T: Number, I: Index>(
        &self,
        axis: usize,
        x: impl Into<TensorView<'a, T>>,
        indices: impl Into<TensorView<'a, I>>,
        y: impl Into<TensorViewMut<'a, T>>,
    ) -> Result<()> {
        naming("gather", || {
            self.take(axis, [y.into().tensor, x.into().tensor, indices.into().tensor])
        })
    }

    /// The gradient of [`gather`](Self::gather): adds each element of `x` to the same place in `y`,
    /// but along `axis` to the place that its index names.
    ///
    /// Each sum is taken in the order of `x`, so it repeats bit for bit. An index that is off the
    /// axis adds nothing. For 16-bit floats the sums are kept in the workspace, in `f32`.
    pub fn scatter_add<'a, T: Number, I: Index>(
        &self,
        axis: usize,
        x: impl Into<TensorView<'a, T>>,
        indices: impl Into<TensorView<'a, I>>,
        y: impl Into<TensorViewMut<'a, T>>,
    ) -> Result<()> {
        naming("scatter_add", || {
            self.scatter(axis, [y.into().tensor, x.into().tensor, indices.into().tensor])
        })
    }

    fn take(&self, axis: usize, [y, mut x, indices]: [Operand<'_>; 3]) -> Result<()> {
        require_axis("axis", axis, &x)?;
        require(y.rank == x.rank, "y", || format!("it has {} axes, and x has {}", y.rank, x.rank))?;
        let lookup = Lookup::take(&mut x, axis, y.shape[axis], &indices);
        let rows = Rows::new([
            y,
            broadcast("x", x, y.shape())?,
            broadcast("indices", indices, y.shape())?,
        ]);
        let on_cpu = |strip: &Strip<'_, 3>| in_scalar!(y.element, gather(&lookup, strip));
        // SAFETY: the views have one shape, and the lookup keeps to the axis of `x`.
        Ok(unsafe {
            self.context.each_strip((&GATHER, y.element), Gather { lookup }, rows, &on_cpu)
        }?)
    }

    fn scatter(&self, axis: usize, [y, x, indices]: [Operand<'_>; 3]) -> Result<()> {
        require_axis("axis", axis, &x)?;
        let mut shape = x.shape;
        shape[axis] = y.shape[axis];
        let (y, indices) =
            (y.shaped("y", &shape[..x.rank])?, broadcast("indices", indices, x.shape())?);
        if !matches!(y.element, ElementType::F16 | ElementType::Bf16) {
            return self.add_at(axis, [y, x, indices]);
        }
        self.stream().check_operands(&[y.at, x.at, indices.at])?;
        let bytes = y.shape().iter().product::<usize>().saturating_mul(size_of::<f32>());
        self.context.with_scratch(bytes, |scratch| {
            let Some(scratch) = scratch else { return Ok(()) };
            let sums = packed_like(&y, (scratch.access(), ElementType::F32), 1, |_| true);
            // SAFETY: both are mutable, and have one shape.
            unsafe {
                self.convert(y, sums)?;
                self.add_at(axis, [sums, x, indices])?;
                self.convert(sums, y)
            }
        })
    }

    /// On a GPU, several threads walk each line, and each adds to the places that it owns.
    fn add_at(&self, axis: usize, [mut y, mut x, mut indices]: [Operand<'_>; 3]) -> Result<()> {
        let (device, count) = (self.stream().device(), x.shape[axis]);
        let lines: usize =
            (0..x.rank).filter(|&other| other != axis).map(|other| x.shape[other]).product();
        let busy =
            if device.is_cpu() { 0 } else { BUSY * device.properties().compute_units as usize };
        let owners = (busy / lines.max(1)).min(y.shape[axis]).clamp(1, BUSY).next_power_of_two();
        let lookup = Lookup::take(&mut y, axis, owners, &indices);
        let [x_stride, index_stride] = [&mut x, &mut indices].map(|tensor| {
            tensor.shape[axis] = owners;
            std::mem::take(&mut tensor.strides[axis]).wrapping_mul(tensor.element.size() as isize)
        });
        let scatter = ScatterAdd { lookup, count, x_stride, index_stride, owners };
        let (function, rows) = ((&SCATTER_ADD, x.element), Rows::new([y, x, indices]));
        let on_cpu = |strip: &Strip<'_, 3>| in_scalar!(x.element, scatter_add(&scatter, strip));
        // SAFETY: the walks and the lookup keep to the axis, and each place has one owner.
        Ok(unsafe {
            if device.is_cpu() {
                self.context.each_strip(function, scatter, rows, &on_cpu)
            } else {
                let rows = rows.along(|_| false).numbered(|other| other == axis);
                self.context.each_row(function, scatter, rows, &[], &|_| {})
            }
        }?)
    }
}
