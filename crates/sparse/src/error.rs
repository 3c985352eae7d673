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
    /// A setting or name that makes no sense.
    #[error("invalid {field}: {reason}")]
    Invalid { field: &'static str, reason: String },
    /// A file that is damaged, ambiguous or of a kind that is not read. Lines start at one.
    #[error("line {line}: {reason}")]
    Parse { line: u64, reason: String },
    /// A file that cannot be read or written.
    #[error(transparent)]
    Io(#[from] std::io::Error),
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
