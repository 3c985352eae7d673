//! One module for each command. A computing command returns whether its results passed.

pub mod attention;
pub mod blas;
pub mod bundle;
pub mod cache;
pub mod conv;
pub mod demo;
pub mod info;
mod matrix;
pub mod replay;
mod rows;
pub mod selftest;
pub mod solve;
pub mod spmv;
pub mod tune;

/// Timed calls, where no flag says otherwise.
const SAMPLES: usize = 10;
