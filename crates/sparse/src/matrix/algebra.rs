//! Making new matrices from those on a device. The host works out the new pattern from the old
//! ones, and the values stay on the device.

use wavelane_hal::{DevicePtr, Field, Slice, c64};
use wavelane_kcache::{apply, mirrored};

use super::{Format, Reordered, SparseMatrix};
use crate::host::HostPattern;
use crate::kernels::{Family, Uses, Variant};
use crate::memory::{collected, zeroed};
use crate::{HostCsr, Permutation, Result, Sparse};

#[derive(Clone, Copy)]
enum Combination<T> {
    Sum(T, T),
    Product,
}

impl<T: Field> Combination<T> {
    fn on_host(self, a: &HostCsr<T>, b: &HostCsr<T>) -> Result<HostCsr<T>> {
        match self {
            Self::Sum(alpha, beta) => HostCsr::sum(alpha, a, beta, b),
            Self::Product => HostCsr::product(a, b),
        }
    }
}

/// Mirrors `Params` in combine.hip.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Params {
    /// The offsets, columns and values of both operands and of the result.
    #[hip("a b result")]
    matrices: [[DevicePtr; 3]; 3],
    tiles: DevicePtr,
    alpha: c64,
    beta: c64,
    row_count: u32,
    is_product: u32,
}

impl<T: Field> SparseMatrix<T> {
    /// A matrix in CSR with this pattern, whose values are copies of these entries.
    pub(super) fn reordered(
        &self,
        sparse: &Sparse,
        host: &HostPattern,
        sources: &[u32],
    ) -> Result<Reordered<T>> {
        let sources = sparse.upload_indices(sources.iter().map(|&i| i as usize), self.nnz())?;
        let values = self.gathered(sparse, &sources)?;
        Ok(Reordered { matrix: Self::in_csr(sparse, host, values)?, sources })
    }

    fn into_auto(mut self, sparse: &Sparse, host: &HostPattern) -> Result<Self> {
        self.convert(sparse, Format::Auto, Some(host)).map(|()| self)
    }
}

/// Each result is in the format that should multiply fastest. The host works out its pattern, and
/// its values are computed on the device.
impl Sparse {
    /// The transpose, as a matrix of its own.
    pub fn transpose<T: Field>(&self, a: &SparseMatrix<T>) -> Result<SparseMatrix<T>> {
        let (host, sources) = a.pattern.download(self.stream())?.transposed()?;
        a.reordered(self, &host, &sources)?.matrix.into_auto(self, &host)
    }

    /// As [`HostCsr::permute`].
    pub fn permute<T: Field>(
        &self,
        a: &SparseMatrix<T>,
        rows: &Permutation,
        columns: &Permutation,
    ) -> Result<SparseMatrix<T>> {
        // Each entry's value is its own number, which then shows where it has gone.
        let values = collected((0..a.nnz()).map(|entry| entry as f64))?;
        let moved =
            HostCsr::new(a.pattern.download(self.stream())?, values).permute(rows, columns)?;
        let sources = collected(moved.values.iter().map(|&entry| entry as u32))?;
        a.reordered(self, &moved.pattern, &sources)?.matrix.into_auto(self, &moved.pattern)
    }

    /// As [`HostCsr::sum`].
    pub fn sum<T: Field>(
        &self,
        alpha: T,
        a: &SparseMatrix<T>,
        beta: T,
        b: &SparseMatrix<T>,
    ) -> Result<SparseMatrix<T>> {
        self.combine(Combination::Sum(alpha, beta), a, b)
    }

    /// As [`HostCsr::product`].
    pub fn product<T: Field>(
        &self,
        a: &SparseMatrix<T>,
        b: &SparseMatrix<T>,
    ) -> Result<SparseMatrix<T>> {
        self.combine(Combination::Product, a, b)
    }

    fn combine<T: Field>(
        &self,
        combination: Combination<T>,
        a: &SparseMatrix<T>,
        b: &SparseMatrix<T>,
    ) -> Result<SparseMatrix<T>> {
        if self.is_cpu() {
            return self.upload(&combination.on_host(&self.download(a)?, &self.download(b)?)?);
        }
        let outline = |matrix: &SparseMatrix<T>| -> Result<HostCsr<f32>> {
            Ok(HostCsr::new(matrix.pattern.download(self.stream())?, zeroed(matrix.nnz())?))
        };
        let (for_pattern, [alpha, beta]) = match combination {
            Combination::Sum(alpha, beta) => (Combination::Sum(0.0, 0.0), [alpha, beta]),
            Combination::Product => (Combination::Product, [T::ONE; 2]),
        };
        let host = for_pattern.on_host(&outline(a)?, &outline(b)?)?.pattern;
        let mut result =
            SparseMatrix::in_csr(self, &host, self.stream().zeros(host.columns.len())?)?;

        let mut launch = |a_values: Slice<'_, T>, b_values: Slice<'_, T>| {
            let (SparseMatrix { pattern, slots, .. }, mut uses) = (&mut result, Uses::default());
            let matrices = [
                (&a.pattern, a_values.access()),
                (&b.pattern, b_values.access()),
                (&*pattern, slots.as_slice_mut().access()),
            ];
            let params = Params {
                matrices: matrices.map(|(own, values)| {
                    [uses.read(&own.offsets), uses.read(&own.columns), uses.of(values)]
                }),
                tiles: uses.read(&pattern.partition.tiles),
                alpha: alpha.to_c64(),
                beta: beta.to_c64(),
                row_count: a.shape()[0] as u32,
                is_product: matches!(combination, Combination::Product).into(),
            };
            let (variant, blocks) =
                (Variant(Family::Combine, T::TYPE), pattern.partition.tiles.len());
            // SAFETY: finding the pattern has checked the shapes, and each tile has a block.
            unsafe { self.launch(variant, blocks, &params, &uses) }
        };
        a.with_values(self, |a_values| b.with_values(self, |b_values| launch(a_values, b_values)))?;
        result.into_auto(self, &host)
    }
}
