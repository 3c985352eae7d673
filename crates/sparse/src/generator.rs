//! Model problems.

use std::str::FromStr;

use wavelane_hal::Field;

#[cfg(feature = "mpi")]
use crate::distributed::{HostShare, Partition};
use crate::host::{Triplet, assemble, check_size};
use crate::memory::{check_room, collected};
use crate::{Error, HostCsr, Result, parallel};

/// A model matrix. Parses from names such as `poisson3d:64`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Generator {
    /// The 5-point Laplacian (4, −1) on N² points.
    Poisson2d(u32),
    /// The 7-point Laplacian (6, −1) on N³ points.
    Poisson3d(u32),
    /// The 27-point stencil (26, −1) on N³ points.
    Stencil27(u32),
    /// That stencil, with each value times a 3 × 3 block of ones on the diagonal and ¼ off it.
    Block27(u32),
    /// A seeded R-MAT graph (0.57, 0.19, 0.19, 0.05) of 2^S vertices with 16 edges each, in which
    /// duplicates are summed.
    Rmat(u32),
}

impl FromStr for Generator {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |reason| Error::Invalid { field: "generator", reason };
        let (name, size) = text.split_once(':').unwrap_or((text, ""));
        let generator = match name {
            "poisson2d" => Self::Poisson2d,
            "poisson3d" => Self::Poisson3d,
            "stencil27" => Self::Stencil27,
            "block27" => Self::Block27,
            "rmat" => Self::Rmat,
            _ => {
                return Err(invalid(format!(
                    "'{name}' is not poisson2d, poisson3d, stencil27, block27 or rmat"
                )));
            }
        };
        size.parse()
            .map(generator)
            .map_err(|_| invalid(format!("'{text}' needs a whole number, as in {name}:16")))
    }
}

impl Generator {
    /// The number of rows, and of columns.
    pub fn side(self) -> Result<u64> {
        let (count, limit) = (self.model().side(), i64::MAX as usize);
        if count > limit as u128 {
            return Err(Error::TooLarge { what: "rows", count, limit });
        }
        Ok(count as u64)
    }

    /// The matrix.
    pub fn generate<T: Field>(self) -> Result<HostCsr<T>> {
        let (model, side) = (self.model(), self.model().side());
        check_size([side; 2], model.entries())?;
        let shape = [side as usize; 2];
        match &model {
            Model::Stencil(stencil) => {
                check_room::<(u32, T)>(model.entries() as usize)?;
                HostCsr::from_rows(shape, &|mut rows, part| {
                    let narrow = |(column, value)| (column as usize, value);
                    rows.try_for_each(|row| part.push_row(stencil.row(row as u64).map(narrow)))
                })
            }
            Model::Rmat(rmat) => {
                check_room::<Triplet<T>>(2 * model.entries() as usize)?;
                let pieces = parallel::try_map(rmat.seeds() as usize, &|seed| {
                    collected(rmat.edges(seed as u64).map(|[i, j]| (i as u32, j as u32, T::ONE)))
                })?;
                assemble(shape, pieces, None)
            }
        }
    }

    /// This rank's rows of the matrix. For R-MAT, each rank draws all edges and keeps its own.
    /// Collective.
    #[cfg(feature = "mpi")]
    pub fn generate_share<T: Field>(self, rows: &Partition) -> Result<HostShare<T>> {
        rows.ranks().together(|| {
            let (model, own) = (self.model(), rows.own());
            rows.expect_rows(self.side()?)?;
            let entries = model.entries().div_ceil(model.side().max(1)) * rows.own_len() as u128;
            check_size([rows.own_len() as u128; 2], entries)?;
            check_room::<(u32, T)>(entries as usize)?;
            match model {
                Model::Stencil(stencil) => {
                    HostShare::from_rows(rows, rows, &|mut positions, part| {
                        positions
                            .try_for_each(|at| part.push_row(stencil.row(own.start + at as u64)))
                    })
                }
                Model::Rmat(rmat) => {
                    let edges = (0..rmat.seeds()).flat_map(|seed| rmat.edges(seed));
                    let own = edges.filter(|[row, _]| own.contains(row));
                    HostShare::from_triplets(rows, own.map(|[row, column]| (row, column, T::ONE)))
                }
            }
        })
    }

    fn model(self) -> Model {
        let stencil = |grid: [u32; 3], reach: usize, centre, block| {
            let steps = (0..27).map(|i| [i / 9 - 1, i / 3 % 3 - 1, i % 3 - 1]);
            // A neighbour is one step away along at most `reach` axes.
            let steps = steps.filter(|step| step.iter().filter(|&&by| by != 0).count() <= reach);
            Model::Stencil(Stencil { grid, steps: steps.collect(), centre, block })
        };
        match self {
            Self::Poisson2d(n) => stencil([1, n, n], 1, 4.0, 1),
            Self::Poisson3d(n) => stencil([n; 3], 1, 6.0, 1),
            Self::Stencil27(n) => stencil([n; 3], 3, 26.0, 1),
            Self::Block27(n) => stencil([n; 3], 3, 26.0, 3),
            Self::Rmat(scale) => Model::Rmat(Rmat { scale: scale.min(100) }),
        }
    }
}

enum Model {
    Stencil(Stencil),
    Rmat(Rmat),
}

impl Model {
    fn side(&self) -> u128 {
        match self {
            Self::Stencil(stencil) => stencil.pairs(&[0; 3]) * u128::from(stencil.block),
            Self::Rmat(rmat) => 1 << rmat.scale,
        }
    }

    /// Before duplicates are summed.
    fn entries(&self) -> u128 {
        match self {
            Self::Stencil(stencil @ Stencil { steps, block, .. }) => {
                steps.iter().map(|step| stencil.pairs(step) * u128::from(block * block)).sum()
            }
            Self::Rmat(rmat) => rmat.edge_count(),
        }
    }
}

struct Stencil {
    grid: [u32; 3],
    /// From a point to itself and to each neighbour.
    steps: Vec<[i64; 3]>,
    centre: f64,
    block: u64,
}

impl Stencil {
    /// How many points can take a step without leaving the grid.
    fn pairs(&self, step: &[i64; 3]) -> u128 {
        let along = |(side, by): (u32, &i64)| side.saturating_sub(by.unsigned_abs() as u32);
        self.grid.into_iter().zip(step).map(along).map(u128::from).product()
    }

    #[inline]
    fn row<T: Field>(&self, row: u64) -> impl Iterator<Item = (u64, T)> {
        let (grid @ [_, height, width], block) = (self.grid.map(i64::from), self.block);
        let (point, own) = ((row / block) as i64, row % block);
        let at = [point / width / height, point / width % height, point % width];
        let is_inside = move |step: &&[i64; 3]| {
            (0..3).all(|axis| (0..grid[axis]).contains(&(at[axis] + step[axis])))
        };
        self.steps.iter().filter(is_inside).flat_map(move |&step @ [z, y, x]| {
            let neighbour = (point + (z * height + y) * width + x) as u64;
            let value = if step == [0; 3] { self.centre } else { -1.0 };
            (0..block).map(move |within| {
                let coupled = if within == own { value } else { value / 4.0 };
                (neighbour * block + within, T::from_f64(coupled))
            })
        })
    }
}

struct Rmat {
    scale: u32,
}

impl Rmat {
    const EDGES_PER_VERTEX: u128 = 16;
    const EDGES_PER_SEED: u128 = 1 << 16;

    fn edge_count(&self) -> u128 {
        Self::EDGES_PER_VERTEX << self.scale
    }

    fn seeds(&self) -> u64 {
        self.edge_count().div_ceil(Self::EDGES_PER_SEED) as u64
    }

    fn edges(&self, seed: u64) -> impl ExactSizeIterator<Item = [u64; 2]> {
        let mut rng = fastrand::Rng::with_seed(seed);
        (0..self.edge_count().min(Self::EDGES_PER_SEED) as usize).map(move |_| {
            (0..self.scale).fold([0; 2], |[row, column], _| {
                let draw = rng.f32();
                let quadrant =
                    u64::from(draw >= 0.57) + u64::from(draw >= 0.76) + u64::from(draw >= 0.95);
                [row << 1 | quadrant >> 1, column << 1 | quadrant & 1]
            })
        })
    }
}
