//! Choosing a method and a preconditioner, and moving on to stronger ones when they stall.

#[cfg(feature = "mpi")]
mod across_ranks;
mod assembled;
mod attempt;
mod kind;
mod ladder;
mod options;
mod survey;

pub use attempt::{Attempt, Event, Hierarchy, Outcome};
pub use kind::PreconditionerKind;
pub use options::AutoOptions;

use std::fmt;
use std::ops::ControlFlow;
use std::time::Instant;

use wavelane_hal::{Field, Slice, SliceMut};

use crate::error::{expect_size, expect_square, forbid_capture, invalid};
use crate::operator::together;
use crate::scalar::Scalar;
use crate::{
    Error, HostCsr, Method, Operator, Progress, Report, Result, Solver, Sparse, Status, Stopping,
};
use PreconditionerKind as Kind;
use assembled::{Assembled, Shared};
use ladder::{Rung, Wishes};
use options::Prepared;
use survey::Survey;

type Callback<'a> = dyn FnMut(Event) -> ControlFlow<()> + 'a;

/// Solves `A · x = b` by whatever serves. It looks at the matrix, starts with the cheapest method
/// and preconditioner that may work, and moves on when one stalls. Later solves start from the one
/// that it has reached, or from the first again if none served.
///
/// ```
/// # use wavelane_sparse::*;
/// # let stream = Device::cpu().stream()?;
/// # let sparse = Sparse::new(&stream)?;
/// let host = Generator::Poisson2d(20).generate::<f64>()?;
/// let (a, b, mut x) = (sparse.upload(&host)?, stream.upload(&[1.0; 400])?, stream.zeros(400)?);
/// let mut solver = AutoSolver::new(&sparse, &a, &host)?;
/// assert!(solver.solve(&b, &mut x)?.converged());
/// solver.attempts().iter().for_each(|attempt| println!("{attempt}"));
/// # Ok::<(), Error>(())
/// ```
pub struct AutoSolver<'a, T> {
    sparse: Sparse,
    operator: &'a dyn Operator<T>,
    matrix: Box<dyn Assembled<T> + 'a>,
    options: AutoOptions<T>,
    /// Whether it has found the null space itself, and so still owes a solve of the whole of b.
    floats: bool,
    rungs: Vec<Rung>,
    /// The first rung that it has not come to.
    next: usize,
    /// Whether a solve has failed on every rung.
    is_exhausted: bool,
    current: Option<Current<'a, T>>,
    attempts: Vec<Attempt>,
    singularity: Option<String>,
}

/// The rung that is set up.
struct Current<'a, T> {
    rung: Rung,
    /// Its place among the attempts.
    attempt: usize,
    prepared: Prepared<T>,
    solver: Solver<T, &'a dyn Operator<T>, Shared<T>>,
}

impl<'a, T: Field> AutoSolver<'a, T> {
    /// `matrix` is `host` on the device.
    pub fn new(sparse: &Sparse, matrix: &'a dyn Operator<T>, host: &'a HostCsr<T>) -> Result<Self> {
        Self::with_options(sparse, matrix, host, AutoOptions::default())
    }

    /// The options may fix the method, the preconditioner or both.
    pub fn with_options(
        sparse: &Sparse,
        matrix: &'a dyn Operator<T>,
        host: &'a HostCsr<T>,
        options: AutoOptions<T>,
    ) -> Result<Self> {
        Self::over(sparse, matrix, Box::new(host), options)
    }

    fn over(
        sparse: &Sparse,
        operator: &'a dyn Operator<T>,
        matrix: Box<dyn Assembled<T> + 'a>,
        mut options: AutoOptions<T>,
    ) -> Result<Self> {
        let size = expect_square(operator.shape())?;
        expect_size("the size of the host's matrix", expect_square(matrix.block().shape())?, size)?;
        // A bad option must not pass for a preconditioner that does not suit.
        options.stopping.check()?;
        options.ilut.check()?;
        if options.preconditioner.is_none() {
            options.amg_for(Kind::Amg).check(size)?;
        }
        let (survey, rungs) = match (options.method, options.preconditioner) {
            (Some(method), Some(kind)) => (None, vec![ladder::given(method, kind)]),
            (method, kind) => {
                let expects_multigrid =
                    options.block_size.is_some() || !options.near_null_space.is_empty();
                let is_on_gpu = matrix.spread().largest(f64::from(sparse.is_cpu()))? == 0.0;
                let survey = matrix.survey()?;
                (
                    Some(survey),
                    ladder::ladder(survey, Wishes { method, kind, expects_multigrid, is_on_gpu }),
                )
            }
        };
        let is_singular =
            survey.is_some_and(|survey| survey.rows_sum_to_zero) && options.null_space.is_empty();
        let singularity = is_singular
            .then(|| "its rows sum to zero, so constants are in its null space".to_owned());
        let floats = is_singular && survey.is_some_and(Survey::is_floating);
        options.null_space.extend(floats.then(|| vec![T::ONE; size]));
        if options.preconditioner.is_none() && options.block_size.is_none() && !matrix.is_split() {
            options.block_size = Some(survey::block_size(&matrix.block().pattern));
        }
        let sparse = sparse.clone();
        Ok(Self {
            sparse,
            operator,
            matrix,
            options,
            floats,
            rungs,
            next: 0,
            is_exhausted: false,
            current: None,
            attempts: Vec::new(),
            singularity,
        })
    }

    /// All that it has tried, in order.
    pub fn attempts(&self) -> &[Attempt] {
        &self.attempts
    }

    /// Why the matrix is singular, if it has seen that it is. Some right-hand sides are solved even so.
    pub fn singularity(&self) -> Option<&str> {
        self.singularity.as_deref()
    }

    /// Sets when later solves stop.
    pub fn set_stopping(&mut self, stopping: Stopping) {
        self.options.stopping = stopping;
    }

    /// Sets up the first choice now, if no solve has. As an operator, the result solves by that
    /// choice alone, as a [`Solver`] does.
    pub fn set_up(&mut self) -> Result<&dyn Operator<T>> {
        together(self.operator, || self.start(&mut |_| ControlFlow::Continue(())))?;
        let stopping = self.options.stopping;
        let Current { rung, solver, .. } = self.current.as_mut().ok_or_else(nothing_left)?;
        solver.set_stopping(stopping.patience_unless_set(rung.patience));
        Ok(solver)
    }

    /// As [`Solver::solve`]. The report counts the iterations of all attempts.
    pub fn solve<'v>(
        &mut self,
        b: impl Into<Slice<'v, T>>,
        x: impl Into<SliceMut<'v, T>>,
    ) -> Result<Report> {
        self.solve_with(b, x, |_| ControlFlow::Continue(()))
    }

    /// As [`solve`](Self::solve), with a callback that learns of each set-up and iteration. It can
    /// cancel at an iteration.
    pub fn solve_with<'v>(
        &mut self,
        b: impl Into<Slice<'v, T>>,
        x: impl Into<SliceMut<'v, T>>,
        mut callback: impl FnMut(Event) -> ControlFlow<()>,
    ) -> Result<Report> {
        let (b, mut x) = (b.into(), x.into());
        together(self.operator, || {
            let report = self.climb(b, x.reborrow(), &mut callback)?;
            if self.floats { self.judged_whole(report, b, x.reborrow()) } else { Ok(report) }
        })
    }

    /// The report on a solve of the projected b, for b as it was given.
    fn judged_whole(&self, report: Report, b: Slice<'_, T>, x: SliceMut<'_, T>) -> Result<Report> {
        let judge = Solver::new(&self.sparse, Method::Refinement, self.operator)?;
        let whole = judge.stopping(self.options.stopping.max_iterations(0)).solve(b, x)?;
        let status = match report.status {
            _ if whole.converged() => Status::Converged,
            Status::Converged => Status::Singular,
            other => other,
        };
        Ok(Report { status, residual: whole.residual, ..report })
    }

    fn climb(
        &mut self,
        b: Slice<'_, T>,
        mut x: SliceMut<'_, T>,
        callback: &mut Callback<'_>,
    ) -> Result<Report> {
        self.start(callback)?;
        // The other half is for the share of b that lies in the null space.
        let stopping = self.options.stopping.scaled(if self.floats { 0.5 } else { 1.0 });
        let (mut earlier, mut is_first) = (0, true);
        loop {
            let Current { rung, attempt, solver, .. } =
                self.current.as_mut().ok_or_else(nothing_left)?;
            solver.set_stopping(stopping.after(earlier).patience_unless_set(rung.patience));
            let own = solver.solve_with(b, x.reborrow(), |progress| match progress.iteration {
                0 if !is_first => ControlFlow::Continue(()),
                own => {
                    callback(Event::Iteration(Progress { iteration: earlier + own, ..progress }))
                }
            })?;
            self.attempts[*attempt].outcome = Outcome::Ran(own);
            let report = Report { iterations: earlier + own.iterations, ..own };
            if matches!(own.status, Status::Converged | Status::Cancelled | Status::IterationLimit)
                || !own.residual.is_finite()
            {
                return Ok(report);
            }
            if self.is_at_rounding_level(own, b, x.as_shared())? || !self.advance(callback)? {
                let is_hopeless =
                    !self.floats && self.singularity.is_some() && own.residual > T::EPSILON.sqrt();
                return Ok(Report {
                    status: if is_hopeless { Status::Singular } else { own.status },
                    ..report
                });
            }
            (earlier, is_first) = (report.iterations, false);
        }
    }

    /// Whether rounding in A·x is as large as the residual, so that nothing stronger would help.
    fn is_at_rounding_level(
        &self,
        report: Report,
        b: Slice<'_, T>,
        x: Slice<'_, T>,
    ) -> Result<bool> {
        // With huge rows, the residual can meet the tolerance while the others are unsolved.
        if report.residual > T::EPSILON.sqrt()
            || self.options.stopping.target(1.0) >= report.residual
        {
            return Ok(false);
        }
        let (stream, block, spread) =
            (self.sparse.stream(), self.matrix.block(), self.matrix.spread());
        let (b, x) = (stream.download(b)?, stream.download(x)?);
        let size =
            |row: usize| block.row(row).map(|(j, value)| (value * x[j]).modulus()).sum::<f64>();
        let terms = spread.sum((0..x.len()).map(|row| size(row).powi(2)).sum())?;
        let rhs = spread.sum(crate::scalar::dot(&b, &b).re)?;
        Ok(report.residual <= 4.0 * T::EPSILON * (terms / rhs).sqrt())
    }

    fn start(&mut self, callback: &mut Callback<'_>) -> Result<()> {
        forbid_capture(self.sparse.stream(), "a solve")?;
        if std::mem::take(&mut self.is_exhausted) {
            (self.next, self.current, self.attempts) = (0, None, Vec::new());
        }
        if self.current.is_none() {
            self.advance(callback)?;
        }
        Ok(())
    }

    /// Sets up the next rung that can be, if there is one.
    fn advance(&mut self, callback: &mut Callback<'_>) -> Result<bool> {
        while let Some(&rung) = self.rungs.get(self.next) {
            if !self.is_worth_trying(rung) {
                self.next += 1;
                continue;
            }
            let _ = callback(Event::SetUp(rung.method, rung.kind));
            let (start, mut hierarchy) = (Instant::now(), None);
            let outcome = match self.prepare(rung)? {
                Ok(prepared) => {
                    if prepared.is_nearly_singular {
                        self.singularity.get_or_insert_with(|| {
                            "its factorisation has a pivot near zero".into()
                        });
                    }
                    hierarchy = prepared.hierarchy;
                    let solver = self.solver(rung, &prepared)?;
                    self.current =
                        Some(Current { rung, attempt: self.attempts.len(), prepared, solver });
                    Outcome::Ready
                }
                Err(error) if self.options.preconditioner.is_some() => return Err(error),
                Err(error) => {
                    // A singular block says nothing of the whole.
                    if let Error::Singular { reason } = &error
                        && (rung.kind == Kind::Direct || !self.matrix.is_split())
                    {
                        self.singularity = Some(reason.clone());
                    }
                    Outcome::Refused(error.to_string())
                }
            };
            self.next += 1;
            let is_ready = outcome == Outcome::Ready;
            let Rung { method, kind: preconditioner, reason, .. } = rung;
            self.attempts.push(Attempt {
                method,
                preconditioner,
                reason,
                setup_time: start.elapsed(),
                hierarchy,
                outcome,
            });
            if is_ready {
                return Ok(true);
            }
        }
        self.is_exhausted = true;
        Ok(false)
    }

    fn is_worth_trying(&self, rung: Rung) -> bool {
        let mut earlier =
            self.attempts.iter().filter(|attempt| attempt.preconditioner == rung.kind);
        let is_singular = self.singularity.is_some() || !self.options.null_space.is_empty();
        match rung.kind {
            _ if self.options.preconditioner.is_some() => true,
            _ if rung.is_retry => {
                (self.floats || self.singularity.is_none())
                    && earlier.any(|attempt| {
                        matches!(
                            attempt.outcome,
                            Outcome::Ran(Report { status: Status::Stalled, .. })
                        )
                    })
            }
            Kind::Direct => {
                !is_singular
                    && earlier.all(|attempt| matches!(attempt.outcome, Outcome::Refused(_)))
            }
            _ => true,
        }
    }

    /// The inner error leaves all processes able to go on.
    fn prepare(&self, rung: Rung) -> Result<Result<Prepared<T>>> {
        let is_same = |current: &&Current<'_, T>| {
            (current.rung.kind, current.rung.effort) == (rung.kind, rung.effort)
        };
        if let Some(current) = self.current.as_ref().filter(is_same) {
            return Ok(Ok(current.prepared.clone()));
        }
        let (options, matrix) = (&self.options, &*self.matrix);
        let mut prepared = match matrix.agree(options.prepare(&self.sparse, matrix, rung))? {
            Ok(prepared) if matrix.is_split() => Prepared { hierarchy: None, ..prepared },
            other => return Ok(other),
        };
        let needs_correction = match rung.kind {
            Kind::Sgs
            | Kind::Chebyshev
            | Kind::Ic0
            | Kind::Fsai
            | Kind::Amg
            | Kind::ClassicalAmg => true,
            Kind::Ilu0 | Kind::IluP => options.preconditioner.is_some(),
            _ => false,
        };
        if let Some(local) =
            prepared.operator.take_if(|_| needs_correction && options.has_coarse_correction)
        {
            prepared.operator =
                Some(matrix.corrected(&self.sparse, local, options.amg_for(rung.kind))?);
        }
        Ok(Ok(prepared))
    }

    fn solver(
        &self,
        rung: Rung,
        prepared: &Prepared<T>,
    ) -> Result<Solver<T, &'a dyn Operator<T>, Shared<T>>> {
        let solver = Solver::new(&self.sparse, rung.method, self.operator)?
            .restart(self.options.restart)?
            .shadow_space(self.options.shadow_space)?
            .order(self.options.order)?;
        solver
            .null_space(self.options.null_space.iter().cloned())?
            .preconditioner_if_any(prepared.operator.clone())
    }
}

fn nothing_left() -> Error {
    invalid("matrix", "no solver could be set up for it")
}

impl<T> fmt::Debug for AutoSolver<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AutoSolver").field(&self.attempts).finish_non_exhaustive()
    }
}
