//! The products and adjoints of shares that coarsening needs.

use wavelane_hal::Field;

use super::ranks::Neighbour;
use super::{Assembly, Entry, HostShare};
use crate::host::{RowSums, check_size};
use crate::memory::{collected, try_push};
use crate::{HostCsr, Result};

impl<T: Field> HostShare<T> {
    /// The rows as one matrix, in which the ghosts' columns follow this rank's own.
    pub(crate) fn joined(&self) -> Result<HostCsr<T>> {
        let [rows, own] = self.block().shape();
        let shape = [rows, own + self.halo.ghosts.len()];
        check_size(shape.map(|side| side as u128), 0)?;
        HostCsr::from_rows(shape, &|mut rows, part| {
            rows.try_for_each(|row| part.push_row(self.joined_row(row)))
        })
    }

    #[inline]
    fn joined_row(&self, row: usize) -> impl Iterator<Item = (usize, T)> {
        let own = self.block().shape()[1];
        let outer = self.outer.row(row).map(move |(ghost, value)| (own + ghost, value));
        self.block().row(row).chain(outer)
    }

    /// What follows this rank's share of a vector, for the joined rows to multiply. Collective.
    pub(crate) fn ghosts_of(&self, own: &[T]) -> Result<Vec<T>> {
        self.halo.fetch(own)
    }

    /// `self · b`, in which each entry of `self` counts as what `keep` makes of its joined row,
    /// column and value. Collective.
    pub(crate) fn product(
        &self,
        b: &Self,
        keep: &(dyn Fn(usize, usize, T) -> Option<T> + Sync),
    ) -> Result<Self> {
        let (columns, fetched) = (&b.halo.partition, self.ghost_rows_of(b)?);
        let mut far = collected(b.halo.ghosts.iter().copied())?;
        for column in fetched.iter().map(|entry| entry.column) {
            if columns.local(column).is_none() {
                try_push(&mut far, column)?;
            }
        }
        far.sort_unstable();
        far.dedup();

        // The sums number the product's columns as a joined row does.
        let ([own_rows, own], first) = (b.block().shape(), columns.own().start);
        let narrow = |column: u64| {
            let ghost = || own + far.partition_point(|&other| other < column);
            columns.local(column).unwrap_or_else(ghost)
        };
        let wide = |j: usize| j.checked_sub(own).map_or(first + j as u64, |ghost| far[ghost]);
        let add_row = |sums: &mut RowSums<T>, factor: T, row: usize| {
            let Some(ghost) = row.checked_sub(own_rows).map(|at| self.halo.ghosts[at]) else {
                sums.add(factor, b.block().row(row))?;
                return sums
                    .add(factor, b.outer.row(row).map(|(j, x)| (narrow(b.halo.ghosts[j]), x)));
            };
            let rest = &fetched[fetched.partition_point(|entry| entry.row < ghost)..];
            let entries = rest.iter().take_while(|entry| entry.row == ghost);
            sums.add(factor, entries.map(|entry| (narrow(entry.column), entry.value)))
        };
        Self::from_rows(self.partition(), columns, &|mut rows, part| {
            let mut sums = RowSums::new(own + far.len())?;
            rows.try_for_each(|row| {
                self.joined_row(row).try_for_each(|(middle, value)| {
                    keep(row, middle, value).map_or(Ok(()), |left| add_row(&mut sums, left, middle))
                })?;
                part.push_row(sums.drain().map(|(column, sum)| (wide(column), sum)))
            })
        })
    }

    /// The rows of `b` that this share's ghosts stand for, in rising order.
    fn ghost_rows_of(&self, b: &Self) -> Result<Vec<Entry<T>>> {
        let (first, mut wanted) = (b.partition().own().start, self.halo.wanted.iter());
        let (mut targets, mut entries) = (Vec::new(), Vec::new());
        for &Neighbour { rank, len } in &self.halo.targets {
            let before = entries.len();
            for &position in wanted.by_ref().take(len) {
                let row = first + position as u64;
                for (column, value) in b.row(position) {
                    try_push(&mut entries, Entry { row, column, value })?;
                }
            }
            targets.push(Neighbour { rank, len: entries.len() - before });
        }
        Ok(self.partition().ranks().deliver(&targets, &entries)?.1)
    }

    /// The conjugate transpose. Collective.
    pub(crate) fn adjoint(&self) -> Result<Self> {
        let (rows, columns) = (&self.halo.partition, self.partition());
        let (mut assembly, mut leaving) = (Assembly::new(rows, columns)?, Vec::new());
        for (position, column) in columns.own().enumerate() {
            for (row, value) in self.row(position) {
                let entry = Entry { row, column, value: value.conjugate() };
                match rows.local(row) {
                    Some(_) => assembly.push(entry)?,
                    None => try_push(&mut leaving, entry)?,
                }
            }
        }
        assembly.route(leaving)?;
        assembly.finish()
    }
}
