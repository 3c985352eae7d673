//! Timing a problem's solvers, and recording the outcome.

use std::time::{Duration, Instant};

use super::selector::no_solver;
use super::{Consideration, Problem, Selector, Verdict};
use crate::verify::Comparison;
use crate::{Error, Handle, Result, median_time};

/// An offer estimated this many times slower than the best is not worth compiling.
const HOPELESS: u32 = 4;
const SAMPLES: usize = 7;

/// Scratch copies of a problem's operands, on which candidates are checked and timed.
pub trait Trial<P: Problem> {
    /// Enqueues the plan once.
    fn run(&mut self, plan: &P::Plan) -> Result<()>;

    /// Spoils the output, runs the plan, and compares what it wrote with the reference.
    fn check(&mut self, plan: &P::Plan) -> Result<Comparison>;
}

/// The measured time of a solver whose output was right.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timing {
    /// The solver's full name.
    pub solver: String,
    /// The median time of one call.
    pub time: Duration,
    /// The scratch memory that it needs.
    pub workspace: usize,
}

impl<P: Problem> Selector<P> {
    /// Times the promising solvers, best estimate first, and returns them fastest first. Later
    /// calls use the winner. No new candidate starts after `budget`, once one has passed.
    ///
    /// If the records cannot be saved that is an error, though they stay in use in memory.
    pub fn tune(
        &self,
        handle: &Handle,
        problem: &P,
        budget: Duration,
        trial: &mut dyn Trial<P>,
    ) -> Result<Vec<Timing>> {
        let (start, signature, cache) = (Instant::now(), problem.signature(), handle.cache());
        let mut field = self.field(handle, problem);
        let cutoff = field.allowed.first().map(|best| best.estimate.saturating_mul(HOPELESS));
        let mut timings = Vec::new();
        for offer in field.allowed {
            if !timings.is_empty() && (Some(offer.estimate) > cutoff || start.elapsed() > budget) {
                break;
            }
            let (solver, workspace) = (offer.name, offer.traits.workspace);
            let record = |time| {
                cache.records().add(handle.device().properties(), &signature, &solver, time);
                cache.invalidate_plans();
            };
            let checked =
                (offer.build)(handle.loader()).and_then(|plan| Ok((trial.check(&plan)?, plan)));
            let failure = match checked {
                Ok((comparison, plan)) if comparison.passed() => {
                    let time = median_time(handle.stream(), SAMPLES, || trial.run(&plan))?;
                    record(Some(time));
                    timings.push(Timing { solver, time, workspace });
                    continue;
                }
                Ok((comparison, _)) => {
                    record(None);
                    comparison.to_string()
                }
                Err(error @ (Error::Compile { .. } | Error::MissingKernel { .. })) => {
                    error.to_string()
                }
                Err(error) => return Err(error),
            };
            log::warn!("{solver} cannot win {signature}: {failure}");
            let verdict = Verdict::Failed(failure);
            field.rejected.push(Consideration { solver, estimate: None, workspace, verdict });
        }
        cache.flush()?;
        timings.sort_by_key(|timing| timing.time);
        if timings.is_empty() { Err(no_solver(problem, &field.rejected)) } else { Ok(timings) }
    }
}
