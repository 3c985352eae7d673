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
    #[error(
        "no bundle or cache holds {kernel} for {target}, and {reason}. `wavelane bundle --arch {target} --out FILE` builds a bundle for WAVELANE_BUNDLES on any machine with a compiler"
    )]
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
    /// A file of the cache that a caller asked to look after.
    #[error("cannot use {}: {reason}", path.display())]
    Store { path: PathBuf, reason: String },
    /// A call that looks after the cache's files, on a cache that has none.
    #[error(
        "the cache has no folder: that takes WAVELANE_CACHE_DIR or a home folder, and the sqlite feature"
    )]
    NoFolder,
}

impl Error {
    /// Whether trying another solver is of no use.
    pub(crate) fn stops_every_call(&self) -> bool {
        use wavelane_hal::Error::{DeviceLost, DuringCapture};
        matches!(self, Self::Device(DeviceLost { .. } | DuringCapture { .. }))
    }
}
