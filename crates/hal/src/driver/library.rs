//! Loading a shared library.

use std::error::Error as _;
use std::ffi::c_void;
use std::path::{Path, PathBuf};

/// A loaded shared library.
#[derive(Debug)]
pub struct SharedLibrary {
    library: libloading::Library,
    path: PathBuf,
}

impl SharedLibrary {
    /// Loads the first candidate that opens, or says why none did.
    pub(crate) fn open_first(candidates: &[PathBuf]) -> Result<Self, String> {
        Self::open_suitable(candidates, |_| Ok(()))
    }

    /// Loads the first candidate that opens and passes `check`, or says why none did.
    pub(crate) fn open_suitable(
        candidates: &[PathBuf],
        check: impl Fn(&Self) -> Result<(), String>,
    ) -> Result<Self, String> {
        let (mut refusal, mut reasons) = (None, Vec::new());
        for path in candidates {
            let found = match load(path) {
                Ok(library) => Self { library, path: path.clone() },
                Err(error) => {
                    let cause = error.source().map_or(error.to_string(), ToString::to_string);
                    reasons.push((path, cause));
                    continue;
                }
            };
            let Err(reason) = check(&found) else { return Ok(found) };
            refusal.get_or_insert(format!("{} {reason}", path.display()));
            // The vendors' libraries leave exit handlers behind.
            std::mem::forget(found);
        }
        // A library that exists but cannot load says more than the ones that are absent.
        let is_absent = |(path, cause): &&(&PathBuf, String)| {
            cause.starts_with(&*path.to_string_lossy()) && cause.contains("No such file")
        };
        let telling = reasons.iter().find(|reason| !is_absent(reason)).or(reasons.first());
        let failure = telling.map(|(path, cause)| {
            let path = path.to_string_lossy();
            let cause = cause.strip_prefix(&format!("{path}: ")).unwrap_or(cause);
            format!("cannot load {path}: {cause}")
        });
        Err(refusal.or(failure).unwrap_or_else(|| "no library to try".to_owned()))
    }

    /// The name or path that the library was loaded by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The file that the loader found one of the library's symbols in, at the end of any links.
    pub fn file_with(&self, symbol: &str) -> PathBuf {
        let path = self.symbol(symbol).and_then(file_at).unwrap_or_else(|| self.path.clone());
        path.canonicalize().unwrap_or(path)
    }

    /// The address of an exported symbol.
    pub fn symbol(&self, name: &str) -> Option<*const c_void> {
        // SAFETY: any symbol can be read as an address.
        unsafe { self.library.get::<*const c_void>(name) }.ok().map(|symbol| *symbol)
    }
}

fn load(path: &Path) -> Result<libloading::Library, libloading::Error> {
    // SAFETY: these are vendors' libraries, or ones the user named as such, and their
    // initialisers have no preconditions.
    unsafe {
        #[cfg(windows)]
        if path.is_absolute() {
            // Windows looks beside a library for those that it needs only when asked to.
            use libloading::os::windows::{LOAD_WITH_ALTERED_SEARCH_PATH, Library};
            let loaded = Library::load_with_flags(path.as_os_str(), LOAD_WITH_ALTERED_SEARCH_PATH);
            return loaded.map(Into::into);
        }
        libloading::Library::new(path.as_os_str())
    }
}

#[cfg(unix)]
fn file_at(address: *const c_void) -> Option<PathBuf> {
    use std::os::unix::ffi::OsStrExt;
    // SAFETY: the record is plain data, and names a string that lives as long as the library.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut found) != 0 && !found.dli_fname.is_null()).then(|| {
            std::ffi::OsStr::from_bytes(std::ffi::CStr::from_ptr(found.dli_fname).to_bytes()).into()
        })
    }
}

#[cfg(not(unix))]
fn file_at(_address: *const c_void) -> Option<PathBuf> {
    None
}
