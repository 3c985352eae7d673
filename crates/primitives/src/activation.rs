//! Functions applied to each element, on the host and as a kernel parameter.

use std::fmt;
use std::str::FromStr;

use wavelane_hal::ElementType;
use wavelane_kcache::{apply, mirrored};

use crate::formula::{Curve, Formula};
use crate::{Elementary, Invalid};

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
    /// GELU in its tanh form, as in hipBLASLt and cuBLASLt: x/2 · (1 + tanh(√(2/π) (x + 0.044715 x³))).
    Gelu,
    /// GELU in its exact form, which is PyTorch's default: x/2 · (1 + erf(x / √2)).
    GeluErf,
    /// x / (1 + e⁻ˣ), also called swish.
    Silu,
}

impl Activation {
    /// The function's value.
    #[inline]
    pub fn apply(self, x: f64) -> f64 {
        self.formula().value(x)
    }

    /// The function's derivative. At a corner it is that of the flat or the lower side, and zero
    /// for [`Abs`](Self::Abs). At NaN it is NaN.
    #[inline]
    pub fn derivative(self, x: f64) -> f64 {
        self.formula().slope(x)
    }

    /// Whether it is made of straight lines, which kernels apply at almost no cost.
    #[inline]
    pub fn is_straight(self) -> bool {
        self.formula::<f32>().curve == Curve::Straight
    }

    /// The kernel parameter, for tensors of this type.
    #[inline]
    pub fn params(self, element: ElementType) -> ActivationParams {
        let Formula { curve, alpha, beta, gamma } = self.formula();
        let [alpha, beta, gamma] = [alpha, beta, gamma].map(|number| Wide::new(element, number));
        ActivationParams { alpha, beta, gamma, curve }
    }

    #[inline]
    pub(crate) fn formula<S: Elementary>(self) -> Formula<S> {
        /// √(8/π): the tanh of u is the logistic function of 2 u, stretched.
        const GELU_SLOPE: f64 = 1.595_769_121_605_730_8;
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
            Self::Gelu => (Curve::Gated, [GELU_SLOPE, 0.044715 * GELU_SLOPE, 0.0]),
            Self::GeluErf => (Curve::Gelu, [0.0; 3]),
            Self::Silu => (Curve::Gated, [1.0, 0.0, 0.0]),
        };
        let [alpha, beta, gamma] = numbers.map(S::of);
        Formula { curve, alpha, beta, gamma }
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
            Self::Gelu => write!(f, "gelu"),
            Self::GeluErf => write!(f, "gelu-erf"),
            Self::Silu => write!(f, "silu"),
        }
    }
}

impl FromStr for Activation {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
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
            ("gelu", Ok([])) => Self::Gelu,
            ("gelu-erf", Ok([])) => Self::GeluErf,
            ("silu", Ok([])) => Self::Silu,
            _ => {
                let reason = format!(
                    "'{text}' is none of identity, logistic, tanh:A,B, relu, soft-relu, abs, \
                     power:A,B,G, clipped-relu:C, leaky-relu:S, elu:A, clamp:L,H, gelu, gelu-erf and silu"
                );
                return Err(Invalid { field: "activation", reason });
            }
        })
    }
}

/// Mirrors `Activation` in activation.h.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct ActivationParams {
    alpha: Wide,
    beta: Wide,
    gamma: Wide,
    curve: Curve,
}

/// A kernel parameter `alignas(8) Wide<T>`.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy)]
#[repr(transparent)]
pub struct Wide(u64);

impl Wide {
    /// The value in the compute type of `element`.
    #[inline]
    pub fn new(element: ElementType, value: f64) -> Self {
        Self(match element.compute() {
            ElementType::F64 => value.to_bits(),
            ElementType::I32 => (value as i32).cast_unsigned().into(),
            _ => (value as f32).to_bits().into(),
        })
    }
}
