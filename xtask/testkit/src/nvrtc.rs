use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

const SOURCE: &str = r#"
#include <dlfcn.h>
#include <string.h>
static const int known[] = {ARCHITECTURES};
int nvrtcVersion(int* major, int* minor) { *major = MAJOR, *minor = MINOR; return 0; }
int nvrtcGetNumSupportedArchs(int* count) { *count = sizeof known / sizeof *known; return 0; }
int nvrtcGetSupportedArchs(int* all) { memcpy(all, known, sizeof known); return 0; }
int finds_builtins(void) { return dlopen(BUILTINS, RTLD_NOW) != 0; }
"#;

/// An installation of NVRTC that says what it is, and compiles nothing. Its `finds_builtins` looks
/// for them as the real one does.
pub struct MockNvrtc(TempDir);

impl MockNvrtc {
    /// Builds one, which knows the GPUs that this release knows.
    pub fn new(major: u32, minor: u32) -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        std::fs::write(folder.path().join("nvrtc.c"), SOURCE).expect("room for the source");
        let oldest = if major < 13 { "70," } else { "" };
        let newest = if (major, minor) >= (12, 8) { ",100,120" } else { "" };
        let builtins = format!("libnvrtc-builtins.so.{major}.{minor}");
        for name in ["libnvrtc.so", &builtins] {
            let mut compiler = Command::new("cc");
            compiler.current_dir(&folder).args(["-shared", "-fPIC", "nvrtc.c", "-o", name]).args([
                format!("-Wl,-soname,{name}"),
                format!("-DMAJOR={major}"),
                format!("-DMINOR={minor}"),
                format!("-DARCHITECTURES={oldest}75,80,86,89,90{newest}"),
                format!("-DBUILTINS=\"{builtins}\""),
            ]);
            assert!(compiler.status().expect("a C compiler").success());
        }
        Self(folder)
    }

    /// The library.
    pub fn path(&self) -> PathBuf {
        self.0.path().join("libnvrtc.so")
    }
}
