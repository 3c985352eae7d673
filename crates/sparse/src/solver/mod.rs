//! Iterative solvers. Each method is a short program of fused steps, which one stepper runs on any
//! device and one driver restarts from the true residual.

mod bicgstab;
mod bicgstabl;
mod cg;
mod cr;
mod driver;
mod gmres;
mod idr;
mod job;
mod method;
mod minres;
mod null_space;
mod observer;
mod pass;
mod program;
mod qmrcgstab;
mod restart;
mod several;
mod single_reduction_cg;
mod state;
pub(crate) mod stepper;
mod stopping;
mod weights;

pub use method::Method;
pub use stopping::{Progress, Report, Status, Stopping};

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use parking_lot::Mutex;
use wavelane_hal::{Field, Slice, SliceMut};

use crate::error::{expect_square, invalid};
use crate::operator::together;
use crate::product::batched::BATCH;
use crate::{Identity, Operator, Reduction, Result, Sparse};
use driver::Goal;
use job::{Job, Memory};
use null_space::{NullSpace, Projected};
use stepper::{Stepper, System};

pub(crate) const USUAL_RESTART: usize = 30;
pub(crate) const USUAL_SHADOW_SPACE: usize = 4;
pub(crate) const USUAL_ORDER: usize = 2;
const LONGEST_RESTART: usize = 1000;

/// Solves `A · x = b` for many right-hand sides. Its first solve allocates all that it needs.
///
/// It takes its operators by value or by reference. One that owns them can lend them for new
/// values between solves:
///
/// ```
/// # use wavelane_sparse::*;
/// # let stream = Device::cpu().stream()?;
/// # let sparse = Sparse::new(&stream)?;
/// let mut host = Generator::Poisson2d(8).generate::<f64>()?;
/// let (b, mut x) = (stream.upload(&[1.0; 64])?, stream.zeros(64)?);
/// let mut solver = Solver::new(&sparse, Method::Cg, sparse.upload(&host)?)?
///     .preconditioner(Ic0::new(&sparse, &host)?)?;
/// for _ in 0..3 {
///     assert!(solver.solve(&b, &mut x)?.converged());
///     host.values_mut().iter_mut().for_each(|value| *value *= 1.1);
///     let (a, ic0) = solver.operators_mut();
///     sparse.write_values(a, host.values())?;
///     ic0.refresh(&sparse, &host)?;
/// }
/// # Ok::<(), Error>(())
/// ```
///
/// As an [`Operator`] it solves from zero until its recurrence meets its [`Stopping`], or fails.
/// That map is not linear, so the method around it should be a flexible one, or refinement.
pub struct Solver<T, A, M = Identity> {
    sparse: Sparse,
    operator: A,
    preconditioner: M,
    settings: Settings,
    null_space: Option<NullSpace<T>>,
    memory: Mutex<Memory<T>>,
}

#[derive(Debug, Clone, Copy)]
struct Settings {
    method: Method,
    /// As in `MethodSettings`.
    depth: usize,
    stopping: Stopping,
    goal: Goal,
    is_preconditioned: bool,
}

impl<T: Field, A: Operator<T>> Solver<T, A> {
    /// A solver for a square operator, with no preconditioner and the default [`Stopping`].
    pub fn new(sparse: &Sparse, method: Method, operator: A) -> Result<Self> {
        let preconditioner = Identity(expect_square(operator.shape())?);
        let depth = match method {
            Method::Idr => USUAL_SHADOW_SPACE,
            Method::BiCgStabL => USUAL_ORDER,
            _ => USUAL_RESTART,
        };
        let (stopping, goal) = (Stopping::new(), Goal::Solution);
        let settings = Settings { method, depth, stopping, goal, is_preconditioned: false };
        let (sparse, memory) = (sparse.clone(), Mutex::default());
        Ok(Self { sparse, operator, preconditioner, settings, null_space: None, memory })
    }
}

impl<T: Field, A: Operator<T>, M: Operator<T>> Solver<T, A, M> {
    /// Uses an approximation of the operator's inverse.
    pub fn preconditioner<N: Operator<T>>(self, preconditioner: N) -> Result<Solver<T, A, N>> {
        let Self { sparse, operator, settings, null_space, .. } = self;
        System { operator: &operator, preconditioner: Some(&preconditioner) }.size()?;
        let settings = Settings { is_preconditioned: true, ..settings };
        Ok(Solver {
            sparse,
            operator,
            preconditioner,
            settings,
            null_space,
            memory: Mutex::default(),
        })
    }

    pub(crate) fn preconditioner_if_any(
        self,
        given: Option<Arc<dyn Operator<T>>>,
    ) -> Result<Solver<T, A, Arc<dyn Operator<T>>>> {
        let (size, is_preconditioned) = (self.operator.shape()[0], given.is_some());
        let mut solver = self.preconditioner(given.unwrap_or_else(|| Arc::new(Identity(size))))?;
        solver.settings.is_preconditioned = is_preconditioned;
        Ok(solver)
    }

    /// Sets up to 64 vectors that a singular operator maps to zero, such as the constants of a
    /// problem with only Neumann conditions. They are projected out of b, x and every residual, so a
    /// b that is slightly inconsistent is solved too. Residuals are then relative to the projected b.
    ///
    /// Across ranks, each gives its share of the vectors, and this is collective.
    pub fn null_space(self, vectors: impl IntoIterator<Item = Vec<T>>) -> Result<Self> {
        let mut vectors = Vec::from_iter(vectors);
        let is_given = !vectors.is_empty();
        let new = || NullSpace::new(&self.sparse, &self.operator, std::mem::take(&mut vectors));
        let null_space = is_given.then(|| together(&self.operator, new)).transpose()?;
        Ok(Self { null_space, memory: Mutex::default(), ..self })
    }

    /// Sets when later solves stop.
    pub fn set_stopping(&mut self, stopping: Stopping) {
        self.settings.stopping = stopping;
    }

    /// Sets when to stop.
    pub fn stopping(mut self, stopping: Stopping) -> Self {
        self.settings.stopping = stopping;
        self
    }

    /// Sets the iterations between the restarts of GMRES, from 1 to 1,000. The default is 30.
    pub fn restart(self, iterations: usize) -> Result<Self> {
        let methods = [Method::Gmres, Method::LeftGmres, Method::FlexibleGmres];
        self.deepened(&methods, "restart", iterations, LONGEST_RESTART)
    }

    /// Sets the s of IDR(s), from 1 to 8. The default is 4. Each more takes two vectors, and
    /// brings the iterations nearer to those of GMRES without restarts.
    pub fn shadow_space(self, vectors: usize) -> Result<Self> {
        self.deepened(&[Method::Idr], "shadow space", vectors, idr::MOST_SHADOWS)
    }

    /// Sets the l of BiCGStab(l), from 1 to 8. The default is 2. The element type must hold the l-th
    /// power of the preconditioned operator's norm.
    pub fn order(self, order: usize) -> Result<Self> {
        self.deepened(&[Method::BiCgStabL], "order", order, bicgstabl::HIGHEST_ORDER)
    }

    fn deepened(
        mut self,
        methods: &[Method],
        name: &'static str,
        depth: usize,
        most: usize,
    ) -> Result<Self> {
        if !(1..=most).contains(&depth) {
            return Err(invalid(name, format!("{depth} is not 1 to {most}")));
        }
        if methods.contains(&self.settings.method) {
            self.settings.depth = depth;
        }
        Ok(self)
    }

    /// The operator and the preconditioner.
    pub fn operators(&self) -> (&A, &M) {
        (&self.operator, &self.preconditioner)
    }

    /// The operator and the preconditioner, to change between solves.
    pub fn operators_mut(&mut self) -> (&mut A, &mut M) {
        self.memory.get_mut().steppers.iter_mut().for_each(Stepper::forget_graph);
        (&mut self.operator, &mut self.preconditioner)
    }

    /// Improves `x`, from what it holds, until `A · x = b` or something stops it. However it
    /// stops, `x` is finite, and its residual no larger than that of the guess.
    pub fn solve<'v>(
        &mut self,
        b: impl Into<Slice<'v, T>>,
        x: impl Into<SliceMut<'v, T>>,
    ) -> Result<Report> {
        self.solve_with(b, x, |_| ControlFlow::Continue(()))
    }

    /// As [`solve`](Self::solve), with a callback that learns of every iteration and can cancel.
    /// On a GPU its calls come in batches, so up to 32 more iterations may have run by then.
    pub fn solve_with<'v>(
        &mut self,
        b: impl Into<Slice<'v, T>>,
        x: impl Into<SliceMut<'v, T>>,
        mut callback: impl FnMut(Progress) -> ControlFlow<()>,
    ) -> Result<Report> {
        self.run(&self.sparse, Goal::Solution, b.into(), x.into(), &mut callback)
    }

    /// Solves for each b and x, and returns their reports in order. Each ends as it would alone, but
    /// eight at a time share every pass over the matrix. Each of those has a solver's vectors.
    ///
    /// ```
    /// # use wavelane_sparse::*;
    /// # let stream = Device::cpu().stream()?;
    /// # let sparse = Sparse::new(&stream)?;
    /// let a = sparse.upload(&Generator::Poisson2d(8).generate::<f64>()?)?;
    /// let b = [stream.upload(&[1.0; 64])?, stream.upload(&[2.0; 64])?];
    /// let mut x = [stream.zeros(64)?, stream.zeros(64)?];
    /// let reports = Solver::new(&sparse, Method::Cg, &a)?.solve_several(&b, &mut x)?;
    /// assert!(reports.iter().all(Report::converged));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn solve_several<'v>(
        &mut self,
        b: impl IntoIterator<Item: Into<Slice<'v, T>>>,
        x: impl IntoIterator<Item: Into<SliceMut<'v, T>>>,
    ) -> Result<Vec<Report>> {
        let (b, x) = (Vec::from_iter(b), Vec::from_iter(x));
        let (counts, sparse) = ([b.len(), x.len()], &self.sparse);
        let mut pairs =
            Vec::from_iter(b.into_iter().map(Into::into).zip(x.into_iter().map(Into::into)));
        self.with_job(sparse, Goal::Solution, |job, memory| {
            if let [b, x] = counts
                && b != x
            {
                return Err(invalid(
                    "solutions",
                    format!("there are {x}, for {b} right-hand sides"),
                ));
            }
            pairs.iter().try_for_each(|pair| job.check(pair))?;
            let batches = pairs.chunks_mut(BATCH).map(|batch| job.solve_several(memory, batch));
            Ok(batches.collect::<Result<Vec<_>>>()?.concat())
        })
    }

    fn run(
        &self,
        sparse: &Sparse,
        goal: Goal,
        b: Slice<'_, T>,
        mut x: SliceMut<'_, T>,
        callback: &mut dyn FnMut(Progress) -> ControlFlow<()>,
    ) -> Result<Report> {
        self.with_job(sparse, goal, |job, memory| job.solve(memory, (b, x.reborrow()), callback))
    }

    fn with_job<R>(
        &self,
        sparse: &Sparse,
        goal: Goal,
        mut work: impl FnMut(Job<'_, T>, &mut Memory<T>) -> Result<R>,
    ) -> Result<R> {
        let (spread, space): (&dyn Operator<T>, _) = (&self.operator, self.null_space.as_ref());
        let given = self.settings.is_preconditioned.then_some(&self.preconditioner as _);
        // Solving P·A·x = P·b is right also where A's adjoint has another null space, as projecting
        // b alone would not be.
        let projected = |inner| space.map(|space| Projected { inner, space, spread });
        let (operator, preconditioner) = (projected(spread), given.and_then(projected));
        let system = System {
            operator: operator.as_ref().map_or(spread, |projected| projected),
            preconditioner: preconditioner.as_ref().map(|projected| projected as _).or(given),
        };
        // A second thread that applies the solver meanwhile gets memory of its own.
        let (mut shared, mut private) = (self.memory.try_lock(), Memory::default());
        let memory = shared.as_deref_mut().unwrap_or(&mut private);
        let job = Job { sparse, settings: Settings { goal, ..self.settings }, system, space };
        together(spread, || work(job, memory))
    }
}

impl<T: Field, A: Operator<T>, M: Operator<T>> Operator<T> for Solver<T, A, M> {
    fn shape(&self) -> [usize; 2] {
        self.operator.shape()
    }

    fn apply(&self, sparse: &Sparse, x: Slice<'_, T>, mut y: SliceMut<'_, T>) -> Result<()> {
        crate::operator::check_lengths(self.shape(), x.len(), y.len())?;
        sparse.stream().check_operands(&[x.access()])?;
        sparse.stream().fill_zero(y.reborrow())?;
        self.run(sparse, Goal::Approximation, x, y, &mut |_| ControlFlow::Continue(())).map(drop)
    }

    fn reduction(&self) -> Option<&dyn Reduction> {
        self.operator.reduction()
    }
}

impl<T, A, M> fmt::Debug for Solver<T, A, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Solver").field(&self.settings).finish_non_exhaustive()
    }
}
