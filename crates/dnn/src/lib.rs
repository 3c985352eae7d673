#![doc = include_str!("../README.md")]

mod command;
mod convolution;
mod epilogue;
mod error;
pub mod find_db;
mod form;
mod handle;
mod layers;
mod passes;
mod problem;
pub mod reference;
mod selection;
mod settings;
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

pub use convolution::Convolution;
pub use epilogue::{Blend, Epilogue, Normalization};
pub use error::{Error, Result};
pub use handle::Dnn;
pub use layers::{
    NormalizationGradients, Pooling, ResponseNormalization, RunningStatistics, Softmax, Statistics,
    Step,
};
pub use problem::{Direction, Operand, Problem};
pub use selection::Search;

use wavelane_hal::Architecture;
use wavelane_kcache::Kernel;

/// Every kernel that this crate may ask for on a target.
pub fn catalogue(target: &Architecture) -> Vec<Kernel> {
    solvers::ALL.iter().flat_map(|solver| solver.kernels(target)).chain(layers::kernels()).collect()
}
