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
    ]);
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
    let (shell, symm) = (Shell::on(Device::cpu()), "blas -f symm -m 1000 -n 1 -i 1");
    let stderr = |line, variables: &[(&str, &str)]| shell.run_with(line, variables).stderr;
    assert!(
        stderr(symm, &[("ROCBLAS_DEVICE_MEMORY_SIZE", "0x41")])
            .contains("holds 128 bytes and this call needs 4000000")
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
        ["rocblas_izamax,128,", "./rocblas-bench -f iamax -r f64_c", "- { rocblas_function"];
    assert!(
        all.lines().count() == 3
            && all.lines().zip(starts).all(|(line, start)| line.starts_with(start)),
        "{all}"
    );
}
