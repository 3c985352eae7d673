/// The result of a fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call did not run. The output is then untouched, and the handle still works.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    /// A setting or shape that the operation cannot take.
    #[error("invalid {field}: {reason}")]
    Invalid { field: &'static str, reason: String },
    /// A bad view, a foreign buffer, exhausted memory or a failing device.
    #[error(transparent)]
    Device(#[from] wavelane_hal::Error),
    /// No kernel could be chosen or built.
    #[error(transparent)]
    Kernel(wavelane_kcache::Error),
}

impl From<wavelane_primitives::Invalid> for Error {
    fn from(wavelane_primitives::Invalid { field, reason }: wavelane_primitives::Invalid) -> Self {
        Self::Invalid { field, reason }
    }
}

impl From<wavelane_kcache::Error> for Error {
    fn from(error: wavelane_kcache::Error) -> Self {
        match error {
            wavelane_kcache::Error::Device(error) => Self::Device(error),
            other => Self::Kernel(other),
        }
    }
}

pub(crate) fn require(
    holds: bool,
    field: &'static str,
    reason: impl FnOnce() -> String,
) -> Result<()> {
    Ok(wavelane_primitives::require(holds, field, reason)?)
}

/// Runs a routine, and names it if it refuses an argument: many have an `x`.
pub(crate) fn naming(routine: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    work().map_err(|error| match error {
        Error::Invalid { field, reason } => {
            Error::Invalid { field, reason: format!("in {routine}, {reason}") }
        }
        other => other,
    })
}
