use std::fmt::Write;

use wavelane_blas::classic::Function;
use wavelane_hal::{Device, ElementType};

use crate::shell::{Outcome, Shell};

const GEMM: &str = "./rocblas-bench -f gemm -m 3 -n 4 -k 5";

fn shell_with(log: impl AsRef<[u8]>) -> Shell {
    let shell = Shell::on(Device::cpu());
    std::fs::write(shell.path("log"), log).unwrap();
    shell
}

/// Every function in every form and in these types, with the other flags drawn at random.
fn every_function(types: &[(ElementType, &str)], repeats: usize) -> String {
    let (mut rng, mut log) = (fastrand::Rng::with_seed(1), String::new());
    let mut pick = |choices: &'static str| rng.choice(Vec::from_iter(choices.split(' '))).unwrap();
    for (function, (_, name)) in Function::all().flat_map(|function| {
        types
            .iter()
            .filter(move |pair| function.takes_input(pair.0))
            .map(move |pair| (function, pair))
    }) {
        for form in ["", "_batched", "_strided_batched"].repeat(repeats) {
            let function = function.to_string();
            let (stem, extension) =
                function.split_at(function.find("_ex").unwrap_or(function.len()));
            write!(log, "rocblas-bench -f {stem}{form}{extension} -r {name} -i 1").unwrap();
            for (flags, choices) in [
                ("-m -n -k", "0 1 2 5 9 9"),
                ("--kl --ku --batch_count", "1 2 3"),
                ("--transposeA --transposeB", "N T C"),
                ("--side", "L R"),
                ("--geam_ex_op", "0 1"),
                ("--uplo", "U L"),
                ("--diag", "N U"),
                ("--alpha --beta", "0 1 -1.5 0.3"),
                ("--alphai --betai", "0 0.5"),
                ("--lda --ldb --ldc", "19 24"),
                ("--incx --incy", "1 2 -1 -3"),
            ] {
                flags.split(' ').for_each(|flag| write!(log, " {flag} {}", pick(choices)).unwrap());
            }
            log.push('\n');
        }
    }
    log
}

#[test]
fn every_function_verifies_and_logs_lines_that_replay_as_themselves() {
    use ElementType::*;
    let all_types = [(F16, "h"), (Bf16, "bf16_r"), (F32, "s"), (F64, "d"), (C32, "c"), (C64, "z")];
    for (index, shell) in testkit::devices().into_iter().map(Shell::on).enumerate() {
        // Each type costs the simulator a dozen compilations.
        let log = match testkit::is_simulated(&shell.device) {
            true if index > 1 => continue,
            true => every_function(&[(C32, "c")], 1),
            false => every_function(&all_types, 4),
        };
        std::fs::write(shell.path("0"), &log).unwrap();
        let [first, second] = [("0", "1"), ("1", "2")].map(|(from, to)| {
            let variables = [("ROCBLAS_LAYER", "2"), ("ROCBLAS_LOG_BENCH_PATH", to)];
            let Outcome { status, stdout, stderr } =
                shell.run_with(&format!("replay {from} --verify full"), &variables);
            assert_eq!(status, 0, "on {}: {stderr}", shell.device);
            assert!(
                stdout.ends_with(&format!("ran {}, failed 0, skipped 0\n", log.lines().count()))
            );
            std::fs::read_to_string(shell.path(to)).unwrap()
        });
        assert!(first == second);
    }
}

#[test]
fn commands_are_found_whatever_surrounds_them() {
    let log = format!(
        "12:00 [rank 0] {GEMM} 2>&1 | tee out\r\n{{\"cmd\": \"{GEMM}\", \"ms\": 1}}\nrocblas-bench is slow\n\
         C:\\bin\\rocblas-bench.exe -f dot \\\n  -n 7 --atomics_not_allowed # note\n\
         MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver conv -n 1 -F 1 -t 1 --save stray\n\
         MIOpenDriver pool -n 1; MIOpenDriver pool -n 2; rocblas-bench -f set_get_vector\n"
    );
    let utf16 = Vec::from_iter(format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes));
    for shell in [shell_with(&log), shell_with(utf16)] {
        let Outcome { status, stdout, .. } = shell.run_with("replay log", &[]);
        assert!(
            status == 0
                && stdout.ends_with("ran 4, failed 0, skipped 3 (2 pool, 1 set_get_vector)\n"),
            "{stdout}"
        );
        let selected = shell.results("replay log --dry-run", 0);
        assert!(
            selected.len() == 4
                && selected
                    .iter()
                    .all(|line| line["solver"].is_string() && line.get("us").is_none())
        );
        assert!(!shell.path("stray").exists());
    }
}

#[test]
fn a_bad_line_is_named_and_stops_no_other() {
    let shell = shell_with(format!("{GEMM}\n{GEMM} --lda x\n{GEMM}\n"));
    let Outcome { status, stdout, stderr } = shell.run_with("replay log --json", &[]);
    assert!(
        status == 2
            && stdout.lines().count() == 2
            && stderr.contains("line 2: invalid value 'x' for '--lda"),
        "{stderr}"
    );
    shell_with("nothing\n").assert_refused(&[
        ("replay log", "has no rocblas-bench"),
        ("tune absent", "cannot read absent"),
    ]);
}

#[test]
fn tuning_a_log_decides_later_calls() {
    let shell = shell_with(format!("{GEMM}\n{GEMM}\n"));
    assert_eq!(shell.results("tune log --budget 0", 0).len(), 0);
    assert_eq!(shell.results("tune log --budget 20", 0).len(), 1);
    assert!(
        shell
            .run_with("replay log --dry-run --explain", &[])
            .stdout
            .contains("your tuning records")
    );
}

#[test]
fn real_benchmark_scripts_parse_and_on_a_real_gpu_verify() {
    let Some(path) = testkit::data("blas/rocblas_bench_lines.txt") else { return };
    for shell in testkit::devices().into_iter().map(Shell::on) {
        let is_real_gpu = !shell.device.is_cpu() && !testkit::is_simulated(&shell.device);
        if is_real_gpu || shell.device.is_cpu() {
            let option = if is_real_gpu { "" } else { "--dry-run" };
            assert_eq!(shell.results(&format!("replay {} {option}", path.display()), 0).len(), 117);
        }
    }
}

#[test]
fn the_commas_of_a_list_are_kept_and_those_after_a_command_are_not() {
    let line = "wavelane conv -n 1 -c 2 -H 3 -W 3 -k 2 -F 1";
    let lists = "--in_strides=40,20,20,4,1 --activation clamp:-1,1";
    let shell = shell_with(format!("[\"{line} {lists}\",\n{line},0.25\n"));
    assert_eq!(shell.results("replay log", 0).len(), 2);
}

#[test]
fn our_profile_of_every_function_replays_as_itself() {
    use ElementType::*;
    let shell = shell_with(every_function(&[(Bf16, "bf16_r"), (F32, "s"), (C64, "z")], 1));
    let [first, second] = [("log", "1"), ("1", "2")].map(|(from, to)| {
        let variables = [("ROCBLAS_LAYER", "4"), ("ROCBLAS_LOG_PROFILE_PATH", to)];
        let Outcome { status, stdout, stderr } =
            shell.run_with(&format!("replay {from}"), &variables);
        assert!(status == 0 && stdout.ends_with("failed 0, skipped 0\n"), "{stderr}");
        shell.read(to)
    });
    assert!(first.lines().count() > 300 && first == second);
}

#[test]
fn hipblaslt_s_lines_and_the_vendors_yaml_replay_and_tune_or_are_counted() {
    let matmul = "hipblaslt-bench --api_method c -m 96 -n 1 -k 25 --lda 25 --ldb 25 --ldc 96 --ldd 96  \
        --stride_a 0 --stride_b 0 --stride_c 0 --stride_d 0 --alpha 1.000000 --beta 0.000000 \
        --transA T --transB N --batch_count 1 --batch_mode 0 --scaleA 0 --scaleB 0 --a_type bf16_r \
        --b_type bf16_r --c_type bf16_r --d_type bf16_r --scale_type f32_r --bias_type bf16_r \
        --compute_type f32_r --algo_method index --solution_index 7 --activation_type none \
        --any_stride --rotating 0 --cold_iters 0 --iters 0";
    let shell = shell_with(format!(
        "{matmul}\n{matmul} --bias_vector --bias_source d --activation_type gelu\n\
         hipblaslt-bench -m 3 -n 4 -k 5 --batch_count 2 -v\n\
         - {{ function: matmul, M: 6, N: 7, K: 8, transA: T, a_type: f32_r, b_type: f32_r,\n  \
         c_type: f32_r, d_type: f32_r, compute_type: c_xf32_r, bias_vector: false, use_e: false, call_count: 2 }}\n\
         - {{ rocblas_function: \"rocblas_dtrsm_64\", side: 'R', m: 5, n: 6, call_count: 1 }}\n\
         {matmul} --a_type f8_r\n{matmul} --scaleC --scaleD\n\
         - {{ rocblas_function: \"rocblas_gemm_ex3\", call_count: 1 }}\n\
         - {{ rocblas_function: \"rocblas_sgemm\", M: [1, 2] }}\n"
    ));
    let skipped = "skipped 4 (1 YAML that is not one { } of single values, \
        1 gemm_ex3 of s/s/s/s, \
        1 matmul of f8e4m3/bf16_r/bf16_r/bf16_r, 1 matmul with scaleC)\n";
    let Outcome { status, stdout, stderr } = shell.run_with("replay log", &[]);
    assert!(
        status == 0 && stdout.ends_with(&format!("ran 5, failed 0, {skipped}")),
        "{stdout}{stderr}"
    );
    for problem in ["bf16 96×1×25", "ex f16 3×4×5, 2 times", "f32 6×7×8", "trsm f64 5×6"] {
        assert!(stdout.contains(problem), "{problem}: {stdout}");
    }
    let tuned = shell.run_with("tune log --budget 20", &[]).stdout;
    assert!(tuned.contains("tuned 5 of 5") && tuned.ends_with(skipped), "{tuned}");
    let explained = shell.run_with("replay log --dry-run --explain", &[]).stdout;
    assert_eq!(explained.matches("your tuning records").count(), 4, "{explained}");
}

#[test]
fn products_of_fp8_replay_and_log_lines_that_replay() {
    let sizes = "--transposeA T --transposeB N -m 40 -n 24 -k 144 --alpha 2 --beta 1";
    let rest = "--c_type f16_r --d_type f16_r --algo 0 --solution_index 0 --flags 0";
    let shell = shell_with(format!(
        "./rocblas-bench -f gemm_ex3 {sizes} --a_type f8_r --b_type f8_r {rest} --composite_compute_type f32\n\
         ./rocblas-bench -f gemm_strided_batched_ex3 {sizes} --a_type bf8_r --b_type bf8_r {rest} \
         --batch_count 3 --composite_compute_type bf8_bf8_f32\n\
         - {{ rocblas_function: \"rocblas_gemm_batched_ex3\", a_type: \"f8_r\", b_type: \"f8_r\", \
         c_type: \"f32_r\", d_type: \"f32_r\", compute_type: \"f8_f8_f32\", M: 5, N: 6, K: 7, call_count: 1 }}\n\
         hipblaslt-bench -m 8 -n 9 -k 16 -r bf16_r --a_type f8_r --b_type f8_r --bias_vector\n\
         ./rocblas-bench -f gemm_ex3 {sizes} --a_type f8_r --b_type bf8_r {rest}\n"
    ));
    let logging = [("WAVELANE_BLAS_LOG", "2"), ("WAVELANE_BLAS_BENCH_PATH", "logged")];
    let Outcome { stdout, stderr, .. } = shell.run_with("replay log", &logging);
    let summary = "ran 4, failed 0, skipped 1 (1 gemm_ex3 of f8_r/bf8_r/f16_r/f16_r)\n";
    assert!(stdout.ends_with(summary), "{stdout}{stderr}");
    for problem in ["f8e4m3fnuz to f16 40×24×144", "f8e5m2fnuz to f16", "f8e4m3 to bf16 8×9×16"]
    {
        assert!(stdout.contains(problem), "{problem}: {stdout}");
    }
    let Outcome { stdout, stderr, .. } = shell.run_with("replay logged", &[]);
    assert!(stdout.ends_with("ran 4, failed 0, skipped 0\n"), "{stdout}{stderr}");
}

#[test]
fn no_command_is_cut_short_unnoticed() {
    let log = "rocblas-bench -f gemm -m 3 `\n -n 4 ^\n -k 5 --any_stride is next\n\
        wavelane conv -n 1 -F 1 --residual --activation relu\n./rocblas-bench-f rot -n 7\n";
    let stdout = shell_with(log).run_with("replay log", &[]).stdout;
    assert!(
        stdout.contains("3×4×5") && stdout.ends_with("ran 3, failed 0, skipped 0\n"),
        "{stdout}"
    );
    for (flags, cause) in [
        ("-m 1,024 -n 2", "'1,024'"),
        ("-k 1,024", "'1,024'"),
        ("--alpha 1,5", "'1,5'"),
        ("-m 1 024 -n 2", "'024'"),
        ("–m 7", "–m"),
    ] {
        let Outcome { status, stdout, stderr } =
            shell_with(format!("{GEMM} {flags}")).run_with("replay log", &[]);
        assert!(status == 2 && stderr.contains(cause), "{flags}: {stderr}");
        assert_eq!(stdout, "ran 0, failed 0, refused 1, skipped 0\n");
    }
}
