//! The flags that say how to solve.

use std::fmt;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use wavelane_sparse::{
    Amg, AmgOptions, BlockJacobi, Chebyshev, Field, HostCsr, Ic0, Ilu0, Jacobi, Method, Sparse,
    Stopping, SymmetricGaussSeidel,
};

use crate::commands::rows::{AnyOperator, Rows};

const RTOL: f64 = 1e-8;
const MAX_ITER: usize = 10_000;
const RESTART: usize = 30;
const JACOBI_BLOCK: usize = 4;
const DEGREE: usize = 3;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum PreconditionerKind {
    None,
    Jacobi,
    BlockJacobi,
    /// Multicolour symmetric Gauss-Seidel
    Sgs,
    Chebyshev,
    Ilu0,
    Ic0,
    /// Smoothed-aggregation multigrid
    Amg,
}

#[derive(clap::Args)]
pub struct SolverChoice {
    /// cg, srcg, fcg, minres, bicgstab, gmres, gmres-left, fgmres or refinement
    #[arg(long = "solver", value_name = "SOLVER", default_value = "cg")]
    pub method: Method,
    /// The preconditioner
    #[arg(long, default_value = "none")]
    precond: PreconditionerKind,
    /// Runs the solver and preconditioner in single precision, inside a refinement in double
    #[arg(long)]
    pub mixed: bool,
    /// The tolerance on the true residual, relative to b
    #[arg(long, default_value = "1e-8")]
    pub rtol: f64,
    /// The absolute tolerance on it
    #[arg(long, default_value_t = 0.0)]
    pub atol: f64,
    /// The iteration limit
    #[arg(long, default_value_t = MAX_ITER)]
    pub max_iter: usize,
    /// The iterations between the restarts of GMRES
    #[arg(long, default_value_t = RESTART)]
    pub restart: usize,
    /// The side of block-jacobi's blocks [default: 4], or amg's unknowns to a node [default: 1]
    #[arg(long)]
    block_size: Option<usize>,
    /// The degree of chebyshev, or of amg's smoother
    #[arg(long, default_value_t = DEGREE)]
    degree: usize,
    /// Under mpiexec, leaves out the coarse correction around sgs, chebyshev, ilu0, ic0 and amg
    #[arg(long)]
    no_coarse: bool,
}

impl SolverChoice {
    pub fn cg(precond: PreconditionerKind) -> Self {
        Self {
            method: Method::Cg,
            precond,
            mixed: false,
            rtol: RTOL,
            atol: 0.0,
            max_iter: MAX_ITER,
            restart: RESTART,
            block_size: None,
            degree: DEGREE,
            no_coarse: false,
        }
    }

    pub fn stopping(&self) -> Stopping {
        Stopping::new().relative(self.rtol).absolute(self.atol).max_iterations(self.max_iter)
    }

    pub fn is_preconditioned(&self) -> bool {
        self.precond != PreconditionerKind::None
    }

    /// The rows that belong together, and so on one rank.
    pub fn block_size(&self) -> usize {
        let is_blocked = self.precond == PreconditionerKind::BlockJacobi;
        self.block_size.unwrap_or(if is_blocked { JACOBI_BLOCK } else { 1 })
    }

    pub fn preconditioner<R: Rows>(
        &self,
        sparse: &Sparse,
        (host, a): (&R, &R::OnDevice),
        near_null_space: Vec<Vec<R::Value>>,
    ) -> Result<Option<AnyOperator<R::Value>>> {
        use PreconditionerKind as Kind;
        ensure!(
            near_null_space.is_empty() || self.precond == Kind::Amg,
            "--near-null needs --precond amg"
        );
        let options = AmgOptions::new().block_size(self.block_size()).degree(self.degree);
        let options = options.near_null_space(near_null_space);
        let local = match (self.of_block(sparse, host.block(), &options), host.own().start) {
            (local, 0) => local?,
            (local, first) => local.with_context(|| format!("counting rows from {first}"))?,
        };
        // Splitting the rows between ranks takes nothing from these two.
        if self.no_coarse || matches!(self.precond, Kind::Jacobi | Kind::BlockJacobi) {
            return Ok(local);
        }
        local.map(|local| host.corrected(sparse, a, local, options)).transpose()
    }

    fn of_block<T: Field>(
        &self,
        sparse: &Sparse,
        a: &HostCsr<T>,
        options: &AmgOptions<T>,
    ) -> Result<Option<AnyOperator<T>>> {
        use PreconditionerKind as Kind;
        Ok(Some(match self.precond {
            Kind::None => return Ok(None),
            Kind::Jacobi => Box::new(Jacobi::new(sparse, a)?),
            Kind::BlockJacobi => Box::new(BlockJacobi::new(sparse, a, self.block_size())?),
            Kind::Sgs => Box::new(SymmetricGaussSeidel::new(sparse, a)?),
            Kind::Chebyshev => Box::new(Chebyshev::new(sparse, a, self.degree)?),
            Kind::Ilu0 => Box::new(Ilu0::new(sparse, a)?),
            Kind::Ic0 => Box::new(Ic0::new(sparse, a)?),
            Kind::Amg => Box::new(Amg::with_options(sparse, a, options.clone())?),
        }))
    }
}

impl fmt::Display for SolverChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.mixed { "mixed-precision " } else { "" }, self.method)?;
        match self.precond.to_possible_value().filter(|_| self.is_preconditioned()) {
            Some(preconditioner) => write!(f, " with {}", preconditioner.get_name()),
            None => Ok(()),
        }
    }
}
