//! One thin, unchecked interface to HIP and CUDA, whose driver calls mirror each other.

mod context;
mod library;
mod nvrtc;
mod offline;
mod query;
mod runtime;
mod search;
mod table;

pub(crate) use context::{Context, call};
pub use library::SharedLibrary;
pub(crate) use runtime::{Flavour, Libraries, Runtime};
pub use table::RawStream;
pub(crate) use table::{
    CopySide, FillNode, Handle, KernelNode, LaunchAttribute, LaunchConfig, NOT_READY,
    OUT_OF_MEMORY, PitchedCopy, RELAXED_CAPTURE,
};
