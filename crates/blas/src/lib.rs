#![doc = include_str!("../README.md")]

mod array;
mod check;
pub mod classic;
mod engine;
mod epilogue;
mod error;
mod flags;
mod gemm;
mod handle;
mod host;
mod level1;
mod level2;
mod level3;
mod operand;
pub mod reference;
mod routine;
mod scalar;
mod selection;
mod settings;
mod watch;

#[doc = include_str!("../GUIDE.md")]
pub mod guide {}

pub use wavelane_hal as hal;
pub use wavelane_hal::prelude::*;
pub use wavelane_kcache as kcache;
pub use wavelane_kcache::Options;
pub use wavelane_kcache::select::Policy;
pub use wavelane_primitives::{Activation, Triangle};

pub use epilogue::{Epilogue, SummedInto};
pub use error::{Error, Result};
pub use flags::{Diagonal, Semiring, Side};
pub use handle::Blas;
pub use level1::{Givens, Magnitude, ModifiedGivens, Numeric};
pub use operand::{
    Batch, Conjugate, List, Matrices, MatricesMut, Stored, StoredMut, Vectors, VectorsMut,
};
pub use scalar::Scalar;
pub use selection::Problem;
pub use watch::{Log, NumericsCheck, NumericsFault};

use wavelane_hal::Architecture;
use wavelane_kcache::Kernel;

/// Every kernel that this crate may ask for on a target.
pub fn catalogue(target: &Architecture) -> Vec<Kernel> {
    use engine::{bits, blend, matvec, min_product, triangular};
    use level1::{givens, reduction, update};
    let fixed = [
        &update::UPDATE,
        &reduction::REDUCE_SHARES,
        &reduction::MERGE_SHARES,
        &givens::GIVENS,
        &givens::MODIFIED_GIVENS,
        &matvec::ALONG_ROWS,
        &matvec::ALONG_COLUMNS,
        &blend::BLEND,
        &triangular::TRIANGLE,
        &min_product::MIN_PRODUCT,
        &bits::BITS,
    ];
    let products =
        wavelane_primitives::gemm::SOLVERS.iter().flat_map(|solver| solver.kernels(target));
    products.chain(fixed.into_iter().flat_map(|fixed| fixed.kernels())).collect()
}
