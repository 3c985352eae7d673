//! Softmax along any axis, and its logarithm.

use wavelane_hal::Access;
use wavelane_hal::{ElementType, Float, View, ViewMut};
use wavelane_kcache::{Source, apply, embed, mirrored};
use wavelane_primitives::{
    DeviceFunction, Elementary, LineFunction, Lines, Reduction, Tensor, Total,
};

use crate::error::{naming, require};
use crate::{Dnn, Result};

static SOURCE: Source = embed!("softmax.hip");
pub(super) static FORWARD: DeviceFunction =
    DeviceFunction::reduce_and_map(&SOURCE, "wl::Softmax", 1, Reduction::Exponentials)
        .with_padding()
        .with_params::<Forward<true>, Forward<true>>();
pub(super) static GRADIENT: DeviceFunction =
    DeviceFunction::reduce_and_map(&SOURCE, "wl::SoftmaxGradient", 2, Reduction::OneSum)
        .with_padding()
        .with_params::<Gradient<true>, Gradient<true>>();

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

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Forward<const IS_LOGARITHM: bool> {
    is_logarithm: u32,
}

impl<S: Elementary, const IS_LOGARITHM: bool> LineFunction<S, 1> for Forward<IS_LOGARITHM> {
    const DEVICE: &DeviceFunction = &FORWARD;
    const MAPS_EXPONENTIALS: bool = !IS_LOGARITHM;

    #[inline(always)]
    unsafe fn constants(
        &self,
        _: isize,
        Total { pivot: largest, sums: [sum, _], .. }: Total<S>,
    ) -> [S; 4] {
        [largest, if IS_LOGARITHM { sum.ln() } else { S::ONE / sum }, S::ZERO, S::ZERO]
    }

    #[inline(always)]
    fn map(&self, [largest, factor, ..]: [S; 4], [value]: [S; 1]) -> S {
        if IS_LOGARITHM { value - largest - factor } else { value * factor }
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Gradient<const IS_LOGARITHM: bool> {
    is_logarithm: u32,
}

impl<S: Elementary, const IS_LOGARITHM: bool> LineFunction<S, 2> for Gradient<IS_LOGARITHM> {
    const DEVICE: &DeviceFunction = &GRADIENT;

    #[inline(always)]
    fn terms(&self, _: S, [y, dy]: [S; 2]) -> [S; 2] {
        [if IS_LOGARITHM { dy } else { dy * y }, S::ZERO]
    }

    unsafe fn constants(&self, _: isize, total: Total<S>) -> [S; 4] {
        [total.sums[0]; 4]
    }

    #[inline(always)]
    fn map(&self, [sum, ..]: [S; 4], [y, dy]: [S; 2]) -> S {
        if IS_LOGARITHM { dy - y.exp() * sum } else { y * (dy - sum) }
    }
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
            softmax.run(self, x, None, Tensor::of(y).shaped("y", x.shape())?)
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
                (Tensor::of(dy).shaped("dy", y.shape())?, Tensor::of(dx).shaped("dx", y.shape())?);
            softmax.run(self, y, Some(dy), dx)
        })
    }
}

impl Softmax {
    pub(super) fn run<'a>(
        self,
        dnn: &Dnn,
        source: Tensor<Access<'a>>,
        dy: Option<Tensor<Access<'a>>>,
        target: Tensor<Access<'a>>,
    ) -> Result<()> {
        fn run<'a, S: Elementary, const IS_LOGARITHM: bool>(
            softmax: Softmax,
            dnn: &Dnn,
            source: Tensor<Access<'a>>,
            dy: Option<Tensor<Access<'a>>>,
            target: Tensor<Access<'a>>,
        ) -> Result<()> {
            let (lines, is_logarithm) = (Lines::along(softmax.axis), softmax.is_logarithm.into());
            // SAFETY: the tensors have one shape, and neither function has a pointer.
            Ok(unsafe {
                match dy {
                    None => dnn.context.run_lines::<S, 1, _>(
                        Forward::<IS_LOGARITHM> { is_logarithm },
                        lines,
                        [source],
                        Some(target),
                        &[],
                    ),
                    Some(dy) => dnn.context.run_lines::<S, 2, _>(
                        Gradient::<IS_LOGARITHM> { is_logarithm },
                        lines,
                        [source, dy],
                        Some(target),
                        &[],
                    ),
                }
            }?)
        }
        let (axis, rank) = (self.axis, source.shape().len());
        require(axis < rank, "axis", || format!("it is {axis}, and the tensor has {rank} axes"))?;
        let run = match (source.element, self.is_logarithm) {
            (ElementType::F64, true) => run::<f64, true>,
            (ElementType::F64, false) => run::<f64, false>,
            (_, true) => run::<f32, true>,
            (_, false) => run::<f32, false>,
        };
        run(self, dnn, source, dy, target)
    }
}
