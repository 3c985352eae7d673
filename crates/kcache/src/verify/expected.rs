//! The right value of one output, and which results may stand for it.

use wavelane_hal::{Element, Field, c64};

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
    pub(super) terms: usize,
    may_be_nan: bool,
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

    /// Also lets NaN pass, for an output in which an infinity or NaN may or may not meet a zero
    /// that is only implied, such as a convolution's padding.
    pub fn or_nan(self) -> Self {
        Self { may_be_nan: true, ..self }
    }

    /// Also lets a sum that is kept in `f32` be off by this share of its terms' absolute sum.
    pub fn within(self, share: f64) -> Self {
        let usual = Self::of_sum(0.0, 1.0, self.terms).tolerance::<f32>();
        Self { magnitude: self.magnitude * (1.0 + share / usual), ..self }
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
        let may_be_nan = self.may_be_nan && alpha.to_c64() != c64::ZERO;
        let mut blended = Self { terms: self.terms, may_be_nan, ..Self::default() };
        if alpha.to_c64() != c64::ZERO && self.terms > 0 {
            blended.add_product(alpha, self.value());
            blended.magnitude = alpha.to_c64().l1_norm() * self.magnitude;
        }
        if beta.to_c64() != c64::ZERO {
            blended.add_product(beta, old);
        }
        blended
    }

    /// Divides the sum, as a triangular solve does.
    pub fn over(self, divisor: c64) -> Self {
        // Dividing by a power of two first keeps the squares in range.
        let scale = divisor.re.abs().max(divisor.im.abs()).max(f64::MIN_POSITIVE);
        let scale = f64::from_bits(scale.to_bits() & f64::INFINITY.to_bits());
        let quotient = match self.value() {
            sum if sum.im == 0.0 && divisor.im == 0.0 => (sum.re / divisor.re).into(),
            sum => (sum / scale) / (divisor / scale),
        };
        let magnitude = 2f64.sqrt() * (self.magnitude / divisor.norm());
        Self { magnitude, terms: self.terms + 1, ..self }.map(|_| quotient)
    }

    /// Applies a function that magnifies no error by much, such as an activation.
    pub fn map(self, function: impl FnOnce(c64) -> c64) -> Self {
        let value = function(self.value());
        let [re, im] = value.parts().map(|sum| Compensated { sum, correction: 0.0 });
        // An infinity has no error to pass on.
        let magnitude = if self.value().is_finite() { self.magnitude } else { value.l1_norm() };
        Self { re, im, magnitude, ..self }
    }

    /// The sum, rounded to `f64` in each part.
    pub fn value(&self) -> c64 {
        c64::new(self.re.value(), self.im.value())
    }

    /// The error allowed to a result of type `T`: one rounding to `T`, and 4 (1 + √terms)
    /// roundings of the compute type at the size of the terms' absolute sum.
    pub fn tolerance<T: Element>(&self) -> f64 {
        let roundings = 4.0 * (1.0 + (self.terms as f64).sqrt());
        let size = |size: f64, least: f64| size.max(least).min(f64::MAX);
        T::EPSILON * size(self.value().norm(), T::MIN_NORMAL)
            + roundings * T::Compute::EPSILON * size(self.magnitude, T::Compute::MIN_NORMAL)
    }

    /// Whether a result of type `T` is right.
    ///
    /// A real infinity or NaN must be matched. Complex arithmetic turns each into the other, so
    /// there either stands for both. A finite sum may overflow where its type or its terms would.
    pub fn admits<T: Element>(&self, found: c64) -> bool {
        let (value, tolerance) = (self.value(), self.tolerance::<T>());
        if found.is_finite() {
            return (found - value).norm() <= tolerance;
        }
        let overflows = !T::Compute::from_f64(self.magnitude).to_c64().is_finite();
        let rounds_to = |part: f64, infinity: f64| {
            T::from_f64(part + tolerance.copysign(infinity)).to_c64().re == infinity
        };
        match (value.is_finite(), T::TYPE.is_complex()) {
            _ if self.may_be_nan && found.is_nan() => true,
            (true, _) if overflows => true,
            (false, true) => true,
            (false, false) => found == value || (found.is_nan() && value.is_nan()),
            (true, true) => false,
            (true, false) => rounds_to(value.re, found.re),
        }
    }
}
