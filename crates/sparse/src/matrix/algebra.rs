//! Making new matrices from those on a device.

use wavelane_hal::{Buffer, Field};

use super::{Format, Pattern, Reordered, Skeleton, SparseMatrix};
use crate::device::product::Factors;
use crate::device::{DeviceCsr, DevicePattern, Transposed};
use crate::error::{expect_size, forbid_capture};
use crate::host::{HostPattern, MOST_ENTRIES};
use crate::memory::collected;
use crate::{HostCsr, Indices, Permutation, Result, Sparse};

impl<T: Field> SparseMatrix<T> {
    /// A matrix in CSR with this pattern, whose values are copies of these entries.
    fn reordered(
        &self,
        sparse: &Sparse,
        host: &HostPattern,
        sources: &[u32],
    ) -> Result<Reordered<T>> {
        let sources = sparse.upload_indices(sources.iter().map(|&i| i as usize), self.nnz())?;
        let values = self.gathered(sparse, &sources)?;
        Ok(Reordered { matrix: Self::in_csr(sparse, host, values)?, sources })
    }

    /// The transpose in CSR.
    pub(super) fn transposed_copy(&self, sparse: &Sparse) -> Result<Reordered<T>> {
        if sparse.is_cpu() {
            let (host, sources) = self.skeleton.csr().download(sparse.stream())?.transposed()?;
            return self.reordered(sparse, &host, &sources);
        }
        let (Transposed { pattern, sources }, values) =
            self.as_csr(sparse, |csr| csr.transpose(sparse))?;
        let skeleton = Skeleton::in_csr::<T>(sparse, Pattern::survey(sparse, pattern)?)?;
        // SAFETY: each entry is the source of exactly one.
        let sources = unsafe { Indices::permutation(sources) };
        Ok(Reordered { matrix: skeleton.with_slots(values), sources })
    }

    fn into_auto(mut self, sparse: &Sparse, host: Option<&HostPattern>) -> Result<Self> {
        self.convert(sparse, Format::Auto, host).map(|()| self)
    }
}

/// Each result is in the format that should multiply fastest. These wait for the device, which
/// finds the result's pattern and values.
impl Sparse {
    /// The transpose, as a matrix of its own.
    pub fn transpose<T: Field>(&self, a: &SparseMatrix<T>) -> Result<SparseMatrix<T>> {
        a.expect_at_hand(self, "transposing a matrix")?;
        a.transposed_copy(self)?.matrix.into_auto(self, None)
    }

    /// As [`HostCsr::permute`]. Here the host finds the pattern, as it has the permutations.
    pub fn permute<T: Field>(
        &self,
        a: &SparseMatrix<T>,
        rows: &Permutation,
        columns: &Permutation,
    ) -> Result<SparseMatrix<T>> {
        // Each entry's value is its own number, which then shows where it has gone.
        let values = collected((0..a.nnz()).map(|entry| entry as f64))?;
        let moved = HostCsr::new(a.skeleton.csr().download(self.stream())?, values)
            .permute(rows, columns)?;
        let sources = collected(moved.values.iter().map(|&entry| entry as u32))?;
        a.reordered(self, &moved.pattern, &sources)?.matrix.into_auto(self, Some(&moved.pattern))
    }

    /// As [`HostCsr::sum`].
    pub fn sum<T: Field>(
        &self,
        alpha: T,
        a: &SparseMatrix<T>,
        beta: T,
        b: &SparseMatrix<T>,
    ) -> Result<SparseMatrix<T>> {
        expect_size("the row count of b", b.shape()[0], a.shape()[0])?;
        expect_size("the column count of b", b.shape()[1], a.shape()[1])?;
        let on_host = |a: &_, b: &_| HostCsr::sum(alpha, a, beta, b);
        self.combine([a, b], on_host, |a, b| {
            let pattern = a.pattern.union(self, b.pattern)?;
            a.sum(self, [alpha, beta], b, &pattern).map(|values| (pattern, values))
        })
    }

    /// As [`HostCsr::product`].
    pub fn product<T: Field>(
        &self,
        a: &SparseMatrix<T>,
        b: &SparseMatrix<T>,
    ) -> Result<SparseMatrix<T>> {
        expect_size("the row count of b", b.shape()[0], a.shape()[1])?;
        self.combine([a, b], HostCsr::product, |a, b| {
            let factors = Factors { a: a.pattern, links: None, b: b.pattern };
            let pattern = factors.product(self, MOST_ENTRIES)?;
            a.product(self, b, &pattern).map(|values| (pattern, values))
        })
    }

    fn combine<T: Field>(
        &self,
        [a, b]: [&SparseMatrix<T>; 2],
        on_host: impl FnOnce(&HostCsr<T>, &HostCsr<T>) -> Result<HostCsr<T>>,
        on_gpu: impl FnOnce(DeviceCsr<'_, T>, DeviceCsr<'_, T>) -> Result<(DevicePattern, Buffer<T>)>,
    ) -> Result<SparseMatrix<T>> {
        [a, b].iter().try_for_each(|matrix| matrix.expect_at_hand(self, "combining matrices"))?;
        if self.is_cpu() {
            return self.upload(&on_host(&self.download(a)?, &self.download(b)?)?);
        }
        let (pattern, values) = a.as_csr(self, |a| b.as_csr(self, |b| on_gpu(a, b)))?;
        Skeleton::choose::<T>(self, pattern)?.filled(self, values)
    }
}

impl<T: Field> SparseMatrix<T> {
    /// For work on the matrix that waits for its device.
    pub(crate) fn expect_at_hand(&self, sparse: &Sparse, operation: &'static str) -> Result<()> {
        forbid_capture(sparse.stream(), operation)?;
        Ok(sparse.stream().check_operands(&[self.slots.as_slice().access()])?)
    }
}
