//! The activations as textbooks write them.

use std::f64::consts::{PI, SQRT_2};

use crate::Activation::{self, *};

/// Beyond this, the gates are open or shut in any precision.
const FAR: f64 = 1e4;

/// Twice the argument of the tanh in GELU, since (1 + tanh u) / 2 is the logistic function of 2 u.
fn gelu_gate(x: f64) -> f64 {
    2.0 * (2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))
}

fn normal(x: f64) -> f64 {
    0.5 * libm::erfc(-x / SQRT_2)
}

/// An activation's value.
pub fn activated(activation: Activation, x: f64) -> f64 {
    match activation {
        Power { alpha, beta, gamma } => (alpha + beta * x).powf(gamma),
        _ if x.is_nan() => x,
        Identity => x,
        Logistic if x < 0.0 => x.exp() / (1.0 + x.exp()),
        Logistic => 0.5 + 0.5 * (0.5 * x).tanh(),
        Tanh { alpha, beta } => beta * (alpha * x).tanh(),
        Relu => x.max(0.0),
        SoftRelu if x > 40.0 => x,
        SoftRelu => x.exp().ln_1p(),
        Abs => x.max(-x),
        ClippedRelu { ceiling } => x.max(0.0).min(ceiling),
        LeakyRelu { .. } | Elu { .. } if x >= 0.0 => x,
        LeakyRelu { slope } => slope * x,
        Elu { alpha } => alpha * x.exp_m1(),
        Clamp { low, high } => x.max(low).min(high),
        Gelu | GeluErf | Silu if x < -FAR => 0.0,
        Gelu => x * activated(Logistic, gelu_gate(x)),
        GeluErf => x * normal(x),
        Silu => x * activated(Logistic, x),
        _ => f64::NAN,
    }
}

/// An activation's derivative.
pub fn slope(activation: Activation, x: f64) -> f64 {
    let bell = |x: f64| 1.0 / (2.0 + 2.0 * x.cosh());
    match activation {
        _ if x.is_nan() => x,
        Logistic => bell(x),
        Tanh { alpha, beta } => 4.0 * alpha * beta * bell(2.0 * alpha * x),
        SoftRelu => activated(Logistic, x),
        Power { gamma: 0.0, .. } => 0.0,
        Power { alpha, beta, gamma } => gamma * beta * (alpha + beta * x).powf(gamma - 1.0),
        Abs if x < 0.0 => -1.0,
        Relu | Abs | ClippedRelu { .. } if x <= 0.0 => 0.0,
        ClippedRelu { ceiling } if x >= ceiling && ceiling.is_finite() => 0.0,
        LeakyRelu { slope } if x <= 0.0 => slope,
        Elu { alpha } if x <= 0.0 => alpha * x.exp(),
        Clamp { low, .. } if x <= low && low.is_finite() => 0.0,
        Clamp { high, .. } if x >= high && high.is_finite() => 0.0,
        Gelu | GeluErf | Silu if x.abs() > FAR => f64::from(x > 0.0),
        Gelu => {
            let rise = (8.0 / PI).sqrt() * (1.0 + 3.0 * 0.044715 * x * x);
            activated(Logistic, gelu_gate(x)) + x * rise * bell(gelu_gate(x))
        }
        GeluErf => normal(x) + x * (-0.5 * x * x).exp() / (2.0 * PI).sqrt(),
        Silu => activated(Logistic, x) + x * bell(x),
        _ => 1.0,
    }
}
