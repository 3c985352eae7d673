use npyz::Order;
use wavelane_hal::Device;

use crate::shell::Shell;

#[test]
fn attention_loads_and_saves_its_arrays() {
    let shell = Shell::on(Device::cpu());
    shell.put("q.npy", &[1, 2, 2, 1], Order::C, &[0.0; 4]);
    shell.put("k.npy", &[1, 1, 3, 1], Order::C, &[1.0, 2.0, 4.0]);
    shell.put("v.npy", &[1, 1, 3, 1], Order::C, &[2.0, 4.0, 8.0]);
    shell.put("do.npy", &[1, 2, 2, 1], Order::C, &[1.0, 0.0, 0.0, 2.0]);
    let sizes = "--heads 2 --kv-heads 1 --queries 2 --keys 3 --head-size 1";
    let results = shell.results(
        &format!("attention --type f32 {sizes} --window 2 --backward --load . --save ."),
        0,
    );
    assert_eq!([&results[0]["op"], &results[1]["op"]], ["attention-forward", "attention-backward"]);
    for (name, expected) in [
        ("o", &[3.0, 6.0, 3.0, 6.0][..]),
        ("dq", &[0.5, 0.0, 0.0, 4.0]),
        ("dk", &[0.0; 3]),
        ("dv", &[0.5, 1.5, 1.0]),
    ] {
        let (_, found) = shell.get::<f32>(&format!("{name}.npy"));
        assert!(
            found.len() == expected.len()
                && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5),
            "{name}: {found:?}"
        );
    }
}

#[test]
fn bad_sizes_exit_with_two_and_name_the_cause() {
    Shell::on(Device::cpu()).assert_refused(&[
        ("attention --heads 8 --kv-heads 3", "3 heads do not divide the 8"),
        ("attention --head-size 257", "1 to 256"),
        ("attention --queries 9000000000", "is the most"),
        ("attention --window 0", "--window"),
        ("attention --tune", "--tune does not apply"),
    ]);
}
