//! The verifier fails what is wrong, and passes what is right.

use wavelane_hal::{Element, Vector, bf16, c32, c64, f16};
use wavelane_kcache::verify::{Comparison, Coverage, Expected};

const INFINITY: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

fn sum(terms: &[f64]) -> Expected {
    let mut expected = Expected::default();
    terms.iter().for_each(|&term| expected.add_product(term, 1.0));
    expected
}

fn compared<T: Element>(found: impl Into<c64>, expected: Expected) -> Comparison {
    let outputs = [T::from_f64(1.0), T::from_c64(found.into()), T::from_f64(1.0)];
    let expected = |[index]: [usize; 1]| if index == 1 { expected } else { sum(&[1.0]) };
    Comparison::of(Vector::from(&outputs[..]), Coverage::Full, expected)
}

fn passes<T: Element>(found: impl Into<c64>, expected: Expected) -> bool {
    compared::<T>(found, expected).passed()
}

#[test]
fn a_planted_nan_infinity_or_wrong_element_fails_in_every_type() {
    fn check<T: Element>() {
        assert!(passes::<T>(3.0, sum(&[5.0, -2.0])));
        let mut planted = Vec::from([NAN, INFINITY, -INFINITY, 4.0, 0.0].map(c64::from));
        if T::TYPE.is_complex() {
            planted.extend([NAN, INFINITY, 0.001].map(|im| c64::new(3.0, im)));
        }
        for found in planted {
            let comparison = compared::<T>(found, sum(&[5.0, -2.0]));
            assert!(!comparison.passed() && comparison.relative_error() != 0.0, "{found}");
        }
    }
    check::<f16>();
    check::<bf16>();
    check::<f32>();
    check::<f64>();
    check::<c32>();
    check::<c64>();
    check::<i32>();
}

#[test]
fn a_real_infinity_or_nan_must_be_matched() {
    let outcomes = [INFINITY, -INFINITY, NAN, 1.0];
    let sums = [[1.0, INFINITY], [-INFINITY, 1.0], [INFINITY, -INFINITY], [2.0, -1.0]];
    for (right, terms) in sums.iter().enumerate() {
        for (place, found) in outcomes.into_iter().enumerate() {
            assert_eq!(passes::<f32>(found, sum(terms)), place == right, "{found} for {terms:?}");
        }
    }
    assert_eq!(compared::<f32>(INFINITY, sum(&[INFINITY])).relative_error(), 0.0);
}

#[test]
fn a_complex_infinity_may_have_nan_in_it() {
    assert!(passes::<c32>(c64::new(INFINITY, NAN), sum(&[INFINITY])));
    assert!(!passes::<c32>(1.0, sum(&[INFINITY])));
}

#[test]
fn only_a_sum_that_is_too_large_may_overflow() {
    assert!(passes::<f16>(INFINITY, sum(&[40_000.0, 40_000.0])));
    assert!(!passes::<f16>(-INFINITY, sum(&[40_000.0, 40_000.0])));
    assert!(!passes::<f16>(INFINITY, sum(&[40_000.0, 40_000.0, -40_000.0])));
    assert!(passes::<f32>(INFINITY, sum(&[3e38, 3e38, -3e38])));
    assert!(!passes::<f64>(0.0, sum(&[1e308, -1e308, 1e308])));
}

#[test]
fn a_function_that_tames_an_infinity_is_still_checked() {
    let clipped = sum(&[INFINITY]).map(|_| 6.0.into());
    assert!(passes::<f32>(6.0, clipped) && !passes::<f32>(5.0, clipped));
}

#[test]
fn a_quotient_of_subnormal_numbers_is_exact() {
    let tiny = c64::new(5e-324, 5e-324);
    let mut expected = Expected::default();
    expected.add_product(tiny, 1.0);
    assert!(passes::<c64>(1.0, expected.over(tiny)) && !passes::<c64>(NAN, expected.over(tiny)));
}

#[test]
fn sums_keep_what_f64_would_lose() {
    assert_eq!(sum(&[1e17, 1.0, -1e17]).value().re, 1.0);
}

#[test]
fn a_sum_from_elsewhere_has_the_same_tolerance() {
    let facts = |expected: Expected| (expected.value(), expected.tolerance::<f32>());
    assert_eq!(facts(Expected::of_sum(1.0, 5.0, 2)), facts(sum(&[3.0, -2.0])));
}

#[test]
fn a_sample_holds_the_corners() {
    let indices: Vec<_> = Coverage::Sample.indices([1000, 999]).collect();
    assert!([[0, 0], [999, 0], [0, 998], [999, 998]].iter().all(|corner| indices.contains(corner)));
}
