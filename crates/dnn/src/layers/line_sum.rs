//! The sum of each line: a bias's gradient, and the mean of a large window.

use wavelane_hal::Access;
use wavelane_hal::{DevicePtr, Element, ElementType, Field, Float, VectorMut, View, bf16, f16};
use wavelane_kcache::{Source, apply, embed, mirrored};
use wavelane_primitives::{
    DeviceFunction, Elementary, LineFunction, Lines, Reduction, Tensor, Total,
};

use super::{channel_axis, channel_count};
use crate::epilogue::per_channel;
use crate::error::naming;
use crate::{Blend, Dnn, Result};

static SOURCE: Source = embed!("line_sum.hip");
pub(super) static LINE_SUM: DeviceFunction =
    DeviceFunction::reduce(&SOURCE, "wl::LineSum", 1, Reduction::Sum)
        .with_params::<Params<f32>, Params<f64>>();

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params<S> {
    output: DevicePtr,
    alpha: S,
    beta: S,
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct LineSum<T: Float>(Params<T::Wide>);

impl<T: Float<Wide: Elementary>> LineFunction<T::Wide, 1> for LineSum<T> {
    const DEVICE: &DeviceFunction = &LINE_SUM;

    unsafe fn publish(&self, offset: isize, total: Total<T::Wide>) {
        // SAFETY: a line's number is the offset of its output.
        let output = unsafe { &mut *self.0.output.as_ptr::<T>().offset(offset) };
        let term = |factor, value| if factor == T::Wide::ZERO { factor } else { factor * value };
        *output = T::narrow(term(self.0.alpha, total.sums[0]) + term(self.0.beta, output.widen()));
    }
}

impl Dnn {
    /// The gradient `db` of a bias: the sum of each channel of `dy`.
    pub fn backward_bias<'a, T: Float, const N: usize>(
        &self,
        dy: View<'_, T, N>,
        db: impl Into<VectorMut<'a, T>>,
    ) -> Result<()> {
        self.backward_bias_ex(dy, db, Blend::OVERWRITE)
    }

    /// [`backward_bias`](Self::backward_bias) with alpha and beta.
    pub fn backward_bias_ex<'a, T: Float, const N: usize>(
        &self,
        dy: View<'_, T, N>,
        db: impl Into<VectorMut<'a, T>>,
        blend: Blend,
    ) -> Result<()> {
        naming("backward_bias", || {
            let (dy, db) = (Tensor::of(dy), Tensor::of(db.into()));
            per_channel("bias", db.shape()[0], channel_count(&dy))?;
            let lines = Lines::per_index(channel_axis(&dy)).numbered_by(db.strides()[0]);
            // SAFETY: there is an output for each channel.
            unsafe { self.sum_lines(lines, dy, db, blend) }
        })
    }

    /// # Safety
    /// The tensors are views of one float type, and each line's number is an offset in `sums`.
    pub(crate) unsafe fn sum_lines<'a>(
        &self,
        lines: Lines,
        x: Tensor<Access<'a>>,
        sums: Tensor<Access<'a>>,
        blend: Blend,
    ) -> Result<()> {
        unsafe fn run<T: Float<Wide: Elementary>>(
            dnn: &Dnn,
            lines: Lines,
            [x, sums]: [Tensor<Access<'_>>; 2],
            blend: Blend,
        ) -> Result<()> {
            let [alpha, beta] = [blend.alpha, blend.beta].map(T::Wide::from_f64);
            let function = LineSum::<T>(Params { output: sums.at.address(), alpha, beta });
            // SAFETY: the caller's promise.
            Ok(unsafe { dnn.context.run_lines(function, lines, [x], None, &[sums.at]) }?)
        }
        let run = match x.element {
            ElementType::F16 => run::<f16>,
            ElementType::Bf16 => run::<bf16>,
            ElementType::F32 => run::<f32>,
            _ => run::<f64>,
        };
        // SAFETY: the caller's promise.
        unsafe { run(self, lines, [x, sums], blend) }
    }
}
