//! All three libraries under faults, and over a long run.

use std::process::Command;

use testkit::Simulator;
use wavelane_blas::Blas;
use wavelane_cli::harness;
use wavelane_dnn::{Activation, Convolution, Dnn};
use wavelane_hal::{Device, Error, Stream};
use wavelane_kcache::Cache;
use wavelane_sparse::{Generator, Method, Solver, Sparse};

/// The device's error, as one of the libraries returned it.
fn device_error(error: &anyhow::Error) -> Option<&Error> {
    error.downcast_ref().or_else(|| match (error.downcast_ref(), error.downcast_ref()) {
        (Some(wavelane_blas::Error::Device(cause)), _) => Some(cause),
        (_, Some(wavelane_dnn::Error::Device(cause))) => Some(cause),
        _ => match (error.downcast_ref(), error.downcast_ref()) {
            (Some(wavelane_sparse::Error::Device(cause)), _) => Some(cause),
            (_, Some(wavelane_kcache::Error::Device(cause))) => Some(cause),
            _ => None,
        },
    })
}

/// Moves a fault through each job until the job ends before it, and counts the failures.
fn fail_in_turn(inject: fn(&Simulator, usize), is_expected: fn(&Error) -> bool) -> usize {
    let (simulator, cache) = (Simulator::private(), testkit::cache());
    let device = simulator.device();
    let passes = |job: &dyn Fn(&Stream, &Cache) -> anyhow::Result<bool>, after| {
        inject(&simulator, after);
        let outcome = job(&device.stream().unwrap(), &cache);
        device.trim_memory().unwrap();
        assert_eq!((device.memory_usage().in_use, simulator.live_allocations()), (0, 0), "{after}");
        let Some(error) = outcome.map(|passed| assert!(passed, "{after}")).err() else {
            return true;
        };
        assert!(device_error(&error).is_some_and(is_expected), "after {after}: {error:?}");
        false
    };
    let count = |job| (0..10_000).position(|after| passes(&job, after)).unwrap();
    let failures = harness::demo_jobs().map(count);
    println!("the demo failed cleanly at {failures:?} points");
    failures.iter().sum()
}

#[test]
fn each_allocation_of_the_demo_may_fail() {
    let is_expected = |error: &Error| matches!(error, Error::OutOfMemory { .. });
    assert!(fail_in_turn(Simulator::exhaust_memory, is_expected) > 10);
}

#[test]
fn each_launch_of_the_demo_may_fail() {
    assert!(
        fail_in_turn(Simulator::fail_launch, |error| matches!(error, Error::Driver { .. })) > 10
    );
}

const CALLS_IN_A_ROUND: usize = 10;

/// Every size comes round, and so do new streams and handles.
fn mixed_calls(device: &Device, calls: usize) -> anyhow::Result<()> {
    const ROUNDS_ON_A_STREAM: usize = 100;
    let host = Generator::Poisson2d(2).generate::<f64>()?;
    for _ in 0..calls / CALLS_IN_A_ROUND / ROUNDS_ON_A_STREAM {
        let (stream, other) = (device.stream()?, device.stream()?);
        let blas = Blas::with_options(&stream, testkit::options())?;
        let dnn = Dnn::with_options(&other, testkit::options())?;
        let sparse = Sparse::with_options(&stream, testkit::options())?;
        let (a, b) = (sparse.upload(&host)?, stream.upload(&[1.0; 4])?);
        let mut solver = Solver::new(&sparse, Method::Cg, &a)?;
        for n in (1..=4).cycle().take(ROUNDS_ON_A_STREAM) {
            let (x, mut y) = (stream.upload(&[1.0f32; 16])?, other.zeros::<f32>(16)?);
            blas.gemm(1.0, x.matrix(n, n)?, x.matrix(n, n)?, 0.0, y.matrix_mut(n, n)?)?;
            blas.axpy(1.0, &x, &mut y)?;
            let (mut sum, square) = (stream.zeros::<f32>(1)?, [1, 1, n, n]);
            dnn.activate_in_place(Activation::Relu, y.view_mut(square)?)?;
            dnn.forward(
                &Convolution::new(),
                y.view(square)?,
                x.view(square)?,
                sum.view_mut([1; 4])?,
            )?;
            assert_eq!(stream.download(&sum)?, [(n * n * (n + 1)) as f32]);
            assert!(solver.solve(&b, &mut stream.zeros(4)?)?.converged());
        }
    }
    Ok(())
}

fn resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

#[test]
fn a_million_mixed_calls_leave_memory_flat() {
    const ALONE: &str = "WAVELANE_TEST_IS_ALONE";
    if !cfg!(target_os = "linux") {
        return testkit::skip("it reads /proc");
    }
    // Other tests would disturb the process's figures.
    if std::env::var_os(ALONE).is_none() {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
        let output = command.env(ALONE, "1").output().unwrap();
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|x| String::from_utf8_lossy(x));
        assert!(output.status.success() && stdout.contains(" 1 passed"), "{stdout}{stderr}");
        return print!("{stdout}");
    }
    let simulated = Simulator::shared().devices();
    for device in testkit::devices().iter().filter(|device| !simulated[1..].contains(device)) {
        let calls = if simulated.contains(device) { 10_000 } else { 1_000_000 };
        let usage = || {
            device.synchronize().unwrap();
            (resident_bytes(), device.memory_usage().in_use + device.memory_usage().cached)
        };
        mixed_calls(device, calls / 5).unwrap();
        let before = usage();
        mixed_calls(device, calls).unwrap();
        let (after, context) = (usage(), format!("{calls} calls on {device}"));
        println!("{context}: host and device bytes went from {before:?} to {after:?}");
        assert!(after.0 < before.0 + (512 << 10) && after.1 <= before.1, "{context}");
    }
}
