/// The result of a fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a routine did not run. The output is then untouched, and the handle still works.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    /// Two operands disagree about a size.
    #[error("{routine}: {first} is {first_size}, but {second} is {second_size}")]
    Shape {
        routine: &'static str,
        first: String,
        first_size: usize,
        second: String,
        second_size: usize,
    },
    /// An operand or option that the routine cannot take.
    #[error("invalid {field}: {reason}")]
    Invalid { field: &'static str, reason: String },
    /// A [numerics check](crate::NumericsCheck) found a bad number. If that is in an output, the
    /// routine has run.
    #[error("{routine}: {operand} holds {fault}")]
    Numerics { routine: &'static str, operand: String, fault: crate::NumericsFault },
    /// A bad view, a foreign buffer, exhausted memory or a failing device.
    #[error(transparent)]
    Device(#[from] wavelane_hal::Error),
    /// No kernel could be chosen or built.
    #[error(transparent)]
    Kernel(wavelane_kcache::Error),
}

impl From<wavelane_kcache::Error> for Error {
    fn from(error: wavelane_kcache::Error) -> Self {
        match error {
            wavelane_kcache::Error::Device(error) => Self::Device(error),
            other => Self::Kernel(other),
        }
    }
}
