//! Operations on tensors of any rank and type, with broadcasting. Each is a small function that is
//! handed to the engine's rows, here for the CPU and in `kernels/dnn/operations` for GPUs.

mod binary;
mod cast;
mod indexing;
mod reduce;
mod top_k;
mod unary;
mod view;

pub use binary::{Binary, Comparison};
pub use reduce::Reduce;
pub use top_k::Order;
pub use unary::Unary;
pub(crate) use view::{Operand, broadcast, packed_like, require_axis};
pub use view::{TensorView, TensorViewMut};

use wavelane_hal::{Element, ElementType, bf16, f16};
use wavelane_kcache::Kernel;

/// A type that has arithmetic: a [`Float`](crate::Float), `i8`, `u8`, `i32`, `u32` or `i64`.
pub trait Number: Element {}

impl Number for f16 {}
impl Number for bf16 {}
impl Number for f32 {}
impl Number for f64 {}
impl Number for i8 {}
impl Number for u8 {}
impl Number for i32 {}
impl Number for u32 {}
impl Number for i64 {}

/// A type of indices: `i32`, `u32` or `i64`.
pub trait Index: Number {
    /// The largest index.
    const MAX: u64;
}

impl Index for i32 {
    const MAX: u64 = Self::MAX as u64;
}

impl Index for u32 {
    const MAX: u64 = Self::MAX as u64;
}

impl Index for i64 {
    const MAX: u64 = Self::MAX as u64;
}

pub(crate) const FLOATS: &[&[ElementType]] = &[ElementType::FLOATS];
const NUMBERS: &[&[ElementType]] = &[ElementType::FLOATS, ElementType::INTEGERS];

/// Calls a function that is generic over `Scalar` with the type that an element is computed in.
macro_rules! in_scalar {
    ($element:expr, $function:ident($($argument:expr),* $(,)?)) => {
        match $element {
            wavelane_hal::ElementType::F64 => $function::<f64>($($argument),*),
            other if wavelane_hal::ElementType::INTEGERS.contains(&other) => $function::<i64>($($argument),*),
            _ => $function::<f32>($($argument),*),
        }
    };
}
pub(crate) use in_scalar;

pub(crate) fn kernels() -> impl Iterator<Item = Kernel> {
    let functions = [
        &binary::BINARY,
        &binary::COMPARE,
        &binary::SELECT,
        &cast::CAST,
        &cast::FILL,
        &indexing::GATHER,
        &indexing::SCATTER_ADD,
        &reduce::FOLD,
        &top_k::TOP_K,
        &unary::UNARY,
    ];
    functions.into_iter().flat_map(|function| function.kernels())
}
