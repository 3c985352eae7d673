//! Launches whose look-ups are already done.

use std::hash::Hash;

use foldhash::{HashMap, HashSet};
use parking_lot::RwLock;
use wavelane_hal::{Access, Device, Function, Geometry, Stream};

use crate::cache::Origins;
use crate::{Cache, Kernel, Result, parallel};

/// Loads kernels from one cache for one device.
#[derive(Debug, Clone, Copy)]
pub struct Loader<'a> {
    device: &'a Device,
    cache: &'a Cache,
    origins: Origins,
}

impl<'a> Loader<'a> {
    /// A loader for this device.
    pub fn new(device: &'a Device, cache: &'a Cache) -> Self {
        Self { device, cache, origins: Origins { bundles: true, compiler: true } }
    }

    /// The device that it loads for.
    pub fn device(&self) -> &'a Device {
        self.device
    }

    pub(crate) fn without_bundles(self) -> Self {
        Self { origins: Origins { bundles: false, ..self.origins }, ..self }
    }

    pub(crate) fn without_compiling(self) -> Self {
        Self { origins: Origins { compiler: false, ..self.origins }, ..self }
    }

    /// Loads a kernel.
    pub fn load(&self, kernel: &Kernel) -> Result<Function> {
        self.cache.load_from(self.origins, self.device, kernel)
    }

    /// Has some kernels built side by side, so that a first call waits only for the slowest. Any
    /// failure is kept for [`load`](Self::load).
    pub fn load_together<'k>(&self, kernels: impl Iterator<Item = &'k Kernel> + Clone) {
        if kernels.clone().nth(1).is_some() {
            let is_new = |kernel: &&Kernel| self.cache.lookup(self.device, kernel).is_none();
            let new: HashSet<_> = kernels.filter(is_new).collect();
            parallel::map(new.into_iter(), |kernel| drop(self.load(kernel)));
        }
    }

    /// Loads a kernel and fixes its geometry.
    pub fn prepare(&self, kernel: &Kernel, geometry: Geometry) -> Result<Launch> {
        Ok(Launch { function: self.load(kernel)?, geometry })
    }
}

/// A loaded kernel and its geometry. Running it looks nothing up and allocates nothing.
#[derive(Debug, Clone)]
pub struct Launch {
    function: Function,
    geometry: Geometry,
}

impl Launch {
    /// Enqueues the kernel, whose one parameter is `params`.
    ///
    /// # Safety
    /// As for [`Stream::launch`].
    pub unsafe fn run<P: Copy>(
        &self,
        stream: &Stream,
        params: &P,
        accesses: &[Access<'_>],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        Ok(unsafe { stream.launch(&self.function, self.geometry, &[params], accesses) }?)
    }
}

/// The kernels of one handle that need no selection, under keys that are cheap to compare.
#[derive(Debug)]
pub struct KernelTable<K>(RwLock<HashMap<K, Function>>);

impl<K> Default for KernelTable<K> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<K: Copy + Eq + Hash + Into<Kernel>> KernelTable<K> {
    /// Loads the kernel on first use, and fixes its geometry.
    pub fn prepare(&self, loader: Loader<'_>, key: K, geometry: Geometry) -> Result<Launch> {
        if let Some(function) = self.0.read().get(&key) {
            return Ok(Launch { function: function.clone(), geometry });
        }
        let launch = loader.prepare(&key.into(), geometry)?;
        self.0.write().insert(key, launch.function.clone());
        Ok(launch)
    }
}
