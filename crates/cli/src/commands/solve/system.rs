//! Solving one system, and checking the answer.

use std::time::{Duration, Instant};

use anyhow::Result;
use wavelane_sparse::{
    Buffer, Double, Field, HostCsr, Method, Operator, SinglePrecision, Solver, Sparse, Stopping,
    reference,
};

use super::monitor::Monitor;
use super::recipe::{AnyOperator, Recipe};
use crate::commands::matrix::Matrix;
use crate::report::{Report, SolveFacts};
use crate::run::Run;

/// What each solve in single precision aims for.
const INNER_TOLERANCE: f64 = 1e-4;
/// Each refinement gains digits, or none ever will.
const MOST_REFINEMENTS: usize = 30;

pub struct System<T> {
    pub matrix: Matrix<T>,
    pub rhs: Option<Vec<T>>,
    pub guess: Option<Vec<T>>,
    pub near_null_space: Vec<Vec<T>>,
}

pub struct Solution<T> {
    pub report: Report,
    pub x: Vec<T>,
    /// The relative residual at the start and after each iteration.
    pub history: Vec<f64>,
}

impl<T: Double> System<T> {
    pub fn solve(&self, run: &Run, recipe: &Recipe) -> Result<Solution<T>> {
        let (stream, host) = (&run.stream, &self.matrix.host);
        let (sparse, a, report) = self.matrix.upload(run, "solve")?;
        let method = if recipe.mixed { Method::Refinement } else { recipe.method };
        let solver = Solver::new(&sparse, method, &a)?.restart(recipe.restart)?;
        let mut monitor = Monitor::new();
        let (preconditioner, stopping) = if recipe.mixed {
            let stopping = recipe.stopping().max_iterations(recipe.max_iter.min(MOST_REFINEMENTS));
            (Some(self.single_precision_solver(&sparse, recipe)?), stopping)
        } else {
            (recipe.preconditioner(&sparse, host, self.near_null_space.clone())?, recipe.stopping())
        };

        let row_sum = |row| host.row(row).fold(T::ZERO, |sum, (_, value)| sum + value);
        let host_b = self.rhs.clone().unwrap_or_else(|| (0..a.shape()[0]).map(row_sum).collect());
        let b = stream.upload(&host_b)?;
        let mut x =
            self.guess.as_ref().map_or_else(|| stream.zeros(b.len()), |x| stream.upload(x))?;
        let vectors = (&b, &mut x);
        let (outcome, time) = match preconditioner {
            Some(given) => {
                timed(run, solver.preconditioner(given)?, stopping, vectors, &mut monitor)?
            }
            None => timed(run, solver, stopping, vectors, &mut monitor)?,
        };
        let (history, x) = (monitor.finish(), stream.download(&x)?);
        run.save("x", &[x.len()], || Ok(x.clone()))?;

        let verified_residual =
            run.coverage().map(|_| reference::relative_residual(host, &x, &host_b));
        let failure = if outcome.converged() {
            let agrees =
                |verified: &f64| (verified - outcome.residual).abs() <= rounding(host, &x, &host_b);
            verified_residual
                .filter(|verified| !agrees(verified))
                .map(|verified| format!("the residual is really {verified:e}"))
        } else {
            Some(format!("the solve did not converge: {}{}", outcome.status, advice(recipe, host)))
        };
        let (status, iterations, residual) =
            (outcome.status.to_string(), outcome.iterations, outcome.residual);
        let solve = Some(SolveFacts { status, iterations, residual, verified_residual, failure });
        let report = Report { solver: recipe.method.to_string(), time, solve, ..report };
        Ok(Solution { report, x, history })
    }

    fn single_precision_solver(
        &self,
        sparse: &Sparse,
        recipe: &Recipe,
    ) -> Result<AnyOperator<'static, T>> {
        let host = self.matrix.host.map(T::to_single)?;
        let round = |vector: &Vec<T>| vector.iter().map(|value| value.to_single()).collect();
        let near_null_space = self.near_null_space.iter().map(round).collect();
        let stopping = Stopping::new().relative(INNER_TOLERANCE).max_iterations(recipe.max_iter);
        let solver =
            Solver::new(sparse, recipe.method, sparse.upload_as(&host, self.matrix.format)?)?;
        let solver = solver.restart(recipe.restart)?.stopping(stopping);
        let inner: AnyOperator<'_, T::Single> =
            match recipe.preconditioner(sparse, &host, near_null_space)? {
                Some(given) => Box::new(solver.preconditioner(given)?),
                None => Box::new(solver),
            };
        Ok(Box::new(SinglePrecision::new(sparse, inner)?))
    }
}

/// On a GPU, one iteration on a scratch x comes first, so that compiling is not in the time.
fn timed<T: Field>(
    run: &Run,
    solver: Solver<T, impl Operator<T>, impl Operator<T>>,
    stopping: Stopping,
    (b, x): (&Buffer<T>, &mut Buffer<T>),
    monitor: &mut Monitor,
) -> Result<(wavelane_sparse::Report, Duration)> {
    let mut solver = solver.stopping(stopping.max_iterations(1));
    if !run.stream.device().is_cpu() {
        let _ = solver.solve(b, &mut run.stream.zeros(b.len())?)?;
    }
    let (mut solver, start) = (solver.stopping(stopping), Instant::now());
    let outcome = solver.solve_with(b, x, |progress| monitor.note(progress))?;
    Ok((outcome, start.elapsed()))
}

/// The commonest reason for a failure.
fn advice<T: Field>(recipe: &Recipe, a: &HostCsr<T>) -> &'static str {
    let differs = |(row, column, value): (usize, usize, T)| {
        let mirror = a.get(column, row).unwrap_or(T::ZERO).conjugate();
        (value - mirror).to_c64().norm() > 1e-10 * value.to_c64().norm()
    };
    let needs_symmetry = matches!(recipe.method, Method::Cg | Method::FlexibleCg | Method::Minres);
    if needs_symmetry && a.triplets().any(differs) {
        "; the matrix is not symmetric or Hermitian, so try --solver gmres or bicgstab"
    } else {
        ""
    }
}

/// How far rounding in A·x, and in summing its squares, can move a relative residual.
fn rounding<T: Field>(a: &HostCsr<T>, x: &[T], b: &[T]) -> f64 {
    let in_product = (0..b.len())
        .map(|row| reference::product(a, x, row).tolerance::<T>())
        .fold(0.0, f64::hypot);
    in_product / b.iter().map(|b| b.to_c64().norm()).fold(f64::MIN_POSITIVE, f64::hypot) + 1e-12
}
