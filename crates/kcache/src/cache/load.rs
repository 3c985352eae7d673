//! Finding a kernel: in memory, in a bundle, on disk, or from the compiler.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use wavelane_hal::{Device, Function, Module};

use super::{Cache, State};
use crate::binary::Binary;
use crate::{Compiler, Error, Kernel, Loader, Result, parallel};

/// Locked while its kernel is built, so that threads wait for one build instead of repeating it.
pub(super) type Slot = Arc<Mutex<Program>>;

/// What each origin gave when it was first asked. A failure is kept too, since every new shape
/// would otherwise wait for the same one.
#[derive(Default)]
pub(super) struct Program {
    bundled: Option<Option<Function>>,
    built: Option<Result<Function>>,
}

/// Where a kernel may come from, beside the cache folder.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Origins {
    pub bundles: bool,
    pub compiler: bool,
}

impl Cache {
    /// The kernel, ready to launch, from the first place that has it.
    pub fn load(&self, device: &Device, kernel: &Kernel) -> Result<Function> {
        Loader::new(device, self).load(kernel)
    }

    /// Loads kernels on all cores, and calls `progress` as each one is done.
    pub fn load_all(
        &self,
        device: &Device,
        kernels: &[Kernel],
        progress: impl Fn(&Kernel) + Sync,
    ) -> Vec<Result<Function>> {
        parallel::map(kernels.iter(), |kernel| {
            let outcome = self.load(device, kernel);
            progress(kernel);
            outcome
        })
    }

    /// The kernel, if it is in memory.
    pub fn lookup(&self, device: &Device, kernel: &Kernel) -> Option<Function> {
        let slot = self.0.programs.lock().get(device)?.get(kernel)?.clone();
        let Program { bundled, built } = &*slot.lock();
        built.clone().and_then(Result::ok).or_else(|| bundled.clone()?)
    }

    /// Every kernel that has been asked for on a device, in no order.
    pub fn kernels(&self, device: &Device) -> Vec<Kernel> {
        self.0.programs.lock().get(device).map_or(Vec::new(), |all| all.keys().cloned().collect())
    }

    /// Puts a kernel that was compiled elsewhere into memory.
    ///
    /// # Safety
    /// `code` is what a compiler made of this kernel for this device.
    pub unsafe fn add(&self, device: &Device, kernel: &Kernel, code: &[u8]) -> Result<Function> {
        let binary = Binary::new(kernel, &device.properties().architecture, code.to_vec());
        let function = self.instantiate(device, binary)?;
        self.slot(device, kernel).lock().built = Some(Ok(function.clone()));
        self.invalidate_plans();
        Ok(function)
    }

    pub(crate) fn load_from(
        &self,
        origins: Origins,
        device: &Device,
        kernel: &Kernel,
    ) -> Result<Function> {
        device.check_process()?;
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
        let mut fitting: Vec<_> =
            bundles.iter().flat_map(|it| it.fitting(digest, target)).collect();
        if fitting.is_empty() && self.is_stale(device, kernel) {
            self.report_ignored(format_args!(
                "the bundled {} is stale: its source has changed since",
                kernel.name()
            ));
        }
        fitting.sort_by_key(|(fit, _)| *fit);
        let mut binaries = fitting.into_iter().filter_map(|(_, packed)| packed.unpack());
        let function = binaries.find_map(|binary| self.reuse(device, binary, "a bundle"))?;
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
        if settings.skips_offline_code && device.is_offline() {
            // SAFETY: an offline device runs nothing.
            return Ok(unsafe { Module::load(device, &[0]) }?.function(kernel.name())?);
        }
        let (target, mut compiler) =
            (&device.properties().architecture, Compiler::for_device(device));
        if let Some(version) = settings.code_object_version {
            compiler = compiler.map(|compiler| compiler.code_object_version(version));
        }
        let identity = compiler.as_ref().ok().map(Compiler::identity);
        let stored = store.as_ref().and_then(|it| it.get(kernel.digest(target), target, identity));
        if let Some(function) = stored.and_then(|binary| self.reuse(device, binary, "the cache")) {
            stats.lock().stored += 1;
            return Ok(function);
        }

        let compiler = match compiler {
            // No bundle could help.
            Err(error) if device.is_cpu() => return Err(error),
            _ if settings.forbid_compiling => Err("compiling is switched off".to_owned()),
            // Nobody waits for an offline device, and its bundle should hold what tuning chose.
            _ if !origins.compiler && !device.is_offline() => Err("only tuning compiles it".into()),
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
        self.instantiate(device, binary)
    }

    /// Loads code from another time, which the driver may refuse as too new for it.
    fn reuse(&self, device: &Device, binary: Binary, origin: &str) -> Option<Function> {
        let name = binary.name.clone();
        let loaded = self.instantiate(device, binary);
        loaded
            .inspect_err(|error| {
                self.report_ignored(format_args!("ignoring {name} from {origin}: {error}"))
            })
            .ok()
    }

    /// What makes one kernel stale or too new does so to many, so only the first is a warning.
    fn report_ignored(&self, message: fmt::Arguments<'_>) {
        let is_first = !self.0.has_ignored_code.swap(true, Ordering::Relaxed);
        log::log!(if is_first { log::Level::Warn } else { log::Level::Info }, "{message}");
    }

    fn instantiate(&self, device: &Device, binary: Binary) -> Result<Function> {
        // SAFETY: a binary holds a compiler's output: fresh, vouched for, or under a checksum.
        let function = unsafe { Module::load(device, &binary.code) }?.function(&binary.name)?;
        if device.is_offline() {
            let packed = binary.pack();
            self.0.gathered.lock().add(packed);
        }
        Ok(function)
    }
}
