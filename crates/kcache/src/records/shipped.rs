//! The tuning records that a library carries within itself.

use std::fmt;
use std::sync::OnceLock;

use super::{Case, Evidence, Kind, Layer, Records};
use crate::Bundle;

/// Records for one processor, which count as installed where no other installed record applies.
pub struct ShippedRecords {
    processor: &'static str,
    bundle: &'static [u8],
    records: OnceLock<Records>,
}

impl ShippedRecords {
    /// `bundle` is a [`Bundle`]'s file. It is not read until a problem comes up on that processor.
    pub const fn new(processor: &'static str, bundle: &'static [u8]) -> Self {
        Self { processor, bundle, records: OnceLock::new() }
    }

    pub(crate) fn nearest(&self, kind: Kind, case: &Case) -> Option<Evidence> {
        if case.subject.processor != self.processor {
            return None;
        }
        let records = self.records.get_or_init(|| {
            let bundle = Bundle::from_bytes(self.bundle);
            let bundle = bundle.inspect_err(|error| log::warn!("{error}")).unwrap_or_default();
            Records::new(None, None, bundle.records.iter())
        });
        records.nearest(Layer::Installed, kind, case)
    }
}

impl fmt::Debug for ShippedRecords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ShippedRecords for {}", self.processor)
    }
}
