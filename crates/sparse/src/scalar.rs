//! Arithmetic that treats real and complex values alike.

use wavelane_hal::{Field, c64};

pub(crate) trait Scalar: Field {
    #[inline(always)]
    fn modulus(self) -> f64 {
        if Self::TYPE.is_complex() { self.to_c64().norm() } else { self.to_c64().re.abs() }
    }

    #[inline(always)]
    fn has_finite_parts(self) -> bool {
        self.to_c64().is_finite()
    }

    /// The product, in double precision, so that the factor may lie outside this type's range.
    #[inline(always)]
    fn times(self, factor: f64) -> Self {
        Self::from_c64(self.to_c64() * factor)
    }

    /// conj(self) · other, in double precision.
    #[inline(always)]
    fn dot(self, other: Self) -> c64 {
        let (a, b) = (self.to_c64(), other.to_c64());
        if Self::TYPE.is_complex() { a.conj() * b } else { c64::new(a.re * b.re, 0.0) }
    }

    #[inline(always)]
    fn conjugate_if(self, applies: bool) -> Self {
        if applies { self.conjugate() } else { self }
    }
}

impl<T: Field> Scalar for T {}

/// conj(a) · b, in double precision.
pub(crate) fn dot<T: Field>(a: &[T], b: &[T]) -> c64 {
    a.iter().zip(b).fold(c64::ZERO, |sum, (&a, &b)| sum + a.dot(b))
}

pub(crate) fn norm<T: Field>(vector: &[T]) -> f64 {
    dot(vector, vector).re.sqrt()
}

/// y += factor · x.
pub(crate) fn add_multiple<T: Field>(y: &mut [T], factor: T, x: &[T]) {
    y.iter_mut().zip(x).for_each(|(y, &x)| *y += factor * x);
}
