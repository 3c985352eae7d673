//! Checking a pattern, measuring it and cutting it into tiles.

use bytemuck::Pod;
use wavelane_hal::{Buffer, DevicePtr, Slice};
use wavelane_kcache::{apply, mirrored};

use super::{DevicePattern, Figures, PatternParams, first_noted};
use crate::host::{Flaw, MOST_ENTRIES};
use crate::kernels::{Family, Uses};
use crate::matrix::{Diagonals, Partition, TILE_CAPACITY};
use crate::{Result, Sparse};

/// One thread cuts about so many tiles, of which the last is partly empty.
const TILES_IN_SEGMENT: usize = 32;

#[apply(mirrored!)]
#[derive(Clone, Copy, Default)]
#[repr(u32)]
enum Task {
    /// Copies indices of `width` words. One that does not fit becomes the largest.
    #[default]
    Narrow,
    /// Notes the first row that ends before it starts.
    CheckOffsets,
    /// Notes the first entry outside the `width`, and the first row whose columns do not rise.
    CheckColumns,
    Fingerprint,
    /// Each row's entries beyond `width`.
    Rest,
    /// The entries beyond `width`, the longest row, and the sides of blocks that do not fit.
    Measure,
    /// Sets a bit for each diagonal, and counts the entries on the main one.
    Diagonals,
    /// Cuts segments of `width` rows, and counts the long rows and their pieces.
    Cut,
    /// Finds the tiles whose columns lie close together, and counts their entries.
    NearColumns,
}

#[apply(mirrored!)]
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Params {
    a: PatternParams,
    words: DevicePtr,
    into: DevicePtr,
    figures: DevicePtr,
    tiles: DevicePtr,
    long_rows: DevicePtr,
    count: u32,
    width: u32,
    skips_empty: u32,
    task: Task,
}

/// Whether a partition lists the tiles that have no entries.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EmptyTiles {
    Kept,
    /// For a product that only adds to its output.
    Skipped,
}

pub(crate) struct Measures {
    /// The entries that come after the first so many of their row.
    pub overflow: usize,
    pub longest_row: usize,
    /// A bit for each side, up to 8, of dense aligned blocks that the pattern does not consist of.
    pub unfit_sides: u32,
}

impl Sparse {
    /// A copy of indices of four or eight bytes.
    pub(crate) fn narrowed<I: Pod>(&self, indices: Slice<'_, I>) -> Result<Buffer<u32>> {
        const { assert!(size_of::<I>() == 4 || size_of::<I>() == 8) };
        let mut narrow = self.stream().zeros(indices.len())?;
        // SAFETY: both arrays have this many indices.
        unsafe {
            self.launch_over(Family::Survey.untyped(), indices.len(), |uses| Params {
                words: uses.of(indices.access()),
                into: uses.write(&mut narrow),
                count: indices.len() as u32,
                width: (size_of::<I>() / size_of::<u32>()) as u32,
                ..Params::default()
            })
        }?;
        Ok(narrow)
    }

    /// Cuts rows with these offsets, which end at `entries`.
    pub(crate) fn cut(
        &self,
        offsets: &Buffer<u32>,
        entries: usize,
        empty_tiles: EmptyTiles,
    ) -> Result<Partition> {
        let (stream, rows) = (self.stream(), offsets.len() - 1);
        let mean_row = entries.div_ceil(rows.max(1)).max(1);
        let width = (TILES_IN_SEGMENT * TILE_CAPACITY as usize).div_ceil(mean_row);
        let segments = rows.div_ceil(width);
        let mut starts = stream.zeros(segments + 1)?;
        let launch = |starts: &mut Buffer<u32>, partition: Option<&mut Partition>| {
            let mut figures = Figures::<2>::new(stream)?;
            let (tiles, long_rows) =
                partition.map(|own| (&mut own.tiles, &mut own.long_rows)).unzip();
            // SAFETY: the tiles and long rows, if there are any, were counted by the same cuts.
            unsafe {
                self.launch_over(Family::Survey.untyped(), segments, |uses| Params {
                    a: PatternParams {
                        offsets: uses.read(offsets),
                        rows: rows as u32,
                        ..PatternParams::default()
                    },
                    into: uses.write(starts),
                    figures: figures.address(uses),
                    tiles: uses.write(tiles),
                    long_rows: uses.write(long_rows.and_then(Option::as_mut)),
                    count: segments as u32,
                    width: width as u32,
                    skips_empty: (empty_tiles == EmptyTiles::Skipped).into(),
                    task: Task::Cut,
                    ..Params::default()
                })
            }
            .map(|()| figures)
        };
        let [long_rows, partials] = launch(&mut starts, None)?.read(stream)?.map(|n| n as usize);
        let tiles = stream.zeros(self.count_up(&mut starts, MOST_ENTRIES)?.sum)?;
        let long_rows = (partials > 0).then(|| stream.zeros(long_rows)).transpose()?;
        let mut partition = Partition { tiles, long_rows, partials };
        launch(&mut starts, Some(&mut partition))?;
        Ok(partition)
    }
}

impl DevicePattern {
    /// For arrays that may not be a pattern yet. Nothing is read through an index before that
    /// index has been checked.
    pub fn flaw(&self, sparse: &Sparse) -> Result<Option<Flaw>> {
        let offset = |row: usize| -> Result<usize> {
            Ok(sparse.stream().download(self.offsets.slice(row..=row)?)?[0] as usize)
        };
        if offset(0)? != 0 || offset(self.rows())? != self.entries() {
            return Ok(Some(Flaw::Ends { entries: self.entries() }));
        }
        // SAFETY: the first task reads only the offsets, and the second runs if they are sound.
        let check =
            |task| unsafe { self.survey::<2>(sparse, task, self.width, |_| Params::default()) };
        if let Some(row) = first_noted(check(Task::CheckOffsets)?[0]) {
            return Ok(Some(Flaw::Backwards { row }));
        }
        let [outside, unsorted] = check(Task::CheckColumns)?.map(first_noted);
        let outside = outside.map(|entry| Flaw::Outside { entry, width: self.width });
        Ok(outside.or(unsorted.map(|row| Flaw::Unsorted { row })))
    }

    /// The same as the host's.
    pub fn fingerprint(&self, sparse: &Sparse) -> Result<[u32; 2]> {
        // SAFETY: the task writes only its figures.
        unsafe { self.survey(sparse, Task::Fingerprint, 0, |_| Params::default()) }
    }

    /// The row offsets of what is left when each row loses up to `apart` entries, and their last.
    pub fn rest(&self, sparse: &Sparse, apart: usize) -> Result<(Buffer<u32>, usize)> {
        let mut rest = sparse.stream().zeros(self.rows() + 1)?;
        // SAFETY: there is a length for each row.
        let [] = unsafe {
            self.survey(sparse, Task::Rest, apart, |uses| Params {
                into: uses.write(&mut rest),
                ..Params::default()
            })
        }?;
        sparse.count_up(&mut rest, MOST_ENTRIES).map(|totals| (rest, totals.sum))
    }

    pub fn measure(&self, sparse: &Sparse, mean_row: usize) -> Result<Measures> {
        // SAFETY: the task writes only its figures.
        let [overflow, longest_row, unfit_sides] =
            unsafe { self.survey(sparse, Task::Measure, mean_row, |_| Params::default()) }?;
        Ok(Measures { overflow: overflow as usize, longest_row: longest_row as usize, unfit_sides })
    }

    pub fn diagonals(&self, sparse: &Sparse) -> Result<Diagonals> {
        let mut occupied = sparse.stream().zeros::<u64>((self.rows() + self.width).div_ceil(64))?;
        // SAFETY: there is a bit for each diagonal.
        let [on_main] = unsafe {
            self.survey(sparse, Task::Diagonals, 0, |uses| Params {
                into: uses.write(&mut occupied),
                ..Params::default()
            })
        }?;
        Ok(Diagonals { occupied: sparse.stream().download(&occupied)?, on_main: on_main as usize })
    }

    /// Its tiles, and the entries in those whose columns lie close together.
    pub fn partition(&self, sparse: &Sparse) -> Result<(Partition, usize)> {
        let mut partition = sparse.cut(&self.offsets, self.entries(), EmptyTiles::Kept)?;
        // SAFETY: the tiles are this pattern's.
        let [near_entries] = unsafe {
            self.survey(sparse, Task::NearColumns, 0, |uses| Params {
                count: partition.tiles.len() as u32,
                tiles: uses.write(&mut partition.tiles),
                ..Params::default()
            })
        }?;
        Ok((partition, near_entries as usize))
    }

    /// # Safety
    /// The task has `N` figures, and stays within the arrays that `others` gives it.
    unsafe fn survey<'a, const N: usize>(
        &'a self,
        sparse: &Sparse,
        task: Task,
        width: usize,
        others: impl FnOnce(&mut Uses<'a>) -> Params,
    ) -> Result<[u32; N]> {
        let (mut figures, mut given) = (Figures::new(sparse.stream())?, Uses::default());
        let others = Params { a: self.params(&mut given), ..others(&mut given) };
        let mut uses = given.shortened();
        let params =
            Params { figures: figures.address(&mut uses), width: width as u32, task, ..others };
        let blocks = sparse.many_blocks_for(self.rows().max(self.entries()));
        // SAFETY: the caller's promise.
        unsafe { sparse.launch(Family::Survey.untyped(), blocks, &params, &uses) }?;
        drop(uses);
        figures.read(sparse.stream())
    }
}
