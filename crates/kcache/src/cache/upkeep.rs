//! Looking after a cache's files. Unlike a computation, these calls report what goes wrong.

use crate::binary::Binary;
use crate::records::{Kind, Record};
use crate::store::{IMPORTED, KernelStore, RecordStore};
use crate::{Bundle, Cache, Error, Result};

/// A count of stored things.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Contents {
    /// Compiled kernels.
    pub kernels: usize,
    /// The size of their code.
    pub kernel_bytes: u64,
    /// Tuning records: one for each problem and solver that was tried.
    pub records: usize,
    /// [`Hint`](crate::Hint)s.
    pub hints: usize,
}

impl Contents {
    fn count_kernel(&mut self, binary: &Binary) {
        self.kernels += 1;
        self.kernel_bytes += binary.code.len() as u64;
    }

    fn count_record(&mut self, record: &Record) {
        match record.kind {
            Kind::Timing => self.records += 1,
            Kind::Hint => self.hints += 1,
        }
    }
}

/// What [`Cache::verify`] found.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Audit {
    /// What passed its checksum.
    pub intact: Contents,
    /// What is wrong, if anything.
    pub faults: Vec<String>,
}

impl Bundle {
    /// What the bundle holds. Its code is counted as it is stored, compressed.
    pub fn contents(&self) -> Contents {
        let mut contents = Contents::default();
        self.binaries().for_each(|packed| contents.count_kernel(&packed.0));
        self.records.iter().for_each(|record| contents.count_record(record));
        contents
    }
}

impl Cache {
    /// The most bytes of code that the folder keeps.
    pub fn size_limit(&self) -> u64 {
        self.0.size_limit
    }

    /// What the folder holds.
    pub fn contents(&self) -> Result<Contents> {
        let (kernels, records) = self.stores()?;
        let mut contents = kernels.contents()?;
        records.scan(&mut |record| contents.count_record(&record))?;
        Ok(contents)
    }

    /// Checks the folder's files and every entry in them, and repairs nothing.
    pub fn verify(&self) -> Result<Audit> {
        let ((kernels, records), mut intact) = (self.stores()?, Contents::default());
        let scans = [
            ("kernels", kernels.scan(&mut |binary| intact.count_kernel(&binary))),
            ("tuning records", records.scan(&mut |record| intact.count_record(&record))),
        ];
        let faults = scans.into_iter().filter_map(|(what, scan)| match scan {
            Ok(0) => None,
            Ok(damaged) => Some(format!("{what} that fail their checksum: {damaged}")),
            Err(error) => Some(error.to_string()),
        });
        Ok(Audit { intact, faults: faults.collect() })
    }

    /// Removes damaged kernels, and then the least recently used until the rest fit in `bytes`.
    /// Returns what went.
    ///
    /// No tuning record goes. A damaged file of them is set aside, and its intact ones carried over.
    pub fn prune(&self, bytes: u64) -> Result<Contents> {
        let (kernels, records) = self.stores()?;
        records.repair()?;
        kernels.prune(bytes)
    }

    /// The folder's intact kernels, tuning records and hints.
    pub fn export(&self) -> Result<Bundle> {
        let mut bundle = self.export_records()?;
        let damaged = self.stores()?.0.scan(&mut |binary| bundle.add(binary.pack()))?;
        report_left_out(damaged, "kernels");
        Ok(bundle)
    }

    /// The folder's intact tuning records and hints, which hold no code.
    pub fn export_records(&self) -> Result<Bundle> {
        self.flush()?;
        let mut bundle = Bundle::new();
        let damaged = self.stores()?.1.scan(&mut |record| bundle.records.push(record))?;
        report_left_out(damaged, "tuning records");
        Ok(bundle)
    }

    /// Adds a bundle's records and hints to the user's, and its kernels to the folder if there is
    /// one. A timing that the user already has is kept. Returns what was taken.
    pub fn import(&self, bundle: &Bundle) -> Result<Contents> {
        let mut taken = Contents::default();
        let adopted = bundle.records.iter().filter(|record| self.records().adopt(record));
        adopted.for_each(|record| taken.count_record(record));
        self.invalidate_plans();
        self.flush()?;
        if let Some(store) = self.0.store.as_ref().filter(|_| !bundle.is_empty()) {
            // A few at a time, since code may inflate to a thousand times its size.
            for batch in Vec::from_iter(bundle.binaries()).chunks(16) {
                let binaries: Vec<_> = batch.iter().filter_map(|packed| packed.unpack()).collect();
                store.put(&binaries, IMPORTED)?;
                binaries.iter().for_each(|binary| taken.count_kernel(binary));
            }
            // Kernels that were missing may be there now.
            self.clear();
        }
        Ok(taken)
    }

    fn stores(&self) -> Result<(&dyn KernelStore, &dyn RecordStore)> {
        self.0.store.as_deref().zip(self.records().user_store()).ok_or(Error::NoFolder)
    }
}

fn report_left_out(damaged: usize, what: &str) {
    if damaged > 0 {
        log::warn!("leaving out {what} that fail their checksum: {damaged}");
    }
}
