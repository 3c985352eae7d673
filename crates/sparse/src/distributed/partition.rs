//! Which rank has which rows.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice};
use xxhash_rust::xxh3::xxh3_64;

use super::Ranks;
use super::ranks::Neighbour;
use crate::Result;
use crate::error::{expect_size, invalid};

/// A run of consecutive rows for each rank, in the order of the ranks. A run may be empty.
#[derive(Debug, Clone)]
pub struct Partition {
    ranks: Ranks,
    /// Each rank's first row, and then the number of rows.
    starts: Arc<[u64]>,
}

impl Partition {
    /// Gives this rank so many rows. Collective.
    pub fn new(ranks: &Ranks, own_rows: usize) -> Result<Self> {
        Ok(Self::from_counts(ranks, &ranks.all_gather(own_rows as u64)?))
    }

    /// Shares that differ by at most one row.
    pub fn even(ranks: &Ranks, rows: u64) -> Self {
        Self::even_blocks(ranks, rows, 1)
    }

    /// Even shares that start at multiples of `block`, such as the unknowns of a mesh's node.
    pub fn even_blocks(ranks: &Ranks, rows: u64, block: usize) -> Self {
        let (count, block) = (ranks.count() as u128, block.max(1) as u128);
        let blocks = u128::from(rows).div_ceil(block);
        let start = |rank: u128| ((blocks * rank).div_ceil(count) * block).min(rows.into()) as u64;
        Self { ranks: ranks.clone(), starts: (0..=count).map(start).collect() }
    }

    pub(crate) fn from_counts(ranks: &Ranks, counts: &[u64]) -> Self {
        let ends = counts.iter().scan(0u64, |end, &count| {
            *end = end.saturating_add(count);
            Some(*end)
        });
        Self { ranks: ranks.clone(), starts: std::iter::once(0).chain(ends).collect() }
    }

    /// The ranks that share the rows.
    pub fn ranks(&self) -> &Ranks {
        &self.ranks
    }

    /// The rows of all ranks.
    pub fn rows(&self) -> u64 {
        self.starts[self.ranks.count()]
    }

    /// This rank's rows.
    pub fn own(&self) -> Range<u64> {
        self.starts[self.ranks.rank()]..self.starts[self.ranks.rank() + 1]
    }

    /// How many they are.
    pub fn own_len(&self) -> usize {
        (self.own().end - self.own().start) as usize
    }

    /// The rank that has a row, if there is such a row.
    pub fn owner(&self, row: u64) -> Option<usize> {
        (row < self.rows()).then(|| self.starts.partition_point(|&start| start <= row) - 1)
    }

    /// Brings all ranks' shares of a vector to rank 0. The others get nothing. Collective.
    pub fn gather<V: Pod>(&self, own: &[V]) -> Result<Option<Vec<V>>> {
        self.ranks.together(|| {
            expect_size("the length of this rank's share", own.len(), self.own_len())?;
            let (_, whole) = self.ranks.deliver(&[Neighbour { rank: 0, len: own.len() }], own)?;
            Ok((self.ranks.rank() == 0).then_some(whole))
        })
    }

    /// A row's position among this rank's.
    #[inline]
    pub(crate) fn local(&self, row: u64) -> Option<usize> {
        let own = self.own();
        own.contains(&row).then(|| (row - own.start) as usize)
    }

    pub(crate) fn expect_rows(&self, rows: u64) -> Result<()> {
        let reason = || format!("it has {} rows, and the matrix {rows}", self.rows());
        if rows == self.rows() { Ok(()) } else { Err(invalid("partition", reason())) }
    }

    /// Ranks that were given different sizes would wait for each other's rows.
    pub(super) fn expect_agreed(&self) -> Result<()> {
        self.ranks.expect_same("partition", xxh3_64(cast_slice(&self.starts)))
    }

    /// The owners of items that are sorted by their rows.
    pub(super) fn owners<V>(&self, mut items: &[V], row: impl Fn(&V) -> u64) -> Vec<Neighbour> {
        let mut owners = Vec::new();
        while let Some(rank) = items.first().and_then(|first| self.owner(row(first))) {
            let len = items.partition_point(|item| row(item) < self.starts[rank + 1]);
            owners.push(Neighbour { rank, len });
            items = &items[len..];
        }
        owners
    }

    /// Sends each item to the owner of its row. Those for one row keep their order. Collective.
    pub(crate) fn route<V: Pod>(
        &self,
        mut items: Vec<V>,
        row: impl Fn(&V) -> u64,
    ) -> Result<Vec<V>> {
        items.sort_by_key(|item| self.owner(row(item)));
        Ok(self.ranks.deliver(&self.owners(&items, row), &items)?.1)
    }
}

impl PartialEq for Partition {
    fn eq(&self, other: &Self) -> bool {
        self.ranks.is(&other.ranks) && self.starts == other.starts
    }
}
