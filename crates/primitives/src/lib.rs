#![doc = include_str!("../README.md")]

mod activation;
mod arithmetic;
pub mod chain;
mod context;
pub mod cost;
pub mod counting;
mod elementary;
mod engine;
mod epilogue;
mod error;
mod factor;
mod flags;
mod formula;
#[cfg(feature = "product")]
pub mod gemm;
mod headers;
#[cfg(feature = "product")]
pub mod host;
pub mod plan;
#[cfg(feature = "product")]
pub mod product;
mod tensor;

pub use wavelane_hal as hal;
pub use wavelane_kcache as kcache;

pub use activation::{Activation, ActivationParams, Wide};
pub use context::{Context, Fixed};
pub use elementary::Elementary;
pub use engine::{
    DeviceFunction, LineFunction, Lines, RUN, Radix, Reduction, Run, Staging, Teams, Total, rows,
    vectorised,
};
pub use epilogue::{Ending, Epilogue, EpilogueParams};
pub use error::{Invalid, require};
pub use factor::{Factor, ScalarParams};
pub use flags::{Flag, Triangle};
pub use headers::HEADERS;
pub use tensor::{MOST_AXES, Memory, PACK_BYTES, Place, Start, Tensor, stand_in_layout};

use wavelane_kcache::Kernel;

/// The kernels of this crate's own operations.
pub fn catalogue() -> impl Iterator<Item = Kernel> {
    let functions = arithmetic::FUNCTIONS.iter().flat_map(|function| function.kernels());
    functions.chain(engine::transpositions())
}

/// Calls a function that is generic over [`Elementary`] with the compute type of a float type.
#[macro_export]
macro_rules! in_compute_type {
    ($element:expr, $function:ident($($argument:expr),* $(,)?)) => {
        match $element {
            $crate::hal::ElementType::F64 => $function::<f64>($($argument),*),
            _ => $function::<f32>($($argument),*),
        }
    };
}
