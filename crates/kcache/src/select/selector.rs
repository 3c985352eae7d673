//! Ranking offers, and remembering the plans that won.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;

use super::{Basis, Consideration, Explanation, Offer, Policy, Problem, Record, Solver, Verdict};
use crate::{Error, Handle, Result};

/// Plans are cheap to make again, so a program with endless shapes just starts afresh.
const MOST_PLANS: usize = 4096;

/// The plan that won, which this dereferences to.
pub struct Selected<P: Problem> {
    solver: String,
    workspace: usize,
    plan: Box<P::Plan>,
}

impl<P: Problem> Selected<P> {
    /// The solver's full name.
    pub fn solver(&self) -> &str {
        &self.solver
    }

    /// The scratch memory that the plan leases.
    pub fn workspace(&self) -> usize {
        self.workspace
    }
}

impl<P: Problem> Deref for Selected<P> {
    type Target = P::Plan;

    fn deref(&self) -> &P::Plan {
        &self.plan
    }
}

/// Chooses among one operation's solvers, for handles with one device and cache.
pub struct Selector<P: Problem> {
    solvers: Vec<&'static dyn Solver<P>>,
    plans: RwLock<Plans<P>>,
}

struct Plans<P: Problem> {
    generation: usize,
    by_problem: HashMap<(P, Policy), Arc<Selected<P>>>,
}

/// The offers that the policy allows, by estimate, and the verdicts on all the rest.
pub(super) struct Field<P: Problem> {
    pub allowed: Vec<Offer<P>>,
    pub rejected: Vec<Consideration>,
}

impl<P: Problem> Selector<P> {
    /// A selector over a registry of solvers. Of two equal estimates the earlier wins.
    pub fn new(solvers: &[&'static dyn Solver<P>]) -> Self {
        let plans = Plans { generation: 0, by_problem: HashMap::default() };
        Self { solvers: solvers.to_vec(), plans: RwLock::new(plans) }
    }

    /// The plan for a problem. A repeated problem costs one hash look-up and no allocation.
    pub fn select(&self, handle: &Handle, problem: &P) -> Result<Arc<Selected<P>>> {
        let (key, generation) = ((problem.clone(), handle.policy()), handle.cache().generation());
        let plans = self.plans.read();
        if let Some(known) = plans.by_problem.get(&key).filter(|_| plans.generation == generation) {
            return Ok(known.clone());
        }
        drop(plans);

        let selected = Arc::new(self.decide(handle, problem).0?);
        let mut plans = self.plans.write();
        if plans.generation != generation || plans.by_problem.len() >= MOST_PLANS {
            *plans = Plans { generation, by_problem: HashMap::default() };
        }
        plans.by_problem.insert(key, selected.clone());
        Ok(selected)
    }

    /// Why [`select`](Self::select) chooses as it does. Loads the winner's kernels.
    pub fn explain(&self, handle: &Handle, problem: &P) -> Explanation {
        self.decide(handle, problem).1
    }

    pub(super) fn field(&self, handle: &Handle, problem: &P) -> Field<P> {
        let mut field = Field { allowed: Vec::new(), rejected: Vec::new() };
        for solver in &self.solvers {
            let offers =
                solver.offers(problem, handle.device().properties()).unwrap_or_else(|declined| {
                    let (solver, verdict) =
                        (solver.name().to_owned(), Verdict::Declined(declined.0.into()));
                    field.rejected.push(Consideration {
                        solver,
                        estimate: None,
                        workspace: 0,
                        verdict,
                    });
                    Vec::new()
                });
            for mut offer in offers {
                let separator = if offer.name.is_empty() { "" } else { "/" };
                offer.name = format!("{}{separator}{}", solver.name(), offer.name);
                match handle.policy().objection(&offer.name, offer.traits) {
                    Some(reason) => field.rejected.push(offer.judged(Verdict::Excluded(reason))),
                    None => field.allowed.push(offer),
                }
            }
        }
        field.allowed.sort_by_key(|offer| offer.estimate);
        field
    }

    fn decide(&self, handle: &Handle, problem: &P) -> (Result<Selected<P>>, Explanation) {
        let mut field = self.field(handle, problem);
        let layers =
            handle.cache().records().about(handle.device().properties(), &problem.signature());
        let basis =
            layers.iter().find_map(|(basis, records)| field.rank_by(records).then_some(*basis));

        let mut outcome: Option<Result<Selected<P>>> = None;
        let mut considered = Vec::new();
        for offer in field.allowed {
            let mut line = offer.judged(Verdict::Outranked);
            // A missing kernel is no reason to stop, but a failing device is.
            if !matches!(outcome, Some(Ok(_) | Err(Error::Device(_)))) {
                match (offer.build)(handle.loader()) {
                    Ok(plan) => {
                        line.verdict = Verdict::Chosen(basis.unwrap_or(Basis::Estimate));
                        outcome = Some(Ok(Selected {
                            solver: offer.name,
                            workspace: line.workspace,
                            plan,
                        }));
                    }
                    Err(error) => {
                        log::warn!("passing over {}: {error}", offer.name);
                        line.verdict = Verdict::Failed(error.to_string());
                        outcome = Some(Err(error));
                    }
                }
            }
            considered.push(line);
        }
        considered.extend(field.rejected);
        let outcome = outcome.unwrap_or_else(|| Err(no_solver(problem, &considered)));
        (outcome, Explanation { considered })
    }
}

impl<P: Problem> Field<P> {
    /// Drops the offers that the records found wrong, and says whether they rank the rest.
    ///
    /// They do only if they timed the favourite by estimate: records made under a narrow policy
    /// must not outvote a solver that they never tried.
    fn rank_by(&mut self, records: &[Record]) -> bool {
        let time =
            |offer: &Offer<P>| records.iter().find(|r| r.solver == offer.name).map(|r| r.time);
        let wrong = self.allowed.extract_if(.., |offer| time(offer) == Some(None));
        let verdict = || Verdict::Excluded("gave a wrong result when it was tuned".to_owned());
        self.rejected.extend(wrong.map(|offer| offer.judged(verdict())));

        let applies = self.allowed.first().is_some_and(|favourite| time(favourite).is_some());
        if applies {
            self.allowed
                .sort_by_key(|offer| time(offer).flatten().unwrap_or(std::time::Duration::MAX));
        }
        applies
    }
}

impl<P: Problem> Offer<P> {
    fn judged(&self, verdict: Verdict) -> Consideration {
        let (solver, workspace) = (self.name.clone(), self.traits.workspace);
        Consideration { solver, estimate: Some(self.estimate), workspace, verdict }
    }
}

pub(super) fn no_solver<P: Problem>(problem: &P, considered: &[Consideration]) -> Error {
    let reasons: Vec<_> =
        considered.iter().map(|line| format!("{} {}", line.solver, line.verdict)).collect();
    Error::NoSolver { problem: problem.signature().to_string(), reasons: reasons.join("; ") }
}

impl<P: Problem> fmt::Debug for Selector<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.solvers.iter().map(|solver| solver.name())).finish()
    }
}

impl<P: Problem> fmt::Debug for Selected<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.solver)
    }
}
