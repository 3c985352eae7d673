//! What each release of ROCm can build.

use std::fmt;
use std::str::FromStr;

use wavelane_hal::{Architecture, Device, SharedLibrary, Vendor, Version};

const OLDEST: Version = Version::new(6, 0);

/// The processors that each release added.
const PROCESSORS: &[(Version, &str)] = &[
    (OLDEST, "gfx900 gfx902 gfx904 gfx906 gfx908 gfx909 gfx90a gfx90c gfx942"),
    (OLDEST, "gfx1010 gfx1011 gfx1012 gfx1013 gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151"),
    (OLDEST, "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036"),
    (Version::new(6, 2), "gfx1200 gfx1201"),
    (Version::new(6, 3), "gfx1152"),
    (
        Version::new(6, 4),
        "gfx9-generic gfx10-1-generic gfx10-3-generic gfx11-generic gfx12-generic",
    ),
    (Version::new(6, 4), "gfx950 gfx1153 gfx9-4-generic"),
];

/// The layout of an AMD code object. A runtime loads its own version and older ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum CodeObjectVersion {
    /// What every ROCm from 6.0 on loads.
    V5 = 5,
    /// Needed for generic targets.
    V6 = 6,
}

impl CodeObjectVersion {
    /// The version that a target needs, if the oldest will not do.
    pub fn required_by(target: &Architecture) -> Option<Self> {
        (target.vendor() == Vendor::Amd && target.is_family()).then_some(Self::V6)
    }

    /// The option that asks clang or hiprtc for this version.
    pub fn option(self) -> String {
        format!("-mcode-object-version={self}")
    }
}

impl fmt::Display for CodeObjectVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (*self as u8).fmt(f)
    }
}

impl FromStr for CodeObjectVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim() {
            "5" => Ok(Self::V5),
            "6" => Ok(Self::V6),
            _ => Err(format!("'{text}' is not 5 or 6")),
        }
    }
}

/// The installation that a hiprtc belongs to.
pub(super) struct Rocm {
    pub version: Option<Version>,
    /// The target of a device that the installation drives, and therefore knows.
    vouched_for: Option<Architecture>,
}

impl Rocm {
    pub fn new(hiprtc: &SharedLibrary, device: Option<&Device>) -> Self {
        let present = device.filter(|device| !device.is_offline()).map(Device::properties);
        let from_name =
            || version_in_name(hiprtc.file_with("hiprtcVersion").file_name()?.to_str()?);
        Self {
            version: present.and_then(|device| device.runtime_version).or_else(from_name),
            vouched_for: present.map(|device| device.architecture.clone()),
        }
    }

    /// The version to ask for, where hiprtc's own may be older than the prelude needs.
    pub fn least_code_object_version(&self) -> Option<CodeObjectVersion> {
        (self.version < Some(Version::new(6, 2))).then_some(CodeObjectVersion::V5)
    }

    /// hiprtc crashes on a target that it does not know, so it is never given one on trust.
    pub fn check(&self, target: &Architecture) -> Result<(), String> {
        if self.vouched_for.as_ref() == Some(target) {
            return Ok(());
        }
        target.target().parse::<Architecture>().map_err(|error| error.to_string())?;
        let knows =
            |(_, names): &&(Version, &str)| names.split(' ').any(|it| it == target.processor());
        match (PROCESSORS.iter().find(knows), self.version) {
            (None, _) => {
                Err("hiprtc is not known to build for it, and no such device is here".into())
            }
            (Some((first, _)), Some(installed)) if installed < *first => {
                Err(format!("it needs ROCm {first}, and this hiprtc is of {installed}"))
            }
            (Some((first, _)), None) if *first > OLDEST => Err(format!(
                "it needs ROCm {first}, and this hiprtc's name does not show its release"
            )),
            _ => Ok(()),
        }
    }
}

/// The release in a name such as `libhiprtc.so.6.3.42134-9a63ab0` or `hiprtc0604.dll`.
fn version_in_name(name: &str) -> Option<Version> {
    if let Some(digits) = name.strip_prefix("hiprtc") {
        return Some(Version::new(digits.get(..2)?.parse().ok()?, digits.get(2..4)?.parse().ok()?));
    }
    let mut numbers = name.split_once(".so.")?.1.split(['.', '-']).map_while(|it| it.parse().ok());
    let (major, mut next) = (numbers.next()?, || numbers.next().unwrap_or(0));
    Some(Version { major, minor: next(), patch: next() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(name: &str, target: &str) -> Result<(), String> {
        Rocm { version: version_in_name(name), vouched_for: None }.check(&Architecture::new(target))
    }

    #[test]
    fn hiprtc_is_given_only_targets_that_its_release_knows() {
        let (rocm63, rocm52) = ("libhiprtc.so.6.3.42134-9a63ab0", "libhiprtc.so.5.2.21153");
        for (name, target) in [
            (rocm63, "gfx1201"),
            (rocm63, "gfx90a:sramecc+:xnack-"),
            ("libhiprtc.so.7", "gfx950"),
            ("hiprtc0604.dll", "gfx950"),
            ("renamed.so", "gfx942"),
        ] {
            assert_eq!(check(name, target), Ok(()), "{name}");
        }
        for (name, target, cause) in [
            (rocm63, "gfx950", "needs ROCm 6.4.0, and this hiprtc is of 6.3.42134"),
            (rocm52, "gfx942", "needs ROCm 6.0.0"),
            (rocm63, "gfx943", "not known to build"),
            (rocm63, "gfx1100:xnack+", "not a feature"),
            ("renamed.so", "gfx1201", "does not show its release"),
        ] {
            let refusal = check(name, target).unwrap_err();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
