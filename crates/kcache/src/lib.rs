#![doc = include_str!("../README.md")]

mod binary;
mod bundle;
mod cache;
mod compiler;
mod error;
pub mod file;
mod handle;
mod kernel;
mod launch;
mod measure;
pub mod mirror;
mod parallel;
mod prelude;
mod records;
pub mod select;
mod store;
pub mod verify;

pub use macro_rules_attribute::apply;
pub use wavelane_hal as hal;

pub use bundle::Bundle;
pub use cache::{Audit, Cache, CacheBuilder, CacheStats, Contents, parse_size};
pub use compiler::{CodeObjectVersion, Compiler};
pub use error::{Error, Result};
pub use handle::{Handle, Options};
pub use kernel::{Kernel, Source};
pub use launch::{KernelTable, Launch, Loader};
pub use measure::median_time;
pub use prelude::Scaling;
pub use records::Hint;

/// Embeds a kernel file as a [`Source`]. The calling crate's build script names the folder, relative
/// to its manifest, by printing `cargo::rustc-env=KERNELS=kernels`. `embed!("arch/", "matrix.h")`
/// takes a file from a folder within that, and `#include` knows it by its name alone.
#[macro_export]
macro_rules! embed {
    ($name:literal) => {
        $crate::embed!("", $name)
    };
    ($folder:literal, $name:literal) => {
        $crate::Source::from_static(
            $name,
            include_str!(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/",
                env!("KERNELS"),
                "/",
                $folder,
                $name
            )),
        )
    };
}
