//! Rotary position embedding.

use wavelane_hal::{Float, Matrix};
use wavelane_kcache::{Source, apply, embed, mirrored};
use wavelane_primitives::rows::{Lookup, Room, RowFunction, Rows, Scalar, Strip};
use wavelane_primitives::{Elementary, Tensor, in_compute_type};

use crate::error::{naming, require};
use crate::operations::{FLOATS, Operand, broadcast};
use crate::{Dnn, Index, Result, TensorView, TensorViewMut};

static SOURCE: Source = embed!("rope.hip");
pub(super) static ROTATE: RowFunction =
    RowFunction::pointwise::<7, Params>(&SOURCE, "wl::Rotate", FLOATS);

/// Which two elements of a head turn together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pairing {
    /// i and i + pairs, as in GPT-NeoX and Hugging Face's Llama.
    Halves,
    /// 2 i and 2 i + 1, as in GPT-J and llama.cpp's Llama.
    Neighbours,
}

/// Rotary position embedding: turns pairs of the last axis by an angle that their position sets.
///
/// The tables have a row for each position and a column for each pair, so they can hold any scaling
/// of the frequencies. Elements past the pairs stay as they are. A negative position counts from the
/// end of the tables, and one that they lack gives zeros.
#[derive(Debug, Clone, Copy)]
pub struct Rope<'a, T: Float> {
    /// Which elements are pairs.
    pub pairing: Pairing,
    /// The cosine of each angle.
    pub cosines: Matrix<'a, T::Compute>,
    /// The sine of each angle.
    pub sines: Matrix<'a, T::Compute>,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    cosines: Lookup,
    sines: Lookup,
    is_inverse: u64,
}

fn on_cpu<S: Scalar + Elementary>(params: &Params, strip: &Strip<'_, 7>) {
    let (mut rooms, [a, b, c, d]) =
        ([const { Room::<S>::new() }; 2], &mut [const { Room::<S>::new() }; 4]);
    let [first, second] = strip.read_all([2, 3], &mut rooms);
    let inputs = [
        first,
        second,
        strip.gather([4, 6], &params.cosines, a),
        strip.gather([5, 6], &params.sines, b),
    ];
    let sign = if params.is_inverse == 0 { S::ONE } else { -S::ONE };
    let first = c.map(
        inputs,
        #[inline(always)]
        move |_, [x, y, cos, sin]| x * cos - y * sign * sin,
    );
    let second = d.map(
        inputs,
        #[inline(always)]
        move |_, [x, y, cos, sin]| y * cos + x * sign * sin,
    );
    strip.write(0, first);
    strip.write(1, second);
}

impl Dnn {
    /// `y = rope(x)`. The positions are broadcast to `x` without its last axis: for an `x` of
    /// (tokens, heads, head size) they are (tokens, 1).
    pub fn rope<'a, T: Float, I: Index>(
        &self,
        rope: Rope<'a, T>,
        positions: impl Into<TensorView<'a, I>>,
        x: impl Into<TensorView<'a, T>>,
        y: impl Into<TensorViewMut<'a, T>>,
    ) -> Result<()> {
        let operands = [y.into().tensor, x.into().tensor, positions.into().tensor];
        naming("rope", || self.rotate(rope.untyped(false), ["y", "x"], operands))
    }

    /// `x = rope(x)`.
    pub fn rope_in_place<'a, T: Float, I: Index>(
        &self,
        rope: Rope<'a, T>,
        positions: impl Into<TensorView<'a, I>>,
        x: impl Into<TensorViewMut<'a, T>>,
    ) -> Result<()> {
        let x = x.into().tensor;
        naming("rope_in_place", || {
            self.rotate(rope.untyped(false), ["x"; 2], [x, x, positions.into().tensor])
        })
    }

    /// The gradient `dx` of [`rope`](Self::rope)'s input, which is `dy` turned back.
    pub fn rope_backward<'a, T: Float, I: Index>(
        &self,
        rope: Rope<'a, T>,
        positions: impl Into<TensorView<'a, I>>,
        dy: impl Into<TensorView<'a, T>>,
        dx: impl Into<TensorViewMut<'a, T>>,
    ) -> Result<()> {
        let operands = [dx.into().tensor, dy.into().tensor, positions.into().tensor];
        naming("rope_backward", || self.rotate(rope.untyped(true), ["dx", "dy"], operands))
    }

    fn rotate<'a>(
        &self,
        Turn { pairing, cosines, sines, is_inverse }: Turn<'a>,
        [y_name, x_name]: [&'static str; 2],
        [y, x, positions]: [Operand<'a>; 3],
    ) -> Result<()> {
        let (y, sines) = (y.shaped(y_name, x.shape())?, sines.shaped("sines", cosines.shape())?);
        require(x.rank >= 2, x_name, || format!("it has {} axes, and needs two or more", x.rank))?;
        let (last, pairs) = (x.rank - 1, cosines.shape[1]);
        require(pairs <= x.shape[last] / 2, "cosines", || {
            format!("it has {pairs} pairs, for a head of {}", x.shape[last])
        })?;
        let part = |mut tensor: Operand<'a>, first: usize, step: isize, count: usize| {
            let bytes = tensor.strides[last].wrapping_mul((first * tensor.element.size()) as isize);
            (tensor.at, tensor.shape[last]) = (tensor.at.byte_offset(bytes), count);
            tensor.strides[last] = tensor.strides[last].wrapping_mul(step);
            tensor
        };
        let (gap, step) = if pairing == Pairing::Halves { (pairs, 1) } else { (1, 2) };
        let [y0, y1, x0, x1] =
            [(y, 0), (y, gap), (x, 0), (x, gap)].map(|(it, first)| part(it, first, step, pairs));
        let positions = broadcast("positions", positions, &x.shape()[..last])?;
        let positions =
            Tensor::new(positions.at, positions.element, positions.axes().chain([(pairs, 0)]));
        let mut tables = [cosines, sines];
        let [cosines, sines] = tables.each_mut().map(|table| Lookup::take(table, 0, 1, &positions));
        let [cos, sin] = tables.map(|table| broadcast("cosines", table, x0.shape()));

        let (params, rows) = (
            Params { cosines, sines, is_inverse: is_inverse.into() },
            Rows::new([y0, y1, x0, x1, cos?, sin?, positions]),
        );
        let on_cpu = |strip: &Strip<'_, 7>| in_compute_type!(x.element, on_cpu(&params, strip));
        let [x_rest, y_rest] = [x, y].map(|it| part(it, 2 * pairs, 1, it.shape[last] - 2 * pairs));
        // SAFETY: the parts lie within their views and apart, and the lookups keep to the tables.
        unsafe {
            self.context.each_strip((&ROTATE, x.element), params, rows, &on_cpu)?;
            if x_rest.shape[last] > 0 && x.at.address() != y.at.address() {
                self.context.copy(x_rest, y_rest)?;
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Turn<'a> {
    pairing: Pairing,
    cosines: Operand<'a>,
    sines: Operand<'a>,
    is_inverse: bool,
}

impl<'a, T: Float> Rope<'a, T> {
    fn untyped(self, is_inverse: bool) -> Turn<'a> {
        Turn {
            pairing: self.pairing,
            cosines: Tensor::of(self.cosines),
            sines: Tensor::of(self.sines),
            is_inverse,
        }
    }
}
