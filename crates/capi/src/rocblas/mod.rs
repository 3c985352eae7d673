//! rocBLAS's interface. Every function has the safety contract of its namesake: a handle is null or
//! alive, and a pointer is null or holds what the sizes say.
#![allow(unsafe_op_in_unsafe_fn, clippy::too_many_arguments)]

mod arguments;
mod check;
mod handle;
mod modes;
mod routines;
mod status;
mod transfer;
