//! BLAS for AMD GPUs, NVIDIA GPUs and CPUs.
//!
//! ```
//! use wavelane_blas::{Blas, Device};
//!
//! let stream = Device::best()?.stream()?;
//! let blas = Blas::new(&stream)?;
//! let a = stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
//! let mut c = stream.zeros::<f32>(4)?;
//! blas.gemm(1.0, a.matrix(2, 3)?, a.matrix(2, 3)?.t(), 0.0, c.matrix_mut(2, 2)?)?;
//! assert_eq!(stream.download(&c)?, [14.0, 32.0, 32.0, 77.0]);
//! # Ok::<(), wavelane_blas::Error>(())
//! ```
//!
//! Operands are views with signed strides, so row-major, column-major, sliced and broadcast
//! matrices need no flags and no copies. `f16` and `bf16` are summed in `f32`. Every routine also
//! takes a [`Batch`], and its [`Scalar`]s may lie on the device.

mod array;
mod check;
#[doc(hidden)]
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
#[doc(hidden)]
pub mod tiling;
mod watch;

pub use wavelane_hal as hal;
pub use wavelane_hal::prelude::*;
pub use wavelane_kcache as kcache;
pub use wavelane_kcache::Options;
pub use wavelane_kcache::select::Policy;

pub use error::{Error, Result};
pub use flags::{Diagonal, Side, Triangle};
pub use gemm::{Activation, Epilogue, SummedInto};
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
