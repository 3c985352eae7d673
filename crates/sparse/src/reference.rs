//! Plain loops in higher precision, to check results against.

use wavelane_hal::{Field, c64};
use wavelane_kcache::verify::Expected;

use crate::HostCsr;

/// One element of `a · x`. It is NaN if `x` is too short.
pub fn product<T: Field>(a: &HostCsr<T>, x: &[T], row: usize) -> Expected {
    let mut sum = Expected::default();
    for (column, value) in a.row(row) {
        sum.add_product(value, x.get(column).map_or(c64::from(f64::NAN), |x| x.to_c64()));
    }
    sum
}

/// This rank's elements of `a · x`, from its share of `x`. Collective.
#[cfg(feature = "mpi")]
pub fn distributed_product<T: Field>(
    a: &crate::distributed::HostShare<T>,
    x: &[T],
) -> crate::Result<impl Iterator<Item = Expected>> {
    let ghosts = a.partition().ranks().together(|| a.ghosts_of(x))?;
    Ok((0..x.len()).map(move |row| {
        let mut sum = product(a.block(), x, row);
        a.outer.row(row).for_each(|(ghost, value)| sum.add_product(value, ghosts[ghost]));
        sum
    }))
}

/// ‖b − a · x‖ / ‖b‖, or the numerator alone if `b` is zero.
pub fn relative_residual<T: Field>(a: &HostCsr<T>, x: &[T], b: &[T]) -> f64 {
    let residual = |(row, &b): (usize, &T)| {
        let mut difference = product(a, x, row);
        difference.add_product(-1.0, b);
        difference.value().norm()
    };
    let norm = b.iter().enumerate().map(residual).fold(0.0, f64::hypot);
    let scale = b.iter().map(|b| b.to_c64().norm()).fold(0.0, f64::hypot);
    if scale == 0.0 { norm } else { norm / scale }
}
