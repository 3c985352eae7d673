//! What is kept on disk: compiled kernels, which can be rebuilt, and tuning records, which cannot.

#[cfg(not(feature = "sqlite"))]
mod absent;
#[cfg(feature = "sqlite")]
mod database;
#[cfg(feature = "sqlite")]
mod tables;

#[cfg(not(feature = "sqlite"))]
pub(crate) use absent::{KernelStore, RecordStore};
#[cfg(feature = "sqlite")]
pub(crate) use tables::{KernelStore, RecordStore};

use wavelane_hal::Architecture;
use xxhash_rust::xxh3::Xxh3;

use crate::kernel::Digest;

#[cfg_attr(not(feature = "sqlite"), expect(dead_code))]
pub(crate) struct KernelKey<'a> {
    pub digest: Digest,
    pub target: &'a Architecture,
    pub compiler: &'a str,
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
