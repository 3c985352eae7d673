//! Matrices on a device: moving them, converting them and changing their values.

mod algebra;
mod arrangement;
mod arrays;
mod choice;
mod format;
mod indexing;
mod partition;
mod pattern;
pub(crate) mod placement;
mod skeleton;
mod source;
mod view;

pub(crate) use arrangement::{Arrangement, Kind, LARGEST_BLOCK};
pub use arrays::Index;
pub use choice::Problem;
pub(crate) use choice::{CANDIDATES, Choice};
pub use format::Format;
pub(crate) use indexing::Indexing;
pub(crate) use partition::{Partition, TILE_CAPACITY};
pub(crate) use pattern::{Diagonals, Pattern, Structure};
pub(crate) use placement::{HostPlacement, Placement, PlacementParams};
pub(crate) use skeleton::Skeleton;
pub use source::{Located, Source};
pub use view::SparseView;

use std::sync::{Arc, OnceLock};

use wavelane_hal::{Buffer, Field, Slice, SliceMut};

use crate::device::DeviceCsr;
use crate::error::{expect_size, forbid_capture};
use crate::host::{BareValues, HostPattern};
use crate::{HostCsr, HostValues, Indices, Result, Sparse};
use placement::Task;

/// A matrix on a device, made by [`Sparse::upload`] or [`Sparse::from_arrays`].
///
/// Its pattern was checked when it was built, and cannot change. Its values can, and whatever the
/// format they are given and returned row by row, as in [`HostCsr::values`].
#[derive(Debug)]
pub struct SparseMatrix<T> {
    pub(crate) skeleton: Skeleton,
    pub(crate) slots: Buffer<T>,
    bare_values: BareValues,
    transposed: OnceLock<Box<Reordered<T>>>,
    /// A graph that was captured before there was a transposed copy can set the values, and will
    /// pass the copy by.
    transposed_may_lag: bool,
}

/// A matrix to multiply by without transposing.
pub(crate) struct Stored<'a, T> {
    pub matrix: &'a SparseMatrix<T>,
    /// In place of its own, if those may be out of date.
    fresh_slots: Option<Buffer<T>>,
}

impl<T> Stored<'_, T> {
    pub fn slots(&self) -> &Buffer<T> {
        self.fresh_slots.as_ref().unwrap_or(&self.matrix.slots)
    }
}

/// A copy of a matrix with its entries in other places.
#[derive(Debug)]
struct Reordered<T> {
    /// In plain CSR, so that its slots are its values.
    matrix: SparseMatrix<T>,
    /// For each of its entries, the one that it is a copy of.
    sources: Indices,
}

impl<T: Field> SparseMatrix<T> {
    /// Rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        self.skeleton.pattern.structure.shape
    }

    /// The number of entries, with explicit zeros and without padding.
    pub fn nnz(&self) -> usize {
        self.skeleton.pattern.structure.entries
    }

    /// The format that it is in, which is never `Auto`.
    pub fn format(&self) -> Format {
        self.skeleton.indexing.arrangement.format()
    }

    pub(crate) fn placement(&self) -> Placement<'_> {
        self.skeleton.placement()
    }

    fn problem(&self, wanted: Format) -> Choice {
        Choice { element: T::TYPE, structure: self.skeleton.pattern.structure, wanted }
    }

    fn in_csr(sparse: &Sparse, host: &HostPattern, values: Buffer<T>) -> Result<Self> {
        Ok(Skeleton::in_csr::<T>(sparse, Pattern::upload(sparse.stream(), host)?)?
            .with_slots(values))
    }

    /// A copy of the values, which shares all else.
    pub(crate) fn try_clone(&self, sparse: &Sparse) -> Result<Self> {
        Ok(self.skeleton.with_slots(sparse.copy_of(self.slots.as_slice())?))
    }

    pub(crate) fn as_csr<R>(
        &self,
        sparse: &Sparse,
        work: impl FnOnce(DeviceCsr<'_, T>) -> Result<R>,
    ) -> Result<R> {
        self.with_values(sparse, |values| work(self.skeleton.csr().with(values)))
    }

    /// Lends the values in row order, which takes a copy in the formats that have another.
    fn with_values<R>(
        &self,
        sparse: &Sparse,
        work: impl FnOnce(Slice<'_, T>) -> Result<R>,
    ) -> Result<R> {
        if self.skeleton.indexing.arrangement.is_in_row_order() {
            return work(self.slots.as_slice());
        }
        let mut values = sparse.stream().zeros(self.nnz())?;
        sparse.copy_values(self, &mut values)?;
        work(values.as_slice())
    }

    /// Changes nothing until all has succeeded.
    fn rearrange(
        &mut self,
        sparse: &Sparse,
        arrangement: Arrangement,
        host: Option<&HostPattern>,
    ) -> Result<()> {
        let old = self.skeleton.indexing.arrangement;
        if arrangement == old {
            return Ok(());
        }
        forbid_capture(sparse.stream(), "converting a matrix")?;
        let indexing = Indexing::new(sparse, &self.skeleton.pattern, host, arrangement, T::TYPE)?;
        if !(old.is_in_row_order() && arrangement.is_in_row_order()) {
            let mut slots = sparse.stream().zeros(indexing.slots)?;
            let placement = Placement { pattern: &self.skeleton.pattern, indexing: &indexing };
            self.with_values(sparse, |values| {
                placement.transfer(sparse, Task::Pack, values, slots.as_slice_mut())
            })?;
            std::mem::replace(&mut self.slots, slots).supersede("its matrix was converted");
        }
        self.skeleton.indexing = Arc::new(indexing);
        Ok(())
    }

    fn convert(
        &mut self,
        sparse: &Sparse,
        format: Format,
        host: Option<&HostPattern>,
    ) -> Result<()> {
        sparse.stream().check_operands(&[self.slots.as_slice().access()])?;
        self.rearrange(sparse, sparse.choose(&self.problem(format))?, host)?;
        self.skeleton.wanted = format;
        Ok(())
    }

    fn transposed(&self, sparse: &Sparse) -> Result<Stored<'_, T>> {
        let Some(copy) = self.transposed.get() else {
            forbid_capture(sparse.stream(), "a matrix's first transposed product")?;
            let made = Box::new(self.transposed_copy(sparse)?);
            self.transposed.get_or_init(|| made);
            return self.transposed(sparse);
        };
        let fresh_slots = self.transposed_may_lag.then(|| self.gathered(sparse, &copy.sources));
        Ok(Stored { matrix: &copy.matrix, fresh_slots: fresh_slots.transpose()? })
    }

    /// Copies of the values of these entries.
    fn gathered(&self, sparse: &Sparse, sources: &Indices) -> Result<Buffer<T>> {
        let mut values = sparse.stream().zeros(sources.len())?;
        self.with_values(sparse, |own| sparse.gather(sources, own, &mut values))?;
        Ok(values)
    }
}

impl Sparse {
    /// Copies a matrix to the device, in the format that should multiply fastest.
    pub fn upload<T: Field>(&self, host: &HostCsr<T>) -> Result<SparseMatrix<T>> {
        self.upload_as(host, Format::Auto)
    }

    /// Copies a matrix to the device, in this format.
    pub fn upload_as<T: Field>(
        &self,
        host: &HostCsr<T>,
        format: Format,
    ) -> Result<SparseMatrix<T>> {
        let values = self.stream().upload(host.values())?;
        let mut matrix = SparseMatrix::in_csr(self, &host.pattern, values)?;
        matrix.convert(self, format, Some(&host.pattern))?;
        Ok(SparseMatrix { bare_values: host.bare_values, ..matrix })
    }

    /// Copies a matrix back to the host, with exactly the entries that it was made with.
    pub fn download<T: Field>(&self, a: &SparseMatrix<T>) -> Result<HostCsr<T>> {
        let values = a.with_values(self, |values| Ok(self.stream().download(values)?))?;
        Ok(HostCsr {
            pattern: a.skeleton.csr().download(self.stream())?,
            values,
            bare_values: a.bare_values,
        })
    }

    /// Changes a matrix's format. After an error, it is as it was.
    ///
    /// The entries move within the device. For BCSR, the host first reads the
    /// pattern back to plan the layout. A conversion cannot be captured, and a graph that was
    /// captured before it may refuse to be replayed.
    pub fn convert<T: Field>(&self, a: &mut SparseMatrix<T>, format: Format) -> Result<()> {
        a.convert(self, format, None)
    }

    /// Gives a matrix new values in row order, in place and from the device. If its entries were
    /// given in another order and without duplicates, that could be meant too, and this is an error.
    pub fn set_values<'a, T: Field>(
        &self,
        a: &mut SparseMatrix<T>,
        values: impl Into<Slice<'a, T>>,
    ) -> Result<()> {
        a.bare_values.expect_in_row_order("call set_sorted_values if they are in row order")?;
        self.set_sorted_values(a, values)
    }

    /// As [`set_values`](Self::set_values), for values that are known to be in row order.
    pub fn set_sorted_values<'a, T: Field>(
        &self,
        a: &mut SparseMatrix<T>,
        values: impl Into<Slice<'a, T>>,
    ) -> Result<()> {
        let (values, SparseMatrix { skeleton, slots, .. }) = (values.into(), &mut *a);
        skeleton.placement().transfer(self, Task::Pack, values, slots.as_slice_mut())?;
        match a.transposed.get_mut() {
            Some(copy) => self.gather(&copy.sources, values, &mut copy.matrix.slots)?,
            None => a.transposed_may_lag |= self.stream().is_capturing(),
        }
        Ok(())
    }

    /// Gives a matrix new values in row order, in place and from the host. [`HostCsr::values`]
    /// always serves. A bare slice is refused where [`set_values`](Self::set_values) is.
    pub fn write_values<T: Field>(
        &self,
        a: &mut SparseMatrix<T>,
        values: &(impl HostValues<T> + ?Sized),
    ) -> Result<()> {
        if !values.is_in_row_order() {
            a.bare_values.expect_in_row_order("pass host.values() or RowOrder::new(values)")?;
        }
        let values = values.as_values();
        expect_size("the number of values", values.len(), a.nnz())?;
        if a.skeleton.indexing.arrangement.is_in_row_order() && a.transposed.get().is_none() {
            return Ok(self.stream().write(values, &mut a.slots)?);
        }
        self.set_sorted_values(a, &self.stream().upload(values)?)
    }

    /// Copies a matrix's values to a vector on the device.
    pub fn copy_values<'a, T: Field>(
        &self,
        a: &SparseMatrix<T>,
        values: impl Into<SliceMut<'a, T>>,
    ) -> Result<()> {
        a.placement().transfer(self, Task::Unpack, a.slots.as_slice(), values.into())
    }

    /// The main diagonal, with zeros where nothing is stored.
    pub fn diagonal<T: Field>(&self, a: &SparseMatrix<T>) -> Result<Buffer<T>> {
        let mut diagonal = self.stream().zeros(a.shape()[0].min(a.shape()[1]))?;
        a.placement().transfer(
            self,
            Task::Diagonal,
            a.slots.as_slice(),
            diagonal.as_slice_mut(),
        )?;
        Ok(diagonal)
    }
}
