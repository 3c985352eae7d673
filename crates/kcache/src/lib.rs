//! Compiles and caches GPU kernels, and measures and remembers which one is fastest.
//!
//! A [`Cache`] looks for a [`Kernel`] in memory, then in prebuilt [`Bundle`]s, then on disk, and
//! only then compiles it with hiprtc or NVRTC. The [`select`] module chooses among kernels.
//!
//! ```
//! use wavelane_kcache::hal::{Device, Geometry};
//! use wavelane_kcache::{Cache, Kernel, Source};
//!
//! let source = Source::new("count.hip", r#"
//!     #include "prelude.h"
//!     extern "C" WL_GLOBAL void count(unsigned* out) { out[wl::thread_id()] = wl::thread_id(); }
//! "#);
//! let device = Device::best()?;
//! if !device.is_cpu() {
//!     let count = Cache::shared()?.load(&device, &Kernel::entry(&source, "count"))?;
//!     let stream = device.stream()?;
//!     let mut buffer = stream.zeros::<u32>(4)?;
//!     let out = buffer.as_slice_mut().access();
//!     // SAFETY: four threads write one declared element each.
//!     unsafe { stream.launch(&count, Geometry::strided(1, 4), &[&out.address()], &[out]) }?;
//!     assert_eq!(stream.download(&buffer)?, [0, 1, 2, 3]);
//! }
//! # Ok::<(), wavelane_kcache::Error>(())
//! ```

mod binary;
mod bundle;
mod cache;
mod compiler;
mod error;
mod handle;
mod kernel;
mod launch;
mod measure;
mod parallel;
mod prelude;
mod records;
pub mod select;
mod store;
pub mod verify;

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

/// Embeds a file of the calling crate's kernel folder as a [`Source`].
#[doc(hidden)]
#[macro_export]
macro_rules! embed {
    ($name:literal) => {
        $crate::Source::from_static(
            $name,
            include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", env!("KERNELS"), "/", $name)),
        )
    };
}
