//! The CPU's twin of `LongSum` in reduce.h.

use std::iter::Sum;
use std::ops::AddAssign;

use crate::Field;

/// A sum whose error does not grow with its length: Kahan's, which here keeps infinities.
#[derive(Debug, Clone, Copy)]
pub struct LongSum<T> {
    /// The sum so far.
    pub value: T,
    /// What rounding has added to it.
    excess: T,
}

impl<T: Field> LongSum<T> {
    /// A sum of one term.
    #[inline]
    pub fn new(first: T) -> Self {
        Self { value: first, excess: T::ZERO }
    }
}

impl<T: Field> Default for LongSum<T> {
    fn default() -> Self {
        Self::new(T::ZERO)
    }
}

impl<T: Field> AddAssign<T> for LongSum<T> {
    #[inline]
    fn add_assign(&mut self, term: T) {
        let corrected = term - self.excess;
        let next = self.value + corrected;
        let lost = (next - self.value) - corrected;
        *self =
            Self { value: next, excess: if lost.to_c64().is_finite() { lost } else { T::ZERO } };
    }
}

impl<T: Field> Sum<T> for LongSum<T> {
    fn sum<I: Iterator<Item = T>>(terms: I) -> Self {
        let mut sum = Self::default();
        terms.for_each(|term| sum += term);
        sum
    }
}
