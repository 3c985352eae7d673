//! One module for each command. A computing command returns whether its results passed.

pub mod blas;
pub mod conv;
pub mod demo;
mod gemm;
pub mod info;
mod level1;
mod matrix;
pub mod solve;
pub mod spmv;

/// Timed calls, where no flag says otherwise.
const SAMPLES: usize = 10;
