//! Kernels built ahead of time, and tuning records to go with them.

mod format;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use wavelane_hal::Architecture;

use crate::kernel::Digest;
use crate::records::Record;
use crate::{Error, Hint, Kernel, Result};

/// Compiled kernels for any number of targets, which a machine can run without a compiler, and
/// tuning records, which serve as installed ones.
///
/// A bundle is code: load only ones that you would run as a program.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Bundle {
    /// Each kernel's code by target, in an order that makes equal bundles equal files.
    binaries: BTreeMap<Digest, BTreeMap<String, Binary>>,
    pub(crate) records: Vec<Record>,
}

/// What a compiler made of a kernel.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Binary {
    pub target: Architecture,
    pub name: String,
    pub digest: Digest,
    pub code: Vec<u8>,
}

impl Binary {
    pub fn new(kernel: &Kernel, target: &Architecture, code: Vec<u8>) -> Self {
        let (name, digest) = (kernel.name().to_owned(), kernel.digest(target));
        Self { target: target.clone(), name, digest, code }
    }

    pub fn fields(&self) -> [&[u8]; 4] {
        [self.target.target().as_bytes(), self.name.as_bytes(), &self.digest.0, &self.code]
    }

    pub fn from_fields([target, name, digest, code]: [&[u8]; 4]) -> Option<Self> {
        Some(Self {
            target: Architecture::new(str::from_utf8(target).ok()?),
            name: str::from_utf8(name).ok()?.to_owned(),
            digest: Digest(digest.try_into().ok()?),
            code: code.to_vec(),
        })
    }

    /// Whether this runs on a device, and if so a rank that is least for the most fitting code.
    pub fn fit(&self, device: &Architecture) -> Option<usize> {
        [device.target(), device.processor()].iter().position(|name| *name == self.target.target())
    }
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
        let bundle = read().map_err(|error| error.to_string()).and_then(|all| format::read(&all));
        bundle.map_err(|reason| Error::Bundle { name: path.as_ref().display().to_string(), reason })
    }

    /// Reads a bundle from memory, such as the result of `include_bytes!`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        format::read(bytes).map_err(|reason| Error::Bundle { name: "in memory".to_owned(), reason })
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
            replace_file(path, &bytes)
        };
        saved.map_err(|error| Error::Store { path: path.to_owned(), reason: error.to_string() })
    }

    /// Adds a kernel's code, in place of any that the bundle has for it and this target.
    ///
    /// # Safety
    /// `code` is what a compiler made of this kernel for this target.
    pub unsafe fn insert(&mut self, kernel: &Kernel, target: &Architecture, code: Vec<u8>) {
        self.add(Binary::new(kernel, target, code));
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

    /// The most fitting code for this kernel's current source that runs on this target.
    pub fn get(&self, kernel: &Kernel, target: &Architecture) -> Option<&[u8]> {
        self.fitting(kernel.digest(target), target)
            .min_by_key(|(fit, _)| *fit)
            .map(|(_, code)| code)
    }

    /// Whether the bundle has this kernel, but built from another version of its source.
    pub fn is_stale(&self, kernel: &Kernel, target: &Architecture) -> bool {
        self.binaries().any(|binary| binary.name == kernel.name() && binary.fit(target).is_some())
            && self.get(kernel, target).is_none()
    }

    /// The number of kernels, over all targets.
    pub fn len(&self) -> usize {
        self.binaries().count()
    }

    /// Whether there are no kernels.
    pub fn is_empty(&self) -> bool {
        self.binaries.is_empty()
    }

    pub(crate) fn add(&mut self, binary: Binary) {
        self.binaries.entry(binary.digest).or_default().insert(binary.target.to_string(), binary);
    }

    pub(crate) fn binaries(&self) -> impl Iterator<Item = &Binary> {
        self.binaries.values().flat_map(BTreeMap::values)
    }

    /// All of a kernel's code that runs on a device, with its [fit](Binary::fit).
    pub(crate) fn fitting(
        &self,
        digest: Digest,
        device: &Architecture,
    ) -> impl Iterator<Item = (usize, &[u8])> {
        let binaries = self.binaries.get(&digest).into_iter().flat_map(BTreeMap::values);
        binaries.filter_map(|binary| Some((binary.fit(device)?, &*binary.code)))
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

fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // A pipe or a device is written to, not replaced, and a link keeps pointing at its file.
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return std::fs::write(path, bytes);
    }
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let draft = path.with_added_extension(format!("{:08x}.part", fastrand::u32(..)));
    let mut file = File::create_new(&draft)?;
    let written = file.write_all(bytes).and_then(|()| file.sync_all());
    drop(file);
    written.and_then(|()| std::fs::rename(&draft, path)).inspect_err(|_| {
        let _ = std::fs::remove_file(&draft);
    })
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
        assert_eq!(bundle.get(&kernel("old"), &device), Some(&[1, 2, 3][..]));
        assert_eq!(bundle.get(&kernel("old"), &Architecture::new("gfx942")), None);
        assert_eq!(bundle.get(&kernel("new"), &device), None);
        assert!(bundle.is_stale(&kernel("new"), &device));
    }

    #[test]
    fn any_truncation_or_changed_byte_is_refused() {
        let bytes = sample().to_bytes();
        for position in 0..bytes.len() {
            assert!(Bundle::from_bytes(&bytes[..position]).is_err(), "cut at {position}");
            let mut changed = bytes.clone();
            changed[position] ^= 1;
            assert!(Bundle::from_bytes(&changed).is_err(), "changed at {position}");
        }
    }
}
