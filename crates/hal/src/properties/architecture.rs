//! Compiler targets, and whose code runs where.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// AMD's family targets, and the processors that run each.
pub(super) const GENERIC_TARGETS: &[(&str, &[&str])] = &[
    ("gfx9-generic", &["gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"]),
    ("gfx9-4-generic", &["gfx942", "gfx950"]),
    ("gfx10-1-generic", &["gfx1010", "gfx1011", "gfx1012", "gfx1013"]),
    (
        "gfx10-3-generic",
        &["gfx1030", "gfx1031", "gfx1032", "gfx1033", "gfx1034", "gfx1035", "gfx1036"],
    ),
    (
        "gfx11-generic",
        &["gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"],
    ),
    ("gfx12-generic", &["gfx1200", "gfx1201"]),
];

/// An NVIDIA generation, such as 86.
#[derive(Clone, Copy)]
pub(crate) struct Capability {
    pub number: u32,
    /// Whether it has the instructions that later generations do not keep.
    pub is_exclusive: bool,
}

/// Whose instruction set a device runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Vendor {
    /// The host processor.
    Cpu,
    /// An AMD GPU.
    Amd,
    /// An NVIDIA GPU.
    Nvidia,
}

/// A compiler target, such as `gfx90a:sramecc+:xnack-`, `sm_90a` or `x86_64`.
///
/// Code can also be built for a family of GPUs: `gfx11-generic`, or PTX as `compute_80`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Architecture(String);

impl Architecture {
    /// The target of this name. To check a GPU's name that someone typed, parse it instead.
    pub fn new(target: impl Into<String>) -> Self {
        Self(target.into())
    }

    /// The whole name, with any features.
    pub fn target(&self) -> &str {
        &self.0
    }

    /// The name without its features.
    pub fn processor(&self) -> &str {
        // Cost models ask often, and `split_once` is slow to start on so short a name.
        self.0.bytes().position(|byte| byte == b':').map_or(&self.0, |end| &self.0[..end])
    }

    /// Whose instruction set this is.
    pub fn vendor(&self) -> Vendor {
        if self.0.starts_with("gfx") {
            Vendor::Amd
        } else if self.0.starts_with("sm_") || self.is_ptx() {
            Vendor::Nvidia
        } else {
            Vendor::Cpu
        }
    }

    /// Whether this is a GPU.
    pub fn is_gpu(&self) -> bool {
        self.vendor() != Vendor::Cpu
    }

    /// Whether Hopper's warpgroup matrix instructions are present.
    pub fn is_hopper(&self) -> bool {
        self.0 == "sm_90a"
    }

    /// Whether this is one of AMD's generic targets, or PTX, which no device reports as its own.
    pub fn is_family(&self) -> bool {
        self.is_ptx() || self.processor().ends_with("-generic")
    }

    /// Whether code built for `code` runs on a device of this architecture. If so, the rank is
    /// lowest for the code that suits it best.
    pub fn fit(&self, code: &Self) -> Option<u32> {
        const ANOTHER_PROCESSOR: u32 = 10;
        const JUST_IN_TIME: u32 = 1000;
        if let (Some(device), Some(built)) = (self.capability(), code.capability()) {
            let age = device.number.checked_sub(built.number)?;
            return match (built.is_exclusive, code.is_ptx()) {
                _ if self == code => Some(0),
                (true, _) if age > 0 || !device.is_exclusive => None,
                (_, true) => Some(JUST_IN_TIME + age),
                _ => (device.number / 10 == built.number / 10 && !self.is_ptx())
                    .then_some(ANOTHER_PROCESSOR + age),
            };
        }
        // Code that leaves a feature unsaid runs with it on or off.
        code.features().all(|wanted| self.features().any(|own| own == wanted)).then_some(())?;
        let unsaid = self.features().count().saturating_sub(code.features().count()) as u32;
        if self.processor() == code.processor() {
            return Some(unsaid);
        }
        let (_, members) = GENERIC_TARGETS.iter().find(|(name, _)| *name == code.processor())?;
        members.contains(&self.processor()).then_some(ANOTHER_PROCESSOR + unsaid)
    }

    fn is_ptx(&self) -> bool {
        self.0.starts_with("compute_")
    }

    fn features(&self) -> impl Iterator<Item = &str> {
        self.0.split(':').skip(1)
    }

    pub(crate) fn capability(&self) -> Option<Capability> {
        let name = self.0.strip_prefix("sm_").or_else(|| self.0.strip_prefix("compute_"))?;
        let digits = name.strip_suffix('a').unwrap_or(name);
        let number = digits.parse::<u16>().ok().filter(|_| !digits.starts_with(['+', '0']))?;
        Some(Capability { number: number.into(), is_exclusive: digits != name })
    }

    fn flaw(&self) -> Option<String> {
        let is_amd = self.processor().strip_prefix("gfx").is_some_and(|number| {
            (3..=4).contains(&number.len()) && number.bytes().all(|byte| byte.is_ascii_hexdigit())
        }) || GENERIC_TARGETS.iter().any(|(name, _)| *name == self.processor());
        if let Some(Capability { number, .. }) = self.capability() {
            return (number < 70).then(|| "it is older than sm_70".to_owned());
        } else if !is_amd {
            let examples = "gfx942, gfx90a:xnack-, gfx11-generic, sm_90a or compute_80";
            return Some(format!("expected a GPU target such as {examples}"));
        }
        let mut allowed = match self.processor() {
            "gfx906" | "gfx908" | "gfx90a" | "gfx942" | "gfx950" | "gfx9-4-generic" => {
                vec!["sramecc", "xnack"]
            }
            name if ["gfx9", "gfx101", "gfx10-1"].iter().any(|start| name.starts_with(start)) => {
                vec!["xnack"]
            }
            _ => Vec::new(),
        };
        self.features().find_map(|feature| {
            let Some(name) = feature.strip_suffix(['+', '-']) else {
                return Some(format!("the feature '{feature}' must end in + or -"));
            };
            let is_allowed = allowed.extract_if(.., |known| *known == name).count() > 0;
            (!is_allowed)
                .then(|| format!("'{name}' is repeated, or not a feature of this processor"))
        })
    }
}

/// Accepts only GPU targets, in any case and with their features in any order.
impl FromStr for Architecture {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let mut parts: Vec<_> = lower.split(':').collect();
        parts[1..].sort_unstable();
        let target = Self(parts.join(":"));
        let flaw = target.flaw();
        flaw.map_or(Ok(target), |flaw| {
            Err(Error::unavailable(format!("the target '{text}'"), flaw))
        })
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The targets whose code runs on the device, best first.
    fn fitting<'a>(device: &str, targets: &[&'a str]) -> Vec<&'a str> {
        let fit = |target: &&str| Architecture::new(device).fit(&Architecture::new(*target));
        let mut fitting: Vec<_> = targets.iter().copied().filter(|it| fit(it).is_some()).collect();
        fitting.sort_by_key(fit);
        fitting
    }

    #[test]
    fn amd_code_fits_by_processor_family_and_features() {
        let built = [
            "gfx9-4-generic",
            "gfx9-generic",
            "gfx11-generic",
            "gfx942",
            "gfx942:xnack+",
            "gfx942:xnack-",
            "gfx942:sramecc+:xnack-",
        ];
        assert_eq!(
            fitting("gfx942:sramecc+:xnack-", &built),
            ["gfx942:sramecc+:xnack-", "gfx942:xnack-", "gfx942", "gfx9-4-generic"]
        );
        assert_eq!(fitting("gfx1102", &built), ["gfx11-generic"]);
        assert_eq!(fitting("gfx90a", &built), [""; 0]);
    }

    #[test]
    fn cubins_fit_their_generation_and_ptx_any_later_one() {
        let built =
            ["compute_75", "compute_80", "compute_90a", "sm_80", "sm_86", "sm_90", "sm_90a"];
        assert_eq!(fitting("sm_89", &built), ["sm_86", "sm_80", "compute_80", "compute_75"]);
        assert_eq!(fitting("sm_90a", &built)[..3], ["sm_90a", "sm_90", "compute_90a"]);
        assert_eq!(fitting("sm_120", &built), ["compute_80", "compute_75"]);
        assert_eq!(fitting("compute_86", &built), ["compute_80", "compute_75"]);
        assert_eq!(fitting("sm_70", &built), [""; 0]);
    }

    #[test]
    fn typed_targets_are_checked_and_put_in_order() {
        let parsed = " GFX90a:xnack-:sramecc+".parse();
        assert_eq!(parsed, Ok(Architecture::new("gfx90a:sramecc+:xnack-")));
        for (text, cause) in [
            ("", "expected a GPU target"),
            ("x86_64", "expected a GPU target"),
            ("gfx13-generic", "expected a GPU target"),
            ("sm_90:xnack-", "expected a GPU target"),
            ("sm_61", "older than sm_70"),
            ("gfx90a:xnack", "must end in + or -"),
            ("gfx90a:xnack+:xnack-", "is repeated"),
            ("gfx1100:xnack-", "not a feature"),
        ] {
            let error = text.parse::<Architecture>().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
