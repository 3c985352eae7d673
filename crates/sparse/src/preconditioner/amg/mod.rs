//! Smoothed-aggregation algebraic multigrid.

#[cfg(feature = "mpi")]
mod across_ranks;
mod aggregate;
mod cycle;
mod options;
#[cfg(feature = "mpi")]
mod schwarz;
mod tentative;

pub use options::AmgOptions;
#[cfg(feature = "mpi")]
pub use schwarz::Schwarz;

use std::borrow::Cow;

use wavelane_hal::{Field, Slice, SliceMut};

use super::chebyshev::{Guess, Smoother};
use super::dense::Inverse;
use super::{Origin, Preconditioner, REFRESH, inverse_diagonal, replayable_operator};
use crate::memory::Scratch;
use crate::scalar::Scalar;
use crate::{HostCsr, Result, Sparse, SparseMatrix};
use cycle::{Cycle, Level};
use tentative::Candidates;

/// A level with at most this many unknowns is solved by its dense inverse.
const COARSEST: usize = 150;
const MOST_LEVELS: usize = 25;
/// The damping of the Jacobi step that smooths a prolongator, over the spectral radius.
const DAMPING: f64 = 4.0 / 3.0;

/// One V-cycle of smoothed-aggregation multigrid, with Chebyshev smoothing. It suits definite
/// matrices, such as those of diffusion and elasticity, and keeps its own copy on the device.
#[derive(Debug)]
pub struct Amg<T> {
    origin: Origin,
    degree: usize,
    /// What a refresh keeps: the aggregates, with the near-null space fitted to them.
    tentatives: Vec<HostCsr<T>>,
    hierarchy: Hierarchy<T>,
}

#[derive(Debug)]
struct Hierarchy<T> {
    cycle: Cycle<T>,
    /// The unknowns and entries of each matrix.
    sizes: Vec<[usize; 2]>,
    scratch: Scratch<T>,
}

/// Gives a level's tentative prolongator, from its number, matrix and inverse diagonal.
type Coarsen<'a, 'b, T> =
    dyn FnMut(usize, &HostCsr<T>, &[T]) -> Result<Option<Cow<'b, HostCsr<T>>>> + 'a;

impl<T: Field> Amg<T> {
    /// The hierarchy of a scalar problem, with the default options.
    pub fn new(sparse: &Sparse, matrix: &HostCsr<T>) -> Result<Self> {
        Self::with_options(sparse, matrix, AmgOptions::new())
    }

    /// The hierarchy of a square matrix.
    pub fn with_options(
        sparse: &Sparse,
        matrix: &HostCsr<T>,
        options: AmgOptions<T>,
    ) -> Result<Self> {
        let origin = Origin::new(&matrix.pattern)?;
        options.check(origin.size)?;
        let AmgOptions { block, near_null_space, strength, degree } = options;
        let mut candidates = Candidates::new(origin.size, block, near_null_space)?;
        let mut tentatives = Vec::new();
        let hierarchy = Hierarchy::new(sparse, matrix, degree, &mut |level, matrix, inverse| {
            if level == 0 {
                candidates.relax(matrix, inverse);
            }
            let aggregates = aggregate::aggregates(matrix, inverse, &candidates.nodes, strength)?;
            let tentative = candidates.coarsen(&aggregates)?;
            let [fine, coarse] = tentative.shape();
            if coarse == 0 || coarse >= fine || level + 1 == MOST_LEVELS {
                return Ok(None);
            }
            tentatives.push(tentative.map(|value| value)?);
            Ok(Some(Cow::Owned(tentative)))
        })?;
        Ok(Self { origin, degree, tentatives, hierarchy })
    }

    /// The unknowns of each level, from the finest.
    pub fn level_sizes(&self) -> impl ExactSizeIterator<Item = usize> + '_ {
        self.hierarchy.sizes.iter().map(|&[unknowns, _]| unknowns)
    }

    /// The entries of all levels' matrices, over those of the finest.
    pub fn operator_complexity(&self) -> f64 {
        let entries = || self.hierarchy.sizes.iter().map(|&[_, entries]| entries.max(1) as f64);
        entries().sum::<f64>() / entries().next().unwrap_or(1.0)
    }

    fn run(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()> {
        let Hierarchy { cycle, scratch, .. } = &self.hierarchy;
        scratch.lend(sparse.stream(), |scratch| cycle.run(sparse, 0, x, (y, Guess::Zero), scratch))
    }
}

impl<T: Field> Hierarchy<T> {
    fn new(
        sparse: &Sparse,
        finest: &HostCsr<T>,
        degree: usize,
        coarsen: &mut Coarsen<'_, '_, T>,
    ) -> Result<Self> {
        let (mut levels, mut sizes) = (Vec::new(), Vec::new());
        let (mut matrix, mut coarsest_inverse) = (Cow::Borrowed(finest), None);
        loop {
            let size = matrix.shape()[0];
            sizes.push([size, matrix.nnz()]);
            if size <= COARSEST {
                coarsest_inverse = Some(dense_inverse(sparse, &matrix)?);
                break;
            }
            let inverse = if levels.is_empty() {
                inverse_diagonal(&matrix)?
            } else {
                coarse_inverse_diagonal(&matrix)?
            };
            let smoother = Smoother::new(sparse, &matrix, &inverse, degree)?;
            let Some(tentative) = coarsen(levels.len(), &matrix, &inverse)? else {
                levels.push(Level { smoother, transfers: None });
                break;
            };
            let step = jacobi_step(&inverse, DAMPING / smoother.radius);
            let prolongator = HostCsr::product(&matrix.filter_map(&step)?, &tentative)?;
            let restrictor = prolongator.adjoint()?;
            matrix = Cow::Owned(HostCsr::product(
                &restrictor,
                &HostCsr::product(&matrix, &prolongator)?,
            )?);
            let transfers = Some([sparse.upload(&restrictor)?, sparse.upload(&prolongator)?]);
            levels.push(Level { smoother, transfers });
        }
        let cycle = Cycle { levels, coarsest_inverse };
        Ok(Self { scratch: Scratch::new(sparse.stream(), cycle.scratch_len())?, cycle, sizes })
    }
}

fn dense_inverse<T: Field>(sparse: &Sparse, matrix: &HostCsr<T>) -> Result<SparseMatrix<T>> {
    let inverse = Inverse::new(matrix, 0..matrix.shape()[0]);
    sparse.upload(&HostCsr::from_rows(matrix.shape(), &|mut rows, part| {
        rows.try_for_each(|row| part.push_row(inverse.row(row).enumerate()))
    })?)
}

/// A coarse unknown without energy belongs to a singular matrix's null space, and is left alone.
fn coarse_inverse_diagonal<T: Field>(matrix: &HostCsr<T>) -> Result<Vec<T>> {
    let mut inverse = matrix.diagonal()?;
    for value in &mut inverse {
        *value =
            Some(T::ONE.divide(*value)).filter(|value| value.has_finite_parts()).unwrap_or(T::ZERO);
    }
    Ok(inverse)
}

/// Turns an entry of A into one of I − damping · D⁻¹·A, which smooths a tentative prolongator.
fn jacobi_step<T: Field>(
    inverse: &[T],
    damping: f64,
) -> impl Fn(usize, usize, T) -> Option<T> + Sync {
    move |row, column, value| {
        let identity = if row == column { T::ONE } else { T::ZERO };
        (value != T::ZERO).then(|| identity - (inverse[row] * value).times(damping))
    }
}

impl<T: Field> Preconditioner<T> for Amg<T> {
    fn refresh(&mut self, sparse: &Sparse, matrix: &HostCsr<T>) -> Result<()> {
        self.origin.expect(&matrix.pattern)?;
        let tentatives = &self.tentatives;
        let hierarchy = Hierarchy::new(sparse, matrix, self.degree, &mut |level, _, _| {
            Ok(tentatives.get(level).map(Cow::Borrowed))
        })?;
        let old = std::mem::replace(&mut self.hierarchy, hierarchy).cycle;
        old.levels.iter().for_each(|level| level.smoother.supersede());
        old.coarsest_inverse.iter().for_each(|inverse| inverse.slots.supersede(REFRESH));
        Ok(())
    }
}

replayable_operator!(Amg);
