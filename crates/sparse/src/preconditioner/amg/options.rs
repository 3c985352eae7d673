use wavelane_hal::Field;

use crate::Result;
use crate::error::{expect_size, invalid};
use crate::preconditioner::chebyshev::check_degree;
use crate::scalar::Scalar;

const MOST_CANDIDATES: usize = 64;

/// How multigrid finds its coarse levels.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Coarsening {
    /// Smoothed aggregation, which also suits systems of equations such as elasticity.
    Aggregation,
    /// Ruge and Stüben's, by PMIS and extended+i interpolation. It takes more memory and fewer
    /// iterations, and suits scalar diffusion, above all with jumps in its coefficient.
    Classical,
}

/// What [`Amg`](crate::Amg) should know about the problem.
#[derive(Debug, Clone)]
pub struct AmgOptions<T> {
    pub(super) block: usize,
    pub(super) near_null_space: Vec<Vec<T>>,
    pub(super) strength: Option<f64>,
    pub(super) coarsening: Coarsening,
    pub(super) degree: usize,
}

impl<T> Default for AmgOptions<T> {
    fn default() -> Self {
        Self {
            block: 1,
            near_null_space: Vec::new(),
            strength: None,
            coarsening: Coarsening::Aggregation,
            degree: 3,
        }
    }
}

impl<T: Field> AmgOptions<T> {
    /// One unknown to a node, a constant near-null space, and smoothing of degree 3.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how many neighbouring unknowns belong to each node, and are aggregated together.
    pub fn block_size(self, block: usize) -> Self {
        Self { block, ..self }
    }

    /// Sets up to 64 vectors that the matrix maps nearly to zero, such as the rigid motions in
    /// elasticity. The default is one constant for each unknown of a node.
    pub fn near_null_space(self, vectors: impl IntoIterator<Item = Vec<T>>) -> Self {
        Self { near_null_space: vectors.into_iter().collect(), ..self }
    }

    /// Sets how the coarse levels are found. The default is aggregation.
    pub fn coarsening(self, coarsening: Coarsening) -> Self {
        Self { coarsening, ..self }
    }

    /// Aggregates only along entries above this share of √|aᵢᵢ · aⱼⱼ|, which halves on each level.
    /// By default a scalar problem's entries are compared with the largest in their rows instead,
    /// which follows any anisotropy.
    ///
    /// For classical coarsening it is the share of a row's largest entry, by default 0.3.
    pub fn strength(self, strength: f64) -> Self {
        Self { strength: Some(strength), ..self }
    }

    /// Sets the degree of the Chebyshev smoother.
    pub fn degree(self, degree: usize) -> Self {
        Self { degree, ..self }
    }

    pub(crate) fn check(&self, size: usize) -> Result<()> {
        let &Self { block, strength, .. } = self;
        if !(1..=MOST_CANDIDATES).contains(&block) || !size.is_multiple_of(block) {
            let reason = format!("{block} is not a divisor of {size} from 1 to {MOST_CANDIDATES}");
            return Err(invalid("block size", reason));
        }
        if self.coarsening == Coarsening::Classical
            && (block > 1 || !self.near_null_space.is_empty())
        {
            return Err(invalid(
                "coarsening",
                "classical multigrid takes no block size and no near-null space",
            ));
        }
        if let Some(strength) = strength.filter(|strength| !(0.0..=1.0).contains(strength)) {
            return Err(invalid("strength", format!("{strength} is not 0 to 1")));
        }
        for (index, vector) in self.near_null_space.iter().enumerate() {
            expect_size("the length of a near-null-space vector", vector.len(), size)?;
            if index == MOST_CANDIDATES || !vector.iter().all(|value| value.has_finite_parts()) {
                let reason = format!("vector {index} is not finite, or one too many");
                return Err(invalid("near-null space", reason));
            }
        }
        check_degree(self.degree)
    }
}
