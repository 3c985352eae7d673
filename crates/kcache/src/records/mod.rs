//! Measured times and hints: the user's, over a read-only installed layer.

mod index;
mod record;
mod shipped;

pub(crate) use index::Evidence;
pub use record::Hint;
pub(crate) use record::{Case, Kind, Outcome, Record, Subject};
pub use shipped::ShippedRecords;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::Result;
use crate::store::RecordStore;
use index::{Index, Units};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layer {
    User,
    Installed,
}

#[derive(Clone)]
#[cfg_attr(not(feature = "sqlite"), expect(dead_code))]
pub(crate) enum Change {
    Put(Record),
    /// The file may hold a record that this process has not read.
    PutUnlessPresent(Record),
    ForgetTimings(Case),
}

/// One layer's records, which are read a subject at a time.
#[derive(Default)]
struct Shelf {
    store: Option<Box<dyn RecordStore>>,
    bundled: HashMap<Subject, Vec<Record>>,
    loaded: Mutex<HashMap<Subject, Index>>,
}

impl Shelf {
    fn with<R>(&self, subject: &Subject, use_index: impl FnOnce(&mut Index) -> R) -> R {
        let mut loaded = self.loaded.lock();
        if let Some(index) = loaded.get_mut(subject) {
            return use_index(index);
        }
        let index = loaded.entry(subject.clone()).or_default();
        let bundled = self.bundled.get(subject).into_iter().flatten().cloned();
        let stored = self.store.iter().flat_map(|store| store.get(subject));
        bundled.chain(stored).for_each(|record| index.insert(record));
        use_index(index)
    }
}

pub(crate) struct Records {
    user: Shelf,
    installed: Shelf,
    unsaved: Mutex<Vec<Change>>,
    /// Held while saving, so that changes reach the file in order.
    saving: Mutex<()>,
}

impl Records {
    /// Of two bundled records for one thing the later wins, and the installed store's over both.
    pub fn new<'a>(
        user: Option<Box<dyn RecordStore>>,
        installed: Option<Box<dyn RecordStore>>,
        bundled: impl Iterator<Item = &'a Record>,
    ) -> Self {
        let mut installed = Shelf { store: installed, ..Shelf::default() };
        for record in bundled {
            installed.bundled.entry(record.case.subject.clone()).or_default().push(record.clone());
        }
        let user = Shelf { store: user, ..Shelf::default() };
        Self { user, installed, unsaved: Mutex::default(), saving: Mutex::default() }
    }

    pub fn user_store(&self) -> Option<&dyn RecordStore> {
        self.user.store.as_deref()
    }

    /// The user's own timings are of the user's own devices, and serve no other size of one.
    pub fn nearest(&self, layer: Layer, kind: Kind, case: &Case) -> Option<Evidence> {
        let (shelf, units) = match (layer, kind) {
            (Layer::User, Kind::Timing) => (&self.user, Units::Same),
            (Layer::User, Kind::Hint) => (&self.user, Units::Nearest),
            (Layer::Installed, _) => (&self.installed, Units::Nearest),
        };
        shelf.with(&case.subject, |index| index.nearest(kind, case, units))
    }

    /// Like every change, this takes effect at once and is saved later.
    pub fn add(&self, case: &Case, solver: &str, outcome: Outcome) {
        self.put(
            Record { case: case.clone(), kind: Kind::Timing, solver: solver.into(), outcome },
            Change::Put,
        );
    }

    /// Takes a record from elsewhere, unless it would replace a timing of the user's own.
    pub fn adopt(&self, record: &Record) -> bool {
        let change = match record.kind {
            Kind::Hint => Change::Put,
            _ if self.user.with(&record.case.subject, |it| it.has_one_like(record)) => {
                return false;
            }
            Kind::Timing => Change::PutUnlessPresent,
        };
        self.put(record.clone(), change);
        true
    }

    /// Says whether there was anything to forget.
    pub fn forget(&self, case: &Case) -> bool {
        let was_known = self.user.with(&case.subject, |index| index.remove_timings(case));
        if was_known {
            self.note(Change::ForgetTimings(case.clone()));
        }
        was_known
    }

    /// Saves the changes, unless that takes more than a moment.
    pub fn save_if_easy(&self) {
        if let Some(_saving) = self.saving.try_lock() {
            let _ = self.save(|store, changes| store.try_apply(changes).ok_or(()));
        }
    }

    pub fn flush(&self) -> Result<()> {
        let _saving = self.saving.lock();
        self.save(|store, changes| store.apply(changes))
    }

    fn put(&self, record: Record, change: fn(Record) -> Change) {
        self.user.with(&record.case.subject, |index| index.insert(record.clone()));
        self.note(change(record));
    }

    fn note(&self, change: Change) {
        if self.user.store.is_some() {
            self.unsaved.lock().push(change);
        }
    }

    fn save<E>(
        &self,
        apply: impl FnOnce(&dyn RecordStore, &[Change]) -> Result<(), E>,
    ) -> Result<(), E> {
        let changes = std::mem::take(&mut *self.unsaved.lock());
        let Some(store) = self.user_store().filter(|_| !changes.is_empty()) else { return Ok(()) };
        apply(store, &changes).inspect_err(|_| drop(self.unsaved.lock().splice(..0, changes)))
    }
}
