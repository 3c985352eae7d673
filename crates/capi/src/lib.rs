//! Wavelane's BLAS for C and Fortran programs. `cargo xtask capi` builds it as `libblas.so.3`.
//!
//! The routines work on the caller's memory on the CPU. If `WAVELANE_DEVICE` names a GPU, each call
//! copies its operands there and its results back.

mod netlib;
