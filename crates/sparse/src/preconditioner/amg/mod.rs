//! Algebraic multigrid.

#[cfg(feature = "mpi")]
mod across_ranks;
mod aggregate;
mod classical;
mod cycle;
pub(crate) mod device;
mod options;
mod product;
#[cfg(feature = "mpi")]
mod schwarz;
mod strength;
mod tentative;

pub use options::{AmgOptions, Coarsening};
#[cfg(feature = "mpi")]
pub use schwarz::Schwarz;

use std::borrow::Cow;

use wavelane_hal::{Field, Slice, SliceMut};

use super::chebyshev::{Guess, Smoother};
use super::dense::Inverse;
use super::spectrum::Whole;
use super::{Origin, Preconditioner, REFRESH, inverse_diagonal, replayable_operator};
use crate::host::MOST_ENTRIES;
use crate::memory::{Scratch, collected};
use crate::scalar::Scalar;
use crate::{Error, HostCsr, Located, Pair, Result, Source, Sparse, SparseMatrix};
use classical::{Influences, Splitting};
use cycle::{Cycle, Level};
use product::product;
use strength::{Strength, Threshold};
use tentative::Candidates;

/// A level with at most this many unknowns is solved by its dense inverse.
const COARSEST: usize = 150;
const MOST_LEVELS: usize = 25;
/// The damping of the Jacobi step that smooths a prolongator, over the spectral radius.
const DAMPING: f64 = 4.0 / 3.0;
/// Smoothing a prolongator is given up if a Galerkin product has so many times the level's entries,
/// beyond those that cost nothing. That happens on graphs in which every node is near every other.
const MOST_FILL: [usize; 2] = [8, 3];
const FREE_FILL: usize = 1 << 18;
/// A matrix on the host with so many entries is copied to a GPU, and set up there.
const LEAST_FOR_GPU: usize = 1 << 20;

/// One V-cycle of algebraic multigrid, with Chebyshev smoothing. It suits definite
/// matrices, such as those of diffusion and elasticity, and keeps its own copy on the device.
///
/// A GPU sets it up itself, from a [`SparseMatrix`] or from a [`HostCsr`] of a million entries or
/// more. It finds other aggregates than the host, so the iterations may differ by a few.
#[derive(Debug)]
pub struct Amg<T> {
    origin: Origin,
    degree: usize,
    grids: Grids<T>,
    hierarchy: Hierarchy<T>,
}

/// What a refresh keeps, in the place where the set-up ran.
#[derive(Debug)]
enum Grids<T> {
    Host(Vec<Grid<T>>),
    Gpu(device::Grids<T>),
}

#[derive(Debug)]
struct Hierarchy<T> {
    cycle: Cycle<T>,
    /// The unknowns and entries of each matrix.
    sizes: Vec<[usize; 2]>,
    scratch: Scratch<T>,
}

/// Which unknowns a level hands to the next.
#[derive(Debug)]
enum Grid<T> {
    Aggregates {
        /// The near-null space, fitted to them.
        tentative: HostCsr<T>,
        smooth: Option<Vec<T>>,
        threshold: Threshold,
    },
    Points {
        splitting: Splitting,
        strength: f64,
    },
}

/// A level that is about to be coarsened.
#[derive(Clone, Copy)]
struct Fine<'a, T> {
    level: usize,
    matrix: &'a HostCsr<T>,
    inverse: &'a [T],
    radius: f64,
}

/// The next level's matrix, and the ways there and back.
struct Coarse<T> {
    matrix: HostCsr<T>,
    transfers: [HostCsr<T>; 2],
}

type Coarsen<'a, T> = dyn FnMut(Fine<'_, T>) -> Result<Option<Coarse<T>>> + 'a;

impl<T: Field> Amg<T> {
    /// The hierarchy of a scalar problem, with the default options.
    pub fn new(sparse: &Sparse, matrix: &dyn Source<T>) -> Result<Self> {
        Self::with_options(sparse, matrix, AmgOptions::new())
    }

    /// The hierarchy of a square matrix.
    pub fn with_options(
        sparse: &Sparse,
        matrix: &dyn Source<T>,
        options: AmgOptions<T>,
    ) -> Result<Self> {
        let own = match matrix.located() {
            _ if sparse.is_cpu() || !options.suits_gpu() => None,
            Located::Host(host) => (host.nnz() >= LEAST_FOR_GPU).then(|| sparse.upload(host)),
            device => device.on_gpu(sparse)?.map(|matrix| matrix.try_clone(sparse)),
        };
        let Some(matrix) = own.transpose()? else {
            return Self::on_host(sparse, &*matrix.located().on_host(sparse)?, options);
        };
        let (origin, degree) = (Origin::on_gpu(sparse, &matrix)?, options.degree);
        options.check(origin.size)?;
        let (grids, hierarchy) = device::Grids::new(sparse, matrix, options)?;
        Ok(Self { origin, degree, grids: Grids::Gpu(grids), hierarchy })
    }

    fn on_host(sparse: &Sparse, matrix: &HostCsr<T>, options: AmgOptions<T>) -> Result<Self> {
        let origin = Origin::new(&matrix.pattern)?;
        options.check(origin.size)?;
        let AmgOptions { block, near_null_space, strength, coarsening, degree } = options;
        let mut candidates = Candidates::new(origin.size, block, near_null_space)?;
        let mut grids = Vec::new();
        let hierarchy = Hierarchy::new(sparse, matrix, degree, &mut |fine| {
            let found = match coarsening {
                _ if fine.level + 1 == MOST_LEVELS => None,
                Coarsening::Aggregation => fine.aggregate(&mut candidates, strength)?,
                Coarsening::Classical => {
                    fine.split(strength.unwrap_or(classical::USUAL_STRENGTH))?
                }
            };
            let (grid, coarse) = found.unzip();
            grids.extend(grid);
            Ok(coarse)
        })?;
        Ok(Self { origin, degree, grids: Grids::Host(grids), hierarchy })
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

    fn run(&self, sparse: &Sparse, pairs: &mut [Pair<'_, T>]) -> Result<()> {
        let Hierarchy { cycle, scratch, .. } = &self.hierarchy;
        scratch.lend_times(sparse.stream(), pairs.len(), |scratch| {
            cycle.run(sparse, 0, pairs, Guess::Zero, scratch)
        })
    }
}

impl<T: Field> Fine<'_, T> {
    fn shrinks_to(self, coarse: usize) -> bool {
        (1..self.inverse.len()).contains(&coarse)
    }

    fn aggregate(
        self,
        candidates: &mut Candidates<T>,
        given: Option<f64>,
    ) -> Result<Option<(Grid<T>, Coarse<T>)>> {
        if self.level == 0 {
            candidates.relax(self.matrix, self.inverse);
        }
        let threshold = Threshold::new(given, self.level, candidates.single().is_some());
        let smooth =
            candidates.single().map(|vector| collected(vector.iter().copied())).transpose()?;
        let strength =
            Strength::new(self.matrix, self.inverse, smooth.as_deref(), threshold, &Whole)?;
        let tentative =
            candidates.coarsen(&aggregate::aggregates(&strength, &candidates.nodes)?)?;
        if !self.shrinks_to(tentative.shape()[1]) {
            return Ok(None);
        }
        let coarse = self.smoothed(&strength, &tentative)?;
        Ok(Some((Grid::Aggregates { tentative, smooth, threshold }, coarse)))
    }

    fn split(self, strength: f64) -> Result<Option<(Grid<T>, Coarse<T>)>> {
        let influences = Influences::new(self.matrix, self.inverse, strength)?;
        let splitting = influences.split()?;
        if !self.shrinks_to(splitting.coarse) {
            return Ok(None);
        }
        let coarse = self.galerkin(influences.interpolation(&splitting)?, [MOST_ENTRIES; 2])?;
        Ok(Some((Grid::Points { splitting, strength }, coarse)))
    }

    fn coarsen_again(self, grid: &Grid<T>) -> Result<Coarse<T>> {
        let Self { matrix, inverse, .. } = self;
        match grid {
            Grid::Aggregates { tentative, smooth, threshold } => self.smoothed(
                &Strength::new(matrix, inverse, smooth.as_deref(), *threshold, &Whole)?,
                tentative,
            ),
            Grid::Points { splitting, strength } => {
                let influences = Influences::new(matrix, inverse, *strength)?;
                self.galerkin(influences.interpolation(splitting)?, [MOST_ENTRIES; 2])
            }
        }
    }

    fn smoothed(self, strength: &Strength<'_, T>, tentative: &HostCsr<T>) -> Result<Coarse<T>> {
        let step = |row| strength.jacobi_step(DAMPING / self.radius, row);
        let prolongator = product(self.inverse.len(), step, tentative)?;
        let vectors = tentative.nnz().div_ceil(self.inverse.len());
        match self.galerkin(prolongator, fill_limits(self.matrix.nnz(), vectors)) {
            Err(Error::TooLarge { .. }) => {
                self.galerkin(tentative.map(|value| value)?, [MOST_ENTRIES; 2])
            }
            other => other,
        }
    }

    /// The limits are on the entries of Pᴴ·A and of Pᴴ·A·P.
    fn galerkin(self, prolongator: HostCsr<T>, limits: [usize; 2]) -> Result<Coarse<T>> {
        let restrictor = prolongator.adjoint()?;
        let matrix = product::galerkin([&restrictor, self.matrix, &prolongator], limits)?;
        Ok(Coarse { matrix, transfers: [restrictor, prolongator] })
    }
}

impl<T: Field> Hierarchy<T> {
    fn new(
        sparse: &Sparse,
        finest: &HostCsr<T>,
        degree: usize,
        coarsen: &mut Coarsen<'_, T>,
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
            let smoother = Smoother::new(sparse, &matrix, &inverse, degree)?.above_coarse_level();
            let fine = Fine {
                level: levels.len(),
                matrix: &matrix,
                inverse: &inverse,
                radius: smoother.radius,
            };
            let Some(Coarse { matrix: next, transfers: [down, up] }) = coarsen(fine)? else {
                levels.push(Level { smoother, transfers: None });
                break;
            };
            matrix = Cow::Owned(next);
            let transfers = Some([sparse.upload(&down)?, sparse.upload(&up)?]);
            levels.push(Level { smoother, transfers });
        }
        Self::around(sparse, Cycle { levels, coarsest_inverse }, sizes)
    }

    fn around(sparse: &Sparse, cycle: Cycle<T>, sizes: Vec<[usize; 2]>) -> Result<Self> {
        Ok(Self { scratch: Scratch::new(sparse.stream(), cycle.scratch_len())?, cycle, sizes })
    }

    /// Call this when a refresh has replaced it.
    fn supersede(self) {
        self.cycle.levels.iter().for_each(|level| level.smoother.supersede());
        self.cycle.coarsest_inverse.iter().for_each(|inverse| inverse.slots.supersede(REFRESH));
    }
}

/// The most entries of half of a Galerkin product and of all of it, with a smoothed P.
fn fill_limits(entries: usize, vectors: usize) -> [usize; 2] {
    MOST_FILL.map(|fill| FREE_FILL + fill * vectors * entries)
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

impl<T: Field> Preconditioner<T> for Amg<T> {
    fn refresh(&mut self, sparse: &Sparse, matrix: &HostCsr<T>) -> Result<()> {
        self.origin.expect(&matrix.pattern)?;
        let hierarchy = match &self.grids {
            Grids::Host(grids) => Hierarchy::new(sparse, matrix, self.degree, &mut |fine| {
                grids.get(fine.level).map(|grid| fine.coarsen_again(grid)).transpose()
            })?,
            Grids::Gpu(grids) => {
                let matrix =
                    grids.finest.filled(sparse, sparse.stream().upload(matrix.values())?)?;
                grids.refreshed(sparse, matrix, self.degree)?
            }
        };
        std::mem::replace(&mut self.hierarchy, hierarchy).supersede();
        Ok(())
    }

    /// If a GPU did the set-up, the values stay there, and every level keeps its patterns.
    fn refresh_from(&mut self, sparse: &Sparse, matrix: &SparseMatrix<T>) -> Result<()> {
        let (true, Grids::Gpu(grids)) = (self.origin.admits(sparse, matrix)?, &self.grids) else {
            return self.refresh(sparse, &sparse.download(matrix)?);
        };
        let hierarchy = grids.refreshed(sparse, matrix.try_clone(sparse)?, self.degree)?;
        std::mem::replace(&mut self.hierarchy, hierarchy).supersede();
        Ok(())
    }
}

replayable_operator!(Amg, in batches);
