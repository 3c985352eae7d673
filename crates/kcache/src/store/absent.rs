//! Without SQLite there is no folder, so these stores hold nothing.

use std::path::Path;

use super::KernelKey;
use crate::Result;
use crate::select::{Record, Subject};

pub(crate) struct KernelStore;

impl KernelStore {
    pub fn new(_folder: &Path) -> Self {
        Self
    }

    pub fn get(&self, _key: &KernelKey<'_>) -> Option<Vec<u8>> {
        None
    }

    pub fn put(&self, _key: &KernelKey<'_>, _name: &str, _code: &[u8]) {}
}

pub(crate) struct RecordStore;

impl RecordStore {
    pub fn user(_folder: &Path) -> Self {
        Self
    }

    pub fn installed(folder: &Path) -> Self {
        log::warn!("ignoring the tuning records in {}: built without SQLite", folder.display());
        Self
    }

    pub fn get(&self, _subject: &Subject) -> Vec<Record> {
        Vec::new()
    }

    pub fn put(&self, _records: &[(Subject, Record)]) -> Result<()> {
        Ok(())
    }
}
