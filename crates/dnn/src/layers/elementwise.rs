//! The layers in which an output depends only on the inputs at its own index.

use wavelane_hal::{Float, View, ViewMut};
use wavelane_primitives::Tensor;

use crate::error::naming;
use crate::{Activation, Blend, Dnn, Result};

impl Dnn {
    /// `y = activation(x)`.
    pub fn activate<T: Float, const N: usize>(
        &self,
        activation: Activation,
        x: View<'_, T, N>,
        y: ViewMut<'_, T, N>,
    ) -> Result<()> {
        naming("activate", || {
            let y = Tensor::of(y).shaped("y", &x.shape())?;
            // SAFETY: the tensors have one shape and one type.
            Ok(unsafe { self.context.activate(activation, Tensor::of(x), y) }?)
        })
    }

    /// `x = activation(x)`.
    pub fn activate_in_place<T: Float, const N: usize>(
        &self,
        activation: Activation,
        x: ViewMut<'_, T, N>,
    ) -> Result<()> {
        let x = Tensor::of(x);
        // SAFETY: it is a mutable view.
        Ok(unsafe { self.context.activate(activation, x, x) }?)
    }

    /// The gradient `dx` of an activation's input `x`, from the gradient `dy` of its result.
    pub fn activation_backward<T: Float, const N: usize>(
        &self,
        activation: Activation,
        x: View<'_, T, N>,
        dy: View<'_, T, N>,
        dx: ViewMut<'_, T, N>,
    ) -> Result<()> {
        naming("activation_backward", || {
            let [x, dy, dx] = [Tensor::of(x), Tensor::of(dy), Tensor::of(dx)];
            let (dy, dx) = (dy.shaped("dy", x.shape())?, dx.shaped("dx", x.shape())?);
            // SAFETY: the tensors have one shape and one type.
            Ok(unsafe { self.context.activation_backward(activation, [x, dy], dx) }?)
        })
    }

    /// `y = alpha · x + beta · y`. An axis of `x` that has extent one is repeated, as a bias is.
    pub fn add<T: Float, const N: usize>(
        &self,
        x: View<'_, T, N>,
        y: ViewMut<'_, T, N>,
        blend: Blend,
    ) -> Result<()> {
        naming("add", || {
            let x = Tensor::of(x).broadcast("x", &y.shape())?;
            // SAFETY: the tensors have one shape and one type.
            Ok(unsafe { self.context.add_scaled(blend.alpha, x, blend.beta, Tensor::of(y)) }?)
        })
    }

    /// `x = factor · x`. A factor of zero removes even NaN.
    pub fn scale<T: Float, const N: usize>(&self, factor: f64, x: ViewMut<'_, T, N>) -> Result<()> {
        let x = Tensor::of(x);
        // SAFETY: it is a mutable view.
        Ok(unsafe { self.context.scale(factor, x, x) }?)
    }

    /// `y = x`, from any layout to any other.
    pub fn copy<T: Float, const N: usize>(
        &self,
        x: View<'_, T, N>,
        y: ViewMut<'_, T, N>,
    ) -> Result<()> {
        naming("copy", || {
            let y = Tensor::of(y).shaped("y", &x.shape())?;
            // SAFETY: the tensors have one shape and one type.
            Ok(unsafe { self.context.copy(Tensor::of(x), y) }?)
        })
    }
}
