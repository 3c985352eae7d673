//! Our side of a layer: its memory, and its calls.

use anyhow::Result;
use wavelane_dnn::{
    Activation, Blend, Buffer, Dnn, Float, Layout, Normalization, NormalizationGradients,
    RunningStatistics, Softmax, Statistics,
};

use super::workload::{Layer, Problem};
use crate::pytorch;

const MOST_CHANNELS: usize = 2048;

/// Every problem's tensors are views of these buffers.
pub struct Operands<T> {
    inputs: Buffer<T>,
    y: Buffer<T>,
    dx: Buffer<T>,
    indices: Buffer<u32>,
    ones: Buffer<f32>,
    /// The mean and the variance, the running ones, and the gradients of the scale and the shift.
    vectors: [Buffer<f32>; 6],
}

impl<T: Float<Wide = f32>> Operands<T> {
    pub fn new(dnn: &Dnn, count: usize) -> Result<Self> {
        let stream = dnn.stream();
        let ones = || stream.upload(&[1.0; MOST_CHANNELS]);
        Ok(Self {
            inputs: stream.upload(&pytorch::inputs(count))?,
            y: stream.zeros(count / 2)?,
            dx: stream.zeros(count / 2)?,
            indices: stream.zeros(count / 2)?,
            ones: ones()?,
            vectors: [ones()?, ones()?, ones()?, ones()?, ones()?, ones()?],
        })
    }

    pub fn clear(&mut self, dnn: &Dnn) -> Result<()> {
        Ok(dnn.stream().fill_zero(&mut self.y)?)
    }

    /// The result at some indices, after a call at offset zero.
    pub fn sample(&self, dnn: &Dnn, problem: &Problem, indices: &[Vec<usize>]) -> Result<Vec<f64>> {
        let (result, layout) =
            (if problem.is_backward { &self.dx } else { &self.y }, problem.result());
        pytorch::sampled(dnn.stream(), result, &layout, indices)
    }

    /// x and dy start at these offsets. A gradient needs what the forward pass has left.
    pub fn call(&mut self, dnn: &Dnn, problem: &Problem, [at, dy_at]: [usize; 2]) -> Result<()> {
        let from = |offset, layout| Layout { offset, ..layout };
        let (x_layout, y_layout, channels) =
            (from(at, problem.x()), from(at, problem.y()), problem.shape[1]);
        let (x, dy) = (self.inputs.view(x_layout)?, self.inputs.view(from(dy_at, problem.y()))?);
        let (y, dx) = (self.y.view_mut(y_layout)?, self.dx.view_mut(x_layout)?);
        match (problem.layer, problem.layer.pooling()) {
            (Layer::Relu, _) => dnn.activate(Activation::Relu, x, y),
            (Layer::Add, _) => dnn.add(x, y, Blend::ACCUMULATE),
            (Layer::Softmax { axis }, _) if problem.is_backward => {
                dnn.softmax_backward(Softmax::along(axis), y.as_shared(), dy, dx)
            }
            (Layer::Softmax { axis }, _) => dnn.softmax(Softmax::along(axis), x, y),
            (Layer::BatchNorm { is_training }, _) => {
                let [mean, variance, running_mean, running_variance, of_scale, of_shift] =
                    &mut self.vectors;
                if is_training && !problem.is_backward {
                    let running = RunningStatistics::new(
                        running_mean.slice_mut(..channels)?,
                        running_variance.slice_mut(..channels)?,
                        0.1,
                    );
                    dnn.batch_statistics(
                        x,
                        mean.slice_mut(..channels)?,
                        variance.slice_mut(..channels)?,
                        Some(running),
                    )?;
                }
                let ones = self.ones.slice(..channels)?;
                let (mean, variance) = if is_training {
                    (mean.slice(..channels)?, variance.slice(..channels)?)
                } else {
                    (ones, ones)
                };
                let known =
                    Normalization { scale: ones, shift: ones, mean, variance, epsilon: 1e-5 };
                if !problem.is_backward {
                    return Ok(dnn.batch_norm(known, x, y)?);
                }
                let (scale, shift) =
                    (of_scale.slice_mut(..channels)?, of_shift.slice_mut(..channels)?);
                dnn.batch_norm_backward(
                    known,
                    Statistics::OfBatch,
                    x,
                    dy,
                    NormalizationGradients { x: dx, scale, shift },
                )
            }
            (layer, Some(pooling)) => {
                let indices =
                    matches!(layer, Layer::MaxPool(_)).then_some(self.indices.view_mut(y_layout)?);
                match indices {
                    _ if problem.is_backward => dnn.pool_backward(
                        &pooling,
                        dy,
                        indices.as_ref().map(|it| it.as_shared()),
                        dx,
                    ),
                    Some(indices) => dnn.pool_with_indices(&pooling, x, y, indices),
                    None => dnn.pool(&pooling, x, y),
                }
            }
            _ => dnn.copy(x, y),
        }?;
        Ok(())
    }
}
