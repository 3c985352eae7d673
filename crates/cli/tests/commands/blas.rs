use npyz::Order;
use wavelane_hal::Device;

use crate::shell::Shell;

#[test]
fn gemm_loads_and_saves_logical_arrays() {
    for shell in testkit::devices().into_iter().map(Shell::on) {
        shell.put("a.npy", &[3, 2], Order::C, &[1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
        shell.put("b.npy", &[3, 2], Order::Fortran, &[1.0, 0.0, 1.0, 0.0, 1.0, 0.0]);
        shell.put("c.npy", &[2, 2], Order::C, &[10.0, 20.0, 30.0, 40.0]);
        shell.result("blas -f gemm -r bf16_r -m 2 -n 2 -k 3 --transposeA T --lda 5 --alpha -2 --beta 1 --load . --save out");
        assert_eq!(shell.get::<f32>("out/result.npy"), (vec![2, 2], vec![2.0, 16.0, 10.0, 30.0]));
    }
}

#[test]
fn the_vendors_flags_are_understood() {
    let shell = Shell::on(Device::cpu());
    for line in [
        "blas -f gemm_strided_batched -r h --transposeB T -m 9 -n 8 -k 7 --lda 9 --stride_a 0 --batch 3 -i 2 -j 1 -v 1",
        "blas -f gemm_ex --a_type d --b_type d --c_type d --d_type d --compute_type d --algo 0 --flags 0 --tune --explain",
        "blas -f axpy -n 50 --alpha -1.5 --incx -2 --verify full",
        "blas -f nrm2 -r f64_r -n 0",
        "blas --api 1 -f dot -r F32_R -v 0 -t 1 --any_stride --init rand_int --log_function_name --log_datatype",
        "blas -f gemm --flush_batch_count 2 --flush_memory_size 0 --HMM --fortran --z --use_hipblaslt 0 --math_mode 1 --flags 6",
    ] {
        assert!(shell.result(line)["error"].is_number(), "{line}");
    }
    assert_eq!(shell.result("blas -f gemm -v 0").get("error"), None);
}

#[test]
fn bad_input_exits_with_two_and_names_the_cause() {
    let shell = Shell::on(Device::cpu());
    shell.put("a.npy", &[2, 3], Order::C, &[0.0; 6]);
    shell.assert_refused(&[
        ("blas -f gemm -m 3 -n 2 -k 2 --load .", "has the shape [2, 3], and [3, 2] is needed"),
        ("blas -f gemm -m 2000000 -n 2000000 -k 2000000", "out of memory"),
        ("blas -f gemm -m 9999999999999999999 -n 4", "too large"),
        ("blas -f gemm_strided_batched --batch_count 2 --stride_c 1", "overlap"),
        ("blas -f gemm_ex --a_type h", "does not take these element types"),
        ("blas -f gemv_batched --a_type h --c_type d", "a is f16, b f16, c f64"),
        ("blas -f scal --a_type s --b_type d", "a is f32, b f64"),
        ("blas -f gemm_ex --flags 32", "stochastic rounding"),
        ("blas -f gemv_batched --alpha_stride 1", "one alpha"),
        ("blas -f gemm --parallel_devices 2", "one device"),
        ("blas --yaml calls.yaml", "wavelane replay"),
        ("blas -f axpy --alpha 1e300", "alpha is 1e300, which f32 cannot hold"),
        ("blas -f gemv --bias_vector", "needs a real GEMM"),
        (
            "blas -f gemm_batched --batch_count 1099511627776 -m 0 -n 0 -k 0",
            "the limit is 67108864",
        ),
    ]);
}

#[test]
fn the_types_of_every_routine_are_honoured() {
    let shell = Shell::on(Device::cpu());
    shell.put("x.npy", &[2], Order::C, &[1.0, 2.0]);
    shell.result(
        "blas -f scal --a_type f64_r --b_type f64_r -n 2 --alpha 0.1 --incx 1 --load . --save .",
    );
    assert_eq!(shell.get::<f64>("result.npy").1, [0.1, 0.2]);
    for (line, start) in [
        ("scal --a_type f64_c --b_type f64_r", "scal c64"),
        ("rot --a_type f32_c --b_type f32_r --c_type f32_r", "rot c32"),
        (
            "gemv_batched --a_type bf16_r --c_type f32_r --compute_type f32_r",
            "gemv_batched bf16 to f32",
        ),
        (
            "axpy_ex --a_type f32_r --b_type f16_r --c_type f16_r --compute_type f32_r",
            "axpy_ex f16",
        ),
        ("scal_ex --a_type f32_r --b_type f32_c --compute_type f32_c", "scal_ex c32"),
        ("rot_ex --a_type f64_c --b_type f64_c --c_type f64_r --compute_type f64_c", "rot_ex c64"),
        (
            "dot_ex --a_type f32_r --b_type f32_r --c_type f64_r --compute_type f64_r",
            "dot_ex f32 to f64",
        ),
        ("nrm2_ex --a_type f32_c --b_type f32_r --compute_type f32_r", "nrm2_ex c32"),
        ("rotg_batched --a_type f32_c --b_type f32_r --batch_count 99", "rotg_batched c32"),
        ("rotmg_strided_batched --batch_count 99 --stride_c 7", "rotmg_strided_batched f32"),
        ("trsv_ex -r f64_r -m 9 --lda 9", "trsv_ex f64 9"),
        ("gemv_batched --a_type f64_r --c_type f64_r --compute_type f64_r", "gemv_batched f64"),
    ] {
        let outcome = shell.run_with(&format!("blas -f {line}"), &[]);
        assert!(outcome.status == 0 && outcome.stdout.starts_with(start), "{}", outcome.stdout);
    }
}

#[test]
fn a_separate_output_has_the_layout_that_was_asked_for() {
    for shell in testkit::devices().into_iter().map(Shell::on) {
        for (line, kept) in [
            ("gemm_ex -k 3 --beta 2 --ldc 5 --ldd 9", "--ldd 9"),
            ("gemm_strided_batched_ex -k 3 --batch_count 2 --stride_d 99", "--stride_d 99"),
            ("trmm --ldb 5 --ldc 9", "--ldc 9"),
        ] {
            let line = format!("blas -f {line} -m 5 -n 4 -i 1");
            let outcome = shell.run_with(&line, &[("ROCBLAS_LAYER", "2")]);
            assert!(outcome.status == 0 && outcome.stderr.contains(kept), "{}", outcome.stderr);
        }
    }
}

#[test]
fn a_gemm_takes_a_bias_and_an_activation() {
    for shell in testkit::devices().into_iter().map(Shell::on) {
        shell.put("a.npy", &[2, 1], Order::C, &[1.0, -1.0]);
        shell.put("b.npy", &[1, 2], Order::C, &[3.0, 30.0]);
        shell.put("bias.npy", &[2], Order::C, &[0.5, 10.0]);
        shell.result(
            "blas -f gemm -m 2 -n 2 -k 1 --bias_vector --activation_type relu --load . --save .",
        );
        assert_eq!(shell.get::<f32>("result.npy").1, [3.5, 30.5, 7.0, 0.0]);
    }
}

#[test]
fn a_gpu_that_nobody_has_listed_gets_the_portable_kernels() {
    let shell = Shell::on(testkit::Simulator::shared().device());
    let outcome =
        shell.run_with("blas -f gemm -r h -m 39 -n 38 -k 37", &[("HIPSIM_DEVICES", "gfx1799")]);
    assert!(outcome.stdout.contains("on hip:0, by tiled") && outcome.stdout.contains("verified"));
}

#[test]
fn rocblas_s_variables_steer_the_handle() {
    let (shell, symm) = (Shell::on(Device::cpu()), "blas -f symm -r c -m 1000 -n 1 -i 1");
    let stderr = |line, variables: &[(&str, &str)]| shell.run_with(line, variables).stderr;
    assert!(
        stderr(symm, &[("ROCBLAS_DEVICE_MEMORY_SIZE", "0x41")])
            .contains("holds 128 bytes and this call needs 8000000")
    );
    assert_eq!(stderr(symm, &[("ROCBLAS_DEVICE_MEMORY_SIZE", "0")]), "");
    let obsolete = stderr(symm, &[("WORKBUF_TRSM_B_CHNK", "1")]);
    assert!(
        obsolete.contains("obsolete") && obsolete.contains("holds 2098176 bytes"),
        "{obsolete}"
    );
    assert!(
        stderr("blas -f scal --alpha inf", &[("ROCBLAS_CHECK_NUMERICS", "4")])
            .contains("the output x holds an infinity")
    );
    assert!(stderr(symm, &[("ROCBLAS_LAYER", "two")]).contains("ROCBLAS_LAYER"));

    let unwritable =
        stderr("blas -f dot", &[("ROCBLAS_LAYER", "1"), ("ROCBLAS_LOG_TRACE_PATH", "no/folder")]);
    assert!(
        unwritable.contains("cannot write no/folder")
            && unwritable.contains("\nrocblas_sdot,128,0x")
    );
    std::fs::write(shell.path("all"), "old\n").unwrap();
    assert_eq!(
        stderr("blas -f iamax -r z", &[("ROCBLAS_LAYER", "7"), ("ROCBLAS_LOG_PATH", "all")]),
        ""
    );
    let all = std::fs::read_to_string(shell.path("all")).unwrap();
    let starts =
        ["old", "rocblas_izamax,128,", "./rocblas-bench -f iamax -r f64_c", "- { rocblas_function"];
    assert!(
        all.lines().count() == 4
            && all.lines().zip(starts).all(|(line, start)| line.starts_with(start)),
        "{all}"
    );
}
