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

/// How a solve stands between its runs.
#[derive(Clone, Copy)]
pub(super) struct Course {
    first: Standing,
    now: Standing,
    best: Standing,
    /// The best x is in the spare vector, while a run goes on from a worse one.
    is_set_aside: bool,
    has_broken_down: bool,
    ceiling: f64,
    iterations: usize,
    /// What the last run ended the solve with.
    verdict: Option<Status>,
}

/// A run that is under way.
pub(super) struct Run {
    /// Before it was scaled.
    start: State,
    state: State,
    scale: f64,
    /// What makes its residuals relative to b.
    unit: f64,
    /// The observer hears of it only if there is a count of earlier iterations.
    earlier: Option<usize>,
    /// Its least residual so far, and the iteration that had it.
    least: (f64, Option<u64>),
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
    pub b: Slice<'a, T>,
    pub x: SliceMut<'a, T>,
}

/// Where the x that is measured lies.
#[derive(Clone, Copy, PartialEq)]
enum Candidate {
    X,
    Corrected,
}

impl<T: Field> Driver<'_, '_, T> {
    pub fn solve(mut self) -> Result<Report> {
        let (mut course, mut last) = (self.begin()?, None);
        while let Some(mut run) = self.go_on(&mut course, last)? {
            self.complete(&mut run)?;
            last = Some(run);
        }
        self.end(course)
    }

    pub fn begin(&mut self) -> Result<Course> {
        let mut now = self.measure(Candidate::X)?;
        let failure = (!now.plain.are_finite()).then_some(Status::NonFinite);
        if !now.plain.x_is_finite || (now.plain.rhs == 0.0 && now.plain.residual > 0.0) {
            self.sparse.stream().fill_zero(self.x.reborrow())?;
            now = self.measure(Candidate::X)?;
        }
        self.observer.tell(0, now.worst());
        Ok(Course {
            first: now,
            now,
            best: now,
            is_set_aside: false,
            has_broken_down: false,
            ceiling: self.stopping.divergence * now.plain.rhs.max(now.plain.residual),
            iterations: 0,
            verdict: failure,
        })
    }

    /// A run that needs iterations: this one, or a later one. There is none once the solve is over.
    pub fn go_on(&mut self, course: &mut Course, mut current: Option<Run>) -> Result<Option<Run>> {
        loop {
            match current {
                Some(run) if self.is_running(&run) => return Ok(Some(run)),
                Some(run) => self.judge(course, run)?,
                None => {}
            }
            if self.status(course).is_some() {
                return Ok(None);
            }
            let most = self.stepper.program.cycle.unwrap_or(usize::MAX);
            let length = self.stepper.settings.length.max(1) as f64;
            let start = State {
                iteration_limit: most.min(self.stopping.iterations - course.iterations) as u64,
                ceiling: course.ceiling,
                epsilon: T::EPSILON,
                noise: if course.has_broken_down { length.sqrt().recip() } else { 0.0 },
                ..State::default()
            };
            current = Some(self.open(course.now, start, Some(course.iterations))?);
        }
    }

    pub fn end(&mut self, course: Course) -> Result<Report> {
        let status = self.status(&course).unwrap_or(Status::IterationLimit);
        let Course { mut now, best, iterations, .. } = course;
        if course.is_set_aside && status != Status::Converged {
            self.sparse.stream().copy(self.stepper.spare()?.as_shared(), self.x.reborrow())?;
            now = best;
        }
        Ok(Report { status, iterations, residual: now.plain.relative() })
    }

    /// Why the solve is over, if it is.
    fn status(&self, &Course { now, verdict, iterations, .. }: &Course) -> Option<Status> {
        if self.meets(now.plain) && self.meets(now.weighted) {
            return Some(Status::Converged);
        }
        let limit = (iterations >= self.stopping.iterations).then_some(Status::IterationLimit);
        verdict.or(self.observer.verdict).or(limit)
    }

    /// Closes a run, and takes its x if that is worth going on from.
    fn judge(&mut self, course: &mut Course, run: Run) -> Result<()> {
        let (start, Course { first, now, best, .. }) = (run.start, *course);
        let Ending { state: end, standing: mut next, relapsed_from } = self.close(run)?;
        course.iterations += end.iterations as usize;
        self.observer.tell(course.iterations, next.worst());

        let can_restart = match self.stepper.settings.method {
            Method::BiCgStab | Method::BiCgStabL | Method::QmrCgStab => {
                end.iterations > 0 || !course.has_broken_down
            }
            Method::Idr => end.iterations > 0,
            _ => false,
        };
        let failure = match end.halt() {
            Halt::NonFinite => Some(Status::NonFinite),
            Halt::Divergence => Some(Status::Divergence),
            Halt::Breakdown if !can_restart => Some(Status::Breakdown),
            Halt::IndefinitePreconditioner => Some(Status::IndefinitePreconditioner),
            _ if !next.plain.are_finite() => Some(Status::NonFinite),
            _ => (next.plain.residual > course.ceiling).then_some(Status::Divergence),
        };
        course.has_broken_down = end.halt() == Halt::Breakdown;
        let gives_up = failure.is_some()
            || self.observer.verdict == Some(Status::Stalled)
            || course.iterations >= self.stopping.iterations;
        if let Some(iteration_limit) = relapsed_from.filter(|_| gives_up) {
            self.measure(Candidate::X)?;
            let mut again = self.open(now, State { iteration_limit, ..start }, None)?;
            self.complete(&mut again)?;
            next = self.close(again)?.standing;
        }
        if next.plain.are_finite() && (failure.is_none() || next.worst() < now.worst()) {
            let stream = self.sparse.stream();
            let is_no_worse = next.plain.residual <= first.plain.residual || self.meets(next.plain);
            if self.goal == Goal::Approximation || (is_no_worse && next.worst() <= best.worst()) {
                (course.best, course.is_set_aside) = (next, false);
            } else if !std::mem::replace(&mut course.is_set_aside, true) {
                stream.copy(self.x.as_shared(), self.stepper.spare()?)?;
            }
            stream.copy(self.stepper.vector(D)?.as_shared(), self.x.reborrow())?;
            course.now = next;
        }
        let is_enough = self.goal == Goal::Approximation && end.halt() == Halt::SmallResidual;
        course.verdict = is_enough.then_some(Status::Converged).or(failure);
        Ok(())
    }

    /// Starts a run, which turns the residual in R into a correction in D.
    fn open(&mut self, now: Standing, start: State, earlier: Option<usize>) -> Result<Run> {
        let Aim { residual, target, unit } = self.aim(now)?;
        // A power of two, so that scaling rounds nothing.
        let scale = residual.log2().floor().clamp(-1000.0, 1000.0).exp2();
        let mut state = State {
            first_residual: residual / scale,
            target: target / scale,
            ceiling: start.ceiling / scale,
            ..start
        };
        self.restart(restart::Step::Begin, None, Candidate::X, [1.0 / scale; 2])?;
        let Self { sparse, system, ref mut stepper, .. } = *self;
        if stepper.settings.method == Method::Refinement {
            let identity = Identity(stepper.settings.length);
            stepper.apply(sparse, system.preconditioner.unwrap_or(&identity), R, D)?;
            state = State { iterations: 1, halt: Halt::EndOfRun as u32, ..state };
        } else {
            stepper.reset(sparse, state)?;
            stepper.run(sparse, system, Stage::Start)?;
        }
        Ok(Run {
            start,
            state,
            scale,
            unit: scale / unit,
            earlier,
            least: (state.first_residual, None),
        })
    }

    fn is_running(&self, run: &Run) -> bool {
        run.state.halt() == Halt::No && (run.earlier.is_none() || self.observer.verdict.is_none())
    }

    fn complete(&mut self, run: &mut Run) -> Result<()> {
        while self.is_running(run) {
            if run.state.iterations > 0 {
                self.stepper.record_graph(self.sparse, self.system)?;
            }
            let burst = self.burst(run);
            self.stepper.iterate(self.sparse, self.system, burst)?;
            self.look(run)?;
        }
        Ok(())
    }

    /// The iterations to enqueue before looking again.
    pub fn burst(&self, run: &Run) -> usize {
        // Sums across processes already wait for the host, and all must stop at the same one.
        let is_in_step = self.sparse.is_cpu() || self.system.operator.reduction().is_some();
        if is_in_step { 1 } else { burst(&run.state, self.stepper.iterations_in_graph()) }
    }

    /// Waits for the iterations so far, and tells the observer of them.
    pub fn look(&mut self, run: &mut Run) -> Result<()> {
        let (done, state) = (run.state.iterations, self.stepper.state(self.sparse)?);
        // The run's last iteration is told later, with its true residual.
        for iteration in done + 1..state.iterations + u64::from(state.halt() == Halt::No) {
            let residual = state.residual(iteration);
            if residual < run.least.0 {
                run.least = (residual, Some(iteration));
            }
            if let Some(earlier) = run.earlier {
                self.observer.tell(earlier + iteration as usize, run.unit * residual);
            }
        }
        run.state = state;
        Ok(())
    }

    /// Leaves the corrected x in D.
    fn close(&mut self, Run { state, scale, least, .. }: Run) -> Result<Ending> {
        self.stepper.run(self.sparse, self.system, Stage::Finish)?;
        let has_held = state.residual(state.iterations) <= RELAPSE * least.0;
        self.restart(restart::Step::Combine, None, Candidate::X, [scale; 2])?;
        let standing = self.measure(Candidate::Corrected)?;
        Ok(Ending { state, standing, relapsed_from: least.1.filter(|_| !has_held) })
    }

    fn meets(&self, norms: Norms) -> bool {
        norms.are_finite() && norms.residual <= self.stopping.target(norms.rhs)
    }

    /// Plans the next run, and takes out of R what that should not see.
    fn aim(&mut self, now: Standing) -> Result<Aim> {
        let Standing { plain, weighted } = now;
        let Some(weights) = self.weights.filter(|_| self.meets(plain)) else {
            let target = self.stopping.target(plain.rhs);
            return Ok(Aim { residual: plain.residual, target, unit: plain.rhs });
        };
        // The rows that are left out get half of the tolerance, and the run the other half.
        let half = self.stopping.target(weighted.rhs) / 2.0;
        let settled = [half / weights.huge_rows.sqrt(); 2];
        self.restart(restart::Step::Settle, weights.as_diagonal(), Candidate::X, settled)?;
        let residual = self.norms(None, Candidate::X)?.residual;
        let inflation = residual / weighted.residual;
        Ok(Aim { residual, target: half * inflation, unit: weighted.rhs * inflation })
    }

    /// Leaves the true residual in R.
    fn measure(&mut self, x: Candidate) -> Result<Standing> {
        let Self { sparse, system: System { operator, .. }, ref mut stepper, .. } = *self;
        match x {
            Candidate::X => operator.apply(sparse, self.x.as_shared(), stepper.vector(Q)?)?,
            Candidate::Corrected => stepper.apply(sparse, operator, D, Q)?,
        }
        let plain = self.norms(None, x)?;
        let weighted = self.weights.map(|own| self.norms(own.as_diagonal(), x)).transpose()?;
        let weighted = weighted.filter(|weighted| LEAST_INFLATION * weighted.rhs < plain.rhs);
        Ok(Standing { plain, weighted: weighted.unwrap_or(plain) })
    }

    /// Leaves b − Q in R.
    fn norms(&mut self, weights: Option<Slice<'_, T>>, x: Candidate) -> Result<Norms> {
        self.restart(restart::Step::Measure, weights, x, [1.0; 2])?;
        let mut sums = self.stepper.sums(self.sparse)?;
        let factors = [sums[0].re, sums[1].re].map(|squares| match squares {
            _ if SAFE_SQUARES.contains(&squares) => 1.0,
            ..1.0 => 2f64.powi(RESCUE_EXPONENT),
            _ => 2f64.powi(-RESCUE_EXPONENT),
        });
        if factors != [1.0; 2] {
            self.restart(restart::Step::Measure, weights, x, factors)?;
            sums = self.stepper.sums(self.sparse)?;
        }
        let [residual, rhs] = [0, 1].map(|i| sums[i].re.sqrt() / factors[i]);
        Ok(Norms { residual, rhs, x_is_finite: sums[2].re == 0.0 })
    }

    fn restart(
        &mut self,
        step: restart::Step,
        diagonal: Option<Slice<'_, T>>,
        x: Candidate,
        factors: [f64; 2],
    ) -> Result<()> {
        let x = (x == Candidate::X).then(|| self.x.as_shared());
        let extras = Extras { diagonal, b: Some(self.b), x, factors };
        self.stepper.step(self.sparse, self.system, Step::Restart(step), OnHalt::Run, extras)
    }
}

/// Operators that run past the halt are wasted, so this is about half of what the recent rate says is left.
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
