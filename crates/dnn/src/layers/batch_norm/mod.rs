//! Batch normalisation: each channel's statistics, normalising by them, and the gradients.

mod functions;

pub(super) use functions::{GRADIENT, NORMALIZE, STATISTICS};

use smallvec::SmallVec;
use wavelane_hal::{Access, DevicePtr, Element, Float, SliceMut, View, ViewMut};
use wavelane_primitives::{Elementary, Lines, Tensor, in_compute_type};

use super::{channel_axis, channel_count};
use crate::epilogue::per_channel;
use crate::error::{naming, require};
use crate::{Dnn, Normalization, Result};
use functions::{BatchStatistics, Channels, Normalize, NormalizeGradient};

/// Where the statistics of a normalisation came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Statistics {
    /// From [`Dnn::batch_statistics`] on this very input, as in training.
    OfBatch,
    /// From elsewhere, as in inference.
    Frozen,
}

/// The means and variances of past batches: `running += momentum · (batch − running)`.
#[derive(Debug)]
pub struct RunningStatistics<'a, S> {
    mean: SliceMut<'a, S>,
    variance: SliceMut<'a, S>,
    momentum: f64,
    is_biased: bool,
}

impl<'a, S> RunningStatistics<'a, S> {
    /// As in MIOpen and PyTorch, the batch's variance goes in with Bessel's correction.
    pub fn new(
        mean: impl Into<SliceMut<'a, S>>,
        variance: impl Into<SliceMut<'a, S>>,
        momentum: f64,
    ) -> Self {
        Self { mean: mean.into(), variance: variance.into(), momentum, is_biased: false }
    }

    /// Leaves the correction out, as ONNX does.
    pub fn biased(self) -> Self {
        Self { is_biased: true, ..self }
    }
}

/// Where a normalisation's gradients go.
#[derive(Debug)]
#[allow(missing_docs, reason = "each is the gradient of its namesake")]
pub struct NormalizationGradients<'a, T: Element, const N: usize> {
    pub x: ViewMut<'a, T, N>,
    pub scale: SliceMut<'a, T::Compute>,
    pub shift: SliceMut<'a, T::Compute>,
}

impl Dnn {
    /// Normalises each channel of `x`, which is its second axis, into `y`.
    ///
    /// For inference, pass the running statistics. For training, pass those that
    /// [`batch_statistics`](Self::batch_statistics) has just found.
    pub fn batch_norm<T: Float, const N: usize>(
        &self,
        normalization: Normalization<'_, T::Compute>,
        x: View<'_, T, N>,
        y: ViewMut<'_, T, N>,
    ) -> Result<()> {
        naming("batch_norm", || {
            let x = Tensor::of(x);
            Known::new(normalization, &x)?.normalize(self, x, Tensor::of(y).shaped("y", x.shape())?)
        })
    }

    /// Finds the mean and the uncorrected variance of each channel, and updates the running ones.
    pub fn batch_statistics<'a, T: Float, const N: usize>(
        &self,
        x: View<'_, T, N>,
        mean: impl Into<SliceMut<'a, T::Compute>>,
        variance: impl Into<SliceMut<'a, T::Compute>>,
        running: Option<RunningStatistics<'_, T::Compute>>,
    ) -> Result<()> {
        naming("batch_statistics", || {
            let (x, mean, variance) = (Tensor::of(x), mean.into(), variance.into());
            let (count, channels) = (per_channel_count(&x), channel_count(&x));
            require(count > 0.0, "x", || "an empty batch has no statistics".to_owned())?;
            per_channel("mean", mean.len(), channels)?;
            per_channel("variance", variance.len(), channels)?;
            let (mut vectors, mut factors) =
                (SmallVec::<[_; 4]>::from_slice(&[mean.access(), variance.access()]), [0.0, 1.0]);
            if let Some(RunningStatistics { mean, variance, momentum, is_biased }) = running {
                per_channel("running mean", mean.len(), channels)?;
                per_channel("running variance", variance.len(), channels)?;
                require((0.0..=1.0).contains(&momentum), "momentum", || {
                    format!("{momentum} is not from 0 to 1")
                })?;
                vectors.extend([mean.access(), variance.access()]);
                factors = [momentum, if is_biased { 1.0 } else { count / (count - 1.0).max(1.0) }];
            }
            self.find_statistics(x, &vectors, factors)
        })
    }

    /// The gradients of [`batch_norm`](Self::batch_norm), from the gradient `dy` of its result.
    pub fn batch_norm_backward<T: Float, const N: usize>(
        &self,
        normalization: Normalization<'_, T::Compute>,
        statistics: Statistics,
        x: View<'_, T, N>,
        dy: View<'_, T, N>,
        gradients: NormalizationGradients<'_, T, N>,
    ) -> Result<()> {
        naming("batch_norm_backward", || {
            let (x, NormalizationGradients { x: dx, scale, shift }) = (Tensor::of(x), gradients);
            let (dy, dx) =
                (Tensor::of(dy).shaped("dy", x.shape())?, Tensor::of(dx).shaped("dx", x.shape())?);
            let known = Known::new(normalization, &x)?;
            per_channel("scale gradient", scale.len(), channel_count(&x))?;
            per_channel("shift gradient", shift.len(), channel_count(&x))?;
            known.gradients(self, statistics, [x, dy, dx], [scale.access(), shift.access()])
        })
    }

    /// `vectors` are the mean and the variance, and perhaps the running ones, which follow them with
    /// a momentum and a correction.
    fn find_statistics<'a>(
        &self,
        x: Tensor<Access<'a>>,
        vectors: &[Access<'a>],
        factors: [f64; 2],
    ) -> Result<()> {
        fn run<'a, S: Elementary>(
            dnn: &Dnn,
            x: Tensor<Access<'a>>,
            vectors: &[Access<'a>],
            factors: [f64; 2],
        ) -> Result<()> {
            let [mean, variance, running_mean, running_variance] =
                std::array::from_fn(|i| vectors.get(i).map_or(DevicePtr::NULL, Access::address));
            let [momentum, correction] = factors.map(S::of);
            let function = BatchStatistics {
                mean,
                variance,
                running_mean,
                running_variance,
                momentum,
                correction,
            };
            // SAFETY: each vector has a value for each channel.
            Ok(unsafe { dnn.context.run_lines(function, channels_of(&x), [x], None, vectors) }?)
        }
        in_compute_type!(x.element, run(self, x, vectors, factors))
    }
}

fn channels_of(x: &Tensor<Access<'_>>) -> Lines {
    Lines::per_index(channel_axis(x))
}

fn per_channel_count(x: &Tensor<Access<'_>>) -> f64 {
    let others = x.shape().iter().enumerate().filter(|&(axis, _)| axis != channel_axis(x));
    others.map(|(_, &extent)| extent as f64).product()
}

/// A [`Normalization`] that has been checked against the channels of some tensors, without its type.
#[derive(Clone, Copy)]
pub(super) struct Known<'a> {
    /// Scale, shift, mean and variance.
    vectors: [Access<'a>; 4],
    epsilon: f64,
}

impl<'a> Known<'a> {
    pub fn new<S: Element>(
        normalization: Normalization<'a, S>,
        x: &Tensor<Access<'_>>,
    ) -> Result<Self> {
        Ok(Self {
            vectors: normalization.checked(channel_count(x))?,
            epsilon: normalization.epsilon,
        })
    }

    fn channels<S: Elementary>(&self) -> Channels<S> {
        let [scale, shift, mean, variance] = self.vectors.map(|vector| vector.address());
        Channels { scale, shift, mean, variance, epsilon: S::of(self.epsilon) }
    }

    pub fn normalize(self, dnn: &Dnn, x: Tensor<Access<'a>>, y: Tensor<Access<'a>>) -> Result<()> {
        fn run<'a, S: Elementary>(
            known: Known<'a>,
            dnn: &Dnn,
            x: Tensor<Access<'a>>,
            y: Tensor<Access<'a>>,
        ) -> Result<()> {
            let function = Normalize { channels: known.channels::<S>() };
            // SAFETY: the tensors have one shape, and each vector has a value for each channel.
            Ok(unsafe {
                dnn.context.run_lines(function, channels_of(&x), [x], Some(y), &known.vectors)
            }?)
        }
        in_compute_type!(x.element, run(self, dnn, x, y))
    }

    /// Of x, dy and dx, and into the gradients of the scale and the shift.
    fn gradients(
        self,
        dnn: &Dnn,
        statistics: Statistics,
        tensors: [Tensor<Access<'a>>; 3],
        vectors: [Access<'a>; 2],
    ) -> Result<()> {
        fn run<'a, S: Elementary>(
            known: Known<'a>,
            dnn: &Dnn,
            weight: f64,
            [x, dy, dx]: [Tensor<Access<'a>>; 3],
            vectors: [Access<'a>; 2],
        ) -> Result<()> {
            let [scale_gradient, shift_gradient] = vectors.map(|vector| vector.address());
            let function = NormalizeGradient {
                channels: known.channels(),
                scale_gradient,
                shift_gradient,
                weight: S::of(weight),
            };
            let others = SmallVec::<[_; 6]>::from_iter(known.vectors.into_iter().chain(vectors));
            // SAFETY: the tensors have one shape, and each vector has a value for each channel.
            Ok(unsafe {
                dnn.context.run_lines(function, channels_of(&x), [x, dy], Some(dx), &others)
            }?)
        }
        let weight = match statistics {
            Statistics::OfBatch => 1.0 / per_channel_count(&tensors[0]).max(1.0),
            Statistics::Frozen => 0.0,
        };
        in_compute_type!(tensors[0].element, run(self, dnn, weight, tensors, vectors))
    }
}
