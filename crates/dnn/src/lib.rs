//! Convolutions for AMD GPUs, NVIDIA GPUs and CPUs.
//!
//! ```
//! use wavelane_dnn::{Convolution, Device, Dnn};
//!
//! let stream = Device::best()?.stream()?;
//! let dnn = Dnn::new(&stream)?;
//! let x = stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0])?;
//! let w = stream.upload(&[1.0f32; 4])?;
//! let mut y = stream.zeros::<f32>(4)?;
//! let convolution = Convolution::new();
//! let shape = convolution.output_shape([1, 1, 3, 3], [1, 1, 2, 2])?;
//! dnn.forward(&convolution, x.view([1, 1, 3, 3])?, w.view([1, 1, 2, 2])?, y.view_mut(shape)?)?;
//! assert_eq!(stream.download(&y)?, [12.0, 16.0, 24.0, 28.0]);
//! # Ok::<(), wavelane_dnn::Error>(())
//! ```
//!
//! Images have the shape (N, C, …) and filters (K, C / groups, …), with one to three spatial axes.
//! The order in memory is a matter of strides, such as those of [`Layout::channels_last`].

mod activation;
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
mod recipe;
pub mod reference;
mod selection;
mod settings;
mod solvers;
mod tensor;

pub use wavelane_hal as hal;
pub use wavelane_hal::prelude::*;
pub use wavelane_kcache as kcache;
pub use wavelane_kcache::Options;
pub use wavelane_kcache::select::{Find, Policy, Solution};

pub use activation::Activation;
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
