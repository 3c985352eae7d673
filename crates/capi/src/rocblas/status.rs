//! Status codes, and the guard that turns every failure into one.

use std::ffi::{CStr, c_char, c_int};
use std::fmt::Display;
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

/// Any status but success. A status cannot name its cause, so that goes to standard error.
pub struct Failure {
    status: Status,
    cause: Option<String>,
}

pub type Outcome<T = ()> = Result<T, Failure>;

impl Status {
    #[cold]
    pub fn because(self, cause: impl Display) -> Failure {
        Failure { status: self, cause: Some(cause.to_string()) }
    }

    pub fn unless(self, holds: bool, cause: impl Display) -> Outcome {
        if holds { Ok(()) } else { Err(self.because(cause)) }
    }

    /// For an answer that is no fault, or a fault that has been reported.
    pub fn quietly(self) -> Failure {
        Failure { status: self, cause: None }
    }
}

impl Failure {
    pub fn of(self, function: impl Display) -> Self {
        Self { cause: self.cause.map(|cause| format!("{function}: {cause}")), ..self }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        use hal::Error::*;
        let status = match &error {
            Error::Numerics { .. } => return Status::CheckNumericsFail.quietly(),
            Error::Shape { .. } => Status::InvalidSize,
            Error::Device(OutOfBounds { .. } | Overflow { .. } | OverlappingOutput { .. }) => {
                Status::InvalidSize
            }
            Error::Invalid { .. } | Error::Device(Setting { .. }) => Status::InvalidValue,
            Error::Device(OutOfMemory { .. } | WorkspaceTooSmall { .. }) => Status::MemoryError,
            Error::Kernel(kcache::Error::MissingKernel { .. }) => Status::ArchMismatch,
            _ => Status::InternalError,
        };
        status.because(error)
    }
}

impl From<hal::Error> for Failure {
    fn from(error: hal::Error) -> Self {
        Error::from(error).into()
    }
}

/// No panic gets past this. Its message has been printed by then.
pub fn guarded(work: impl FnOnce() -> Outcome) -> Status {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => Status::Success,
        Ok(Err(Failure { status, cause })) => {
            cause.inspect(|cause| complain(format_args!("{cause}")));
            status
        }
        Err(_) => Status::InternalError,
    }
}

/// Stores an answer where the caller has asked for it.
pub unsafe fn answer<T>(place: *mut T, value: T) -> Outcome {
    Status::InvalidPointer.unless(!place.is_null(), "the pointer for the answer is null")?;
    place.write(value);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn rocblas_abort() -> ! {
    complain(format_args!("the program has called rocblas_abort"));
    std::process::abort()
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
