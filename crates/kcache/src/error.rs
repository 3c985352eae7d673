use std::path::PathBuf;

/// The result of a fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a kernel could not be had or chosen.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    /// The device refused or failed.
    #[error(transparent)]
    Device(#[from] wavelane_hal::Error),
    /// The compiler rejected a kernel.
    #[error("{kernel} does not compile for {target}:\n{log}")]
    Compile { kernel: String, target: String, log: String },
    /// A kernel is not prebuilt or cached, and cannot be compiled here.
    #[error("no bundle or cache holds {kernel} for {target}, and {reason}")]
    MissingKernel { kernel: String, target: String, reason: String },
    /// No solver accepts the problem under the caller's policy.
    #[error("no solver for {problem}: {reasons}")]
    NoSolver { problem: String, reasons: String },
    /// Bytes that are not a whole bundle.
    #[error("cannot read the bundle {name}: {reason}")]
    Bundle { name: String, reason: String },
    /// Tuning records that are in use in memory, but not on disk.
    #[error("cannot save tuning records to {}: {reason}", path.display())]
    Unsaved { path: PathBuf, reason: String },
}
