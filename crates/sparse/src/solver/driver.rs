//! Solving by runs. Each run finds a correction to x from the true residual, scaled to a norm near
//! one. So no sum overflows for the size of b, a recurrence that has drifted cannot claim
//! convergence, and x changes only once its new value has been checked.
//!
//! Where some rows are huge, the residual must also meet the tolerance with their weights. Even
//! their rounding errors would hide the other rows from a run, so it then leaves out those that are
//! solved.

use wavelane_hal::{Field, Slice, SliceMut};

use super::observer::Observer;
use super::pass::Extras;
use super::program::{D, Q, R, Step};
use super::state::{HISTORY, Halt, State};
use super::stepper::{OnHalt, Stage, Stepper, System};
use super::weights::Weights;
use super::{Method, Report, Status, Stopping, restart};
use crate::{Identity, Operator, Result, Sparse};

/// Sums of squares outside this range have overflowed, or lost digits to underflow.
const SAFE_SQUARES: std::ops::Range<f64> = 1e-280..f64::INFINITY;
const RESCUE_EXPONENT: i32 = 600;
const FIRST_BURST: u64 = 4;
/// The weighted residual is tested only if the huge rows make ‖b‖ so many times as large.
const LEAST_INFLATION: f64 = 16.0;

/// A failed run is repeated up to its best iteration, if its residual has since grown so much.
const RELAPSE: f64 = 100.0;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Goal {
    /// The true residual must meet the tolerance.
    Solution,
    /// The recurrence's word will do. Where the type cannot reach the tolerance, more runs would
    /// only use up the iterations, and the method around this one has its own check.
    Approximation,
}

#[derive(Clone, Copy)]
struct Norms {
    residual: f64,
    rhs: f64,
    x_is_finite: bool,
}

impl Norms {
    fn are_finite(&self) -> bool {
        self.x_is_finite && self.residual.is_finite() && self.rhs.is_finite()
    }

    fn relative(&self) -> f64 {
        if self.residual == 0.0 { 0.0 } else { self.residual / self.rhs }
    }
}

/// How good an x is.
#[derive(Clone, Copy)]
struct Standing {
    plain: Norms,
    /// The same, unless huge rows inflate b.
    weighted: Norms,
}

impl Standing {
    fn worst(&self) -> f64 {
        self.plain.relative().max(self.weighted.relative())
    }
}

/// How a run ended, and what it left in D.
struct Ending {
    state: State,
    standing: Standing,
    /// Its iteration with the least residual, if the last one's is far larger.
    relapsed_from: Option<u64>,
}

/// What a run starts from and aims at.
struct Aim {
    residual: f64,
    target: f64,
    /// What its residuals are reported relative to.
    unit: f64,
}

pub(super) struct Driver<'a, 'b, T> {
    pub sparse: &'a Sparse,
    pub system: System<'a, T>,
    pub stepper: &'a mut Stepper<T>,
    pub weights: Option<&'a Weights<T>>,
    pub stopping: Stopping,
    pub goal: Goal,
    pub observer: Observer<'b>,
}

impl<T: Field> Driver<'_, '_, T> {
    pub fn solve(mut self, b: Slice<'_, T>, mut x: SliceMut<'_, T>) -> Result<Report> {
        let mut now = self.measure(b, Some(x.as_shared()))?;
        let mut failure = (!now.plain.are_finite()).then_some(Status::NonFinite);
        if !now.plain.x_is_finite || (now.plain.rhs == 0.0 && now.plain.residual > 0.0) {
            self.sparse.stream().fill_zero(x.reborrow())?;
            now = self.measure(b, Some(x.as_shared()))?;
        }
        let ceiling = self.stopping.divergence * now.plain.rhs.max(now.plain.residual);
        let (mut iterations, mut has_broken_down) = (0, false);
        // The best x is in the spare vector, while a run goes on from a worse one.
        let (first, mut best, mut is_set_aside) = (now, now, false);
        self.observer.tell(0, now.worst());

        let status = loop {
            match failure.or(self.observer.verdict) {
                _ if self.meets(now.plain) && self.meets(now.weighted) => break Status::Converged,
                Some(failure) => break failure,
                None if iterations >= self.stopping.iterations => break Status::IterationLimit,
                None => {}
            }
            let most = self.stepper.program.cycle.unwrap_or(usize::MAX);
            let length = self.stepper.settings.length.max(1) as f64;
            let start = State {
                iteration_limit: most.min(self.stopping.iterations - iterations) as u64,
                ceiling,
                epsilon: T::EPSILON,
                noise: if has_broken_down { length.sqrt().recip() } else { 0.0 },
                ..State::default()
            };
            let Ending { state: end, standing: mut next, relapsed_from } =
                self.correct(now, b, x.as_shared(), start, Some(iterations))?;
            iterations += end.iterations as usize;
            self.observer.tell(iterations, next.worst());

            let can_restart = match self.stepper.settings.method {
                Method::BiCgStab => end.iterations > 0 || !has_broken_down,
                Method::Idr => end.iterations > 0,
                _ => false,
            };
            failure = match end.halt() {
                Halt::NonFinite => Some(Status::NonFinite),
                Halt::Divergence => Some(Status::Divergence),
                Halt::Breakdown if !can_restart => Some(Status::Breakdown),
                Halt::IndefinitePreconditioner => Some(Status::IndefinitePreconditioner),
                _ if !next.plain.are_finite() => Some(Status::NonFinite),
                _ => (next.plain.residual > ceiling).then_some(Status::Divergence),
            };
            has_broken_down = end.halt() == Halt::Breakdown;
            let gives_up = failure.is_some()
                || self.observer.verdict == Some(Status::Stalled)
                || iterations >= self.stopping.iterations;
            if let Some(iteration_limit) = relapsed_from.filter(|_| gives_up) {
                self.measure(b, Some(x.as_shared()))?;
                next = self
                    .correct(now, b, x.as_shared(), State { iteration_limit, ..start }, None)?
                    .standing;
            }
            if next.plain.are_finite() && (failure.is_none() || next.worst() < now.worst()) {
                let is_no_worse =
                    next.plain.residual <= first.plain.residual || self.meets(next.plain);
                if self.goal == Goal::Approximation || (is_no_worse && next.worst() <= best.worst())
                {
                    (best, is_set_aside) = (next, false);
                } else if !std::mem::replace(&mut is_set_aside, true) {
                    self.sparse.stream().copy(x.as_shared(), self.stepper.spare()?)?;
                }
                self.sparse.stream().copy(self.stepper.vector(D)?.as_shared(), x.reborrow())?;
                now = next;
            }
            if self.goal == Goal::Approximation && end.halt() == Halt::SmallResidual {
                break Status::Converged;
            }
        };
        if is_set_aside && status != Status::Converged {
            self.sparse.stream().copy(self.stepper.spare()?.as_shared(), x)?;
            now = best;
        }
        Ok(Report { status, iterations, residual: now.plain.relative() })
    }

    /// Does one run from the residual in R, and leaves the corrected x in D. The observer hears of
    /// it only if there is a count of `earlier` iterations.
    fn correct(
        &mut self,
        now: Standing,
        b: Slice<'_, T>,
        x: Slice<'_, T>,
        start: State,
        earlier: Option<usize>,
    ) -> Result<Ending> {
        let Aim { residual, target, unit } = self.aim(now, b, x)?;
        // A power of two, so that scaling rounds nothing.
        let scale = residual.log2().floor().clamp(-1000.0, 1000.0).exp2();
        let start = State {
            first_residual: residual / scale,
            target: target / scale,
            ceiling: start.ceiling / scale,
            ..start
        };
        self.restart(restart::Step::Begin, None, None, None, [1.0 / scale; 2])?;
        let (state, relapsed_from) = self.run(start, earlier, scale / unit)?;
        self.restart(restart::Step::Combine, None, None, Some(x), [scale; 2])?;
        Ok(Ending { state, standing: self.measure(b, None)?, relapsed_from })
    }

    fn meets(&self, norms: Norms) -> bool {
        norms.are_finite() && norms.residual <= self.stopping.target(norms.rhs)
    }

    /// Plans the next run, and takes out of R what that should not see.
    fn aim(&mut self, now: Standing, b: Slice<'_, T>, x: Slice<'_, T>) -> Result<Aim> {
        let Standing { plain, weighted } = now;
        let Some(weights) = self.weights.filter(|_| self.meets(plain)) else {
            let target = self.stopping.target(plain.rhs);
            return Ok(Aim { residual: plain.residual, target, unit: plain.rhs });
        };
        // The rows that are left out get half of the tolerance, and the run the other half.
        let half = self.stopping.target(weighted.rhs) / 2.0;
        let settled = [half / weights.huge_rows.sqrt(); 2];
        self.restart(restart::Step::Settle, weights.as_diagonal(), Some(b), None, settled)?;
        let residual = self.norms(None, b, Some(x))?.residual;
        let inflation = residual / weighted.residual;
        Ok(Aim { residual, target: half * inflation, unit: weighted.rhs * inflation })
    }

    /// Turns R into a correction in D. `unit` makes the run's residuals relative to b.
    fn run(
        &mut self,
        mut state: State,
        earlier: Option<usize>,
        unit: f64,
    ) -> Result<(State, Option<u64>)> {
        let Self { sparse, system, ref mut stepper, ref mut observer, .. } = *self;
        if stepper.settings.method == Method::Refinement {
            let identity = Identity(stepper.settings.length);
            stepper.apply(sparse, system.preconditioner.unwrap_or(&identity), R, D)?;
            return Ok((State { iterations: 1, ..state }, None));
        }
        stepper.reset(sparse, state)?;
        stepper.run(sparse, system, Stage::Start)?;
        let (mut least, mut best) = (state.first_residual, None);
        while state.halt() == Halt::No && (earlier.is_none() || observer.verdict.is_none()) {
            let done = state.iterations;
            if done > 0 {
                stepper.record_graph(sparse, system)?;
            }
            // Sums across processes already wait for the host, and all must stop at the same one.
            let is_in_step = sparse.is_cpu() || system.operator.reduction().is_some();
            let burst = if is_in_step { 1 } else { burst(&state, stepper.iterations_in_graph()) };
            stepper.iterate(sparse, system, burst)?;
            state = stepper.state(sparse)?;
            // The run's last iteration is told later, with its true residual.
            for iteration in done + 1..state.iterations + u64::from(state.halt() == Halt::No) {
                let residual = state.residual(iteration);
                if residual < least {
                    (least, best) = (residual, Some(iteration));
                }
                earlier.inspect(|earlier| {
                    observer.tell(earlier + iteration as usize, unit * residual)
                });
            }
        }
        stepper.run(sparse, system, Stage::Finish)?;
        let has_held = state.residual(state.iterations) <= RELAPSE * least;
        Ok((state, best.filter(|_| !has_held)))
    }

    /// Leaves the true residual of `x`, or without it of D, in R.
    fn measure(&mut self, b: Slice<'_, T>, x: Option<Slice<'_, T>>) -> Result<Standing> {
        match x {
            Some(x) => self.system.operator.apply(self.sparse, x, self.stepper.vector(Q)?)?,
            None => self.stepper.apply(self.sparse, self.system.operator, D, Q)?,
        }
        let plain = self.norms(None, b, x)?;
        let weighted = self.weights.map(|own| self.norms(own.as_diagonal(), b, x)).transpose()?;
        let weighted = weighted.filter(|weighted| LEAST_INFLATION * weighted.rhs < plain.rhs);
        Ok(Standing { plain, weighted: weighted.unwrap_or(plain) })
    }

    /// Leaves b − Q in R.
    fn norms(
        &mut self,
        weights: Option<Slice<'_, T>>,
        b: Slice<'_, T>,
        x: Option<Slice<'_, T>>,
    ) -> Result<Norms> {
        self.restart(restart::Step::Measure, weights, Some(b), x, [1.0; 2])?;
        let mut sums = self.stepper.sums(self.sparse)?;
        let factors = [sums[0].re, sums[1].re].map(|squares| match squares {
            _ if SAFE_SQUARES.contains(&squares) => 1.0,
            ..1.0 => 2f64.powi(RESCUE_EXPONENT),
            _ => 2f64.powi(-RESCUE_EXPONENT),
        });
        if factors != [1.0; 2] {
            self.restart(restart::Step::Measure, weights, Some(b), x, factors)?;
            sums = self.stepper.sums(self.sparse)?;
        }
        let [residual, rhs] = [0, 1].map(|i| sums[i].re.sqrt() / factors[i]);
        Ok(Norms { residual, rhs, x_is_finite: sums[2].re == 0.0 })
    }

    fn restart(
        &mut self,
        step: restart::Step,
        diagonal: Option<Slice<'_, T>>,
        b: Option<Slice<'_, T>>,
        x: Option<Slice<'_, T>>,
        factors: [f64; 2],
    ) -> Result<()> {
        let extras = Extras { diagonal, b, x, factors };
        self.stepper.step(self.sparse, self.system, Step::Restart(step), OnHalt::Run, extras)
    }
}

/// The iterations to enqueue before looking again. Operators that run past the halt are wasted, so
/// this is about half of what the recent rate says is left.
fn burst(state: &State, multiple: usize) -> usize {
    let (done, span) = (state.iterations, state.iterations.min(HISTORY as u64 / 2));
    let wanted = if done == 0 {
        FIRST_BURST
    } else {
        let latest = state.residual(done);
        let rate = (state.residual(done - span) / latest).ln() / span as f64;
        let left = (latest / state.target).ln() / rate;
        if left > 0.0 { (left / 2.0).ceil() as u64 } else { u64::MAX }
    };
    let wanted = wanted.clamp(2, (2 * done).clamp(FIRST_BURST, HISTORY as u64));
    wanted.next_multiple_of(multiple as u64).min(state.iteration_limit - done) as usize
}
