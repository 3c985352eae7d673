use proptest::prelude::*;
use testkit::{Arrangement, arrangement, assert_matches, operand};
use wavelane_blas::kcache::verify::Expected;
use wavelane_blas::{Float, bf16, f16, reference};

use crate::handles;

fn check<T: Float>(len: usize, [x, y]: [Arrangement<1>; 2]) {
    for blas in handles() {
        let stream = blas.stream();
        let (x, mut y) = (operand::<T, 1>(stream, x.of([len]), 1), operand(stream, y.of([len]), 2));
        let is_close = |found: T::Compute, expected: Expected| {
            (found.to_f64() - expected.value()).abs() <= expected.tolerance::<T::Compute>()
        };
        let (on_device, on_host) = (x.view().unwrap(), x.initial().unwrap());
        let dot = blas.dot(on_device, y.view().unwrap()).unwrap();
        assert!(is_close(dot, reference::dot(on_host, y.initial().unwrap())), "dot on {stream:?}");
        assert_eq!(dot, blas.dot(on_device, y.view().unwrap()).unwrap(), "dot repeats");
        assert!(
            is_close(blas.nrm2(on_device).unwrap(), reference::nrm2(on_host)),
            "nrm2 on {stream:?}"
        );

        blas.axpy(Float::from_f64(-1.5), on_device, y.view_mut().unwrap()).unwrap();
        assert_matches(stream, &y, "axpy", |[i]| {
            reference::axpy(-1.5, on_host, y.initial().unwrap(), i)
        });
    }
}

proptest! {
    #![proptest_config(testkit::cases(40))]

    #[test]
    fn any_length_stride_and_type(
        len in prop_oneof![0..20usize, 1000..5000usize, 70_000..90_000usize],
        arrangements in [arrangement(), arrangement()],
        element in 0..4,
    ) {
        match element {
            0 => check::<f16>(len, arrangements),
            1 => check::<bf16>(len, arrangements),
            2 => check::<f32>(len, arrangements),
            _ => check::<f64>(len, arrangements),
        }
    }
}

#[test]
fn nrm2_neither_overflows_nor_underflows() {
    for blas in handles() {
        let single = |x: &[f32]| blas.nrm2(&blas.stream().upload(x).unwrap()).unwrap();
        let double = |x: &[f64]| blas.nrm2(&blas.stream().upload(x).unwrap()).unwrap();
        for size in [2e20, 2e-28, 3e38, 1e-45] {
            assert!((single(&[0.0, -size]) / size - 1.0).abs() < 1e-6, "{size}");
        }
        for size in [1e300, 1e-300] {
            assert!(
                (double(&[3.0 * size, 4.0 * size]) / (5.0 * size) - 1.0).abs() < 1e-15,
                "{size}"
            );
        }
        assert_eq!(double(&[0.0, f64::NEG_INFINITY]), f64::INFINITY);
        assert!(double(&[f64::INFINITY, f64::NAN]).is_nan());
    }
}

#[test]
fn axpy_with_alpha_zero_does_not_read_x() {
    for blas in handles() {
        let stream = blas.stream();
        let (x, mut y) = (stream.upload(&[f32::NAN]).unwrap(), stream.upload(&[2.0]).unwrap());
        blas.axpy(0.0, &x, &mut y).unwrap();
        assert_eq!(stream.download(&y).unwrap(), [2.0]);
    }
}
