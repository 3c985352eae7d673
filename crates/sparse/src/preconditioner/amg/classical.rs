//! Classical coarsening: PMIS, and the extended+i interpolation of De Sterck, Falgout, Nolting and
//! Yang.

use wavelane_hal::Field;

use super::strength::{STRONG_SHARE, longest_ordinary_row};
use crate::host::{HostPattern, RowSums};
use crate::memory::{collected, filled, try_push};
use crate::scalar::Scalar;
use crate::{HostCsr, Result};

/// The share of a row's largest entry that is strong, unless the caller gives another.
pub(super) const USUAL_STRENGTH: f64 = STRONG_SHARE;
/// A fine point keeps only its largest weights.
const MOST_WEIGHTS: usize = 4;
const FINE: u32 = u32::MAX;
const UNDECIDED: u32 = u32::MAX - 1;

/// Each point's number on the coarse level, if it has one.
#[derive(Debug, Clone)]
pub(super) struct Splitting {
    numbers: Vec<u32>,
    pub coarse: usize,
}

pub(super) struct Influences<'a, T> {
    matrix: &'a HostCsr<T>,
    inverse_diagonal: &'a [T],
    /// The points that each one depends on strongly.
    strong: HostPattern,
}

impl<'a, T: Field> Influences<'a, T> {
    pub fn new(matrix: &'a HostCsr<T>, inverse_diagonal: &'a [T], strength: f64) -> Result<Self> {
        let strong = HostCsr::<f32>::from_rows(matrix.shape(), &|mut rows, part| {
            rows.try_for_each(|row| {
                let pulls =
                    || matrix.row(row).map(|(j, value)| (j, pull(inverse_diagonal[row], value)));
                let least = strength * pulls().map(|entry| entry.1).fold(0.0, f64::max);
                part.push_row(
                    pulls()
                        .filter(|entry| entry.1 > 0.0 && entry.1 >= least)
                        .map(|entry| (entry.0, 1.0)),
                )
            })
        })?;
        Ok(Self { matrix, inverse_diagonal, strong: strong.pattern })
    }

    /// Points that influence more than all their undecided neighbours become coarse, and those that
    /// depend on them fine, until none is left. Hubs are coarse, but make no point fine.
    pub fn split(&self) -> Result<Splitting> {
        let (strong, influenced) = (&self.strong, self.strong.transposed()?.0);
        let (size, longest) = (strong.width, longest_ordinary_row(strong.width, self.matrix.nnz()));
        let mut random = fastrand::Rng::with_seed(1);
        let ranks = collected(
            (0..size).map(|i| (influenced.row(i).len() as u32, random.u32(..), i as u32)),
        )?;
        let mut numbers = collected((0..size).map(|i| match () {
            () if self.matrix.row(i).len() > longest => 0,
            () if influenced.row(i).is_empty() => FINE,
            () => UNDECIDED,
        }))?;
        let (mut left, mut winners) = (collected(0..size)?, Vec::new());
        loop {
            left.retain(|&i| numbers[i] == UNDECIDED);
            if left.is_empty() {
                break;
            }
            for &i in &left {
                let mut rivals = strong.row(i).iter().chain(influenced.row(i)).map(|&j| j as usize);
                if rivals.all(|j| numbers[j] != UNDECIDED || ranks[j] < ranks[i]) {
                    try_push(&mut winners, i)?;
                }
            }
            for i in winners.drain(..) {
                numbers[i] = 0;
                for &j in influenced.row(i) {
                    if numbers[j as usize] == UNDECIDED {
                        numbers[j as usize] = FINE;
                    }
                }
            }
        }
        let mut coarse = 0;
        for number in numbers.iter_mut().filter(|number| **number != FINE) {
            (*number, coarse) = (coarse as u32, coarse + 1);
        }
        Ok(Splitting { numbers, coarse })
    }

    /// A fine point takes its value from the coarse ones within two strong steps.
    pub fn interpolation(&self, Splitting { numbers, coarse }: &Splitting) -> Result<HostCsr<T>> {
        let Self { matrix, inverse_diagonal, strong } = self;
        let (size, is_coarse) = (numbers.len(), |point: usize| numbers[point] != FINE);
        let depends_on = |point: usize| strong.row(point).iter().map(|&other| other as usize);
        HostCsr::from_rows([size, *coarse], &|mut rows, part| {
            // The last row that took each point as a source, or as a strong fine neighbour.
            let (mut marks, mut sums) = (filled(size, FINE)?, RowSums::new(size)?);
            let (mut weights, mut shares) = (Vec::new(), Vec::new());
            rows.try_for_each(|row| {
                if is_coarse(row) {
                    return part.push_row([(numbers[row] as usize, T::ONE)].into_iter());
                }
                for near in depends_on(row) {
                    marks[near] = row as u32;
                    if !is_coarse(near) {
                        depends_on(near)
                            .filter(|&far| is_coarse(far))
                            .for_each(|far| marks[far] = row as u32);
                    }
                }
                let is_source = |point: usize| marks[point] == row as u32 && is_coarse(point);
                for (near, value) in matrix.row(row) {
                    shares.clear();
                    if marks[near] == row as u32 && !is_coarse(near) {
                        let counts = |&(far, value): &(usize, T)| {
                            (far == row || is_source(far))
                                && pull(inverse_diagonal[near], value) > 0.0
                        };
                        shares.extend(matrix.row(near).filter(counts));
                    }
                    let factor =
                        value.divide(shares.iter().fold(T::ZERO, |sum, share| sum + share.1));
                    if shares.is_empty() || !factor.has_finite_parts() {
                        sums.add(
                            value,
                            [(if is_source(near) { near } else { row }, T::ONE)].into_iter(),
                        )?;
                    } else {
                        sums.add(factor, shares.iter().copied())?;
                    }
                }
                let mut diagonal = T::ZERO;
                weights.clear();
                for (point, sum) in sums.drain() {
                    if point == row { diagonal = sum } else { weights.push((numbers[point], sum)) }
                }
                let factor = -truncate(&mut weights).divide(diagonal);
                let factor =
                    if factor.has_finite_parts() { factor } else { -inverse_diagonal[row] };
                part.push_row(weights.iter().map(|&(column, sum)| (column as usize, factor * sum)))
            })
        })
    }
}

/// How far an entry opposes its row's diagonal.
fn pull<T: Field>(inverse_diagonal: T, value: T) -> f64 {
    -(inverse_diagonal * value).to_c64().re
}

/// Keeps the largest weights, and returns the factor that restores their sum.
fn truncate<T: Field>(weights: &mut Vec<(u32, T)>) -> T {
    if weights.len() <= MOST_WEIGHTS {
        return T::ONE;
    }
    let sum = |weights: &[(u32, T)]| weights.iter().fold(T::ZERO, |sum, weight| sum + weight.1);
    let before = sum(weights);
    weights.sort_by(|a, b| b.1.modulus().total_cmp(&a.1.modulus()));
    weights.truncate(MOST_WEIGHTS);
    before.divide(sum(weights))
}
