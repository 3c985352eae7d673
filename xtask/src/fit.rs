//! Fitting a cost profile to measured times, by Levenberg and Marquardt's method on logarithms.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use nalgebra::{DMatrix, DVector};
use rayon::prelude::*;
use wavelane_cli::harness::{Listing, problems_in_log};
use wavelane_hal::{Architecture, Device};
use wavelane_kcache::select::{Accuracy, Basis, Policy, Solution};
use wavelane_kcache::{Bundle, Cache};
use wavelane_primitives::cost::{Costs, Family};

/// The change in a constant's logarithm that its derivatives are taken over.
const NUDGE: f64 = 0.1;
/// How hard a constant is held to its old value, against one time's weight.
const INERTIA: f64 = 0.05;
/// The order of a problem's solvers matters more than an error that they share.
const SHARED_ERROR_FORGIVEN: f64 = 0.7;
/// Larger errors count as their size, and not as its square.
const OUTLIER: f64 = 0.15;

#[derive(clap::Args)]
pub struct Task {
    /// The log that was tuned
    log: PathBuf,
    /// Its times, as `wavelane cache export --records-only` writes them
    #[arg(long, required = true, value_name = "BUNDLE")]
    records: Vec<PathBuf>,
    /// The card that they were taken on [default: this machine's CPU]
    #[arg(long)]
    arch: Option<Architecture>,
    /// Its compute units [default: those of a well-known card]
    #[arg(long, value_name = "COUNT")]
    compute_units: Option<u32>,
    /// Fits only the constants whose names start with one of these [default: all]
    #[arg(long, value_delimiter = ',', value_name = "PREFIX")]
    only: Vec<String>,
    /// The steps of the search
    #[arg(long, default_value_t = 6)]
    rounds: usize,
    /// How many of the worst choices to list at the end
    #[arg(long, default_value_t = 10, value_name = "COUNT")]
    worst: usize,
    /// The profile to write [default: that of the card's family]
    #[arg(long)]
    out: Option<PathBuf>,
}

/// The timed solvers of one problem, fastest first.
struct Timed {
    /// Of the log.
    line: usize,
    times: Vec<(String, f64)>,
    estimates: Listing,
}

impl Timed {
    fn estimates(&self, costs: &'static Costs) -> Vec<f64> {
        let listed = costs.on_trial(&self.estimates).unwrap_or_default();
        let by_name: HashMap<_, _> = listed.iter().map(|it| (&it.solver, seconds(it))).collect();
        // A solver that these constants do not offer is taken for far slower than it is.
        self.times
            .iter()
            .map(|(name, time)| by_name.get(name).map_or(2.0 * time, |&it| it))
            .collect()
    }

    /// Weighted towards the solvers that could win.
    fn errors(&self, costs: &'static Costs) -> Vec<f64> {
        let weights = self.times.iter().map(|(_, time)| (self.times[0].1 / time).sqrt());
        let ratios = self.estimates(costs).into_iter().zip(&self.times).map(|(own, it)| own / it.1);
        let errors = Vec::from_iter(ratios.map(f64::ln).zip(weights));
        let shared = errors.iter().map(|(error, weight)| error * weight).sum::<f64>()
            / errors.iter().map(|(_, weight)| weight).sum::<f64>();
        let softened = |error: f64| error / (1.0 + error.abs() / OUTLIER).sqrt();
        errors
            .iter()
            .map(|(error, weight)| weight * softened(error - SHARED_ERROR_FORGIVEN * shared))
            .collect()
    }

    /// The place of the solver with the best estimate.
    fn choice(&self, costs: &'static Costs) -> usize {
        let estimates = self.estimates(costs).into_iter().enumerate();
        estimates.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(place, _)| place)
    }

    /// Its speed, against the fastest.
    fn share_of_best(&self, costs: &'static Costs) -> f64 {
        self.times[0].1 / self.times[self.choice(costs)].1
    }

    fn describe(&self, costs: &'static Costs) -> String {
        let estimates = self.estimates(costs);
        let [chosen, fastest] = [self.choice(costs), 0].map(|place| {
            let ((solver, time), estimate) = (&self.times[place], estimates[place]);
            format!("{solver} takes {:.1} µs (estimate {:.1})", time * 1e6, estimate * 1e6)
        });
        format!("line {}: {chosen}, and {fastest}", self.line)
    }
}

fn seconds(solution: &Solution) -> f64 {
    solution.time.as_secs_f64().max(1e-9)
}

/// The constants are searched for as the logarithms of their changes.
struct Fit {
    start: &'static Costs,
    /// The places of those that may change.
    free: Vec<usize>,
    problems: Vec<Timed>,
}

impl Fit {
    fn costs(&self, changes: &DVector<f64>) -> &'static Costs {
        let costs = Box::leak(Box::new(self.start.clone()));
        let mut constants = costs.constants();
        self.free.iter().zip(changes).for_each(|(&place, by)| *constants[place].1 *= by.exp());
        costs
    }

    fn errors(&self, changes: &DVector<f64>) -> DVector<f64> {
        let costs = self.costs(changes);
        self.problems.par_iter().flat_map_iter(|it| it.errors(costs)).collect::<Vec<_>>().into()
    }

    fn loss(&self, changes: &DVector<f64>) -> f64 {
        self.errors(changes).norm_squared() + INERTIA * changes.norm_squared()
    }

    /// The best of some damped steps of Gauss and Newton's, or none.
    fn improved(&self, changes: DVector<f64>) -> DVector<f64> {
        let (errors, identity) =
            (self.errors(&changes), DMatrix::identity(changes.len(), changes.len()));
        let slope = |unit| (self.errors(&(&changes + unit)) - &errors) / NUDGE;
        let slopes = DMatrix::from_columns(&Vec::from_iter(
            identity.column_iter().map(|it| slope(it * NUDGE)),
        ));
        let (curvature, gradient) =
            (slopes.tr_mul(&slopes), slopes.tr_mul(&errors) + INERTIA * &changes);
        let steps = [0.01, 0.1, 1.0, 10.0].into_iter().filter_map(|damping| {
            let system = (&curvature + (INERTIA + damping) * &identity).cholesky()?;
            Some(&changes - system.solve(&gradient))
        });
        let scored = steps.chain([changes.clone()]).map(|it| (self.loss(&it), it));
        scored.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(changes, |(_, best)| best)
    }

    fn describe(&self, changes: &DVector<f64>) -> String {
        let costs = self.costs(changes);
        let shares: Vec<_> = self.problems.par_iter().map(|it| it.share_of_best(costs)).collect();
        let mean = (shares.iter().map(|share| share.ln()).sum::<f64>() / shares.len() as f64).exp();
        let (worst, loss) = (shares.into_iter().fold(1.0, f64::min), self.loss(changes));
        format!(
            "loss {loss:.1}; the choices have {mean:.3} of the best speed, and at worst {worst:.2}"
        )
    }

    fn worst_choices(&self, costs: &'static Costs) -> impl Iterator<Item = String> {
        let mut all = Vec::from_iter(self.problems.iter().map(|it| (it.share_of_best(costs), it)));
        all.sort_by(|a, b| a.0.total_cmp(&b.0));
        all.into_iter().map(move |(share, it)| format!("{share:.2} on {}", it.describe(costs)))
    }
}

impl Task {
    pub fn run(self) -> Result<()> {
        let offline = self.arch.as_ref().map(|arch| Device::offline(arch, self.compute_units));
        let device = offline.unwrap_or(Ok(Device::cpu()))?;
        let arch = &device.properties().architecture;
        let family = Family::of(arch);
        let is_free =
            |name: &str| self.only.is_empty() || self.only.iter().any(|it| name.starts_with(it));
        let mut start = family.costs().clone();
        let names = start.constants().into_iter().enumerate();
        let free = Vec::from_iter(names.filter(|(_, it)| is_free(&it.0)).map(|it| it.0));
        ensure!(!free.is_empty(), "no constant starts with {}", self.only.join(" or "));
        let mut changes = DVector::zeros(free.len());
        let fit = Fit { start: family.costs(), free, problems: self.problems(&device)? };
        println!("{} problems: {}", fit.problems.len(), fit.describe(&changes));
        for round in 1..=self.rounds {
            changes = fit.improved(changes);
            println!("round {round}: {}", fit.describe(&changes));
        }
        fit.worst_choices(fit.costs(&changes)).take(self.worst).for_each(|it| println!("{it}"));

        let inherited: HashMap<_, _> =
            Family::Hopper.settings().filter(|_| family != Family::Hopper).collect();
        let mut text = format!("# Fitted to times on {arch}.\n");
        for (name, value) in fit.costs(&changes).clone().constants() {
            let rounded: f64 = format!("{value:.2e}").parse()?;
            if inherited.get(&*name) != Some(&rounded) {
                text += &format!("{name} = {rounded:?}\n");
            }
        }
        let profiles =
            PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../crates/primitives/profiles");
        let out = self.out.unwrap_or_else(|| profiles.join(family.profile().0));
        std::fs::write(&out, text).with_context(|| format!("cannot write {}", out.display()))
    }

    fn problems(&self, device: &Device) -> Result<Vec<Timed>> {
        let stream = device.stream()?;
        let log = std::fs::read(&self.log)
            .with_context(|| format!("cannot read {}", self.log.display()))?;
        let cache = Cache::builder().without_offline_code().build();
        self.records.iter().try_for_each(|path| cache.import(&Bundle::open(path)?).map(drop))?;
        let policy = Policy::new().accuracy(Accuracy::Normwise).installed_records(false);
        let [recorded, estimated] = [true, false].map(|has_records| {
            problems_in_log(&stream, &cache, policy.clone().user_records(has_records), &log)
        });
        let mut problems = Vec::new();
        for ((line, recorded), (_, estimates)) in recorded?.into_iter().zip(estimated?) {
            let timed = recorded()?.into_iter().filter(|it| it.basis == Basis::UserRecord);
            let mut times = Vec::from_iter(timed.map(|it| (it.solver.clone(), seconds(&it))));
            times.sort_by(|a, b| a.1.total_cmp(&b.1));
            problems.extend((!times.is_empty()).then_some(Timed { line, times, estimates }));
        }
        ensure!(!problems.is_empty(), "the records hold no time for this log on {device}");
        Ok(problems)
    }
}
