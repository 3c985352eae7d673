//! Wavelane's BLAS for C and Fortran programs. `cargo xtask capi` builds it as two libraries.
//!
//! `libblas.so.3` works on the caller's memory on the CPU. If `WAVELANE_DEVICE` names a GPU, each
//! call copies its operands there and its results back.
//!
//! `librocblas.so` takes pointers to the memory of its handle's device, as `rocblas.h` declares.

#[cfg(feature = "netlib")]
mod netlib;
mod program;
#[cfg(feature = "rocblas")]
mod rocblas;
