//! Measured times: the user's, over a read-only installed layer.

use std::path::Path;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use wavelane_hal::Properties;

use super::{Basis, Signature};
use crate::Result;
use crate::store::RecordStore;

/// A record serves a problem if the ratios of their sizes multiply to at most this.
const FURTHEST_NEIGHBOUR: f64 = 1.5;

/// A class of problems on a kind of device.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Subject {
    pub processor: String,
    pub compute_units: u32,
    pub class: String,
}

impl Subject {
    fn new(device: &Properties, signature: &Signature) -> Self {
        let processor = device.architecture.processor().to_owned();
        Self { processor, compute_units: device.compute_units, class: signature.class.clone() }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Record {
    pub sizes: Vec<usize>,
    pub solver: String,
    /// `None` if the solver gave a wrong result.
    pub time: Option<Duration>,
}

struct Layer {
    store: Option<RecordStore>,
    loaded: Mutex<HashMap<Subject, Vec<Record>>>,
}

impl Layer {
    fn with<R>(&self, subject: &Subject, use_records: impl FnOnce(&mut Vec<Record>) -> R) -> R {
        let load = || self.store.as_ref().map_or(Vec::new(), |store| store.get(subject));
        use_records(self.loaded.lock().entry(subject.clone()).or_insert_with(load))
    }

    /// The records of the nearest problem that has any, if it is near enough.
    fn nearest(&self, subject: &Subject, sizes: &[usize]) -> Vec<Record> {
        self.with(subject, |records| {
            let distances =
                records.iter().map(|record| (distance(&record.sizes, sizes), &record.sizes));
            let near = distances.filter(|(distance, _)| *distance <= FURTHEST_NEIGHBOUR);
            let nearest =
                near.min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(b.1))).map(|best| best.1);
            records.iter().filter(|record| Some(&record.sizes) == nearest).cloned().collect()
        })
    }
}

fn distance(a: &[usize], b: &[usize]) -> f64 {
    let ratio =
        |(&a, &b): (&usize, &usize)| if a == b { 1.0 } else { a.max(b) as f64 / a.min(b) as f64 };
    if a.len() == b.len() { a.iter().zip(b).map(ratio).product() } else { f64::INFINITY }
}

pub(crate) struct Records {
    user: Layer,
    installed: Layer,
    unsaved: Mutex<Vec<(Subject, Record)>>,
}

impl Records {
    pub fn new(user: Option<&Path>, installed: Option<&Path>) -> Self {
        let layer = |store| Layer { store, loaded: Mutex::default() };
        Self {
            user: layer(user.map(RecordStore::user)),
            installed: layer(installed.map(RecordStore::installed)),
            unsaved: Mutex::default(),
        }
    }

    /// What each layer knows about a problem, in order of precedence.
    pub(super) fn about(
        &self,
        device: &Properties,
        signature: &Signature,
    ) -> [(Basis, Vec<Record>); 2] {
        let subject = Subject::new(device, signature);
        [(Basis::UserRecord, &self.user), (Basis::InstalledRecord, &self.installed)]
            .map(|(basis, layer)| (basis, layer.nearest(&subject, &signature.sizes)))
    }

    /// Takes effect at once, and is saved by the next [`flush`](Self::flush).
    pub(super) fn add(
        &self,
        device: &Properties,
        signature: &Signature,
        solver: &str,
        time: Option<Duration>,
    ) {
        let subject = Subject::new(device, signature);
        let record = Record { sizes: signature.sizes.clone(), solver: solver.to_owned(), time };
        self.user.with(&subject, |records| {
            records.retain(|old| old.sizes != record.sizes || old.solver != record.solver);
            records.push(record.clone());
        });
        if self.user.store.is_some() {
            self.unsaved.lock().push((subject, record));
        }
    }

    pub fn flush(&self) -> Result<()> {
        let mut unsaved = self.unsaved.lock();
        if let Some(store) = self.user.store.as_ref().filter(|_| !unsaved.is_empty()) {
            store.put(&unsaved)?;
            unsaved.clear();
        }
        Ok(())
    }
}
