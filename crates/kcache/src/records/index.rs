//! The records of one subject, arranged for finding a problem's nearest neighbour.

use std::collections::BTreeMap;

use super::{Case, Kind, Outcome, Record};

/// A record serves a problem if the ratios of their sizes multiply to at most this.
const FURTHEST_NEIGHBOUR: f64 = 1.5;

/// What is on record for one case.
pub(crate) struct Evidence {
    pub sizes: Vec<usize>,
    pub compute_units: u32,
    /// Whether that is the very case that was asked about.
    pub is_exact: bool,
    pub outcomes: Vec<(String, Outcome)>,
}

impl Evidence {
    pub fn of(&self, solver: &str) -> Option<Outcome> {
        self.outcomes.iter().find(|(name, _)| name == solver).map(|(_, outcome)| *outcome)
    }
}

/// Whose records may serve a device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Units {
    Same,
    Nearest,
}

/// Neighbours are near in volume too, so in this order they lie in one short range.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    kind: Kind,
    volume: u128,
    sizes: Vec<usize>,
    compute_units: u32,
}

impl Key {
    fn new(kind: Kind, case: &Case) -> Self {
        let (sizes, compute_units) = (case.sizes.clone(), case.compute_units);
        Self { kind, volume: volume(&sizes), sizes, compute_units }
    }
}

#[derive(Default)]
pub(super) struct Index(BTreeMap<Key, Vec<(String, Outcome)>>);

impl Index {
    pub fn insert(&mut self, record: Record) {
        let outcomes = self.0.entry(Key::new(record.kind, &record.case)).or_default();
        outcomes.retain(|(solver, _)| *solver != record.solver);
        outcomes.push((record.solver, record.outcome));
    }

    /// Whether there is a record in this one's place.
    pub fn has_one_like(&self, record: &Record) -> bool {
        let outcomes = self.0.get(&Key::new(record.kind, &record.case));
        outcomes.into_iter().flatten().any(|(solver, _)| *solver == record.solver)
    }

    /// Says whether there were any.
    pub fn remove_timings(&mut self, case: &Case) -> bool {
        self.0.remove(&Key::new(Kind::Timing, case)).is_some()
    }

    /// Of the cases near enough in size, the nearest in compute units and then in size.
    pub fn nearest(&self, kind: Kind, case: &Case, units: Units) -> Option<Evidence> {
        let scaled = |factor: f64| (volume(&case.sizes) as f64 * factor) as u128;
        let margin = FURTHEST_NEIGHBOUR * 1.001;
        let lowest =
            Key { kind, volume: scaled(1.0 / margin), sizes: Vec::new(), compute_units: 0 };
        let highest = scaled(margin);
        let ((gap, distance), key, outcomes) = (self.0.range(lowest..))
            .take_while(|(key, _)| key.kind == kind && key.volume <= highest)
            .map(|(key, outcomes)| {
                let gap = key.compute_units.abs_diff(case.compute_units);
                ((gap, distance(&key.sizes, &case.sizes)), key, outcomes)
            })
            .filter(|((gap, distance), ..)| {
                *distance <= FURTHEST_NEIGHBOUR && (*gap == 0 || units == Units::Nearest)
            })
            .min_by(|(a, ..), (b, ..)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)))?;
        Some(Evidence {
            sizes: key.sizes.clone(),
            compute_units: key.compute_units,
            is_exact: gap == 0 && distance == 1.0,
            outcomes: outcomes.clone(),
        })
    }
}

fn volume(sizes: &[usize]) -> u128 {
    sizes.iter().fold(1, |volume, &size| volume.saturating_mul(size.max(1) as u128))
}

fn distance(a: &[usize], b: &[usize]) -> f64 {
    let ratio =
        |(&a, &b): (&usize, &usize)| if a == b { 1.0 } else { a.max(b) as f64 / a.min(b) as f64 };
    if a.len() == b.len() { a.iter().zip(b).map(ratio).product() } else { f64::INFINITY }
}
