//! A convolution and any layers after it, fused as far as they can be.

use wavelane_hal::Access;
use wavelane_hal::{Element, Float, Slice, View, ViewMut};
use wavelane_primitives::Tensor;

use super::batch_norm::Known;
use super::channel_count;
use crate::epilogue::per_channel;
use crate::{Activation, Blend, Convolution, Dnn, Epilogue, Normalization, Operand, Result};

/// Something done to a convolution's result.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Step<'a, T: Element, const N: usize> {
    /// Multiplies it.
    Scale(f64),
    /// Adds one value to each channel.
    Bias(Slice<'a, T>),
    /// Normalises each channel.
    Normalization(Normalization<'a, T::Compute>),
    /// Adds a tensor. An axis of extent one is repeated.
    Residual(View<'a, T, N>),
    /// Applies a function.
    Activation(Activation),
}

impl Dnn {
    /// [`forward`](Self::forward), and then these steps in order.
    ///
    /// The first steps run in the convolution's own kernel for as long as they keep the order of
    /// [`Step`]'s variants, with a residual laid out like `y`. Each later one is a pass over `y`.
    pub fn forward_chain<T: Float + Operand<Output = T>, const N: usize>(
        &self,
        convolution: &Convolution,
        x: View<'_, T, N>,
        w: View<'_, T, N>,
        mut y: ViewMut<'_, T, N>,
        steps: &[Step<'_, T, N>],
    ) -> Result<()> {
        let (mut epilogue, mut reached, mut rest) = (Epilogue::new(), 0, steps);
        while let [step, later @ ..] = rest {
            (epilogue, reached) = match *step {
                Step::Scale(factor) if reached < 1 => (epilogue.blend(Blend::new(factor, 0.0)), 1),
                Step::Bias(bias) if reached < 2 => (epilogue.bias(bias), 2),
                Step::Normalization(known) if reached < 3 => (epilogue.normalization(known), 3),
                Step::Residual(other) if reached < 4 && other.layout() == y.layout() => {
                    (epilogue.residual(other), 4)
                }
                Step::Activation(function) if reached < 5 => (epilogue.activation(function), 5),
                _ => break,
            };
            rest = later;
        }

        // Every step is checked first, so that an error leaves y alone.
        let rehearsal = self.size_query();
        rest.iter().try_for_each(|step| step.apply(&rehearsal, Tensor::of(y.reborrow())))?;
        self.forward_ex(convolution, x, w, y.reborrow(), epilogue)?;
        rest.iter().try_for_each(|step| step.apply(self, Tensor::of(y.reborrow())))
    }
}

impl<T: Float, const N: usize> Step<'_, T, N> {
    /// `y` is a mutable view of `T` with `N` axes.
    fn apply(&self, dnn: &Dnn, y: Tensor<Access<'_>>) -> Result<()> {
        let addend = match *self {
            // SAFETY: y is a mutable view.
            Self::Scale(factor) => return Ok(unsafe { dnn.context.scale(factor, y, y) }?),
            Self::Activation(function) => {
                // SAFETY: y is a mutable view.
                return Ok(unsafe { dnn.context.activate(function, y, y) }?);
            }
            Self::Normalization(known) => return Known::new(known, &y)?.normalize(dnn, y, y),
            Self::Residual(other) => Tensor::of(other).broadcast("residual", y.shape())?,
            Self::Bias(bias) => {
                per_channel("bias", bias.len(), channel_count(&y))?;
                let axes = y
                    .shape()
                    .iter()
                    .enumerate()
                    .map(|(axis, &extent)| (extent, (axis == 1).into()));
                Tensor::new(bias.access(), T::TYPE, axes)
            }
        };
        // SAFETY: the addend has y's shape and type.
        Ok(unsafe { dnn.context.add_scaled(1.0, addend, 1.0, y) }?)
    }
}
