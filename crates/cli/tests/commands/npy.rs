//! What `--load` takes, and what it refuses.

use npyz::Order;
use wavelane_hal::Device;

use crate::shell::Shell;

const COPY: &str = "blas -f copy -r d -n 2 --load .";

fn put(shell: &Shell, descr: &str, shape: &str, data: &[u8]) {
    let header = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}\n");
    let length = (header.len() as u16).to_le_bytes();
    let bytes = [b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), data].concat();
    std::fs::write(shell.path("x.npy"), bytes).unwrap();
}

#[test]
fn every_integer_type_and_bool_is_read() {
    let shell = Shell::on(Device::cpu());
    for (descr, data, values) in [
        ("'|b1'", &[1, 0][..], [1.0, 0.0]),
        ("'|u1'", &[200, 1], [200.0, 1.0]),
        ("'<i2'", &[255, 255, 0, 1], [-1.0, 256.0]),
        ("'>u2'", &[255, 255, 0, 1], [65535.0, 1.0]),
        ("'<u4'", &[0, 0, 0, 128, 2, 0, 0, 0], [2147483648.0, 2.0]),
        ("'<u8'", &[0, 0, 0, 0, 0, 0, 0, 128, 3, 0, 0, 0, 0, 0, 0, 0], [2f64.powi(63), 3.0]),
    ] {
        put(&shell, descr, "(2,)", data);
        shell.result(&format!("{COPY} --save ."));
        assert_eq!(shell.get::<f64>("result.npy").1, values, "{descr}");
    }
}

#[test]
fn a_value_that_the_type_cannot_hold_is_named() {
    let shell = Shell::on(Device::cpu());
    let integers = "blas -f gemm_ex -r i8_r --c_type i32_r --d_type i32_r -m 1 -n 1 -k 2 --load .";
    shell.put("b.npy", &[2, 1], Order::C, &[1.0, 1.0]);
    shell.put("c.npy", &[1, 1], Order::C, &[0.0]);
    for (line, value, cause) in [
        (integers, 200.0, "a.npy: element [0, 1] is 200.0, which i8 cannot hold"),
        (integers, 0.75, "is 0.75, which i8"),
        (integers, f32::NAN, "is NaN, which i8"),
        ("blas -f gemm -r h -m 1 -n 1 -k 2 --load .", 1e5, "is 100000.0, which f16"),
    ] {
        shell.put("a.npy", &[1, 2], Order::C, &[-128.0, value]);
        shell.assert_refused(&[(line, cause)]);
    }
}

#[test]
fn a_header_is_not_taken_on_trust() {
    let shell = Shell::on(Device::cpu());
    std::fs::write(shell.path("x.npy"), b"\x93NUMPY\x02\x00\xff\xff\xff\xff{").unwrap();
    shell.assert_refused(&[(COPY, "claims 4294967295 bytes, and the limit is 10000")]);
    for (descr, shape, cause) in [
        (&*"[".repeat(9000), "(2,)", "records"),
        ("'|u1'", "(4294967296, 4294967296)", "larger than any memory"),
        ("'|u1'", "(2,)", "ends after 1 of its 2 values"),
    ] {
        put(&shell, descr, shape, &[7]);
        shell.assert_refused(&[(COPY, cause)]);
    }
}
