//! Sums and extremes over any axes.

use wavelane_hal::ElementType;
use wavelane_kcache::{Source, apply, embed, mirrored};
use wavelane_primitives::rows::{IndexType, Room, Row, RowFunction, Rows};
use wavelane_primitives::{Flag, Lines, MOST_AXES, Tensor};

use super::binary::Arithmetic;
use super::{
    Index, NUMBERS, Number, Operand, TensorView, TensorViewMut, in_scalar, packed_like,
    require_axis,
};
use crate::error::{naming, require};
use crate::{Blend, Dnn, Result};

static SOURCE: Source = embed!("operations/", "reduce.hip");
pub(super) static FOLD: RowFunction = RowFunction::new::<4, Fold>(&SOURCE, "wl::Fold", NUMBERS);

/// What many numbers are reduced to.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
#[non_exhaustive]
pub enum Reduce {
    /// Their sum. Integers wrap round.
    Sum,
    /// Their mean, for floats only.
    Mean,
    /// The largest, or NaN if there is one. Of no numbers it is the type's lowest value.
    Max,
    /// The smallest, or NaN if there is one. Of no numbers it is the type's highest value.
    Min,
}

/// Its operands are x, the indices that x stands for, and each row's value and index.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Fold {
    reduce: Reduce,
    index_type: IndexType,
    reads_indices: Flag,
    writes_value: Flag,
    writes_index: Flag,
}

impl Fold {
    fn on_cpu<S: Arithmetic>(self, row: &Row<'_, 4>) {
        let is_max = self.reduce == Reduce::Max;
        let (mut best, mut place) = (S::zeroed(), i64::MAX);
        for strip in row.strips() {
            let mut room = Room::<S>::new();
            let values = strip.read(0, &mut room);
            if self.reduce == Reduce::Sum {
                (best, place) = (values.iter().fold(best, |sum, &x| sum.plus(x)), 0);
                continue;
            }
            for (i, &x) in values.iter().enumerate() {
                if place != i64::MAX && if is_max { x < best } else { x > best } {
                    continue;
                }
                let reads = self.reads_indices.get();
                let index = if reads { strip.element(i).get(1) } else { strip.number(i) as i64 };
                let is_tie = x == best || (x.is_nan() && best.is_nan());
                if place == i64::MAX || if is_tie { index < place } else { !best.is_nan() } {
                    (best, place) = (x, index);
                }
            }
        }
        if self.writes_index.get() {
            row.first().write(3, &[place]);
        }
        match place {
            _ if !self.writes_value.get() => {}
            i64::MAX if self.reduce != Reduce::Sum => {
                // An infinity stops at an integer's limits.
                row.first().write(2, &[if is_max { f64::NEG_INFINITY } else { f64::INFINITY }])
            }
            _ => row.first().write(2, &[best]),
        }
    }
}

/// The axes that are reduced.
#[derive(Clone, Copy)]
struct Reduced([bool; MOST_AXES]);

impl Reduced {
    fn new(axes: &[usize], x: &Operand<'_>) -> Result<Self> {
        let mut reduced = [false; MOST_AXES];
        for &axis in axes {
            require_axis("axes", axis, x)?;
            require(!reduced[axis], "axes", || format!("{axis} is named twice"))?;
            reduced[axis] = true;
        }
        Ok(Self(reduced))
    }

    /// The counts of the rows, and of the elements in one.
    fn sizes(self, x: &Operand<'_>) -> [usize; 2] {
        let count = |side| {
            (0..x.rank).filter(|&axis| self.0[axis] == side).map(|axis| x.shape[axis]).product()
        };
        [count(false), count(true)]
    }

    /// A result with one more axis, for the shares, and one index along the reduced ones.
    fn by_share(self, result: Operand<'_>, shares: (usize, isize)) -> Operand<'_> {
        let own = result
            .axes()
            .zip(self.0)
            .map(|(axis, is_reduced)| if is_reduced { (1, 0) } else { axis });
        Tensor::new(result.at, result.element, own.chain([shares]))
    }

    /// Gives a result the shape of `x`. It has the reduced axes with one index each, or lacks them.
    fn spread<'a>(
        self,
        name: &'static str,
        y: Operand<'a>,
        x: &Operand<'_>,
    ) -> Result<Operand<'a>> {
        let kept = (0..x.rank).filter(|&axis| y.rank == x.rank || !self.0[axis]);
        let extent = |axis: usize| if self.0[axis] { 1 } else { x.shape[axis] };
        let y = y.shaped(
            name,
            &smallvec::SmallVec::<[_; MOST_AXES]>::from_iter(kept.clone().map(extent)),
        )?;
        let mut spread = packed_like(x, (y.at, y.element), 0, |_| false);
        for (axis, &stride) in kept.zip(y.strides()).filter(|(axis, _)| !self.0[*axis]) {
            spread.strides[axis] = stride;
        }
        Ok(spread)
    }
}

impl Dnn {
    /// Reduces `x` over these axes. `y` has them with one index each, or lacks them.
    pub fn reduce<'a, T: Number>(
        &self,
        reduce: Reduce,
        axes: &[usize],
        x: impl Into<TensorView<'a, T>>,
        y: impl Into<TensorViewMut<'a, T>>,
    ) -> Result<()> {
        naming("reduce", || self.reduce_axes(reduce, axes, x.into().tensor, y.into().tensor))
    }

    /// The index of the largest element over these axes, counted in row-major order. A NaN wins,
    /// and of equals the first. `indices` is shaped as in [`reduce`](Self::reduce).
    pub fn argmax<'a, T: Number, I: Index>(
        &self,
        axes: &[usize],
        x: impl Into<TensorView<'a, T>>,
        indices: impl Into<TensorViewMut<'a, I>>,
    ) -> Result<()> {
        naming("argmax", || {
            self.locate(Reduce::Max, axes, x.into().tensor, (indices.into().tensor, I::MAX))
        })
    }

    /// As [`argmax`](Self::argmax), for the smallest.
    pub fn argmin<'a, T: Number, I: Index>(
        &self,
        axes: &[usize],
        x: impl Into<TensorView<'a, T>>,
        indices: impl Into<TensorViewMut<'a, I>>,
    ) -> Result<()> {
        naming("argmin", || {
            self.locate(Reduce::Min, axes, x.into().tensor, (indices.into().tensor, I::MAX))
        })
    }

    fn reduce_axes<'a>(
        &self,
        reduce: Reduce,
        axes: &[usize],
        x: Operand<'a>,
        y: Operand<'a>,
    ) -> Result<()> {
        let (reduced, is_float) =
            (Reduced::new(axes, &x)?, ElementType::FLOATS.contains(&x.element));
        let y = reduced.spread("y", y, &x)?;
        require(is_float || reduce != Reduce::Mean, "x", || {
            format!("a mean needs floats, not {}", x.element)
        })?;
        if !is_float || matches!(reduce, Reduce::Max | Reduce::Min) {
            return self.fold(reduce, reduced, x, [Some(y), None]);
        }
        let count = if reduce == Reduce::Mean { reduced.sizes(&x)[1] } else { 1 };
        let lines = Lines::by_steps(|axis| (!reduced.0[axis]).then_some(y.strides[axis]));
        // SAFETY: each line's number is the offset of its own element of `y`.
        unsafe { self.sum_lines(lines, x, y, Blend::new(1.0 / count as f64, 0.0)) }
    }

    fn locate<'a>(
        &self,
        reduce: Reduce,
        axes: &[usize],
        x: Operand<'a>,
        (indices, most): (Operand<'a>, u64),
    ) -> Result<()> {
        let reduced = Reduced::new(axes, &x)?;
        let (indices, [rows, length]) =
            (reduced.spread("indices", indices, &x)?, reduced.sizes(&x));
        require(length > 0 || rows == 0, "x", || "it has no element along the axes".to_owned())?;
        require(length as u64 <= most + 1, "indices", || {
            format!("{} cannot count {length} elements", indices.element)
        })?;
        self.fold(reduce, reduced, x, [None, Some(indices)])
    }

    /// Long rows are cut into shares, whose results are then folded in their turn.
    fn fold<'a>(
        &self,
        reduce: Reduce,
        reduced: Reduced,
        x: Operand<'a>,
        results: [Option<Operand<'a>>; 2],
    ) -> Result<()> {
        let [rows, length] = reduced.sizes(&x);
        let shares = if rows == 0 { 1 } else { self.context.shares_for(rows, length) };
        let bytes = rows * shares * 2 * size_of::<i64>();
        if shares == 1
            || x.rank == MOST_AXES
            || self.workspace().limit().is_some_and(|limit| limit < bytes)
        {
            return self.fold_shares(reduce, (reduced, 1), (x, None), results);
        }
        self.context.with_scratch(bytes, |scratch| {
            let Some(at) = scratch.map(|scratch| scratch.access()) else { return Ok(()) };
            let partial =
                |at, element| packed_like(&x, (at, element), shares, |axis| !reduced.0[axis]);
            let values = partial(at, x.element);
            let indices = partial(at.byte_offset(bytes as isize / 2), ElementType::I64);
            self.fold_shares(reduce, (reduced, shares), (x, None), [Some(values), Some(indices)])?;

            let mut last = reduced;
            last.0[x.rank] = true;
            let [values, indices] = [values, indices].map(|it| reduced.by_share(it, (shares, 1)));
            let results = results.map(|it| Some(reduced.by_share(it?, (shares, 0))));
            self.fold_shares(reduce, (last, 1), (values, Some(indices)), results)
        })
    }

    fn fold_shares<'a>(
        &self,
        reduce: Reduce,
        (reduced, shares): (Reduced, usize),
        (x, known): (Operand<'a>, Option<Operand<'a>>),
        [value, index]: [Option<Operand<'a>>; 2],
    ) -> Result<()> {
        fn on_cpu<S: Arithmetic>(fold: Fold, row: &Row<'_, 4>) {
            fold.on_cpu::<S>(row);
        }
        let fold = Fold {
            reduce,
            index_type: IndexType::of(&index.unwrap_or(x)),
            reads_indices: known.is_some().into(),
            writes_value: value.is_some().into(),
            writes_index: index.is_some().into(),
        };
        let rows = Rows::new([Some(x), known, value, index].map(|operand| operand.unwrap_or(x)));
        let rows = rows
            .along(|axis| reduced.0[axis])
            .numbered(|axis| reduced.0[axis])
            .in_shares(shares, [0, 0, 1, 1]);
        let on_cpu = |row: &Row<'_, 4>| in_scalar!(x.element, on_cpu(fold, row));
        // SAFETY: the views have one shape, and each share of each row has results of its own.
        Ok(unsafe { self.context.each_row((&FOLD, x.element), fold, rows, &[], &on_cpu) }?)
    }
}
