//! Local response normalisation.

use smallvec::SmallVec;
use wavelane_hal::{ElementType, Float, LongSum, View, ViewMut};

use super::grid::{Grid, Index, Tensor, Walk, slot};
use super::{Family, LayerKernel};
use crate::activation::Wide;
use crate::error::{naming, require};
use crate::{Dnn, Result};

/// LRN: `y = x · (bias + alpha / m · Σ x²)^−beta`, over a neighbourhood of `m` places that may reach
/// past the tensor's edges. One of even size reaches further forwards than backwards.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ResponseNormalization {
    pub(crate) size: usize,
    pub(crate) is_across_channels: bool,
    pub(crate) alpha: f64,
    pub(crate) beta: f64,
    pub(crate) bias: f64,
}

impl ResponseNormalization {
    /// Over this many channels at one pixel, with alpha 0.0001, beta 0.75 and bias 1.
    pub fn across_channels(size: usize) -> Self {
        Self { size, is_across_channels: true, alpha: 1e-4, beta: 0.75, bias: 1.0 }
    }

    /// Over this many pixels along each spatial axis of one channel, with the same numbers.
    pub fn within_channel(size: usize) -> Self {
        Self { is_across_channels: false, ..Self::across_channels(size) }
    }

    /// Sets alpha.
    pub fn alpha(self, alpha: f64) -> Self {
        Self { alpha, ..self }
    }

    /// Sets beta.
    pub fn beta(self, beta: f64) -> Self {
        Self { beta, ..self }
    }

    /// Sets the bias, which MIOpen calls k.
    pub fn bias(self, bias: f64) -> Self {
        Self { bias, ..self }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    walk: Walk,
    grids: [Grid; 3],
    before: Index,
    after: Index,
    numbers: [Wide; 3],
}

impl Dnn {
    /// Normalises `x` by its neighbourhoods into `y`.
    pub fn lrn<T: Float, const N: usize>(
        &self,
        lrn: &ResponseNormalization,
        x: View<'_, T, N>,
        y: ViewMut<'_, T, N>,
    ) -> Result<()> {
        naming("lrn", || {
            let x = Tensor::of(x);
            lrn.run(self, T::TYPE, x, None, Tensor::of(y).shaped("y", x.shape)?)
        })
    }

    /// The gradient `dx` of [`lrn`](Self::lrn)'s input `x`, from the gradient `dy` of its result.
    pub fn lrn_backward<T: Float, const N: usize>(
        &self,
        lrn: &ResponseNormalization,
        x: View<'_, T, N>,
        dy: View<'_, T, N>,
        dx: ViewMut<'_, T, N>,
    ) -> Result<()> {
        naming("lrn_backward", || {
            let x = Tensor::of(x);
            let (dy, dx) =
                (Tensor::of(dy).shaped("dy", x.shape)?, Tensor::of(dx).shaped("dx", x.shape)?);
            lrn.run(self, T::TYPE, x, Some(dy), dx)
        })
    }
}

impl ResponseNormalization {
    fn run<'a>(
        &self,
        dnn: &Dnn,
        element: ElementType,
        x: Tensor<'a>,
        dy: Option<Tensor<'a>>,
        output: Tensor<'a>,
    ) -> Result<()> {
        require(self.size > 0, "size", || "it is 0".to_owned())?;
        let (mut before, mut after, mut scale) = ([0; 5], [0; 5], self.alpha);
        for axis in if self.is_across_channels { 1..2 } else { 2..x.rank } {
            let axis = slot(x.rank, axis);
            [before[axis], after[axis]] =
                [(self.size - 1) / 2, self.size / 2].map(|reach| reach.min(x.shape[axis]));
            scale /= self.size as f64;
        }
        let (tensors, walk) = ([Some(x), dy, Some(output)], output.walk());
        let numbers = [self.bias, scale, self.beta].map(|number| Wide::new(element, number));
        let params = Params { walk, grids: tensors.map(Grid::or_absent), before, after, numbers };
        let accesses: SmallVec<[_; 3]> =
            tensors.iter().flatten().map(|tensor| tensor.access).collect();
        // SAFETY: the tensors all have the walk's shape.
        unsafe {
            let on_cpu = || self.on_cpu(element, scale, &params);
            dnn.run_layer(
                LayerKernel(Family::Response, element),
                walk.count(),
                &params,
                &accesses,
                on_cpu,
            )
        }
    }

    unsafe fn on_cpu(&self, element: ElementType, scale: f64, params: &Params) {
        let &Params { walk, grids: [x, dy, output], before, after, .. } = params;
        let sum_around = |centre: Index, [back, forth]: [Index; 2], term: &dyn Fn(Index) -> f64| {
            let low: Index = std::array::from_fn(|axis| centre[axis].saturating_sub(back[axis]));
            let (mut near, mut sum) = (walk, LongSum::default());
            near.shape = std::array::from_fn(|axis| {
                (centre[axis] + forth[axis] + 1).min(walk.shape[axis]) - low[axis]
            });
            near.visit(0..near.count(), |step| {
                sum += term(std::array::from_fn(|axis| low[axis] + step[axis]))
            });
            sum.value
        };
        // SAFETY: the caller's promise, and each index is visited once.
        walk.share(self.size, |index| unsafe {
            let input = |index| x.get(element, index);
            let energy = |index| {
                self.bias + scale * sum_around(index, [before, after], &|near| input(near).powi(2))
            };
            let damping = energy(index).powf(-self.beta);
            if !dy.exists() {
                return output.set(element, index, input(index) * damping);
            }
            let pull =
                |near| dy.get(element, near) * input(near) * energy(near).powf(-self.beta - 1.0);
            let through_others =
                2.0 * scale * self.beta * input(index) * sum_around(index, [after, before], &pull);
            output.set(element, index, dy.get(element, index) * damping - through_others);
        });
    }
}
