//! Project chores, run as `cargo xtask TASK`.

mod capi;
mod cargo;
mod fit;
mod kernels;
mod pack;
mod sim;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Builds the kernel catalogue into a bundle, with no GPU and with warnings denied
    Kernels(kernels::Task),
    /// Runs a command with the simulated HIP runtime as hip:0
    Sim(sim::Task),
    /// Gathers the binary, tests and peer benchmarks for a GPU machine that has no Rust
    Pack(pack::Task),
    /// Builds and installs the C libraries: libblas.so.3, librocblas and libhipblas
    Capi(capi::Task),
    /// Fits a family's cost profile to the times that `wavelane tune` measured
    Fit(fit::Task),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Kernels(task) => task.run().map(|()| ExitCode::SUCCESS),
        Task::Capi(task) => task.run().map(|()| ExitCode::SUCCESS),
        Task::Fit(task) => task.run().map(|()| ExitCode::SUCCESS),
        Task::Sim(task) => task.run(),
        Task::Pack(task) => task.run().map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}
