//! Loaded kernels and tuning records, and the files behind them.

mod builder;
mod load;
mod upkeep;

pub use builder::{CacheBuilder, parse_size};
pub(crate) use load::Origins;
pub use upkeep::{Audit, Contents};

use std::fmt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::Mutex;
use wavelane_hal::{Device, fork};

use crate::records::Records;
use crate::store::KernelStore;
use crate::{Bundle, Kernel, Result};
use load::Slot;

/// Where the kernels loaded so far came from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// From the compiler.
    pub compiled: usize,
    /// From a bundle.
    pub bundled: usize,
    /// From the cache folder.
    pub stored: usize,
}

/// Loaded kernels and tuning records, and the files behind them. Clones share everything.
///
/// A file that is locked, damaged, full or read-only costs one warning, never a result.
#[derive(Clone)]
pub struct Cache(Arc<State>);

struct State {
    settings: CacheBuilder,
    programs: Mutex<HashMap<Device, HashMap<Kernel, Slot>>>,
    store: Option<Box<dyn KernelStore>>,
    size_limit: u64,
    records: Records,
    gathered: Mutex<Bundle>,
    stats: Mutex<CacheStats>,
    generation: AtomicUsize,
    has_ignored_code: AtomicBool,
}

impl Cache {
    /// The process's cache, as [`CacheBuilder::from_env`] describes it.
    pub fn shared() -> Result<Self> {
        static SHARED: OnceLock<Result<Cache>> = OnceLock::new();
        let _whole = fork::postpone();
        SHARED.get_or_init(|| CacheBuilder::from_env().map(CacheBuilder::build)).clone()
    }

    /// Settings for a cache of one's own.
    pub fn builder() -> CacheBuilder {
        CacheBuilder::default()
    }

    /// Where kernels and tuning records are stored, if anywhere.
    pub fn folder(&self) -> Option<&Path> {
        self.0.settings.folder.as_deref()
    }

    /// Where the kernels loaded so far came from.
    pub fn stats(&self) -> CacheStats {
        *self.0.stats.lock()
    }

    /// Every kernel that has been loaded for an [offline](Device::offline) device.
    pub fn offline_kernels(&self) -> Bundle {
        self.0.gathered.lock().clone()
    }

    /// Forgets the kernels in memory, and the failures. Each is unloaded once nothing else holds it.
    pub fn clear(&self) {
        let programs = std::mem::take(&mut *self.0.programs.lock());
        self.invalidate_plans();
        drop(programs);
    }

    /// Saves any tuning records that an earlier attempt could not.
    pub fn flush(&self) -> Result<()> {
        self.0.records.flush()
    }

    pub(crate) fn records(&self) -> &Records {
        &self.0.records
    }

    /// Changes whenever a plan made earlier might now be made differently.
    pub(crate) fn generation(&self) -> usize {
        self.0.generation.load(Ordering::Acquire)
    }

    pub(crate) fn invalidate_plans(&self) {
        self.0.generation.fetch_add(1, Ordering::AcqRel);
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("folder", &self.folder()).finish_non_exhaustive()
    }
}
