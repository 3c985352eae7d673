//! Saad's threshold ILU with pivoting, on a matrix whose large entries have been moved to its diagonal.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use wavelane_hal::{Field, Slice, SliceMut};

use super::factored::Factors;
use super::refactor::{Arrangement, Reading, ScaledOrder};
use super::{Origin, Preconditioner, replayable_operator};
use crate::device::DeviceCsr;
use crate::error::invalid;
use crate::host::{HostPattern, Matching, check_size};
use crate::memory::{
    Scratch, collected, expect_factors_within, filled, try_push, usual_limit, with_room, zeroed,
};
use crate::scalar::Scalar;
use crate::{Format, HostCsr, Operator, Result, Source, Sparse, SparseMatrix};

/// A pivot gives way to another column if it is below this share of the rest of its row.
const PIVOT_SHARE: f64 = 0.02;

/// How much an [`Ilut`] keeps.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct IlutOptions {
    pub(crate) drop_tolerance: f64,
    pub(crate) fill: usize,
    memory_limit: Option<usize>,
}

impl Default for IlutOptions {
    fn default() -> Self {
        Self { drop_tolerance: 1e-4, fill: 20, memory_limit: None }
    }
}

impl IlutOptions {
    /// A drop tolerance of 1e-4, and a fill of 20.
    pub fn new() -> Self {
        Self::default()
    }

    /// Drops smaller entries. The matrix is scaled so that its largest are one.
    pub fn drop_tolerance(self, drop_tolerance: f64) -> Self {
        Self { drop_tolerance, ..self }
    }

    /// Lets the factors have so many times the entries of the matrix.
    pub fn fill(self, fill: usize) -> Self {
        Self { fill, ..self }
    }

    /// Refuses factors that might take more bytes. The default is half of the host's memory.
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if !(0.0..=1.0).contains(&self.drop_tolerance) {
            return Err(invalid(
                "drop tolerance",
                format!("{} is not 0 to 1", self.drop_tolerance),
            ));
        }
        if self.fill == 0 { Err(invalid("fill", "it must be 1 or more")) } else { Ok(()) }
    }
}

/// An incomplete LU factorisation that drops entries by their size. It first permutes and scales
/// the matrix, so it needs neither a diagonal nor any symmetry.
#[derive(Debug)]
pub struct Ilut<T> {
    origin: Origin,
    options: IlutOptions,
    /// Each permutes and scales a vector: into the factors' order, and back.
    ends: [SparseMatrix<T>; 2],
    /// On a GPU, the same for the matrix's rows and columns.
    orders: Option<[ScaledOrder<T>; 2]>,
    factors: Factors<T>,
    scratch: Scratch<T>,
}

impl<T: Field> Ilut<T> {
    /// Factorises a square matrix, with the default options.
    pub fn new(sparse: &Sparse, matrix: &dyn Source<T>) -> Result<Self> {
        Self::with_options(sparse, matrix, IlutOptions::new())
    }

    /// Factorises a square matrix. One that no values could make regular is [`Error::Singular`](crate::Error::Singular).
    pub fn with_options(
        sparse: &Sparse,
        matrix: &dyn Source<T>,
        options: IlutOptions,
    ) -> Result<Self> {
        let matrix = &*matrix.located().on_host(sparse)?;
        let origin @ Origin { size, .. } = Origin::new(&matrix.pattern)?;
        options.check()?;
        let most = options.fill.saturating_mul(matrix.nnz()).min(size.saturating_mul(size));
        expect_factors_within::<T>("ILUT", most, options.memory_limit.unwrap_or_else(usual_limit))?;

        let Matching { row_of, row_scales, column_scales } =
            Matching::unless_diagonal_has(PIVOT_SHARE, matrix)?;
        let matched = HostCsr::from_rows([size; 2], &|rows, part| {
            row_of[rows].iter().map(|&row| row as usize).try_for_each(|row| {
                let entries = matrix.row(row).filter(|entry| entry.1 != T::ZERO);
                part.push_row(
                    entries.map(|(j, value)| (j, value.times(row_scales[row] * column_scales[j]))),
                )
            })
        })?;
        let order = matched.minimum_degree()?;
        let (both, pivots) = factorise(&matched.permute(&order, &order)?, options)?;
        let factors = Factors::new(sparse, &both)?;

        let end = |sources: &mut dyn ExactSizeIterator<Item = (usize, f64)>| {
            let (columns, values) =
                sources.map(|(j, scale)| (j as u32, T::from_f64(scale))).unzip();
            let pattern =
                HostPattern { width: size, offsets: collected(0..size as u32 + 1)?, columns };
            sparse.upload_as(&HostCsr::new(pattern, values), Format::Csr)
        };
        let rows = collected(order.iter().map(|column| row_of[column]))?;
        let (places, mut columns) =
            (collected(order.inverse()?.iter().map(|column| pivots[column]))?, zeroed(size)?);
        (0..).zip(&places).for_each(|(column, &place)| columns[place as usize] = column);
        let ends = [
            end(&mut rows.iter().map(|&row| (row as usize, row_scales[row as usize])))?,
            end(&mut places
                .iter()
                .map(|&place| place as usize)
                .zip(column_scales.iter().copied()))?,
        ];
        let scaled = |order: &[u32], scales: &[f64]| -> Result<_> {
            let scales = collected(order.iter().map(|&line| T::from_f64(scales[line as usize])))?;
            Ok(ScaledOrder {
                order: sparse.stream().upload(order)?,
                scales: sparse.stream().upload(&scales)?,
            })
        };
        let orders = match sparse.is_cpu() {
            true => None,
            false => Some([scaled(&rows, &row_scales)?, scaled(&columns, &column_scales)?]),
        };
        let scratch = Scratch::new(sparse.stream(), size)?;
        Ok(Self { origin, options, ends, orders, factors, scratch })
    }

    fn run(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()> {
        self.scratch.lend(sparse.stream(), |mut between| {
            self.ends[0].apply(sparse, x, between.reborrow())?;
            // SAFETY: the scratch has an element for each row.
            unsafe { self.factors.solve(sparse, None, between.reborrow()) }?;
            self.ends[1].apply(sparse, between.as_shared(), y)
        })
    }
}

impl<T: Field> Preconditioner<T> for Ilut<T> {
    fn refresh(&mut self, sparse: &Sparse, matrix: &HostCsr<T>) -> Result<()> {
        self.origin.expect(&matrix.pattern)?;
        std::mem::replace(self, Self::with_options(sparse, matrix, self.options)?)
            .factors
            .supersede();
        Ok(())
    }

    /// On a GPU, the values stay there, and the factors keep their pattern, order and scales. Only if
    /// a pivot then vanishes does the host find new ones.
    fn refresh_from(&mut self, sparse: &Sparse, matrix: &SparseMatrix<T>) -> Result<()> {
        if self.origin.admits(sparse, matrix)?
            && let (Some(orders), Some(both)) = (&self.orders, self.factors.both.clone())
        {
            // SAFETY: all have the origin's size.
            let permute = |csr: DeviceCsr<'_, T>| unsafe {
                Arrangement::Permuted(orders).values(sparse, csr, &both)
            };
            let values = matrix.as_csr(sparse, permute)?;
            if self.factors.refactor_csr(sparse, both.with(&values), Reading::Scaled)?.is_none() {
                return Ok(());
            }
        }
        self.refresh(sparse, &sparse.download(matrix)?)
    }
}

replayable_operator!(Ilut);

/// A unit lower triangle and an upper one in one matrix, and where pivoting has put each column.
fn factorise<T: Field>(
    matrix: &HostCsr<T>,
    options: IlutOptions,
) -> Result<(HostCsr<T>, Vec<u32>)> {
    let (size, tolerance) = (matrix.shape()[0], options.drop_tolerance);
    let least_pivot = tolerance.max(T::EPSILON.sqrt());
    let (mut offsets, mut diagonals) = (with_room::<u32>(size + 1)?, with_room::<usize>(size)?);
    // Columns keep their first numbers until the end.
    let (mut columns, mut values) = (Vec::<u32>::new(), Vec::<T>::new());
    let (mut place_of, mut column_at) = (collected(0..size as u32)?, collected(0..size as u32)?);
    // The row being eliminated, and for each of its columns the last row that had it.
    let (mut work, mut owners) = (zeroed::<T>(size)?, filled(size, u32::MAX)?);
    let (mut pending, mut lower, mut upper) = (BinaryHeap::new(), Vec::new(), Vec::new());
    offsets.push(0);
    for row in 0..size as u32 {
        let mut add = |work: &mut [T], pending: &mut BinaryHeap<_>, column: u32, value: T| {
            if std::mem::replace(&mut owners[column as usize], row) == row {
                return work[column as usize] += value;
            }
            work[column as usize] = value;
            match place_of[column as usize] {
                place if place < row => pending.push(Reverse(place)),
                place if place > row => upper.push(column),
                _ => {}
            }
        };
        let mut own = column_at[row as usize];
        add(&mut work, &mut pending, own, T::ZERO);
        matrix
            .row(row as usize)
            .for_each(|(j, value)| add(&mut work, &mut pending, j as u32, value));
        while let Some(Reverse(earlier)) = pending.pop() {
            let (pivot, end) =
                (diagonals[earlier as usize], offsets[earlier as usize + 1] as usize);
            let entry = &mut work[columns[pivot] as usize];
            let multiple = entry.divide(values[pivot]);
            if multiple.modulus().max(entry.modulus()) > tolerance {
                *entry = multiple;
                lower.push(columns[pivot]);
                for (&column, &value) in columns[pivot + 1..end].iter().zip(&values[pivot + 1..end])
                {
                    add(&mut work, &mut pending, column, -multiple * value);
                }
            }
        }
        if !lower.iter().chain(&upper).chain([&own]).all(|&j| work[j as usize].has_finite_parts()) {
            return Err(invalid(
                "matrix",
                "its incomplete factors overflow, so they need more fill",
            ));
        }

        let size_of = |column: &u32| work[*column as usize].to_c64().l1_norm();
        let largest = upper.iter_mut().max_by(|a, b| size_of(a).total_cmp(&size_of(b)));
        if let Some(other) = largest.filter(|other| size_of(&own) < PIVOT_SHARE * size_of(other)) {
            column_at.swap(row as usize, place_of[*other as usize] as usize);
            place_of.swap(own as usize, *other as usize);
            std::mem::swap(&mut own, other);
        }
        // What earlier rows have not used is left for the later ones, which fill in most.
        let allowed = options.fill.saturating_mul(matrix.pattern.entries(row as usize).end);
        let room = allowed.saturating_sub(values.len() + 1) / 2;
        upper.retain(|column| size_of(column) > tolerance * size_of(&own).min(1.0));
        for side in [&mut lower, &mut upper].into_iter().filter(|side| side.len() > room) {
            side.select_nth_unstable_by(room, |a, b| size_of(b).total_cmp(&size_of(a)));
            side.truncate(room);
        }
        // Dropping may have left the row with nothing.
        if size_of(&own) < T::EPSILON {
            work[own as usize] = T::from_f64(least_pivot);
        }
        diagonals.push(values.len() + lower.len());
        for column in lower.drain(..).chain([own]).chain(upper.drain(..)) {
            try_push(&mut columns, column)?;
            try_push(&mut values, work[column as usize])?;
        }
        check_size([size as u128; 2], values.len() as u128)?;
        offsets.push(values.len() as u32);
    }
    columns.iter_mut().for_each(|column| *column = place_of[*column as usize]);
    let mut both = HostCsr::new(HostPattern { width: size, offsets, columns }, values);
    both.sort_and_merge();
    Ok((both, place_of))
}
