use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};

use crate::cargo;

#[derive(clap::Args)]
pub struct Task {
    /// The architectures of hip:0, hip:1 and so on, separated by commas
    #[arg(long, default_value = "gfx942")]
    arch: String,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Task {
    pub fn run(self) -> Result<ExitCode> {
        let simulator = cargo::find(&cargo::build("build", &["--package", "hipsim"])?, "hipsim")?;
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).env("HIPSIM_DEVICES", &self.arch);
        command.env("WAVELANE_HIP_LIBRARY", &simulator).env("WAVELANE_HIPRTC_LIBRARY", &simulator);
        // Simulated timings must never reach a real cache.
        if std::env::var_os("WAVELANE_CACHE_DIR").is_none_or(|folder| folder.is_empty()) {
            command.env("WAVELANE_CACHE_DIR", simulator.with_file_name("hipsim-cache"));
        }
        let status =
            command.status().with_context(|| format!("cannot run {:?}", self.command[0]))?;
        match status.code() {
            Some(code) => Ok(ExitCode::from(code as u8)),
            None => bail!("the command ended with {status}"),
        }
    }
}
