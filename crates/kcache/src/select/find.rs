//! Finding a problem's fastest solver: from the records, or by timing.

use std::time::{Duration, Instant};

use wavelane_hal::{Element, ViewMut};

use super::ranking::{Candidate, Ranking, Terms};
use super::trial::{Trial, build_in_parallel};
use super::{Basis, Problem, Selector, Solution, Verdict};
use crate::records::{Kind, Layer, Outcome};
use crate::verify::{Expected, Specimen};
use crate::{Handle, Result};

/// Which records of the very problem may stand in for timing it again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reuse {
    /// None.
    #[default]
    Nothing,
    /// The user's.
    UserRecords,
    /// The user's, else installed ones.
    AllRecords,
}

/// What is timed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Effort {
    /// Nothing: the answer is what a plain call goes by.
    Estimate,
    /// The offers whose kernels serve many shapes.
    Generic,
    /// Also those that [only tuning](super::Offer::tuning_only) compiles.
    #[default]
    Full,
}

/// How to [find](Selector::find). The default times every promising offer afresh.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Find {
    budget: Duration,
    reuse: Reuse,
    effort: Effort,
    within: f64,
}

impl Default for Find {
    fn default() -> Self {
        Self { budget: Duration::MAX, reuse: Reuse::Nothing, effort: Effort::Full, within: 4.0 }
    }
}

impl Find {
    /// The default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Once an offer has passed, starts no compile after half this time, and no timing after it.
    pub fn budget(self, budget: Duration) -> Self {
        Self { budget, ..self }
    }

    /// Takes these records for an answer.
    pub fn reuse(self, reuse: Reuse) -> Self {
        Self { reuse, ..self }
    }

    /// Times these offers.
    pub fn effort(self, effort: Effort) -> Self {
        Self { effort, ..self }
    }

    /// Leaves out offers estimated at more than this many times the best. The default is 4.
    pub fn within(self, factor: f64) -> Self {
        Self { within: factor, ..self }
    }

    fn covers(&self, offer: &Terms) -> bool {
        self.effort == Effort::Full || !offer.traits.is_tuning_only
    }

    fn is_promising(&self, offer: &Terms, best: Duration) -> bool {
        offer.estimate <= best || offer.estimate.div_duration_f64(best) <= self.within
    }

    fn reuses(&self, layer: Layer) -> bool {
        self.reuse == Reuse::AllRecords || (self.reuse, layer) == (Reuse::UserRecords, Layer::User)
    }
}

impl<P: Problem> Selector<P> {
    /// Times the promising solvers, whose kernels are compiled in parallel, and returns them
    /// fastest first. Later calls use the winner.
    ///
    /// `run` enqueues a plan on scratch inputs and `output`, which must then match `reference`.
    /// Records that cannot be saved at once stay in memory, for [`Cache::flush`](crate::Cache::flush).
    pub fn find<T: Element, const N: usize>(
        &self,
        handle: &Handle,
        problem: &P,
        find: Find,
        output: Specimen<T, N>,
        reference: impl FnMut([usize; N]) -> Expected,
        mut run: impl FnMut(&P::Plan, ViewMut<'_, T, N>) -> Result<()>,
    ) -> Result<Vec<Solution>> {
        if let Some(known) = self.recall(handle, problem, find)? {
            return Ok(known);
        }
        let mut trial = Trial::new(handle.stream(), output, reference);
        let found = search(handle, self.field(handle, problem), find, |plan, error_bound| {
            trial.time(error_bound, |output| run(plan, output))
        });
        handle.cache().invalidate_plans();
        handle.cache().records().save_if_easy();
        found
    }

    /// What [`find`](Self::find) would answer without timing anything, if it can.
    pub fn recall(
        &self,
        handle: &Handle,
        problem: &P,
        find: Find,
    ) -> Result<Option<Vec<Solution>>> {
        if find.effort == Effort::Estimate {
            return self.solutions(handle, problem).map(Some);
        }
        let mut field = self.field(handle, problem);
        let Some(best) = field.allowed.first().map(|offer| offer.terms.estimate) else {
            return Err(field.no_solver());
        };
        let is_recalled = field.layers().filter(|&layer| find.reuses(layer)).any(|layer| {
            let evidence = field.evidence(layer, Kind::Timing);
            evidence.filter(|found| found.sizes == field.case.sizes).is_some_and(|found| {
                // Records of a lesser effort are no answer to a full one.
                let offers = field.allowed.iter().map(|offer| &offer.terms);
                let tried: Vec<_> = offers
                    .filter(|terms| terms.traits.is_tuning_only)
                    .filter(|terms| find.covers(terms) && find.is_promising(terms, best))
                    .map(|terms| found.of(&terms.name).is_some())
                    .collect();
                (tried.is_empty() || tried.contains(&true)) && field.rank_by(layer, &found)
            })
        });
        let offers = field.allowed.into_iter().map(|offer| offer.terms);
        let recorded = offers.filter(|terms| is_recalled && terms.recorded.is_some());
        let solutions: Vec<_> = recorded.map(Terms::into_solution).collect();
        Ok((!solutions.is_empty()).then_some(solutions))
    }

    /// A default [`find`](Self::find) within a budget, which fails if its records cannot be saved.
    /// They stay in use even then.
    pub fn tune<T: Element, const N: usize>(
        &self,
        handle: &Handle,
        problem: &P,
        budget: Duration,
        output: Specimen<T, N>,
        reference: impl FnMut([usize; N]) -> Expected,
        run: impl FnMut(&P::Plan, ViewMut<'_, T, N>) -> Result<()>,
    ) -> Result<Vec<Solution>> {
        let found =
            self.find(handle, problem, Find::new().budget(budget), output, reference, run)?;
        handle.cache().flush().map(|()| found)
    }

    /// Deletes the user's tuning records of this very problem on this kind of device.
    pub fn forget(&self, handle: &Handle, problem: &P) {
        let (field, records) = (self.field(handle, problem), handle.cache().records());
        if handle.policy().user_records && records.forget(&field.case) {
            handle.cache().invalidate_plans();
            records.save_if_easy();
        }
    }
}

/// Tries the promising offers, and the next best ones only while none has passed.
fn search<P: Problem>(
    handle: &Handle,
    mut field: Ranking<'_, P>,
    find: Find,
    mut time: impl FnMut(&P::Plan, Option<f64>) -> Result<Result<Duration, String>>,
) -> Result<Vec<Solution>> {
    let start = Instant::now();
    let hinted = field.hints().into_iter().find_map(|(_, place)| place);
    let hinted = hinted.map(|place| field.allowed[place].terms.name.clone());
    let mut waiting = std::mem::take(&mut field.allowed);
    let uncovered = waiting.extract_if(.., |offer| !find.covers(&offer.terms));
    let verdict = || Verdict::Excluded("only a full search compiles it".to_owned());
    field.rejected.extend(uncovered.map(|offer| offer.terms.judged(verdict())));

    let mut found = Vec::new();
    while let Some(best) = waiting.first().filter(|_| found.is_empty()).map(|o| o.terms.estimate) {
        let is_due = |Candidate { terms, .. }: &mut Candidate<P>| {
            find.is_promising(terms, best) || hinted.as_ref() == Some(&terms.name)
        };
        let round = waiting.extract_if(.., is_due).collect();
        let has_time = || start.elapsed() < find.budget / 2;
        let (built, unbuilt) = build_in_parallel(round, handle.loader(), has_time);
        waiting.splice(..0, unbuilt);

        for (terms, plan) in built {
            if !found.is_empty() && start.elapsed() > find.budget {
                break;
            }
            let timed = match plan.and_then(|plan| time(&plan, terms.traits.error_bound)) {
                Ok(Ok(time)) => Ok(time),
                Ok(Err(mismatch)) => Err((Outcome::Wrong, mismatch)),
                Err(error) if error.stops_every_call() => return Err(error),
                Err(error) => Err((Outcome::Failed, error.to_string())),
            };
            if handle.policy().user_records {
                let outcome = timed.as_ref().map_or_else(|fault| fault.0, |&t| Outcome::Time(t));
                handle.cache().records().add(&field.case, &terms.name, outcome);
            }
            match timed {
                Ok(time) => {
                    let timed = Terms { recorded: Some(time), basis: Basis::Measurement, ..terms };
                    found.push(timed.into_solution());
                }
                Err((_, reason)) => {
                    log::warn!("{} cannot win {}: {reason}", terms.name, field.case.signature());
                    field.rejected.push(terms.judged(Verdict::Failed(reason)));
                }
            }
        }
    }
    found.sort_by_key(|solution| solution.time);
    if found.is_empty() { Err(field.no_solver()) } else { Ok(found) }
}
