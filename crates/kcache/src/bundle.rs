//! Kernels built ahead of time.
//!
//! Format 1 is the magic line, then the version and the entry count, then for each entry five
//! fields: target, name, digest, code and a checksum of the other four. Numbers are little-endian
//! `u32`, and each field starts with its length.

use std::path::Path;

use wavelane_hal::Architecture;

use crate::kernel::Digest;
use crate::store::checksum;
use crate::{Error, Kernel, Result};

const MAGIC: &[u8] = b"wavelane bundle\n";
const VERSION: u32 = 1;

/// Compiled kernels for any number of targets, which a machine can run without a compiler.
///
/// A bundle is code: load only ones that you would run as a program.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Bundle {
    entries: Vec<Entry>,
}

#[derive(Clone, PartialEq, Eq)]
struct Entry {
    target: Architecture,
    name: String,
    digest: Digest,
    code: Vec<u8>,
}

impl Entry {
    fn fields(&self) -> [&[u8]; 4] {
        [self.target.target().as_bytes(), self.name.as_bytes(), &self.digest.0, &self.code]
    }

    /// Code built without target features runs whatever the device's are.
    fn runs_on(&self, device: &Architecture) -> bool {
        self.target == *device || self.target.target() == device.processor()
    }
}

impl Bundle {
    /// An empty bundle.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a bundle from a file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let bytes = std::fs::read(&path).map_err(|error| error.to_string());
        let name = path.as_ref().display().to_string();
        bytes.and_then(|bytes| parse(&bytes)).map_err(|reason| Error::Bundle { name, reason })
    }

    /// Reads a bundle from memory, such as the result of `include_bytes!`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        parse(bytes).map_err(|reason| Error::Bundle { name: "in memory".to_owned(), reason })
    }

    /// The bundle as a file's contents.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes =
            [MAGIC, &VERSION.to_le_bytes(), &(self.len() as u32).to_le_bytes()].concat();
        for entry in &self.entries {
            let sum = checksum(&entry.fields()).to_le_bytes();
            for field in entry.fields().into_iter().chain([&sum[..]]) {
                bytes.extend((field.len() as u32).to_le_bytes());
                bytes.extend(field);
            }
        }
        bytes
    }

    /// Adds a kernel's code, in place of any that the bundle has for it and this target.
    ///
    /// # Safety
    /// `code` is what a compiler made of this kernel for this target.
    pub unsafe fn insert(&mut self, kernel: &Kernel, target: &Architecture, code: Vec<u8>) {
        let (name, digest) = (kernel.name().to_owned(), kernel.digest(target));
        self.entries.retain(|entry| entry.target != *target || entry.digest != digest);
        self.entries.push(Entry { target: target.clone(), name, digest, code });
    }

    /// Code for this kernel's current source that runs on this target.
    pub fn get(&self, kernel: &Kernel, target: &Architecture) -> Option<&[u8]> {
        let digest = kernel.digest(target);
        let found =
            self.entries.iter().find(|entry| entry.digest == digest && entry.runs_on(target));
        found.map(|entry| &*entry.code)
    }

    /// Whether the bundle has this kernel, but built from another version of its source.
    pub fn is_stale(&self, kernel: &Kernel, target: &Architecture) -> bool {
        self.entries.iter().any(|entry| entry.name == kernel.name() && entry.runs_on(target))
            && self.get(kernel, target).is_none()
    }

    /// The number of kernels, over all targets.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no kernels.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}

impl std::fmt::Debug for Bundle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Bundle of {} kernels", self.len())
    }
}

const TRUNCATED: &str = "it ends too soon";

fn take_number(bytes: &mut &[u8]) -> Result<u32, String> {
    let (number, rest) = bytes.split_first_chunk().ok_or(TRUNCATED)?;
    *bytes = rest;
    Ok(u32::from_le_bytes(*number))
}

fn take_field<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], String> {
    let len = take_number(bytes)? as usize;
    Ok(bytes.split_off(..len).ok_or(TRUNCATED)?)
}

fn parse(bytes: &[u8]) -> Result<Bundle, String> {
    let bytes = &mut bytes.strip_prefix(MAGIC).ok_or("it is not a Wavelane bundle")?;
    let version = take_number(bytes)?;
    if version != VERSION {
        return Err(format!("it has format {version}, and this release reads format {VERSION}"));
    }
    let entries = (0..take_number(bytes)?).map(|index| {
        let mut field = || take_field(bytes);
        let fields @ [target, name, digest, code] = [field()?, field()?, field()?, field()?];
        let intact = field()? == checksum(&fields).to_le_bytes();
        let digest = digest.try_into().ok().filter(|_| intact);
        Ok(Entry {
            target: Architecture::new(String::from_utf8_lossy(target)),
            name: String::from_utf8_lossy(name).into_owned(),
            digest: Digest(digest.ok_or(format!("entry {index} fails its checksum"))?),
            code: code.to_vec(),
        })
    });
    let entries = entries.collect::<Result<_, String>>()?;
    if bytes.is_empty() {
        Ok(Bundle { entries })
    } else {
        Err("it goes on past its end".to_owned())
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
