//! The back ends, inputs and checks that the conformance suite shares.
//!
//! `WAVELANE_TEST_BACKENDS` narrows the suite to some of `cpu,sim,gpu`, and `PROPTEST_CASES`
//! changes the number of random cases. A crate that uses this one must also depend on `hipsim`, so that
//! cargo builds it: here that would stop `cargo package --workspace`.

mod backends;
#[cfg(unix)]
mod fork;
mod heap;
#[cfg(target_os = "linux")]
mod nvrtc;
mod operand;
mod simulator;

pub use backends::{
    cache, checks_races, devices, gpus, has_turn, is_simulated, is_slow, large_gpus,
    long_sum_terms, options, real_devices, streams,
};
#[cfg(unix)]
pub use fork::passes_in_child;
pub use heap::{CountingAllocator, heap_allocations};
#[cfg(target_os = "linux")]
pub use nvrtc::MockNvrtc;
pub use operand::{
    Arrangement, Outlier, applicable, arrangement, assert_matches, inputs, operand, outlier,
    poisoned,
};
pub use simulator::Simulator;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use proptest::test_runner::{Config, RngSeed};

/// Says that a test cannot run here, past the test harness's capture of output.
pub fn skip(reason: &str) {
    skip_part(std::thread::current().name().unwrap_or("a test"), reason);
}

fn skip_part(what: &str, reason: &str) {
    let _ = writeln!(std::io::stderr(), "SKIPPED {what}: {reason}");
}

/// Runs the calling test again in a process whose simulator is this architecture, unless the
/// variables choose the back ends.
pub fn repeat_on(architecture: &str) {
    let is_set = |name| std::env::var_os(name).is_some();
    if is_set("HIPSIM_DEVICES") || is_set("WAVELANE_TEST_BACKENDS") {
        return;
    }
    let mut command = Command::new(std::env::current_exe().expect("the test's own path"));
    command.args(["--exact", std::thread::current().name().expect("the test's name")]);
    command.env("HIPSIM_DEVICES", architecture).env("WAVELANE_TEST_BACKENDS", "sim");
    let report = command.output().expect("the test starts").stdout;
    let report = String::from_utf8_lossy(&report);
    assert!(report.contains("ok. 1 passed"), "on {architecture}: {report}");
}

/// A path under `WAVELANE_TEST_DATA`. Without that variable, the test is reported as skipped.
pub fn data(path: &str) -> Option<PathBuf> {
    let root = std::env::var_os("WAVELANE_TEST_DATA");
    if root.is_none() {
        skip("WAVELANE_TEST_DATA is not set");
    }
    root.map(|root| PathBuf::from(root).join(path))
}

/// Starts a program on several ranks of this machine, with MPICH's launcher. A hang is a failure.
pub fn mpiexec(ranks: usize, program: &Path) -> Command {
    let mut command = Command::new("mpiexec");
    command.args(["-launcher", "fork", "-hosts", "127.0.0.1", "-n", &ranks.to_string()]);
    command.arg(program).env("UCX_TLS", "sm,self").env("MPIEXEC_TIMEOUT", "300");
    command
}

/// This many cases, the same on every run unless `PROPTEST_RNG_SEED` is set.
pub fn cases(cases: u32) -> Config {
    let is_set = |name| std::env::var_os(name).is_some();
    let usual = Config::default();
    Config {
        cases: if is_set("PROPTEST_CASES") { usual.cases } else { cases },
        rng_seed: if is_set("PROPTEST_RNG_SEED") { usual.rng_seed } else { RngSeed::Fixed(1) },
        max_shrink_time: 10_000,
        failure_persistence: None,
        ..usual
    }
}
