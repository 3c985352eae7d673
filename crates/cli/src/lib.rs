//! The `wavelane` command: a thin layer over the library crates. It is a library only for the
//! sake of its tests, and promises no interface.

// Those macros panic when their stream is full.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod command_log;
mod commands;
mod files;
pub mod harness;
mod launcher;
mod npy;
mod report;
mod run;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;

use commands::{
    attention, blas, bundle, cache, conv, demo, info, replay, selftest, solve, spmv, tune,
};

/// Runs, checks and times BLAS, convolutions and sparse solves on AMD GPUs, NVIDIA GPUs and CPUs
#[derive(Parser)]
#[command(name = "wavelane", version, args_override_self = true)]
enum Command {
    /// A GEMM, a convolution and a sparse solve on the best device, each verified and timed
    Demo(demo::Demo),
    /// Lists the devices, the compilers and the cache, and says why a back end is unavailable
    Info(info::Info),
    /// One BLAS call, with rocblas-bench's flags
    Blas(Box<blas::Flags>),
    #[command(flatten)]
    Conv(Box<conv::Command>),
    /// One attention, forward and backward
    Attention(attention::Call),
    /// y = A·x, where element j of x is 1 + (j mod 7)
    Spmv(spmv::Spmv),
    /// Solves A·x = b
    Solve(Box<solve::Solve>),
    /// Runs each rocblas-bench, hipblaslt-bench or MIOpenDriver command line in a log, or its YAML
    Replay(replay::Replay),
    /// Tunes the problems in such a log or in a MIOpen find-db, and records the fastest solvers for later calls
    Tune(tune::Tune),
    /// Checks every operation and solver against its reference, as a report to paste into a bug
    Selftest(selftest::Selftest),
    /// Looks after the kernel cache and the tuning records
    Cache(cache::Upkeep),
    /// Builds kernels ahead of time, for GPUs that need not be there
    Bundle(bundle::Build),
}

/// Runs the process's command line.
pub fn main() -> ExitCode {
    let level = if launcher::is_follower() { "off" } else { "warn" };
    env_logger::Builder::from_env(env_logger::Env::new().filter_or("WAVELANE_LOG", level))
        .format(|out, record| {
            writeln!(out, "{}: {}", record.level().as_str().to_lowercase(), record.args())
        })
        .init();
    let command = match Command::try_parse() {
        Ok(command) => command,
        Err(usage) if launcher::is_follower() => return ExitCode::from(usage.exit_code() as u8),
        Err(usage) => usage.exit(),
    };
    let passed = match command {
        Command::Demo(demo) => demo.run(),
        Command::Info(info) => info.run().map(|()| true),
        Command::Blas(call) => call.run(),
        Command::Conv(command) => command.run(),
        Command::Attention(call) => call.run(),
        Command::Spmv(product) => product.run(),
        Command::Solve(solve) => solve.run(),
        Command::Replay(replay) => replay.run(),
        Command::Tune(tune) => tune.run(),
        Command::Selftest(selftest) => selftest.run(),
        Command::Cache(upkeep) => upkeep.run(),
        Command::Bundle(build) => build.run().map(|()| true),
    };
    match passed {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            print_error(&error);
            ExitCode::from(2)
        }
    }
}

fn print_error(error: &anyhow::Error) {
    if !is_broken_pipe(error) && !error.is::<launcher::Reported>() {
        complain(format_args!("error: {error:#}"));
    }
}

/// If standard error cannot take it, the exit status must speak alone.
fn complain(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("{message}\n").as_bytes());
}

/// A reader such as `head` has left, and wants no message.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == ErrorKind::BrokenPipe)
}
