//! One rank's rows of a matrix, on the host.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use parking_lot::Mutex;
use wavelane_hal::Field;

use super::Partition;
use super::halo::Halo;
use crate::error::{expect_size, invalid};
use crate::host::{Part, Pieces, check_size};
use crate::memory::{collected, try_push};
use crate::{HostCsr, Result};

/// An entry on its way to another rank. It is packed, so that it has no padding to send.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(crate) struct Entry<T> {
    pub row: u64,
    pub column: u64,
    pub value: T,
}

/// This rank's rows of a square matrix, on the host. Rows and columns have their numbers in the
/// whole matrix, and only the share is bound by the limits of a [`HostCsr`].
#[derive(Debug, Clone)]
pub struct HostShare<T> {
    rows: Partition,
    block: HostCsr<T>,
    /// The other entries, with a column for each ghost.
    pub(crate) outer: HostCsr<T>,
    pub(super) halo: Arc<Halo>,
    entries: u64,
}

/// A run of a share's rows that is being built.
pub(crate) struct SharePart<'a, T> {
    block: &'a mut Part<T>,
    outer: &'a Mutex<Vec<Entry<T>>>,
    row: u64,
    own_columns: Range<u64>,
}

impl<T: Field> SharePart<'_, T> {
    #[inline]
    pub fn push_row(&mut self, entries: impl Iterator<Item = (u64, T)>) -> Result<()> {
        for (column, value) in entries {
            if self.own_columns.contains(&column) {
                self.block.push((column - self.own_columns.start) as usize, value)?;
            } else {
                try_push(&mut self.outer.lock(), Entry { row: self.row, column, value })?;
            }
        }
        self.row += 1;
        self.block.end_row()
    }
}

/// Gives a part exactly the rows at these positions in the share.
type Fill<'a, T> = dyn Fn(Range<usize>, &mut SharePart<'_, T>) -> Result<()> + Sync + 'a;

impl<T: Field> HostShare<T> {
    /// A share from (row, column, value) in any order, which must all lie in this rank's rows.
    /// Duplicates are summed, and zeros kept. Collective.
    pub fn from_triplets(
        rows: &Partition,
        triplets: impl IntoIterator<Item = (u64, u64, T)>,
    ) -> Result<Self> {
        rows.ranks().together(|| {
            let mut assembly = Assembly::new(rows, rows)?;
            for (row, column, value) in triplets {
                assembly.push(Entry { row, column, value })?;
            }
            assembly.finish()
        })
    }

    /// A share from the CSR arrays of this rank's rows, in any integer types. The offsets start at
    /// zero. Within a row the entries may come in any order, and duplicates are summed. Collective.
    pub fn from_arrays<O, C>(
        rows: &Partition,
        offsets: &[O],
        columns: &[C],
        values: &[T],
    ) -> Result<Self>
    where
        O: Copy + TryInto<usize> + Sync,
        C: Copy + TryInto<u64> + Sync,
    {
        let offset = |row: usize| offsets[row].try_into().unwrap_or(usize::MAX);
        rows.ranks().together(|| {
            expect_size("the number of offsets", offsets.len(), rows.own_len() + 1)?;
            expect_size("the number of column indices", columns.len(), values.len())?;
            let ends = [offset(0), offset(rows.own_len())];
            if ends != [0, values.len()] || !(0..offsets.len()).map(offset).is_sorted() {
                let reason = format!("the offsets must rise from 0 to {}", values.len());
                return Err(invalid("CSR arrays", reason));
            }
            let entry = |at: usize| (columns[at].try_into().unwrap_or(u64::MAX), values[at]);
            Self::from_rows(rows, rows, &|mut own, part| {
                own.try_for_each(|row| part.push_row((offset(row)..offset(row + 1)).map(entry)))
            })
        })
    }

    /// Collective. Within the crate, a share need not be square.
    pub(crate) fn from_rows(
        rows: &Partition,
        columns: &Partition,
        fill: &Fill<'_, T>,
    ) -> Result<Self> {
        let outer = Mutex::default();
        let block = HostCsr::from_rows(block_shape(rows, columns)?, &|own, block| {
            let row = rows.own().start + own.start as u64;
            fill(own, &mut SharePart { block, outer: &outer, row, own_columns: columns.own() })
        })?;
        Self::from_parts(rows, columns, block, &outer.into_inner())
    }

    fn from_parts(
        rows: &Partition,
        columns: &Partition,
        block: HostCsr<T>,
        outer: &[Entry<T>],
    ) -> Result<Self> {
        let width = columns.rows();
        if let Some(&Entry { row, column, .. }) = outer.iter().find(|entry| entry.column >= width) {
            let reason = format!("({row}, {column}) is outside the {width} columns");
            return Err(invalid("entry", reason));
        }
        let mut ghosts = collected(outer.iter().map(|entry| entry.column))?;
        ghosts.sort_unstable();
        ghosts.dedup();
        let numbered = outer.iter().map(|&Entry { row, column, value }| {
            let ghost = ghosts.partition_point(|&ghost| ghost < column);
            ((row - rows.own().start) as usize, ghost, value)
        });
        let outer = HostCsr::from_triplets([rows.own_len(), ghosts.len()], numbered)?;

        rows.expect_agreed()?;
        let entries = rows.ranks().all_gather((block.nnz() + outer.nnz()) as u64)?.iter().sum();
        let halo = Arc::new(Halo::new(columns, ghosts)?);
        Ok(Self { rows: rows.clone(), block, outer, halo, entries })
    }

    /// Which rank has which rows.
    pub fn partition(&self) -> &Partition {
        &self.rows
    }

    /// The entries of all ranks.
    pub fn nnz(&self) -> u64 {
        self.entries
    }

    /// The entries in this rank's own columns, numbered from its first row. A preconditioner of
    /// this block serves as one of the whole matrix, as it is or inside [`Schwarz`](super::Schwarz).
    pub fn block(&self) -> &HostCsr<T> {
        &self.block
    }

    /// The (column, value) of each entry in the row at this position in the share: first those in
    /// the block, and then the others.
    pub fn row(&self, position: usize) -> impl Iterator<Item = (u64, T)> + '_ {
        let (first, ghosts) = (self.halo.partition.own().start, &self.halo.ghosts);
        let own = self.block.row(position).map(move |(j, value)| (first + j as u64, value));
        own.chain(self.outer.row(position).map(|(ghost, value)| (ghosts[ghost], value)))
    }

    /// Adds to the value at a position in this rank's rows. The pattern is fixed, so one must be
    /// stored there.
    pub fn add_at(&mut self, row: u64, column: u64, value: T) -> Result<()> {
        let ghost = self.halo.ghosts.binary_search(&column).ok();
        let added = match (self.rows.local(row), self.halo.partition.local(column), ghost) {
            (Some(row), Some(column), _) => self.block.add_at(row, column, value).ok(),
            (Some(row), None, Some(ghost)) => self.outer.add_at(row, ghost, value).ok(),
            _ => None,
        };
        added.ok_or_else(|| {
            invalid("entry", format!("({row}, {column}) is not in this rank's pattern"))
        })
    }

    /// The same pattern with other values, perhaps of another type.
    pub fn map<U: Field>(&self, mut function: impl FnMut(T) -> U) -> Result<HostShare<U>> {
        let (block, outer) = (self.block.map(&mut function)?, self.outer.map(function)?);
        let (rows, halo) = (self.rows.clone(), self.halo.clone());
        Ok(HostShare { rows, block, outer, halo, entries: self.entries })
    }
}

fn block_shape(rows: &Partition, columns: &Partition) -> Result<[usize; 2]> {
    let shape = [rows.own_len(), columns.own_len()];
    check_size(shape.map(|side| side as u128), 0).map(|()| shape)
}

/// A share that is being built from entries in any order.
pub(crate) struct Assembly<'a, T> {
    rows: &'a Partition,
    columns: &'a Partition,
    block: Pieces<T>,
    outer: Vec<Entry<T>>,
}

impl<'a, T: Field> Assembly<'a, T> {
    pub fn new(rows: &'a Partition, columns: &'a Partition) -> Result<Self> {
        Ok(Self { rows, columns, block: Pieces::new(block_shape(rows, columns)?)?, outer: vec![] })
    }

    #[inline]
    pub fn push(&mut self, entry @ Entry { row, column, value }: Entry<T>) -> Result<()> {
        match (self.rows.local(row), self.columns.local(column)) {
            (Some(row), Some(column)) => self.block.push(row, column, value),
            (Some(_), None) => try_push(&mut self.outer, entry),
            (None, _) => {
                let own = self.rows.own();
                Err(invalid(
                    "entry",
                    format!("({row}, {column}) is not in this rank's rows, {own:?}"),
                ))
            }
        }
    }

    /// Takes entries of any rank's rows. Collective.
    pub fn route(&mut self, entries: Vec<Entry<T>>) -> Result<()> {
        self.rows.route(entries, |entry| entry.row)?.into_iter().try_for_each(|own| self.push(own))
    }

    /// Collective.
    pub fn finish(self) -> Result<HostShare<T>> {
        HostShare::from_parts(self.rows, self.columns, self.block.assemble()?, &self.outer)
    }
}
