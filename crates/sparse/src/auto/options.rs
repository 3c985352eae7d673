//! What an automatic solve is told, and setting up each kind of preconditioner from that.

use std::sync::Arc;

use wavelane_hal::Field;

use super::assembled::{Assembled, Shared};
use super::ladder::{Effort, Rung};
use super::{Hierarchy, PreconditionerKind as Kind};
use crate::memory::usual_limit;
use crate::preconditioner::Limits;
use crate::solver::{USUAL_ORDER, USUAL_RESTART, USUAL_SHADOW_SPACE};
use crate::{
    Amg, AmgOptions, BlockJacobi, Chebyshev, Coarsening, Fsai, Ic0, Ilu0, IluP, Ilut, IlutOptions,
    Jacobi, Method, Result, SaddlePoint, Sparse, Stopping, SymmetricGaussSeidel,
};

const JACOBI_BLOCK: usize = 4;
/// A complete factorisation is cheap if it takes so many operations for each entry of the matrix.
const CHEAP_OPERATIONS: f64 = 5e4;
/// How much further ILUT goes at full effort: in its drop tolerance, and in its fill.
const TIGHTER: (f64, usize) = (1e-3, 3);

/// What an [`AutoSolver`](crate::AutoSolver) should know. Start from the default, and set fields.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct AutoOptions<T> {
    /// The method, unless it is to be chosen.
    pub method: Option<Method>,
    /// The preconditioner, unless it is to be chosen. If it cannot be set up, that is an error.
    pub preconditioner: Option<Kind>,
    /// Its iteration limit is for all attempts together.
    pub stopping: Stopping,
    /// The iterations between the restarts of GMRES; 30.
    pub restart: usize,
    /// The s of IDR(s); 4.
    pub shadow_space: usize,
    /// The l of BiCGStab(l); 2.
    pub order: usize,
    /// The most bytes for a factorisation; half of the host's memory.
    pub memory_limit: usize,
    /// As in [`Solver::null_space`](crate::Solver::null_space).
    pub null_space: Vec<Vec<T>>,
    /// As in [`AmgOptions::near_null_space`].
    pub near_null_space: Vec<Vec<T>>,
    /// The side of block Jacobi's blocks, or else 4. Multigrid's unknowns to a node, or else 1.
    pub block_size: Option<usize>,
    /// The degree of the Chebyshev preconditioner, or of multigrid's smoother; 3.
    pub degree: usize,
    /// As in [`AmgOptions::strength`].
    pub strength: Option<f64>,
    /// The p of ILU(p); 1.
    pub fill_level: u8,
    /// How much ILUT keeps.
    pub ilut: IlutOptions,
    /// Whether, across ranks, a coarse correction goes around the preconditioners that suit
    /// definite matrices; true.
    pub has_coarse_correction: bool,
}

impl<T> Default for AutoOptions<T> {
    fn default() -> Self {
        Self {
            method: None,
            preconditioner: None,
            stopping: Stopping::new(),
            restart: USUAL_RESTART,
            shadow_space: USUAL_SHADOW_SPACE,
            order: USUAL_ORDER,
            memory_limit: usual_limit(),
            null_space: Vec::new(),
            near_null_space: Vec::new(),
            block_size: None,
            degree: 3,
            strength: None,
            fill_level: 1,
            ilut: IlutOptions::new(),
            has_coarse_correction: true,
        }
    }
}

/// A preconditioner that has been set up.
#[derive(Clone)]
pub(super) struct Prepared<T> {
    pub operator: Option<Shared<T>>,
    pub hierarchy: Option<Hierarchy>,
    pub is_nearly_singular: bool,
}

impl<T> AutoOptions<T> {
    /// The rows that belong together, and so on one rank.
    pub fn rows_together(&self) -> usize {
        let is_blocked = self.preconditioner == Some(Kind::BlockJacobi);
        self.block_size.unwrap_or(if is_blocked { JACOBI_BLOCK } else { 1 })
    }
}

impl<T: Field> AutoOptions<T> {
    pub(super) fn amg_for(&self, kind: Kind) -> AmgOptions<T> {
        let coarsening = if kind == Kind::ClassicalAmg {
            Coarsening::Classical
        } else {
            Coarsening::Aggregation
        };
        let options = AmgOptions::new().block_size(self.rows_together()).degree(self.degree);
        let options =
            options.near_null_space(self.near_null_space.iter().cloned()).coarsening(coarsening);
        self.strength.into_iter().fold(options, AmgOptions::strength)
    }

    /// Of this process's rows, but for a complete factorisation.
    pub(super) fn prepare(
        &self,
        sparse: &Sparse,
        matrix: &dyn Assembled<T>,
        rung: Rung,
    ) -> Result<Prepared<T>> {
        let (a, mut hierarchy) = (matrix.block(), None);
        let operator: Shared<T> = match rung.kind {
            Kind::None => {
                return Ok(Prepared { operator: None, hierarchy, is_nearly_singular: false });
            }
            Kind::Jacobi => Arc::new(Jacobi::new(sparse, a)?),
            Kind::BlockJacobi => Arc::new(BlockJacobi::new(sparse, a, self.rows_together())?),
            Kind::Sgs => Arc::new(SymmetricGaussSeidel::new(sparse, a)?),
            Kind::Chebyshev => Arc::new(Chebyshev::new(sparse, a, self.degree)?),
            Kind::Ilu0 => Arc::new(Ilu0::new(sparse, a)?),
            Kind::IluP => {
                Arc::new(IluP::with_memory_limit(sparse, a, self.fill_level, self.memory_limit)?)
            }
            Kind::Ilut => {
                let (share, times) = if rung.effort == Effort::Full { TIGHTER } else { (1.0, 1) };
                let options = self.ilut.drop_tolerance(share * self.ilut.drop_tolerance);
                let options = options
                    .fill(options.fill.saturating_mul(times))
                    .memory_limit(self.memory_limit);
                Arc::new(Ilut::with_options(sparse, a, options)?)
            }
            Kind::Ic0 => Arc::new(Ic0::new(sparse, a)?),
            Kind::Fsai => Arc::new(Fsai::new(sparse, a)?),
            Kind::Amg | Kind::ClassicalAmg => {
                let amg = Amg::with_options(sparse, a, self.amg_for(rung.kind))?;
                hierarchy = Some(Hierarchy {
                    levels: amg.level_sizes().len(),
                    complexity: amg.operator_complexity(),
                });
                Arc::new(amg)
            }
            Kind::SaddlePoint => {
                Arc::new(SaddlePoint::with_options(sparse, a, self.amg_for(rung.kind))?)
            }
            Kind::Direct => {
                let each =
                    if rung.effort == Effort::Cheap { CHEAP_OPERATIONS } else { f64::INFINITY };
                let operations = each * matrix.entries().max(1) as f64;
                return matrix.factorise(Limits { bytes: self.memory_limit, operations });
            }
        };
        Ok(Prepared { operator: Some(operator), hierarchy, is_nearly_singular: false })
    }
}
