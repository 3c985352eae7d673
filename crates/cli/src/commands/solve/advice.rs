//! Why a solve cannot work, or did not, in the command's own words.

use anyhow::{Result, ensure};
use wavelane_sparse::{
    Attempt, Element, Field, HostCsr, Method, PreconditionerKind, Report, Status,
};

use super::recipe::SolverChoice;
use crate::commands::rows::Rows;

/// `--mixed` rounds the matrix to single precision, where no entry may overflow and no row vanish.
pub fn expect_single_range(a: &impl Rows) -> Result<()> {
    let range = f64::from(f32::MIN_POSITIVE)..=f64::from(f32::MAX);
    for (position, row) in a.own().enumerate() {
        let parts = a.row(position).flat_map(|(_, value)| value.to_c64().parts());
        let largest = parts.map(f64::abs).fold(0.0, f64::max);
        ensure!(
            range.contains(&largest) || largest == 0.0 || largest.is_infinite(),
            "--mixed works in f32, whose range is {:.1e} to {:.1e}, and the largest entry in row \
             {} of the matrix has the size {largest:e}: scale the system, or leave --mixed out",
            range.start(),
            range.end(),
            row + 1
        );
    }
    Ok(())
}

pub fn pairing(method: Method, kind: PreconditionerKind) -> String {
    if kind == PreconditionerKind::None {
        method.to_string()
    } else {
        format!("{method} with {kind}")
    }
}

pub fn singular(reason: &str) -> String {
    format!("the matrix is singular: {reason}; if b only lacks digits, give --null-space")
}

/// The likeliest reason for a failure.
pub fn cause<T: Field>(
    recipe: &SolverChoice,
    last: &Attempt,
    a: &HostCsr<T>,
    outcome: &Report,
) -> Option<&'static str> {
    let differs = |(row, column, value): (usize, usize, T)| {
        let mirror = a.get(column, row).unwrap_or(T::ZERO).conjugate();
        (value - mirror).to_c64().norm() > 1e-10 * value.to_c64().norm()
    };
    // The status of the solver inside a refinement is not seen, but the diagonal shows as much.
    let hides_negative_preconditioner = || {
        let is_negative = |row| a.get(row, row).is_some_and(|value| value.to_c64().re < 0.0);
        recipe.mixed
            && last.method == Method::Minres
            && last.preconditioner != PreconditionerKind::None
            && (0..a.shape()[0]).any(is_negative)
    };
    if recipe.method().is_some() && last.method.needs_hermitian() && a.triplets().any(differs) {
        Some("the matrix is not symmetric or Hermitian, so try --solver gmres or bicgstab")
    } else if outcome.status == Status::IndefinitePreconditioner || hides_negative_preconditioner()
    {
        Some(
            "minres needs a positive definite preconditioner, and this one is negative definite \
             or indefinite, so try --solver cg for a negative definite matrix, or else gmres",
        )
    } else if outcome.residual <= recipe.rtol {
        Some("the residual is small only beside a few huge rows, and the others are not solved")
    } else if recipe.mixed && !recipe.is_automatic() {
        Some("f32 may lack the range or the digits for this system, so try without --mixed")
    } else {
        None
    }
}
