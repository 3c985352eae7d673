use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint};

use super::{answer, status};
use crate::architecture::{
    Architecture, DEVICES, INSTALLED, Installation, MEMORY_BYTES, THREADS_PER_BLOCK, installation,
};
use crate::world::{Result, Status};

const TARGET_OFFSET_IN_PROPERTIES: usize = 1160;

thread_local!(pub static CURRENT_DEVICE: Cell<usize> = const { Cell::new(0) });

fn architecture(device: c_int) -> Result<&'static Architecture> {
    DEVICES.get(device as usize).ok_or(Status::InvalidDevice)
}

unsafe fn write_text(into: *mut u8, room: usize, text: &str) {
    let len = text.len().min(room - 1);
    into.copy_from(text.as_ptr(), len);
    into.add(len).write(0);
}

#[unsafe(no_mangle)]
extern "C" fn hipInit(_flags: c_uint) -> Status {
    if DEVICES.is_empty() { Status::NoDevice } else { Status::Success }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipRuntimeGetVersion(version: *mut c_int) -> Status {
    let (major, minor) = installation().version;
    answer(version, |_| Ok(major * 10_000_000 + minor * 100_000))
}

/// Chooses the devices, as `HIPSIM_DEVICES` does, and HIP's version. It must be the first call.
#[unsafe(no_mangle)]
unsafe extern "C" fn hipsim_install(devices: *const c_char, major: c_int, minor: c_int) -> bool {
    let devices = CStr::from_ptr(devices).to_string_lossy().into();
    INSTALLED.set(Installation { devices, version: (major, minor) }).is_ok()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorString(code: c_int) -> *const c_char {
    let known = [
        (Status::InvalidValue, c"invalid argument"),
        (Status::OutOfMemory, c"out of memory"),
        (Status::NoDevice, c"no device"),
        (Status::InvalidImage, c"invalid code object"),
        (Status::NotFound, c"named symbol not found"),
        (Status::LaunchOutOfResources, c"too many resources requested for launch"),
        (Status::LaunchFailure, c"a kernel failed"),
        (Status::StreamCaptureUnsupported, c"operation not permitted when stream is capturing"),
        (Status::StreamCaptureInvalidated, c"an earlier error during capture"),
    ];
    let text = known.iter().find(|(status, _)| *status as c_int == code);
    text.map_or(c"simulator error", |(_, text)| text).as_ptr()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipGetDeviceCount(count: *mut c_int) -> Status {
    answer(count, |_| Ok(DEVICES.len() as c_int))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipDeviceGet(device: *mut c_int, ordinal: c_int) -> Status {
    answer(device, |_| architecture(ordinal).map(|_| ordinal))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipGetDevice(device: *mut c_int) -> Status {
    device.write(CURRENT_DEVICE.get() as c_int);
    Status::Success
}

#[unsafe(no_mangle)]
extern "C" fn hipSetDevice(device: c_int) -> Status {
    status(|_| architecture(device).map(|_| CURRENT_DEVICE.set(device as usize)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipDeviceGetName(name: *mut u8, room: c_int, device: c_int) -> Status {
    status(|_| architecture(device).map(|_| write_text(name, room as usize, "Simulated GPU")))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipGetDevicePropertiesR0600(properties: *mut u8, device: c_int) -> Status {
    let target = properties.add(TARGET_OFFSET_IN_PROPERTIES);
    status(|_| architecture(device).map(|found| write_text(target, 256, &found.target)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipDeviceTotalMem(bytes: *mut usize, device: c_int) -> Status {
    answer(bytes, |_| architecture(device).map(|_| MEMORY_BYTES))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipDeviceGetAttribute(
    value: *mut c_int,
    attribute: c_int,
    device: c_int,
) -> Status {
    answer(value, |_| {
        let architecture = architecture(device)?;
        Ok(match attribute {
            4 => usize::from(architecture.is_integrated), // host pointers serve
            5 => 1_000_000,                               // core clock, in kHz
            16 => usize::from(architecture.is_integrated && installation().version >= (6, 2)),
            19 => 1 << 20, // L2 cache
            56 => THREADS_PER_BLOCK,
            57 => 2 * THREADS_PER_BLOCK, // threads in a compute unit
            59 => architecture.memory_bus_bits,
            60 => architecture.memory_clock_khz,
            63 => architecture.compute_units,
            71 | 72 => 1 << 16, // registers for a block and in a unit
            74 | 10002 => architecture.shared_bytes, // for a block and in a unit
            87 => architecture.wave_size,
            _ => return Err(Status::InvalidValue),
        } as c_int)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceSynchronize() -> Status {
    status(|world| {
        world.check_no_capture()?;
        let here = world.streams.iter().filter(|(_, stream)| stream.device == CURRENT_DEVICE.get());
        let running = Vec::from_iter(here.map(|(&handle, _)| handle));
        running
            .into_iter()
            .try_for_each(|stream| world.end_of(stream).and_then(|end| world.reach(end)))
    })
}
