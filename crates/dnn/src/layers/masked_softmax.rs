//! Softmax with a scale and an additive mask.

use wavelane_hal::Float;
use wavelane_kcache::{Source, apply, embed, mirrored};
use wavelane_primitives::rows::{Row, RowFunction, Rows, Scalar};
use wavelane_primitives::{Elementary, Total, in_compute_type};

use crate::error::naming;
use crate::operations::{FLOATS, Operand, broadcast, require_axis};
use crate::{Dnn, Result, Softmax, TensorView, TensorViewMut};

pub(super) static SOURCE: Source = embed!("logits.hip");
pub(super) static MASKED: RowFunction =
    RowFunction::new::<3, Params>(&SOURCE, "wl::MaskedSoftmax", FLOATS);

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    scale: f64,
    has_mask: u64,
}

fn on_cpu<S: Scalar + Elementary>(params: Params, row: &Row<'_, 3>) {
    let (scale, has_mask) = (S::of(params.scale), params.has_mask != 0);
    let logit = move |[x, mask]: [S; 2]| {
        let bias = if has_mask { mask } else { S::ZERO };
        if bias == -S::INFINITY { bias } else { scale * x + bias }
    };
    let Total { pivot, sums: [sum, _], .. } = row.exponentials([1, 2], logit);
    let factor = S::ONE / sum;
    for strip in row.strips() {
        strip.map(
            [1, 2],
            0,
            #[inline(always)]
            move |_, inputs| {
                if sum == S::ZERO { sum } else { (logit(inputs) - pivot).decay() * factor }
            },
        );
    }
}

impl Dnn {
    /// `y = softmax(scale · x + mask)` along an axis. The mask is broadcast. Where it is −∞, `x`
    /// does not count, and a line that is wholly masked gives zeros.
    pub fn masked_softmax<'a, T: Float>(
        &self,
        axis: usize,
        scale: f64,
        x: impl Into<TensorView<'a, T>>,
        mask: Option<TensorView<'a, T>>,
        y: impl Into<TensorViewMut<'a, T>>,
    ) -> Result<()> {
        let (x, y) = (x.into().tensor, y.into().tensor);
        naming("masked_softmax", || {
            self.mask_lines(axis, scale, [y, x], mask.map(|mask| mask.tensor))
        })
    }

    /// The gradient `dx` of that softmax's input, from its result `y` and that result's gradient.
    pub fn masked_softmax_backward<'a, T: Float>(
        &self,
        axis: usize,
        scale: f64,
        y: impl Into<TensorView<'a, T>>,
        dy: impl Into<TensorView<'a, T>>,
        dx: impl Into<TensorViewMut<'a, T>>,
    ) -> Result<()> {
        naming("masked_softmax_backward", || {
            let y = y.into().tensor;
            let dy = dy.into().tensor.shaped("dy", y.shape())?;
            let dx = dx.into().tensor.shaped("dx", y.shape())?;
            Softmax::along(axis).run(self, y, Some(dy), dx)?;
            // SAFETY: it is a mutable view.
            Ok(unsafe { self.context.scale(scale, dx, dx) }?)
        })
    }

    fn mask_lines<'a>(
        &self,
        axis: usize,
        scale: f64,
        [y, x]: [Operand<'a>; 2],
        mask: Option<Operand<'a>>,
    ) -> Result<()> {
        require_axis("axis", axis, &x)?;
        let params = Params { scale, has_mask: mask.is_some().into() };
        let operands =
            [y.shaped("y", x.shape())?, x, broadcast("mask", mask.unwrap_or(x), x.shape())?];
        let rows = Rows::new(operands).along(|other| other == axis);
        let on_cpu = |row: &Row<'_, 3>| in_compute_type!(x.element, on_cpu(params, row));
        // SAFETY: the views have one shape and one float type, and the first is mutable.
        Ok(unsafe { self.context.each_row((&MASKED, x.element), params, rows, &[], &on_cpu) }?)
    }
}
