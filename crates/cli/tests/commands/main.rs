//! The command line, as scripts use it.

mod attention;
mod blas;
mod bundle;
#[cfg(feature = "sqlite")]
mod cache;
mod conv;
mod endurance;
#[cfg(unix)]
mod files;
mod logs;
mod npy;
#[cfg(feature = "mpi")]
mod ranks;
mod replay;
mod shell;
mod solve_auto;
mod solve_input;
mod sparse;
mod verify;

use serde_json::json;
use wavelane_hal::Device;

use shell::{Outcome, Shell};

#[test]
fn the_demo_verifies_three_jobs_and_a_second_process_compiles_nothing() {
    for shell in testkit::devices().into_iter().map(Shell::on) {
        let [first, second] = [(); 2].map(|()| shell.results("demo", 0));
        assert_eq!(
            first.iter().map(|result| &result["op"]).collect::<Vec<_>>(),
            ["gemm", "conv-forward", "solve"]
        );
        assert_eq!(first[2]["compiled"] == 0, shell.device.is_cpu());
        for result in second {
            assert_eq!(
                (&result["device"], &result["compiled"]),
                (&json!(shell.device.id().to_string()), &json!(0))
            );
            assert!(
                result["us"].as_f64() > Some(0.0) && result["error"].as_f64().unwrap() < 1e-2,
                "{result}"
            );
        }
        let on_tensor_cores =
            first[..2].iter().all(|result| result["solver"].as_str().unwrap().contains("hopper"));
        assert_eq!(on_tensor_cores, shell.device.properties().architecture.is_hopper());
    }
}

#[test]
fn without_a_gpu_the_cpu_takes_over_and_info_says_why() {
    let shell = Shell::on(Device::cpu());
    let absent = [
        ("WAVELANE_DEVICE", ""),
        ("WAVELANE_HIP_LIBRARY", "no-hip"),
        ("WAVELANE_CUDA_LIBRARY", "no-cuda"),
    ];
    assert!(shell.run_with("blas -f dot", &absent).stdout.contains("on cpu"));
    let info = shell.run_with("info", &absent).stdout;
    assert!(
        info.contains("cannot load no-hip")
            && info.contains("compute units")
            && info.contains("cache: cache"),
        "{info}"
    );
    assert_eq!(
        shell.result("info")["devices"].as_array().unwrap().last().unwrap()["device"],
        "cpu"
    );
}

#[test]
fn the_accuracy_option_rules_solvers_out() {
    let shell = Shell::on(Device::cpu());
    let line = "conv -n 1 -c 8 -H 8 -W 8 -k 8 -F 1 --algo winograd --accuracy";
    assert!(
        shell.result(&format!("{line} normwise"))["solver"].as_str().unwrap().contains("winograd")
    );
    shell.assert_refused(&[
        (&format!("{line} full"), "accura"),
        (&format!("{line} exact"), "expected full"),
    ]);
}

#[test]
fn bad_input_exits_with_two_and_names_the_cause() {
    let shell = Shell::on(Device::cpu());
    shell.assert_refused(&[
        ("demo --device tpu", "unknown device 'tpu'"),
        ("demo --device cuda:99", "unavailable"),
    ]);
    for variable in ["WAVELANE_DEVICE", "WAVELANE_COMPILE", "WAVELANE_BUNDLES"] {
        let Outcome { status, stderr, .. } =
            shell.run_with("blas -f dot", &[(variable, "nonsense")]);
        assert!(status == 2 && stderr.contains(variable), "{stderr}");
    }
}

#[test]
fn the_selftest_passes_on_the_cpu_and_on_a_gpu_that_nobody_has_listed() {
    let unlisted = [("HIPSIM_DEVICES", "gfx1799")];
    for (device, line) in
        [(Device::cpu(), "selftest"), (testkit::Simulator::shared().device(), "selftest --quick")]
    {
        let Outcome { status, stdout, stderr } = Shell::on(device).run_with(line, &unlisted);
        assert!(status == 0 && stdout.ends_with("All passed.\n"), "{stdout}{stderr}");
    }
}
