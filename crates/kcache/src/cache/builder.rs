use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;

use super::{Cache, State};
use crate::records::Records;
use crate::{Bundle, CodeObjectVersion, Result, store};

const DEFAULT_SIZE_LIMIT: u64 = 1 << 30;

/// The settings of a [`Cache`]. The default keeps everything in memory.
#[derive(Debug, Clone, Default)]
pub struct CacheBuilder {
    pub(super) folder: Option<PathBuf>,
    size_limit: Option<u64>,
    installed_records: Option<PathBuf>,
    pub(super) bundles: Vec<Bundle>,
    pub(super) forbid_compiling: bool,
    pub(super) skips_offline_code: bool,
    pub(super) code_object_version: Option<CodeObjectVersion>,
}

impl CacheBuilder {
    /// The settings in `WAVELANE_CACHE_DIR` (else the user's cache folder), `WAVELANE_CACHE_SIZE`,
    /// `WAVELANE_SYSTEM_DB`, `WAVELANE_BUNDLES`, `WAVELANE_COMPILE` and
    /// `WAVELANE_CODE_OBJECT_VERSION`.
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
        let size_limit = variable("WAVELANE_CACHE_SIZE")
            .map(|value| parse_size(&value.to_string_lossy()))
            .transpose()
            .map_err(|reason| invalid("WAVELANE_CACHE_SIZE", reason))?;
        let code_object_version = variable("WAVELANE_CODE_OBJECT_VERSION")
            .map(|value| value.to_string_lossy().parse())
            .transpose()
            .map_err(|reason| invalid("WAVELANE_CODE_OBJECT_VERSION", reason))?;
        Ok(Self {
            folder,
            size_limit,
            installed_records,
            bundles,
            forbid_compiling,
            skips_offline_code: false,
            code_object_version,
        })
    }

    /// Stores kernels and tuning records in this folder. Needs the `sqlite` feature.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// Keeps the stored kernels within this many bytes, by evicting the least recently used. The
    /// default is 1 GiB.
    pub fn size_limit(self, bytes: u64) -> Self {
        Self { size_limit: Some(bytes), ..self }
    }

    /// Reads tuning records from this folder too, after the user's own.
    pub fn installed_records(self, folder: impl Into<PathBuf>) -> Self {
        Self { installed_records: Some(folder.into()), ..self }
    }

    /// Looks for kernels in this bundle before the folder, and takes its records as installed ones.
    pub fn bundle(mut self, bundle: Bundle) -> Self {
        self.bundles.push(bundle);
        self
    }

    /// Makes a kernel that is not prebuilt or stored an error.
    pub fn without_compiling(self) -> Self {
        Self { forbid_compiling: true, ..self }
    }

    /// Builds nothing for [offline](wavelane_hal::Device::offline) devices, which then need no
    /// compiler. [`Cache::kernels`] still lists what their calls ask for.
    pub fn without_offline_code(self) -> Self {
        Self { skips_offline_code: true, ..self }
    }

    /// Builds AMD code objects of this version, and not of the one that goes with the runtime.
    pub fn code_object_version(self, version: CodeObjectVersion) -> Self {
        Self { code_object_version: Some(version), ..self }
    }

    /// The cache. No file is opened until it is needed.
    pub fn build(mut self) -> Cache {
        self.folder = self.folder.filter(|_| cfg!(feature = "sqlite"));
        let size_limit = self.size_limit.unwrap_or(DEFAULT_SIZE_LIMIT);
        let stores = self.folder.as_deref().and_then(|folder| store::user(folder, size_limit));
        let (store, user_records) = stores.unzip();
        let installed = self.installed_records.as_deref().and_then(store::installed);
        let bundled = self.bundles.iter().rev().flat_map(|bundle| &bundle.records);
        Cache(Arc::new(State {
            programs: Mutex::default(),
            store,
            size_limit,
            records: Records::new(user_records, installed, bundled),
            gathered: Mutex::default(),
            stats: Mutex::default(),
            generation: AtomicUsize::new(0),
            has_ignored_code: AtomicBool::new(false),
            settings: self,
        }))
    }
}

/// Reads a size as `WAVELANE_CACHE_SIZE` has it: bytes, or with `K`, `M` or `G` powers of 1,024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let (digits, unit) =
        text.trim().split_at(text.trim().bytes().take_while(u8::is_ascii_digit).count());
    let shift = match &*unit.trim_start().to_ascii_uppercase() {
        "" | "B" => Some(0),
        "K" | "KB" | "KIB" => Some(10),
        "M" | "MB" | "MIB" => Some(20),
        "G" | "GB" | "GIB" => Some(30),
        _ => None,
    };
    let bytes = shift.and_then(|shift| digits.parse::<u64>().ok()?.checked_mul(1 << shift));
    bytes.ok_or_else(|| format!("'{text}' is not a size such as 500M or 2G"))
}
