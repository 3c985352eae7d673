use std::fmt;
use std::time::Duration;

use super::{Accuracy, Determinism};

/// What a choice rested on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Basis {
    /// The user's tuning record, for this problem or one near it.
    UserRecord,
    /// An installed tuning record, for this problem or one near it.
    InstalledRecord,
    /// The solvers' estimates.
    Estimate,
    /// The estimates, within the family that a [`Hint`](crate::Hint) favours.
    Hint,
    /// A time that was taken just now.
    Measurement,
}

impl Basis {
    /// Whether this is a tuning record, of either layer.
    pub fn is_record(self) -> bool {
        matches!(self, Self::UserRecord | Self::InstalledRecord)
    }
}

/// One way to solve a problem.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Solution {
    /// The full name, as [`Policy::only`](super::Policy::only) takes it.
    pub solver: String,
    /// The time of one call.
    pub time: Duration,
    /// Where that time comes from.
    pub basis: Basis,
    /// The scratch memory that it needs.
    pub workspace: usize,
    /// Its accuracy class.
    pub accuracy: Accuracy,
    /// Its normwise relative error, if it [states one](super::Offer::error_bound).
    pub error_bound: Option<f64>,
    /// Whether its results repeat bit for bit.
    pub determinism: Determinism,
    /// Whether [only tuning](super::Offer::tuning_only) compiles it unasked.
    pub is_tuning_only: bool,
}

/// How one solver fared.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It won.
    Chosen(Basis),
    /// It would work, and another ranked higher.
    Outranked,
    /// It does not apply, for this reason.
    Declined(String),
    /// The policy or a tuning record rules it out, for this reason.
    Excluded(String),
    /// Its kernels could not be had, for this reason.
    Failed(String),
}

/// One line of an [`Explanation`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Consideration {
    /// The name, as [`Policy::only`](super::Policy::only) takes it.
    pub solver: String,
    /// The solver's estimate, unless it declined.
    pub estimate: Option<Duration>,
    /// Its time in the tuning record that ranked it.
    pub recorded: Option<Duration>,
    /// The scratch memory that it needs.
    pub workspace: usize,
    /// How it fared.
    pub verdict: Verdict,
}

impl Consideration {
    pub(super) fn without_offer(solver: &str, verdict: Verdict) -> Self {
        Self { solver: solver.to_owned(), estimate: None, recorded: None, workspace: 0, verdict }
    }
}

/// Every solver considered for a problem, best first, and why it won or lost.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// One entry for each offer, and one for each solver that made none.
    pub considered: Vec<Consideration>,
    /// What became of the records and hints that were found.
    pub notes: Vec<String>,
    /// The kernels that the winner launches, in order.
    pub kernels: Vec<String>,
}

impl Explanation {
    /// The winner's name.
    pub fn chosen(&self) -> Option<&str> {
        let winner = self.considered.iter().find(|line| matches!(line.verdict, Verdict::Chosen(_)));
        winner.map(|line| &*line.solver)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Chosen(Basis::UserRecord) => {
                f.write_str("chosen: fastest in your tuning records")
            }
            Self::Chosen(Basis::InstalledRecord) => {
                f.write_str("chosen: fastest in the installed records")
            }
            Self::Chosen(Basis::Estimate) => f.write_str("chosen: best estimate"),
            Self::Chosen(Basis::Hint) => f.write_str("chosen: best estimate in the hinted family"),
            Self::Chosen(Basis::Measurement) => f.write_str("chosen: fastest when timed"),
            Self::Outranked => f.write_str("ranked lower"),
            Self::Declined(reason) => write!(f, "does not apply: {reason}"),
            Self::Excluded(reason) => write!(f, "excluded: {reason}"),
            Self::Failed(reason) => write!(f, "failed: {reason}"),
        }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.considered.iter().map(|line| line.solver.len()).max().unwrap_or(0);
        for Consideration { solver, estimate, recorded, verdict, .. } in &self.considered {
            let time = match (recorded, estimate) {
                (Some(time), _) => format!("{time:.1?}"),
                (None, Some(time)) => format!("~{time:.1?}"),
                (None, None) => String::new(),
            };
            writeln!(f, "{solver:width$}  {time:>10}  {verdict}")?;
        }
        if !self.kernels.is_empty() {
            writeln!(f, "note: the winner launches {}", self.kernels.join(", "))?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "note: {note}"))
    }
}
