//! Checking a solve on the host, with none of the solver's code.

use std::borrow::Cow;

use anyhow::Result;
use wavelane_sparse::{Element, Field, c64};

use super::recipe::SolverChoice;
use crate::commands::rows::Rows;

/// Rows are huge if they are so many times as large as all below them.
const GAP: f64 = 65_536.0;
/// At least one row in so many must lie below the gap.
const RAREST_ORDINARY: usize = 16;
/// How far the solver's weights may be from the rows' true sizes.
const SLACK: f64 = 100.0;

pub struct Verified {
    /// Relative to b, unless that is zero.
    pub residual: f64,
    /// What is wrong, if the solver has claimed convergence.
    pub objection: Option<String>,
}

/// Over some rows of all processes.
struct Norms {
    residual: f64,
    /// How far rounding in A·x can move it.
    rounding: f64,
    rhs: f64,
}

pub fn verify<T: Field>(
    a: &impl Rows<Value = T>,
    (x, b): (&[T], &[T]),
    recipe: &SolverChoice,
    claimed: f64,
) -> Result<Verified> {
    let whole = norms(a, x, b, |_| true)?;
    let scale = if whole.rhs == 0.0 { 1.0 } else { whole.rhs };
    let residual = whole.residual / scale;
    let agrees = (residual - claimed).abs() <= whole.rounding / scale + 1e-12;
    let mut objection = (!agrees).then(|| format!("the residual is really {residual:e}"));

    if let Some(largest) = largest_ordinary_size(a)? {
        let ordinary = norms(a, x, b, |position| size(a, position) <= largest)?;
        let x_norm = across(a, x.iter().map(|x| x.to_c64().norm()).fold(0.0, f64::hypot))?;
        let scale = ordinary.rhs + largest * x_norm;
        if ordinary.residual > recipe.atol.max(SLACK * recipe.rtol * scale) + ordinary.rounding {
            let relative = ordinary.residual / scale;
            objection = Some(format!("without the huge rows, the residual is {relative:e}"));
        }
    }
    Ok(Verified { residual, objection })
}

/// b without the share of its residual that lies in the null space, and the factor that makes the
/// solver's residual relative to that.
pub fn solvable_part<'a, T: Field>(
    a: &impl Rows<Value = T>,
    (x, b): (&[T], &'a [T]),
    null_space: &[Vec<T>],
) -> Result<(Cow<'a, [T]>, f64)> {
    if null_space.is_empty() {
        return Ok((b.into(), 1.0));
    }
    let widened = |vector: &[T]| Vec::from_iter(vector.iter().map(|element| element.to_c64()));
    let dot = |u: &[c64], v: &[c64]| {
        let own: c64 = u.iter().zip(v).map(|(u, v)| u.conj() * v).sum();
        anyhow::Ok(c64::new(a.all(own.re)?.iter().sum(), a.all(own.im)?.iter().sum()))
    };
    let projected = |basis: &[Vec<c64>], mut vector: Vec<c64>| {
        for known in basis.iter().chain(basis) {
            let share = dot(known, &vector)? / dot(known, known)?;
            vector.iter_mut().zip(known).for_each(|(element, known)| *element -= share * known);
        }
        anyhow::Ok(vector)
    };
    let mut basis = Vec::new();
    for vector in null_space {
        basis.push(projected(&basis, widened(vector))?);
    }
    let product = Vec::from_iter(a.reference(x)?.map(|element| element.value()));
    let residual =
        projected(&basis, b.iter().zip(&product).map(|(b, ax)| b.to_c64() - ax).collect())?;
    let solvable = Vec::from_iter(product.iter().zip(residual).map(|(ax, r)| ax + r));
    let solvers = projected(&basis, widened(b))?;
    let ratio = (dot(&solvers, &solvers)?.re / dot(&solvable, &solvable)?.re).sqrt();
    Ok((
        solvable.into_iter().map(T::from_c64).collect(),
        if ratio.is_finite() { ratio } else { 1.0 },
    ))
}

fn norms<T: Field>(
    a: &impl Rows<Value = T>,
    x: &[T],
    b: &[T],
    counts: impl Fn(usize) -> bool,
) -> Result<Norms> {
    let mut own = [0f64; 3];
    for (_, (mut product, &b)) in a.reference(x)?.zip(b).enumerate().filter(|row| counts(row.0)) {
        let tolerance = product.tolerance::<T>();
        product.add_product(-1.0, b);
        let terms = [product.value().norm(), tolerance, b.to_c64().norm()];
        own = std::array::from_fn(|i| own[i].hypot(terms[i]));
    }
    Ok(Norms {
        residual: across(a, own[0])?,
        rounding: across(a, own[1])?,
        rhs: across(a, own[2])?,
    })
}

fn across(a: &impl Rows, own_norm: f64) -> Result<f64> {
    Ok(a.all(own_norm)?.into_iter().fold(0.0, f64::hypot))
}

fn size(a: &impl Rows, position: usize) -> f64 {
    a.row(position).map(|(_, value)| value.to_c64().l1_norm()).sum()
}

/// If some rows are huge, the size of the largest that is not.
fn largest_ordinary_size<T: Field>(a: &impl Rows<Value = T>) -> Result<Option<f64>> {
    let own = (0..a.own().len()).map(|position| T::from_f64(size(a, position)));
    let all = a.gather(own.collect())?.into_iter().flatten().map(|size| size.to_c64().re);
    let mut sizes: Vec<_> = all.filter(|&size| size > 0.0).collect();
    sizes.sort_unstable_by(f64::total_cmp);
    let mut pairs = sizes[sizes.len() / RAREST_ORDINARY..].windows(2);
    let found = pairs.find(|pair| pair[1] >= GAP * pair[0]).map_or(0.0, |pair| pair[0]);
    Ok(a.all(found)?.into_iter().find(|&size| size > 0.0))
}

#[cfg(test)]
mod tests {
    use wavelane_sparse::{HostCsr, PreconditionerKind};

    use super::*;

    #[test]
    fn a_solved_penalty_row_does_not_vouch_for_the_others() {
        let a = HostCsr::from_triplets([2, 2], [(0, 0, 1e30), (1, 0, -1.0), (1, 1, 2.0)]).unwrap();
        let recipe = SolverChoice::cg(PreconditionerKind::None);
        let objects = |x: [f64; 2]| verify(&a, (&x, &[1e30, 1.0]), &recipe, 0.0).unwrap().objection;
        assert!(objects([1.0, 0.5]).unwrap().starts_with("without the huge rows"));
        assert_eq!(objects([1.0, 1.0]), None);
    }
}
