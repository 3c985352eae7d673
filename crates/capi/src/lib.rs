#![doc = include_str!("../README.md")]

#[cfg(feature = "netlib")]
mod netlib;
mod program;
#[cfg(feature = "rocblas")]
mod rocblas;
