//! New values for sweeps and incomplete factors, without leaving a GPU.

use wavelane_hal::{Buffer, DevicePtr, Field};
use wavelane_kcache::{apply, mirrored};

use super::sweep::Sweep;
use crate::device::{CsrParams, DeviceCsr, DevicePattern, Figures, PatternParams, first_noted};
use crate::kernels::{Family, Variant};
use crate::{Result, Sparse};

#[apply(mirrored!)]
#[derive(Clone, Copy, Default)]
#[repr(u32)]
enum Task {
    /// Copies a to the factors' pattern, with zeros for the fill and the diagonal shifted.
    #[default]
    Spread,
    /// The same from its lower triangle, and that triangle's adjoint.
    Mirror,
    /// ILU(0) in place, with the rows in the given order. Notes the first pivot that cannot be used.
    Eliminate,
    /// Copies a to a sweep.
    Refill,
}

#[apply(mirrored!)]
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Params {
    a: CsrParams,
    result: PatternParams,
    order: DevicePtr,
    row_scales: DevicePtr,
    inverse: DevicePtr,
    into: DevicePtr,
    inverse_into: DevicePtr,
    done: DevicePtr,
    figures: DevicePtr,
    shift: f64,
    sign: f64,
    task: Task,
}

/// What is factorised.
#[derive(Clone, Copy)]
pub(super) enum Reading {
    Whole,
    /// The lower triangle stands for both, the diagonal grows by a share of itself, and the pivots
    /// must have a sign.
    Definite {
        shift: f64,
        sign: f64,
    },
}

/// A unit lower triangle and an upper one in one matrix, and the inverses of the pivots.
pub(super) struct Eliminated<T> {
    pub values: Buffer<T>,
    pub inverse: Buffer<T>,
    /// The first row whose pivot cannot be used.
    pub failure: Option<usize>,
}

impl<T: Field> Sweep<T> {
    /// Factorises the matrix on the pattern `both`.
    ///
    /// # Safety
    /// `both` has its whole diagonal, this sweep was made from its lower triangle, and the matrix
    /// has the same shape.
    pub(super) unsafe fn eliminate(
        &self,
        sparse: &Sparse,
        matrix: DeviceCsr<'_, T>,
        both: &DevicePattern,
        reading: Reading,
    ) -> Result<Eliminated<T>> {
        let (stream, kernel, rows) =
            (sparse.stream(), Variant(Family::Factorise, T::TYPE), both.rows());
        let (mut values, mut inverse) = (stream.zeros(both.entries())?, stream.zeros(rows)?);
        let (mut done, mut figures) = (stream.zeros::<u32>(rows + 1)?, Figures::<1>::new(stream)?);
        let (copy, shift, sign) = match reading {
            Reading::Whole => (Task::Spread, 0.0, 0.0),
            Reading::Definite { shift, sign } => (Task::Mirror, shift, sign),
        };
        let wave = stream.device().properties().wave_size as usize;
        for (task, threads) in [(copy, both.entries()), (Task::Eliminate, rows * wave)] {
            // SAFETY: the caller's promise, so each row comes after those that it waits for.
            unsafe {
                sparse.launch_over(kernel, threads, |uses| Params {
                    a: matrix.params(uses),
                    result: both.params(uses),
                    order: uses.read(&self.order),
                    into: uses.write(&mut values),
                    inverse_into: uses.write(&mut inverse),
                    done: uses.write(&mut done),
                    figures: figures.address(uses),
                    shift,
                    sign,
                    task,
                    ..Params::default()
                })
            }?;
        }
        Ok(Eliminated { values, inverse, failure: first_noted(figures.read(stream)?[0]) })
    }

    /// Takes its entries from a matrix, each times its row's scale. What is absent is all ones.
    pub(super) fn refill(
        &mut self,
        sparse: &Sparse,
        matrix: DeviceCsr<'_, T>,
        row_scales: Option<&Buffer<T>>,
        inverse: Option<&Buffer<T>>,
    ) -> Result<()> {
        let Self { order, pattern, values, inverse_diagonal, .. } = self;
        let mut lengths = row_scales.iter().chain(&inverse).map(|vector| vector.len());
        assert!(matrix.pattern.rows() == order.len() && lengths.all(|rows| rows == order.len()));
        let items = pattern.entries().max(pattern.rows());
        // SAFETY: all have the same rows.
        unsafe {
            sparse.launch_over(Variant(Family::Factorise, T::TYPE), items, |uses| Params {
                a: matrix.params(uses),
                result: pattern.params(uses),
                order: uses.read(&*order),
                row_scales: uses.read(row_scales),
                inverse: uses.read(inverse),
                into: uses.write(values),
                inverse_into: uses.write(inverse_diagonal),
                task: Task::Refill,
                ..Params::default()
            })
        }
    }
}
