use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{capi, cargo};

#[derive(clap::Args)]
pub struct Task {
    /// The folder to fill
    #[arg(long)]
    out: PathBuf,
    /// Cargo features for the tests, such as mpi
    #[arg(long, default_value = "")]
    features: String,
}

impl Task {
    pub fn run(self) -> Result<()> {
        fs::create_dir_all(&self.out)?;
        let programs = cargo::build(
            "build",
            &["--release", "--package", "wavelane-cli", "--package", "peers"],
        )?;
        for program in ["wavelane", "peers"] {
            self.copy_stripped(&cargo::find(&programs, program)?, program)?;
        }

        capi::Task::with_checks(&self.out.join("capi")).run()?;

        let benches = cargo::build("bench", &["--package", "wavelane-sparse", "--no-run"])?;
        self.copy_stripped(&cargo::find(&benches, "host")?, "sparse-bench")?;

        let tests =
            cargo::build("test", &["--workspace", "--no-run", "--features", &self.features])?;
        for built in tests.iter().filter(|built| ["test", "example"].contains(&&*built.kind)) {
            let name = format!("{}-{}-{}", built.kind, built.package, built.target);
            self.copy_stripped(&built.path, &name)?;
        }
        let simulator = cargo::find(&tests, "hipsim")?;
        self.copy_stripped(
            &simulator,
            &simulator.file_name().unwrap_or_default().to_string_lossy(),
        )?;
        let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
        for (from, name) in [
            ("run-packed.sh", "run.sh"),
            ("sanitize.sh", "sanitize.sh"),
            ("peers/workloads/gemm.csv", "gemm.csv"),
            ("peers/workloads/conv.csv", "conv.csv"),
            ("../crates/capi/tests/torch_capture.py", "torch_capture.py"),
            ("peers/conv_cpu.py", "conv_cpu.py"),
            ("peers/scipy_race.py", "scipy_race.py"),
        ] {
            fs::copy(xtask.join(from), self.out.join(name))?;
        }
        println!("packed into {0}; run {0}/run.sh on the GPU machine", self.out.display());
        Ok(())
    }

    fn copy_stripped(&self, from: &Path, name: &str) -> Result<()> {
        let status = Command::new("strip").arg(from).arg("-o").arg(self.out.join(name)).status();
        ensure!(status.context("cannot run strip")?.success(), "cannot strip {}", from.display());
        Ok(())
    }
}
