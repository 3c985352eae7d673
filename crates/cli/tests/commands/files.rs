//! No command loses a file, or panics over one.

use std::fs;

use npyz::Order;
use wavelane_hal::Device;

use crate::shell::{Outcome, Shell};

const MATRIX: &str = "%%MatrixMarket matrix coordinate real general\n2 2 2\n1 1 4\n2 2 2\n";

#[test]
fn a_failed_run_replaces_nothing() {
    let shell = Shell::on(Device::cpu());
    let names = ["x.mtx", "x.npy"];
    names.iter().for_each(|name| fs::write(shell.path(name), "old").unwrap());
    let line = "solve poisson2d:30 --max-iter 3";
    let Outcome { status, stderr, .. } =
        shell.run_with(&format!("{line} --out x.mtx --save ."), &[]);
    assert!(status == 1 && stderr.contains("x.mtx is unchanged"), "{stderr}");
    assert_eq!(names.map(|name| shell.read(name)), ["old"; 2]);

    shell.results(&format!("{line} --out new.npy"), 1);
    assert_eq!(shell.get::<f64>("new.npy").0, [900]);
}

#[test]
fn a_write_that_runs_out_of_room_replaces_nothing() {
    let shell = Shell::on(Device::cpu());
    for (option, name) in
        [("--out", "x.mtx"), ("--out", "x.npy"), ("--out", "x.mtx.gz"), ("--plot", "x.svg")]
    {
        fs::write(shell.path(name), "old").unwrap();
        let script = format!("trap '' XFSZ; ulimit -f 0; $0 solve poisson2d:9 {option} {name}");
        let Outcome { status, stderr, .. } = shell.run_script(&script);
        assert!(status == 2 && stderr.contains(&format!("cannot write {name}")), "{stderr}");
        assert_eq!(shell.read(name), "old");
    }
    assert!(!shell.run_script("ls -A").stdout.contains(".part"));
}

#[test]
fn no_input_is_replaced_under_any_name() {
    let shell = Shell::on(Device::cpu());
    let texts = [("a.mtx", MATRIX), ("b.txt", "1\n2\n"), ("log", "rocblas-bench -f dot\n")];
    texts.iter().for_each(|(name, text)| fs::write(shell.path(name), text).unwrap());
    std::os::unix::fs::symlink("a.mtx", shell.path("soft")).unwrap();
    fs::hard_link(shell.path("a.mtx"), shell.path("hard")).unwrap();
    ["x.npy", "w.npy", "y.npy"].iter().for_each(|name| shell.put(name, &[1], Order::C, &[3.0]));
    let lines = [
        "solve a.mtx --out a.mtx",
        "solve a.mtx --out soft",
        "solve hard --plot ./a.mtx",
        "solve a.mtx --rhs b.txt --out b.txt",
        "solve a.mtx --guess b.txt --out b.txt",
        "conv -n 1 -c 1 -k 1 -H 1 -W 1 -y 1 -x 1 -F 1 --beta 1 --load . --save .",
        "bundle log --arch gfx942 --out log",
    ];
    shell.assert_refused(&lines.map(|line| (line, "which this command reads")));
    shell.assert_refused(&[("solve a.mtx --out x --plot x", "both name x")]);
    texts.iter().for_each(|&(name, text)| assert_eq!(shell.read(name), text));
    assert_eq!(shell.get::<f32>("y.npy").1, [3.0]);
}

#[cfg(feature = "sqlite")]
#[test]
fn no_database_of_a_cache_is_replaced() {
    let shell = Shell::on(Device::cpu());
    shell.result("blas -f gemm -m 3 -n 4 -k 5 --tune");
    shell.assert_refused(&[
        ("cache export cache/tuning.sqlite", "cannot write cache/tuning.sqlite"),
        ("cache export cache/tuning.sqlite-wal", "cannot write"),
        ("solve poisson2d:3 --out cache/kernels.sqlite", "cannot write"),
    ]);
    assert!(shell.result("cache verify")["records"].as_u64() > Some(0));
}

#[test]
fn pipes_and_open_descriptors_are_written_to() {
    let shell = Shell::on(Device::cpu());
    for script in [
        "$0 solve poisson2d:2 --out /dev/stdout | cat",
        "$0 solve poisson2d:2 --out /dev/stdout >out && cat out",
        "$0 solve poisson2d:2 --out /dev/fd/3 3>third >out && cat third out",
        "mkfifo pipe; $0 solve poisson2d:2 --out pipe >out & cat pipe; wait; cat out",
    ] {
        let stdout = shell.run_script(script).stdout;
        assert!(
            stdout.starts_with("%%MatrixMarket") && stdout.ends_with("verified\n"),
            "{script}: {stdout}"
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_or_closed_stream_gives_the_usual_status() {
    let shell = Shell::on(Device::cpu());
    fs::write(shell.path("log"), "rocblas-bench -f dot -n x\n").unwrap();
    for (line, status) in [
        ("spmv absent 2>/dev/full", 2),
        ("spmv absent 2>&-", 2),
        ("replay log 2>/dev/full", 2),
        ("solve poisson2d:30 --max-iter 3 2>/dev/full", 1),
        ("blas -f dot >/dev/full 2>&1", 2),
        ("info >/dev/full 2>&1", 2),
        ("blas -f dot >&-", 0),
    ] {
        assert_eq!(shell.run_script(&format!("$0 {line}")).status, status, "{line}");
    }
}
