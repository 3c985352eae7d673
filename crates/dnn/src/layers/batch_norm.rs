//! Batch normalisation: each channel's statistics, normalising by them, and the gradients.

use smallvec::SmallVec;
use wavelane_hal::{
    Access, DevicePtr, Element, ElementType, Float, LongSum, SliceMut, View, ViewMut,
};

use super::elementwise::{Elementwise, Formula};
use super::grid::{Grid, Teams, Tensor, Walk};
use super::{Family, LayerKernel, THREADS};
use crate::activation::Wide;
use crate::epilogue::per_channel;
use crate::error::{naming, require};
use crate::{Dnn, Normalization, Result};

/// Enough blocks to fill a compute unit.
const BLOCKS_PER_UNIT: usize = 8;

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

/// A [`Normalization`] that has been checked against its channels, without its type.
#[derive(Clone, Copy)]
pub(super) struct Channels<'a> {
    /// Scale, shift, mean and variance.
    pub vectors: [Access<'a>; 4],
    pub epsilon: f64,
}

/// Mirrors `Statistics` in layer.h.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct ChannelsParams {
    vectors: [DevicePtr; 4],
    epsilon: Wide,
}

impl<'a> Channels<'a> {
    pub fn new<S: Element>(normalization: Normalization<'a, S>, x: &Tensor<'_>) -> Result<Self> {
        Ok(Self { vectors: normalization.checked(x.shape[1])?, epsilon: normalization.epsilon })
    }

    pub fn params(channels: Option<Self>, element: ElementType) -> ChannelsParams {
        ChannelsParams {
            vectors: channels
                .map_or([DevicePtr::NULL; 4], |known| known.vectors.map(|vector| vector.address())),
            epsilon: Wide::new(element, channels.map_or(0.0, |known| known.epsilon)),
        }
    }

    pub fn normalizing(
        self,
        element: ElementType,
        x: Tensor<'a>,
        y: Tensor<'a>,
    ) -> Result<Elementwise<'a>> {
        let (formula, output) = (Formula::Normalize(self), y.shaped("y", x.shape)?);
        Ok(Elementwise { element, formula, x: Some(x), other: None, output })
    }
}

/// Sums over each channel: the mean and the variance, or with `dy` the gradients of the shift and
/// the scale.
struct Moments<'a> {
    element: ElementType,
    x: Tensor<'a>,
    dy: Option<(Tensor<'a>, Channels<'a>)>,
    results: [Access<'a>; 2],
    running: Option<[Access<'a>; 2]>,
    momentum: f64,
    correction: f64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    walk: Walk,
    grids: [Grid; 2],
    statistics: ChannelsParams,
    parts: DevicePtr,
    results: [DevicePtr; 2],
    running: [DevicePtr; 2],
    shares: usize,
    momentum: Wide,
    correction: Wide,
    teams: Teams,
    is_merging: u32,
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
            Channels::new(normalization, &x)?.normalizing(T::TYPE, x, Tensor::of(y))?.run(self)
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
            let count = x.walk().pixels().count() as f64;
            require(count > 0.0, "x", || "an empty batch has no statistics".to_owned())?;
            per_channel("mean", mean.len(), x.shape[1]).and(per_channel(
                "variance",
                variance.len(),
                x.shape[1],
            ))?;
            let results = [mean.access(), variance.access()];
            let mut moments = Moments {
                element: T::TYPE,
                x,
                dy: None,
                results,
                running: None,
                momentum: 0.0,
                correction: 1.0,
            };
            if let Some(RunningStatistics { mean, variance, momentum, is_biased }) = running {
                per_channel("running mean", mean.len(), x.shape[1])?;
                per_channel("running variance", variance.len(), x.shape[1])?;
                require((0.0..=1.0).contains(&momentum), "momentum", || {
                    format!("{momentum} is not from 0 to 1")
                })?;
                (moments.running, moments.momentum) =
                    (Some([mean.access(), variance.access()]), momentum);
                moments.correction = if is_biased { 1.0 } else { count / (count - 1.0).max(1.0) };
            }
            moments.run(self)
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
            let (element, x, NormalizationGradients { x: dx, scale, shift }) =
                (T::TYPE, Tensor::of(x), gradients);
            let (dy, dx) =
                (Tensor::of(dy).shaped("dy", x.shape)?, Tensor::of(dx).shaped("dx", x.shape)?);
            let channels = Channels::new(normalization, &x)?;
            per_channel("scale gradient", scale.len(), x.shape[1]).and(per_channel(
                "shift gradient",
                shift.len(),
                x.shape[1],
            ))?;
            self.stream().check_operands(&[dx.access])?;

            let (scale, shift) = (scale.access(), shift.access());
            let (dy_and_channels, results) = (Some((dy, channels)), [shift, scale]);
            Moments {
                element,
                x,
                dy: dy_and_channels,
                results,
                running: None,
                momentum: 0.0,
                correction: 1.0,
            }
            .run(self)?;
            let formula = Formula::NormalizeGradient(
                channels,
                (statistics == Statistics::OfBatch).then_some([scale, shift]),
            );
            Elementwise { element, formula, x: Some(x), other: Some(dy), output: dx }.run(self)
        })
    }
}

impl Moments<'_> {
    fn run(&self, dnn: &Dnn) -> Result<()> {
        let (element, walk, device) = (self.element, self.x.walk(), dnn.stream().device());
        let (channels, pixels) = (walk.shape[1], walk.pixels().count());
        let teams = Teams::new(channels, pixels, walk.is_channels_last());
        let part_bytes = 3 * element.compute().size() * channels;
        let at_once = BLOCKS_PER_UNIT * THREADS * device.properties().compute_units as usize;
        let affordable =
            dnn.workspace().limit().map_or(usize::MAX, |limit| limit / part_bytes.max(1));
        let shares = (at_once / (channels * teams.size()).max(1))
            .min(pixels / (8 * teams.size()))
            .min(affordable)
            .max(1);

        let mut scratch = dnn
            .workspace()
            .lease(dnn.stream(), if device.is_cpu() { 0 } else { shares * part_bytes })?;
        let parts = scratch.bytes().map(|bytes| bytes.access());
        let mut accesses: SmallVec<[_; 12]> =
            SmallVec::from_iter(self.results.into_iter().chain([self.x.access]));
        accesses.extend(self.running.into_iter().flatten().chain(parts));
        accesses.extend(
            self.dy.iter().flat_map(|(dy, known)| known.vectors.into_iter().chain([dy.access])),
        );
        let addresses = |pair: [Access<'_>; 2]| pair.map(|vector| vector.address());
        let sharing = Params {
            walk,
            grids: [self.x.grid(), Grid::or_absent(self.dy.map(|pair| pair.0))],
            statistics: Channels::params(self.dy.map(|pair| pair.1), element),
            parts: parts.map_or(DevicePtr::NULL, |parts| parts.address()),
            results: addresses(self.results),
            running: self.running.map_or([DevicePtr::NULL; 2], addresses),
            shares,
            momentum: Wide::new(element, self.momentum),
            correction: Wide::new(element, self.correction),
            teams,
            is_merging: 0,
        };
        let merging =
            Params { teams: Teams::new(channels, shares, true), is_merging: 1, ..sharing };
        let kernel = LayerKernel(Family::Moments, element);
        // SAFETY: the tensors have the walk's shape, the vectors have its channels, and the scratch
        // has a part for each share of each.
        unsafe {
            dnn.run_layer(kernel, channels * shares * teams.size(), &sharing, &accesses, || {})?;
            dnn.run_layer(kernel, channels * merging.teams.size(), &merging, &accesses, || {
                self.on_cpu(&merging)
            })
        }
    }

    unsafe fn on_cpu(&self, params: &Params) {
        let (&Self { element, momentum, correction, .. }, [x, dy]) = (self, params.grids);
        let (wide, pixels, epsilon) =
            (element.compute(), params.walk.pixels(), self.dy.map_or(0.0, |pair| pair.1.epsilon));
        let (mut channels, count) = (params.walk, pixels.count());
        channels.shape = [1, channels.shape[1], 1, 1, 1];
        // SAFETY: the caller's promise, and each channel is visited once.
        channels.share(count, |channel| unsafe {
            let sum = |term: &dyn Fn(f64, f64) -> f64| {
                let mut sum = LongSum::default();
                pixels.visit(0..count, |[image, _, z, y, column]| {
                    let index = [image, channel[1], z, y, column];
                    sum += term(
                        x.get(element, index),
                        if dy.exists() { dy.get(element, index) } else { 0.0 },
                    );
                });
                sum.value
            };
            let results = if dy.exists() {
                let [.., mean, variance] = params
                    .statistics
                    .vectors
                    .map(|vector| Grid::per_channel(vector).get(wide, channel));
                [sum(&|_, dy| dy), sum(&|x, dy| dy * (x - mean)) / (variance + epsilon).sqrt()]
            } else {
                let mean = sum(&|x, _| x) / count as f64;
                [mean, sum(&|x, _| (x - mean) * (x - mean)) / count as f64]
            };
            for (which, factor) in [(0, 1.0), (1, correction)] {
                Grid::per_channel(params.results[which]).set(wide, channel, results[which]);
                let running = Grid::per_channel(params.running[which]);
                if running.exists() {
                    let kept = if momentum == 1.0 {
                        0.0
                    } else {
                        (1.0 - momentum) * running.get(wide, channel)
                    };
                    running.set(wide, channel, kept + momentum * factor * results[which]);
                }
            }
        });
    }
}
