//! Gated activations, such as SwiGLU and GeGLU.

use wavelane_hal::Float;

use crate::error::naming;
use crate::{Activation, Dnn, Result, TensorView, TensorViewMut};

impl Dnn {
    /// `y = activation(gate) · x`. With [`Activation::Silu`] that is SwiGLU.
    pub fn gate<'a, T: Float>(
        &self,
        activation: Activation,
        gate: impl Into<TensorView<'a, T>>,
        x: impl Into<TensorView<'a, T>>,
        y: impl Into<TensorViewMut<'a, T>>,
    ) -> Result<()> {
        naming("gate", || {
            let gate = gate.into().tensor;
            let x = x.into().tensor.shaped("x", gate.shape())?;
            let y = y.into().tensor.shaped("y", gate.shape())?;
            // SAFETY: the tensors have one shape and one type.
            Ok(unsafe { self.context.gate(activation, [gate, x], y) }?)
        })
    }

    /// The gradients of both inputs of [`gate`](Self::gate), from the gradient `dy` of its result.
    pub fn gate_backward<'a, T: Float>(
        &self,
        activation: Activation,
        gate: impl Into<TensorView<'a, T>>,
        x: impl Into<TensorView<'a, T>>,
        dy: impl Into<TensorView<'a, T>>,
        dgate: impl Into<TensorViewMut<'a, T>>,
        dx: impl Into<TensorViewMut<'a, T>>,
    ) -> Result<()> {
        naming("gate_backward", || {
            let gate = gate.into().tensor;
            let x = x.into().tensor.shaped("x", gate.shape())?;
            let dy = dy.into().tensor.shaped("dy", gate.shape())?;
            let dgate = dgate.into().tensor.shaped("dgate", gate.shape())?;
            let dx = dx.into().tensor.shaped("dx", gate.shape())?;
            self.stream().check_operands(&[dx.at])?;
            // SAFETY: the tensors have one shape and one type.
            unsafe {
                self.context.gate_backward(activation, [gate, x, dy], dgate)?;
                Ok(self.context.gate(activation, [gate, dy], dx)?)
            }
        })
    }
}
