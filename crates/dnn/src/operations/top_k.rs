//! The first few elements of each line, in order of size.

use std::cmp::Ordering;

use wavelane_hal::ElementType;
use wavelane_kcache::{Source, apply, embed, mirrored};
use wavelane_primitives::rows::{IndexType, Room, Row, RowFunction, Rows};

use super::binary::Arithmetic;
use super::{
    Index, NUMBERS, Number, Operand, TensorView, TensorViewMut, in_scalar, packed_like,
    require_axis,
};
use crate::error::{naming, require};
use crate::{Dnn, Result};

static SOURCE: Source = embed!("operations/", "top_k.hip");
pub(super) static TOP_K: RowFunction = RowFunction::new::<4, TopK>(&SOURCE, "wl::TopK", NUMBERS);

/// Which end of a line comes first. NaN counts as the largest number.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Order {
    /// The largest.
    Descending,
    /// The smallest.
    Ascending,
}

/// Its operands are x, the values, the indices and a GPU's scratch. The strides are in bytes.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct TopK {
    length: usize,
    k: usize,
    slots: usize,
    x_stride: isize,
    value_stride: isize,
    index_stride: isize,
    order: Order,
    index_type: IndexType,
}

fn on_cpu<S: Arithmetic>(top: &TopK, row: &Row<'_, 4>) {
    let mut entries = Vec::with_capacity(top.length);
    for strip in row.strips() {
        let mut room = Room::<S>::new();
        let numbers = (0..strip.count()).map(|i| strip.number(i));
        entries.extend(strip.read(0, &mut room).iter().copied().zip(numbers));
    }
    let order = |&(a, first): &(S, isize), &(b, second): &(S, isize)| -> Ordering {
        let rising = a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()));
        (if top.order == Order::Ascending { rising } else { rising.reverse() })
            .then(first.cmp(&second))
    };
    entries.select_nth_unstable_by(top.k - 1, order);
    entries[..top.k].sort_unstable_by(order);
    for (place, &(value, index)) in (0..).zip(&entries[..top.k]) {
        let results =
            row.first().shifted(1, place * top.value_stride).shifted(2, place * top.index_stride);
        results.write(1, &[value]);
        results.write(2, &[index as i64]);
    }
}

impl Dnn {
    /// The first k elements along an axis in this order, and their indices. k is the extent of the
    /// results there. Of equal elements the earlier comes first.
    pub fn top_k<'a, T: Number, I: Index>(
        &self,
        order: Order,
        axis: usize,
        x: impl Into<TensorView<'a, T>>,
        values: impl Into<TensorViewMut<'a, T>>,
        indices: impl Into<TensorViewMut<'a, I>>,
    ) -> Result<()> {
        let operands = [x.into().tensor, values.into().tensor, indices.into().tensor];
        naming("top_k", || self.rank(order, axis, operands, I::MAX))
    }

    fn rank(
        &self,
        order: Order,
        axis: usize,
        [x, values, indices]: [Operand<'_>; 3],
        most: u64,
    ) -> Result<()> {
        require_axis("axis", axis, &x)?;
        let (length, k, mut shape) = (x.shape[axis], values.shape[axis], x.shape);
        shape[axis] = k;
        let mut results = [
            values.shaped("values", &shape[..x.rank])?,
            indices.shaped("indices", &shape[..x.rank])?,
        ];
        require(k <= length, "values", || format!("it asks for {k} of {length} elements"))?;
        require(length as u64 <= most + 1, "indices", || {
            format!("{} cannot count {length} elements", indices.element)
        })?;
        if shape.contains(&0) {
            return Ok(self.stream().check_operands(&[x.at, values.at, indices.at])?);
        }
        let [value_stride, index_stride] = results.each_mut().map(|tensor| {
            tensor.shape[axis] = length;
            std::mem::take(&mut tensor.strides[axis]).wrapping_mul(tensor.element.size() as isize)
        });
        let (slots, x_stride) =
            (k.next_power_of_two(), x.strides[axis].wrapping_mul(x.element.size() as isize));
        let index_type = IndexType::of(&indices);
        let top =
            TopK { length, k, slots, x_stride, value_stride, index_stride, order, index_type };

        // For each row, a counter and then the slots. Each has two words.
        let (lines, words) = (shape.iter().product::<usize>() / k, 2 * (slots + 1));
        let bytes = if self.stream().device().is_cpu() {
            0
        } else {
            lines.saturating_mul(words * size_of::<i64>())
        };
        self.context.with_scratch(bytes, |scratch| {
            let scratch = scratch.map_or(x, |scratch| {
                packed_like(&x, (scratch.access(), ElementType::I64), words, |other| other != axis)
            });
            let rows = Rows::new([x, results[0], results[1], scratch]);
            let rows = rows.along(|other| other == axis).numbered(|other| other == axis);
            let on_cpu = |row: &Row<'_, 4>| in_scalar!(x.element, on_cpu(&top, row));
            // SAFETY: each row has k results and its own scratch.
            Ok(unsafe { self.context.each_row((&TOP_K, x.element), top, rows, &[], &on_cpu) }?)
        })
    }
}
