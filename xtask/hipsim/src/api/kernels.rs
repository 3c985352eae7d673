//! Modules, launches and tensor maps.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::Arc;

use super::devices::CURRENT_DEVICE;
use super::{answer, require, status};
use crate::architecture::{DEVICES, THREADS_PER_BLOCK};
use crate::machine::{Kernel, Launch, TensorMap, Windows};
use crate::module::Module;
use crate::world::{Handle, Result, Status, Work, World, world};

#[unsafe(no_mangle)]
unsafe extern "C" fn hipModuleLoadData(module: *mut Handle, image: *const u8) -> Status {
    let loaded = Module::load(image);
    answer(module, |world| {
        let handle = world.new_handle();
        world.modules.insert(handle, loaded.ok_or(Status::InvalidImage)?);
        Ok(handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipModuleUnload(module: Handle) -> Status {
    status(|world| {
        world.kernels.retain(|_, kernel| kernel.module != module);
        require(world.modules.remove(&module).is_some())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipModuleGetFunction(
    function: *mut Handle,
    module: Handle,
    name: *const c_char,
) -> Status {
    answer(function, |world| {
        let (name, device) = (CStr::from_ptr(name).to_string_lossy(), CURRENT_DEVICE.get());
        let entry = world.modules.get(&module).ok_or(Status::InvalidHandle)?.entry(&name);
        let (entry, handle) = (entry.ok_or(Status::NotFound)?, world.new_handle());
        world.kernels.insert(handle, Kernel { name: name.into(), module, device, entry });
        Ok(handle)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipModuleLaunchKernel(
    function: Handle,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    shared_bytes: c_uint,
    stream: Handle,
    arguments: *const *const c_void,
    _extra: *const c_void,
) -> Status {
    status(|world| {
        let shape = [[grid_x, grid_y, grid_z], [block_x, block_y, block_z]];
        let work = launch(world, function, shape, shared_bytes, arguments)?;
        require(world.stream(stream)?.device == world.kernels[&function].device)?;
        world.enqueue(stream, work)
    })
}

pub(super) unsafe fn launch(
    world: &mut World,
    function: Handle,
    [grid, block]: [[c_uint; 3]; 2],
    shared_bytes: c_uint,
    arguments: *const *const c_void,
) -> Result<Work> {
    world.failing_launch.tick(Status::LaunchOutOfResources)?;
    let kernel = world.kernels.get(&function).ok_or(Status::InvalidHandle)?.clone();
    let threads = block.iter().fold(1usize, |count, &extent| count.saturating_mul(extent as usize));
    require((1..=THREADS_PER_BLOCK).contains(&threads) && !grid.contains(&0))?;
    require(grid[0].checked_mul(block[0]).is_some() && grid[1].max(grid[2]) < 1 << 16)?;
    require(shared_bytes as usize <= DEVICES[kernel.device].shared_bytes)?;
    Ok(Work::Launch(Arc::new(Launch::new(kernel, grid, block, shared_bytes as usize, arguments))))
}

/// Lets `after` launches succeed, and refuses the next.
#[unsafe(no_mangle)]
extern "C" fn hipsim_fail_launch(after: usize) {
    world().failing_launch.0 = Some(after);
}

/// What both kinds of map start with. Only floats in 128-byte swizzled lines are modelled.
unsafe fn array(
    data_type: c_int,
    rank: u32,
    address: usize,
    extents: *const u64,
    strides: *const u64,
    swizzle: c_int,
) -> Result<TensorMap> {
    let size = match data_type {
        0 => 1,
        6 | 9 => 2,
        7 => 4,
        8 => 8,
        _ => return Err(Status::InvalidValue),
    };
    require(swizzle == 3 && (1..=5).contains(&rank))?;
    require(address.is_multiple_of(16))?;
    let mut map = TensorMap {
        address,
        extents: [1; 5],
        strides: [size, 0, 0, 0, 0],
        tile: [1; 5],
        windows: None,
    };
    for axis in 0..rank as usize {
        map.extents[axis] = extents.add(axis).read() as i64;
        require((1..=1 << 32).contains(&map.extents[axis]))?;
        if axis > 0 {
            map.strides[axis] = strides.add(axis - 1).read() as i64;
            require(map.strides[axis] % 16 == 0 && (0..1 << 40).contains(&map.strides[axis]))?;
        }
    }
    Ok(map)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuTensorMapEncodeTiled(
    out: *mut TensorMap,
    data_type: c_int,
    rank: u32,
    address: usize,
    extents: *const u64,
    strides: *const u64,
    tile: *const u32,
    _steps: *const u32,
    _interleave: c_int,
    swizzle: c_int,
) -> Status {
    answer(out, |_| {
        let mut map = array(data_type, rank, address, extents, strides, swizzle)?;
        for axis in 0..rank as usize {
            map.tile[axis] = tile.add(axis).read();
        }
        require(i64::from(map.tile[0]) * map.strides[0] == 128)?;
        require(map.tile.iter().all(|extent| (1..=256).contains(extent)))?;
        Ok(map)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuTensorMapEncodeIm2col(
    out: *mut TensorMap,
    data_type: c_int,
    rank: u32,
    address: usize,
    extents: *const u64,
    strides: *const u64,
    lower: *const i32,
    upper: *const i32,
    channels: u32,
    count: u32,
    steps: *const u32,
    _interleave: c_int,
    swizzle: c_int,
) -> Status {
    answer(out, |_| {
        let map = array(data_type, rank, address, extents, strides, swizzle)?;
        require((4..=5).contains(&rank) && (1..=1024).contains(&count))?;
        require(i64::from(channels) * map.strides[0] == 128)?;
        let mut windows =
            Windows { axes: rank as u8 - 2, lower: [0; 3], upper: [0; 3], step: [1; 3] };
        let reach = Windows::taps(windows.axes) / 2;
        for axis in 0..usize::from(windows.axes) {
            let (corners @ [lower, upper], step) =
                ([lower, upper].map(|it| it.add(axis).read()), steps.add(axis + 1).read());
            require(
                (1..=8).contains(&step) && corners.iter().all(|it| (-reach..reach).contains(it)),
            )?;
            require(map.extents[axis + 1] + i64::from(upper - lower) > 0)?;
            (windows.lower[axis], windows.upper[axis]) = (lower as i8, upper as i8);
            windows.step[axis] = step as u8;
        }
        Ok(TensorMap { tile: [channels, count, 1, 1, 1], windows: Some(windows), ..map })
    })
}
