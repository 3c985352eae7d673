//! Building a matrix from arrays that are on its device already.

use bytemuck::Pod;
use wavelane_hal::{Field, Slice};

use super::{Skeleton, SparseMatrix};
use crate::device::DevicePattern;
use crate::error::{expect_size, forbid_capture};
use crate::host::{Flaw, HostPattern, check_size};
use crate::{HostCsr, Result, Sparse};

mod sealed {
    pub trait Sealed {}
}

/// A type of offsets and columns on a device: `i32`, `u32`, `i64` or `u64`.
pub trait Index: Pod + TryInto<usize> + sealed::Sealed {}

macro_rules! indices {
    ($($type:ty),*) => {$(
        impl sealed::Sealed for $type {}
        impl Index for $type {}
    )*};
}

indices!(i32, u32, i64, u64);

impl Sparse {
    /// A matrix from CSR arrays on this device, which count from zero. The columns of each row must
    /// rise strictly. The arrays are copied and checked there, so later changes to them do no harm.
    /// It is in the format that should multiply fastest.
    ///
    /// ```
    /// # use wavelane_sparse::*;
    /// # let stream = Device::cpu().stream()?;
    /// # let sparse = Sparse::new(&stream)?;
    /// let (offsets, columns) = (stream.upload(&[0, 2, 3])?, stream.upload(&[0, 1, 1])?);
    /// let a = sparse.from_arrays([2, 2], &offsets, &columns, &stream.upload(&[4.0, 1.0, 3.0])?)?;
    /// assert_eq!(sparse.download(&a)?.get(0, 1), Some(1.0));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn from_arrays<'a, T: Field, O: Index, C: Index>(
        &self,
        shape @ [rows, width]: [usize; 2],
        offsets: impl Into<Slice<'a, O>>,
        columns: impl Into<Slice<'a, C>>,
        values: impl Into<Slice<'a, T>>,
    ) -> Result<SparseMatrix<T>> {
        let (stream, offsets, columns, values) =
            (self.stream(), offsets.into(), columns.into(), values.into());
        check_size(shape.map(|side| side as u128), columns.len() as u128)?;
        expect_size("the number of offsets", offsets.len(), rows + 1)?;
        expect_size("the number of column indices", columns.len(), values.len())?;
        forbid_capture(stream, "building a matrix")?;
        stream.check_operands(&[offsets.access(), columns.access(), values.access()])?;
        if self.is_cpu() {
            let host = HostPattern::from_arrays(shape, offsets.into_host()?, columns.into_host()?)?;
            if let Some(row) = (0..rows).find(|&row| !host.row(row).is_sorted_by(|a, b| a < b)) {
                return Err(Flaw::Unsorted { row }.into());
            }
            return self.upload(&HostCsr::new(host, stream.download(values)?));
        }
        let (offsets, columns) = (self.narrowed(offsets)?, self.narrowed(columns)?);
        let pattern = DevicePattern { width, offsets, columns, longest_row: values.len() };
        if let Some(flaw) = pattern.flaw(self)? {
            return Err(flaw.into());
        }
        Skeleton::choose::<T>(self, pattern)?.filled(self, self.copy_of(values)?)
    }
}
