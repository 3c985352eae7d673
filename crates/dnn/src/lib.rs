#![doc = include_str!("../README.md")]

mod attention;
mod command;
mod convolution;
mod epilogue;
mod error;
pub mod find_db;
mod form;
mod handle;
mod layers;
mod linear;
mod operations;
mod passes;
mod problem;
pub mod reference;
mod selection;
mod settings;
mod simd;
mod solvers;
mod tensor;

#[doc = include_str!("../GUIDE.md")]
pub mod guide {}

pub use wavelane_hal as hal;
pub use wavelane_hal::prelude::*;
pub use wavelane_kcache as kcache;
pub use wavelane_kcache::Options;
pub use wavelane_kcache::select::{Find, Policy, Solution};
pub use wavelane_primitives::Activation;

pub use attention::{Attention, AttentionGradients, AttentionOutcome};
pub use convolution::Convolution;
pub use epilogue::{Blend, Epilogue, Normalization};
pub use error::{Error, Result};
pub use handle::Dnn;
pub use layers::{
    Dropout, Norm, NormGradients, NormalizationGradients, Pairing, Pooling, ResponseNormalization,
    Rope, RunningStatistics, Softmax, Statistics, Step,
};
pub use linear::{BlockFormat, QuantizedMatrix, Weights};
pub use operations::{
    Binary, Comparison, Index, Number, Order, Reduce, TensorView, TensorViewMut, Unary,
};
pub use problem::{Direction, Operand, Problem};
pub use selection::Search;

use wavelane_hal::Architecture;
use wavelane_kcache::Kernel;

/// Every kernel that this crate may ask for on a target.
pub fn catalogue(target: &Architecture) -> Vec<Kernel> {
    let convolutions = solvers::ALL.iter().flat_map(|solver| solver.kernels(target));
    convolutions
        .chain(layers::kernels())
        .chain(operations::kernels())
        .chain(attention::kernels(target))
        .chain(linear::kernels(target))
        .collect()
}
