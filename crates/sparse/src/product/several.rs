//! Multiplying several vectors at once.

use std::ops::Range;

use wavelane_hal::{DevicePtr, Field, Matrix, MatrixMut, c64};
use wavelane_kcache::{apply, mirrored};

use super::Blend;
use crate::error::expect_size;
use crate::kernels::{Family, Uses, Variant};
use crate::long_sum::{LONGEST_RUN, add_in_runs};
use crate::matrix::PlacementParams;
use crate::scalar::Scalar;
use crate::{Result, Sparse, SparseView, parallel};

/// The vectors whose sums the CPU keeps at once.
const VECTORS_AT_ONCE: usize = 16;

/// Mirrors `Params` in several.hip.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Params {
    placement: PlacementParams,
    values: DevicePtr,
    x: DevicePtr,
    y: DevicePtr,
    x_strides: [isize; 2],
    y_strides: [isize; 2],
    vectors: usize,
    alpha: c64,
    beta: c64,
    is_conjugated: u32,
}

impl Sparse {
    /// As [`spmv`](Self::spmv), for each column of `x` and of `y`. They may have any strides.
    pub fn spmm<'a, T: Field>(
        &self,
        alpha: T,
        a: impl Into<SparseView<'a, T>>,
        x: Matrix<'_, T>,
        beta: T,
        y: MatrixMut<'_, T>,
    ) -> Result<()> {
        self.multiply_several(Blend { alpha, beta }, a.into(), x, y)
    }

    fn multiply_several<T: Field>(
        &self,
        blend: Blend<T>,
        view: SparseView<'_, T>,
        x: Matrix<'_, T>,
        y: MatrixMut<'_, T>,
    ) -> Result<()> {
        let ([rows, columns], vectors) = (view.shape(), x.shape()[1]);
        expect_size("the row count of x", x.shape()[0], columns)?;
        expect_size("the row count of y", y.shape()[0], rows)?;
        expect_size("the column count of y", y.shape()[1], vectors)?;
        let (stored, is_conjugated) = (view.stored(self)?, view.is_conjugated);
        let (a, slots) = (stored.matrix, stored.slots());

        let mut uses = Uses::default();
        let params = Params {
            placement: a.placement().params(&mut uses),
            values: uses.read(slots),
            x: uses.of(x.access()),
            y: uses.of(y.access()),
            x_strides: x.strides(),
            y_strides: y.strides(),
            vectors,
            alpha: blend.alpha.to_c64(),
            beta: blend.beta.to_c64(),
            is_conjugated: is_conjugated.into(),
        };
        if !self.is_cpu() {
            let blocks = self.blocks_for(rows * vectors);
            // SAFETY: the views have the shapes that the matrix needs.
            return unsafe {
                self.launch(Variant(Family::Several, T::TYPE), blocks, &params, &uses)
            };
        }

        let (host, values) = (a.placement().on_host()?, slots.as_slice().into_host()?);
        let element = |base: DevicePtr, [down, across]: [isize; 2], row: usize, vector: usize| {
            base.as_ptr::<T>().wrapping_offset(row as isize * down + vector as isize * across)
        };
        let multiply = |row: usize, own: Range<usize>| {
            let add = |entries: Range<usize>, sums: &mut [T]| {
                for entry in entries {
                    let value = values[host.slot(row, entry)].conjugate_if(is_conjugated);
                    let column = host.pattern_columns[entry] as usize;
                    for (sum, vector) in sums.iter_mut().zip(own.clone()) {
                        let x = element(params.x, params.x_strides, column, vector);
                        // SAFETY: the index is within the shape of x, which is on the host.
                        *sum += value * unsafe { *x };
                    }
                }
            };
            let mut sums = [T::ZERO; VECTORS_AT_ONCE];
            let used = &mut sums[..own.len()];
            add_in_runs::<T, VECTORS_AT_ONCE>(host.entries(row), LONGEST_RUN, used, add);
            for (sum, vector) in sums.into_iter().zip(own) {
                // SAFETY: the index is within the shape of y, and only this task has the row.
                blend.write(unsafe { &mut *element(params.y, params.y_strides, row, vector) }, sum);
            }
        };
        let multiply_rows = |rows: Range<usize>| {
            for row in rows {
                for first in (0..vectors).step_by(VECTORS_AT_ONCE) {
                    multiply(row, first..vectors.min(first + VECTORS_AT_ONCE));
                }
            }
        };
        let grain = parallel::row_grain(rows, a.nnz().saturating_mul(vectors));
        let work = || parallel::for_ranges(rows, grain, &multiply_rows);
        Ok(self.stream().run_on_host(&[x.access(), y.access()], work)?)
    }
}
