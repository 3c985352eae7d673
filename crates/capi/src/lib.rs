#![doc = include_str!("../README.md")]

mod netlib;
mod program;
mod rocblas;
