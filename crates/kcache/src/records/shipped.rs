//! The tuning records that a library carries within itself.

use std::collections::BTreeMap;
use std::fmt;

use parking_lot::Mutex;

use super::{Case, Evidence, Index, Kind, Units};
use crate::Bundle;

/// Records for one processor, which count as installed where no other installed record applies.
pub struct ShippedRecords {
    processor: &'static str,
    bundle: &'static [u8],
    classes: Mutex<BTreeMap<String, Index>>,
}

impl ShippedRecords {
    /// `bundle` is a [`Bundle`]'s file. A class is not read until it comes up on that processor.
    pub const fn new(processor: &'static str, bundle: &'static [u8]) -> Self {
        Self { processor, bundle, classes: Mutex::new(BTreeMap::new()) }
    }

    pub(crate) fn nearest(&self, kind: Kind, case: &Case) -> Option<Evidence> {
        if case.subject.processor != self.processor {
            return None;
        }
        let mut classes = self.classes.lock();
        let index = classes.entry(case.subject.class.clone()).or_insert_with_key(|class| {
            let records = Bundle::records_of(self.bundle, class);
            let records = records.inspect_err(|reason| log::warn!("the shipped records: {reason}"));
            let mut index = Index::default();
            let own = records.into_iter().flatten().filter(|it| it.case.subject == case.subject);
            own.for_each(|record| index.insert(record));
            index
        });
        index.nearest(kind, case, Units::Nearest)
    }
}

impl fmt::Debug for ShippedRecords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ShippedRecords for {}", self.processor)
    }
}
