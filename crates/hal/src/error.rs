use crate::{Backend, DeviceId};

/// The result of a fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Every error but [`Error::DeviceLost`] and [`Error::Forked`] leaves the device
/// usable.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    /// A device name that cannot be parsed.
    #[error("unknown device '{name}': expected auto, cpu, hip:N, cuda:N or a GPU number")]
    UnknownDevice { name: String },
    /// A library, driver or device is missing or unusable.
    #[error("{what} is unavailable: {reason}")]
    Unavailable { what: String, reason: String },
    /// An environment variable that cannot be parsed.
    #[error("{variable}: {reason}")]
    Setting { variable: &'static str, reason: String },
    /// The device, the limit set on it or the caller's allocator has no room.
    #[error("out of memory on {device}: cannot allocate {requested} bytes with {in_use} in use")]
    OutOfMemory { device: DeviceId, requested: usize, in_use: usize },
    /// A workspace that may not grow is too small.
    #[error("the workspace holds {available} bytes and this call needs {needed}")]
    WorkspaceTooSmall { needed: usize, available: usize },
    /// An operand, event or kernel belongs to another device than the stream.
    #[error("{what} belongs to {found}, but the stream runs on {expected}")]
    WrongDevice { what: &'static str, expected: DeviceId, found: DeviceId },
    /// A range or layout reaches outside what it is taken from.
    #[error("out of bounds: {what} needs elements {start}..{end} of {len}")]
    OutOfBounds { what: &'static str, start: i128, end: i128, len: usize },
    /// A size that does not fit in an address.
    #[error("size overflow: {what} is too large to address")]
    Overflow { what: String },
    /// Two indices of a mutable view would name one element.
    #[error("an output with shape {shape:?} and strides {strides:?} may overlap itself")]
    OverlappingOutput { shape: Vec<usize>, strides: Vec<isize> },
    /// Axes that the view does not have.
    #[error("axes {axes:?} are not valid here for a view of {rank} axes")]
    InvalidAxes { axes: Vec<usize>, rank: usize },
    /// The two sides of a copy differ in length.
    #[error("cannot copy {from} elements into {into}")]
    LengthMismatch { from: usize, into: usize },
    /// A call that a graph cannot hold.
    #[error("{operation} is not possible while a graph is being captured")]
    DuringCapture { operation: &'static str },
    /// A graph over a buffer that was [superseded](crate::Buffer::supersede).
    #[error("the graph was captured before {operation}, and must be captured again")]
    StaleGraph { operation: &'static str },
    /// The device lacks a capability.
    #[error("{device} does not support {feature}")]
    Unsupported { device: DeviceId, feature: &'static str },
    /// The device failed and will run nothing more in this process.
    #[error("{device} was lost in {call}: {message}")]
    DeviceLost { device: DeviceId, call: &'static str, message: String },
    /// A GPU runtime does not survive `fork`.
    #[error(
        "{backend} cannot be used in a process that was forked after it started: \
         fork before the first use of a GPU, or spawn the process afresh"
    )]
    Forked { backend: Backend },
    /// The driver refused a call.
    #[error("{call} failed on {device}: {message} (code {code})")]
    Driver { device: DeviceId, call: &'static str, code: i32, message: String },
}

impl Error {
    /// The error for `len` elements that the host has no room for.
    pub fn host_exhausted<T>(len: usize) -> Self {
        let host = crate::Device::cpu();
        host.pool().exhausted(&host, len.saturating_mul(size_of::<T>()))
    }

    pub(crate) fn unavailable(what: impl ToString, reason: impl ToString) -> Self {
        Self::Unavailable { what: what.to_string(), reason: reason.to_string() }
    }
}

/// Reports a failure in a destructor, which has no caller to tell.
pub(crate) fn log_in_drop(result: Result<()>) {
    match result {
        // The call that met the loss has already returned it, and a parent releases its own.
        Ok(()) | Err(Error::DeviceLost { .. } | Error::Forked { .. }) => {}
        Err(error) => log::warn!("while releasing a resource: {error}"),
    }
}
