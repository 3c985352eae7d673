//! Timing a problem's solvers, and recording the outcome.

use std::time::{Duration, Instant};

use wavelane_hal::{Element, ViewMut};

use super::selector::no_solver;
use super::{Consideration, Problem, Selector, Verdict};
use crate::verify::{Expected, Sample, Specimen};
use crate::{Error, Handle, Result, median_time};

/// An offer estimated this many times slower than the best is not worth compiling.
const HOPELESS: u32 = 4;
const SAMPLES: usize = 7;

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
    /// `run` enqueues a plan on scratch inputs and `output`, which must then match `reference`.
    ///
    /// If the records cannot be saved that is an error, though they stay in use in memory.
    pub fn tune<T: Element, const N: usize>(
        &self,
        handle: &Handle,
        problem: &P,
        budget: Duration,
        mut output: Specimen<T, N>,
        reference: impl FnMut([usize; N]) -> Expected,
        mut run: impl FnMut(&P::Plan, ViewMut<'_, T, N>) -> Result<()>,
    ) -> Result<Vec<Timing>> {
        let (start, signature, cache) = (Instant::now(), problem.signature(), handle.cache());
        let mut field = self.field(handle, problem);
        let cutoff = field.allowed.first().map(|best| best.estimate.saturating_mul(HOPELESS));
        let sample = Sample::new(output.layout().shape, reference);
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
            let checked = (offer.build)(handle.loader()).and_then(|plan| {
                output.restore()?;
                run(&plan, output.view_mut()?)?;
                Ok((sample.compare(&output)?, plan))
            });
            let failure = match checked {
                Ok((comparison, plan)) if comparison.passed() => {
                    let time =
                        median_time(handle.stream(), SAMPLES, || run(&plan, output.view_mut()?))?;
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
