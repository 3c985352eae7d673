//! A loaded and initialised HIP runtime or CUDA driver.

use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use parking_lot::Mutex;

use super::search::{compiler_candidates, runtime_candidates};
use super::table::{SUCCESS, Status, Table};
use super::{Context, SharedLibrary, nvrtc};
use crate::fork::{self, Process};
use crate::{Architecture, Backend, Device, DeviceId, Error, Properties, Result, Version};

/// Which of the two mirrored interfaces a runtime speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flavour {
    Hip,
    Cuda,
}

impl Flavour {
    pub fn pick<T>(self, hip: T, cuda: T) -> T {
        match self {
            Self::Hip => hip,
            Self::Cuda => cuda,
        }
    }

    pub fn backend(self) -> Backend {
        self.pick(Backend::Hip, Backend::Cuda)
    }
}

/// The libraries that a caller asked for in place of the usual ones.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Libraries {
    pub runtime: Option<PathBuf>,
    pub compiler: Option<PathBuf>,
}

impl Libraries {
    /// A compiler for this runtime and target, where they are known.
    pub fn open_compiler(
        &self,
        flavour: Flavour,
        runtime: Option<&Runtime>,
        target: Option<&Architecture>,
    ) -> Result<SharedLibrary> {
        let version = runtime.map(|runtime| runtime.version);
        let file = runtime.and_then(|runtime| runtime.library).map(SharedLibrary::path);
        let candidates = match &self.compiler {
            Some(path) => vec![path.clone()],
            None => compiler_candidates(flavour, file.or(self.runtime.as_deref()), version),
        };
        let opened = match flavour {
            Flavour::Hip => SharedLibrary::open_first(&candidates),
            Flavour::Cuda => nvrtc::open(&candidates, version, target),
        };
        opened.map_err(|reason| {
            let variable = flavour.pick("WAVELANE_HIPRTC_LIBRARY", "WAVELANE_NVRTC_LIBRARY");
            let reason = format!("{reason}; install one that serves, or name it in {variable}");
            Error::unavailable(flavour.pick("hiprtc", "NVRTC"), reason)
        })
    }
}

/// Runtimes are never unloaded: their threads and exit handlers outlive any owner of ours.
pub(crate) struct Runtime {
    pub flavour: Flavour,
    pub table: Table,
    pub version: Version,
    /// The one that started the driver. An offline runtime has none.
    process: Option<Process>,
    requested: Libraries,
    library: Option<&'static SharedLibrary>,
    devices: Vec<OnceLock<Result<Device>>>,
}

impl Runtime {
    /// The runtime for these libraries, started on first use.
    pub fn get(flavour: Flavour, libraries: &Libraries) -> Result<&'static Self> {
        type Outcome = (Flavour, Libraries, Result<&'static Runtime>);
        static STARTED: Mutex<Vec<Outcome>> = Mutex::new(Vec::new());

        let _whole = fork::postpone();
        let mut started = STARTED.lock();
        let known = started.iter().find(|known| known.0 == flavour && known.1 == *libraries);
        if let Some((.., outcome)) = known {
            return outcome.clone().and_then(|runtime| runtime.check_process().map(|()| runtime));
        }
        let outcome = match Self::start(flavour, libraries) {
            Ok(runtime) => Ok(&*Box::leak(Box::new(runtime))),
            Err(reason) => Err(Error::unavailable(flavour.backend(), reason)),
        };
        started.push((flavour, libraries.clone(), outcome.clone()));
        outcome
    }

    fn start(flavour: Flavour, libraries: &Libraries) -> Result<Self, String> {
        let (table, library) = load_table(flavour, libraries.runtime.as_deref())?;
        let check = |status| match status {
            SUCCESS => Ok(()),
            _ => Err(format!("{} (code {status})", error_text(&table, status))),
        };
        let (mut encoded, mut count) = (0, 0);
        // SAFETY: the out-pointers are valid.
        unsafe {
            check((table.init)(0)).map_err(|cause| format!("the driver did not start: {cause}"))?;
            check((table.version)(&mut encoded))?;
            check((table.device_count)(&mut count))?;
        }
        let version = decode_version(flavour, encoded.unsigned_abs());
        let oldest = flavour.pick(Version::new(6, 0), Version::new(12, 0));
        if version < oldest {
            return Err(format!("version {version} is too old: {oldest} or later is needed"));
        }
        if count <= 0 {
            return Err("the driver reports no device".to_owned());
        }
        let devices = (0..count).map(|_| OnceLock::new()).collect();
        let (requested, process) = (libraries.clone(), Some(Process::current()));
        Ok(Self { flavour, table, version, process, requested, library, devices })
    }

    /// An offline device, made on first use, whose compiler is among these libraries.
    pub fn offline(
        flavour: Flavour,
        libraries: &Libraries,
        properties: Properties,
    ) -> Result<Device> {
        static MADE: Mutex<Vec<(Libraries, Device)>> = Mutex::new(Vec::new());

        let _whole = fork::postpone();
        let mut made = MADE.lock();
        let known =
            made.iter().find(|known| known.0 == *libraries && *known.1.properties() == properties);
        if let Some((_, device)) = known {
            return Ok(device.clone());
        }
        let runtime = Box::leak(Box::new(Self {
            flavour,
            table: super::offline::table(),
            version: Version::new(0, 0),
            process: None,
            requested: libraries.clone(),
            library: None,
            devices: Vec::new(),
        }));
        let context = Context::new(runtime, DeviceId::Offline(flavour.backend()), 0)?;
        let device = Device::with_properties(context, properties);
        made.push((libraries.clone(), device.clone()));
        Ok(device)
    }

    /// In a child the driver's threads are gone, and its calls would wait for them.
    pub fn check_process(&self) -> Result<()> {
        if self.process.is_some_and(|process| process != Process::current()) {
            return Err(Error::Forked { backend: self.flavour.backend() });
        }
        Ok(())
    }

    pub fn device_count(&self) -> u32 {
        self.devices.len() as u32
    }

    pub fn device(&'static self, ordinal: u32) -> Result<Device> {
        let id = self.flavour.pick(DeviceId::Hip(ordinal), DeviceId::Cuda(ordinal));
        let slot = self.devices.get(ordinal as usize).ok_or_else(|| {
            Error::unavailable(id, format!("the driver reports {} device(s)", self.devices.len()))
        })?;
        slot.get_or_init(|| Context::new(self, id, ordinal).and_then(Device::from_context)).clone()
    }

    pub fn open_compiler(&self, target: &Architecture) -> Result<SharedLibrary> {
        let started = self.process.map(|_| self);
        self.requested.open_compiler(self.flavour, started, Some(target))
    }

    pub fn error_text(&self, status: Status) -> String {
        error_text(&self.table, status)
    }
}

fn load_table(
    flavour: Flavour,
    path: Option<&Path>,
) -> Result<(Table, Option<&'static SharedLibrary>), String> {
    #[cfg(feature = "hip-link")]
    if flavour == Flavour::Hip && path.is_none() {
        // SAFETY: the linker bound these names to the HIP runtime.
        return Ok((unsafe { Table::fill(flavour, &super::table::linked) }?, None));
    }
    let candidates = path.map_or_else(|| runtime_candidates(flavour), |path| vec![path.into()]);
    let library = &*Box::leak(Box::new(SharedLibrary::open_first(&candidates)?));
    // SAFETY: the library has this flavour's name, and was leaked above.
    let table = unsafe { Table::fill(flavour, &|name| library.symbol(name)) }
        .map_err(|missing| format!("{} has no {missing}", library.path().display()))?;
    Ok((table, Some(library)))
}

fn decode_version(flavour: Flavour, code: u32) -> Version {
    match flavour {
        Flavour::Hip => {
            Version { major: code / 10_000_000, minor: code / 100_000 % 100, patch: code % 100_000 }
        }
        Flavour::Cuda => Version::new(code / 1000, code % 1000 / 10),
    }
}

fn error_text(table: &Table, status: Status) -> String {
    let mut text = std::ptr::null();
    // SAFETY: both calls take any status and give a static string or null.
    unsafe {
        if let Some(describe) = table.hip_error_text {
            text = describe(status);
        } else if let Some(describe) = table.cuda_error_text {
            describe(status, &mut text);
        }
        if text.is_null() {
            "unknown error".into()
        } else {
            CStr::from_ptr(text).to_string_lossy().into()
        }
    }
}
