//! The logs that calls write.

use wavelane_hal::Device;

use crate::shell::Shell;

#[test]
fn a_log_is_unchanged_by_a_command_that_reads_it() {
    let (shell, log) = (Shell::on(Device::cpu()), "./rocblas-bench -f gemm -m 3 -n 4 -k 5\n");
    std::fs::write(shell.path("app.log"), log).unwrap();
    std::fs::hard_link(shell.path("app.log"), shell.path("alias")).unwrap();
    for line in ["replay app.log", "replay alias", "tune app.log --budget 5"] {
        let outcome =
            shell.run_with(line, &[("ROCBLAS_LAYER", "7"), ("ROCBLAS_LOG_PATH", "app.log")]);
        assert_eq!((outcome.status, &*shell.read("app.log")), (0, log), "{line}");
    }
}

#[test]
fn processes_that_share_a_log_keep_every_line_whole() {
    const CALLS: usize = 300;
    let shell = Shell::on(Device::cpu());
    let script = (0..CALLS).map(|n| format!("rocblas-bench -f dot -n {n} -i 1\n"));
    std::fs::write(shell.path("calls"), String::from_iter(script)).unwrap();
    let replay =
        || shell.run_with("replay calls", &[("ROCBLAS_LAYER", "7"), ("ROCBLAS_LOG_PATH", "all")]);
    std::thread::scope(|scope| drop([scope.spawn(replay), scope.spawn(replay)]));
    let all = shell.read("all");
    for (start, end) in [
        ("rocblas_sdot,", ",atomics_not_allowed"),
        ("./rocblas-bench -f dot", " --atomics_not_allowed"),
        ("- { rocblas_function", "call_count: 1 }"),
    ] {
        let whole = all.lines().filter(|line| line.starts_with(start) && line.ends_with(end));
        assert_eq!(whole.count(), 2 * CALLS, "{start}");
    }
}
