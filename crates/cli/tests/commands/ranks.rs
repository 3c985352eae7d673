//! `wavelane solve` under `mpiexec`.

use serde_json::Value;
use wavelane_hal::Device;

use crate::shell::{Outcome, Shell};

#[test]
fn only_rank_zero_prints_and_it_writes_the_whole_solution() {
    let shell = Shell::on(Device::cpu());
    let noise: String = (0..4096).map(|i| format!("{}\n", i * i % 17)).collect();
    std::fs::write(shell.path("b.txt"), noise).unwrap();
    let line = "solve poisson3d:16 --rhs b.txt --precond amg";
    let serial = shell.result(&format!("{line} --out serial.npy"));
    for (count, flags) in [(4, ""), (2, "--mixed --solver srcg"), (3, "--solver auto")] {
        let Outcome { status, stdout, stderr } =
            shell.run_on_ranks(count, &format!("{line} {flags} --out x.npy --json"));
        assert_eq!((status, &*stderr), (0, ""));
        let result: Value = serde_json::from_str(&stdout).unwrap();
        assert!(result["ranks"] == count && result["nnz"] == serial["nnz"], "{result}");
        assert!(result["error"].as_f64().unwrap() < 1e-8, "{result}");
        let [x, expected] = ["x.npy", "serial.npy"].map(|name| shell.get::<f64>(name).1);
        assert!(x.len() == 4096 && x.iter().zip(expected).all(|(x, y)| (x - y).abs() < 1e-5));
    }
}

#[test]
fn a_failure_on_one_rank_is_one_message_and_one_exit_status() {
    let shell = Shell::on(Device::cpu());
    let file = "%%MatrixMarket matrix coordinate real general\n3 3 3\n1 1 1\n2 2 1\n3 1 1\n";
    std::fs::write(shell.path("singular.mtx"), file).unwrap();
    std::fs::write(shell.path("bad.mtx"), file.replace("2 2 1", "2 2 one")).unwrap();
    for (line, expected, cause) in [
        ("solve bad.mtx", 2, "cannot read bad.mtx: line 4: 'one' is not a number"),
        ("solve singular.mtx --precond jacobi", 2, "rank 2: counting rows from 2: cannot invert"),
        ("solve poisson2d:9 --solver cg --max-iter 2", 1, "iteration-limit"),
        ("solve poisson2d:9 --colour", 2, "unexpected argument"),
    ] {
        let Outcome { status, stdout, stderr } = shell.run_on_ranks(3, line);
        assert_eq!((status, stderr.matches(cause).count()), (expected, 1), "{line}: {stderr}");
        assert_eq!(stdout.lines().count(), if expected == 1 { 2 } else { 0 }, "{stdout}");
    }
}
