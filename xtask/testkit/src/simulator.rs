use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use wavelane_hal::{Backend, Device, Discovery};

pub fn beside_executable(name: &str) -> PathBuf {
    std::env::current_exe().expect("the test's own path").with_file_name(name)
}

/// The simulated HIP runtime, which shows gfx942, gfx1100 and sm_90a.
pub struct Simulator {
    path: PathBuf,
    _folder: Option<TempDir>,
}

impl Simulator {
    /// The one that all tests of a process use.
    pub fn shared() -> Self {
        Self { path: beside_executable(&format!("{DLL_PREFIX}hipsim{DLL_SUFFIX}")), _folder: None }
    }

    /// A copy with state of its own, for a test that counts allocations or injects faults.
    pub fn private() -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let path = folder.path().join("hipsim");
        std::fs::copy(Self::shared().path, &path).expect("the simulator is built");
        Self { path, _folder: Some(folder) }
    }

    /// The shared library, which is both the runtime and its compiler.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Looks for GPUs in the simulator and nowhere else.
    pub fn discovery(&self) -> Discovery {
        let simulated = Discovery::default().hip_library(&self.path).hiprtc_library(&self.path);
        simulated.cuda_library("no-cuda-in-this-test")
    }

    /// The simulated devices.
    pub fn devices(&self) -> Vec<Device> {
        let mut inventory = self.discovery().inventory();
        inventory.devices.retain(|device| device.id().backend() == Backend::Hip);
        assert!(
            !inventory.devices.is_empty(),
            "the simulator did not load: {:?}",
            inventory.skipped
        );
        inventory.devices
    }

    /// The first simulated device.
    pub fn device(&self) -> Device {
        self.devices().swap_remove(0)
    }

    /// Lets `after` allocations succeed, and fails the next.
    pub fn fail_allocation(&self, after: usize) {
        self.function::<extern "C" fn(usize)>("hipsim_fail_allocation")(after);
    }

    /// Lets `after` allocations succeed, and fails all later ones.
    pub fn exhaust_memory(&self, after: usize) {
        self.function::<extern "C" fn(usize)>("hipsim_exhaust_memory")(after);
    }

    /// Lets `after` launches succeed, and refuses the next.
    pub fn fail_launch(&self, after: usize) {
        self.function::<extern "C" fn(usize)>("hipsim_fail_launch")(after);
    }

    /// The blocks that have been allocated and not freed.
    pub fn live_allocations(&self) -> usize {
        self.function::<extern "C" fn() -> usize>("hipsim_live_allocations")()
    }

    fn function<F: Copy>(&self, name: &str) -> F {
        let library = self.device().compiler_library().expect("the simulator is loaded");
        // SAFETY: the callers above name the types that the simulator exports.
        unsafe { std::mem::transmute_copy(&library.symbol(name).expect("a simulator control")) }
    }
}
