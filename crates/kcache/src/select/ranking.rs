//! Ranking the offers for one problem: by records, else by hints and estimates.

use std::time::Duration;

use super::policy::{TOO_INACCURATE, Traits, is_in_family};
use super::solver::Build;
use super::{Basis, Consideration, Offer, Problem, Solution, Solver, Verdict};
use crate::records::{Case, Evidence, Kind, Layer, Outcome};
use crate::{Error, Handle};

/// A hint comes from another library's kernels, so it cannot outvote a larger gap in estimates.
const HINT_REACH: u32 = 2;

/// An offer under its full name, without the means to build it.
#[derive(Clone)]
pub(super) struct Terms {
    pub name: String,
    pub estimate: Duration,
    /// Included in the estimate, and in any record.
    pub surcharge: Duration,
    pub traits: Traits,
    pub recorded: Option<Duration>,
    pub basis: Basis,
}

impl Terms {
    pub fn judged(self, verdict: Verdict) -> Consideration {
        let Self { name: solver, estimate, traits: Traits { workspace, .. }, recorded, .. } = self;
        Consideration { solver, estimate: Some(estimate), recorded, workspace, verdict }
    }

    pub fn into_solution(self) -> Solution {
        let Traits { accuracy, error_bound, determinism, workspace, is_tuning_only, .. } =
            self.traits;
        Solution {
            solver: self.name,
            time: self.recorded.unwrap_or(self.estimate),
            basis: self.basis,
            workspace,
            accuracy,
            error_bound,
            determinism,
            is_tuning_only,
        }
    }
}

pub(super) struct Candidate<P: Problem> {
    pub terms: Terms,
    pub build: Build<P>,
}

/// The offers that the policy allows, best first, and the verdicts on all the rest.
pub(super) struct Ranking<'a, P: Problem> {
    handle: &'a Handle,
    pub case: Case,
    pub allowed: Vec<Candidate<P>>,
    pub rejected: Vec<Consideration>,
    pub notes: Vec<String>,
}

impl<'a, P: Problem> Ranking<'a, P> {
    /// Ranks by estimate, with the offers that only tuning compiles last.
    pub fn new(solvers: &[&dyn Solver<P>], handle: &'a Handle, problem: &P) -> Self {
        let (policy, device) = (handle.policy(), handle.device().properties());
        let (mut allowed, mut rejected) =
            (Vec::with_capacity(32), Vec::with_capacity(2 * solvers.len()));
        for solver in solvers {
            if solver.accuracy() > policy.allowed_accuracy() {
                let verdict = Verdict::Excluded(TOO_INACCURATE.to_owned());
                rejected.push(Consideration::without_offer(solver.name(), verdict));
                continue;
            }
            let offers = solver.offers(problem, device);
            let offers = offers.unwrap_or_else(|declined| {
                let verdict = Verdict::Declined(declined.0.into());
                rejected.push(Consideration::without_offer(solver.name(), verdict));
                Vec::new()
            });
            for Offer { name: variant, estimate, surcharge, traits, build } in offers {
                let separator = if variant.is_empty() { "" } else { "/" };
                let name = [solver.name(), separator, &variant].concat();
                let (estimate, basis) = (estimate.saturating_add(surcharge), Basis::Estimate);
                let terms = Terms { name, estimate, surcharge, traits, recorded: None, basis };
                match policy.objection(&terms.name, traits) {
                    Some(reason) => rejected.push(terms.judged(Verdict::Excluded(reason))),
                    None => allowed.push(Candidate { terms, build }),
                }
            }
        }
        allowed.sort_by_cached_key(|Candidate { terms, .. }| {
            (terms.traits.is_tuning_only, terms.estimate)
        });
        let case = Case::new(&device.architecture, device.compute_units, problem.signature());
        Self { handle, case, allowed, rejected, notes: Vec::new() }
    }

    /// Ranks by the first layer of records that applies, else by any hint.
    pub fn ranked(mut self) -> Self {
        let is_ranked = self.layers().any(|layer| {
            self.evidence(layer, Kind::Timing).is_some_and(|found| self.rank_by(layer, &found))
        });
        if !is_ranked {
            self.follow_hint();
        }
        self
    }

    /// The layers that the policy allows, in order of precedence.
    pub fn layers(&self) -> impl Iterator<Item = Layer> + use<P> {
        let policy = self.handle.policy();
        [(Layer::User, policy.user_records), (Layer::Installed, policy.installed_records)]
            .into_iter()
            .filter_map(|(layer, is_allowed)| is_allowed.then_some(layer))
    }

    pub fn evidence(&self, layer: Layer, kind: Kind) -> Option<Evidence> {
        let mut shipped = P::shipped_records().iter().filter(|_| layer == Layer::Installed);
        (self.handle.cache().records().nearest(layer, kind, &self.case))
            .or_else(|| shipped.find_map(|records| records.nearest(kind, &self.case)))
    }

    /// Drops the offers that the records found wrong, and says whether they rank the rest.
    ///
    /// They do only if they tried the favourite by estimate: records made under a narrow policy
    /// must not outvote a solver that they never met.
    pub fn rank_by(&mut self, layer: Layer, evidence: &Evidence) -> bool {
        let (basis, whose) = match layer {
            Layer::User => (Basis::UserRecord, "your tuning records"),
            Layer::Installed => (Basis::InstalledRecord, "the installed records"),
        };
        self.report_absentees(evidence, whose);
        let is_wrong =
            |offer: &mut Candidate<P>| evidence.of(&offer.terms.name) == Some(Outcome::Wrong);
        let verdict = || Verdict::Excluded("gave a wrong result when it was tuned".to_owned());
        let wrong = self.allowed.extract_if(.., is_wrong);
        self.rejected.extend(wrong.map(|offer| offer.terms.judged(verdict())));

        let Some(Candidate { terms: favourite, .. }) = self.allowed.first() else { return false };
        if evidence.of(&favourite.name).is_none() {
            self.notes
                .push(format!("{whose} are passed over: they never tried {}", favourite.name));
            return false;
        }
        for Candidate { terms, .. } in &mut self.allowed {
            if let Some(Outcome::Time(time)) = evidence.of(&terms.name)
                && (evidence.sizes == self.case.sizes || !terms.traits.is_tuning_only)
            {
                (terms.recorded, terms.basis) = (Some(time.saturating_add(terms.surcharge)), basis);
            }
        }
        self.allowed.sort_by_key(|offer| offer.terms.recorded.unwrap_or(Duration::MAX));
        if !evidence.is_exact {
            let Evidence { sizes, compute_units, .. } = evidence;
            self.notes.push(format!("{whose} are for {sizes:?} on {compute_units} compute units"));
        }
        true
    }

    fn report_absentees(&mut self, evidence: &Evidence, whose: &str) {
        for (name, _) in &evidence.outcomes {
            let is_present = self.allowed.iter().any(|offer| offer.terms.name == *name)
                || self.rejected.iter().any(|line| is_in_family(name, &line.solver));
            if !is_present {
                let verdict = Verdict::Excluded(format!("is in {whose}, but is not offered"));
                self.rejected.push(Consideration::without_offer(name, verdict));
            }
        }
    }

    /// Each hinted family, fastest first, and the place of its best offer.
    pub fn hints(&self) -> Vec<(String, Option<usize>)> {
        let evidence = self.layers().find_map(|layer| self.evidence(layer, Kind::Hint));
        let mut families = evidence.map_or(Vec::new(), |evidence| evidence.outcomes);
        families.sort_by_key(|(_, outcome)| *outcome);
        let place = |family: &str| {
            self.allowed.iter().position(|Candidate { terms, .. }| {
                is_in_family(&terms.name, family) && !terms.traits.is_tuning_only
            })
        };
        families.iter().map(|(family, _)| (family.clone(), place(family))).collect()
    }

    fn follow_hint(&mut self) {
        for (family, place) in self.hints() {
            let estimate = |place: usize| self.allowed[place].terms.estimate;
            let objection = match place {
                Some(place) if estimate(place) <= estimate(0).saturating_mul(HINT_REACH) => {
                    self.allowed[..=place].rotate_right(1);
                    self.allowed[0].terms.basis = Basis::Hint;
                    return;
                }
                Some(_) => "its estimate is far behind",
                None => "none of its solvers is allowed here",
            };
            self.notes.push(format!("a hint for {family} is passed over: {objection}"));
        }
    }

    /// The error for a field in which nothing is left.
    pub fn no_solver(&self) -> Error {
        let reasons: Vec<_> =
            self.rejected.iter().map(|line| format!("{} {}", line.solver, line.verdict)).collect();
        Error::NoSolver { problem: self.case.signature().to_string(), reasons: reasons.join("; ") }
    }
}
