//! Kernels built ahead of time, and tuning records to go with them.

mod format;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use wavelane_hal::Architecture;

use crate::binary::{Binary, Packed};
use crate::kernel::Digest;
use crate::records::Record;
use crate::{Error, Hint, Kernel, Result, file, store};

/// Compiled kernels for any number of targets, which a machine can run without a compiler, and
/// tuning records, which serve as installed ones.
///
/// A bundle is code: load only ones that you would run as a program.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Bundle {
    /// Each kernel's code by target, in an order that makes equal bundles equal files.
    binaries: BTreeMap<Digest, BTreeMap<String, Packed>>,
    pub(crate) records: Vec<Record>,
}

impl Bundle {
    /// An empty bundle.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a bundle from a file of at most 2 GiB.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let read = || -> io::Result<_> {
            let (file, mut bytes) = (File::open(&path)?, Vec::new());
            (&file).take(format::MAGIC.len() as u64).read_to_end(&mut bytes)?;
            if Self::is_one(&bytes) {
                file.take(format::MOST_BYTES as u64).read_to_end(&mut bytes)?;
            }
            Ok(bytes)
        };
        let bundle =
            read().map_err(|error| error.to_string()).and_then(|all| format::read(&all, |_| true));
        bundle.map_err(|reason| Error::Bundle { name: path.as_ref().display().to_string(), reason })
    }

    /// Reads a bundle from memory, such as the result of `include_bytes!`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        format::read(bytes, |_| true)
            .map_err(|reason| Error::Bundle { name: "in memory".to_owned(), reason })
    }

    /// The records of one class in a bundle's bytes. The others take little time.
    pub(crate) fn records_of(bytes: &[u8], class: &str) -> Result<Vec<Record>, String> {
        format::read(bytes, |own| own == class.as_bytes()).map(|bundle| bundle.records)
    }

    /// The records of a `tuning.sqlite`, or as many as can be read if it is damaged.
    pub fn from_tuning_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let records = store::read_records(&path).map_err(|reason| Error::Store { path, reason })?;
        Ok(Self { records, ..Self::new() })
    }

    /// Whether a file that starts with these bytes, of which 16 suffice, is meant as a bundle.
    pub fn is_one(start: &[u8]) -> bool {
        start.starts_with(format::MAGIC)
    }

    /// The bundle as a file's contents.
    pub fn to_bytes(&self) -> Vec<u8> {
        format::write(self)
    }

    /// Writes the bundle to a file. If that fails, what the file held is still there.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, bytes) = (path.as_ref(), self.to_bytes());
        let saved = if bytes.len() > format::MOST_BYTES {
            Err(io::Error::other("a bundle may not be larger than 2 GiB"))
        } else {
            file::replace(path, |output| output.write_all(&bytes))
        };
        saved.map_err(|error| Error::Store { path: path.to_owned(), reason: error.to_string() })
    }

    /// Adds a kernel's code, in place of any that the bundle has for it and this target.
    ///
    /// # Safety
    /// `code` is what a compiler made of this kernel for this target.
    pub unsafe fn insert(&mut self, kernel: &Kernel, target: &Architecture, code: Vec<u8>) {
        self.add(Binary::new(kernel, target, code).pack());
    }

    /// Takes in another bundle's kernels and records, which win over this one's.
    pub fn merge(&mut self, other: Self) {
        other
            .binaries
            .into_values()
            .flat_map(BTreeMap::into_values)
            .for_each(|code| self.add(code));
        self.records.extend(other.records);
    }

    /// The code that was built from this kernel's current source for exactly this target.
    pub fn get(&self, kernel: &Kernel, target: &Architecture) -> Option<Vec<u8>> {
        Some(self.binaries.get(&kernel.digest(target))?.get(target.target())?.unpack()?.code)
    }

    /// Whether the bundle has this kernel for a device, but only from another version of its source.
    pub fn is_stale(&self, kernel: &Kernel, device: &Architecture) -> bool {
        let is_namesake =
            |Packed(it): &Packed| it.name == kernel.name() && device.fit(&it.target).is_some();
        self.binaries().any(is_namesake) && self.fitting(kernel.digest(device), device).count() == 0
    }

    /// The number of kernels, over all targets.
    pub fn len(&self) -> usize {
        self.binaries().count()
    }

    /// Whether there are no kernels.
    pub fn is_empty(&self) -> bool {
        self.binaries.is_empty()
    }

    pub(crate) fn add(&mut self, packed: Packed) {
        let Binary { digest, target, .. } = &packed.0;
        self.binaries.entry(*digest).or_default().insert(target.to_string(), packed);
    }

    pub(crate) fn binaries(&self) -> impl Iterator<Item = &Packed> {
        self.binaries.values().flat_map(BTreeMap::values)
    }

    /// All of a kernel's code that runs on a device, with its [fit](Architecture::fit).
    pub(crate) fn fitting(
        &self,
        digest: Digest,
        device: &Architecture,
    ) -> impl Iterator<Item = (u32, &Packed)> {
        let binaries = self.binaries.get(&digest).into_iter().flat_map(BTreeMap::values);
        binaries.filter_map(|packed| Some((device.fit(&packed.0.target)?, packed)))
    }
}

impl FromIterator<Hint> for Bundle {
    fn from_iter<I: IntoIterator<Item = Hint>>(hints: I) -> Self {
        Self { records: hints.into_iter().map(|hint| hint.0).collect(), ..Self::new() }
    }
}

impl std::fmt::Debug for Bundle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Bundle of {} kernels and {} records", self.len(), self.records.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Source;

    fn kernel(text: &'static str) -> Kernel {
        Kernel::entry(&Source::new("k.hip", text), "k")
    }

    fn sample() -> Bundle {
        let mut bundle = Bundle::new();
        // SAFETY: the code is never loaded.
        unsafe { bundle.insert(&kernel("old"), &Architecture::new("gfx90a"), vec![1, 2, 3]) };
        bundle
    }

    #[test]
    fn kernels_are_matched_by_source_and_compatible_target() {
        let bundle = Bundle::from_bytes(&sample().to_bytes()).unwrap();
        let device = Architecture::new("gfx90a:sramecc+:xnack-");
        assert_eq!(bundle.get(&kernel("old"), &Architecture::new("gfx90a")), Some(vec![1, 2, 3]));
        assert_eq!(bundle.fitting(kernel("old").digest(&device), &device).count(), 1);
        assert_eq!(bundle.get(&kernel("old"), &Architecture::new("gfx942")), None);
        assert!(!bundle.is_stale(&kernel("old"), &device));
        assert!(bundle.is_stale(&kernel("new"), &device));
    }
}
