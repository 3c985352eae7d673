use proptest::prelude::*;
use testkit::{Arrangement, arrangement, assert_matches, operand};
use wavelane_blas::kcache::verify::{Expected, Specimen, value_at};
use wavelane_blas::{
    Blas, Conjugate, Element, Field, Givens, Magnitude, ModifiedGivens, Numeric, Real, bf16, c32,
    c64, f16, reference,
};

use crate::handles;

fn sum(terms: impl IntoIterator<Item = (c64, c64)>) -> Expected {
    let mut sum = Expected::default();
    terms.into_iter().for_each(|(a, b)| sum.add_product(a, b));
    sum
}

#[track_caller]
fn assert_close<T: Element>(found: T, expected: Expected) {
    assert!(
        (found.to_c64() - expected.value()).norm() <= expected.tolerance::<T>(),
        "{found:?}, not {}",
        expected.value()
    );
}

fn reductions<T: Numeric>(blas: &Blas, x: &Specimen<T, 1>, y: &Specimen<T, 1>) {
    let (x_view, y_view, host_x) = (x.view().unwrap(), y.view().unwrap(), x.initial().unwrap());
    let [xs, ys] = [x, y]
        .map(|vector| vector.values().unwrap().into_iter().map(T::to_c64).collect::<Vec<_>>());
    assert_close(blas.dot(x_view, y_view).unwrap(), reference::dot(host_x, y.initial().unwrap()));
    assert_eq!(blas.dot(x_view, y_view), blas.dot(x_view, y_view), "dot repeats");
    assert_close(blas.dot(x_view.conj(), y_view).unwrap(), sum(xs.iter().map(c64::conj).zip(ys)));
    assert_close(blas.nrm2(x_view).unwrap(), reference::nrm2(host_x));
    assert_close(
        blas.asum(x_view).unwrap(),
        sum(xs.iter().map(|x| (x.l1_norm().into(), c64::ONE))),
    );

    let sizes: Vec<_> =
        xs.iter().map(|x| Magnitude::<T>::from_f64(x.l1_norm()).to_c64().re).collect();
    let first = |extreme: Option<f64>| sizes.iter().position(|&size| Some(size) == extreme);
    assert_eq!(blas.iamax(x_view).unwrap(), first(sizes.iter().copied().reduce(f64::max)));
    assert_eq!(blas.iamin(x_view).unwrap(), first(sizes.iter().copied().reduce(f64::min)));
}

fn check<T: Numeric>(len: usize, [x, y]: [Arrangement<1>; 2]) {
    let (alpha, c) = (T::Compute::from_c64(c64::new(-1.5, 0.25)), Magnitude::<T>::from_f64(0.75));
    let [zero, one, wide_alpha, wide_c] = [c64::ZERO, c64::ONE, alpha.to_c64(), c.to_c64()];
    for blas in handles() {
        let stream = blas.stream();
        let (mut x, mut y) =
            (operand::<T, 1>(stream, x.of([len]), 1), operand(stream, y.of([len]), 2));
        reductions(&blas, &x, &y);
        // Each routine is a 2 × 2 matrix applied to every pair.
        let matrices = [
            ("axpy", [one, zero, wide_alpha, one]),
            ("scal", [wide_alpha, zero, zero, one]),
            ("scal_real", [wide_c, zero, zero, one]),
            ("copy", [one, zero, one, zero]),
            ("swap", [zero, one, one, zero]),
            ("rot", [wide_c, wide_alpha, -wide_alpha.conj(), wide_c]),
        ];
        for (routine, [xx, xy, yx, yy]) in matrices {
            let (x_view, y_view) = (x.view_mut().unwrap(), y.view_mut().unwrap());
            match routine {
                "axpy" => blas.axpy(alpha, x_view.as_shared(), y_view),
                "scal" => blas.scal(alpha, x_view),
                "scal_real" => blas.scal_real(c, x_view),
                "copy" => blas.copy(x_view.as_shared(), y_view),
                "swap" => blas.swap(x_view, y_view),
                _ => blas.rot(x_view, y_view, c, alpha),
            }
            .unwrap();
            let (old_x, old_y) = (x.initial().unwrap(), y.initial().unwrap());
            for (output, of_x, of_y) in [(&x, xx, xy), (&y, yx, yy)] {
                assert_matches(stream, output, routine, |i| {
                    sum([(of_x, value_at(&old_x, i)), (of_y, value_at(&old_y, i))])
                });
            }
            x.restore().and(y.restore()).unwrap();
        }
    }
}

proptest! {
    #![proptest_config(testkit::cases(36))]

    #[test]
    fn any_length_stride_and_type(
        len in prop_oneof![3 => 0..20usize, 3 => 1000..9000usize, 1 => 70_000..80_000usize],
        arrangements in [arrangement(), arrangement()],
        element in 0..6usize,
    ) {
        [check::<f16>, check::<bf16>, check::<f32>, check::<f64>, check::<c32>, check::<c64>][element](len, arrangements);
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
fn nan_is_found_by_a_search_and_ignored_under_a_zero_alpha() {
    for blas in handles() {
        let stream = blas.stream();
        let (x, mut y) =
            (stream.upload(&[9.0, f32::NAN, f32::NAN]).unwrap(), stream.upload(&[2.0; 3]).unwrap());
        assert_eq!([blas.iamax(&x), blas.iamin(&x)], [Ok(Some(1)), Ok(Some(1))]);
        blas.axpy(0.0, &x, &mut y).unwrap();
        assert_eq!(stream.download(&y).unwrap(), [2.0; 3]);
    }
}

fn check_rotg<T: Field>(blas: &Blas, a: T, b: T) {
    let (stream, expected) = (blas.stream(), Givens::new(a, b));
    let [a_wide, b_wide, c, s] = [a.to_c64(), b.to_c64(), expected.c.to_c64(), expected.s.to_c64()];
    assert_close(expected.r, sum([(c, a_wide), (s, b_wide)]));
    assert_close(T::ZERO, sum([(c, b_wide), (-s.conj(), a_wide)]));

    let ([mut a, mut b, mut s], mut c) =
        ([a, b, b].map(|value| stream.upload(&[value]).unwrap()), stream.zeros(1).unwrap());
    blas.rotg([a.as_slice_mut(), b.as_slice_mut()], c.as_slice_mut(), s.as_slice_mut()).unwrap();
    for (found, expected) in [(&a, expected.r), (&b, expected.z), (&s, expected.s)] {
        assert_close(stream.download(found).unwrap()[0], sum([(expected.to_c64(), c64::ONE)]));
    }
    assert_close(stream.download(&c).unwrap()[0], sum([(expected.c.to_c64(), c64::ONE)]));
}

fn check_rotmg<T: Real>(blas: &Blas, inputs: [f64; 4]) {
    let (stream, [d1, d2, x1, y1]) = (blas.stream(), inputs.map(T::from_f64));
    let expected = ModifiedGivens::new([d1, d2], x1, y1);
    let [mut d1, mut d2, mut new_x1, mut x, mut y] =
        [d1, d2, x1, x1, y1].map(|value| stream.upload(&[value]).unwrap());
    let mut rotation = stream.zeros(5).unwrap();
    blas.rotmg(
        [&mut d1, &mut d2, &mut new_x1].map(Into::into),
        y.as_slice(),
        rotation.as_slice_mut(),
    )
    .unwrap();
    blas.rotm_from(&mut x, &mut y, &rotation).unwrap();
    let [d1, d2, new_x1, x, y] =
        [d1, d2, new_x1, x, y].map(|buffer| stream.download(&buffer).unwrap()[0]);
    for (found, expected) in
        [(d1, expected.d[0]), (d2, expected.d[1]), (new_x1, expected.x1), (x, expected.x1)]
    {
        assert_close(found, sum([(expected.to_c64(), c64::ONE)]));
    }
    assert!(
        y.to_f64().abs() * d2.to_f64().sqrt() <= 1e-6 * x.to_f64().abs() * d1.to_f64().sqrt(),
        "{inputs:?}"
    );
}

#[test]
fn rotations_zero_their_target_on_the_host_and_the_device() {
    for blas in handles() {
        for (a, b) in
            [(3.0, -4.0), (-4.0, 3.0), (0.0, -2.0), (2.0, 0.0), (0.0, 0.0), (3e300, 4e300)]
        {
            check_rotg(&blas, a, b);
            check_rotg(&blas, c64::new(a, b / 2.0), c64::new(b, -b));
        }
        for inputs in [
            [1.0, 2.0, 3.0, 1.0],
            [1.0, 2.0, 1.0, 3.0],
            [1.0, 1.0, 2.0, 0.0],
            [4e10, 2e-10, 1e-5, 10.0],
        ] {
            check_rotmg::<f64>(&blas, inputs);
        }
    }
}
