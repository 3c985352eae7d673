//! Checking results against a reference: seeded inputs, exact sums and error bounds.

mod specimen;

pub use specimen::{Sample, Specimen};

use std::fmt;

use wavelane_hal::{Element, Field, Layout, View, c64};

/// Endless seeded values: uniform in (-1, 1) for each part, or whole numbers within ±100.
pub fn random<T: Element>(seed: u64) -> impl Iterator<Item = T> {
    let (mut rng, range) =
        (fastrand::Rng::with_seed(seed), if T::EPSILON == 0.0 { 100.0 } else { 1.0 });
    let mut part = move || range * (2.0 * rng.f64() - 1.0);
    std::iter::repeat_with(move || {
        let value = c64::new(part(), if T::TYPE.is_complex() { part() } else { 0.0 });
        T::narrow(Element::from_c64(value))
    })
}

/// A real sum of products, kept to twice the precision of `f64`.
#[derive(Debug, Clone, Copy, Default)]
struct Compensated {
    sum: f64,
    correction: f64,
}

impl Compensated {
    #[inline]
    fn add_product(&mut self, a: f64, b: f64) {
        let product = a * b;
        let sum = self.sum + product;
        let absorbed = sum - self.sum;
        let lost = (self.sum - (sum - absorbed)) + (product - absorbed);
        self.correction += lost + a.mul_add(b, -product);
        self.sum = sum;
    }

    fn value(&self) -> f64 {
        if self.correction.is_finite() { self.sum + self.correction } else { self.sum }
    }
}

/// The right value of one output: a sum of products, kept to twice the precision of `f64`.
#[derive(Debug, Clone, Copy, Default)]
pub struct Expected {
    re: Compensated,
    im: Compensated,
    /// The sum of the terms' absolute values, which rounding errors are proportional to.
    magnitude: f64,
    terms: usize,
}

impl Expected {
    /// A real sum of this many terms that was worked out elsewhere. `magnitude` is the sum of their
    /// absolute values.
    pub fn of_sum(value: f64, magnitude: f64, terms: usize) -> Self {
        Self {
            re: Compensated { sum: value, correction: 0.0 },
            magnitude,
            terms,
            ..Self::default()
        }
    }

    /// Adds `a · b`.
    #[inline]
    pub fn add_product(&mut self, a: impl Element, b: impl Element) {
        let (a, b) = (a.to_c64(), b.to_c64());
        self.re.add_product(a.re, b.re);
        if a.im != 0.0 || b.im != 0.0 {
            self.re.add_product(-a.im, b.im);
            self.im.add_product(a.re, b.im);
            self.im.add_product(a.im, b.re);
        }
        self.magnitude += a.l1_norm() * b.l1_norm();
        self.terms += 1;
    }

    /// `alpha` times this sum, plus `beta` times the output's old value, which is not looked at
    /// if `beta` is zero. If `alpha` is zero, neither is the sum.
    pub fn blend(self, alpha: impl Element, beta: impl Element, old: impl Element) -> Self {
        let mut blended = Self { terms: self.terms, ..Self::default() };
        if alpha.to_c64() != c64::ZERO && self.terms > 0 {
            blended.add_product(alpha, self.value());
            blended.magnitude = alpha.to_c64().l1_norm() * self.magnitude;
        }
        if beta.to_c64() != c64::ZERO {
            blended.add_product(beta, old);
        }
        blended
    }

    /// Applies a function that magnifies no error by much, such as an activation.
    pub fn map(self, function: impl FnOnce(c64) -> c64) -> Self {
        let [re, im] =
            function(self.value()).parts().map(|sum| Compensated { sum, correction: 0.0 });
        Self { re, im, ..self }
    }

    /// The sum, rounded to `f64` in each part.
    pub fn value(&self) -> c64 {
        c64::new(self.re.value(), self.im.value())
    }

    /// The error allowed to a result of type `T`: one rounding to `T`, and 4 (1 + √terms)
    /// roundings of the compute type at the size of the terms' absolute sum.
    pub fn tolerance<T: Element>(&self) -> f64 {
        let roundings = 4.0 * (1.0 + (self.terms as f64).sqrt());
        T::EPSILON * self.value().norm().max(T::MIN_NORMAL)
            + roundings * T::Compute::EPSILON * self.magnitude
    }
}

/// Which outputs to check.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Coverage {
    /// The corners, and 4,096 seeded others.
    Sample,
    /// All of them.
    Full,
}

impl Coverage {
    const SAMPLES: usize = 4096;

    /// The outputs to check, for an array of this shape.
    pub fn indices<const N: usize>(
        self,
        shape: [usize; N],
    ) -> Box<dyn Iterator<Item = [usize; N]>> {
        let layout = Layout::row_major(shape);
        if self == Self::Full || layout.len() <= Self::SAMPLES {
            return Box::new(layout.indices());
        }
        Box::new(Self::seeded(shape, Self::SAMPLES))
    }

    /// The corners, and then `count` seeded indices.
    fn seeded<const N: usize>(shape: [usize; N], count: usize) -> impl Iterator<Item = [usize; N]> {
        let layout = Layout::row_major(shape);
        let corner =
            move |bits: usize| std::array::from_fn(|axis| (bits >> axis & 1) * (shape[axis] - 1));
        let mut rng = fastrand::Rng::with_seed(0);
        let others = (0..count).map(move |_| layout.nth_index(rng.usize(..layout.len())));
        (0..1 << N).map(corner).chain(others).take(if layout.is_empty() { 0 } else { usize::MAX })
    }
}

/// How a result compares with its reference.
#[derive(Debug, Clone, Default)]
pub struct Comparison {
    error_norm: f64,
    expected_norm: f64,
    checked: usize,
    wrong: usize,
    first_wrong: Option<String>,
}

impl Comparison {
    /// Compares a result on the CPU with `expected`, output by output.
    pub fn of<T: Element, const N: usize>(
        result: View<'_, T, N>,
        coverage: Coverage,
        mut expected: impl FnMut([usize; N]) -> Expected,
    ) -> Self {
        let mut comparison = Self::default();
        for index in coverage.indices(result.shape()) {
            comparison.add::<T>(&index, value_at(&result, index), expected(index));
        }
        comparison
    }

    fn add<T: Element>(&mut self, index: &[usize], found: c64, expected: Expected) {
        let error = (found - expected.value()).norm();
        let is_overflow = found.is_infinite() && found == T::from_c64(expected.value()).to_c64();
        self.checked += 1;
        if is_overflow || (found.is_nan() && expected.value().is_nan()) {
            return;
        }
        self.error_norm = self.error_norm.hypot(error);
        self.expected_norm = self.expected_norm.hypot(expected.value().norm());
        if !error.is_finite() || error > expected.tolerance::<T>() {
            self.wrong += 1;
            self.first_wrong.get_or_insert_with(|| {
                let (found, expected) =
                    (T::from_c64(found), T::Compute::from_c64(expected.value()));
                format!("{index:?} is {found:?}, not {expected:?}")
            });
        }
    }

    /// Whether every checked output is within its [tolerance](Expected::tolerance).
    pub fn passed(&self) -> bool {
        self.wrong == 0
    }

    /// ‖result − reference‖ / ‖reference‖ over the checked outputs.
    pub fn relative_error(&self) -> f64 {
        if self.expected_norm == 0.0 {
            self.error_norm
        } else {
            self.error_norm / self.expected_norm
        }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.first_wrong {
            Some(first) => {
                write!(f, "{} of {} outputs are wrong: {first}", self.wrong, self.checked)
            }
            None => write!(
                f,
                "relative error {:.1e} over {} outputs",
                self.relative_error(),
                self.checked
            ),
        }
    }
}

/// One element, widened. It is NaN if the view is not on the CPU or does not have the index, so
/// that a check of the wrong thing cannot pass.
#[inline]
pub fn value_at<T: Element, const N: usize>(view: &View<'_, T, N>, index: [usize; N]) -> c64 {
    view.get(index).map_or(f64::NAN.into(), T::to_c64)
}

#[cfg(test)]
mod tests {
    use wavelane_hal::Vector;

    use super::*;

    fn sum(terms: &[f64]) -> Expected {
        let mut expected = Expected::default();
        terms.iter().for_each(|&term| expected.add_product(term, 1.0));
        expected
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
    fn one_wrong_output_or_nan_fails() {
        let check =
            |result: &[f32]| Comparison::of(Vector::from(result), Coverage::Full, |_| sum(&[1.0]));
        assert!(check(&[1.0, 1.0]).passed());
        assert!(!check(&[1.0, 1.0001]).passed());
        assert!(!check(&[f32::NAN, 1.0]).passed());
        assert!(!check(&[f32::INFINITY, 1.0]).passed());
    }

    #[test]
    fn a_sample_holds_the_corners() {
        let indices: Vec<_> = Coverage::Sample.indices([1000, 999]).collect();
        assert!(
            [[0, 0], [999, 0], [0, 998], [999, 998]].iter().all(|corner| indices.contains(corner))
        );
    }
}
