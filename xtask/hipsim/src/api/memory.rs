use std::ffi::{c_int, c_uint};

use super::devices::CURRENT_DEVICE;
use super::{answer, require, status};
use crate::architecture::MEMORY_BYTES;
use crate::guarded::Guarded;
use crate::world::{Allocation, Handle, Result, Status, Work, World, world};

fn allocate(world: &mut World, device: Option<usize>, bytes: usize) -> Result<usize> {
    world.check_alive(CURRENT_DEVICE.get())?;
    world.check_capture_modes()?;
    world.failing_allocation.tick(Status::OutOfMemory)?;
    if let Some(left) = &mut world.allocations_left {
        *left = left.checked_sub(1).ok_or(Status::OutOfMemory)?;
    }
    let room = MEMORY_BYTES - device.map_or(0, |device| world.bytes_in_use(device));
    let memory =
        (bytes <= room).then(|| Guarded::new(bytes)).flatten().ok_or(Status::OutOfMemory)?;
    let address = memory.start() as usize;
    world.allocations.insert(address, Allocation { device, memory });
    Ok(address)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipMalloc(address: *mut usize, bytes: usize) -> Status {
    answer(address, |world| allocate(world, Some(CURRENT_DEVICE.get()), bytes))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipHostMalloc(address: *mut usize, bytes: usize, _flags: c_uint) -> Status {
    answer(address, |world| allocate(world, None, bytes))
}

fn free(address: usize) -> Status {
    status(|world| {
        world.check_capture_modes()?;
        require(world.allocations.remove(&address).is_some())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipFree(address: usize) -> Status {
    free(address)
}

#[unsafe(no_mangle)]
extern "C" fn hipHostFree(address: usize) -> Status {
    free(address)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipMemGetInfo(free: *mut usize, total: *mut usize) -> Status {
    total.write(MEMORY_BYTES);
    answer(free, |world| Ok(MEMORY_BYTES - world.bytes_in_use(CURRENT_DEVICE.get())))
}

fn copy(into: usize, from: usize, bytes: usize, stream: Handle) -> Status {
    status(|world| world.enqueue(stream, Work::Copy { from, into, bytes }))
}

#[unsafe(no_mangle)]
extern "C" fn hipMemcpyHtoDAsync(into: usize, from: usize, bytes: usize, stream: Handle) -> Status {
    copy(into, from, bytes, stream)
}

#[unsafe(no_mangle)]
extern "C" fn hipMemcpyDtoHAsync(into: usize, from: usize, bytes: usize, stream: Handle) -> Status {
    copy(into, from, bytes, stream)
}

#[unsafe(no_mangle)]
extern "C" fn hipMemcpyDtoDAsync(into: usize, from: usize, bytes: usize, stream: Handle) -> Status {
    copy(into, from, bytes, stream)
}

#[unsafe(no_mangle)]
extern "C" fn hipMemcpy2DAsync(
    into: usize,
    into_pitch: usize,
    from: usize,
    from_pitch: usize,
    bytes: usize,
    runs: usize,
    _kind: c_int,
    stream: Handle,
) -> Status {
    status(|world| {
        require(bytes <= into_pitch.min(from_pitch))?;
        (0..runs).try_for_each(|run| {
            let (from, into) = (from + run * from_pitch, into + run * into_pitch);
            world.enqueue(stream, Work::Copy { from, into, bytes })
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipMemcpy(into: usize, from: usize, bytes: usize, _kind: c_int) -> Status {
    status(|world| {
        world.check_no_capture()?;
        world.enqueue(0, Work::Copy { from, into, bytes })?;
        world.end_of(0).and_then(|end| world.reach(end))
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipMemsetD8Async(into: usize, value: u8, bytes: usize, stream: Handle) -> Status {
    status(|world| world.enqueue(stream, Work::Fill { into, value, bytes }))
}

/// Lets `after` allocations succeed, and fails the next.
#[unsafe(no_mangle)]
extern "C" fn hipsim_fail_allocation(after: usize) {
    world().failing_allocation.0 = Some(after);
}

/// Lets `after` allocations succeed, and fails all later ones.
#[unsafe(no_mangle)]
extern "C" fn hipsim_exhaust_memory(after: usize) {
    world().allocations_left = Some(after);
}

#[unsafe(no_mangle)]
extern "C" fn hipsim_live_allocations() -> usize {
    world().allocations.len()
}
