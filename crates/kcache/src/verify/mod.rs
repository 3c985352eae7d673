//! Checking results against a reference: seeded inputs, exact sums and error bounds.

mod expected;
mod specimen;

pub use expected::Expected;
pub use specimen::{Sample, Specimen};

use std::fmt;

use wavelane_hal::{Element, Layout, View, c64};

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
        let (error, is_right) = ((found - expected.value()).norm(), expected.admits::<T>(found));
        self.checked += 1;
        if error.is_finite() {
            self.error_norm = self.error_norm.hypot(error);
            self.expected_norm = self.expected_norm.hypot(expected.value().norm());
        } else if !is_right {
            self.error_norm = f64::NAN;
        }
        if !is_right {
            self.wrong += 1;
            self.first_wrong.get_or_insert_with(|| {
                let (found, expected) =
                    (T::from_c64(found), T::Compute::from_c64(expected.value()));
                format!("{index:?} is {found:?}, not {expected:?}")
            });
        }
    }

    /// Whether every checked output is [right](Expected::admits).
    pub fn passed(&self) -> bool {
        self.wrong == 0
    }

    /// ‖result − reference‖ / ‖reference‖ over the checked outputs that are finite. It is NaN if
    /// another is wrong.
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
