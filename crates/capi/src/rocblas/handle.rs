//! The handle: its device, stream and workspace.

use std::cell::Cell;
use std::ffi::{c_int, c_void};

use parking_lot::{Mutex, MutexGuard};
use wavelane_blas::hal::{DeviceId, DevicePtr, DeviceRequest, ForeignMemory, RawStream};
use wavelane_blas::kcache::Cache;
use wavelane_blas::{Blas, Buffer, Device, Options, Stream, Workspace};

use super::modes::Modes;
use super::status::{Outcome, Status, answer, guarded};
use crate::program;

pub type Handle = *const Mutex<State>;

const NULL_HANDLE: &str = "the handle is null";

thread_local!(static NEXT_WORKSPACE_SIZE: Cell<usize> = const { Cell::new(0) });

pub struct State {
    pub blas: Blas,
    pub memory: ForeignMemory,
    pub modes: Modes,
    /// What calls go to between the start and the end of a size query.
    pub query: Option<Blas>,
    pub stream: *mut c_void,
    /// For the routines that work on the host's numbers in the host's pointer mode.
    on_host: Option<Blas>,
    /// The caller's memory, while it is the workspace.
    lent: Option<(*mut c_void, usize)>,
    /// Earlier workspaces that the program's graphs may still use.
    captured: Vec<Blas>,
}

impl State {
    pub fn on_host(&mut self) -> Outcome<&Blas> {
        let blas = match self.on_host.take() {
            Some(blas) => blas,
            None => {
                let options = Options::new().cache(Cache::builder().build());
                Blas::lenient(&Device::cpu().stream()?, options)?
            }
        };
        Ok(self.on_host.insert(blas))
    }

    fn replace_workspace(
        &mut self,
        lent: Option<(*mut c_void, usize)>,
        replace: impl FnOnce(&mut Blas) -> Outcome,
    ) -> Outcome {
        let is_needed = self.lent.is_none() && self.blas.workspace().is_captured();
        let kept = is_needed.then(|| self.blas.clone());
        replace(&mut self.blas)?;
        self.captured.extend(kept);
        self.lent = lent;
        Ok(())
    }

    fn set_workspace_size(&mut self, bytes: usize) -> Outcome {
        if bytes == 0 && self.blas.workspace().limit().is_none() {
            return Ok(());
        }
        self.replace_workspace(None, |blas| Ok(blas.set_workspace_size(bytes)?))
    }
}

/// What `WAVELANE_DEVICE` names, else the thread's current device, as the runtime that the program
/// links has it, else the best.
pub fn current_device() -> Outcome<Device> {
    program::show_warnings();
    let ask = |function, id: fn(u32) -> DeviceId| {
        type GetDevice = unsafe extern "C" fn(*mut c_int) -> c_int;
        let (found, mut ordinal) = (program::symbol(function)?, 0);
        // SAFETY: both functions have this signature.
        let status = unsafe { std::mem::transmute::<*mut c_void, GetDevice>(found)(&mut ordinal) };
        (status == 0).then(|| id(ordinal as u32))
    };
    Ok(match DeviceRequest::from_env()? {
        DeviceRequest::Auto => ask("hipGetDevice", DeviceId::Hip)
            .or_else(|| ask("cuCtxGetDevice", DeviceId::Cuda))
            .map_or_else(Device::best, Device::open),
        named => Device::open(named),
    }?)
}

/// The CPU has no streams, and finishes each call before it returns.
pub unsafe fn borrow_stream(device: &Device, raw: *mut c_void) -> Outcome<Stream> {
    Ok(if device.is_cpu() {
        device.stream()
    } else {
        Stream::from_raw(device, RawStream::from_ptr(raw))
    }?)
}

pub unsafe fn lock<'a>(handle: Handle) -> Outcome<MutexGuard<'a, State>> {
    handle.as_ref().map(Mutex::lock).ok_or_else(|| Status::InvalidHandle.because(NULL_HANDLE))
}

pub unsafe fn with_state(handle: Handle, work: impl FnOnce(&mut State) -> Outcome) -> Status {
    guarded(|| work(&mut *lock(handle)?))
}

unsafe fn holds(handle: Handle, test: fn(&State) -> bool) -> bool {
    handle.as_ref().is_some_and(|state| test(&state.lock()))
}

/// Opens the device, which is all that a first call has to wait for besides its own kernel.
#[unsafe(no_mangle)]
extern "C" fn rocblas_initialize() {
    guarded(|| current_device().map(drop));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocblas_create_handle(handle: *mut Handle) -> Status {
    guarded(|| {
        Status::InvalidHandle
            .unless(!handle.is_null(), "the pointer for the new handle is null")?;
        let (device, stream) = (current_device()?, std::ptr::null_mut());
        let mut state = State {
            blas: Blas::new(&borrow_stream(&device, stream)?)?,
            memory: ForeignMemory::on(&device),
            modes: Modes::default(),
            query: None,
            stream,
            on_host: None,
            lent: None,
            captured: Vec::new(),
        };
        if let size @ 1.. = NEXT_WORKSPACE_SIZE.take() {
            state.set_workspace_size(size)?;
        }
        answer(handle, Box::into_raw(Box::new(Mutex::new(state))))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocblas_destroy_handle(handle: Handle) -> Status {
    guarded(|| {
        Status::InvalidHandle
            .unless(!handle.is_null(), NULL_HANDLE)
            .map(|()| drop(Box::from_raw(handle.cast_mut())))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocblas_set_stream(handle: Handle, stream: *mut c_void) -> Status {
    with_state(handle, |state| {
        if stream != state.stream {
            state.blas.set_stream(&borrow_stream(state.blas.stream().device(), stream)?)?;
            state.stream = stream;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocblas_get_stream(handle: Handle, stream: *mut *mut c_void) -> Status {
    with_state(handle, |state| answer(stream, state.stream))
}

/// Fixes the workspace of the next handle that this thread makes.
#[unsafe(no_mangle)]
extern "C" fn rocblas_device_malloc_set_default_memory_size(size: usize) {
    NEXT_WORKSPACE_SIZE.set(size);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocblas_get_device_memory_size(handle: Handle, size: *mut usize) -> Status {
    with_state(handle, |state| answer(size, state.blas.workspace().size()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocblas_set_device_memory_size(handle: Handle, size: usize) -> Status {
    with_state(handle, |state| state.set_workspace_size(size))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocblas_set_workspace(
    handle: Handle,
    address: *mut c_void,
    size: usize,
) -> Status {
    with_state(handle, |state| {
        if address.is_null() || size == 0 {
            return state.set_workspace_size(0);
        }
        // Some programs lend the same memory before each call, and replacing it would wait.
        if state.lent == Some((address, size)) {
            return Ok(());
        }
        // Kernels need their scratch aligned, and the caller's may not be.
        let skipped = address.cast::<u8>().align_offset(16).min(size);
        let start = DevicePtr::from_ptr(address.byte_add(skipped));
        let buffer = Buffer::from_raw(state.blas.stream().device(), start, size - skipped);
        state.replace_workspace(Some((address, size)), |blas| {
            blas.set_workspace(Workspace::from_buffer(buffer));
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocblas_is_managing_device_memory(handle: Handle) -> bool {
    holds(handle, |state| state.blas.workspace().limit().is_none())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocblas_is_user_managing_device_memory(handle: Handle) -> bool {
    holds(handle, |state| state.blas.workspace().limit().is_some())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocblas_is_device_memory_size_query(handle: Handle) -> bool {
    holds(handle, |state| state.query.is_some())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocblas_start_device_memory_size_query(handle: Handle) -> Status {
    with_state(handle, |state| {
        Status::SizeQueryMismatch
            .unless(state.query.is_none(), "a size query has begun already")?;
        state.query = Some(state.blas.size_query());
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocblas_stop_device_memory_size_query(
    handle: Handle,
    size: *mut usize,
) -> Status {
    with_state(handle, |state| {
        let peak = state.query.as_ref().and_then(Blas::workspace_wanted);
        let unbegun = || Status::SizeQueryMismatch.because("no size query has begun");
        answer(size, peak.ok_or_else(unbegun)?)?;
        state.query = None;
        Ok(())
    })
}
