//! The preconditioners that are a forward and a backward substitution.

use std::sync::Arc;

use wavelane_hal::{Field, Slice, SliceMut};

use super::refactor::{Eliminated, Reading};
use super::spectrum::device;
use super::sweep::Sweep;
use super::{
    Diagonal, Origin, Preconditioner, Triangle, fill_levels, inverse_diagonal, replayable_operator,
    sign_on_gpu,
};
use crate::device::{DeviceCsr, DevicePattern};
use crate::host::{Graph, HostPattern};
use crate::memory::{collected, expect_factors_within, filled, usual_limit, zeroed};
use crate::scalar::Scalar;
use crate::{Error, HostCsr, Result, Source, Sparse, SparseMatrix};

/// What IC(0) adds to the diagonal in turn, relative to it, until its pivots keep their signs.
const SHIFTS: [f64; 9] = [0.0, 1e-3, 4e-3, 0.016, 0.064, 0.25, 1.0, 4.0, 16.0];

#[derive(Debug)]
pub(super) struct Factors<T> {
    forward: Sweep<T>,
    backward: Sweep<T>,
    /// On a GPU, the pattern of both, for factorising new values there.
    pub both: Option<Arc<DevicePattern>>,
}

impl<T: Field> Factors<T> {
    /// From a unit lower triangle and an upper one, in one matrix.
    pub fn new(sparse: &Sparse, both: &HostCsr<T>) -> Result<Self> {
        let upload = || DevicePattern::upload(sparse.stream(), &both.pattern).map(Arc::new);
        Ok(Self {
            forward: Sweep::of(sparse, both, Triangle::Lower, Diagonal::Unit)?,
            backward: Sweep::of(sparse, both, Triangle::Upper, Diagonal::Stored)?,
            both: (!sparse.is_cpu()).then(upload).transpose()?,
        })
    }

    /// Factorises new values on a GPU. If a pivot cannot be used, it returns the first such row and
    /// changes nothing.
    fn refactor(
        &mut self,
        sparse: &Sparse,
        matrix: &SparseMatrix<T>,
        reading: Reading,
    ) -> Result<Option<usize>> {
        matrix.as_csr(sparse, |csr| self.refactor_csr(sparse, csr, reading))
    }

    pub fn refactor_csr(
        &mut self,
        sparse: &Sparse,
        matrix: DeviceCsr<'_, T>,
        reading: Reading,
    ) -> Result<Option<usize>> {
        let Self { forward, backward, both } = self;
        let shape = [matrix.pattern.rows(), matrix.pattern.width];
        let both = both.as_ref().filter(|both| [both.rows(); 2] == shape);
        let both = both.ok_or(Error::PatternChanged)?;
        // SAFETY: the sweep was made from this pattern, which was factorised and so has its diagonal.
        let Eliminated { values, inverse, failure } =
            unsafe { forward.eliminate(sparse, matrix, both, reading) }?;
        if failure.is_none() {
            forward.refill(sparse, both.with(&values), None, None)?;
            backward.refill(sparse, both.with(&values), None, Some(&inverse))?;
        }
        Ok(failure)
    }

    /// Without `x` it works in place.
    ///
    /// # Safety
    /// The vectors have an element for each row.
    pub unsafe fn solve(
        &self,
        sparse: &Sparse,
        x: Option<Slice<'_, T>>,
        mut y: SliceMut<'_, T>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.forward.run(sparse, x, y.reborrow())?;
            self.backward.run(sparse, None, y)
        }
    }

    /// Call this when a refresh has replaced it.
    pub fn supersede(&self) {
        self.forward.supersede();
    }
}

/// Each type has `made_again`, from new values on the host, and `refresh_on_gpu`.
macro_rules! two_sweeps {
    ($($type:ident),*) => {$(
        impl<T: Field> $type<T> {
            fn run(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()> {
                // SAFETY: `apply` has checked the lengths.
                unsafe { self.factors.solve(sparse, Some(x), y) }
            }
        }

        impl<T: Field> Preconditioner<T> for $type<T> {
            fn refresh(&mut self, sparse: &Sparse, matrix: &HostCsr<T>) -> Result<()> {
                self.origin.expect(&matrix.pattern)?;
                let new = self.made_again(sparse, matrix)?;
                std::mem::replace(self, new).factors.supersede();
                Ok(())
            }

            /// On a GPU, the values stay there.
            fn refresh_from(&mut self, sparse: &Sparse, matrix: &SparseMatrix<T>) -> Result<()> {
                if !self.origin.admits(sparse, matrix)? {
                    return self.refresh(sparse, &sparse.download(matrix)?);
                }
                self.refresh_on_gpu(sparse, matrix)
            }
        }

        replayable_operator!($type);
    )*};
}

two_sweeps!(Ilu0, IluP, Ic0, SymmetricGaussSeidel);

fn unusable_pivot(what: &'static str, failure: Option<usize>) -> Result<()> {
    let reason = "the pivot is zero, absent or not finite";
    failure.map_or(Ok(()), |row| Err(Error::Pivot { what, row, reason }))
}

fn indefinite(row: usize) -> Error {
    Error::Pivot { what: "IC(0)", row, reason: "the matrix is not definite" }
}

/// The incomplete LU factorisation that keeps the matrix's pattern.
#[derive(Debug)]
pub struct Ilu0<T> {
    origin: Origin,
    factors: Factors<T>,
}

impl<T: Field> Ilu0<T> {
    /// Factorises a square matrix, without pivoting.
    pub fn new(sparse: &Sparse, matrix: &dyn Source<T>) -> Result<Self> {
        let matrix = &*matrix.located().on_host(sparse)?;
        let (origin, mut both) = (Origin::new(&matrix.pattern)?, matrix.map(|value| value)?);
        unusable_pivot("ILU(0)", factorise(&mut both, &|_| true)?)?;
        Ok(Self { origin, factors: Factors::new(sparse, &both)? })
    }

    fn made_again(&self, sparse: &Sparse, matrix: &HostCsr<T>) -> Result<Self> {
        Self::new(sparse, matrix)
    }

    fn refresh_on_gpu(&mut self, sparse: &Sparse, matrix: &SparseMatrix<T>) -> Result<()> {
        unusable_pivot("ILU(0)", self.factors.refactor(sparse, matrix, Reading::Whole)?)
    }
}

/// ILU(p): the incomplete LU factorisation that keeps the fill up to a level. A diagonal entry may
/// be absent, if earlier rows fill it in.
#[derive(Debug)]
pub struct IluP<T> {
    origin: Origin,
    /// That of the factors, which a refresh keeps.
    pattern: HostPattern,
    factors: Factors<T>,
}

impl<T: Field> IluP<T> {
    /// Factorises a square matrix without pivoting, in at most half of the host's memory.
    pub fn new(sparse: &Sparse, matrix: &dyn Source<T>, level: u8) -> Result<Self> {
        Self::with_memory_limit(sparse, matrix, level, usual_limit())
    }

    /// Factors that would take more bytes are refused while their pattern is being found.
    pub fn with_memory_limit(
        sparse: &Sparse,
        matrix: &dyn Source<T>,
        level: u8,
        bytes: usize,
    ) -> Result<Self> {
        let matrix = &*matrix.located().on_host(sparse)?;
        let origin = Origin::new(&matrix.pattern)?;
        let admit =
            |entries| expect_factors_within::<T>("the first part of ILU(p)", entries, bytes);
        let pattern = fill_levels::pattern(&matrix.pattern, level, &admit)?;
        Ok(Self { origin, factors: Self::factors(sparse, matrix, &pattern)?, pattern })
    }

    fn factors(sparse: &Sparse, matrix: &HostCsr<T>, pattern: &HostPattern) -> Result<Factors<T>> {
        let mut both = HostCsr::new(pattern.try_clone()?, zeroed(pattern.columns.len())?);
        matrix.triplets().try_for_each(|(row, column, value)| both.add_at(row, column, value))?;
        unusable_pivot("ILU(p)", factorise(&mut both, &|_| true)?)?;
        Factors::new(sparse, &both)
    }

    fn made_again(&self, sparse: &Sparse, matrix: &HostCsr<T>) -> Result<Self> {
        let factors = Self::factors(sparse, matrix, &self.pattern)?;
        Ok(Self { origin: self.origin, pattern: self.pattern.try_clone()?, factors })
    }

    fn refresh_on_gpu(&mut self, sparse: &Sparse, matrix: &SparseMatrix<T>) -> Result<()> {
        unusable_pivot("ILU(p)", self.factors.refactor(sparse, matrix, Reading::Whole)?)
    }
}

/// The incomplete Cholesky factorisation that keeps the matrix's pattern.
#[derive(Debug)]
pub struct Ic0<T> {
    origin: Origin,
    factors: Factors<T>,
    shift: f64,
}

impl<T: Field> Ic0<T> {
    /// Factorises a Hermitian definite matrix, of which it reads the lower triangle. That can
    /// break down even then, and is tried again with a larger [diagonal](Self::shift).
    pub fn new(sparse: &Sparse, matrix: &dyn Source<T>) -> Result<Self> {
        let matrix = &*matrix.located().on_host(sparse)?;
        let origin = Origin::new(&matrix.pattern)?;
        let inverse = inverse_diagonal(matrix)?;
        let sign = inverse.first().map_or(1.0, |first| first.to_c64().re.signum());
        let has_sign = |pivot: T| sign * pivot.to_c64().re > 0.0;
        if let Some(row) = inverse.iter().position(|&value| !has_sign(value)) {
            return Err(indefinite(row));
        }
        let below = matrix.filter_map(&|row, column, value| (column < row).then_some(value))?;
        let (above, mut last_failure) = (below.adjoint()?, 0);
        for shift in SHIFTS {
            let mut both = HostCsr::from_rows(matrix.shape(), &|mut rows, part| {
                rows.try_for_each(|row| {
                    let diagonal =
                        matrix.get(row, row).map(|value| (row, value.times(1.0 + shift)));
                    part.push_row(below.row(row).chain(diagonal).chain(above.row(row)))
                })
            })?;
            match factorise(&mut both, &has_sign)? {
                Some(row) => last_failure = row,
                None => {
                    return Ok(Self { origin, factors: Factors::new(sparse, &both)?, shift });
                }
            }
        }
        Err(indefinite(last_failure))
    }

    /// The factors are those of A + shift · diag(A).
    pub fn shift(&self) -> f64 {
        self.shift
    }

    fn made_again(&self, sparse: &Sparse, matrix: &HostCsr<T>) -> Result<Self> {
        Self::new(sparse, matrix)
    }

    fn refresh_on_gpu(&mut self, sparse: &Sparse, matrix: &SparseMatrix<T>) -> Result<()> {
        let (sign, mut last_failure) = (sign_on_gpu(sparse, matrix)?, 0);
        for shift in SHIFTS {
            let reading = Reading::Definite { shift, sign };
            let Some(row) = self.factors.refactor(sparse, matrix, reading)? else {
                self.shift = shift;
                return Ok(());
            };
            last_failure = row;
        }
        Err(indefinite(last_failure))
    }
}

/// ILU(0) in place. Returns the first row whose pivot cannot be used, if there is one.
fn factorise<T: Field>(
    both: &mut HostCsr<T>,
    is_sound: &dyn Fn(T) -> bool,
) -> Result<Option<usize>> {
    const ABSENT: u32 = u32::MAX;
    let (size, HostCsr { pattern, values, .. }) = (both.shape()[0], both);
    let (mut diagonals, mut places) = (zeroed::<u32>(size)?, filled(size, ABSENT)?);
    for row in 0..size {
        let Some(diagonal) = pattern.find(row, row) else { return Ok(Some(row)) };
        pattern
            .entries(row)
            .for_each(|entry| places[pattern.columns[entry] as usize] = entry as u32);
        for entry in pattern.entries(row).start..diagonal {
            let earlier = pattern.columns[entry] as usize;
            let pivot = diagonals[earlier] as usize;
            let multiple = values[entry].divide(values[pivot]);
            values[entry] = multiple;
            for source in pivot + 1..pattern.entries(earlier).end {
                let target = places[pattern.columns[source] as usize];
                if target != ABSENT {
                    values[target as usize] = values[target as usize] - multiple * values[source];
                }
            }
        }
        pattern.row(row).iter().for_each(|&column| places[column as usize] = ABSENT);
        let pivot = values[diagonal];
        if !(pivot.has_finite_parts() && T::ONE.divide(pivot).has_finite_parts() && is_sound(pivot))
        {
            return Ok(Some(row));
        }
        diagonals[row] = diagonal as u32;
    }
    Ok(None)
}

/// A forward and a backward Gauss-Seidel sweep, with the rows ordered by colour. Rows of one colour
/// do not touch each other, and are solved at once.
#[derive(Debug)]
pub struct SymmetricGaussSeidel<T> {
    origin: Origin,
    factors: Factors<T>,
    colours: usize,
}

impl<T: Field> SymmetricGaussSeidel<T> {
    /// Colours a square matrix greedily.
    pub fn new(sparse: &Sparse, matrix: &dyn Source<T>) -> Result<Self> {
        let matrix = &*matrix.located().on_host(sparse)?;
        let origin = Origin::new(&matrix.pattern)?;
        let (inverse, colours) = (inverse_diagonal(matrix)?, colour(&matrix.pattern)?);
        let mut order = collected(0..origin.size)?;
        order.sort_by_key(|&row| colours[row]);
        // (D + L) y = x, and then (I + D⁻¹ U) y = y.
        let earlier =
            matrix.filter_map(&|i, j, value| (colours[j] < colours[i]).then_some(value))?;
        let later = matrix
            .filter_map(&|i, j, value| (colours[j] > colours[i]).then(|| inverse[i] * value))?;
        let factors = Factors {
            forward: Sweep::new(sparse, &earlier, &mut order.iter().copied(), &|row| inverse[row])?,
            backward: Sweep::new(sparse, &later, &mut order.iter().copied().rev(), &|_| T::ONE)?,
            both: None,
        };
        Ok(Self {
            origin,
            factors,
            colours: order.last().map_or(0, |&row| colours[row] as usize + 1),
        })
    }

    /// The number of colours, each of which is a step of either sweep.
    pub fn colours(&self) -> usize {
        self.colours
    }

    fn made_again(&self, sparse: &Sparse, matrix: &HostCsr<T>) -> Result<Self> {
        Self::new(sparse, matrix)
    }

    fn refresh_on_gpu(&mut self, sparse: &Sparse, matrix: &SparseMatrix<T>) -> Result<()> {
        let inverse = device::inverse_diagonal(sparse, matrix)?;
        matrix.as_csr(sparse, |csr| {
            self.factors.forward.refill(sparse, csr, None, Some(&inverse))?;
            self.factors.backward.refill(sparse, csr, Some(&inverse), None)
        })
    }
}

/// Gives each row the lowest colour that none of its earlier neighbours has.
fn colour(pattern: &HostPattern) -> Result<Vec<u32>> {
    let (graph, mut colours) = (Graph::new(pattern)?, zeroed::<u32>(pattern.width)?);
    // For each colour, the last row that had a neighbour of it.
    let mut blocks = Vec::new();
    for row in 0..pattern.width {
        graph
            .neighbours(row)
            .filter(|&other| other < row)
            .for_each(|other| blocks[colours[other] as usize] = Some(row));
        let lowest =
            blocks.iter().position(|&blocked| blocked != Some(row)).unwrap_or(blocks.len());
        blocks.resize(blocks.len().max(lowest + 1), None);
        colours[row] = lowest as u32;
    }
    Ok(colours)
}
