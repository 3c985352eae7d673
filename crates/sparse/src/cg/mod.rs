//! Conjugate gradients, written once over a few fused steps.

mod cpu;
mod gpu;
mod state;

pub(crate) use gpu::kernels;

use std::fmt;

use wavelane_hal::{Buffer, Real, Slice, SliceMut};

use crate::error::expect_size;
use crate::{Operator, Report, Result, Sparse, Status, Stopping};
use state::{Halt, State, Step};

/// Below this, a sum of squares has lost digits to underflow.
const SMALLEST_SQUARES: f64 = 1e-290;

/// Conjugate gradients, for a symmetric definite operator. One solver serves many right-hand sides.
pub struct Cg<'a, T> {
    sparse: Sparse,
    operator: &'a dyn Operator<T>,
    preconditioner: Option<&'a dyn Operator<T>>,
    stopping: Stopping,
    engine: Engine,
    r: Buffer<T>,
    p: Buffer<T>,
    q: Buffer<T>,
}

enum Engine {
    Cpu(State),
    Gpu(Box<gpu::Engine>),
}

/// How the preconditioner reaches the steps.
#[derive(Clone, Copy)]
enum Preconditioning<'a, T> {
    None,
    /// Applied inside the steps.
    Diagonal(Slice<'a, T>),
    /// Applied between them, into q.
    General,
}

/// What the steps work on. All have one length. q holds A·x, A·p or M·r in turn.
struct Vectors<'a, T> {
    x: SliceMut<'a, T>,
    r: SliceMut<'a, T>,
    p: SliceMut<'a, T>,
    q: Slice<'a, T>,
    b: Slice<'a, T>,
    preconditioning: Preconditioning<'a, T>,
}

impl<'a, T: Real> Cg<'a, T> {
    /// A solver for a square operator, with no preconditioner and the default [`Stopping`].
    pub fn new(sparse: &Sparse, operator: &'a dyn Operator<T>) -> Result<Self> {
        let ([rows, columns], stream) = (operator.shape(), sparse.stream());
        expect_size("the column count", columns, rows)?;
        let engine = if stream.device().is_cpu() {
            Engine::Cpu(State::default())
        } else {
            Engine::Gpu(Box::new(gpu::Engine::new(&sparse.handle, T::TYPE, rows)?))
        };
        let (r, p, q) = (stream.zeros(rows)?, stream.zeros(rows)?, stream.zeros(rows)?);
        Ok(Self {
            sparse: sparse.clone(),
            operator,
            preconditioner: None,
            stopping: Stopping::new(),
            engine,
            r,
            p,
            q,
        })
    }

    /// Uses a symmetric definite approximation of the operator's inverse.
    pub fn preconditioner(self, preconditioner: &'a dyn Operator<T>) -> Result<Self> {
        for side in preconditioner.shape() {
            expect_size("the size of the preconditioner", side, self.r.len())?;
        }
        Ok(Self { preconditioner: Some(preconditioner), ..self })
    }

    /// Sets when to stop.
    pub fn stopping(self, stopping: Stopping) -> Self {
        Self { stopping, ..self }
    }

    /// Improves `x`, from what it holds, until `operator · x = b` or something stops it.
    pub fn solve<'v>(
        &mut self,
        b: impl Into<Slice<'v, T>>,
        x: impl Into<SliceMut<'v, T>>,
    ) -> Result<Report> {
        let (b, mut x) = (b.into(), x.into());
        expect_size("the length of b", b.len(), self.r.len())?;
        expect_size("the length of x", x.len(), self.r.len())?;
        self.stopping.check()?;
        self.sparse.stream().check_operands(&[b.access(), x.access()])?;

        // The recurrence drifts from the true residual, so each run is judged by a fresh start.
        let mut last = State::default();
        loop {
            let mut state = self.restart(b, &mut x, last.iterations)?;
            if state.rhs_sum == 0.0 {
                self.sparse.stream().fill_zero(x)?;
                return Ok(Report { status: Status::Converged, iterations: 0, residual: 0.0 });
            }
            let (residual, rhs_norm) = (state.residual_squares.sqrt(), state.rhs_squares.sqrt());
            let target = self.stopping.target(rhs_norm);
            let status = match last.halt() {
                _ if !(residual + rhs_norm).is_finite() => Status::NonFinite,
                _ if state.rhs_squares < SMALLEST_SQUARES => Status::Breakdown,
                _ if residual <= target => Status::Converged,
                Halt::Breakdown => Status::Breakdown,
                Halt::NonFinite => Status::NonFinite,
                _ if state.iterations >= state.iteration_limit => Status::IterationLimit,
                _ => {
                    state.target_squares = target * target;
                    last = self.iterate(b, &mut x, state)?;
                    continue;
                }
            };
            return Ok(Report {
                status,
                iterations: state.iterations as usize,
                residual: residual / rhs_norm,
            });
        }
    }

    fn restart(
        &mut self,
        b: Slice<'_, T>,
        x: &mut SliceMut<'_, T>,
        iterations: u64,
    ) -> Result<State> {
        self.set_state(State::new(iterations, self.stopping.iterations as u64))?;
        self.operator.apply(&self.sparse, x.as_shared(), self.q.as_slice_mut())?;
        self.step(Step::Restart, b, x)?;
        self.state()
    }

    /// Iterates until the steps halt. With a diagonal preconditioner, an iteration is one product
    /// and 13 passes over a vector.
    fn iterate(
        &mut self,
        b: Slice<'_, T>,
        x: &mut SliceMut<'_, T>,
        mut state: State,
    ) -> Result<State> {
        self.set_state(state)?;
        while state.halt() == Halt::No {
            // Products past the halt are wasted, so a GPU's bursts stay a small part of the whole.
            let burst = match self.engine {
                Engine::Cpu(_) => 1,
                Engine::Gpu(_) => (state.iterations / 8).clamp(4, 32),
            };
            for _ in 0..burst.min(state.iteration_limit - state.iterations) {
                if let Some(general) = self.preconditioner.filter(|m| m.as_diagonal().is_none()) {
                    general.apply(&self.sparse, self.r.as_slice(), self.q.as_slice_mut())?;
                    self.step(Step::Rho, b, x)?;
                }
                self.step(Step::Direction, b, x)?;
                self.operator.apply(&self.sparse, self.p.as_slice(), self.q.as_slice_mut())?;
                self.step(Step::Curvature, b, x)?;
                self.step(Step::Advance, b, x)?;
            }
            state = self.state()?;
        }
        Ok(state)
    }

    fn step(&mut self, step: Step, b: Slice<'_, T>, x: &mut SliceMut<'_, T>) -> Result<()> {
        let preconditioning = match self.preconditioner.map(Operator::as_diagonal) {
            None => Preconditioning::None,
            Some(None) => Preconditioning::General,
            Some(Some(diagonal)) => {
                expect_size(
                    "the length of the preconditioner's diagonal",
                    diagonal.len(),
                    b.len(),
                )?;
                Preconditioning::Diagonal(diagonal)
            }
        };
        let (r, p, q) = (self.r.as_slice_mut(), self.p.as_slice_mut(), self.q.as_slice());
        let (stream, vectors) =
            (self.sparse.stream(), Vectors { x: x.reborrow(), r, p, q, b, preconditioning });
        match &mut self.engine {
            Engine::Cpu(state) => stream.run_on_host(&[], || cpu::run(step, state, vectors))?,
            // SAFETY: `solve` and the check above have made sure that the lengths agree.
            Engine::Gpu(engine) => unsafe { engine.run(stream, step, vectors) },
        }
    }

    fn state(&self) -> Result<State> {
        match &self.engine {
            Engine::Cpu(state) => Ok(*state),
            Engine::Gpu(engine) => engine.state(self.sparse.stream()),
        }
    }

    fn set_state(&mut self, state: State) -> Result<()> {
        match &mut self.engine {
            Engine::Cpu(held) => *held = state,
            Engine::Gpu(engine) => engine.set_state(self.sparse.stream(), state)?,
        }
        Ok(())
    }
}

impl<T: Real> fmt::Debug for Cg<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cg")
            .field("size", &self.r.len())
            .field("stopping", &self.stopping)
            .finish_non_exhaustive()
    }
}
