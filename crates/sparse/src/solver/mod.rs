//! Iterative solvers. Each method is a short program of fused steps, which one stepper runs on any
//! device and one driver restarts from the true residual.

mod bicgstab;
mod cg;
mod driver;
mod gmres;
mod idr;
mod method;
mod minres;
mod null_space;
mod observer;
mod pass;
mod program;
mod restart;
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

use crate::error::{expect_size, expect_square, forbid_capture, invalid};
use crate::operator::together;
use crate::{Identity, Operator, Reduction, Result, Sparse};
use driver::{Driver, Goal};
use null_space::{NullSpace, Projected};
use observer::Observer;
use program::MethodSettings;
use stepper::{Stepper, System};
use weights::{Survey, Weights};

pub(crate) const USUAL_RESTART: usize = 30;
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

/// What one solve leaves for the next.
struct Memory<T> {
    stepper: Option<Stepper<T>>,
    weights: Option<Weights<T>>,
}

impl<T> Default for Memory<T> {
    fn default() -> Self {
        Self { stepper: None, weights: None }
    }
}

#[derive(Debug, Clone, Copy)]
struct Settings {
    method: Method,
    restart: usize,
    stopping: Stopping,
    goal: Goal,
    is_preconditioned: bool,
}

impl<T: Field, A: Operator<T>> Solver<T, A> {
    /// A solver for a square operator, with no preconditioner and the default [`Stopping`].
    pub fn new(sparse: &Sparse, method: Method, operator: A) -> Result<Self> {
        let preconditioner = Identity(expect_square(operator.shape())?);
        let (restart, stopping, goal) = (USUAL_RESTART, Stopping::new(), Goal::Solution);
        let settings = Settings { method, restart, stopping, goal, is_preconditioned: false };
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
    pub fn restart(mut self, iterations: usize) -> Result<Self> {
        if !(1..=LONGEST_RESTART).contains(&iterations) {
            return Err(invalid("restart", format!("{iterations} is not 1 to {LONGEST_RESTART}")));
        }
        self.settings.restart = iterations;
        Ok(self)
    }

    /// The operator and the preconditioner.
    pub fn operators(&self) -> (&A, &M) {
        (&self.operator, &self.preconditioner)
    }

    /// The operator and the preconditioner, to change between solves.
    pub fn operators_mut(&mut self) -> (&mut A, &mut M) {
        self.memory.get_mut().stepper.iter_mut().for_each(Stepper::forget_graph);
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

    fn run(
        &self,
        sparse: &Sparse,
        goal: Goal,
        b: Slice<'_, T>,
        mut x: SliceMut<'_, T>,
        callback: &mut dyn FnMut(Progress) -> ControlFlow<()>,
    ) -> Result<Report> {
        let preconditioner = self.settings.is_preconditioned.then_some(&self.preconditioner as _);
        let system = System { operator: &self.operator, preconditioner };
        // A second thread that applies the solver meanwhile gets memory of its own.
        let (mut shared, mut private) = (self.memory.try_lock(), Memory::default());
        let memory = shared.as_deref_mut().unwrap_or(&mut private);
        let settings = Settings { goal, ..self.settings };
        together(&self.operator, || {
            let (x, observer) = (x.reborrow(), Observer::new(callback, settings.stopping.patience));
            check(sparse, settings, system, b, &x)?;
            match &self.null_space {
                Some(space) => {
                    solve_projected(sparse, settings, (system, space), memory, b, x, observer)
                }
                None => solve(sparse, settings, system, memory, b, x, observer),
            }
        })
    }
}

fn check<T: Field>(
    sparse: &Sparse,
    settings: Settings,
    system: System<'_, T>,
    b: Slice<'_, T>,
    x: &SliceMut<'_, T>,
) -> Result<()> {
    let length = system.size()?;
    expect_size("the length of b", b.len(), length)?;
    expect_size("the length of x", x.len(), length)?;
    settings.stopping.check()?;
    forbid_capture(sparse.stream(), "a solve")?;
    Ok(sparse.stream().check_operands(&[b.access(), x.access()])?)
}

/// Solves P·A·x = P·b. That is right also where A's adjoint has another null space, as projecting b
/// alone would not be.
fn solve_projected<T: Field>(
    sparse: &Sparse,
    settings: Settings,
    (System { operator: spread, preconditioner }, space): (System<'_, T>, &NullSpace<T>),
    memory: &mut Memory<T>,
    b: Slice<'_, T>,
    mut x: SliceMut<'_, T>,
    observer: Observer<'_>,
) -> Result<Report> {
    let projected = |inner| Projected { inner, space, spread };
    let (operator, preconditioner) = (projected(spread), preconditioner.map(projected));
    let system = System {
        operator: &operator,
        preconditioner: preconditioner.as_ref().map(|given| given as _),
    };
    space.rhs.lend(sparse.stream(), |mut rhs| {
        sparse.stream().copy(b, rhs.reborrow())?;
        // Twice, since b may lie almost wholly in the null space.
        (0..2).try_for_each(|_| space.project(sparse, spread.reduction(), rhs.reborrow()))?;
        space.project(sparse, spread.reduction(), x.reborrow())?;
        solve(sparse, settings, system, memory, rhs.as_shared(), x, observer)
    })
}

/// Apart from [`Solver`], so that it is compiled once for all types of operator.
fn solve<T: Field>(
    sparse: &Sparse,
    Settings { method, restart, stopping, goal, .. }: Settings,
    system: System<'_, T>,
    Memory { stepper, weights }: &mut Memory<T>,
    b: Slice<'_, T>,
    x: SliceMut<'_, T>,
    observer: Observer<'_>,
) -> Result<Report> {
    let length = b.len();
    let settings = |system: System<'_, T>| MethodSettings {
        method,
        restart,
        length,
        preconditioning: system.preconditioning(method),
    };
    // The last solve's stepper serves for the survey, whether or not it had weights.
    let fits = |known: &Stepper<T>| {
        MethodSettings { preconditioning: known.settings.preconditioning, ..settings(system) }
            == known.settings
    };
    let stepper = match stepper.take().filter(fits) {
        Some(known) => stepper.insert(known),
        None => stepper.insert(Stepper::new(sparse, settings(system))?),
    };
    let has_use_for_weights = goal == Goal::Solution || system.preconditioner.is_none();
    let weights =
        if has_use_for_weights { Survey { sparse, system, stepper }.weigh(weights)? } else { None };
    // Without any preconditioner, the huge rows would be all that the method sees.
    let preconditioner = system.preconditioner.or(weights.map(|weights| weights as _));
    let system = System { operator: system.operator, preconditioner };
    if stepper.settings != settings(system) {
        *stepper = Stepper::new(sparse, settings(system))?;
    }
    let weights = weights.filter(|_| goal == Goal::Solution);
    Driver { sparse, system, stepper, weights, stopping, goal, observer }.solve(b, x)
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
