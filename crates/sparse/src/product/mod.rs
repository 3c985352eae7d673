//! Multiplying vectors by a matrix.

pub(crate) mod batched;
mod cpu;
pub(crate) mod gpu;
pub(crate) mod several;

use wavelane_hal::{Field, Slice, SliceMut};

use crate::operator::check_lengths;
use crate::{Operator, Pair, Result, Sparse, SparseMatrix, SparseView};

/// A matrix on one device, or spread over many.
pub(crate) trait Multiply<T: Field>: Operator<T> {
    /// y = alpha · self · x + beta · y.
    fn multiply(
        &self,
        sparse: &Sparse,
        alpha: T,
        x: Slice<'_, T>,
        beta: T,
        y: SliceMut<'_, T>,
    ) -> Result<()>;

    /// The same for each pair.
    fn multiply_several(
        &self,
        sparse: &Sparse,
        [alpha, beta]: [T; 2],
        pairs: &mut [Pair<'_, T>],
    ) -> Result<()> {
        pairs.iter_mut().try_for_each(|(x, y)| self.multiply(sparse, alpha, *x, beta, y.reborrow()))
    }

    /// r = b − self · x.
    #[cfg(feature = "mpi")]
    fn residual(
        &self,
        sparse: &Sparse,
        b: Slice<'_, T>,
        x: Slice<'_, T>,
        mut r: SliceMut<'_, T>,
    ) -> Result<()> {
        sparse.stream().copy(b, r.reborrow())?;
        self.multiply(sparse, -T::ONE, x, T::ONE, r)
    }
}

impl<T: Field> Multiply<T> for SparseMatrix<T> {
    fn multiply(
        &self,
        sparse: &Sparse,
        alpha: T,
        x: Slice<'_, T>,
        beta: T,
        y: SliceMut<'_, T>,
    ) -> Result<()> {
        sparse.spmv(alpha, self, x, beta, y)
    }

    fn multiply_several(
        &self,
        sparse: &Sparse,
        factors: [T; 2],
        pairs: &mut [Pair<'_, T>],
    ) -> Result<()> {
        sparse.multiply_batches(factors, self.into(), pairs)
    }
}

/// output = alpha · sum + beta · output. A zero factor ignores what it multiplies, even NaN.
#[derive(Clone, Copy)]
struct Blend<T> {
    alpha: T,
    beta: T,
}

impl<T: Field> Blend<T> {
    #[inline(always)]
    fn write(self, output: &mut T, sum: T) {
        let scaled = if self.alpha == T::ZERO { T::ZERO } else { self.alpha * sum };
        *output = if self.beta == T::ZERO { scaled } else { scaled + self.beta * *output };
    }
}

impl Sparse {
    /// `y = alpha · a · x + beta · y`, where `a` may be `&a`, `a.t()`, `a.h()` or `a.conj()`. With
    /// `beta` zero, `y` is never read.
    pub fn spmv<'a, T: Field>(
        &self,
        alpha: T,
        a: impl Into<SparseView<'a, T>>,
        x: impl Into<Slice<'a, T>>,
        beta: T,
        y: impl Into<SliceMut<'a, T>>,
    ) -> Result<()> {
        self.multiply(Blend { alpha, beta }, a.into(), x.into(), y.into())
    }

    fn multiply<T: Field>(
        &self,
        blend: Blend<T>,
        view: SparseView<'_, T>,
        x: Slice<'_, T>,
        y: SliceMut<'_, T>,
    ) -> Result<()> {
        check_lengths(view.shape(), x.len(), y.len())?;
        let (stored, is_conjugated) = (view.stored(self)?, view.is_conjugated);
        let (a, values) = (stored.matrix, stored.slots().as_slice());
        self.stream().check_operands(&[values.access(), x.access(), y.access()])?;
        if self.is_cpu() {
            let (values, x, y) = (values.into_host()?, x.into_host()?, y.into_host()?);
            let product = cpu::HostSpmv { a: a.placement().on_host()?, values, x, is_conjugated };
            // SAFETY: x has an element for every column.
            return Ok(self.stream().run_on_host(&[], || unsafe { product.run(blend, y) })?);
        }
        let product = gpu::DeviceSpmv {
            a: a.placement(),
            element: T::TYPE,
            values: values.access(),
            x: x.access(),
            y: y.access(),
            is_conjugated,
        };
        // SAFETY: the vectors fit the matrix, and all have this type.
        unsafe { product.run(self, blend.alpha.to_c64(), blend.beta.to_c64()) }
    }
}
