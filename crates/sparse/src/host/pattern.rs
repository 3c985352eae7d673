//! Where a host matrix has entries, apart from their type.

use std::ops::Range;

use bytemuck::Zeroable;

use crate::error::{expect_size, invalid};
use crate::memory::{collected, zeroed};
use crate::{Error, Result};

/// The most rows or columns.
pub(crate) const LARGEST_SIDE: usize = i32::MAX as usize;
/// The most entries, with room for a kernel's index to run past the end.
pub(crate) const MOST_ENTRIES: usize = u32::MAX as usize - 4096;

pub(crate) fn check_size([rows, columns]: [u128; 2], entries: u128) -> Result<()> {
    let limits = [
        ("rows", rows, LARGEST_SIDE),
        ("columns", columns, LARGEST_SIDE),
        ("entries", entries, MOST_ENTRIES),
    ];
    match limits.into_iter().find(|&(_, count, limit)| count > limit as u128) {
        Some((what, count, limit)) => Err(Error::TooLarge { what, count, limit }),
        None => Ok(()),
    }
}

/// Turns counts into the positions where they start, and returns their total.
pub(super) fn count_up(counts: &mut [u32], first: u32) -> u32 {
    counts.iter_mut().fold(first, |start, count| start + std::mem::replace(count, start))
}

/// Why arrays are no pattern.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Flaw {
    #[error("the offsets must run from 0 to {entries}, the number of values")]
    Ends { entries: usize },
    #[error("row {row} ends before it starts")]
    Backwards { row: usize },
    #[error("entry {entry} lies outside the {width} columns")]
    Outside { entry: usize, width: usize },
    #[error("the columns of row {row} do not rise; HostCsr::from_arrays sorts and sums them")]
    Unsorted { row: usize },
}

impl From<Flaw> for Error {
    fn from(flaw: Flaw) -> Self {
        invalid("CSR arrays", flaw.to_string())
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct HostPattern {
    pub width: usize,
    pub offsets: Vec<u32>,
    pub columns: Vec<u32>,
}

impl HostPattern {
    /// A copy of the caller's arrays, checked but for the order within rows.
    pub fn from_arrays<O, C>(
        shape @ [rows, width]: [usize; 2],
        offsets: &[O],
        columns: &[C],
    ) -> Result<Self>
    where
        O: Copy + TryInto<usize>,
        C: Copy + TryInto<usize>,
    {
        check_size(shape.map(|side| side as u128), columns.len() as u128)?;
        expect_size("the number of offsets", offsets.len(), rows + 1)?;
        // What is negative or too large becomes a number that the check refuses.
        let narrow =
            |index: Option<usize>| index.and_then(|i| i.try_into().ok()).unwrap_or(u32::MAX);
        let pattern = Self {
            width,
            offsets: collected(offsets.iter().map(|&offset| narrow(offset.try_into().ok())))?,
            columns: collected(columns.iter().map(|&column| narrow(column.try_into().ok())))?,
        };
        pattern.check()?;
        Ok(pattern)
    }

    #[inline]
    pub fn shape(&self) -> [usize; 2] {
        [self.offsets.len() - 1, self.width]
    }

    /// A row past the end has none.
    #[inline]
    pub fn entries(&self, row: usize) -> Range<usize> {
        match self.offsets.get(row..) {
            Some(&[start, end, ..]) => start as usize..end as usize,
            _ => 0..0,
        }
    }

    #[inline]
    pub fn row(&self, row: usize) -> &[u32] {
        &self.columns[self.entries(row)]
    }

    pub fn find(&self, row: usize, column: usize) -> Option<usize> {
        let rank = self.row(row).binary_search(&column.try_into().ok()?).ok()?;
        Some(self.entries(row).start + rank)
    }

    pub fn try_clone(&self) -> Result<Self> {
        let copy = |array: &[u32]| collected(array.iter().copied());
        Ok(Self { width: self.width, offsets: copy(&self.offsets)?, columns: copy(&self.columns)? })
    }

    /// A sum of hashes, so that a GPU can find the same. survey.hip mirrors it.
    pub fn fingerprint(&self) -> [u32; 2] {
        let add = |sums: [u32; 2], (array, seed): (&Vec<u32>, u64)| {
            (0u64..).zip(array).fold(sums, |[low, high], (index, &number)| {
                let bits =
                    ((index << 32 | u64::from(number)) ^ seed).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                let bits = (bits ^ bits >> 32).wrapping_mul(0xbf58_476d_1ce4_e5b9);
                [low.wrapping_add(bits as u32), high.wrapping_add((bits >> 32) as u32)]
            })
        };
        [(&self.offsets, 0), (&self.columns, u64::MAX)].into_iter().fold([0; 2], add)
    }

    fn check(&self) -> Result<(), Flaw> {
        let ([rows, width], entries) = (self.shape(), self.columns.len());
        if self.offsets[0] != 0 || self.offsets[rows] as usize != entries {
            return Err(Flaw::Ends { entries });
        }
        if let Some(row) = self.offsets.windows(2).position(|row| row[0] > row[1]) {
            return Err(Flaw::Backwards { row });
        }
        let outside = self.columns.iter().position(|&column| column as usize >= width);
        outside.map_or(Ok(()), |entry| Err(Flaw::Outside { entry, width }))
    }

    /// The transpose, and for each of its entries the one here that it comes from.
    pub fn transposed(&self) -> Result<(Self, Vec<u32>)> {
        self.transposed_with(|entry| entry as u32)
    }

    /// The same, with what `carry` makes of that entry.
    pub fn transposed_with<V: Zeroable>(
        &self,
        carry: impl Fn(usize) -> V,
    ) -> Result<(Self, Vec<V>)> {
        let [rows, width] = self.shape();
        let mut offsets = zeroed::<u32>(width + 1)?;
        self.columns.iter().for_each(|&column| offsets[column as usize + 1] += 1);
        // Each offset serves as its row's cursor, one place early, and so ends where it belongs.
        count_up(&mut offsets[1..], 0);
        let (mut columns, mut sources) = (zeroed(self.columns.len())?, zeroed(self.columns.len())?);
        for row in 0..rows {
            for entry in self.entries(row) {
                let cursor = &mut offsets[self.columns[entry] as usize + 1];
                (columns[*cursor as usize], sources[*cursor as usize]) = (row as u32, carry(entry));
                *cursor += 1;
            }
        }
        Ok((Self { width: rows, offsets, columns }, sources))
    }
}

/// A square pattern as an undirected graph.
pub(crate) struct Graph<'a> {
    forward: &'a HostPattern,
    backward: HostPattern,
}

impl<'a> Graph<'a> {
    pub fn new(pattern: &'a HostPattern) -> Result<Self> {
        Ok(Self { forward: pattern, backward: pattern.transposed()?.0 })
    }

    /// A neighbour may come twice, and a vertex may be its own.
    pub fn neighbours(&self, vertex: usize) -> impl Iterator<Item = usize> {
        self.forward
            .row(vertex)
            .iter()
            .chain(self.backward.row(vertex))
            .map(|&other| other as usize)
    }

    pub fn degree(&self, vertex: usize) -> usize {
        self.forward.row(vertex).len() + self.backward.row(vertex).len()
    }
}
