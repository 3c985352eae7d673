use std::sync::Arc;

/// How close to the element type's own precision a solver stays, from best to worst.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Accuracy {
    /// As accurate as a plain loop in the compute type.
    #[default]
    Full,
    /// Nearly so over the whole result, but a large input can disturb outputs that do not depend on
    /// it, as in Winograd's method or an FFT.
    Normwise,
    /// As accurate on finite inputs that are not tiny, as a plain split of `f32` into `bf16` is.
    /// Wavelane's own solvers in split precision are [`Full`](Self::Full).
    Split,
    /// Less, within a bound that the solver states.
    Reduced,
}

/// Whether a solver's results repeat bit for bit, from best to worst.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Determinism {
    /// They do.
    #[default]
    Repeatable,
    /// The order of sums may change from run to run.
    Unordered,
}

/// Which solvers may be chosen, and what the choice may draw on.
///
/// The default allows every repeatable solver of [full](Accuracy::Full) accuracy, and all bundles
/// and records.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Policy {
    accuracy: Option<Accuracy>,
    determinism: Determinism,
    workspace_limit: Option<usize>,
    only: Option<Arc<str>>,
    excluded: Option<Arc<[Arc<str>]>>,
    architecture_specific: bool,
    pub(crate) bundles: bool,
    pub(super) user_records: bool,
    pub(super) installed_records: bool,
}

/// What an offer says of itself, beside its cost.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Traits {
    pub accuracy: Accuracy,
    pub error_bound: Option<f64>,
    pub determinism: Determinism,
    pub workspace: usize,
    pub is_architecture_specific: bool,
    pub is_tuning_only: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            accuracy: None,
            determinism: Determinism::default(),
            workspace_limit: None,
            only: None,
            excluded: None,
            architecture_specific: true,
            bundles: true,
            user_records: true,
            installed_records: true,
        }
    }
}

impl Policy {
    /// The default policy.
    pub fn new() -> Self {
        Self::default()
    }

    /// Allows solvers down to this accuracy.
    pub fn accuracy(self, accuracy: Accuracy) -> Self {
        Self { accuracy: Some(accuracy), ..self }
    }

    /// Allows solvers down to this determinism.
    pub fn determinism(self, determinism: Determinism) -> Self {
        Self { determinism, ..self }
    }

    /// The least accuracy that it allows.
    pub fn allowed_accuracy(&self) -> Accuracy {
        let unstated = if self.names_a_solver() { Accuracy::Normwise } else { Accuracy::Full };
        self.accuracy.unwrap_or(unstated)
    }

    /// The least determinism that it allows.
    pub fn allowed_determinism(&self) -> Determinism {
        self.determinism
    }

    /// Allows solvers that need at most this much scratch memory.
    pub fn workspace_limit(self, bytes: usize) -> Self {
        Self { workspace_limit: Some(bytes), ..self }
    }

    /// Allows only this solver or family: `implicit-gemm` matches `implicit-gemm/hopper/128x64`.
    /// Unless an [accuracy](Self::accuracy) is set, what is named may be [`Accuracy::Normwise`].
    pub fn only(self, name: &str) -> Self {
        Self { only: Some(name.into()), ..self }
    }

    /// Rules out this solver or family too, matched as by [`only`](Self::only).
    pub fn exclude(self, name: &str) -> Self {
        let excluded = self.exclusions().iter().cloned().chain([name.into()]).collect();
        Self { excluded: Some(excluded), ..self }
    }

    /// Whether to allow kernels that are written for one architecture.
    pub fn architecture_specific(self, allowed: bool) -> Self {
        Self { architecture_specific: allowed, ..self }
    }

    /// Whether to take kernels from prebuilt bundles.
    pub fn bundles(self, allowed: bool) -> Self {
        Self { bundles: allowed, ..self }
    }

    /// Whether to read and write the user's tuning records and hints.
    pub fn user_records(self, allowed: bool) -> Self {
        Self { user_records: allowed, ..self }
    }

    /// Whether no family that is [switched off](Self::exclude) has this solver.
    pub fn allows_solver(&self, name: &str) -> bool {
        !self.exclusions().iter().any(|family| is_in_family(name, family))
    }

    /// Whether [architecture-specific](Self::architecture_specific) kernels may run.
    pub fn allows_architecture_specific(&self) -> bool {
        self.architecture_specific
    }

    /// Whether to read the tuning records and hints of the installed folder, of bundles and of the
    /// libraries themselves.
    pub fn installed_records(self, allowed: bool) -> Self {
        Self { installed_records: allowed, ..self }
    }

    pub(crate) fn within(self, limit: Option<usize>) -> Self {
        Self { workspace_limit: self.workspace_limit.into_iter().chain(limit).min(), ..self }
    }

    pub(super) fn names_a_solver(&self) -> bool {
        self.only.is_some()
    }

    pub(super) fn objection(&self, name: &str, traits: Traits) -> Option<String> {
        if let Some(only) = self.only.as_deref().filter(|only| !is_in_family(name, only)) {
            Some(format!("only {only} was asked for"))
        } else if let Some(family) = self.exclusions().iter().find(|f| is_in_family(name, f)) {
            Some(format!("{family} is switched off"))
        } else if traits.is_architecture_specific && !self.architecture_specific {
            Some("architecture-specific kernels are switched off".to_owned())
        } else if let Some(limit) = self.workspace_limit.filter(|&limit| limit < traits.workspace) {
            Some(format!("needs {} bytes of workspace, and {limit} are allowed", traits.workspace))
        } else if traits.accuracy > self.allowed_accuracy() {
            Some(TOO_INACCURATE.to_owned())
        } else if traits.determinism > self.determinism {
            Some("does not repeat bit for bit".to_owned())
        } else {
            None
        }
    }

    fn exclusions(&self) -> &[Arc<str>] {
        self.excluded.as_deref().unwrap_or_default()
    }
}

pub(super) const TOO_INACCURATE: &str = "is less accurate than the policy allows";

/// Whether `family` is the path `name`, or a leading part of it.
pub(super) fn is_in_family(name: &str, family: &str) -> bool {
    name.strip_prefix(family).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
