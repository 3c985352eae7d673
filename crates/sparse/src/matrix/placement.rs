//! Where each format keeps an entry, and moving entries there and back. placement.h and
//! arrange.hip are the same for a GPU.

use std::ops::Range;

use bytemuck::Pod;
use wavelane_hal::{Buffer, DevicePtr, ElementType, Field, Slice, SliceMut};
use wavelane_kcache::{apply, mirrored};

use super::{Arrangement, Indexing, Kind, Pattern};
use crate::error::expect_size;
use crate::kernels::{Family, Uses, Variant};
use crate::parallel::{self, Shared};
use crate::{Result, Sparse};

#[apply(mirrored!)]
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub(super) enum Task {
    /// From row order to slots.
    Pack,
    /// From slots to row order.
    Unpack,
    /// From slots to the main diagonal's stored positions.
    Diagonal,
    /// Fills the listings, and moves no values.
    Index,
}

/// The index arrays that have an element for each slot.
pub(super) struct Listings {
    pub rows: Option<Buffer<u32>>,
    pub columns: Option<Buffer<u32>>,
    pub near_columns: Option<Buffer<u16>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Placement<'a> {
    pub pattern: &'a Pattern,
    pub indexing: &'a Indexing,
}

/// Mirrors `Placement` in placement.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct PlacementParams {
    pattern_offsets: DevicePtr,
    pattern_columns: DevicePtr,
    offsets: DevicePtr,
    columns: DevicePtr,
    #[hip("format")]
    kind: Kind,
    row_count: u32,
    width: u32,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct ArrangeParams {
    placement: PlacementParams,
    tiles: DevicePtr,
    #[hip("from into")]
    values: [DevicePtr; 2],
    #[hip("rows columns near_columns")]
    listings: [DevicePtr; 3],
    task: Task,
}

impl<'a> Placement<'a> {
    pub fn params(self, uses: &mut Uses<'a>) -> PlacementParams {
        PlacementParams {
            pattern_offsets: uses.read(&self.pattern.csr.offsets),
            pattern_columns: uses.read(&self.pattern.csr.columns),
            offsets: uses.read(self.indexing.offsets.as_ref()),
            columns: uses.read(self.indexing.columns.as_ref()),
            kind: self.indexing.arrangement.kind,
            row_count: self.pattern.structure.shape[0] as u32,
            width: self.indexing.arrangement.width as u32,
        }
    }

    pub fn on_host(self) -> Result<HostPlacement<'a>> {
        let array = |buffer: Option<&'a Buffer<u32>>| match buffer {
            Some(buffer) => buffer.as_slice().into_host(),
            None => Ok(&[][..]),
        };
        let Arrangement { kind, width, .. } = self.indexing.arrangement;
        Ok(HostPlacement {
            pattern_offsets: array(Some(&self.pattern.csr.offsets))?,
            pattern_columns: array(Some(&self.pattern.csr.columns))?,
            offsets: array(self.indexing.offsets.as_ref())?,
            columns: array(self.indexing.columns.as_ref())?,
            kind,
            row_count: self.pattern.structure.shape[0],
            width,
        })
    }

    pub(super) fn transfer<T: Field>(
        self,
        sparse: &Sparse,
        task: Task,
        from: Slice<'a, T>,
        into: SliceMut<'a, T>,
    ) -> Result<()> {
        let (structure, slots) = (&self.pattern.structure, self.indexing.slots);
        let lengths = match task {
            Task::Pack => [structure.entries, slots],
            Task::Unpack | Task::Index => [slots, structure.entries],
            Task::Diagonal => [slots, structure.shape[0].min(structure.shape[1])],
        };
        expect_size("the number of values", from.len(), lengths[0])?;
        expect_size("the length of the output", into.len(), lengths[1])?;
        if task != Task::Diagonal && self.indexing.arrangement.is_in_row_order() {
            return Ok(sparse.stream().copy(from, into)?);
        }
        if sparse.is_cpu() {
            let (from, into) = (from.into_host()?, Shared::new(into.into_host()?));
            // SAFETY: no two entries have the same slot, or the same place on the diagonal.
            return self.visit_on_host(sparse, &|row, column, entry, slot| unsafe {
                match task {
                    Task::Pack => into.set(slot, from[entry]),
                    Task::Unpack => into.set(entry, from[slot]),
                    Task::Diagonal if column == row => into.set(row, from[slot]),
                    Task::Diagonal | Task::Index => {}
                }
            });
        }
        let mut uses = Uses::default();
        let values = [uses.of(from.access()), uses.of(into.access())];
        // SAFETY: the arrays have the lengths that the task needs.
        unsafe { self.launch(sparse, T::TYPE, task, values, Default::default(), uses) }
    }

    /// The listings must hold zeros, and have the lengths that `Indexing` describes.
    pub(super) fn list(
        self,
        sparse: &Sparse,
        Listings { rows, columns, near_columns }: &'a mut Listings,
        element: ElementType,
    ) -> Result<()> {
        fn shared<T: Pod>(buffer: &mut Option<Buffer<T>>) -> Result<Option<Shared<'_, T>>> {
            let host = buffer.as_mut().map(|buffer| buffer.as_slice_mut().into_host());
            Ok(host.transpose()?.map(Shared::new))
        }

        if rows.is_none() && columns.is_none() && near_columns.is_none() {
            return Ok(());
        }
        if sparse.is_cpu() {
            let (rows, columns) = (shared(rows)?, shared(columns)?);
            let padded_slots = self.indexing.arrangement.width * self.pattern.structure.shape[0];
            // SAFETY: no two entries have the same slot.
            return self.visit_on_host(sparse, &|row, column, _, slot| unsafe {
                if let Some(columns) = &columns {
                    columns.set(slot, column as u32 + u32::from(slot < padded_slots));
                }
                if let Some((rows, listed)) = rows.as_ref().zip(slot.checked_sub(padded_slots)) {
                    rows.set(listed, row as u32);
                }
            });
        }
        let mut uses = Uses::default();
        let listings = [
            uses.write(rows.as_mut()),
            uses.write(columns.as_mut()),
            uses.write(near_columns.as_mut()),
        ];
        // SAFETY: the listings have an element for each of their slots.
        unsafe { self.launch(sparse, element, Task::Index, Default::default(), listings, uses) }
    }

    /// `visit` gets each entry's row, column, position in row order, and slot.
    fn visit_on_host(
        self,
        sparse: &Sparse,
        visit: &(impl Fn(usize, usize, usize, usize) + Sync),
    ) -> Result<()> {
        let host = self.on_host()?;
        let visit_rows = |rows: Range<usize>| {
            for row in rows {
                let entries = host.entries(row);
                if host.kind == Kind::Dia && entries.len() == host.width {
                    for (rank, (entry, &column)) in
                        entries.clone().zip(&host.pattern_columns[entries]).enumerate()
                    {
                        visit(row, column as usize, entry, rank * host.row_count + row);
                    }
                    continue;
                }
                // A row meets the diagonals in order, so they need no search.
                let mut rank = 0;
                for entry in entries {
                    let column = host.pattern_columns[entry] as usize;
                    let slot = if host.kind == Kind::Dia {
                        while (host.columns[rank] as usize) < column + (host.row_count - 1 - row) {
                            rank += 1;
                        }
                        rank * host.row_count + row
                    } else {
                        host.slot(row, entry)
                    };
                    visit(row, column, entry, slot);
                }
            }
        };
        let grain = parallel::row_grain(host.row_count, host.pattern_columns.len());
        let work = || parallel::for_ranges(host.row_count, grain, &visit_rows);
        Ok(sparse.stream().run_on_host(&[], work)?)
    }

    /// # Safety
    /// The arrays are in `uses`, and large enough for the task.
    unsafe fn launch(
        self,
        sparse: &Sparse,
        element: ElementType,
        task: Task,
        values: [DevicePtr; 2],
        listings: [DevicePtr; 3],
        mut uses: Uses<'a>,
    ) -> Result<()> {
        let tiles = &self.pattern.partition.tiles;
        let placement = self.params(&mut uses);
        let params = ArrangeParams { placement, tiles: uses.read(tiles), values, listings, task };
        // SAFETY: the caller's promise, and there is one block for each tile.
        unsafe { sparse.launch(Variant(Family::Arrange, element), tiles.len(), &params, &uses) }
    }
}

/// A matrix's index arrays on the CPU. Those that its format lacks are empty.
#[derive(Clone, Copy)]
pub(crate) struct HostPlacement<'a> {
    pub pattern_offsets: &'a [u32],
    pub pattern_columns: &'a [u32],
    pub offsets: &'a [u32],
    pub columns: &'a [u32],
    pub kind: Kind,
    pub row_count: usize,
    pub width: usize,
}

impl HostPlacement<'_> {
    #[inline]
    pub fn entries(&self, row: usize) -> Range<usize> {
        self.pattern_offsets[row] as usize..self.pattern_offsets[row + 1] as usize
    }

    pub fn slot(&self, row: usize, entry: usize) -> usize {
        let &Self { offsets, columns, row_count, width, .. } = self;
        let (rank, column) =
            (entry - self.entries(row).start, self.pattern_columns[entry] as usize);
        let find = |rising: &[u32], wanted| rising.partition_point(|&at| (at as usize) < wanted);
        match self.kind {
            Kind::Csr | Kind::Coo => entry,
            Kind::Ell | Kind::Hyb if rank < width => rank * row_count + row,
            Kind::Ell | Kind::Hyb => width * row_count + offsets[row] as usize + (rank - width),
            Kind::Dia => find(columns, column + (row_count - 1 - row)) * row_count + row,
            Kind::Mcsr if column == row => row,
            Kind::Mcsr => row_count + entry - row - usize::from(column > row),
            Kind::Bcsr => {
                let [first, end] = [0, 1].map(|next| offsets[row / width + next] as usize);
                let block = first + find(&columns[first..end], column / width);
                (block * width + column % width) * width + row % width
            }
            Kind::Dense => column * row_count + row,
        }
    }
}
