//! Running the binary as a script would.

use std::path::PathBuf;
use std::process::Command;

use npyz::{NpyFile, Order, WriteOptions, WriterBuilder};
use serde_json::Value;
use tempfile::TempDir;
use testkit::Simulator;
use wavelane_hal::Device;

/// A working folder with a cache of its own, on one device.
pub struct Shell {
    folder: TempDir,
    pub device: Device,
}

pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A packed test has the binary beside it.
fn binary() -> PathBuf {
    let packed = std::env::current_exe().unwrap().with_file_name("wavelane");
    if packed.exists() { packed } else { env!("CARGO_BIN_EXE_wavelane").into() }
}

impl Shell {
    pub fn on(device: Device) -> Self {
        Self { folder: TempDir::new().unwrap(), device }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn run_with(&self, line: &str, variables: &[(&str, &str)]) -> Outcome {
        self.finish(Command::new(binary()), line, variables)
    }

    /// Runs a script of `sh`, in which `$0` is the binary.
    #[cfg(unix)]
    pub fn run_script(&self, script: &str) -> Outcome {
        let mut command = Command::new("sh");
        command.args(["-c", script]).arg(binary());
        self.finish(command, "", &[])
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    #[cfg(feature = "mpi")]
    pub fn run_on_ranks(&self, count: usize, line: &str) -> Outcome {
        self.finish(testkit::mpiexec(count, &binary()), line, &[])
    }

    fn finish(&self, mut command: Command, line: &str, variables: &[(&str, &str)]) -> Outcome {
        command.args(line.split_whitespace()).current_dir(&self.folder);
        command
            .env("WAVELANE_CACHE_DIR", "cache")
            .env("WAVELANE_DEVICE", self.device.id().to_string());
        let simulator = Simulator::shared();
        if simulator.devices().contains(&self.device) {
            command
                .env("WAVELANE_HIP_LIBRARY", simulator.path())
                .env("WAVELANE_HIPRTC_LIBRARY", simulator.path());
        }
        let output = command.envs(variables.iter().copied()).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Outcome { status: output.status.code().unwrap(), stdout, stderr }
    }

    #[track_caller]
    pub fn results(&self, line: &str, status: i32) -> Vec<Value> {
        let outcome = self.run_with(&format!("{line} --json"), &[]);
        assert_eq!(outcome.status, status, "{line} on {}: {}", self.device, outcome.stderr);
        outcome.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn result(&self, line: &str) -> Value {
        self.results(line, 0).pop().unwrap()
    }

    pub fn put(&self, name: &str, shape: &[u64], order: Order, values: &[f32]) {
        let file = std::fs::File::create(self.path(name)).unwrap();
        let mut writer = WriteOptions::new()
            .default_dtype()
            .shape(shape)
            .order(order)
            .writer(file)
            .begin_nd()
            .unwrap();
        writer.extend(values.iter().copied()).unwrap();
        writer.finish().unwrap();
    }

    pub fn get<T: npyz::Deserialize>(&self, name: &str) -> (Vec<u64>, Vec<T>) {
        let file = NpyFile::new(std::fs::File::open(self.path(name)).unwrap()).unwrap();
        (file.shape().to_vec(), file.into_vec().unwrap())
    }

    /// Each line must exit with status 2, and name its cause.
    #[track_caller]
    pub fn assert_refused(&self, lines_and_causes: &[(&str, &str)]) {
        for (line, cause) in lines_and_causes {
            let Outcome { status, stdout, stderr } = self.run_with(line, &[]);
            assert!(
                status == 2 && stdout.is_empty() && stderr.contains(cause),
                "{line}: {status}, {stderr}"
            );
        }
    }
}
