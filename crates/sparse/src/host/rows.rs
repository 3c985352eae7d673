//! Building a matrix row by row, on all threads.

use std::ops::Range;

use parking_lot::Mutex;
use wavelane_hal::{Field, threads};

use super::{HostCsr, HostPattern, check_size};
use crate::Result;
use crate::memory::{try_push, zeroed};
use crate::parallel::{self, Shared};

/// Fewer rows than this are not worth a task.
const FEWEST_ROWS: usize = 1 << 12;
const PARTS_PER_THREAD: usize = 8;

/// A run of rows. Their columns may come in any order, and duplicates are summed.
pub(crate) struct Part<T> {
    ends: Vec<u32>,
    columns: Vec<u32>,
    values: Vec<T>,
}

impl<T> Default for Part<T> {
    fn default() -> Self {
        Self { ends: Vec::new(), columns: Vec::new(), values: Vec::new() }
    }
}

impl<T: Field> Part<T> {
    #[inline(always)]
    pub fn push(&mut self, column: usize, value: T) -> Result<()> {
        try_push(&mut self.columns, column as u32)?;
        try_push(&mut self.values, value)
    }

    #[inline]
    pub fn end_row(&mut self) -> Result<()> {
        try_push(&mut self.ends, self.values.len() as u32)
    }

    /// A whole row.
    #[inline(always)]
    pub fn push_row(&mut self, mut entries: impl Iterator<Item = (usize, T)>) -> Result<()> {
        entries.try_for_each(|(column, value)| self.push(column, value))?;
        self.end_row()
    }
}

type Fill<'a, T> = dyn Fn(Range<usize>, &mut Part<T>) -> Result<()> + Sync + 'a;

impl<T: Field> HostCsr<T> {
    /// `fill` gives a part exactly the rows of its range, with columns within the shape.
    pub(crate) fn from_rows(shape: [usize; 2], fill: &Fill<'_, T>) -> Result<Self> {
        let mut matrix = Self::from_sorted_rows(shape, FEWEST_ROWS, fill)?;
        matrix.sort_and_merge();
        Ok(matrix)
    }

    /// The same for rows whose columns rise, with at least so many in a task.
    pub(crate) fn from_sorted_rows(
        shape @ [rows, width]: [usize; 2],
        fewest_rows: usize,
        fill: &Fill<'_, T>,
    ) -> Result<Self> {
        if threads::count() == 1 || rows <= fewest_rows {
            // One part needs no joining.
            let mut part = Part { ends: vec![0], ..Part::default() };
            fill(0..rows, &mut part)?;
            let Part { ends: offsets, mut columns, mut values } = part;
            check_size(shape.map(|side| side as u128), values.len() as u128)?;
            columns.shrink_to_fit();
            values.shrink_to_fit();
            return Ok(Self::new(HostPattern { width, offsets, columns }, values));
        }
        let length = fewest_rows.max(rows.div_ceil(PARTS_PER_THREAD * threads::count()));
        let own_rows = |part: usize| part * length..rows.min((part + 1) * length);
        let parts = parallel::try_map(rows.div_ceil(length), &|index| {
            let mut part = Part::default();
            fill(own_rows(index), &mut part).map(|()| Mutex::new(part))
        })?;
        let mut starts = vec![0];
        parts
            .iter()
            .enumerate()
            .for_each(|(i, part)| starts.push(starts[i] + part.lock().values.len()));
        let entries = starts[parts.len()];
        check_size(shape.map(|side| side as u128), entries as u128)?;

        let (mut offsets, mut columns, mut values) =
            (zeroed::<u32>(rows + 1)?, zeroed(entries)?, zeroed(entries)?);
        let outputs =
            (Shared::new(&mut offsets[1..]), Shared::new(&mut columns), Shared::new(&mut values));
        let join = |index: usize| {
            let (mut part, own) =
                (std::mem::take(&mut *parts[index].lock()), starts[index]..starts[index + 1]);
            part.ends.iter_mut().for_each(|end| *end += own.start as u32);
            // SAFETY: each part has rows and entries of its own.
            unsafe {
                outputs.0.part(own_rows(index)).copy_from_slice(&part.ends);
                outputs.1.part(own.clone()).copy_from_slice(&part.columns);
                outputs.2.part(own).copy_from_slice(&part.values);
            }
        };
        parallel::for_ranges(parts.len(), 1, &|parts| parts.for_each(join));

        Ok(Self::new(HostPattern { width, offsets, columns }, values))
    }

    /// The entries for which `keep` gives a value, from their row, column and own value.
    pub(crate) fn filter_map(
        &self,
        keep: &(dyn Fn(usize, usize, T) -> Option<T> + Sync),
    ) -> Result<Self> {
        Self::from_rows(self.shape(), &|mut rows, part| {
            rows.try_for_each(|row| {
                let kept = |(column, value)| Some((column, keep(row, column, value)?));
                part.push_row(self.row(row).filter_map(kept))
            })
        })
    }
}
