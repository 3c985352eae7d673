use npyz::Order;
use wavelane_hal::Device;

use crate::shell::Shell;

#[test]
fn convolution_loads_and_saves_logical_arrays() {
    for shell in testkit::devices().into_iter().map(Shell::on) {
        shell.put("x.npy", &[1, 2, 1, 3], Order::C, &[1.0, 2.0, 3.0, 10.0, 20.0, 30.0]);
        shell.put("w.npy", &[2, 2, 1, 1], Order::C, &[1.0, 1.0, 0.0, -1.0]);
        let line = "conv -n 1 -c 2 -H 1 -W 3 -k 2 -y 1 -x 1 -v 2 -F 1 -I NHWC -O NHWC --algo direct --load . --save .";
        assert!(shell.result(line)["solver"].as_str().unwrap().starts_with("direct"));
        assert_eq!(shell.get::<f32>("y.npy"), (vec![1, 2, 1, 2], vec![11.0, 33.0, -10.0, -30.0]));
    }
}

#[test]
fn the_vendors_flags_are_understood() {
    let shell = Shell::on(Device::cpu());
    for line in [
        "convfp16 -n 1 -n 2 -c 4 -k 4 -g 2 -z same -m conv -t 1 --in_d 1 --conv_stride_d 0 -! 1 -$ 0 --spatial_dim 2 -V 1",
        "convbfp16 --batchsize 1 --in_h 5 --in_w 6 --dilation_w 2 --fil_layout NHWC -s 1",
        "convbfp16 -n 2 -c 8 -H 12 -W 12 -k 8 -y 3 -x 3 -p 1 -q 1 -m conv -g 1 -F 1 -t 1 -M 1",
        "conv -n 1 -F 1 --math_type -1 --tuning_policy 1 --init_output_nan 1 -~ 0 -J 0",
    ] {
        assert!(shell.result(line)["error"].is_number(), "{line}");
    }
    assert_eq!(shell.result("conv -n 1 -V 0").get("error"), None);
}

#[test]
fn bad_input_exits_with_two_and_names_the_cause() {
    let shell = Shell::on(Device::cpu());
    shell.assert_refused(&[
        ("conv -u 0", "invalid stride"),
        ("conv -c 3 -g 2", "invalid groups"),
        ("conv -m trans -c 3 -k 2 -g 2", "invalid groups"),
        ("conv -d x.bin", "--load"),
        ("conv -M 2", "--math_type"),
        ("conv -Y 1", "needs -m trans"),
        ("conv -z same -l 2", "--pad_mode does not apply"),
        ("conv -F 2 --activation relu", "apply going forward"),
        ("convint8 --alpha 0.5", "0.5, which i32 cannot hold"),
        ("convint8 -n 1 -F 2", "i8 has no gradients"),
        ("conv -n 1 --algo abacus", "only abacus was asked for"),
    ]);
}

#[test]
fn each_direction_that_is_asked_for_gives_a_result() {
    let shell = Shell::on(Device::cpu());
    let small = "-n 2 -c 4 -k 6 -H 5 -W 5 --verify full";
    for (line, ops) in [
        ("conv", &["forward", "backward-data", "backward-weights"][..]),
        ("convint8 -b 1 --activation relu", &["forward"]),
        (
            "convfp16 -F 6 -b 1 -m trans -u 2 -Y 1 -g 2",
            &["backward-data", "backward-weights", "backward-bias"],
        ),
        ("convfp64 -F 1 --spatial_dim 3 --in_d 4 -I NDHWC", &["forward"]),
    ] {
        let results = shell.results(&format!("{line} {small}"), 0);
        let found =
            Vec::from_iter(results.iter().map(|result| &result["op"].as_str().unwrap()[5..]));
        assert_eq!(found, ops, "{line}");
    }
}

#[test]
fn gradients_load_and_save() {
    let shell = Shell::on(Device::cpu());
    shell.put("x.npy", &[1, 1, 1, 3], Order::C, &[1.0, 2.0, 3.0]);
    shell.put("w.npy", &[1, 1, 1, 2], Order::C, &[1.0, 10.0]);
    shell.put("dy.npy", &[1, 1, 1, 2], Order::C, &[1.0, -2.0]);
    shell.result("conv -n 1 -c 1 -k 1 -H 1 -W 3 -y 1 -x 2 -F 6 --load . --save .");
    assert_eq!(shell.get::<f32>("dx.npy"), (vec![1, 1, 1, 3], vec![1.0, 8.0, -20.0]));
    assert_eq!(shell.get::<f32>("dw.npy"), (vec![1, 1, 1, 2], vec![-3.0, -4.0]));
}

#[test]
fn a_logged_command_logs_itself_again() {
    let shell = Shell::on(Device::cpu());
    let logged = |line: &str| {
        let outcome = shell.run_with(line, &[("MIOPEN_ENABLE_LOGGING_CMD", "1")]);
        assert_eq!(outcome.status, 0, "{line}: {}", outcome.stderr);
        outcome.stderr.lines().next().unwrap().strip_prefix("wavelane ").unwrap().to_owned()
    };
    for (line, kept) in [
        (
            "convbfp16 -n 2 -c 4 -k 6 -g 2 -H 4 -W 5 -m trans -u 2 -Y 1 -F 2 -f NHWC",
            "--trans_output_pad_h 1",
        ),
        ("conv -n 1 -c 2 -k 2 -_ 3 -! 4 -H 4 -W 4 --pad_end_w 2 -F 4 --beta=-0.5", "--pad_end_w 2"),
        (
            "conv -n 1 -H 4 -W 4 -F 1 --in_strides=0,-40,0,9,2 --misalign out",
            "--in_strides=0,-40,0,9,2",
        ),
        (
            "conv -n 1 -H 4 -W 4 -F 1 --residual --activation clamp:-1,0.5 --algo gemm",
            "--algo gemm/cpu",
        ),
    ] {
        let first = logged(line);
        assert!(first.contains(kept), "{first}");
        assert_eq!(logged(&first), first);
    }
}

#[test]
fn miopens_variables_steer_the_choice() {
    let shell = Shell::on(Device::cpu());
    let run = |variables| shell.run_with("conv -n 1 -c 8 -k 8 -H 8 -W 8 -F 1 --explain", variables);
    let only = run(&[("MIOPEN_DEBUG_FIND_ONLY_SOLVER", "ConvBinWinograd3x3U")]).stdout;
    assert!(only.contains("by winograd/"), "{only}");
    let off = [("MIOPEN_DEBUG_CONV_DIRECT", "0"), ("MIOPEN_DEBUG_CONV_WINOGRAD", "0")];
    assert!(run(&off).stdout.contains("by gemm/"));
    run(&[("MIOPEN_FIND_ENFORCE", "SEARCH")]);
    assert!(run(&[]).stdout.contains("your tuning records"));
    let refused = run(&[("MIOPEN_FIND_MODE", "slow")]);
    assert!(refused.status == 2 && refused.stderr.contains("MIOPEN_FIND_MODE"));
}

#[test]
fn a_transposed_convolution_has_the_channels_that_miopen_means() {
    let shell = Shell::on(Device::cpu());
    let line = "conv -n 1 -H 2 -W 2 -y 1 -x 1 -m trans -F 1 -c 8";
    let channels = |command: &str| {
        shell.result(&format!("{command} --save ."));
        shell.get::<f32>("y.npy").0[1]
    };
    assert_eq!(channels(&format!("{line} -k 1 -g 8")), 8);
    for (before, count) in [("", 4), ("MIOpen(HIP): Command [LogCmdConvolution] ", 8)] {
        let log = format!("{before}./bin/MIOpenDriver {line} -k 4 -g 2 -& 0");
        std::fs::write(shell.path("log"), log).unwrap();
        assert_eq!(channels("replay log"), count);
    }
}

#[test]
fn what_miopen_accepts_in_a_variable_is_honoured_or_gets_one_warning() {
    let shell = Shell::on(Device::cpu());
    for (variable, value, warnings, solver) in [
        ("MIOPEN_FIND_MODE", "4", 0, ""),
        ("MIOPEN_FIND_MODE", "9", 1, ""),
        ("MIOPEN_FIND_ENFORCE", "0", 1, ""),
        ("MIOPEN_DEBUG_FIND_ONLY_SOLVER", "85", 1, ""),
        ("MIOPEN_DEBUG_FIND_ONLY_SOLVER", "GemmFwdRest;GemmBwdRest", 0, "gemm/"),
        ("MIOPEN_DEBUG_FIND_ONLY_SOLVER", "fft;GemmFwdRest;", 0, "gemm/"),
        ("MIOPEN_DEBUG_FIND_ONLY_SOLVER", "fft;ConvBinWinograd3x3U", 0, "winograd/"),
    ] {
        let outcome = shell.run_with("conv -n 1 -c 8 -k 8 -H 8 -W 8 -F 3", &[(variable, value)]);
        assert_eq!(outcome.status, 0, "{value}: {}", outcome.stderr);
        assert_eq!(outcome.stderr.matches(variable).count(), warnings, "{value}");
        assert_eq!(outcome.stdout.matches(&format!("by {solver}")).count(), 2, "{value}");
    }
}
