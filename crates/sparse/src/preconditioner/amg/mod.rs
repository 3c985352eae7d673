//! Smoothed-aggregation algebraic multigrid.

mod aggregate;
mod options;
mod tentative;

pub use options::AmgOptions;

use std::borrow::Cow;

use wavelane_hal::{Field, Slice, SliceMut};

use super::chebyshev::{Guess, Smoother};
use super::dense::Inverse;
use super::{Origin, Preconditioner, inverse_diagonal, replayable_operator};
use crate::memory::Scratch;
use crate::scalar::Scalar;
use crate::{HostCsr, Result, Sparse, SparseMatrix};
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
    levels: Vec<Level<T>>,
    /// Absent if coarsening stopped early, when the last level is only smoothed.
    coarsest_inverse: Option<SparseMatrix<T>>,
    /// The unknowns and entries of each matrix.
    sizes: Vec<[usize; 2]>,
    scratch: Scratch<T>,
}

#[derive(Debug)]
struct Level<T> {
    smoother: Smoother<T>,
    /// To the next level, and back.
    transfers: Option<[SparseMatrix<T>; 2]>,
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
        let hierarchy = &self.hierarchy;
        hierarchy.scratch.lend(sparse.stream(), |scratch| hierarchy.cycle(sparse, 0, x, y, scratch))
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
                let inverse = Inverse::new(&matrix, 0..size);
                let dense = HostCsr::from_rows([size; 2], &|mut rows, part| {
                    rows.try_for_each(|row| part.push_row(inverse.row(row).enumerate()))
                })?;
                coarsest_inverse = Some(sparse.upload(&dense)?);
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
            let prolongator = smoothed(&tentative, &matrix, &inverse, DAMPING / smoother.radius())?;
            let restrictor = prolongator.adjoint()?;
            matrix = Cow::Owned(HostCsr::product(
                &restrictor,
                &HostCsr::product(&matrix, &prolongator)?,
            )?);
            let transfers = Some([sparse.upload(&restrictor)?, sparse.upload(&prolongator)?]);
            levels.push(Level { smoother, transfers });
        }
        // Each level needs two vectors to smooth in, and all but the finest a b and an x.
        let elements = 4 * sizes.iter().map(|size| size[0]).sum::<usize>() - 2 * finest.shape()[0];
        Ok(Self {
            levels,
            coarsest_inverse,
            sizes,
            scratch: Scratch::new(sparse.stream(), elements)?,
        })
    }

    fn cycle(
        &self,
        sparse: &Sparse,
        level: usize,
        b: Slice<'_, T>,
        mut x: SliceMut<'_, T>,
        scratch: SliceMut<'_, T>,
    ) -> Result<()> {
        let Some(Level { smoother, transfers }) = self.levels.get(level) else {
            let solve = |inverse| sparse.spmv(T::ONE, inverse, b, T::ZERO, x);
            return self.coarsest_inverse.as_ref().map_or(Ok(()), solve);
        };
        let (mut own, rest) = scratch.split_at(2 * b.len())?;
        smoother.smooth(sparse, b, x.reborrow(), Guess::Zero, own.reborrow())?;
        if let Some([restrictor, prolongator]) = transfers {
            let mut residual = own.reborrow().slice(..b.len())?;
            sparse.stream().copy(b, residual.reborrow())?;
            sparse.spmv(-T::ONE, &smoother.matrix, x.as_shared(), T::ONE, residual.reborrow())?;

            let (mut coarse_b, rest) = rest.split_at(restrictor.shape()[0])?;
            let (mut coarse_x, rest) = rest.split_at(coarse_b.len())?;
            sparse.spmv(T::ONE, restrictor, residual.as_shared(), T::ZERO, coarse_b.reborrow())?;
            self.cycle(sparse, level + 1, coarse_b.as_shared(), coarse_x.reborrow(), rest)?;
            sparse.spmv(T::ONE, prolongator, coarse_x.as_shared(), T::ONE, x.reborrow())?;
        }
        smoother.smooth(sparse, b, x, Guess::Given, own)
    }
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

/// (I − damping · D⁻¹·A) · tentative.
fn smoothed<T: Field>(
    tentative: &HostCsr<T>,
    matrix: &HostCsr<T>,
    inverse: &[T],
    damping: f64,
) -> Result<HostCsr<T>> {
    let jacobi = matrix.filter_map(&|row, column, value| {
        let identity = if row == column { T::ONE } else { T::ZERO };
        (value != T::ZERO).then(|| identity - (inverse[row] * value).times(damping))
    })?;
    HostCsr::product(&jacobi, tentative)
}

impl<T: Field> Preconditioner<T> for Amg<T> {
    fn refresh(&mut self, sparse: &Sparse, matrix: &HostCsr<T>) -> Result<()> {
        self.origin.expect(&matrix.pattern)?;
        let tentatives = &self.tentatives;
        self.hierarchy = Hierarchy::new(sparse, matrix, self.degree, &mut |level, _, _| {
            Ok(tentatives.get(level).map(Cow::Borrowed))
        })?;
        Ok(())
    }
}

replayable_operator!(Amg);
