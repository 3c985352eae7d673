#![doc = include_str!("../README.md")]

mod array;
mod check;
pub mod classic;
mod engine;
mod error;
mod flags;
mod gemm;
mod handle;
mod level1;
mod level2;
mod level3;
mod operand;
pub mod reference;
mod routine;
mod scalar;
mod settings;
mod watch;

#[doc = include_str!("../GUIDE.md")]
pub mod guide {}

pub use wavelane_hal as hal;
pub use wavelane_hal::prelude::*;
pub use wavelane_kcache as kcache;
pub use wavelane_kcache::Options;
pub use wavelane_kcache::select::Policy;
pub use wavelane_primitives::Activation;

pub use error::{Error, Result};
pub use flags::{Diagonal, Side, Triangle};
pub use gemm::{Epilogue, SummedInto};
pub use handle::Blas;
pub use level1::{Givens, Magnitude, ModifiedGivens, Numeric};
pub use operand::{
    Batch, Conjugate, List, Matrices, MatricesMut, Stored, StoredMut, Vectors, VectorsMut,
};
pub use scalar::Scalar;
pub use watch::{Log, NumericsCheck, NumericsFault};

use wavelane_hal::Architecture;
use wavelane_kcache::Kernel;

/// Every kernel that this crate may ask for on a target.
pub fn catalogue(target: &Architecture) -> Vec<Kernel> {
    let products = gemm::SOLVERS.iter().flat_map(|solver| solver.kernels(target));
    products.chain(engine::FixedKernel::all().map(Kernel::from)).collect()
}
