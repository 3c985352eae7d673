//! Blue's method for the norm: small, medium and big elements have sums of squares of their own.

use wavelane_hal::ElementType;

/// Powers of two that keep each square in the normal range of the compute type.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Ranges {
    pub small_below: f64,
    pub small_scale: f64,
    pub big_above: f64,
    pub big_scale: f64,
}

impl Ranges {
    pub fn of(element: ElementType) -> Self {
        let exponents = match element.compute() {
            ElementType::F64 => [-511, 537, 486, -538],
            _ => [-63, 86, 40, -88],
        };
        let [small_below, small_scale, big_above, big_scale] = exponents.map(|e| 2f64.powi(e));
        Self { small_below, small_scale, big_above, big_scale }
    }

    pub fn norm(&self, [small, medium, big]: [f64; 3]) -> f64 {
        // NaN counts as medium, and `hypot` would let an infinity hide it.
        if medium.is_nan() {
            return medium;
        }
        (small.sqrt() / self.small_scale).hypot(medium.sqrt()).hypot(big.sqrt() / self.big_scale)
    }
}
