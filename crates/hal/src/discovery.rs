//! Listing devices and choosing one.

use std::path::PathBuf;
use std::str::FromStr;

use crate::driver::{Flavour, Libraries, Runtime};
use crate::{
    Architecture, Backend, Device, DeviceId, Error, Properties, Result, SharedLibrary, Vendor,
};

/// Which device to open. Parses from `auto`, `cpu`, `hip:N`, `cuda:N` or a bare number.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceRequest {
    /// A GPU that works, discrete ones first, else the CPU.
    #[default]
    Auto,
    /// This device and no other.
    Named(DeviceId),
    /// The Nth GPU, counting HIP's devices and then CUDA's from zero.
    NthGpu(u32),
}

impl DeviceRequest {
    /// What `WAVELANE_DEVICE` asks for.
    pub fn from_env() -> Result<Self> {
        const VARIABLE: &str = "WAVELANE_DEVICE";
        let Some(value) = variable(VARIABLE) else { return Ok(Self::Auto) };
        let parsed = value.to_string_lossy().parse();
        parsed.map_err(|error: Error| Error::Setting {
            variable: VARIABLE,
            reason: error.to_string(),
        })
    }
}

impl From<DeviceId> for DeviceRequest {
    fn from(id: DeviceId) -> Self {
        Self::Named(id)
    }
}

impl FromStr for DeviceRequest {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let lower = name.trim().to_ascii_lowercase();
        let request = match lower.split_once(':') {
            Some(("hip", n)) => n.parse().ok().map(|n| DeviceId::Hip(n).into()),
            Some(("cuda", n)) => n.parse().ok().map(|n| DeviceId::Cuda(n).into()),
            _ if lower == "auto" => Some(Self::Auto),
            _ if lower == "cpu" => Some(DeviceId::Cpu.into()),
            _ => lower.parse().ok().map(Self::NthGpu),
        };
        request.ok_or_else(|| Error::UnknownDevice { name: name.to_owned() })
    }
}

/// A back end or device that could not be used.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Skipped {
    /// The back end, or the device's back end.
    pub backend: Backend,
    /// Why it was passed over.
    pub reason: Error,
}

/// Every device on the machine.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Inventory {
    /// HIP's devices, then CUDA's, then the CPU.
    pub devices: Vec<Device>,
    /// What is missing from that list, and why.
    pub skipped: Vec<Skipped>,
}

/// An opened device.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Choice {
    /// The device.
    pub device: Device,
    /// What an automatic choice passed over on the way to it.
    pub skipped: Vec<Skipped>,
}

/// Where to look for GPUs.
#[derive(Debug, Clone, Default)]
pub struct Discovery {
    hip: Libraries,
    cuda: Libraries,
    prebuilt_kernels: bool,
}

impl Discovery {
    /// Takes library paths from `WAVELANE_{HIP,HIPRTC,CUDA,NVRTC}_LIBRARY`, and expects prebuilt
    /// kernels if `WAVELANE_BUNDLES` is set.
    pub fn from_env() -> Self {
        let libraries = |runtime, compiler| Libraries {
            runtime: variable(runtime),
            compiler: variable(compiler),
        };
        Self {
            hip: libraries("WAVELANE_HIP_LIBRARY", "WAVELANE_HIPRTC_LIBRARY"),
            cuda: libraries("WAVELANE_CUDA_LIBRARY", "WAVELANE_NVRTC_LIBRARY"),
            prebuilt_kernels: variable("WAVELANE_BUNDLES").is_some(),
        }
    }

    /// Loads this file as the HIP runtime.
    pub fn hip_library(mut self, path: impl Into<PathBuf>) -> Self {
        self.hip.runtime = Some(path.into());
        self
    }

    /// Loads this file as hiprtc.
    pub fn hiprtc_library(mut self, path: impl Into<PathBuf>) -> Self {
        self.hip.compiler = Some(path.into());
        self
    }

    /// Loads this file as the CUDA driver.
    pub fn cuda_library(mut self, path: impl Into<PathBuf>) -> Self {
        self.cuda.runtime = Some(path.into());
        self
    }

    /// Loads this file as NVRTC.
    pub fn nvrtc_library(mut self, path: impl Into<PathBuf>) -> Self {
        self.cuda.compiler = Some(path.into());
        self
    }

    /// Lets the automatic choice take a GPU that has no compiler.
    pub fn with_prebuilt_kernels(mut self) -> Self {
        self.prebuilt_kernels = true;
        self
    }

    /// Lists the devices, without starting any.
    pub fn inventory(&self) -> Inventory {
        let (mut devices, mut skipped) = (Vec::new(), Vec::new());
        for flavour in [Flavour::Hip, Flavour::Cuda] {
            let found = match self.runtime(flavour) {
                Ok(runtime) => (0..runtime.device_count()).map(|n| runtime.device(n)).collect(),
                Err(reason) => vec![Err(reason)],
            };
            for outcome in found {
                match outcome {
                    Ok(device) => devices.push(device),
                    Err(reason) => skipped.push(Skipped { backend: flavour.backend(), reason }),
                }
            }
        }
        devices.push(Device::cpu());
        Inventory { devices, skipped }
    }

    /// Opens a device. Only [`DeviceRequest::Auto`] ever falls back.
    pub fn open(&self, request: impl Into<DeviceRequest>) -> Result<Choice> {
        let device = match request.into() {
            DeviceRequest::Auto => return Ok(self.best()),
            DeviceRequest::Named(DeviceId::Cpu) => Device::cpu(),
            DeviceRequest::Named(DeviceId::Hip(n)) => self.runtime(Flavour::Hip)?.device(n)?,
            DeviceRequest::Named(DeviceId::Cuda(n)) => self.runtime(Flavour::Cuda)?.device(n)?,
            DeviceRequest::Named(id @ DeviceId::Offline(_)) => {
                return Err(Error::unavailable(id, "it is made from its architecture, not opened"));
            }
            DeviceRequest::NthGpu(n) => self.nth_gpu(n)?,
        };
        Ok(Choice { device, skipped: Vec::new() })
    }

    /// As [`Device::offline`], with the compiler that this discovery finds.
    pub fn offline(
        &self,
        architecture: &Architecture,
        compute_units: Option<u32>,
    ) -> Result<Device> {
        let architecture: Architecture = architecture.target().parse()?;
        if compute_units == Some(0) {
            return Err(Error::unavailable(
                "an offline device",
                "it needs at least one compute unit",
            ));
        }
        let flavour =
            if architecture.vendor() == Vendor::Amd { Flavour::Hip } else { Flavour::Cuda };
        let properties = Properties::typical(&architecture, compute_units);
        Runtime::offline(flavour, flavour.pick(&self.hip, &self.cuda), properties)
    }

    /// Loads a back end's compiler on its own, which needs no device or driver.
    pub fn compiler_library(&self, backend: Backend) -> Result<SharedLibrary> {
        match backend {
            Backend::Hip => self.hip.open_compiler(Flavour::Hip, None, None),
            Backend::Cuda => self.cuda.open_compiler(Flavour::Cuda, None, None),
            Backend::Cpu => {
                Err(Error::Unsupported { device: DeviceId::Cpu, feature: "kernel compilation" })
            }
        }
    }

    fn runtime(&self, flavour: Flavour) -> Result<&'static Runtime> {
        Runtime::get(flavour, flavour.pick(&self.hip, &self.cuda))
    }

    fn gpus(&self) -> (Vec<Device>, Vec<Skipped>) {
        let Inventory { mut devices, skipped } = self.inventory();
        devices.retain(|device| !device.is_cpu());
        (devices, skipped)
    }

    fn nth_gpu(&self, n: u32) -> Result<Device> {
        let (gpus, skipped) = self.gpus();
        gpus.get(n as usize).cloned().ok_or_else(|| {
            let causes: String = skipped.iter().map(|skip| format!("; {}", skip.reason)).collect();
            Error::unavailable(format!("GPU {n}"), format!("found {} GPU(s){causes}", gpus.len()))
        })
    }

    fn best(&self) -> Choice {
        let (mut gpus, mut skipped) = self.gpus();
        gpus.sort_by_key(|gpu| gpu.properties().integrated);
        for device in gpus {
            match self.probe(&device) {
                Ok(()) => return Choice { device, skipped },
                Err(cause) => skipped.push(Skipped {
                    backend: device.id().backend(),
                    reason: Error::unavailable(device.id(), cause),
                }),
            }
        }
        for skip in &skipped {
            log::info!("using the CPU: {}", skip.reason);
        }
        Choice { device: Device::cpu(), skipped }
    }

    /// A busy or broken GPU is listed like any other, and fails only when it is given work.
    fn probe(&self, device: &Device) -> Result<()> {
        if !self.prebuilt_kernels {
            device.compiler_library()?;
        }
        device.stream()?.synchronize()
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
