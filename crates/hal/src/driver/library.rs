//! Finding and loading the vendors' shared libraries.

use std::error::Error as _;
use std::ffi::c_void;
use std::path::{Path, PathBuf};

use super::Flavour;

/// A loaded shared library.
#[derive(Debug)]
pub struct SharedLibrary {
    library: libloading::Library,
    path: PathBuf,
}

impl SharedLibrary {
    /// Loads the first candidate that opens, or says why none did.
    pub(crate) fn open_first(candidates: &[PathBuf]) -> Result<Self, String> {
        let mut reasons = Vec::new();
        for path in candidates {
            // SAFETY: these are vendors' libraries, or ones the user named as such, and their
            // initialisers have no preconditions.
            match unsafe { libloading::Library::new(path.as_os_str()) } {
                Ok(library) => return Ok(Self { library, path: path.clone() }),
                Err(error) => {
                    let cause = error.source().map_or(error.to_string(), ToString::to_string);
                    reasons.push((path, cause));
                }
            }
        }
        // A library that exists but cannot load says more than the ones that are absent.
        let is_absent = |(path, cause): &&(&PathBuf, String)| {
            cause.starts_with(&*path.to_string_lossy()) && cause.contains("No such file")
        };
        let telling = reasons.iter().find(|reason| !is_absent(reason)).or(reasons.first());
        Err(telling.map_or("no library to try".to_owned(), |(path, cause)| {
            let path = path.to_string_lossy();
            let cause = cause.strip_prefix(&format!("{path}: ")).unwrap_or(cause);
            format!("cannot load {path}: {cause}")
        }))
    }

    /// The name or path that the library was loaded by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The address of an exported symbol.
    pub fn symbol(&self, name: &str) -> Option<*const c_void> {
        // SAFETY: any symbol can be read as an address.
        unsafe { self.library.get::<*const c_void>(name) }.ok().map(|symbol| *symbol)
    }
}

/// Where a flavour's runtime may be, in order of preference.
pub(crate) fn runtime_candidates(flavour: Flavour) -> Vec<PathBuf> {
    let names: &[&str] = match (flavour, cfg!(windows)) {
        (Flavour::Hip, false) => &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"],
        (Flavour::Hip, true) => &["amdhip64_7.dll", "amdhip64_6.dll"],
        (Flavour::Cuda, false) => &["libcuda.so.1"],
        (Flavour::Cuda, true) => &["nvcuda.dll"],
    };
    let folders = flavour.pick(toolkit_folders(flavour), vec![PathBuf::new()]);
    in_folders(&folders, names)
}

/// Where a flavour's compiler may be, given where its runtime was found.
pub(crate) fn compiler_candidates(flavour: Flavour, runtime: Option<&Path>) -> Vec<PathBuf> {
    let names: &[&str] = match (flavour, cfg!(windows)) {
        (Flavour::Hip, false) => &["libhiprtc.so.7", "libhiprtc.so.6", "libhiprtc.so"],
        (Flavour::Hip, true) => &[
            "hiprtc0702.dll",
            "hiprtc0701.dll",
            "hiprtc0700.dll",
            "hiprtc0604.dll",
            "hiprtc0603.dll",
            "hiprtc0602.dll",
            "hiprtc0601.dll",
            "hiprtc0600.dll",
        ],
        (Flavour::Cuda, false) => &["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"],
        (Flavour::Cuda, true) => &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"],
    };
    // hiprtc and the HIP runtime share dependencies, so they must come from one installation.
    let beside_runtime = runtime.and_then(Path::parent).filter(|folder| folder != &Path::new(""));
    match (flavour, beside_runtime) {
        (Flavour::Hip, Some(folder)) => in_folders(&[folder.to_owned()], names),
        _ => in_folders(&toolkit_folders(flavour), names),
    }
}

/// The system's search path, as an empty folder, and then the usual installations.
fn toolkit_folders(flavour: Flavour) -> Vec<PathBuf> {
    let variables = flavour.pick(["ROCM_PATH", "HIP_PATH"], ["CUDA_PATH", "CUDA_HOME"]);
    let usual = flavour.pick("/opt/rocm", "/usr/local/cuda");
    let libraries = if cfg!(windows) { "bin" } else { flavour.pick("lib", "lib64") };
    let roots = variables.into_iter().filter_map(std::env::var_os).chain([usual.into()]);
    let roots = roots.filter(|root| !root.is_empty());
    [PathBuf::new()].into_iter().chain(roots.map(|root| Path::new(&root).join(libraries))).collect()
}

fn in_folders(folders: &[PathBuf], names: &[&str]) -> Vec<PathBuf> {
    folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name))).collect()
}
