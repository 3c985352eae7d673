//! What an automatic solve tells of itself.

use std::fmt;
use std::time::Duration;

use super::PreconditionerKind;
use crate::{Method, Progress, Report};

/// What the callback of an [`AutoSolver`](crate::AutoSolver) learns.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// It is about to set these up.
    SetUp(Method, PreconditionerKind),
    /// Iterations are counted through all attempts.
    Iteration(Progress),
}

/// One choice of an [`AutoSolver`](crate::AutoSolver). It prints as a sentence.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Attempt {
    /// The method.
    pub method: Method,
    /// The preconditioner.
    pub preconditioner: PreconditionerKind,
    /// Why they were chosen.
    pub reason: &'static str,
    /// What setting them up took.
    pub setup_time: Duration,
    /// Of a multigrid preconditioner, unless it is spread over ranks.
    pub hierarchy: Option<Hierarchy>,
    /// What came of it in the latest solve.
    pub outcome: Outcome,
}

/// The size of a multigrid preconditioner.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Hierarchy {
    /// The levels, with the finest.
    pub levels: usize,
    /// The entries of all levels' matrices, over those of the finest.
    pub complexity: f64,
}

/// What came of an [`Attempt`].
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Outcome {
    /// The preconditioner could not be set up, for this reason.
    Refused(String),
    /// It is set up, and has not run.
    Ready,
    /// The report counts this attempt's iterations alone.
    Ran(Report),
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} with {}, since {}: ", self.method, self.preconditioner, self.reason)?;
        match &self.outcome {
            Outcome::Refused(cause) => write!(f, "refused, as {cause}"),
            Outcome::Ready => write!(f, "ready"),
            Outcome::Ran(Report { status, iterations, residual }) => {
                write!(f, "{status} after {iterations} iterations, residual {residual:.1e}")
            }
        }
    }
}
