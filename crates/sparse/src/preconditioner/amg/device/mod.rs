//! Setting multigrid up on a GPU. A set-up finds each level's patterns, and then its values. A
//! refresh finds only the values.

pub(crate) mod aggregate;
pub(crate) mod classical;
pub(crate) mod coarsen;

use std::sync::Arc;

use wavelane_hal::{Buffer, Field};

use super::cycle::{Cycle, Level};
use super::strength::longest_ordinary_row;
use super::{AmgOptions, COARSEST, Coarsening, Hierarchy, MOST_LEVELS, dense_inverse, fill_limits};
use crate::device::product::Factors;
use crate::device::{DeviceCsr, DevicePattern, Transposed};
use crate::host::MOST_ENTRIES;
use crate::matrix::Skeleton;
use crate::preconditioner::chebyshev::Smoother;
use crate::preconditioner::spectrum::device::{lenient_inverse_diagonal, radius};
use crate::{Error, Result, Sparse, SparseMatrix};
use classical::Splitting;
use coarsen::{Aggregation, Candidates};

/// All that a refresh keeps.
#[derive(Debug)]
pub(super) struct Grids<T> {
    pub finest: Skeleton,
    grids: Vec<Arc<Grid<T>>>,
}

/// How a level hands on to the next.
#[derive(Debug)]
struct Grid<T> {
    interpolation: Interpolation<T>,
    galerkin: Galerkin,
}

#[derive(Debug)]
enum Interpolation<T> {
    Smoothed(Aggregation<T>),
    /// The tentative prolongator's values, where smoothing it would fill too much in.
    Unsmoothed(Buffer<T>),
    Classical(Splitting),
}

/// The patterns of P, Pᴴ, A·P and Pᴴ·A·P.
#[derive(Debug)]
struct Galerkin {
    prolongator: Skeleton,
    restrictor: Skeleton,
    /// The prolongator's entry for each of the restrictor's.
    sources: Buffer<u32>,
    half: DevicePattern,
    coarse: Skeleton,
}

/// A level that is about to be coarsened.
#[derive(Clone, Copy)]
struct Fine<'a, T> {
    sparse: &'a Sparse,
    level: usize,
    matrix: &'a SparseMatrix<T>,
    csr: DeviceCsr<'a, T>,
    inverse: &'a Buffer<T>,
    radius: f64,
}

type FindGrid<'a, T> = dyn FnMut(Fine<'_, T>) -> Result<Option<Arc<Grid<T>>>> + 'a;

impl<T: Field> AmgOptions<T> {
    /// A GPU gives every aggregate an unknown for each vector, however small it is. With more
    /// vectors than this, a level might then be larger than the last.
    pub(super) fn suits_gpu(&self) -> bool {
        self.near_null_space.len() <= 2 * self.block
    }
}

impl<T: Field> Grids<T> {
    /// The options must have been checked for this matrix.
    pub fn new(
        sparse: &Sparse,
        matrix: SparseMatrix<T>,
        options: AmgOptions<T>,
    ) -> Result<(Self, Hierarchy<T>)> {
        let AmgOptions { block, near_null_space, strength, coarsening, degree } = options;
        let mut this = Self { finest: matrix.skeleton.clone(), grids: Vec::new() };
        let new = || Candidates::new(sparse, matrix.shape()[0], block, &near_null_space);
        let mut candidates = (coarsening == Coarsening::Aggregation).then(new).transpose()?;
        let hierarchy = hierarchy(sparse, matrix, degree, &mut |fine| {
            let grid = match &mut candidates {
                _ if fine.level + 1 == MOST_LEVELS => None,
                Some(candidates) => fine.aggregated(candidates, strength)?,
                None => fine.classical(strength.unwrap_or(super::classical::USUAL_STRENGTH))?,
            };
            let grid = grid.map(Arc::new);
            this.grids.extend(grid.clone());
            Ok(grid)
        })?;
        Ok((this, hierarchy))
    }

    /// The matrix must have the pattern that these were found for.
    pub fn refreshed(
        &self,
        sparse: &Sparse,
        matrix: SparseMatrix<T>,
        degree: usize,
    ) -> Result<Hierarchy<T>> {
        // Kernels rely on the sizes, which a fingerprint alone does not prove.
        let sizes = |csr: &DevicePattern| [csr.rows(), csr.width, csr.entries()];
        if sizes(matrix.skeleton.csr()) != sizes(self.finest.csr()) {
            return Err(Error::PatternChanged);
        }
        hierarchy(sparse, matrix, degree, &mut |fine| Ok(self.grids.get(fine.level).cloned()))
    }
}

fn hierarchy<T: Field>(
    sparse: &Sparse,
    mut matrix: SparseMatrix<T>,
    degree: usize,
    find_grid: &mut FindGrid<'_, T>,
) -> Result<Hierarchy<T>> {
    let (mut cycle, mut sizes) = (Cycle { levels: Vec::new(), coarsest_inverse: None }, Vec::new());
    loop {
        let (level, size) = (cycle.levels.len(), matrix.shape()[0]);
        sizes.push([size, matrix.nnz()]);
        if size <= COARSEST {
            cycle.coarsest_inverse = Some(dense_inverse(sparse, &sparse.download(&matrix)?)?);
            break;
        }
        // A coarse unknown without energy belongs to a null space, and is left alone.
        let (inverse, singular) = lenient_inverse_diagonal(sparse, &matrix)?;
        singular.filter(|_| level == 0).map_or(Ok(()), Err)?;
        let (radius, next) = matrix.as_csr(sparse, |csr| {
            let radius = radius(sparse, &matrix, csr, &inverse)?;
            let fine = Fine { sparse, level, matrix: &matrix, csr, inverse: &inverse, radius };
            Ok((radius, find_grid(fine)?.map(|grid| fine.coarsen(&grid)).transpose()?))
        })?;
        let smoother = Smoother::on_device(matrix, inverse, radius, degree).above_coarse_level();
        let (transfers, next) = next.unzip();
        cycle.levels.push(Level { smoother, transfers });
        let Some(next) = next else { break };
        matrix = next;
    }
    Hierarchy::around(sparse, cycle, sizes)
}

impl<T: Field> Fine<'_, T> {
    fn rows(self) -> usize {
        self.inverse.len()
    }

    fn longest_ordinary_row(self) -> u32 {
        longest_ordinary_row(self.rows(), self.matrix.nnz()).min(MOST_ENTRIES) as u32
    }

    fn aggregated(
        self,
        candidates: &mut Candidates<T>,
        given: Option<f64>,
    ) -> Result<Option<Grid<T>>> {
        let Some(aggregation) = self.aggregate(candidates, given)? else { return Ok(None) };
        let Aggregation { links, tentative, .. } = &aggregation;
        let factors = Factors { a: self.csr.pattern, links: Some(links), b: tentative };
        let limits = fill_limits(self.matrix.nnz(), tentative.longest_row);
        let smoothed = factors.product(self.sparse, MOST_ENTRIES);
        match smoothed.and_then(|prolongator| self.galerkin(prolongator, limits)) {
            Err(Error::TooLarge { .. }) => {
                let Aggregation { tentative, basis, .. } = aggregation;
                let galerkin = self.galerkin(tentative, [MOST_ENTRIES; 2])?;
                Ok(Some(Grid { interpolation: Interpolation::Unsmoothed(basis), galerkin }))
            }
            galerkin => Ok(Some(Grid {
                interpolation: Interpolation::Smoothed(aggregation),
                galerkin: galerkin?,
            })),
        }
    }

    fn classical(self, strength: f64) -> Result<Option<Grid<T>>> {
        let Some((splitting, prolongator)) = self.split(strength)? else { return Ok(None) };
        let galerkin = self.galerkin(prolongator, [MOST_ENTRIES; 2])?;
        Ok(Some(Grid { interpolation: Interpolation::Classical(splitting), galerkin }))
    }

    /// The limits are on the entries of A·P and of Pᴴ·A·P.
    fn galerkin(self, prolongator: DevicePattern, limits: [usize; 2]) -> Result<Galerkin> {
        let product = |a, b, limit| Factors { a, links: None, b }.product(self.sparse, limit);
        let half = product(self.csr.pattern, &prolongator, limits[0])?;
        let Transposed { pattern: restrictor, sources } = prolongator.transposed(self.sparse)?;
        let coarse = product(&restrictor, &half, limits[1])?;
        let skeleton = |pattern| Skeleton::choose::<T>(self.sparse, pattern);
        Ok(Galerkin {
            prolongator: skeleton(prolongator)?,
            restrictor: skeleton(restrictor)?,
            coarse: skeleton(coarse)?,
            sources,
            half,
        })
    }

    /// The ways to the next level and back, and its matrix.
    fn coarsen(self, grid: &Grid<T>) -> Result<([SparseMatrix<T>; 2], SparseMatrix<T>)> {
        let (sparse, Galerkin { prolongator, restrictor, sources, half, coarse }) =
            (self.sparse, &grid.galerkin);
        let up = match &grid.interpolation {
            Interpolation::Smoothed(aggregation) => {
                self.smoothed(aggregation, prolongator.csr())?
            }
            Interpolation::Unsmoothed(basis) => sparse.copy_of(basis.as_slice())?,
            Interpolation::Classical(splitting) => {
                self.interpolated(splitting, prolongator.csr())?
            }
        };
        let p = prolongator.csr().with(&up);
        // SAFETY: the sources came from the prolongator's pattern.
        let down = unsafe { p.transposed(sparse, sources, true) }?;
        let image = self.csr.product(sparse, p, half)?;
        let values =
            restrictor.csr().with(&down).product(sparse, half.with(&image), coarse.csr())?;
        let transfers = [restrictor.filled(sparse, down)?, prolongator.filled(sparse, up)?];
        Ok((transfers, coarse.filled(sparse, values)?))
    }
}
