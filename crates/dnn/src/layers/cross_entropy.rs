//! The cross-entropy of logits with labels.

use wavelane_hal::Float;
use wavelane_kcache::{apply, mirrored};
use wavelane_primitives::rows::{IndexType, Row, RowFunction, Rows, Scalar};
use wavelane_primitives::{Elementary, Flag, Tensor, Total, in_compute_type};

use super::masked_softmax::SOURCE;
use crate::error::naming;
use crate::operations::{FLOATS, Operand, require_axis};
use crate::{Dnn, Index, Result, TensorView, TensorViewMut};

pub(super) static LOSS: RowFunction =
    RowFunction::new::<4, Params>(&SOURCE, "wl::CrossEntropy", FLOATS);

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    classes: usize,
    class_stride: isize,
    index_type: IndexType,
    is_backward: Flag,
}

fn on_cpu<S: Scalar + Elementary>(params: Params, row: &Row<'_, 4>) {
    let Total { pivot, sums: [sum, _], .. } = row.exponentials([0], |[x]: [S; 1]| x);
    let label = row.first().get::<i64>(1) as isize;
    let counts = (0..params.classes as isize).contains(&label);
    if !params.is_backward.get() {
        let chosen = || row.first().shifted(0, label * params.class_stride).get::<S>(0);
        return row
            .first()
            .write(2, &[if counts { sum.ln() + (pivot - chosen()) } else { S::ZERO }]);
    }
    let (weight, factor) = (row.first().get::<S>(2), S::ONE / sum);
    for strip in row.strips() {
        strip.map(
            [0],
            3,
            #[inline(always)]
            move |i, [x]: [S; 1]| {
                let wanted = if strip.number(i) == label { S::ONE } else { S::ZERO };
                if counts { weight * ((x - pivot).decay() * factor - wanted) } else { S::ZERO }
            },
        );
    }
}

impl Dnn {
    /// The loss `−ln softmax(logits)[label]` of each line along the axis of the classes. The labels
    /// and the losses lack that axis.
    ///
    /// A label that is no class, such as PyTorch's −100, is ignored: its loss and gradient are zero.
    pub fn cross_entropy<'a, T: Float, I: Index>(
        &self,
        axis: usize,
        logits: impl Into<TensorView<'a, T>>,
        labels: impl Into<TensorView<'a, I>>,
        losses: impl Into<TensorViewMut<'a, T::Compute>>,
    ) -> Result<()> {
        let (logits, labels) = (logits.into().tensor, labels.into().tensor);
        naming("cross_entropy", || {
            self.entropy(axis, [logits, labels], ("losses", losses.into().tensor), None)
        })
    }

    /// The gradient of the logits, from that of each loss.
    pub fn cross_entropy_backward<'a, T: Float, I: Index>(
        &self,
        axis: usize,
        logits: impl Into<TensorView<'a, T>>,
        labels: impl Into<TensorView<'a, I>>,
        dlosses: impl Into<TensorView<'a, T::Compute>>,
        dlogits: impl Into<TensorViewMut<'a, T>>,
    ) -> Result<()> {
        naming("cross_entropy_backward", || {
            let (logits, labels) = (logits.into().tensor, labels.into().tensor);
            let dlogits = dlogits.into().tensor.shaped("dlogits", logits.shape())?;
            self.entropy(axis, [logits, labels], ("dlosses", dlosses.into().tensor), Some(dlogits))
        })
    }

    fn entropy<'a>(
        &self,
        axis: usize,
        [logits, labels]: [Operand<'a>; 2],
        (name, losses): (&'static str, Operand<'a>),
        dlogits: Option<Operand<'a>>,
    ) -> Result<()> {
        require_axis("axis", axis, &logits)?;
        let (classes, mut shape) = (logits.shape[axis], logits.shape);
        shape[axis..].rotate_left(1);
        let spread = |name, tensor: Operand<'a>| -> Result<_> {
            let own = tensor.shaped(name, &shape[..logits.rank - 1])?;
            let axes = own.axes().take(axis).chain([(classes, 0)]).chain(own.axes().skip(axis));
            Ok(Tensor::new(own.at, own.element, axes))
        };
        let rows = Rows::new([
            logits,
            spread("labels", labels)?,
            spread(name, losses)?,
            dlogits.unwrap_or(logits),
        ]);
        let rows = rows.along(|other| other == axis).numbered(|other| other == axis);
        let params = Params {
            classes,
            class_stride: logits.strides[axis].wrapping_mul(logits.element.size() as isize),
            index_type: IndexType::of(&labels),
            is_backward: dlogits.is_some().into(),
        };
        let on_cpu = |row: &Row<'_, 4>| in_compute_type!(logits.element, on_cpu(params, row));
        // SAFETY: the views have one shape, and a label is used only if it is a class.
        Ok(unsafe { self.context.each_row((&LOSS, logits.element), params, rows, &[], &on_cpu) }?)
    }
}
