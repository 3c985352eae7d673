//! Where a host matrix has entries, apart from their type.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64_with_seed;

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

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct HostPattern {
    pub width: usize,
    pub offsets: Vec<u32>,
    pub columns: Vec<u32>,
}

impl HostPattern {
    /// A copy of the caller's arrays, checked but for the order within rows.
    pub(super) fn from_arrays<O, C>(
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
        pattern.check().map_err(|reason| invalid("CSR arrays", reason))?;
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

    pub fn fingerprint(&self) -> u64 {
        let hash = |seed, array: &Vec<u32>| xxh3_64_with_seed(bytemuck::cast_slice(array), seed);
        [&self.offsets, &self.columns].into_iter().fold(self.width as u64, hash)
    }

    fn check(&self) -> Result<(), String> {
        let ([rows, width], entries) = (self.shape(), self.columns.len());
        if self.offsets[0] != 0 || self.offsets[rows] as usize != entries {
            return Err(format!("the offsets must run from 0 to {entries}, the number of values"));
        }
        if let Some(row) = self.offsets.windows(2).position(|row| row[0] > row[1]) {
            return Err(format!("row {row} ends before it starts"));
        }
        match self.columns.iter().position(|&column| column as usize >= width) {
            Some(entry) => Err(format!("entry {entry} lies outside the {width} columns")),
            None => Ok(()),
        }
    }

    /// The transpose, and for each of its entries the one here that it comes from.
    pub fn transposed(&self) -> Result<(Self, Vec<u32>)> {
        let [rows, width] = self.shape();
        let mut offsets = zeroed::<u32>(width + 1)?;
        self.columns.iter().for_each(|&column| offsets[column as usize + 1] += 1);
        // Each offset serves as its row's cursor, one place early, and so ends where it belongs.
        count_up(&mut offsets[1..], 0);
        let (mut columns, mut sources) = (zeroed(self.columns.len())?, zeroed(self.columns.len())?);
        for row in 0..rows {
            for entry in self.entries(row) {
                let cursor = &mut offsets[self.columns[entry] as usize + 1];
                (columns[*cursor as usize], sources[*cursor as usize]) = (row as u32, entry as u32);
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
