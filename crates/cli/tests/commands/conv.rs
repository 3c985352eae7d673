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
        ("conv -m trans -c 2 -k 3 -g 2", "invalid groups"),
        ("convint8 -n 1 -F 2", "i8 has no gradients"),
        ("conv -n 1 --algo abacus", "only abacus was asked for"),
    ]);
}
