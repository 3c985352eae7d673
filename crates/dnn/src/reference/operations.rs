//! The tensor operations, for one element or one line of floats.

use crate::{Binary, Comparison, Order, Reduce, Unary};

/// `a ∘ b`.
pub fn binary(operation: Binary, a: f64, b: f64) -> f64 {
    match operation {
        Binary::Add => a + b,
        Binary::Subtract => a - b,
        Binary::Multiply => a * b,
        Binary::Divide => a / b,
        Binary::Power => libm::pow(a, b),
        _ if a.is_nan() || b.is_nan() => f64::NAN,
        Binary::Max => a.max(b),
        Binary::Min => a.min(b),
    }
}

/// Whether a comparison holds.
pub fn compare(comparison: Comparison, a: f64, b: f64) -> bool {
    use Comparison::*;
    let holding: &[_] = match a.partial_cmp(&b) {
        Some(std::cmp::Ordering::Less) => &[NotEqual, Less, LessOrEqual],
        Some(std::cmp::Ordering::Equal) => &[Equal, LessOrEqual, GreaterOrEqual],
        Some(std::cmp::Ordering::Greater) => &[NotEqual, Greater, GreaterOrEqual],
        None => &[NotEqual],
    };
    holding.contains(&comparison)
}

/// A function's value.
pub fn unary(function: Unary, x: f64) -> f64 {
    match function {
        Unary::Negate => -x,
        Unary::Abs => x.abs(),
        Unary::Sign if x == 0.0 => 0.0,
        Unary::Sign => x.signum(),
        Unary::Reciprocal => x.recip(),
        Unary::Sqrt => x.sqrt(),
        Unary::ReciprocalSqrt => x.sqrt().recip(),
        Unary::Exp => libm::exp(x),
        Unary::Log => libm::log(x),
        Unary::Sin => libm::sin(x),
        Unary::Cos => libm::cos(x),
        Unary::Tanh => libm::tanh(x),
        Unary::Erf => libm::erf(x),
        Unary::Floor => libm::floor(x),
        Unary::Ceil => libm::ceil(x),
        Unary::Round => libm::rint(x),
    }
}

/// What a line is reduced to.
pub fn reduce(reduce: Reduce, line: &[f64]) -> f64 {
    let fold = |start, operation| line.iter().fold(start, |a, &b| binary(operation, a, b));
    match reduce {
        Reduce::Sum => fold(0.0, Binary::Add),
        Reduce::Mean => fold(0.0, Binary::Add) / line.len() as f64,
        Reduce::Max => fold(f64::NEG_INFINITY, Binary::Max),
        Reduce::Min => fold(f64::INFINITY, Binary::Min),
    }
}

/// A line's indices in this order. Its start is the result of a top-k, and of an argmax.
pub fn ranking(order: Order, line: &[f64]) -> Vec<usize> {
    let sign = if order == Order::Ascending { 1.0 } else { -1.0 };
    let key =
        |index: usize| if line[index].is_nan() { (sign, 0.0) } else { (0.0, sign * line[index]) };
    let mut indices = Vec::from_iter(0..line.len());
    indices.sort_by(|&a, &b| key(a).partial_cmp(&key(b)).unwrap_or(std::cmp::Ordering::Equal));
    indices
}
