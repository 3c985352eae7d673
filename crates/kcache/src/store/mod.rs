//! What is kept on disk: compiled kernels, which can be rebuilt, and tuning records, which cannot.

#[cfg(feature = "sqlite")]
mod database;
#[cfg(feature = "sqlite")]
mod folder;
#[cfg(feature = "sqlite")]
mod kernels;
#[cfg(feature = "sqlite")]
mod records;

use std::path::Path;

use wavelane_hal::Architecture;
use xxhash_rust::xxh3::Xxh3;

use crate::binary::Binary;
use crate::kernel::Digest;
use crate::records::{Change, Record, Subject};
use crate::{Contents, Result};

/// Stands for the compiler of an imported kernel, which like a bundled one serves beside any.
pub(crate) const IMPORTED: &str = "imported";

/// The calls that return no `Result` serve computations: for them any failure is a miss.
pub(crate) trait KernelStore: Send + Sync {
    /// With no compiler at hand, any compiler's code will do.
    fn get(&self, digest: Digest, device: &Architecture, compiler: Option<&str>) -> Option<Binary>;
    fn try_put(&self, binary: &Binary, compiler: &str);
    fn put(&self, binaries: &[Binary], compiler: &str) -> Result<()>;
    /// Checks the whole file. Visits the intact kernels, least recently used first, and counts
    /// the others.
    fn scan(&self, visit: &mut dyn FnMut(Binary)) -> Result<usize>;
    fn contents(&self) -> Result<Contents>;
    /// Removes the damaged kernels, and then the least recently used until the rest fit.
    fn prune(&self, bytes: u64) -> Result<Contents>;
}

/// As [`KernelStore`], for tuning records.
pub(crate) trait RecordStore: Send + Sync {
    fn get(&self, subject: &Subject) -> Vec<Record>;
    fn try_apply(&self, changes: &[Change]) -> Option<()>;
    fn apply(&self, changes: &[Change]) -> Result<()>;
    /// Checks the whole file. Visits the intact records, and counts the others.
    fn scan(&self, visit: &mut dyn FnMut(Record)) -> Result<usize>;
    /// If anything is damaged, sets the file aside and carries its intact records over.
    fn repair(&self) -> Result<()>;
}

type Stores = (Box<dyn KernelStore>, Box<dyn RecordStore>);

#[cfg(feature = "sqlite")]
pub(crate) fn user(folder: &Path, size_limit: u64) -> Option<Stores> {
    let folder = folder::Folder::new(folder, folder::Rights::ReadWrite);
    let kernels = kernels::KernelFile::new(folder.clone(), size_limit);
    Some((Box::new(kernels), Box::new(records::RecordFile::new(folder))))
}

#[cfg(feature = "sqlite")]
pub(crate) fn installed(folder: &Path) -> Option<Box<dyn RecordStore>> {
    Some(Box::new(records::RecordFile::new(folder::Folder::new(folder, folder::Rights::Read))))
}

#[cfg(feature = "sqlite")]
pub(crate) fn read_records(file: &Path) -> Result<Vec<Record>, String> {
    let records = records::salvage(file, std::time::Duration::MAX);
    records.map(Vec::from_iter).map_err(|fault| fault.to_string())
}

#[cfg(not(feature = "sqlite"))]
pub(crate) fn read_records(_file: &Path) -> Result<Vec<Record>, String> {
    Err("built without SQLite".to_owned())
}

#[cfg(not(feature = "sqlite"))]
pub(crate) fn user(_folder: &Path, _size_limit: u64) -> Option<Stores> {
    None
}

#[cfg(not(feature = "sqlite"))]
pub(crate) fn installed(folder: &Path) -> Option<Box<dyn RecordStore>> {
    log::warn!("ignoring the tuning records in {}: built without SQLite", folder.display());
    None
}

pub(crate) fn checksum(fields: &[&[u8]]) -> u64 {
    hash_fields(fields.iter().copied()).digest()
}

/// Lengths are hashed too, so that moving a byte from one field to the next changes the result.
pub(crate) fn hash_fields<'a>(fields: impl Iterator<Item = &'a [u8]>) -> Xxh3 {
    let mut hasher = Xxh3::new();
    for field in fields {
        hasher.update(&(field.len() as u64).to_le_bytes());
        hasher.update(field);
    }
    hasher
}
