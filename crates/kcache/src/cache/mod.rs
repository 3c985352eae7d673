//! Finding a kernel: in memory, in a bundle, on disk, or from the compiler.

mod builder;
mod upkeep;

pub use builder::{CacheBuilder, parse_size};
pub use upkeep::{Audit, Contents};

use std::fmt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::Mutex;
use wavelane_hal::{Device, Function, Module};

use crate::bundle::Binary;
use crate::records::Records;
use crate::store::KernelStore;
use crate::{Compiler, Error, Kernel, Loader, Result};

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

/// Locked while its kernel is built, so that threads wait for one build instead of repeating it.
type Slot = Arc<Mutex<Program>>;

/// What each origin gave when it was first asked. A failure is kept too, since every new shape
/// would otherwise wait for the same one.
#[derive(Default)]
struct Program {
    bundled: Option<Option<Function>>,
    built: Option<Result<Function>>,
}

/// Where a kernel may come from, beside the cache folder.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Origins {
    pub bundles: bool,
    pub compiler: bool,
}

struct State {
    settings: CacheBuilder,
    programs: Mutex<HashMap<Device, HashMap<Kernel, Slot>>>,
    store: Option<Box<dyn KernelStore>>,
    size_limit: u64,
    records: Records,
    stats: Mutex<CacheStats>,
    generation: AtomicUsize,
}

impl Cache {
    /// The process's cache, as [`CacheBuilder::from_env`] describes it.
    pub fn shared() -> Result<Self> {
        static SHARED: OnceLock<Result<Cache>> = OnceLock::new();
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

    /// The kernel, ready to launch, from the first place that has it.
    pub fn load(&self, device: &Device, kernel: &Kernel) -> Result<Function> {
        Loader::new(device, self).load(kernel)
    }

    /// The kernel, if it is in memory.
    pub fn lookup(&self, device: &Device, kernel: &Kernel) -> Option<Function> {
        let slot = self.0.programs.lock().get(device)?.get(kernel)?.clone();
        let Program { bundled, built } = &*slot.lock();
        built.clone().and_then(Result::ok).or_else(|| bundled.clone()?)
    }

    /// Puts a kernel that was compiled elsewhere into memory.
    ///
    /// # Safety
    /// `code` is what a compiler made of this kernel for this device.
    pub unsafe fn add(&self, device: &Device, kernel: &Kernel, code: &[u8]) -> Result<Function> {
        // SAFETY: the caller's promise.
        let function = unsafe { instantiate(device, kernel, code) }?;
        self.slot(device, kernel).lock().built = Some(Ok(function.clone()));
        self.invalidate_plans();
        Ok(function)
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

    pub(crate) fn load_from(
        &self,
        origins: Origins,
        device: &Device,
        kernel: &Kernel,
    ) -> Result<Function> {
        let slot = self.slot(device, kernel);
        let Program { bundled, built } = &mut *slot.lock();
        if origins.bundles
            && !matches!(built, Some(Ok(_)))
            && let Some(function) = bundled.get_or_insert_with(|| self.unbundle(device, kernel))
        {
            return Ok(function.clone());
        }
        if let Some(known) = built {
            return known.clone();
        }
        let outcome = self.fetch_or_compile(origins, device, kernel);
        if outcome.is_ok() || (origins.compiler && !matches!(outcome, Err(Error::Device(_)))) {
            *built = Some(outcome.clone());
        }
        outcome
    }

    fn slot(&self, device: &Device, kernel: &Kernel) -> Slot {
        let mut programs = self.0.programs.lock();
        let slots = programs.entry(device.clone()).or_default();
        slots
            .get(kernel)
            .cloned()
            .unwrap_or_else(|| slots.entry(kernel.clone()).or_default().clone())
    }

    fn unbundle(&self, device: &Device, kernel: &Kernel) -> Option<Function> {
        let (bundles, target) = (&self.0.settings.bundles, &device.properties().architecture);
        let digest = (!bundles.is_empty()).then(|| kernel.digest(target))?;
        let mut codes: Vec<_> = bundles.iter().flat_map(|it| it.fitting(digest, target)).collect();
        if codes.is_empty() && self.is_stale(device, kernel) {
            log::warn!("the bundled {} is stale: its source has changed since", kernel.name());
        }
        codes.sort_by_key(|(fit, _)| *fit);
        let function =
            codes.into_iter().find_map(|(_, code)| reuse(device, kernel, code, "a bundle"))?;
        self.0.stats.lock().bundled += 1;
        Some(function)
    }

    fn is_stale(&self, device: &Device, kernel: &Kernel) -> bool {
        let target = &device.properties().architecture;
        self.0.settings.bundles.iter().any(|bundle| bundle.is_stale(kernel, target))
    }

    fn fetch_or_compile(
        &self,
        origins: Origins,
        device: &Device,
        kernel: &Kernel,
    ) -> Result<Function> {
        let State { settings, store, stats, .. } = &*self.0;
        let (target, compiler) = (&device.properties().architecture, Compiler::for_device(device));
        let identity = compiler.as_ref().ok().map(Compiler::identity);
        let stored = store.as_ref().and_then(|it| it.get(kernel.digest(target), target, identity));
        if let Some(function) = stored.and_then(|code| reuse(device, kernel, &code, "the cache")) {
            stats.lock().stored += 1;
            return Ok(function);
        }

        let compiler = match compiler {
            _ if !origins.compiler => Err("only tuning compiles it".to_owned()),
            _ if settings.forbid_compiling => Err("compiling is switched off".to_owned()),
            found => found.map_err(|error| error.to_string()),
        };
        let compiler = compiler.map_err(|reason| {
            let stale =
                if self.is_stale(device, kernel) { " (the bundled one is stale)" } else { "" };
            let (kernel, target) = (kernel.name().to_owned(), target.to_string());
            Error::MissingKernel { kernel, target, reason: reason + stale }
        })?;
        log::info!("compiling {} for {target}", kernel.name());
        let binary = Binary::new(kernel, target, compiler.compile(kernel, target)?);
        stats.lock().compiled += 1;
        if let Some(store) = store {
            store.try_put(&binary, compiler.identity());
        }
        // SAFETY: the compiler has just made this code.
        unsafe { instantiate(device, kernel, &binary.code) }
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("folder", &self.folder()).finish_non_exhaustive()
    }
}

/// Loads code that passed its checksum. The driver may still refuse it, being older than it.
fn reuse(device: &Device, kernel: &Kernel, code: &[u8], origin: &str) -> Option<Function> {
    // SAFETY: bundles and the store hold compilers' output.
    let loaded = unsafe { instantiate(device, kernel, code) };
    loaded.inspect_err(|error| log::warn!("ignoring {} from {origin}: {error}", kernel.name())).ok()
}

/// # Safety
/// As for [`Module::load`].
unsafe fn instantiate(device: &Device, kernel: &Kernel, code: &[u8]) -> Result<Function> {
    // SAFETY: the caller's promise.
    Ok(unsafe { Module::load(device, code) }?.function(kernel.name())?)
}
