//! Functions applied to each element, on the host and as a kernel parameter.

use std::fmt;
use std::str::FromStr;

use wavelane_hal::ElementType;
use wavelane_kcache::{Source, embed};

use crate::Error;

/// activation.h, and what it includes.
pub(crate) static HEADERS: [Source; 2] = [embed!("activation.h"), embed!("elementary.h")];

/// A function applied to each element. NaN stays NaN.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each formula explains its fields")]
pub enum Activation {
    /// x.
    #[default]
    Identity,
    /// 1 / (1 + e⁻ˣ).
    Logistic,
    /// beta · tanh(alpha · x).
    Tanh { alpha: f64, beta: f64 },
    /// max(0, x).
    Relu,
    /// ln(1 + eˣ).
    SoftRelu,
    /// |x|.
    Abs,
    /// (alpha + beta · x) to the power gamma.
    Power { alpha: f64, beta: f64, gamma: f64 },
    /// min(ceiling, max(0, x)).
    ClippedRelu { ceiling: f64 },
    /// slope · x below zero, else x.
    LeakyRelu { slope: f64 },
    /// alpha · (eˣ − 1) below zero, else x.
    Elu { alpha: f64 },
    /// min(high, max(low, x)).
    Clamp { low: f64, high: f64 },
}

impl Activation {
    /// The function's value.
    #[inline]
    pub fn apply(self, x: f64) -> f64 {
        let clamp = |low: f64, high: f64| if x.is_nan() { x } else { x.max(low).min(high) };
        match self {
            Self::Identity => x,
            Self::Logistic => 1.0 / (1.0 + (-x).exp()),
            Self::Tanh { alpha, beta } => beta * (alpha * x).tanh(),
            Self::Relu => clamp(0.0, f64::INFINITY),
            Self::SoftRelu => clamp(0.0, f64::INFINITY) + (-x.abs()).exp().ln_1p(),
            Self::Abs => x.abs(),
            Self::Power { alpha, beta, gamma } => (alpha + beta * x).powf(gamma),
            Self::ClippedRelu { ceiling } => clamp(0.0, ceiling),
            Self::LeakyRelu { slope } if x < 0.0 => slope * x,
            Self::Elu { alpha } if x < 0.0 => alpha * x.exp_m1(),
            Self::LeakyRelu { .. } | Self::Elu { .. } => x,
            Self::Clamp { low, high } => clamp(low, high),
        }
    }

    /// The function's derivative. At a corner it is that of the flat or the lower side, and zero
    /// for [`Abs`](Self::Abs). At NaN it is NaN.
    #[inline]
    pub fn derivative(self, x: f64) -> f64 {
        let is_flat = |bound: f64, is_past: bool| is_past && bound.is_finite();
        let between = |low, high| f64::from(!is_flat(low, x <= low) && !is_flat(high, x >= high));
        match self {
            _ if x.is_nan() => x,
            Self::Identity => 1.0,
            Self::Logistic => self.apply(x) * self.apply(-x),
            Self::Tanh { alpha, beta } => alpha * beta / (alpha * x).cosh().powi(2),
            Self::Relu => f64::from(x > 0.0),
            Self::SoftRelu => Self::Logistic.apply(x),
            Self::Abs => f64::from(x > 0.0) - f64::from(x < 0.0),
            Self::Power { gamma: 0.0, .. } => 0.0,
            Self::Power { alpha, beta, gamma } => {
                beta * gamma * (alpha + beta * x).powf(gamma - 1.0)
            }
            Self::ClippedRelu { ceiling } => between(0.0, ceiling),
            Self::LeakyRelu { .. } | Self::Elu { .. } if x > 0.0 => 1.0,
            Self::LeakyRelu { slope } => slope,
            Self::Elu { alpha } => alpha * x.exp(),
            Self::Clamp { low, high } => between(low, high),
        }
    }

    /// Whether it is made of straight lines.
    pub(crate) fn is_straight(self) -> bool {
        matches!(self.params(ElementType::F32).curve, Curve::Straight)
    }

    /// The kernel parameter `wl::Activation<Wide<T>>`, for elements `T`.
    pub(crate) fn params(self, element: ElementType) -> ActivationParams {
        const ENDLESS: f64 = f64::INFINITY;
        let (curve, numbers) = match self {
            Self::Identity => (Curve::Straight, [1.0, -ENDLESS, ENDLESS]),
            Self::Relu => (Curve::Straight, [1.0, 0.0, ENDLESS]),
            Self::Abs => (Curve::Straight, [-1.0, 0.0, ENDLESS]),
            Self::ClippedRelu { ceiling } => (Curve::Straight, [1.0, 0.0, ceiling]),
            Self::LeakyRelu { slope } => (Curve::Straight, [slope, -ENDLESS, ENDLESS]),
            Self::Clamp { low, high } => (Curve::Straight, [1.0, low, high]),
            Self::Logistic => (Curve::Logistic, [0.0; 3]),
            Self::Tanh { alpha, beta } => (Curve::Tanh, [alpha, beta, 0.0]),
            Self::SoftRelu => (Curve::SoftRelu, [0.0; 3]),
            Self::Power { alpha, beta, gamma } => (Curve::Power, [alpha, beta, gamma]),
            Self::Elu { alpha } => (Curve::Elu, [alpha, 0.0, 0.0]),
        };
        ActivationParams { numbers: numbers.map(|number| Wide::new(element, number)), curve }
    }
}

/// A name and its parameters in order, such as `relu` or `clamp:-1,1`. It parses back.
impl fmt::Display for Activation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Identity => write!(f, "identity"),
            Self::Logistic => write!(f, "logistic"),
            Self::Tanh { alpha, beta } => write!(f, "tanh:{alpha},{beta}"),
            Self::Relu => write!(f, "relu"),
            Self::SoftRelu => write!(f, "soft-relu"),
            Self::Abs => write!(f, "abs"),
            Self::Power { alpha, beta, gamma } => write!(f, "power:{alpha},{beta},{gamma}"),
            Self::ClippedRelu { ceiling } => write!(f, "clipped-relu:{ceiling}"),
            Self::LeakyRelu { slope } => write!(f, "leaky-relu:{slope}"),
            Self::Elu { alpha } => write!(f, "elu:{alpha}"),
            Self::Clamp { low, high } => write!(f, "clamp:{low},{high}"),
        }
    }
}

impl FromStr for Activation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (name, numbers) = text.split_once(':').unwrap_or((text, ""));
        let numbers: Result<Vec<f64>, _> = numbers.split_terminator(',').map(str::parse).collect();
        Ok(match (name, numbers.as_deref()) {
            ("identity", Ok([])) => Self::Identity,
            ("logistic", Ok([])) => Self::Logistic,
            ("tanh", Ok(&[alpha, beta])) => Self::Tanh { alpha, beta },
            ("relu", Ok([])) => Self::Relu,
            ("soft-relu", Ok([])) => Self::SoftRelu,
            ("abs", Ok([])) => Self::Abs,
            ("power", Ok(&[alpha, beta, gamma])) => Self::Power { alpha, beta, gamma },
            ("clipped-relu", Ok(&[ceiling])) => Self::ClippedRelu { ceiling },
            ("leaky-relu", Ok(&[slope])) => Self::LeakyRelu { slope },
            ("elu", Ok(&[alpha])) => Self::Elu { alpha },
            ("clamp", Ok(&[low, high])) => Self::Clamp { low, high },
            _ => {
                let reason = format!(
                    "'{text}' is none of identity, logistic, tanh:A,B, relu, soft-relu, abs, \
                     power:A,B,G, clipped-relu:C, leaky-relu:S, elu:A and clamp:L,H"
                );
                return Err(Error::Invalid { field: "activation", reason });
            }
        })
    }
}

/// Mirrors `Curve` in activation.h.
#[derive(Debug, Clone, Copy)]
#[repr(u32)]
enum Curve {
    Straight,
    Logistic,
    Tanh,
    SoftRelu,
    Power,
    Elu,
}

/// Mirrors `Activation` in activation.h.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct ActivationParams {
    numbers: [Wide; 3],
    curve: Curve,
}

/// A kernel parameter `alignas(8) Wide<T>`.
#[derive(Debug, Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Wide(u64);

impl Wide {
    pub fn new(element: ElementType, value: f64) -> Self {
        Self(match element.compute() {
            ElementType::F64 => value.to_bits(),
            ElementType::I32 => (value as i32).cast_unsigned().into(),
            _ => (value as f32).to_bits().into(),
        })
    }
}
