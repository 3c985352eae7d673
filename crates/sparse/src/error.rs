use crate::{Format, Stream};

/// The result of a fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation did not run. Its output is then untouched, and the handle still works.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    /// An operand does not fit the matrix.
    #[error("{what} is {found}, but the matrix needs {expected}")]
    Shape { what: &'static str, expected: usize, found: usize },
    /// An entry outside the matrix. Indices start at zero.
    #[error("entry ({row}, {column}) is outside the {rows} × {columns} matrix")]
    OutOfRange { row: usize, column: usize, rows: usize, columns: usize },
    /// More rows, columns or entries than indices can count.
    #[error("{count} {what} are more than the limit of {limit}")]
    TooLarge { what: &'static str, count: u128, limit: usize },
    /// A diagonal that cannot be inverted. Rows start at zero.
    #[error(
        "cannot invert the diagonal: {count} entries are zero, absent or not finite, the first in row {first_row}"
    )]
    SingularDiagonal { count: usize, first_row: usize },
    /// A format that would be mostly padding.
    #[error(
        "{format} would take {slots} slots ({} MB) for {entries} entries, and the limit is {limit}: {cause}",
        bytes / 1_000_000
    )]
    TooMuchPadding {
        format: Format,
        slots: u128,
        bytes: u128,
        entries: usize,
        limit: usize,
        cause: String,
    },
    /// A format that cannot hold the matrix.
    #[error("{format} cannot hold this matrix: {reason}")]
    Unsuitable { format: Format, reason: String },
    /// A factorisation that would divide by zero. Rows start at zero.
    #[error("{what} breaks down in row {row}: {reason}")]
    Pivot { what: &'static str, row: usize, reason: &'static str },
    /// A matrix that has no inverse. Rows and columns start at zero.
    #[error("the matrix is singular: {reason}")]
    Singular { reason: String },
    /// A factorisation that was refused before it was allocated.
    #[error("{what} may take {} MB, and the limit is {} MB", bytes.div_ceil(1_000_000), limit / 1_000_000)]
    MemoryLimit { what: &'static str, bytes: usize, limit: usize },
    /// New values that come with another pattern.
    #[error("the matrix has another pattern than the one that the preconditioner was set up for")]
    PatternChanged,
    /// A setting or name that makes no sense.
    #[error("invalid {field}: {reason}")]
    Invalid { field: &'static str, reason: String },
    /// A file that is damaged, ambiguous or of a kind that is not read. Lines start at one.
    #[error("line {line}: {reason}")]
    Parse { line: u64, reason: String },
    /// A file whose vectors do not fit the matrix.
    #[error("it has {found} values, and the matrix needs {needed}{hint}")]
    Length { found: usize, needed: usize, hint: String },
    /// A file that cannot be read or written.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// A failure in the caller's own [`Operator`](crate::Operator).
    #[error(transparent)]
    Operator(Box<dyn std::error::Error + Send + Sync>),
    /// A failure on one of the processes that share a matrix, as all of them report it.
    #[error("rank {rank}: {message}")]
    Rank { rank: usize, message: String },
    /// A foreign buffer, exhausted memory or a failing device.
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

pub(crate) fn expect_size(what: &'static str, found: usize, expected: usize) -> Result<()> {
    if found == expected { Ok(()) } else { Err(Error::Shape { what, expected, found }) }
}

/// The side of a square matrix.
pub(crate) fn expect_square([rows, columns]: [usize; 2]) -> Result<usize> {
    let reason = || format!("it is {rows} × {columns}, and must be square");
    if rows == columns { Ok(rows) } else { Err(invalid("matrix", reason())) }
}

/// For what changes the host's state or waits for it, which a replay would not do again.
pub(crate) fn forbid_capture(stream: &Stream, operation: &'static str) -> Result<()> {
    let error = wavelane_hal::Error::DuringCapture { operation };
    if stream.is_capturing() { Err(error.into()) } else { Ok(()) }
}

pub(crate) fn invalid(field: &'static str, reason: impl Into<String>) -> Error {
    Error::Invalid { field, reason: reason.into() }
}
