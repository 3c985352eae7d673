//! Where the vendors' libraries may be, in order of preference.

use std::env;
use std::path::{Path, PathBuf};

use super::Flavour;
use crate::Version;

pub(super) fn runtime_candidates(flavour: Flavour) -> Vec<PathBuf> {
    let names: &[&str] = match (flavour, cfg!(windows)) {
        (Flavour::Hip, false) => &["libamdhip64.so.7", "libamdhip64.so.6"],
        (Flavour::Hip, true) => &["amdhip64_7.dll", "amdhip64_6.dll"],
        (Flavour::Cuda, false) => &["libcuda.so.1"],
        (Flavour::Cuda, true) => &["nvcuda.dll"],
    };
    match flavour {
        Flavour::Hip => {
            // A name without a version may be an old system's, so every other comes before it.
            let unversioned: &[&str] = if cfg!(windows) { &[] } else { &["libamdhip64.so"] };
            [names, unversioned].map(|names| in_folders(&toolkit_folders(flavour), names)).concat()
        }
        Flavour::Cuda => in_folders(&[PathBuf::new()], names),
    }
}

/// A flavour's compilers, given where its runtime was found and its version.
pub(super) fn compiler_candidates(
    flavour: Flavour,
    runtime: Option<&Path>,
    version: Option<Version>,
) -> Vec<PathBuf> {
    // hiprtc and the HIP runtime share dependencies, so they must come from one installation.
    let beside_runtime = runtime.and_then(Path::parent).filter(|folder| folder != &Path::new(""));
    let folders = match (flavour, beside_runtime) {
        (Flavour::Hip, Some(folder)) => vec![folder.to_owned()],
        _ => toolkit_folders(flavour),
    };
    let names: &[&str] = match (flavour, cfg!(windows)) {
        (Flavour::Hip, false) => &["libhiprtc.so.7", "libhiprtc.so.6", "libhiprtc.so"],
        (Flavour::Hip, true) => return in_folders(&folders, &windows_hiprtc_names(version)),
        (Flavour::Cuda, false) => &["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"],
        (Flavour::Cuda, true) => &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"],
    };
    in_folders(&folders, names)
}

/// Each release has its own name. The runtime's comes first, and then the newest.
fn windows_hiprtc_names(runtime: Option<Version>) -> Vec<String> {
    let releases = [(7, 30), (6, 5)].into_iter().flat_map(|(major, last_minor)| {
        (0..=last_minor).rev().map(move |minor| Version::new(major, minor))
    });
    let name = |Version { major, minor, .. }| format!("hiprtc{major:02}{minor:02}.dll");
    runtime.into_iter().chain(releases).map(name).collect()
}

/// The system's search path, as an empty folder, then the usual installations, and then pip's.
fn toolkit_folders(flavour: Flavour) -> Vec<PathBuf> {
    let variables = flavour.pick(["ROCM_PATH", "HIP_PATH"], ["CUDA_PATH", "CUDA_HOME"]);
    let usual = flavour.pick("/opt/rocm", "/usr/local/cuda");
    let packages: &[&str] =
        flavour.pick(&["_rocm_sdk_core"], &["nvidia/cu13", "nvidia/cuda_nvrtc"]);
    let libraries: &[&str] = match (flavour, cfg!(windows)) {
        (Flavour::Hip, false) => &["lib"],
        (Flavour::Hip, true) => &["bin"],
        (Flavour::Cuda, false) => &["lib64", "lib"],
        (Flavour::Cuda, true) => &["bin", "bin/x64", "bin/x86_64"],
    };
    let mut roots = Vec::from_iter(named_by(&variables).chain([usual.into()]));
    roots.extend(in_folders(&python_package_folders(), packages));
    let found = in_folders(&roots, libraries).into_iter().filter(|folder| folder.is_dir());
    [PathBuf::new()].into_iter().chain(found).collect()
}

/// Those of the active environment, of the user, and of each installation on `PATH`.
fn python_package_folders() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&path).filter_map(|folder| Some(folder.parent()?.to_owned()));
    let users = env::home_dir().map(|home| home.join(".local"));
    let prefixes = named_by(&["VIRTUAL_ENV", "CONDA_PREFIX"]).chain(users).chain(on_path);
    let mut pythons = Vec::new();
    for libraries in prefixes.filter(|prefix| prefix.is_absolute()).map(|it| it.join("lib")) {
        if cfg!(windows) {
            pythons.push(libraries);
        } else if let Ok(entries) = libraries.read_dir() {
            let is_python =
                |name: &std::ffi::OsString| name.to_string_lossy().starts_with("python3");
            let names = entries.flatten().map(|entry| entry.file_name()).filter(is_python);
            pythons.extend(names.map(|name| libraries.join(name)));
        }
    }
    in_folders(&pythons, &["site-packages", "dist-packages"])
}

fn named_by(variables: &[&str]) -> impl Iterator<Item = PathBuf> {
    variables.iter().filter_map(env::var_os).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn in_folders(folders: &[PathBuf], names: &[impl AsRef<Path>]) -> Vec<PathBuf> {
    folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hiprtc_on_windows_is_found_in_any_release() {
        for name in ["hiprtc0714.dll", "hiprtc0702.dll", "hiprtc0600.dll"] {
            assert!(windows_hiprtc_names(None).contains(&name.to_owned()), "{name}");
        }
        assert_eq!(windows_hiprtc_names(Some(Version::new(8, 1)))[0], "hiprtc0801.dll");
    }
}
