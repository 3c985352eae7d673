//! Moving large entries onto the diagonal, after Duff and Koster.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use wavelane_hal::Field;

use super::{HostCsr, HostPattern};
use crate::error::invalid;
use crate::memory::{collected, filled, try_push, with_room};
use crate::scalar::Scalar;
use crate::{Error, Result};

const FREE: u32 = u32::MAX;

/// The row for each column that makes the product of their entries largest. With the scales, those
/// entries have size one, and no other is larger.
pub(crate) struct Matching {
    pub row_of: Vec<u32>,
    pub row_scales: Vec<f64>,
    pub column_scales: Vec<f64>,
}

impl Matching {
    /// Leaves the rows in place and scales them alone, if each diagonal entry has this share of its
    /// row's largest. That keeps a symmetric pattern, which fills in less.
    pub fn unless_diagonal_has<T: Field>(share: f64, matrix: &HostCsr<T>) -> Result<Self> {
        let size = matrix.shape()[0];
        let largest = |row| matrix.row(row).map(|entry| entry.1.modulus()).fold(0.0, f64::max);
        let row_scales = collected((0..size).map(|row| largest(row).recip()))?;
        let serves = |(row, &scale): (usize, &f64)| {
            T::from_f64(scale).has_finite_parts()
                && matrix.get(row, row).is_some_and(|value| value.modulus() * scale >= share)
        };
        if matrix.values.iter().all(|value| value.has_finite_parts())
            && row_scales.iter().enumerate().all(serves)
        {
            Ok(Self {
                row_of: collected(0..size as u32)?,
                row_scales,
                column_scales: filled(size, 1.0)?,
            })
        } else {
            Self::new(matrix)
        }
    }

    /// The matrix must be square.
    pub fn new<T: Field>(matrix: &HostCsr<T>) -> Result<Self> {
        if let Some((row, ..)) = matrix.triplets().find(|entry| !entry.2.has_finite_parts()) {
            return Err(invalid("matrix", format!("row {row} is not finite")));
        }
        let costs = collected(matrix.values.iter().map(|value| -value.modulus().ln()))?;
        let mut search = Assignment::new(&matrix.pattern, &costs)?;
        for row in 0..matrix.shape()[0] {
            if search.column_of[row] == FREE {
                search.augment(row)?;
            }
        }
        let Assignment { row_of, row_prices, column_prices, .. } = search;
        let widest = -0.9 * T::MIN_NORMAL.ln();
        let scales = |prices: Vec<f64>| {
            collected(prices.into_iter().map(|price| price.clamp(-widest, widest).exp()))
        };
        Ok(Self { row_of, row_scales: scales(row_prices)?, column_scales: scales(column_prices)? })
    }
}

/// No entry costs less than the prices of its row and column, and a matched one costs just that.
struct Assignment<'a> {
    pattern: &'a HostPattern,
    costs: &'a [f64],
    row_prices: Vec<f64>,
    column_prices: Vec<f64>,
    row_of: Vec<u32>,
    column_of: Vec<u32>,
    /// For each column that the search has reached: how far it is, and from which row.
    paths: Vec<(f64, u32)>,
    reached: Vec<u32>,
}

impl<'a> Assignment<'a> {
    /// Matches the rows that need no search.
    fn new(pattern: &'a HostPattern, costs: &'a [f64]) -> Result<Self> {
        let size = pattern.width;
        let (mut row_prices, mut column_prices) = (with_room(size)?, filled(size, f64::INFINITY)?);
        let empty = |line: &str, index: usize| Error::Singular {
            reason: format!("{line} {index} is all zeros"),
        };
        for row in 0..size {
            let price = costs[pattern.entries(row)].iter().copied().fold(f64::INFINITY, f64::min);
            if price.is_infinite() {
                return Err(empty("row", row));
            }
            row_prices.push(price);
            for entry in pattern.entries(row) {
                let least = &mut column_prices[pattern.columns[entry] as usize];
                *least = least.min(costs[entry] - price);
            }
        }
        if let Some(column) = column_prices.iter().position(|price| price.is_infinite()) {
            return Err(empty("column", column));
        }
        let (row_of, column_of) = (filled(size, FREE)?, filled(size, FREE)?);
        let (paths, reached) = (filled(size, (f64::INFINITY, FREE))?, Vec::new());
        let mut this =
            Self { pattern, costs, row_prices, column_prices, row_of, column_of, paths, reached };
        // The diagonal goes first, so that ties leave the rows in place.
        for row in 0..size {
            this.take_if_tight(row, pattern.find(row, row).into_iter());
        }
        (0..size).for_each(|row| this.take_if_tight(row, pattern.entries(row)));
        Ok(this)
    }

    fn slack(&self, row: usize, entry: usize) -> f64 {
        let column = self.pattern.columns[entry] as usize;
        (self.costs[entry] - self.row_prices[row] - self.column_prices[column]).max(0.0)
    }

    fn take_if_tight(&mut self, row: usize, entries: impl Iterator<Item = usize>) {
        for entry in entries {
            let column = self.pattern.columns[entry];
            if self.column_of[row] == FREE
                && self.row_of[column as usize] == FREE
                && self.slack(row, entry) == 0.0
            {
                (self.column_of[row], self.row_of[column as usize]) = (column, row as u32);
            }
        }
    }

    /// Matches one more row, along the cheapest path to a free column.
    fn augment(&mut self, start: usize) -> Result<()> {
        // Distances are not negative, so their bits sort as they do. Ties go breadth first.
        let (mut queue, mut visits) = (BinaryHeap::new(), 0usize);
        let (mut row, mut distance, mut shortest, mut end) = (start, 0.0, f64::INFINITY, FREE);
        loop {
            for entry in self.pattern.entries(row) {
                let (column, length) =
                    (self.pattern.columns[entry], distance + self.slack(row, entry));
                let path = &mut self.paths[column as usize];
                if length < path.0.min(shortest) {
                    if std::mem::replace(path, (length, row as u32)).1 == FREE {
                        try_push(&mut self.reached, column)?;
                    }
                    if self.row_of[column as usize] == FREE {
                        (shortest, end) = (length, column);
                    } else {
                        visits += 1;
                        queue.push(Reverse((length.to_bits(), visits, column as usize)));
                    }
                }
            }
            let mut nearest = std::iter::from_fn(|| {
                queue.pop().map(|Reverse((bits, _, j))| (f64::from_bits(bits), j))
            });
            match nearest.find(|&(length, column)| length == self.paths[column].0) {
                Some((length, column)) if length < shortest => {
                    (row, distance) = (self.row_of[column] as usize, length)
                }
                _ => break,
            }
        }
        if end == FREE {
            let columns = self.reached.len();
            let reason = format!(
                "structurally so, since row {start} and {columns} more have nonzero entries in only {columns} of the columns"
            );
            return Err(Error::Singular { reason });
        }
        self.row_prices[start] += shortest;
        for &column in &self.reached {
            let lead = shortest - self.paths[column as usize].0;
            if lead > 0.0 {
                self.column_prices[column as usize] -= lead;
                self.row_prices[self.row_of[column as usize] as usize] += lead;
            }
        }
        while end != FREE {
            let row = self.paths[end as usize].1;
            self.row_of[end as usize] = row;
            end = std::mem::replace(&mut self.column_of[row as usize], end);
        }
        self.reached
            .drain(..)
            .for_each(|column| self.paths[column as usize] = (f64::INFINITY, FREE));
        Ok(())
    }
}
