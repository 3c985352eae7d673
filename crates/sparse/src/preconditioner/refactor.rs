//! New values for sweeps, incomplete factors and other known patterns, without leaving a GPU.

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
    /// The cases of [`Arrangement`].
    Adjoint,
    Permute,
    Schur,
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
    column_order: DevicePtr,
    column_scales: DevicePtr,
    is_primal: DevicePtr,
    into: DevicePtr,
    inverse_into: DevicePtr,
    done: DevicePtr,
    figures: DevicePtr,
    shift: f64,
    sign: f64,
    least_pivot: f64,
    task: Task,
}

/// What is factorised.
#[derive(Clone, Copy)]
pub(super) enum Reading {
    Whole,
    /// Its largest entries are near one, and a pivot must be above their rounding.
    Scaled,
    /// The lower triangle stands for both, the diagonal grows by a share of itself, and the pivots
    /// must have a sign.
    Definite {
        shift: f64,
        sign: f64,
    },
}

/// For each line of a matrix's copy, the line that it comes from and that line's scale.
#[derive(Debug)]
pub(super) struct ScaledOrder<T> {
    pub order: Buffer<u32>,
    pub scales: Buffer<T>,
}

/// How the values on a known pattern follow from a matrix.
#[derive(Clone, Copy)]
pub(super) enum Arrangement<'a, T> {
    /// Its adjoint, times a sign.
    Adjoint { sign: f64 },
    /// With its rows and its columns permuted and scaled.
    Permuted(&'a [ScaledOrder<T>; 2]),
    /// The rows that are marked as they are, and for each other the diagonal of the Schur complement.
    Schur { is_primal: &'a Buffer<u32> },
}

impl<T: Field> Arrangement<'_, T> {
    /// # Safety
    /// The matrix is square, and the pattern and every vector have its size.
    pub unsafe fn values(
        self,
        sparse: &Sparse,
        matrix: DeviceCsr<'_, T>,
        pattern: &DevicePattern,
    ) -> Result<Buffer<T>> {
        let mut values = sparse.stream().zeros(pattern.entries())?;
        // SAFETY: the caller's promise.
        unsafe {
            sparse.launch_over(Variant(Family::Factorise, T::TYPE), pattern.entries(), |uses| {
                let (a, result, into) =
                    (matrix.params(uses), pattern.params(uses), uses.write(&mut values));
                let common = Params { a, result, into, ..Params::default() };
                match self {
                    Self::Adjoint { sign } => Params { sign, task: Task::Adjoint, ..common },
                    Self::Permuted([rows, columns]) => Params {
                        order: uses.read(&rows.order),
                        row_scales: uses.read(&rows.scales),
                        column_order: uses.read(&columns.order),
                        column_scales: uses.read(&columns.scales),
                        task: Task::Permute,
                        ..common
                    },
                    Self::Schur { is_primal } => {
                        Params { is_primal: uses.read(is_primal), task: Task::Schur, ..common }
                    }
                }
            })
        }?;
        Ok(values)
    }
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
            Reading::Whole | Reading::Scaled => (Task::Spread, 0.0, 0.0),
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
                    least_pivot: if matches!(reading, Reading::Scaled) { T::EPSILON } else { 0.0 },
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
