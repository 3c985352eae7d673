use std::sync::Arc;

/// How close to the element type's own precision a solver stays, from best to worst.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Accuracy {
    /// As accurate as a plain loop in the compute type.
    #[default]
    Full,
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

/// Which solvers may be chosen. The default allows the accurate and repeatable ones.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Policy {
    accuracy: Accuracy,
    determinism: Determinism,
    workspace_limit: Option<usize>,
    only: Option<Arc<str>>,
}

/// What a policy judges an offer by.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Traits {
    pub accuracy: Accuracy,
    pub determinism: Determinism,
    pub workspace: usize,
}

impl Policy {
    /// The default policy.
    pub fn new() -> Self {
        Self::default()
    }

    /// Allows solvers down to this accuracy.
    pub fn accuracy(self, accuracy: Accuracy) -> Self {
        Self { accuracy, ..self }
    }

    /// Allows solvers down to this determinism.
    pub fn determinism(self, determinism: Determinism) -> Self {
        Self { determinism, ..self }
    }

    /// Allows solvers that need at most this much scratch memory.
    pub fn workspace_limit(self, bytes: usize) -> Self {
        Self { workspace_limit: Some(bytes), ..self }
    }

    /// Allows only this solver or family: `implicit-gemm` matches `implicit-gemm/hopper/128x64`.
    pub fn only(self, name: &str) -> Self {
        Self { only: Some(name.into()), ..self }
    }

    pub(crate) fn within(self, limit: Option<usize>) -> Self {
        Self { workspace_limit: self.workspace_limit.into_iter().chain(limit).min(), ..self }
    }

    pub(super) fn objection(&self, name: &str, traits: Traits) -> Option<String> {
        let is_in = |family| {
            name.strip_prefix(family)
                .is_some_and(|rest: &str| rest.is_empty() || rest.starts_with('/'))
        };
        if let Some(only) = self.only.as_deref().filter(|only| !is_in(*only)) {
            Some(format!("only {only} was asked for"))
        } else if let Some(limit) = self.workspace_limit.filter(|&limit| limit < traits.workspace) {
            Some(format!("needs {} bytes of workspace, and {limit} are allowed", traits.workspace))
        } else if traits.accuracy > self.accuracy {
            Some("is less accurate than the policy allows".to_owned())
        } else if traits.determinism > self.determinism {
            Some("does not repeat bit for bit".to_owned())
        } else {
            None
        }
    }
}
