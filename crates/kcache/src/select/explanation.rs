use std::fmt;
use std::time::Duration;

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
    /// The scratch memory that it needs.
    pub workspace: usize,
    /// How it fared.
    pub verdict: Verdict,
}

/// Every solver considered for a problem, best first, and why it won or lost.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// One entry for each offer, and one for each solver that made none.
    pub considered: Vec<Consideration>,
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
        self.considered.iter().try_for_each(
            |Consideration { solver, estimate, verdict, .. }| {
                let estimate = estimate.map_or(String::new(), |time| format!("~{time:.1?}"));
                writeln!(f, "{solver:width$}  {estimate:>10}  {verdict}")
            },
        )
    }
}
