//! The patterns of transposes and sums.

use wavelane_hal::{Buffer, DevicePtr};
use wavelane_kcache::{apply, mirrored};

use super::{DevicePattern, PatternParams};
use crate::host::{MOST_ENTRIES, check_size};
use crate::kernels::Family;
use crate::{Result, Sparse};

/// Runs of so many entries are sorted by counting, and longer rows then by merging.
const FIRST_RUN: usize = 128;

#[apply(mirrored!)]
#[derive(Clone, Copy, Default)]
#[repr(u32)]
enum Task {
    /// Counts the entries in each column of a.
    #[default]
    CountColumns,
    /// Lists the numbers of each column's entries in any order, from the cursors in `counts`.
    Place,
    /// The row of a that has each of the entries that b lists.
    RowsOf,
    /// Sorts each run of each row of a.
    Rank,
    /// Merges each pair of sorted runs.
    Merge,
    /// Counts one for each entry of b that a lacks.
    FindExtras,
    /// The union, from those counts once they are counted up.
    Unite,
}

#[apply(mirrored!)]
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Params {
    a: PatternParams,
    b: PatternParams,
    counts: DevicePtr,
    offsets: DevicePtr,
    into: DevicePtr,
    run: u32,
    task: Task,
}

#[derive(Debug)]
pub(crate) struct Transposed {
    pub pattern: DevicePattern,
    /// For each of its entries, the one that it comes from.
    pub sources: Buffer<u32>,
}

impl DevicePattern {
    pub fn transposed(&self, sparse: &Sparse) -> Result<Transposed> {
        let (stream, kernel, entries) =
            (sparse.stream(), Family::Patterns.untyped(), self.entries());
        let (mut lengths, mut cursors) = (stream.zeros(self.width + 1)?, stream.zeros(self.width)?);
        // SAFETY: there is a count for each column.
        unsafe {
            sparse.launch_over(kernel, entries, |uses| Params {
                a: self.params(uses),
                counts: uses.write(&mut lengths),
                task: Task::CountColumns,
                ..Params::default()
            })
        }?;
        let mut listed = sparse.with_lengths(lengths, entries, MOST_ENTRIES)?;
        stream.copy(listed.offsets.slice(..self.width)?, &mut cursors)?;
        // SAFETY: each cursor starts at room for all of its column's entries.
        unsafe {
            sparse.launch_over(kernel, entries, |uses| Params {
                a: self.params(uses),
                counts: uses.write(&mut cursors),
                into: uses.write(&mut listed.columns),
                task: Task::Place,
                ..Params::default()
            })
        }?;
        let (listed, mut columns) = (listed.sorted(sparse)?, stream.zeros(entries)?);
        // SAFETY: both lists have an element for each entry.
        unsafe {
            sparse.launch_over(kernel, entries, |uses| Params {
                a: self.params(uses),
                b: listed.params(uses),
                into: uses.write(&mut columns),
                task: Task::RowsOf,
                ..Params::default()
            })
        }?;
        let Self { offsets, columns: sources, longest_row, .. } = listed;
        Ok(Transposed {
            pattern: Self { width: self.rows(), offsets, columns, longest_row },
            sources,
        })
    }

    /// The columns of each row must be distinct.
    pub(super) fn sorted(mut self, sparse: &Sparse) -> Result<Self> {
        let mut other = sparse.stream().zeros(self.entries())?;
        let runs = (0..).map(|doublings| FIRST_RUN << doublings);
        let longest = self.longest_row;
        let merges = runs.take_while(|&run| run < longest).map(|run| (Task::Merge, run));
        for (task, run) in std::iter::once((Task::Rank, FIRST_RUN)).chain(merges) {
            // SAFETY: each entry moves within its row.
            unsafe {
                sparse.launch_over(Family::Patterns.untyped(), self.entries(), |uses| Params {
                    a: self.params(uses),
                    into: uses.write(&mut other),
                    run: run as u32,
                    task,
                    ..Params::default()
                })
            }?;
            std::mem::swap(&mut self.columns, &mut other);
        }
        Ok(self)
    }

    /// The entries of either pattern. Their shapes must be equal.
    pub fn union(&self, sparse: &Sparse, other: &Self) -> Result<Self> {
        assert!(self.rows() == other.rows() && self.width == other.width, "the shapes are equal");
        let (stream, kernel) = (sparse.stream(), Family::Patterns.untyped());
        let mut extras = stream.zeros(other.entries() + 1)?;
        // SAFETY: there is a count for each entry, and both patterns have the same rows.
        unsafe {
            sparse.launch_over(kernel, other.entries(), |uses| Params {
                a: self.params(uses),
                b: other.params(uses),
                counts: uses.write(&mut extras),
                task: Task::FindExtras,
                ..Params::default()
            })
        }?;
        let entries = self.entries() + sparse.count_up(&mut extras, MOST_ENTRIES)?.sum;
        check_size([0; 2], entries as u128)?;
        let (mut offsets, mut columns) = (stream.zeros(self.rows() + 1)?, stream.zeros(entries)?);
        // SAFETY: there is room for the entries of this pattern, and for the extra ones.
        unsafe {
            sparse.launch_over(kernel, entries.max(self.rows()), |uses| Params {
                a: self.params(uses),
                b: other.params(uses),
                counts: uses.read(&extras),
                offsets: uses.write(&mut offsets),
                into: uses.write(&mut columns),
                task: Task::Unite,
                ..Params::default()
            })
        }?;
        let longest_row = self.longest_row + other.longest_row;
        Ok(Self { width: self.width, offsets, columns, longest_row })
    }
}
