//! The activations as textbooks write them.

use crate::Activation::{self, *};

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
        _ => 1.0,
    }
}
