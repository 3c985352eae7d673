//! The handle's modes, and the events that time its calls.

use std::ffi::{c_int, c_void};

use wavelane_blas::Policy;
use wavelane_blas::hal::DeviceId;
use wavelane_blas::kcache::select::Determinism;

use super::handle::{Handle, with_state};
use super::status::{Outcome, Status, answer};
use crate::program;

type RecordEvent = unsafe extern "C" fn(event: *mut c_void, stream: *mut c_void) -> c_int;

#[derive(Clone, Copy, Default)]
pub struct Modes {
    pub has_device_pointers: bool,
    allows_atomics: bool,
    /// Full precision serves a program that would accept less.
    allows_xf32: bool,
    /// Every metric gets the fastest kernel.
    performance_metric: c_int,
    /// The runtime's function, and the events for a call's start and its end.
    events: Option<(RecordEvent, [*mut c_void; 2])>,
}

impl Modes {
    /// Does a routine's work between the program's events.
    pub unsafe fn timed(self, stream: *mut c_void, work: impl FnOnce() -> Outcome) -> Outcome {
        let Some((record, [start, stop])) = self.events else { return work() };
        let mark = |event: *mut c_void| {
            let code = if event.is_null() { 0 } else { record(event, stream) };
            Status::InvalidValue
                .unless(code == 0, format_args!("recording an event gave code {code}"))
        };
        mark(start).and_then(|()| work()).and_then(|()| mark(stop))
    }
}

fn at_most(last: c_int, mode: c_int, kind: &str) -> Outcome<c_int> {
    let is_known = (0..=last).contains(&mode);
    Status::InvalidValue.unless(is_known, format_args!("{mode} is no {kind}")).map(|()| mode)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocblas_set_pointer_mode(handle: Handle, mode: c_int) -> Status {
    with_state(handle, |state| {
        at_most(1, mode, "pointer mode").map(|mode| state.modes.has_device_pointers = mode == 1)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocblas_get_pointer_mode(handle: Handle, mode: *mut c_int) -> Status {
    with_state(handle, |state| answer(mode, state.modes.has_device_pointers.into()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocblas_set_atomics_mode(handle: Handle, mode: c_int) -> Status {
    with_state(handle, |state| {
        let allows = at_most(1, mode, "atomics mode")? == 1;
        let determinism = if allows { Determinism::Unordered } else { Determinism::Repeatable };
        state.blas = state.blas.with_policy(Policy::new().determinism(determinism));
        state.modes.allows_atomics = allows;
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocblas_get_atomics_mode(handle: Handle, mode: *mut c_int) -> Status {
    with_state(handle, |state| answer(mode, state.modes.allows_atomics.into()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocblas_set_math_mode(handle: Handle, mode: c_int) -> Status {
    with_state(handle, |state| {
        at_most(1, mode, "math mode").map(|mode| state.modes.allows_xf32 = mode == 1)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocblas_get_math_mode(handle: Handle, mode: *mut c_int) -> Status {
    with_state(handle, |state| answer(mode, state.modes.allows_xf32.into()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocblas_set_performance_metric(handle: Handle, metric: c_int) -> Status {
    with_state(handle, |state| {
        at_most(2, metric, "performance metric").map(|it| state.modes.performance_metric = it)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocblas_get_performance_metric(handle: Handle, metric: *mut c_int) -> Status {
    with_state(handle, |state| answer(metric, state.modes.performance_metric))
}

/// The events are of the runtime that the program links. The CPU has none.
#[unsafe(no_mangle)]
unsafe extern "C" fn rocblas_set_start_stop_events(
    handle: Handle,
    start: *mut c_void,
    stop: *mut c_void,
) -> Status {
    with_state(handle, |state| {
        state.modes.events = None;
        let name = match state.blas.stream().device().id() {
            _ if start.is_null() && stop.is_null() => return Ok(()),
            DeviceId::Hip(_) => "hipEventRecord",
            DeviceId::Cuda(_) => "cuEventRecord",
            _ => return Ok(()),
        };
        let missing = || Status::InternalError.because(format_args!("the program links no {name}"));
        let record = program::symbol(name).ok_or_else(missing)?;
        let record = std::mem::transmute::<*mut c_void, RecordEvent>(record);
        state.modes.events = Some((record, [start, stop]));
        Ok(())
    })
}
