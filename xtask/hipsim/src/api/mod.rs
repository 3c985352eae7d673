//! The exported C functions. Each has the safety contract of its namesake in HIP.
#![allow(non_snake_case, unsafe_op_in_unsafe_fn, clippy::undocumented_unsafe_blocks)]

mod devices;
mod graphs;
mod kernels;
mod memory;
mod rtc;
mod streams;

use std::cell::Cell;

use crate::world::{Result, Status, World, world};

thread_local!(static LAST_ERROR: Cell<Status> = const { Cell::new(Status::Success) });

fn status(call: impl FnOnce(&mut World) -> Result) -> Status {
    let Err(failure) = call(&mut world()) else { return Status::Success };
    if failure != Status::NotReady {
        LAST_ERROR.set(failure);
    }
    failure
}

/// As from ROCm 7, an error stays until it is asked for, whatever succeeds in between.
#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> Status {
    LAST_ERROR.replace(Status::Success)
}

/// For calls that answer through a pointer.
unsafe fn answer<T>(out: *mut T, call: impl FnOnce(&mut World) -> Result<T>) -> Status {
    status(|world| call(world).map(|value| out.write(value)))
}

fn require(condition: bool) -> Result {
    if condition { Ok(()) } else { Err(Status::InvalidValue) }
}
