//! The Fortran and CBLAS interfaces. Every function has the safety contract of its namesake: its
//! pointers hold what its sizes say.
#![allow(unsafe_op_in_unsafe_fn, clippy::too_many_arguments)]

mod abi;
mod call;
mod handles;
mod level1;
mod level2;
mod level3;
mod staging;
mod xerbla;
