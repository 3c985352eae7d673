//! The layers in which an output depends only on the inputs at its own index.

use smallvec::SmallVec;
use wavelane_hal::{Access, DevicePtr, ElementType, Float, View, ViewMut};

use super::batch_norm::{Channels, ChannelsParams};
use super::grid::{Grid, Index, Tensor, Walk};
use super::{Family, LayerKernel};
use crate::activation::{ActivationParams, Wide};
use crate::error::naming;
use crate::{Activation, Blend, Dnn, Result};

/// A GPU thread moves this much at once where the layout allows.
const PACK_BYTES: usize = 8;

/// What is made of `x` and the other input.
#[derive(Clone, Copy)]
pub(super) enum Formula<'a> {
    /// activation(alpha · x + beta · other)
    Blend(Blend, Activation),
    /// The other input is dy.
    ActivationGradient(Activation),
    Normalize(Channels<'a>),
    /// With the gradients of the scale and the shift, the statistics are those of `x`.
    NormalizeGradient(Channels<'a>, Option<[Access<'a>; 2]>),
}

/// The tensors have one shape and one type. An input is the output itself, or apart from it.
#[derive(Clone, Copy)]
pub(super) struct Elementwise<'a> {
    pub element: ElementType,
    pub formula: Formula<'a>,
    pub x: Option<Tensor<'a>>,
    pub other: Option<Tensor<'a>>,
    pub output: Tensor<'a>,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    walk: Walk,
    grids: [Grid; 3],
    activation: ActivationParams,
    statistics: ChannelsParams,
    gradients: [DevicePtr; 2],
    factors: [Wide; 2],
    formula: u32,
    is_packed: u32,
}

impl Dnn {
    /// `y = activation(x)`.
    pub fn activate<T: Float, const N: usize>(
        &self,
        activation: Activation,
        x: View<'_, T, N>,
        y: ViewMut<'_, T, N>,
    ) -> Result<()> {
        naming("activate", || {
            Elementwise::activating(T::TYPE, activation, Tensor::of(x), Tensor::of(y))?.run(self)
        })
    }

    /// `x = activation(x)`.
    pub fn activate_in_place<T: Float, const N: usize>(
        &self,
        activation: Activation,
        x: ViewMut<'_, T, N>,
    ) -> Result<()> {
        naming("activate_in_place", || {
            let x = Tensor::of(x);
            Elementwise::activating(T::TYPE, activation, x, x)?.run(self)
        })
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
            let (other, output) = (Some(dy.shaped("dy", x.shape)?), dx.shaped("dx", x.shape)?);
            let formula = Formula::ActivationGradient(activation);
            Elementwise { element: T::TYPE, formula, x: Some(x), other, output }.run(self)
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
            Elementwise::adding(T::TYPE, blend, Tensor::of(x), Tensor::of(y))?.run(self)
        })
    }

    /// `x = factor · x`. A factor of zero removes even NaN.
    pub fn scale<T: Float, const N: usize>(&self, factor: f64, x: ViewMut<'_, T, N>) -> Result<()> {
        naming("scale", || {
            let x = Tensor::of(x);
            Elementwise::adding(T::TYPE, Blend::new(factor, 0.0), x, x)?.run(self)
        })
    }

    /// `y = x`, from any layout to any other.
    pub fn copy<T: Float, const N: usize>(
        &self,
        x: View<'_, T, N>,
        y: ViewMut<'_, T, N>,
    ) -> Result<()> {
        naming("copy", || {
            Elementwise::activating(T::TYPE, Activation::Identity, Tensor::of(x), Tensor::of(y))?
                .run(self)
        })
    }
}

impl<'a> Elementwise<'a> {
    pub fn activating(
        element: ElementType,
        activation: Activation,
        x: Tensor<'a>,
        y: Tensor<'a>,
    ) -> Result<Self> {
        let formula = Formula::Blend(Blend::OVERWRITE, activation);
        Ok(Self { element, formula, x: Some(x), other: None, output: y.shaped("y", x.shape)? })
    }

    pub fn adding(
        element: ElementType,
        blend: Blend,
        x: Tensor<'a>,
        y: Tensor<'a>,
    ) -> Result<Self> {
        let x = Some(x.broadcast("x", y.shape)?).filter(|_| blend.alpha != 0.0);
        let (formula, other) =
            (Formula::Blend(blend, Activation::Identity), (blend.beta != 0.0).then_some(y));
        Ok(Self { element, formula, x, other, output: y })
    }

    pub fn accesses(&self) -> SmallVec<[Access<'a>; 9]> {
        let mut accesses = SmallVec::from_iter(self.tensors().map(|tensor| tensor.access));
        if let Formula::Normalize(channels) | Formula::NormalizeGradient(channels, _) = self.formula
        {
            accesses.extend(channels.vectors);
        }
        if let Formula::NormalizeGradient(_, Some(gradients)) = self.formula {
            accesses.extend(gradients);
        }
        accesses
    }

    fn tensors(&self) -> impl Iterator<Item = Tensor<'a>> {
        [self.x, self.other, Some(self.output)].into_iter().flatten()
    }

    /// Joins the spatial axes that every tensor steps through evenly, so that rows are long.
    fn flattened(mut self) -> Self {
        for axis in [3, 2] {
            let is_even = |t: Tensor<'_>| {
                t.shape[4] == 1 || t.strides[axis] == t.strides[4].wrapping_mul(t.shape[4] as isize)
            };
            if self.output.shape[axis] == 1 {
                continue;
            } else if !self.tensors().all(is_even) {
                break;
            }
            for tensor in
                [self.x.as_mut(), self.other.as_mut(), Some(&mut self.output)].into_iter().flatten()
            {
                tensor.strides[4] = tensor.strides[if tensor.shape[4] == 1 { axis } else { 4 }];
                tensor.shape[4] *= std::mem::replace(&mut tensor.shape[axis], 1);
            }
        }
        self
    }

    pub fn run(self, dnn: &Dnn) -> Result<()> {
        let flat @ Self { element, formula, x, other, output } = self.flattened();
        let (mut walk, pack) = (output.walk(), PACK_BYTES / element.size());
        let finest = if walk.is_channels_last() { 1 } else { 4 };
        let is_packed = flat.tensors().all(|Tensor { access, shape, strides, .. }| {
            let keeps_alignment =
                |axis| axis == finest || shape[axis] == 1 || strides[axis] % pack as isize == 0;
            let has_whole_packs = strides[finest] == 1 && shape[finest].is_multiple_of(pack);
            has_whole_packs
                && access.address().is_aligned_to(PACK_BYTES)
                && (0..5).all(keeps_alignment)
        });
        walk.shape[finest] /= if is_packed { pack } else { 1 };

        let per_pixel = Blend::new(1.0 / output.walk().pixels().count().max(1) as f64, 0.0);
        let (code, blend, activation, channels, gradients) = match formula {
            Formula::Blend(blend, activation) => (0, blend, activation, None, None),
            Formula::ActivationGradient(activation) => (1, per_pixel, activation, None, None),
            Formula::Normalize(channels) => {
                (2, per_pixel, Activation::Identity, Some(channels), None)
            }
            Formula::NormalizeGradient(channels, gradients) => {
                (3, per_pixel, Activation::Identity, Some(channels), gradients)
            }
        };
        let params = Params {
            walk,
            grids: [x, other, Some(output)].map(Grid::or_absent),
            activation: activation.params(element),
            statistics: Channels::params(channels, element),
            gradients: gradients
                .map_or([DevicePtr::NULL; 2], |pair| pair.map(|gradient| gradient.address())),
            factors: [blend.alpha, blend.beta].map(|factor| Wide::new(element, factor)),
            formula: code,
            is_packed: is_packed.into(),
        };
        // SAFETY: the tensors have the walk's shape, and the vectors have its channels.
        unsafe {
            let on_cpu = || flat.on_cpu(&params, blend);
            dnn.run_layer(
                LayerKernel(Family::Elementwise, element),
                walk.count(),
                &params,
                &flat.accesses(),
                on_cpu,
            )
        }
    }

    unsafe fn on_cpu(&self, params: &Params, Blend { alpha, beta }: Blend) {
        let (element, [x, other, output]) = (self.element, params.grids);
        // SAFETY: the caller's promise, and each index is visited once.
        let each = |value: &(dyn Fn(Index, f64, f64) -> f64 + Sync)| unsafe {
            self.output.walk().share(1, |index| {
                let read = |grid: Grid| if grid.exists() { grid.get(element, index) } else { 0.0 };
                output.set(element, index, value(index, read(x), read(other)));
            })
        };
        // SAFETY: the caller's promise.
        let of_channel =
            |vector, index| unsafe { Grid::per_channel(vector).get(element.compute(), index) };
        match self.formula {
            Formula::Blend(_, activation) if beta == 0.0 => {
                each(&|_, x, _| activation.apply(alpha * x))
            }
            Formula::Blend(_, activation) => {
                each(&|_, x, other| activation.apply(alpha * x + beta * other))
            }
            Formula::ActivationGradient(activation) => {
                each(&|_, x, dy| dy * activation.derivative(x))
            }
            Formula::Normalize(channels) | Formula::NormalizeGradient(channels, _) => {
                let (vectors, epsilon) =
                    (channels.vectors.map(|vector| vector.address()), channels.epsilon);
                let is_forward = matches!(self.formula, Formula::Normalize(_));
                each(&|index, x, dy| {
                    let [scale, shift, mean, variance] =
                        vectors.map(|vector| of_channel(vector, index));
                    let inverse = 1.0 / (variance + epsilon).sqrt();
                    let standard = (x - mean) * inverse;
                    match params.gradients {
                        _ if is_forward => standard * scale + shift,
                        [DevicePtr::NULL, _] => scale * inverse * dy,
                        [of_scale, of_shift] => {
                            let through_statistics = standard * of_channel(of_scale, index)
                                + of_channel(of_shift, index);
                            scale * inverse * (dy - alpha * through_statistics)
                        }
                    }
                })
            }
        }
    }
}
