//! Building for AMD GPUs with a plain clang, which needs no ROCm.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use wavelane_hal::Architecture;
use wavelane_kcache::{CodeObjectVersion, Kernel};

const DEVICE_ONLY: &[&str] =
    &["-x", "hip", "--offload-device-only", "--no-gpu-bundle-output", "-nogpuinc", "-nogpulib"];

pub struct Clang(PathBuf);

impl Clang {
    /// `CLANG`, else the newest on the path.
    pub fn find() -> Result<Self> {
        let usual =
            (19..=24).rev().map(|version| format!("clang-{version}")).chain(["clang".into()]);
        let mut names =
            std::env::var("CLANG").map_or_else(|_| usual.collect(), |name| vec![name]).into_iter();
        let found = names.find(|name| Command::new(name).arg("--version").output().is_ok());
        found
            .map(|name| Self(name.into()))
            .context("no clang found: install clang and lld 19 or later, or set CLANG")
    }

    pub fn compile(
        &self,
        kernel: &Kernel,
        target: &Architecture,
        version: CodeObjectVersion,
    ) -> Result<Vec<u8>> {
        let (folder, program) = (tempfile::tempdir()?, kernel.program());
        for file in kernel.headers().into_iter().chain([&program]) {
            std::fs::write(folder.path().join(file.name()), file.text())?;
        }
        let output = Command::new(&self.0)
            .current_dir(&folder)
            .args(DEVICE_ONLY)
            .args([
                &version.option(),
                &format!("--offload-arch={target}"),
                "-Wall",
                "-Wextra",
                "-Werror",
            ])
            .args(kernel.options(target))
            .args([program.name(), "-o", "kernel.co"])
            .output()?;
        let log = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{} does not compile for {target}:\n{log}", kernel.name());
        Ok(std::fs::read(folder.path().join("kernel.co"))?)
    }
}
