//! `--verify` passes right answers that are not finite.

use npyz::Order;
use wavelane_hal::Device;

use crate::shell::Shell;

#[test]
fn every_kind_of_routine_verifies_on_infinities_and_nan() {
    let (matrix, vector) = (&[5, 5][..], &[5][..]);
    let routines = [
        ("nrm2 asum iamax iamin dot axpy scal copy swap rot", [("x", vector), ("y", vector)]),
        ("gemv symv trmv trsv ger syr", [("a", matrix), ("x", vector)]),
        ("gbmv", [("x", vector), ("a", &[3, 5][..])]),
        ("gemm symm syrk syr2k trmm trsm geam", [("a", matrix), ("b", matrix)]),
    ];
    let shell = Shell::on(Device::cpu());
    let put = |name: &str, shape: &[u64], outlier: Option<f32>| {
        let len = shape.iter().product::<u64>() as usize;
        let mut values = Vec::from_iter((0..len).map(|i| 1.0 + (i * 7 % 5) as f32 / 4.0));
        values[len / 2] = outlier.unwrap_or(3.0);
        shell.put(&format!("{name}.npy"), shape, Order::C, &values);
    };
    for (functions, inputs) in routines {
        for (special, outlier) in [(0, f32::NAN), (0, f32::INFINITY), (1, f32::NEG_INFINITY)] {
            for (name, shape) in [("x", vector), ("y", vector), ("c", matrix)] {
                put(name, shape, None);
            }
            for (input, (name, shape)) in inputs.into_iter().enumerate() {
                put(name, shape, (input == special).then_some(outlier));
            }
            for function in functions.split(' ') {
                let sizes = "-m 5 -n 5 -k 5 --kl 1 --ku 1 -i 1 -j 0 --verify full --load .";
                assert!(shell.result(&format!("blas -f {function} {sizes}"))["error"].is_number());
                let has_real_name = !["dot", "ger"].contains(&function);
                if has_real_name && special == 0 {
                    shell.result(&format!("blas -f {function} -r z {sizes}"));
                }
            }
        }
    }
}
