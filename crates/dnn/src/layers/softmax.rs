//! Softmax along any axis, and its logarithm.

use smallvec::SmallVec;
use wavelane_hal::{ElementType, Float, LongSum, View, ViewMut};

use super::grid::{Grid, Index, Teams, Tensor, Walk, slot};
use super::{Family, LayerKernel};
use crate::error::{naming, require};
use crate::{Dnn, Result};

/// `eˣ / Σ eˣ` along one axis. The largest input is subtracted first, so nothing overflows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Softmax {
    pub(crate) axis: usize,
    pub(crate) is_logarithm: bool,
}

impl Softmax {
    /// Along this axis.
    pub fn along(axis: usize) -> Self {
        Self { axis, is_logarithm: false }
    }

    /// Gives the logarithm instead, which stays accurate where the softmax rounds to zero.
    pub fn logarithm(self) -> Self {
        Self { is_logarithm: true, ..self }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    walk: Walk,
    grids: [Grid; 3],
    teams: Teams,
    is_logarithm: u32,
}

impl Dnn {
    /// `y = softmax(x)`.
    pub fn softmax<T: Float, const N: usize>(
        &self,
        softmax: Softmax,
        x: View<'_, T, N>,
        y: ViewMut<'_, T, N>,
    ) -> Result<()> {
        naming("softmax", || {
            let x = Tensor::of(x);
            softmax.run(self, T::TYPE, x, None, Tensor::of(y).shaped("y", x.shape)?)
        })
    }

    /// The gradient `dx` of a softmax's input, from its result `y` and that result's gradient.
    pub fn softmax_backward<T: Float, const N: usize>(
        &self,
        softmax: Softmax,
        y: View<'_, T, N>,
        dy: View<'_, T, N>,
        dx: ViewMut<'_, T, N>,
    ) -> Result<()> {
        naming("softmax_backward", || {
            let y = Tensor::of(y);
            let (dy, dx) =
                (Tensor::of(dy).shaped("dy", y.shape)?, Tensor::of(dx).shaped("dx", y.shape)?);
            softmax.run(self, T::TYPE, y, Some(dy), dx)
        })
    }
}

impl Softmax {
    fn run<'a>(
        self,
        dnn: &Dnn,
        element: ElementType,
        source: Tensor<'a>,
        dy: Option<Tensor<'a>>,
        target: Tensor<'a>,
    ) -> Result<()> {
        let (axis, rank) = (self.axis, source.rank);
        require(axis < rank, "axis", || format!("it is {axis}, and the tensor has {rank} axes"))?;
        let tensors = [Some(source), dy, Some(target)].map(|tensor| {
            let mut tensor = tensor?;
            tensor.shape.swap(1, slot(rank, axis));
            tensor.strides.swap(1, slot(rank, axis));
            Some(tensor)
        });
        let walk = tensors[0].unwrap_or(source).walk();
        let lines = walk.pixels().count();
        let teams = Teams::new(lines, walk.shape[1], !walk.is_channels_last());
        let params = Params {
            walk,
            grids: tensors.map(Grid::or_absent),
            teams,
            is_logarithm: self.is_logarithm.into(),
        };
        let accesses: SmallVec<[_; 3]> =
            tensors.iter().flatten().map(|tensor| tensor.access).collect();
        let threads = if walk.count() == 0 { 0 } else { lines * teams.size() };
        // SAFETY: the tensors all have the walk's shape.
        unsafe {
            dnn.run_layer(
                LayerKernel(Family::Softmax, element),
                threads,
                &params,
                &accesses,
                || self.on_cpu(element, &params),
            )
        }
    }

    unsafe fn on_cpu(
        self,
        element: ElementType,
        &Params { walk, grids: [source, dy, target], .. }: &Params,
    ) {
        // SAFETY: the caller's promise, and each line is visited once.
        walk.pixels().share(walk.shape[1], |[image, _, z, y, x]| unsafe {
            let line = || {
                (0..walk.shape[1])
                    .map(|channel| [image, channel, z, y, x])
                    .map(|index| (index, source.get(element, index)))
            };
            let write = |value: &dyn Fn(Index, f64) -> f64| {
                line().for_each(|(index, own)| target.set(element, index, value(index, own)))
            };
            let gradient = |index| dy.get(element, index);
            if dy.exists() && self.is_logarithm {
                let sum = line().map(|(index, _)| gradient(index)).sum::<LongSum<_>>().value;
                write(&|index, y| gradient(index) - y.exp() * sum);
            } else if dy.exists() {
                let sum = line().map(|(index, y)| gradient(index) * y).sum::<LongSum<_>>().value;
                write(&|index, y| y * (gradient(index) - sum));
            } else {
                let largest = line().fold(f64::NEG_INFINITY, |largest, (_, x)| largest.max(x));
                let logarithm =
                    line().map(|(_, x)| (x - largest).exp()).sum::<LongSum<_>>().value.ln();
                write(&|_, x| {
                    if self.is_logarithm {
                        x - largest - logarithm
                    } else {
                        (x - largest - logarithm).exp()
                    }
                });
            }
        });
    }
}
