//! The exported C functions. Each has the safety contract of its namesake in HIP.
#![allow(non_snake_case, unsafe_op_in_unsafe_fn, clippy::undocumented_unsafe_blocks)]

mod devices;
mod kernels;
mod memory;
mod rtc;
mod streams;

use crate::world::{Result, Status, World, world};

fn status(call: impl FnOnce(&mut World) -> Result) -> Status {
    call(&mut world()).err().unwrap_or(Status::Success)
}

/// For calls that answer through a pointer.
unsafe fn answer<T>(out: *mut T, call: impl FnOnce(&mut World) -> Result<T>) -> Status {
    status(|world| call(world).map(|value| out.write(value)))
}

fn require(condition: bool) -> Result {
    if condition { Ok(()) } else { Err(Status::InvalidValue) }
}
