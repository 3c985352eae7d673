//! The constants of every cost model, as data. Each family of architectures has a profile, which
//! `cargo xtask fit` writes from measured times.

mod constants;

pub use constants::{
    ConvolutionCosts, Costs, FlexibleCosts, GemmCosts, HostCosts, LoopCosts, ProductCosts,
    SparseCosts,
};

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::OnceLock;

use wavelane_hal::{Architecture, Properties, Vendor};

/// Architectures that share a profile.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    /// sm_90. Its profile has every constant, and the others only those that differ.
    Hopper,
    /// Every other NVIDIA GPU.
    Nvidia,
    /// AMD's GPUs with 64 lanes in a wave.
    Cdna,
    /// AMD's other GPUs.
    Rdna,
    /// The host.
    Cpu,
}

impl Family {
    /// The family of a target.
    pub fn of(target: &Architecture) -> Self {
        match target.vendor() {
            Vendor::Nvidia if target.processor().starts_with("sm_90") => Self::Hopper,
            Vendor::Nvidia => Self::Nvidia,
            Vendor::Amd if target.processor().starts_with("gfx9") => Self::Cdna,
            Vendor::Amd => Self::Rdna,
            _ => Self::Cpu,
        }
    }

    /// The name of its file in this crate's `profiles` folder, and that file's text.
    pub fn profile(self) -> (&'static str, &'static str) {
        match self {
            Self::Hopper => ("hopper.txt", include_str!("../../profiles/hopper.txt")),
            Self::Nvidia => ("nvidia.txt", include_str!("../../profiles/nvidia.txt")),
            Self::Cdna => ("cdna.txt", include_str!("../../profiles/cdna.txt")),
            Self::Rdna => ("rdna.txt", include_str!("../../profiles/rdna.txt")),
            Self::Cpu => ("cpu.txt", include_str!("../../profiles/cpu.txt")),
        }
    }

    /// The constants that its profile sets, from lines of `name = value`.
    pub fn settings(self) -> impl Iterator<Item = (&'static str, f64)> {
        let pairs = self.profile().1.lines().filter_map(|line| line.split_once(" = "));
        pairs.filter_map(|(name, value)| Some((name, value.trim().parse().ok()?)))
    }

    /// All its constants.
    pub fn costs(self) -> &'static Costs {
        static PROFILES: [OnceLock<Costs>; 5] = [const { OnceLock::new() }; 5];
        PROFILES[self as usize].get_or_init(|| {
            let settings: HashMap<_, _> = Self::Hopper.settings().chain(self.settings()).collect();
            let mut costs = Costs::default();
            for (name, value) in costs.constants() {
                *value = settings.get(&*name).copied().unwrap_or_default();
            }
            costs
        })
    }
}

thread_local!(static ON_TRIAL: Cell<Option<&'static Costs>> = const { Cell::new(None) });

impl Costs {
    /// Those of a device.
    pub fn of(device: &Properties) -> &'static Self {
        ON_TRIAL.get().unwrap_or_else(|| Family::of(&device.architecture).costs())
    }

    /// Has this thread's estimates use these constants during `estimate`, for a fit to judge them.
    pub fn on_trial<R>(&'static self, estimate: impl FnOnce() -> R) -> R {
        let usual = ON_TRIAL.replace(Some(self));
        let estimates = estimate();
        ON_TRIAL.set(usual);
        estimates
    }

    /// Every constant, under its name in profiles.
    pub fn constants(&mut self) -> Vec<(String, &mut f64)> {
        let mut all = Vec::new();
        self.list(String::new(), &mut all);
        all
    }
}

trait Constants {
    fn list<'a>(&'a mut self, name: String, all: &mut Vec<(String, &'a mut f64)>);
}

impl Constants for f64 {
    fn list<'a>(&'a mut self, name: String, all: &mut Vec<(String, &'a mut f64)>) {
        all.push((name, self));
    }
}

macro_rules! listed {
    ($(#[$meta:meta])* pub struct $group:ident { $($(#[$doc:meta])* pub $name:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Default)]
        pub struct $group { $($(#[$doc])* pub $name: $type,)* }

        impl Constants for $group {
            fn list<'a>(&'a mut self, group: String, all: &mut Vec<(String, &'a mut f64)>) {
                let dot = if group.is_empty() { "" } else { "." };
                $(self.$name.list([&group, dot, stringify!($name)].concat(), all);)*
            }
        }
    };
}
use listed;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_profile_sets_only_known_constants_and_leaves_none_out() {
        for family in [Family::Hopper, Family::Nvidia, Family::Cdna, Family::Rdna, Family::Cpu] {
            let lines = family.profile().1.lines().filter(|line| !line.starts_with('#'));
            assert_eq!(lines.count(), family.settings().count(), "{family:?}");
            let mut costs = family.costs().clone();
            let constants = costs.constants();
            assert!(family.settings().all(|(name, _)| constants.iter().any(|it| it.0 == name)));
            assert!(constants.iter().all(|(_, value)| **value > 0.0), "{family:?}");
        }
    }
}
