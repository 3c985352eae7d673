//! Plain loops in higher precision, to check results against. Views must be on the CPU.

use wavelane_hal::{Element, ElementType, Vector, View};
use wavelane_kcache::verify::{Expected, value_at};

/// Hopper's tensor cores keep 13 bits of a sum of 128 products of fp8.
const FP8_ERROR: f64 = 1.0 / 512.0;

/// One element of a batch of products `a · b`. [`Expected::blend`] adds alpha and beta.
pub fn gemm<T: Element>(
    a: View<'_, T, 3>,
    b: View<'_, T, 3>,
    [batch, row, column]: [usize; 3],
) -> Expected {
    let mut sum = Expected::default();
    for depth in 0..a.shape()[2] {
        sum.add_product(value_at(&a, [batch, row, depth]), value_at(&b, [batch, depth, column]));
    }
    of_inputs(T::TYPE, sum)
}

/// A sum of products, with the tolerance that inputs of this type give it.
pub fn of_inputs(input: ElementType, sum: Expected) -> Expected {
    if input.is_fp8() { sum.within(FP8_ERROR) } else { sum }
}

/// One element of `alpha · x + y`.
pub fn axpy<T: Element>(
    alpha: impl Element,
    x: Vector<'_, T>,
    y: Vector<'_, T>,
    index: usize,
) -> Expected {
    let mut term = Expected::default();
    term.add_product(value_at(&x, [index]), 1.0);
    term.blend(alpha, 1.0, value_at(&y, [index]))
}

/// The dot product.
pub fn dot<T: Element>(x: Vector<'_, T>, y: Vector<'_, T>) -> Expected {
    let mut sum = Expected::default();
    (0..x.len()).for_each(|index| sum.add_product(value_at(&x, [index]), value_at(&y, [index])));
    sum
}

/// The Euclidean norm.
pub fn nrm2<T: Element>(x: Vector<'_, T>) -> Expected {
    let values = || (0..x.len()).map(|index| value_at(&x, [index]));
    let parts = || values().flat_map(|value| [value.re.abs(), value.im.abs()]);
    if !parts().all(f64::is_finite) {
        return Expected::of_sum(parts().sum(), 0.0, x.len());
    }
    let largest = parts().fold(f64::MIN_POSITIVE, f64::max);
    let mut squares = Expected::default();
    values().for_each(|value| squares.add_product(value / largest, value.conj() / largest));
    // ‖x‖ = largest · √s = (largest / √s) · s, which keeps the bound of the sum.
    let root = squares.value().re.sqrt();
    squares.blend(if root == 0.0 { 0.0 } else { largest / root }, 0.0, 0.0)
}
