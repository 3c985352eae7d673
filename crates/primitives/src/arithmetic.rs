//! The element-wise operations that the libraries share. arithmetic.hip is the GPU's side.
//!
//! Each needs tensors of one shape and one float type. Its output is a mutable view, which may also
//! be an input.

use wavelane_hal::Access;
use wavelane_kcache::{Result, Source, apply, embed, mirrored};

use crate::formula::{Curve, Formula, for_curve};
use crate::{
    Activation, ActivationParams, Context, DeviceFunction, Elementary, Tensor, in_compute_type,
};

static SOURCE: Source = embed!("primitives/", "arithmetic.hip");
static SCALE: DeviceFunction =
    DeviceFunction::map(&SOURCE, "wl::Scale", 1).with_params::<Scale<f32>, Scale<f64>>();
static ADD_SCALED: DeviceFunction = DeviceFunction::map(&SOURCE, "wl::AddScaled", 2)
    .with_params::<AddScaled<f32>, AddScaled<f64>>();
static STRAIGHT: DeviceFunction =
    DeviceFunction::map(&SOURCE, "wl::Straight", 1).with_params::<Activate, Activate>();
static STRAIGHT_GRADIENT: DeviceFunction =
    DeviceFunction::map(&SOURCE, "wl::StraightGradient", 2).with_params::<Activate, Activate>();
static CURVED: DeviceFunction =
    DeviceFunction::map(&SOURCE, "wl::Curved", 1).with_params::<Activate, Activate>();
static CURVED_GRADIENT: DeviceFunction =
    DeviceFunction::map(&SOURCE, "wl::CurvedGradient", 2).with_params::<Activate, Activate>();

static GATE: DeviceFunction =
    DeviceFunction::map(&SOURCE, "wl::Gate", 2).with_params::<Activate, Activate>();
static GATE_GRADIENT: DeviceFunction =
    DeviceFunction::map(&SOURCE, "wl::GateGradient", 3).with_params::<Activate, Activate>();

pub(crate) static FUNCTIONS: [&DeviceFunction; 8] = [
    &SCALE,
    &ADD_SCALED,
    &STRAIGHT,
    &STRAIGHT_GRADIENT,
    &CURVED,
    &CURVED_GRADIENT,
    &GATE,
    &GATE_GRADIENT,
];

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Scale<S> {
    factor: S,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct AddScaled<S> {
    alpha: S,
    beta: S,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Activate {
    activation: ActivationParams,
}

impl Context {
    /// `y = x`, from any layout to any other.
    ///
    /// # Safety
    /// The tensors are views of one shape and one float type, and `y` is mutable.
    pub unsafe fn copy<'a>(&self, x: Tensor<Access<'a>>, y: Tensor<Access<'a>>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.transpose(x, y).unwrap_or_else(|| self.scale(1.0, x, y)) }
    }

    /// `y = factor · x`. A factor of zero removes even NaN.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy). The two may be the same view.
    pub unsafe fn scale<'a>(
        &self,
        factor: f64,
        x: Tensor<Access<'a>>,
        y: Tensor<Access<'a>>,
    ) -> Result<()> {
        unsafe fn run<S: Elementary>(
            context: &Context,
            factor: f64,
            [x, y]: [Tensor<Access<'_>>; 2],
        ) -> Result<()> {
            let factor = S::of(factor);
            let on_cpu = move |[x]: [S; 1]| if factor == S::ZERO { S::ZERO } else { factor * x };
            // SAFETY: the caller's promise.
            unsafe { context.map(&SCALE, Scale { factor }, [x], y, on_cpu) }
        }
        // SAFETY: the caller's promise.
        unsafe { in_compute_type!(y.element, run(self, factor, [x, y])) }
    }

    /// `y = alpha · x + beta · y`. A zero factor ignores what it multiplies, even NaN.
    ///
    /// # Safety
    /// As for [`scale`](Self::scale).
    pub unsafe fn add_scaled<'a>(
        &self,
        alpha: f64,
        x: Tensor<Access<'a>>,
        beta: f64,
        y: Tensor<Access<'a>>,
    ) -> Result<()> {
        unsafe fn run<S: Elementary>(
            context: &Context,
            factors: [f64; 2],
            [x, y]: [Tensor<Access<'_>>; 2],
        ) -> Result<()> {
            let [alpha, beta] = factors.map(S::of);
            // SAFETY: the caller's promise.
            unsafe {
                context.map(&ADD_SCALED, AddScaled { alpha, beta }, [x, y], y, move |[x, y]| {
                    alpha * x + beta * y
                })
            }
        }
        self.stream().check_operands(&[x.at])?;
        // SAFETY: the caller's promise.
        unsafe {
            match (alpha, beta) {
                (0.0, _) => self.scale(beta, y, y),
                (1.0, 0.0) => self.copy(x, y),
                (_, 0.0) => self.scale(alpha, x, y),
                _ => in_compute_type!(y.element, run(self, [alpha, beta], [x, y])),
            }
        }
    }

    /// `y = activation(x)`.
    ///
    /// # Safety
    /// As for [`scale`](Self::scale).
    pub unsafe fn activate<'a>(
        &self,
        activation: Activation,
        x: Tensor<Access<'a>>,
        y: Tensor<Access<'a>>,
    ) -> Result<()> {
        unsafe fn run<S: Elementary>(
            context: &Context,
            activation: Activation,
            [x, y]: [Tensor<Access<'_>>; 2],
        ) -> Result<()> {
            let (formula, params) =
                (activation.formula::<S>(), Activate { activation: activation.params(y.element) });
            let function = if activation.is_straight() { &STRAIGHT } else { &CURVED };
            // SAFETY: the caller's promise.
            for_curve!(formula, |known| unsafe {
                context.map(
                    function,
                    params,
                    [x],
                    y,
                    #[inline(always)]
                    move |[x]| known().value(x),
                )
            })
        }
        // SAFETY: the caller's promise.
        unsafe { in_compute_type!(y.element, run(self, activation, [x, y])) }
    }

    /// `dx = activation′(x) · dy`.
    ///
    /// # Safety
    /// As for [`scale`](Self::scale).
    pub unsafe fn activation_backward<'a>(
        &self,
        activation: Activation,
        [x, dy]: [Tensor<Access<'a>>; 2],
        dx: Tensor<Access<'a>>,
    ) -> Result<()> {
        unsafe fn run<S: Elementary>(
            context: &Context,
            activation: Activation,
            [x, dy, dx]: [Tensor<Access<'_>>; 3],
        ) -> Result<()> {
            let (formula, params) =
                (activation.formula::<S>(), Activate { activation: activation.params(dx.element) });
            let function =
                if activation.is_straight() { &STRAIGHT_GRADIENT } else { &CURVED_GRADIENT };
            // SAFETY: the caller's promise.
            for_curve!(formula, |known| unsafe {
                context.map(
                    function,
                    params,
                    [x, dy],
                    dx,
                    #[inline(always)]
                    move |[x, dy]| dy * known().slope(x),
                )
            })
        }
        // SAFETY: the caller's promise.
        unsafe { in_compute_type!(dx.element, run(self, activation, [x, dy, dx])) }
    }

    /// `y = activation(gate) · x`.
    ///
    /// # Safety
    /// As for [`scale`](Self::scale).
    pub unsafe fn gate<'a>(
        &self,
        activation: Activation,
        inputs: [Tensor<Access<'a>>; 2],
        y: Tensor<Access<'a>>,
    ) -> Result<()> {
        unsafe fn run<'a, S: Elementary>(
            context: &Context,
            activation: Activation,
            inputs: [Tensor<Access<'a>>; 2],
            y: Tensor<Access<'a>>,
        ) -> Result<()> {
            let (formula, params) =
                (activation.formula::<S>(), Activate { activation: activation.params(y.element) });
            // SAFETY: the caller's promise.
            for_curve!(formula, |known| unsafe {
                context.map(
                    &GATE,
                    params,
                    inputs,
                    y,
                    #[inline(always)]
                    move |[gate, x]| known().value(gate) * x,
                )
            })
        }
        // SAFETY: the caller's promise.
        unsafe { in_compute_type!(y.element, run(self, activation, inputs, y)) }
    }

    /// `dgate = activation′(gate) · x · dy`, from those three inputs.
    ///
    /// # Safety
    /// As for [`scale`](Self::scale).
    pub unsafe fn gate_backward<'a>(
        &self,
        activation: Activation,
        inputs: [Tensor<Access<'a>>; 3],
        dgate: Tensor<Access<'a>>,
    ) -> Result<()> {
        unsafe fn run<'a, S: Elementary>(
            context: &Context,
            activation: Activation,
            inputs: [Tensor<Access<'a>>; 3],
            dgate: Tensor<Access<'a>>,
        ) -> Result<()> {
            let (formula, params) = (
                activation.formula::<S>(),
                Activate { activation: activation.params(dgate.element) },
            );
            // SAFETY: the caller's promise.
            for_curve!(formula, |known| unsafe {
                context.map(
                    &GATE_GRADIENT,
                    params,
                    inputs,
                    dgate,
                    #[inline(always)]
                    move |[gate, x, dy]| known().slope(gate) * x * dy,
                )
            })
        }
        // SAFETY: the caller's promise.
        unsafe { in_compute_type!(dgate.element, run(self, activation, inputs, dgate)) }
    }
}
