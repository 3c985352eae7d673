//! Solving one system, and checking the answer.

use std::time::{Duration, Instant};

use anyhow::Result;
use wavelane_sparse::{
    Buffer, Double, Field, Method, Operator, SinglePrecision, Solver, Sparse, Stopping,
};

use super::advice;
use super::monitor::Monitor;
use super::recipe::SolverChoice;
use super::verify::verify;
use crate::commands::matrix::Matrix;
use crate::commands::rows::{AnyOperator, Rows};
use crate::report::{Report, SolveFacts};
use crate::run::Run;

/// What each solve in single precision aims for.
const INNER_TOLERANCE: f64 = 1e-4;
/// Each refinement gains digits, or none ever will.
const MOST_REFINEMENTS: usize = 30;

/// The vectors have this process's rows.
pub struct System<R: Rows> {
    pub matrix: Matrix<R>,
    pub rhs: Option<Vec<R::Value>>,
    pub guess: Option<Vec<R::Value>>,
    pub near_null_space: Vec<Vec<R::Value>>,
}

pub struct Solution<T> {
    pub report: Report,
    pub x: Vec<T>,
    /// The relative residual at the start and after each iteration.
    pub history: Vec<f64>,
}

impl<T: Double, R: Rows<Value = T>> System<R> {
    pub fn solve(&self, run: &Run, recipe: &SolverChoice) -> Result<Solution<T>> {
        let (stream, host) = (&run.stream, &self.matrix.host);
        let (sparse, a, report) = self.matrix.upload(run, "solve")?;
        let method = if recipe.mixed { Method::Refinement } else { recipe.method };
        let solver = Solver::new(&sparse, method, &a)?.restart(recipe.restart)?;
        let mut monitor = Monitor::new();
        let (preconditioner, stopping) = if recipe.mixed {
            let stopping = recipe.stopping().max_iterations(recipe.max_iter.min(MOST_REFINEMENTS));
            (Some(self.single_precision_solver(&sparse, recipe)?), stopping)
        } else {
            (
                recipe.preconditioner(&sparse, (host, &a), self.near_null_space.clone())?,
                recipe.stopping(),
            )
        };

        let row_sum = |row| host.row(row).fold(T::ZERO, |sum, (_, value)| sum + value);
        let row_sums = || (0..a.shape()[0]).map(row_sum).collect();
        let host_b = self.rhs.clone().unwrap_or_else(row_sums);
        let b = stream.upload(&host_b)?;
        let mut x =
            self.guess.as_ref().map_or_else(|| stream.zeros(b.len()), |x| stream.upload(x))?;
        let compiles = host.all((!stream.device().is_cpu()).into())?.contains(&1.0);
        let mut scratch = compiles.then(|| stream.zeros(b.len())).transpose()?;
        let vectors = (&b, &mut x, scratch.as_mut());
        let (outcome, time) = match preconditioner {
            Some(given) => timed(solver.preconditioner(given)?, stopping, vectors, &mut monitor)?,
            None => timed(solver, stopping, vectors, &mut monitor)?,
        };
        let (history, x) = (monitor.finish(), stream.download(&x)?);

        let check = |_| verify(host, (&x, &host_b), recipe, outcome.residual);
        let verified = run.coverage().map(check).transpose()?;
        let failure = if outcome.converged() {
            verified.as_ref().and_then(|found| found.objection.clone())
        } else {
            let cause = advice::cause(recipe, host.block(), &outcome);
            let cause = cause.map(|cause| format!("; {cause}")).unwrap_or_default();
            Some(format!("the solve did not converge: {}{cause}", outcome.status))
        };
        let (status, iterations, residual) =
            (outcome.status.to_string(), outcome.iterations, outcome.residual);
        let verified_residual = verified.map(|found| found.residual);
        let solve = Some(SolveFacts { status, iterations, residual, verified_residual, failure });
        let report = Report { solver: recipe.method.to_string(), time, solve, ..report };
        Ok(Solution { report, x, history })
    }

    fn single_precision_solver(
        &self,
        sparse: &Sparse,
        recipe: &SolverChoice,
    ) -> Result<AnyOperator<T>> {
        advice::expect_single_range(&self.matrix.host)?;
        let host = self.matrix.host.converted(T::to_single)?;
        let round = |vector: &Vec<T>| vector.iter().map(|value| value.to_single()).collect();
        let near_null_space = self.near_null_space.iter().map(round).collect();
        let stopping = Stopping::new().relative(INNER_TOLERANCE).max_iterations(recipe.max_iter);
        let a = host.upload(sparse, self.matrix.format)?;
        let preconditioner = recipe.preconditioner(sparse, (&host, &a), near_null_space)?;
        let solver =
            Solver::new(sparse, recipe.method, a)?.restart(recipe.restart)?.stopping(stopping);
        let inner: AnyOperator<T::Single> = match preconditioner {
            Some(given) => Box::new(solver.preconditioner(given)?),
            None => Box::new(solver),
        };
        Ok(Box::new(SinglePrecision::new(sparse, inner)?))
    }
}

/// On a GPU, one iteration on a scratch x comes first, so that compiling is not in the time.
fn timed<T: Field>(
    solver: Solver<T, impl Operator<T>, impl Operator<T>>,
    stopping: Stopping,
    (b, x, scratch): (&Buffer<T>, &mut Buffer<T>, Option<&mut Buffer<T>>),
    monitor: &mut Monitor,
) -> Result<(wavelane_sparse::Report, Duration)> {
    let mut solver = solver.stopping(stopping.max_iterations(1));
    if let Some(scratch) = scratch {
        let _ = solver.solve(b, scratch)?;
    }
    let (mut solver, start) = (solver.stopping(stopping), Instant::now());
    let outcome = solver.solve_with(b, x, |progress| monitor.note(progress))?;
    Ok((outcome, start.elapsed()))
}
