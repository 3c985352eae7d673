//! The values of a sum, product or transpose whose pattern is known.

use wavelane_hal::{Buffer, DevicePtr, Field, c64};
use wavelane_kcache::{apply, mirrored};

use super::{CsrParams, DeviceCsr, DevicePattern, PatternParams, Transposed};
use crate::kernels::{Family, Variant};
use crate::{Result, Sparse};

/// Each entry of a product walks along a row of a. Where one is longer than this, that would take
/// the square of its length, so it may walk down a column of b instead.
const LONGEST_WALK: usize = 1 << 13;

#[apply(mirrored!)]
#[derive(Clone, Copy, Default)]
#[repr(u32)]
enum Task {
    #[default]
    Sum,
    Product,
    Gather,
    GatherConjugates,
}

#[apply(mirrored!)]
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Params {
    a: CsrParams,
    b: CsrParams,
    result: PatternParams,
    b_transposed: PatternParams,
    sources: DevicePtr,
    into: DevicePtr,
    alpha: c64,
    beta: c64,
    task: Task,
}

impl<T: Field> DeviceCsr<'_, T> {
    /// `alpha · self + beta · b`, wherever `result` has an entry.
    pub fn sum(
        self,
        sparse: &Sparse,
        [alpha, beta]: [T; 2],
        b: DeviceCsr<'_, T>,
        result: &DevicePattern,
    ) -> Result<Buffer<T>> {
        assert!([self.pattern.rows(), b.pattern.rows()] == [result.rows(); 2], "the rows agree");
        let mut values = sparse.stream().zeros(result.entries())?;
        // SAFETY: all three patterns have the same rows.
        unsafe {
            sparse.launch_over(Variant(Family::Combine, T::TYPE), result.entries(), |uses| Params {
                a: self.params(uses),
                b: b.params(uses),
                result: result.params(uses),
                into: uses.write(&mut values),
                alpha: alpha.to_c64(),
                beta: beta.to_c64(),
                ..Params::default()
            })
        }?;
        Ok(values)
    }

    /// `self · b`, wherever `result` has an entry.
    pub fn product(
        self,
        sparse: &Sparse,
        b: DeviceCsr<'_, T>,
        result: &DevicePattern,
    ) -> Result<Buffer<T>> {
        let expected = [self.pattern.rows(), self.pattern.width, b.pattern.width];
        assert_eq!([result.rows(), b.pattern.rows(), result.width], expected, "the shapes fit");
        let is_long = self.pattern.longest_row > LONGEST_WALK;
        let down = is_long.then(|| b.pattern.transposed(sparse)).transpose()?;
        let mut values = sparse.stream().zeros(result.entries())?;
        // SAFETY: the shapes fit.
        unsafe {
            sparse.launch_over(Variant(Family::Combine, T::TYPE), result.entries(), |uses| Params {
                a: self.params(uses),
                b: b.params(uses),
                result: result.params(uses),
                b_transposed: down.as_ref().map(|own| own.pattern.params(uses)).unwrap_or_default(),
                sources: uses.read(down.as_ref().map(|own| &own.sources)),
                into: uses.write(&mut values),
                task: Task::Product,
                ..Params::default()
            })
        }?;
        Ok(values)
    }

    /// Those of the transpose, or else of the conjugate transpose.
    ///
    /// # Safety
    /// The sources are those of this pattern's [`Transposed`].
    pub unsafe fn transposed(
        self,
        sparse: &Sparse,
        sources: &Buffer<u32>,
        is_conjugated: bool,
    ) -> Result<Buffer<T>> {
        let mut values = sparse.stream().zeros(sources.len())?;
        // SAFETY: the caller's promise.
        unsafe {
            sparse.launch_over(Variant(Family::Combine, T::TYPE), sources.len(), |uses| Params {
                a: self.params(uses),
                sources: uses.read(sources),
                into: uses.write(&mut values),
                task: if is_conjugated { Task::GatherConjugates } else { Task::Gather },
                ..Params::default()
            })
        }?;
        Ok(values)
    }

    /// The pattern and the values of the transpose.
    pub fn transpose(self, sparse: &Sparse) -> Result<(Transposed, Buffer<T>)> {
        let transposed = self.pattern.transposed(sparse)?;
        // SAFETY: these are this pattern's sources.
        let values = unsafe { self.transposed(sparse, &transposed.sources, false) }?;
        Ok((transposed, values))
    }
}
