//! The driver's entry points and constants. HIP's are the same from ROCm 6.0 to 7.14.

use std::ffi::{c_char, c_int, c_uint, c_void};

use super::Flavour;
use crate::{DevicePtr, TensorMap};

/// A plain integer, because drivers add codes and an unknown enum value is undefined behaviour.
pub(crate) type Status = c_int;

pub(crate) const SUCCESS: Status = 0;
pub(crate) const OUT_OF_MEMORY: Status = 2;
pub(crate) const NOT_READY: Status = 600;
pub(crate) const NOT_SUPPORTED: Status = 801;

/// The capture mode that forbids only what cannot work, such as waiting for captured work.
pub(crate) const RELAXED_CAPTURE: c_int = 2;

/// Whether a context that returned this status will never work again.
pub(crate) fn is_fatal(status: Status) -> bool {
    matches!(status, 214 | 700 | 702 | 709 | 710 | 714..=719)
}

/// An opaque driver object.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Handle(usize);

/// A `hipStream_t` or `CUstream`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct RawStream(usize);

impl RawStream {
    /// Wraps a driver's stream.
    pub fn from_ptr(stream: *mut c_void) -> Self {
        Self(stream as usize)
    }

    /// The driver's stream.
    pub fn as_ptr(self) -> *mut c_void {
        self.0 as *mut c_void
    }
}

/// `CUlaunchConfig`.
#[repr(C)]
pub(crate) struct LaunchConfig {
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub stream: RawStream,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: c_uint,
}

/// `CUlaunchAttribute`.
#[repr(C)]
pub(crate) struct LaunchAttribute {
    id: c_int,
    value: [u64; 8],
}

impl LaunchAttribute {
    /// Programmatic stream serialisation.
    pub const EARLY_START: Self = Self { id: 6, value: [1, 0, 0, 0, 0, 0, 0, 0] };
}

/// `hipKernelNodeParams`.
#[repr(C)]
pub(crate) struct KernelNode {
    pub block: [c_uint; 3],
    pub extra: *mut *const c_void,
    pub function: Handle,
    pub grid: [c_uint; 3],
    pub arguments: *mut *const c_void,
    pub shared_bytes: c_uint,
}

/// `hipMemsetParams`.
#[repr(C)]
pub(crate) struct FillNode {
    target: DevicePtr,
    element_size: c_uint,
    height: usize,
    pitch: usize,
    value: c_uint,
    width: usize,
}

impl FillNode {
    pub fn zeros(target: DevicePtr, bytes: usize) -> Self {
        Self { target, element_size: 1, height: 1, pitch: 0, value: 0, width: bytes }
    }
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
pub(crate) struct PitchedCopy {
    pub from: CopySide,
    pub into: CopySide,
    pub bytes: usize,
    pub runs: usize,
}

#[repr(C)]
pub(crate) struct CopySide {
    corner: [usize; 2],
    memory_type: c_uint,
    host: DevicePtr,
    device: DevicePtr,
    array: Handle,
    pitch: usize,
}

impl CopySide {
    /// The driver reads whichever address the type names.
    pub fn new((address, pitch): (DevicePtr, usize), is_on_host: bool) -> Self {
        let (memory_type, array) = (if is_on_host { 1 } else { 2 }, Handle::default());
        Self { corner: [0; 2], memory_type, host: address, device: address, array, pitch }
    }
}

/// Finds a function's address by its name.
pub(crate) type Resolver<'a> = &'a dyn Fn(&str) -> Option<*const c_void>;

/// # Safety
/// `F` is the function pointer type of the symbol `name`.
pub(super) unsafe fn entry<F>(resolve: Resolver<'_>, name: &str) -> Option<F> {
    // SAFETY: the caller names the type, and function pointers are as wide as data pointers.
    resolve(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
}

macro_rules! table {
    (
        both { $($field:ident($($arg:ty),*) = $hip:ident | $cuda:ident;)* }
        hip { $($hip_field:ident($($hip_arg:ty),*) -> $hip_result:ty = $hip_only:ident;)* }
        optional { $($extra:ident($($extra_arg:ty),*) = $extra_name:ident;)* }
    ) => {
        #[allow(clippy::type_complexity, reason = "these are the drivers' signatures")]
        pub(crate) struct Table {
            $(pub $field: unsafe extern "C" fn($($arg),*) -> Status,)*
            $(pub $hip_field: Option<unsafe extern "C" fn($($hip_arg),*) -> $hip_result>,)*
            $(pub $extra: Option<unsafe extern "C" fn($($extra_arg),*) -> Status>,)*
        }

        impl Table {
            /// Fills the table, or names the first entry point that is missing.
            ///
            /// # Safety
            /// `resolve` looks in a library of this flavour, which stays loaded.
            pub unsafe fn fill(flavour: Flavour, resolve: Resolver<'_>) -> Result<Self, &'static str> {
                // SAFETY: the signatures below are those of the drivers' headers.
                unsafe {
                    Ok(Self {
                        $($field: {
                            let name = flavour.pick(stringify!($hip), stringify!($cuda));
                            entry(resolve, name).ok_or(name)?
                        },)*
                        $($hip_field: entry(resolve, stringify!($hip_only)),)*
                        $($extra: entry(resolve, stringify!($extra_name)),)*
                    })
                }
            }

            /// A table whose calls succeed and do nothing. It lacks those that only HIP has.
            pub fn inert() -> Self {
                Self {
                    $($field: {
                        extern "C" fn nothing($(_: $arg),*) -> Status { SUCCESS }
                        nothing
                    },)*
                    $($hip_field: None,)*
                    $($extra: {
                        extern "C" fn nothing($(_: $extra_arg),*) -> Status { SUCCESS }
                        Some(nothing)
                    },)*
                }
            }
        }

        /// Resolves names among the functions that the linker bound.
        #[cfg(feature = "hip-link")]
        pub(crate) fn linked(name: &str) -> Option<*const c_void> {
            match name {
                $(stringify!($hip) => Some(hip_runtime_sys::$hip as *const c_void),)*
                $(stringify!($hip_only) => Some(hip_runtime_sys::$hip_only as *const c_void),)*
                _ => None,
            }
        }
    };
}

table! {
    both {
        init(c_uint) = hipInit | cuInit;
        version(*mut c_int) = hipRuntimeGetVersion | cuDriverGetVersion;
        device_count(*mut c_int) = hipGetDeviceCount | cuDeviceGetCount;
        device_get(*mut c_int, c_int) = hipDeviceGet | cuDeviceGet;
        device_name(*mut c_char, c_int, c_int) = hipDeviceGetName | cuDeviceGetName;
        device_attribute(*mut c_int, c_int, c_int) = hipDeviceGetAttribute | cuDeviceGetAttribute;
        device_memory(*mut usize, c_int) = hipDeviceTotalMem | cuDeviceTotalMem_v2;
        device_synchronize() = hipDeviceSynchronize | cuCtxSynchronize;

        memory_info(*mut usize, *mut usize) = hipMemGetInfo | cuMemGetInfo_v2;
        allocate(*mut DevicePtr, usize) = hipMalloc | cuMemAlloc_v2;
        free(DevicePtr) = hipFree | cuMemFree_v2;
        allocate_pinned(*mut DevicePtr, usize, c_uint) = hipHostMalloc | cuMemHostAlloc;
        free_pinned(DevicePtr) = hipHostFree | cuMemFreeHost;
        copy_to_device(DevicePtr, DevicePtr, usize, RawStream)
            = hipMemcpyHtoDAsync | cuMemcpyHtoDAsync_v2;
        copy_to_host(DevicePtr, DevicePtr, usize, RawStream)
            = hipMemcpyDtoHAsync | cuMemcpyDtoHAsync_v2;
        copy_on_device(DevicePtr, DevicePtr, usize, RawStream)
            = hipMemcpyDtoDAsync | cuMemcpyDtoDAsync_v2;
        fill(DevicePtr, u8, usize, RawStream) = hipMemsetD8Async | cuMemsetD8Async;

        stream_create(*mut RawStream, c_uint) = hipStreamCreateWithFlags | cuStreamCreate;
        stream_destroy(RawStream) = hipStreamDestroy | cuStreamDestroy_v2;
        stream_synchronize(RawStream) = hipStreamSynchronize | cuStreamSynchronize;
        stream_wait(RawStream, Handle, c_uint) = hipStreamWaitEvent | cuStreamWaitEvent;

        event_create(*mut Handle, c_uint) = hipEventCreateWithFlags | cuEventCreate;
        event_destroy(Handle) = hipEventDestroy | cuEventDestroy_v2;
        event_record(Handle, RawStream) = hipEventRecord | cuEventRecord;
        event_query(Handle) = hipEventQuery | cuEventQuery;
        event_synchronize(Handle) = hipEventSynchronize | cuEventSynchronize;
        event_elapsed(*mut f32, Handle, Handle) = hipEventElapsedTime | cuEventElapsedTime;

        module_load(*mut Handle, *const c_void) = hipModuleLoadData | cuModuleLoadData;
        module_unload(Handle) = hipModuleUnload | cuModuleUnload;
        module_function(*mut Handle, Handle, *const c_char)
            = hipModuleGetFunction | cuModuleGetFunction;
        launch(
            Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, RawStream,
            *mut *const c_void, *mut *const c_void
        ) = hipModuleLaunchKernel | cuLaunchKernel;

        begin_capture(RawStream, c_int) = hipStreamBeginCapture | cuStreamBeginCapture_v2;
        capture_status(RawStream, *mut c_int) = hipStreamIsCapturing | cuStreamIsCapturing;
        exchange_capture_mode(*mut c_int)
            = hipThreadExchangeStreamCaptureMode | cuThreadExchangeStreamCaptureMode;
        end_capture(RawStream, *mut Handle) = hipStreamEndCapture | cuStreamEndCapture;
        graph_destroy(Handle) = hipGraphDestroy | cuGraphDestroy;
        graph_instantiate(*mut Handle, Handle, u64)
            = hipGraphInstantiateWithFlags | cuGraphInstantiateWithFlags;
        graph_launch(Handle, RawStream) = hipGraphLaunch | cuGraphLaunch;
        graph_release(Handle) = hipGraphExecDestroy | cuGraphExecDestroy;
    }
    hip {
        current_device(*mut c_int) -> Status = hipGetDevice;
        set_device(c_int) -> Status = hipSetDevice;
        hip_error_text(Status) -> *const c_char = hipGetErrorString;
        take_last_error() -> Status = hipGetLastError;
        hip_copy_pitched(DevicePtr, usize, DevicePtr, usize, usize, usize, c_int, RawStream)
            -> Status = hipMemcpy2DAsync;
        graph_create(*mut Handle, c_uint) -> Status = hipGraphCreate;
        add_kernel_node(*mut Handle, Handle, *const Handle, usize, *const KernelNode)
            -> Status = hipGraphAddKernelNode;
        add_fill_node(*mut Handle, Handle, *const Handle, usize, *const FillNode)
            -> Status = hipGraphAddMemsetNode;
        add_copy_node(*mut Handle, Handle, *const Handle, usize, DevicePtr, DevicePtr, usize, c_int)
            -> Status = hipGraphAddMemcpyNode1D;
        properties_before_rocm6(*mut c_void, c_int) -> Status = hipGetDeviceProperties;
    }
    optional {
        properties(*mut c_void, c_int) = hipGetDevicePropertiesR0600;
        cuda_error_text(Status, *mut *const c_char) = cuGetErrorString;
        cuda_copy_pitched(*const PitchedCopy, RawStream) = cuMemcpy2DAsync_v2;
        retain_primary_context(*mut Handle, c_int) = cuDevicePrimaryCtxRetain;
        current_context(*mut Handle) = cuCtxGetCurrent;
        set_context(Handle) = cuCtxSetCurrent;
        function_attribute(*mut c_int, c_int, Handle) = cuFuncGetAttribute;
        set_function_attribute(Handle, c_int, c_int) = cuFuncSetAttribute;
        launch_with_attributes(*const LaunchConfig, Handle, *mut *const c_void, *mut *const c_void)
            = cuLaunchKernelEx;
        encode_tiled(
            *mut TensorMap, c_int, u32, DevicePtr, *const u64, *const u64, *const u32, *const u32,
            c_int, c_int, c_int, c_int
        ) = cuTensorMapEncodeTiled;
        encode_im2col(
            *mut TensorMap, c_int, u32, DevicePtr, *const u64, *const u64, *const c_int,
            *const c_int, u32, u32, *const u32, c_int, c_int, c_int, c_int
        ) = cuTensorMapEncodeIm2col;
    }
}
