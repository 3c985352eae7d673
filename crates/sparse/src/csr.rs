//! A matrix on a device.

use std::time::Duration;

use wavelane_hal::{Buffer, Real, Slice, SliceMut};
use wavelane_kcache::select::{Explanation, Timing};
use wavelane_kcache::verify::{Specimen, random};

use crate::operator::check_lengths;
use crate::product::{Call, Partition, Problem};
use crate::{HostCsr, Operator, Result, Sparse, reference};

/// A matrix in compressed sparse rows on a device, made by [`Sparse::upload`].
///
/// Its indices were checked when it was built, and cannot change.
#[derive(Debug)]
pub struct Csr<T> {
    pub(crate) problem: Problem,
    pub(crate) offsets: Buffer<u32>,
    pub(crate) indices: Buffer<u32>,
    pub(crate) values: Buffer<T>,
    pub(crate) partition: Partition,
}

impl<T: Real> Csr<T> {
    /// Rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        self.problem.shape
    }

    /// The number of stored entries.
    pub fn nnz(&self) -> usize {
        self.values.len()
    }
}

impl<T: Real> Operator<T> for Csr<T> {
    fn shape(&self) -> [usize; 2] {
        self.shape()
    }

    fn apply(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()> {
        sparse.spmv(T::ONE, self, x, T::ZERO, y)
    }
}

impl Sparse {
    /// Copies a matrix to the device, and divides its work into even shares.
    pub fn upload<T: Real>(&self, host: &HostCsr<T>) -> Result<Csr<T>> {
        let stream = self.stream();
        Ok(Csr {
            problem: Problem::of(host),
            offsets: stream.upload(&host.offsets)?,
            indices: stream.upload(&host.indices)?,
            values: stream.upload(host.values())?,
            partition: Partition::new(stream, &host.offsets)?,
        })
    }

    /// `y = alpha · a · x + beta · y`. With `beta` zero, `y` is never read.
    pub fn spmv<'a, T: Real>(
        &self,
        alpha: T,
        a: &Csr<T>,
        x: impl Into<Slice<'a, T>>,
        beta: T,
        y: impl Into<SliceMut<'a, T>>,
    ) -> Result<()> {
        let (x, y) = (x.into(), y.into());
        check_lengths(a.shape(), x.len(), y.len())?;
        let call = Call::new(alpha, a, x, beta, y.access());
        self.stream().check_operands(&call.accesses())?;
        if y.is_empty() {
            return Ok(());
        }
        let plan = self.products.select(&self.handle, &a.problem)?;
        // SAFETY: the plan is this matrix's, and the vectors fit it.
        Ok(unsafe { plan.run(&self.handle, &call) }?)
    }

    /// Which solver multiplies by this matrix, and why.
    pub fn explain_spmv<T: Real>(&self, a: &Csr<T>) -> Explanation {
        self.products.explain(&self.handle, &a.problem)
    }

    /// Times the solvers on a scratch copy of a matrix, and records the fastest for later calls.
    pub fn tune_spmv<T: Real>(&self, host: &HostCsr<T>, budget: Duration) -> Result<Vec<Timing>> {
        let ([rows, columns], a) = (host.shape(), self.upload(host)?);
        let host_x: Vec<T> = random(1).take(columns).collect();
        let x = self.stream().upload(&host_x)?;
        let y = Specimen::<T, 1>::random(self.stream(), [rows].into(), 2)?;
        let expected = |[row]: [usize; 1]| reference::product(host, &host_x, row);
        Ok(self.products.tune(&self.handle, &a.problem, budget, y, expected, |plan, y| {
            // SAFETY: the plan was made for this matrix, and the vectors have its sizes.
            unsafe {
                plan.run(&self.handle, &Call::new(T::ONE, &a, x.as_slice(), T::ZERO, y.access()))
            }
        })?)
    }
}
