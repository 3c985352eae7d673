use std::fs;

use wavelane_hal::{Architecture, Device, ElementType};
use wavelane_kcache::Bundle;

use crate::shell::{Outcome, Shell};

const LOG: &str = "\
    ./rocblas-bench -f gemm -r f32_r -m 33 -n 17 -k 9 --transposeB T\n\
    MIOpenDriver convfp16 -n 1 -c 1 -H 6 -W 6 -k 8 -y 3 -x 3 -p 1 -q 1 -F 1\n";
const DEPLOYED: [(&str, &str); 3] =
    [("WAVELANE_BUNDLES", "built"), ("WAVELANE_COMPILE", "0"), ("WAVELANE_CACHE_DIR", "empty")];

/// A shell on a real GPU if there is one, and the flag that names its architecture.
fn on_a_gpu() -> Option<(Shell, String)> {
    let device = testkit::gpus().into_iter().rfind(|gpu| {
        // The simulator poses as an NVIDIA GPU too, whose offline twin would ask for NVRTC.
        Device::offline(&gpu.properties().architecture, None).unwrap().id().backend()
            == gpu.id().backend()
    })?;
    let arch = format!("--arch {}", device.properties().architecture);
    Some((Shell::on(device), arch))
}

#[track_caller]
fn expect_to_run_deployed(shell: &Shell, line: &str) {
    let Outcome { status, stdout, stderr } = shell.run_with(line, &DEPLOYED);
    assert!(status == 0 && stdout.contains("verified") && stderr.is_empty(), "{stdout}{stderr}");
}

#[test]
fn a_bundle_built_from_a_log_serves_its_calls_with_compiling_off() {
    let Some((shell, arch)) = on_a_gpu() else { return };
    fs::write(shell.path("log"), LOG).unwrap();
    let units = shell.device.properties().compute_units;
    let built = shell.result(&format!("bundle log {arch} --compute-units {units} --out built"));
    assert!((2..8).contains(&built["kernels"].as_u64().unwrap()), "{built}");
    expect_to_run_deployed(&shell, "replay log");

    let Outcome { status, stderr, .. } = shell.run_with("blas -f axpy -r f64_r", &DEPLOYED);
    assert!(status == 2 && stderr.contains(&format!("wavelane bundle {arch}")), "{stderr}");
}

#[test]
fn a_bundle_is_built_by_library_and_type_from_whatever_is_prebuilt() {
    let (shell, target) = (Shell::on(Device::cpu()), Architecture::new("gfx11-generic"));
    let (blas, sparse) = (wavelane_blas::catalogue(&target), wavelane_sparse::catalogue(&target));
    let mut earlier = Bundle::new();
    for kernel in blas.iter().chain(&sparse) {
        // SAFETY: only an offline device loads this, and it does not look at its code.
        unsafe { earlier.insert(kernel, &target, Vec::new()) };
    }
    earlier.save(shell.path("earlier")).unwrap();
    let simulator = testkit::Simulator::shared();
    let variables = [
        ("WAVELANE_BUNDLES", "earlier"),
        ("WAVELANE_HIPRTC_LIBRARY", simulator.path().to_str().unwrap()),
    ];
    let line = "bundle --arch gfx11-generic --library blas --type f16,C64 --out built";
    let Outcome { stdout, stderr, .. } = shell.run_with(line, &variables);
    assert!(stdout.contains("compiled 0"), "{stdout}{stderr}");

    let built = Bundle::open(shell.path("built")).unwrap();
    let has = |kernel| built.get(kernel, &target).is_some();
    let of_type = |wanted| blas.iter().filter(move |kernel| kernel.types() == [wanted]);
    assert!(
        of_type(ElementType::F16).chain(of_type(ElementType::C64)).all(has) && !built.is_empty()
    );
    assert!(
        !of_type(ElementType::F64).chain(sparse.iter().filter(|it| !blas.contains(it))).any(has)
    );
}

#[test]
fn what_cannot_be_bundled_is_refused_and_leaves_the_file_alone() {
    let shell = Shell::on(Device::cpu());
    fs::write(shell.path("log"), LOG).unwrap();
    fs::write(shell.path("built"), "earlier").unwrap();
    shell.assert_refused(&[
        ("bundle --arch vega --out built", "expected a GPU target"),
        ("bundle --arch gfx942 --out built --type f8", "expected one of f16"),
        ("bundle --arch gfx942 --out built absent", "cannot read absent"),
        ("bundle --arch gfx942 --out built log --library blas", "cannot be used with"),
    ]);
    for choice in ["log", "--library sparse --type f64"] {
        let line = format!("bundle --arch gfx942 --out built {choice}");
        let Outcome { status, stderr, .. } =
            shell.run_with(&line, &[("WAVELANE_HIPRTC_LIBRARY", "absent")]);
        assert!(status == 2 && stderr.contains("hiprtc is unavailable"), "{stderr}");
        assert_eq!(stderr.lines().count(), 1, "{stderr}");
    }
    assert_eq!(fs::read(shell.path("built")).unwrap(), b"earlier");
}
