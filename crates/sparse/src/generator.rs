//! Model problems.

use std::str::FromStr;

use wavelane_hal::Field;

use crate::host::{Triplet, assemble, check_size};
use crate::memory::{check_room, filled};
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
    /// The matrix.
    pub fn generate<T: Field>(self) -> Result<HostCsr<T>> {
        match self {
            Self::Poisson2d(n) => {
                Stencil { grid: [1, n, n], reach: 1, centre: 4.0, block: 1 }.build()
            }
            Self::Poisson3d(n) => Stencil { grid: [n; 3], reach: 1, centre: 6.0, block: 1 }.build(),
            Self::Stencil27(n) => {
                Stencil { grid: [n; 3], reach: 3, centre: 26.0, block: 1 }.build()
            }
            Self::Block27(n) => Stencil { grid: [n; 3], reach: 3, centre: 26.0, block: 3 }.build(),
            Self::Rmat(scale) => rmat(scale),
        }
    }
}

struct Stencil {
    grid: [u32; 3],
    /// A neighbour is one step away along at most this many axes.
    reach: usize,
    centre: f64,
    block: usize,
}

impl Stencil {
    fn build<T: Field>(&self) -> Result<HostCsr<T>> {
        let steps = (0..27).map(|i| [i / 9 - 1, i / 3 % 3 - 1, i % 3 - 1]);
        let steps: Vec<[i64; 3]> =
            steps.filter(|step| step.iter().filter(|&&by| by != 0).count() <= self.reach).collect();
        let pairs = |step: &[i64; 3]| -> u128 {
            (0..3)
                .map(|axis| {
                    u128::from(self.grid[axis]).saturating_sub(step[axis].unsigned_abs().into())
                })
                .product()
        };
        let block = self.block;
        let (rows, entries) = (
            pairs(&[0; 3]) * block as u128,
            steps.iter().map(pairs).sum::<u128>() * (block * block) as u128,
        );
        check_size([rows; 2], entries)?;
        check_room::<(u32, T)>(entries as usize)?;

        let grid @ [_, height, width] = self.grid.map(i64::from);
        HostCsr::from_rows([rows as usize; 2], &|rows, part| {
            rows.into_iter().try_for_each(|row| {
                let point = (row / block) as i64;
                let at = [point / width / height, point / width % height, point % width];
                let is_inside = |step: &&[i64; 3]| {
                    (0..3).all(|axis| (0..grid[axis]).contains(&(at[axis] + step[axis])))
                };
                for &step @ [z, y, x] in steps.iter().filter(is_inside) {
                    let neighbour = (point + (z * height + y) * width + x) as usize;
                    let value = if step == [0; 3] { self.centre } else { -1.0 };
                    for within in 0..block {
                        let coupled = if within == row % block { value } else { value / 4.0 };
                        part.push(neighbour * block + within, T::from_f64(coupled))?;
                    }
                }
                part.end_row()
            })
        })
    }
}

fn rmat<T: Field>(scale: u32) -> Result<HostCsr<T>> {
    const EDGES_PER_VERTEX: u128 = 16;
    const EDGES_PER_SEED: usize = 1 << 16;
    let vertices = 1u128 << scale.min(100);
    check_size([vertices; 2], vertices * EDGES_PER_VERTEX)?;
    let edges = (vertices * EDGES_PER_VERTEX) as usize;
    check_room::<Triplet<T>>(2 * edges)?;
    let pieces = parallel::try_map(edges.div_ceil(EDGES_PER_SEED), &|seed| {
        let mut rng = fastrand::Rng::with_seed(seed as u64);
        let mut piece = filled(edges.min(EDGES_PER_SEED), (0, 0, T::ONE))?;
        for (row, column, _) in &mut piece {
            for _ in 0..scale {
                let draw = rng.f32();
                let quadrant =
                    u32::from(draw >= 0.57) + u32::from(draw >= 0.76) + u32::from(draw >= 0.95);
                (*row, *column) = (*row << 1 | quadrant >> 1, *column << 1 | quadrant & 1);
            }
        }
        Ok(piece)
    })?;
    assemble([vertices as usize; 2], pieces, None)
}
