//! A Python script that answers each line with one of its own.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result};

pub struct PyTorch {
    child: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl PyTorch {
    pub fn start(python: &str, script: &str, argument: impl AsRef<OsStr>) -> Result<Self> {
        let mut command = Command::new(python);
        // Else each result on the CPU would be fresh pages, which take longer than most layers.
        command.envs([("MALLOC_MMAP_MAX_", "0"), ("MALLOC_TRIM_THRESHOLD_", "8000000000")]);
        let piped =
            command.args(["-c", script]).arg(argument).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = piped.spawn().with_context(|| format!("cannot start {python}"))?;
        let answers = BufReader::new(child.stdout.take().context("no pipe")?).lines();
        Ok(Self { child, answers })
    }

    pub fn answer(&mut self) -> Result<String> {
        Ok(self.answers.next().context("PyTorch has stopped")??)
    }

    pub fn ask(&mut self, request: &str) -> Result<String> {
        writeln!(self.child.stdin.as_mut().context("no pipe")?, "{request}")?;
        self.answer()
    }

    pub fn finish(mut self) -> Result<()> {
        Ok(self.child.wait().map(drop)?)
    }
}
