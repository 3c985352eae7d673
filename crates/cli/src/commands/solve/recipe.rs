//! The flags that say how to solve.

use std::str::FromStr;

use anyhow::{Result, ensure};
use wavelane_sparse::{AutoOptions, IlutOptions, Method, PreconditionerKind, Stopping};

const RTOL: f64 = 1e-8;
const MAX_ITER: usize = 10_000;
const RESTART: usize = 30;
const DEGREE: usize = 3;

#[derive(Clone, Copy)]
enum Choice<K> {
    Auto,
    Named(K),
}

impl<K: FromStr> FromStr for Choice<K> {
    type Err = K::Err;

    fn from_str(text: &str) -> Result<Self, K::Err> {
        if text.eq_ignore_ascii_case("auto") {
            Ok(Self::Auto)
        } else {
            text.parse().map(Self::Named)
        }
    }
}

/// A flag that is left out is chosen too, unless the other one was named.
fn resolved<K, L>(own: Option<Choice<K>>, other: Option<Choice<L>>, usual: K) -> Option<K> {
    match (own, other) {
        (Some(Choice::Named(named)), _) => Some(named),
        (None, Some(Choice::Named(_))) => Some(usual),
        _ => None,
    }
}

#[derive(clap::Args)]
pub struct SolverChoice {
    /// auto, cg, srcg, fcg, minres, cr, bicgstab, bicgstabl, qmrcgstab, idr, gmres, gmres-left, fgmres
    /// or refinement [default: auto, or cg if --precond names one]
    #[arg(long)]
    solver: Option<Choice<Method>>,
    /// auto, none, jacobi, block-jacobi, sgs, chebyshev, ilu0, ilup, ilut, ic0, fsai, amg,
    /// classical-amg, saddle-point or direct [default: auto, or none if --solver names one]
    #[arg(long)]
    precond: Option<Choice<PreconditionerKind>>,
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
    /// The s of idr [default: 4]
    #[arg(long, value_name = "S")]
    shadow_space: Option<usize>,
    /// The l of bicgstabl [default: 2]
    #[arg(long, value_name = "L")]
    order: Option<usize>,
    /// The side of block-jacobi's blocks [default: 4], or amg's unknowns to a node [default: 1]
    #[arg(long)]
    block_size: Option<usize>,
    /// The degree of chebyshev, or of amg's smoother
    #[arg(long, default_value_t = DEGREE)]
    degree: usize,
    /// What is strong: for amg a share of the diagonal [default: follows the matrix], and for
    /// classical-amg a share of the row's largest entry [default: 0.3]
    #[arg(long, value_name = "X")]
    strength: Option<f64>,
    /// The p of ilup [default: 1]
    #[arg(long, value_name = "P")]
    fill_level: Option<u8>,
    /// What ilut drops, where the largest entries are one [default: 1e-4]
    #[arg(long, value_name = "X")]
    drop_tolerance: Option<f64>,
    /// The most memory for a factorisation [default: half of the host's]
    #[arg(long, value_name = "MB")]
    memory_limit: Option<usize>,
    /// Under mpiexec, leaves out the coarse correction around the blocks' preconditioners
    #[arg(long)]
    no_coarse: bool,
}

impl SolverChoice {
    pub fn cg(precond: PreconditionerKind) -> Self {
        Self {
            solver: Some(Choice::Named(Method::Cg)),
            precond: Some(Choice::Named(precond)),
            mixed: false,
            rtol: RTOL,
            atol: 0.0,
            max_iter: MAX_ITER,
            restart: RESTART,
            shadow_space: None,
            order: None,
            block_size: None,
            degree: DEGREE,
            strength: None,
            fill_level: None,
            drop_tolerance: None,
            memory_limit: None,
            no_coarse: false,
        }
    }

    pub fn method(&self) -> Option<Method> {
        resolved(self.solver, self.precond, Method::Cg)
    }

    pub fn preconditioner(&self) -> Option<PreconditionerKind> {
        resolved(self.precond, self.solver, PreconditionerKind::None)
    }

    pub fn is_automatic(&self) -> bool {
        self.method().is_none() || self.preconditioner().is_none()
    }

    pub fn stopping(&self) -> Stopping {
        Stopping::new().relative(self.rtol).absolute(self.atol).max_iterations(self.max_iter)
    }

    /// Refuses a flag that the named method or preconditioner would ignore.
    pub fn check(&self, has_near_null_space: bool) -> Result<()> {
        use PreconditionerKind::{Amg, ClassicalAmg, IluP, Ilut, SaddlePoint};
        let flags: [(_, _, &[_]); 4] = [
            ("--near-null", has_near_null_space, &[Amg, SaddlePoint]),
            ("--strength", self.strength.is_some(), &[Amg, ClassicalAmg, SaddlePoint]),
            ("--fill-level", self.fill_level.is_some(), &[IluP]),
            ("--drop-tolerance", self.drop_tolerance.is_some(), &[Ilut]),
        ];
        for (flag, is_given, users) in flags {
            let is_used =
                self.preconditioner().map_or(users != [IluP], |kind| users.contains(&kind));
            ensure!(!is_given || is_used, "{flag} needs --precond {}", users[0]);
        }
        let takes_shadows = self.method().is_none_or(|method| method == Method::Idr);
        ensure!(self.shadow_space.is_none() || takes_shadows, "--shadow-space needs --solver idr");
        let takes_order = self.method() == Some(Method::BiCgStabL);
        ensure!(self.order.is_none() || takes_order, "--order needs --solver bicgstabl");
        Ok(())
    }

    /// All but the vectors.
    pub fn options<T>(&self) -> AutoOptions<T> {
        let mut options = AutoOptions::default();
        (options.method, options.preconditioner) = (self.method(), self.preconditioner());
        (options.stopping, options.restart) = (self.stopping(), self.restart);
        (options.block_size, options.degree, options.strength) =
            (self.block_size, self.degree, self.strength);
        options.shadow_space = self.shadow_space.unwrap_or(options.shadow_space);
        options.order = self.order.unwrap_or(options.order);
        options.fill_level = self.fill_level.unwrap_or(options.fill_level);
        options.ilut =
            self.drop_tolerance.into_iter().fold(options.ilut, IlutOptions::drop_tolerance);
        options.memory_limit =
            self.memory_limit.map_or(options.memory_limit, |mb| mb.saturating_mul(1_000_000));
        options.has_coarse_correction = !self.no_coarse;
        options
    }
}
