use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::{CString, c_char, c_int};
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use wavelane_hal::{Backend, Device, Discovery, RawStream, Version};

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

    /// A private one that poses as these cards or targets, under this version of HIP.
    pub fn posing_as(devices: &str, hip: Version) -> Self {
        let (simulator, devices) = (Self::private(), CString::new(devices).expect("plain names"));
        let install: extern "C" fn(*const c_char, u32, u32) -> bool =
            simulator.function("hipsim_install");
        assert!(install(devices.as_ptr(), hip.major, hip.minor));
        simulator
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

    /// What the program around us would get from `hipGetLastError`.
    pub fn last_error(&self) -> c_int {
        self.function::<extern "C" fn() -> c_int>("hipGetLastError")()
    }

    /// Calls `hipMemcpy`, as the program around us might, and gives its status.
    pub fn copy_synchronously(&self) -> c_int {
        let copy: extern "C" fn(&mut u8, &u8, usize, c_int) -> c_int = self.function("hipMemcpy");
        copy(&mut 0, &1, 1, 0)
    }

    /// Captures a stream in the strictest mode, as the program around us might, and gives what
    /// replays the graph on it.
    pub fn capture(&self, stream: RawStream, work: impl FnOnce()) -> Box<dyn Fn()> {
        let begin: extern "C" fn(RawStream, c_int) -> c_int =
            self.function("hipStreamBeginCapture");
        let end: extern "C" fn(RawStream, &mut usize) -> c_int =
            self.function("hipStreamEndCapture");
        let launch: extern "C" fn(usize, RawStream) -> c_int = self.function("hipGraphLaunch");
        let wait: extern "C" fn(RawStream) -> c_int = self.function("hipStreamSynchronize");
        let mut graph = 0;
        assert_eq!(begin(stream, 0), 0);
        work();
        assert_eq!(end(stream, &mut graph), 0, "the capture was ruined");
        Box::new(move || assert_eq!([launch(graph, stream), wait(stream)], [0, 0]))
    }

    fn function<F: Copy>(&self, name: &str) -> F {
        // SAFETY: the simulator has no initialisers, and it stays loaded. The callers above name
        // the types that it exports.
        unsafe {
            let library = libloading::Library::new(self.path.as_os_str()).expect("the simulator");
            *std::mem::ManuallyDrop::new(library).get::<F>(name).expect("one of its functions")
        }
    }
}
