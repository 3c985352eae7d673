//! Solving one system, and checking the answer.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use wavelane_sparse::{
    Attempt, AutoOptions, Buffer, Double, Event, Field, Method, Outcome, SinglePrecision, Solver,
    Sparse, Status, Stopping,
};

use super::advice;
use super::monitor::Monitor;
use super::recipe::SolverChoice;
use super::verify::{solvable_part, verify};
use crate::commands::matrix::Matrix;
use crate::commands::rows::Rows;
use crate::report::{Report, SolveFacts};
use crate::run::Run;

/// What each solve in single precision aims for.
const INNER_TOLERANCE: f64 = 1e-4;
/// Each refinement gains digits, or none ever will.
const MOST_REFINEMENTS: usize = 30;
/// The same, where a solve in double precision can take over.
const REFINEMENT_PATIENCE: usize = 2;
/// A row cancels if its sum is no more than so many.
const ROUNDINGS: f64 = 8.0;

type Callback<'a> = &'a mut dyn FnMut(Event) -> ControlFlow<()>;

/// The vectors have this process's rows.
pub struct System<R: Rows> {
    pub matrix: Matrix<R>,
    pub rhs: Option<Vec<R::Value>>,
    pub guess: Option<Vec<R::Value>>,
    pub near_null_space: Vec<Vec<R::Value>>,
    pub null_space: Vec<Vec<R::Value>>,
}

pub struct Solution<T> {
    pub report: Report,
    /// The method and the preconditioner, in words.
    pub solved_by: String,
    pub x: Vec<T>,
    /// The relative residual at the start and after each iteration.
    pub history: Vec<f64>,
}

/// A solve's vectors on the device, and what it has done to them so far.
struct Work<T> {
    b: Buffer<T>,
    x: Buffer<T>,
    /// On a GPU, one iteration on this comes first, so that compiling is not in the time.
    scratch: Option<Buffer<T>>,
    monitor: Monitor,
    /// Each with whether it was in single precision.
    attempts: Vec<(Attempt, bool)>,
    iterations: usize,
    singularity: Option<String>,
    setup_time: Duration,
    time: Duration,
}

impl<T: Double, R: Rows<Value = T>> System<R> {
    pub fn solve(&self, run: &Run, recipe: &SolverChoice) -> Result<Solution<T>> {
        recipe.check(!self.near_null_space.is_empty())?;
        let (stream, host) = (&run.stream, &self.matrix.host);
        let (sparse, a, report) = self.matrix.upload(run, "solve")?;
        let host_b = self.rhs.clone().map_or_else(|| row_sums(host), Ok)?;
        let zeros = || stream.zeros(host_b.len());
        let compiles = host.all((!stream.device().is_cpu()).into())?.contains(&1.0);
        let mut work = Work {
            b: stream.upload(&host_b)?,
            x: self.guess.as_ref().map_or_else(zeros, |x| stream.upload(x))?,
            scratch: compiles.then(zeros).transpose()?,
            monitor: Monitor::new(),
            attempts: Vec::new(),
            iterations: 0,
            singularity: None,
            setup_time: Duration::ZERO,
            time: Duration::ZERO,
        };
        let is_final = |outcome: &wavelane_sparse::Report| {
            outcome.converged() || !recipe.is_automatic() || outcome.iterations >= recipe.max_iter
        };
        let mixed =
            recipe.mixed.then(|| self.solve_mixed(&sparse, &a, recipe, &mut work)).transpose()?;
        let outcome = match mixed.filter(is_final) {
            Some(outcome) => outcome,
            None => self.solve_double(&sparse, &a, recipe, &mut work)?,
        };
        let (history, x) = (work.monitor.finish(), stream.download(&work.x)?);
        let has_run =
            |(attempt, _): &&(Attempt, bool)| !matches!(attempt.outcome, Outcome::Refused(_));
        let (last, is_mixed) =
            work.attempts.iter().rfind(has_run).context("no solver could be set up")?;

        let check = |_| {
            let (b, rescaling) = solvable_part(host, (&x, &host_b), &self.null_space)?;
            verify(host, (&x, &b), recipe, rescaling * outcome.residual)
        };
        let verified = run.coverage().map(check).transpose()?;
        let failure = if outcome.converged() {
            verified.as_ref().and_then(|found| found.objection.clone())
        } else {
            let cause = match work.singularity.filter(|_| outcome.status != Status::IterationLimit)
            {
                Some(reason) => Some(advice::singular(&reason)),
                None => advice::cause(recipe, last, host.block(), &outcome).map(str::to_owned),
            };
            let cause = cause.map(|cause| format!("; {cause}")).unwrap_or_default();
            Some(format!("the solve did not converge: {}{cause}", outcome.status))
        };
        let told =
            work.attempts.iter().filter(|_| recipe.is_automatic()).map(|(attempt, is_single)| {
                format!("{}{attempt}", if *is_single { "in single precision, " } else { "" })
            });
        let solve = Some(SolveFacts {
            status: outcome.status.to_string(),
            iterations: work.iterations,
            residual: outcome.residual,
            precond: last.preconditioner.name(),
            setup_us: work.setup_time.as_nanos() as f64 / 1e3,
            levels: last.hierarchy.map(|hierarchy| hierarchy.levels),
            complexity: last.hierarchy.map(|hierarchy| hierarchy.complexity),
            attempts: told.collect(),
            verified_residual: verified.map(|found| found.residual),
            failure,
        });
        let report = Report { solver: last.method.to_string(), time: work.time, solve, ..report };
        let solved_by = format!(
            "{}{}",
            if *is_mixed { "mixed-precision " } else { "" },
            advice::pairing(last.method, last.preconditioner)
        );
        Ok(Solution { report, solved_by, x, history })
    }

    fn options<U>(&self, recipe: &SolverChoice, convert: fn(T) -> U) -> AutoOptions<U> {
        let converted = |vectors: &[Vec<T>]| {
            vectors.iter().map(|vector| vector.iter().copied().map(convert).collect()).collect()
        };
        let mut options = recipe.options();
        (options.near_null_space, options.null_space) =
            (converted(&self.near_null_space), converted(&self.null_space));
        options
    }

    fn solve_double(
        &self,
        sparse: &Sparse,
        a: &R::OnDevice,
        recipe: &SolverChoice,
        work: &mut Work<T>,
    ) -> Result<wavelane_sparse::Report> {
        let start = Instant::now();
        let mut solver = self.matrix.host.solver(sparse, a, self.options(recipe, |value| value))?;
        work.setup_time += start.elapsed();
        let stopping = recipe.stopping().max_iterations(recipe.max_iter - work.iterations);
        let outcome = work.timed(stopping, |stopping, b, x, callback| {
            let spent = |attempts: &[Attempt]| {
                attempts.iter().map(|attempt| attempt.setup_time).sum::<Duration>()
            };
            let before = spent(solver.attempts());
            solver.set_stopping(stopping);
            let outcome = solver.solve_with(b, x, callback)?;
            Ok((outcome, spent(solver.attempts()).saturating_sub(before)))
        })?;
        work.attempts.extend(solver.attempts().iter().map(|attempt| (attempt.clone(), false)));
        work.singularity = solver.singularity().map(str::to_owned);
        Ok(outcome)
    }

    fn solve_mixed(
        &self,
        sparse: &Sparse,
        a: &R::OnDevice,
        recipe: &SolverChoice,
        work: &mut Work<T>,
    ) -> Result<wavelane_sparse::Report> {
        let start = Instant::now();
        let outer =
            Solver::new(sparse, Method::Refinement, a)?.null_space(self.null_space.clone())?;
        advice::expect_single_range(&self.matrix.host)?;
        let host = self.matrix.host.converted(T::to_single)?;
        let (rough, mut options) =
            (host.upload(sparse, self.matrix.format)?, self.options(recipe, T::to_single));
        options.stopping =
            Stopping::new().relative(INNER_TOLERANCE).max_iterations(recipe.max_iter);
        let mut inner = host.solver(sparse, &rough, options)?;
        let mut outer = outer.preconditioner(SinglePrecision::new(sparse, inner.set_up()?)?)?;
        work.setup_time += start.elapsed();

        let stopping = recipe.stopping().max_iterations(recipe.max_iter.min(MOST_REFINEMENTS));
        let stopping =
            if recipe.is_automatic() { stopping.patience(REFINEMENT_PATIENCE) } else { stopping };
        let outcome = work.timed(stopping, |stopping, b, x, callback| {
            outer.set_stopping(stopping);
            Ok((
                outer.solve_with(b, x, |progress| callback(Event::Iteration(progress)))?,
                Duration::ZERO,
            ))
        })?;
        drop(outer);
        for mut attempt in inner.attempts().iter().cloned() {
            if attempt.outcome == Outcome::Ready {
                attempt.outcome = Outcome::Ran(outcome);
            }
            work.attempts.push((attempt, true));
        }
        Ok(outcome)
    }
}

/// A·ones. If every row cancels, what rounding leaves would be a b without a solution.
fn row_sums<T: Field>(host: &impl Rows<Value = T>) -> Result<Vec<T>> {
    let sum = |row| host.row(row).fold(T::ZERO, |sum, (_, value)| sum + value);
    let mut sums = Vec::from_iter((0..host.own().len()).map(sum));
    let cancels = |(row, sum): (usize, &T)| {
        let size: f64 = host.row(row).map(|(_, value)| value.to_c64().norm()).sum();
        size.is_finite() && sum.to_c64().norm() <= ROUNDINGS * T::EPSILON * size
    };
    if !host.all(sums.iter().enumerate().all(cancels).into())?.contains(&0.0) {
        sums.fill(T::ZERO);
    }
    Ok(sums)
}

impl<T: Field> Work<T> {
    /// `solve` also returns how much of its time went into set-ups.
    fn timed(
        &mut self,
        stopping: Stopping,
        mut solve: impl FnMut(
            Stopping,
            &Buffer<T>,
            &mut Buffer<T>,
            Callback<'_>,
        ) -> Result<(wavelane_sparse::Report, Duration)>,
    ) -> Result<wavelane_sparse::Report> {
        let Self { b, x, scratch, monitor, .. } = self;
        if let Some(scratch) = scratch {
            let mut note = |event| {
                if matches!(event, Event::SetUp(..)) {
                    monitor.note(event)
                } else {
                    ControlFlow::Continue(())
                }
            };
            self.setup_time += solve(stopping.max_iterations(1), b, scratch, &mut note)?.1;
        }
        let start = Instant::now();
        let (outcome, setup_time) = solve(stopping, b, x, &mut |event| monitor.note(event))?;
        self.time += start.elapsed().saturating_sub(setup_time);
        self.setup_time += setup_time;
        self.iterations += outcome.iterations;
        Ok(outcome)
    }
}
