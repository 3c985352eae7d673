//! Finding a kernel: in memory, in a bundle, on disk, or from the compiler.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::Mutex;
use wavelane_hal::{Device, Function, Module};

use crate::kernel::Digest;
use crate::select::Records;
use crate::store::{KernelKey, KernelStore};
use crate::{Bundle, Compiler, Error, Kernel, Result};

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

/// The settings of a [`Cache`]. The default keeps everything in memory.
#[derive(Debug, Clone, Default)]
pub struct CacheBuilder {
    folder: Option<PathBuf>,
    installed_records: Option<PathBuf>,
    bundles: Vec<Bundle>,
    forbid_compiling: bool,
}

impl CacheBuilder {
    /// The settings in `WAVELANE_CACHE_DIR` (else the user's cache folder), `WAVELANE_SYSTEM_DB`,
    /// `WAVELANE_BUNDLES` and `WAVELANE_COMPILE`.
    pub fn from_env() -> Result<Self> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let invalid = |variable, reason| wavelane_hal::Error::Setting { variable, reason };

        let folder = variable("WAVELANE_CACHE_DIR").map(PathBuf::from);
        let folder = folder.or_else(|| Some(dirs::cache_dir()?.join("wavelane")));
        if folder.is_none() {
            log::warn!("no home folder and no WAVELANE_CACHE_DIR: kernels are kept in memory only");
        }
        let bundles = std::env::split_paths(&variable("WAVELANE_BUNDLES").unwrap_or_default())
            .filter(|path| path != Path::new(""))
            .map(|path| Bundle::open(path).map_err(|e| invalid("WAVELANE_BUNDLES", e.to_string())))
            .collect::<Result<_, _>>()?;
        let forbid_compiling = match variable("WAVELANE_COMPILE") {
            Some(value) if value == "0" => true,
            Some(value) if value != "1" => {
                return Err(invalid("WAVELANE_COMPILE", format!("{value:?} is not 0 or 1")).into());
            }
            _ => false,
        };
        let installed_records = variable("WAVELANE_SYSTEM_DB").map(PathBuf::from);
        Ok(Self { folder, installed_records, bundles, forbid_compiling })
    }

    /// Stores kernels and tuning records in this folder. Needs the `sqlite` feature.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// Reads tuning records from this folder too, after the user's own.
    pub fn installed_records(self, folder: impl Into<PathBuf>) -> Self {
        Self { installed_records: Some(folder.into()), ..self }
    }

    /// Looks in this bundle before the folder.
    pub fn bundle(mut self, bundle: Bundle) -> Self {
        self.bundles.push(bundle);
        self
    }

    /// Makes a kernel that is not prebuilt or stored an error.
    pub fn without_compiling(self) -> Self {
        Self { forbid_compiling: true, ..self }
    }

    /// The cache. No file is opened until it is needed.
    pub fn build(mut self) -> Cache {
        self.folder = self.folder.filter(|_| cfg!(feature = "sqlite"));
        Cache(Arc::new(State {
            programs: Mutex::default(),
            store: self.folder.as_deref().map(KernelStore::new),
            records: Records::new(self.folder.as_deref(), self.installed_records.as_deref()),
            stats: Mutex::default(),
            generation: AtomicUsize::new(0),
            settings: self,
        }))
    }
}

/// Loaded kernels and tuning records, and the files behind them. Clones share everything.
///
/// A file that is locked, damaged, full or read-only costs one warning, never a result.
#[derive(Clone)]
pub struct Cache(Arc<State>);

/// Locked while its kernel is built, so that threads wait for one build instead of repeating it.
type Slot = Arc<Mutex<Option<Function>>>;

struct State {
    settings: CacheBuilder,
    programs: Mutex<HashMap<(Device, Digest), Slot>>,
    store: Option<KernelStore>,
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
        let slot = self.slot(device, kernel);
        let mut slot = slot.lock();
        match &*slot {
            Some(function) => Ok(function.clone()),
            None => Ok(slot.insert(self.fetch(device, kernel)?).clone()),
        }
    }

    /// The kernel, if it is in memory.
    pub fn lookup(&self, device: &Device, kernel: &Kernel) -> Option<Function> {
        let slot = self.0.programs.lock().get(&key(device, kernel)).cloned()?;
        slot.lock().clone()
    }

    /// Puts a kernel that was compiled elsewhere into memory.
    ///
    /// # Safety
    /// `code` is what a compiler made of this kernel for this device.
    pub unsafe fn add(&self, device: &Device, kernel: &Kernel, code: &[u8]) -> Result<Function> {
        // SAFETY: the caller's promise.
        let function = unsafe { instantiate(device, kernel, code) }?;
        *self.slot(device, kernel).lock() = Some(function.clone());
        self.invalidate_plans();
        Ok(function)
    }

    /// Forgets the kernels in memory. Each is unloaded once nothing else holds it.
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

    fn slot(&self, device: &Device, kernel: &Kernel) -> Slot {
        let key = key(device, kernel);
        self.0.programs.lock().entry(key).or_default().clone()
    }

    fn fetch(&self, device: &Device, kernel: &Kernel) -> Result<Function> {
        let State { settings, store, stats, .. } = &*self.0;
        let target = &device.properties().architecture;
        let reuse = |code: &[u8], origin: &str| {
            // SAFETY: bundles and the store hold compilers' output, under a checksum.
            let loaded = unsafe { instantiate(device, kernel, code) };
            loaded
                .inspect_err(|error| {
                    log::warn!("ignoring {} from {origin}: {error}", kernel.name())
                })
                .ok()
        };
        let missing = |reason: String| Error::MissingKernel {
            kernel: kernel.name().to_owned(),
            target: target.to_string(),
            reason,
        };

        for bundle in &settings.bundles {
            if let Some(function) =
                bundle.get(kernel, target).and_then(|code| reuse(code, "a bundle"))
            {
                stats.lock().bundled += 1;
                return Ok(function);
            }
        }
        if settings.bundles.iter().any(|bundle| bundle.is_stale(kernel, target)) {
            log::warn!("the bundled {} is stale: its source has changed since", kernel.name());
        }

        let compiler = Compiler::for_device(device).map_err(|error| missing(error.to_string()))?;
        let key =
            KernelKey { digest: kernel.digest(target), target, compiler: compiler.identity() };
        let stored = store.as_ref().and_then(|store| store.get(&key));
        if let Some(function) = stored.and_then(|code| reuse(&code, "the cache")) {
            stats.lock().stored += 1;
            return Ok(function);
        }

        if settings.forbid_compiling {
            return Err(missing("compiling is switched off".to_owned()));
        }
        log::info!("compiling {} for {target}", kernel.name());
        let code = compiler.compile(kernel, target)?;
        stats.lock().compiled += 1;
        if let Some(store) = store {
            store.put(&key, kernel.name(), &code);
        }
        // SAFETY: the compiler has just made this code.
        unsafe { instantiate(device, kernel, &code) }
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("folder", &self.folder()).finish_non_exhaustive()
    }
}

fn key(device: &Device, kernel: &Kernel) -> (Device, Digest) {
    (device.clone(), kernel.digest(&device.properties().architecture))
}

/// # Safety
/// As for [`Module::load`].
unsafe fn instantiate(device: &Device, kernel: &Kernel, code: &[u8]) -> Result<Function> {
    // SAFETY: the caller's promise.
    Ok(unsafe { Module::load(device, code) }?.function(kernel.name())?)
}
