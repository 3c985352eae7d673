//! Status codes, and the guard that turns every failure into one.

use std::ffi::{CStr, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use wavelane_blas::{Error, hal, kcache};

use crate::program::complain;

#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub enum Status {
    Success = 0,
    InvalidHandle = 1,
    NotImplemented = 2,
    InvalidPointer = 3,
    InvalidSize = 4,
    MemoryError = 5,
    InternalError = 6,
    SizeQueryMismatch = 8,
    SizeIncreased = 9,
    SizeUnchanged = 10,
    InvalidValue = 11,
    CheckNumericsFail = 13,
    ArchMismatch = 15,
}

/// Any status but success is an `Err`.
pub type Outcome<T = ()> = Result<T, Status>;

impl Status {
    pub fn unless(self, holds: bool) -> Outcome {
        if holds { Ok(()) } else { Err(self) }
    }
}

/// A status cannot name the cause, so that goes to standard error.
impl From<Error> for Status {
    fn from(error: Error) -> Self {
        use hal::Error::*;
        let status = match &error {
            Error::Numerics { .. } => return Self::CheckNumericsFail,
            Error::Shape { .. } => Self::InvalidSize,
            Error::Device(OutOfBounds { .. } | Overflow { .. } | OverlappingOutput { .. }) => {
                Self::InvalidSize
            }
            Error::Invalid { .. } | Error::Device(Setting { .. }) => Self::InvalidValue,
            Error::Device(OutOfMemory { .. } | WorkspaceTooSmall { .. }) => Self::MemoryError,
            Error::Kernel(kcache::Error::MissingKernel { .. }) => Self::ArchMismatch,
            _ => Self::InternalError,
        };
        complain(format_args!("{error}"));
        status
    }
}

impl From<hal::Error> for Status {
    fn from(error: hal::Error) -> Self {
        Error::from(error).into()
    }
}

/// No panic gets past this.
pub fn guarded(work: impl FnOnce() -> Outcome) -> Status {
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(Status::InternalError));
    outcome.err().unwrap_or(Status::Success)
}

/// Stores an answer where the caller has asked for it.
pub unsafe fn answer<T>(place: *mut T, value: T) -> Outcome {
    Status::InvalidPointer.unless(!place.is_null())?;
    place.write(value);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn rocblas_status_to_string(status: c_int) -> *const c_char {
    const NAMES: [&CStr; 16] = [
        c"rocblas_status_success",
        c"rocblas_status_invalid_handle",
        c"rocblas_status_not_implemented",
        c"rocblas_status_invalid_pointer",
        c"rocblas_status_invalid_size",
        c"rocblas_status_memory_error",
        c"rocblas_status_internal_error",
        c"rocblas_status_perf_degraded",
        c"rocblas_status_size_query_mismatch",
        c"rocblas_status_size_increased",
        c"rocblas_status_size_unchanged",
        c"rocblas_status_invalid_value",
        c"rocblas_status_continue",
        c"rocblas_status_check_numerics_fail",
        c"rocblas_status_excluded_from_build",
        c"rocblas_status_arch_mismatch",
    ];
    NAMES.get(status as usize).unwrap_or(&c"<undefined rocblas_status value>").as_ptr()
}
