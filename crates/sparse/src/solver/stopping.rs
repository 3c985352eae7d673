//! When a solver stops, and what it then reports.

use std::fmt;

use crate::Result;
use crate::error::invalid;

/// A solver stops at ‖b − A·x‖ ≤ max(relative · ‖b‖, absolute), or at the iteration limit.
///
/// If some rows dwarf the others, as with penalty boundary conditions, the same must also hold with
/// those rows scaled down to the others' size.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Stopping {
    relative: f64,
    absolute: f64,
    pub(super) divergence: f64,
    pub(super) iterations: usize,
    pub(super) patience: Option<usize>,
}

impl Default for Stopping {
    fn default() -> Self {
        Self { relative: 1e-8, absolute: 0.0, divergence: 1e8, iterations: 10_000, patience: None }
    }
}

impl Stopping {
    /// A relative tolerance of 1e-8, no absolute one, and at most 10,000 iterations.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the tolerance relative to ‖b‖.
    pub fn relative(self, relative: f64) -> Self {
        Self { relative, ..self }
    }

    /// Sets the absolute tolerance.
    pub fn absolute(self, absolute: f64) -> Self {
        Self { absolute, ..self }
    }

    /// Sets how many times the larger of ‖b‖ and the first residual counts as divergence. The
    /// default is 1e8, and infinity turns the test off.
    pub fn divergence(self, divergence: f64) -> Self {
        Self { divergence, ..self }
    }

    /// Sets the iteration limit.
    pub fn max_iterations(self, iterations: usize) -> Self {
        Self { iterations, ..self }
    }

    /// Gives up as [stalled](Status::Stalled) once so many iterations have not made the residual ten
    /// times smaller. By default it never does.
    pub fn patience(self, iterations: usize) -> Self {
        Self { patience: Some(iterations), ..self }
    }

    pub(crate) fn patience_unless_set(self, iterations: Option<usize>) -> Self {
        Self { patience: self.patience.or(iterations), ..self }
    }

    /// With both tolerances multiplied.
    pub(crate) fn scaled(self, factor: f64) -> Self {
        self.relative(factor * self.relative).absolute(factor * self.absolute)
    }

    /// What is left after so many iterations.
    pub(crate) fn after(self, iterations: usize) -> Self {
        self.max_iterations(self.iterations.saturating_sub(iterations))
    }

    pub(crate) fn check(&self) -> Result<()> {
        let tolerances =
            [("relative tolerance", self.relative), ("absolute tolerance", self.absolute)];
        match tolerances.into_iter().find(|(_, value)| !(0.0..f64::INFINITY).contains(value)) {
            Some((field, value)) => {
                Err(invalid(field, format!("{value} is negative or not finite")))
            }
            None if self.divergence >= 1.0 => Ok(()),
            None => {
                Err(invalid("divergence limit", format!("{} is not 1 or more", self.divergence)))
            }
        }
    }

    pub(crate) fn target(&self, rhs_norm: f64) -> f64 {
        (self.relative * rhs_norm).max(self.absolute)
    }
}

/// Why a solver stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// The true residual, computed afresh from x, meets the tolerance.
    Converged,
    /// It ran out of iterations.
    IterationLimit,
    /// It would have had to divide by zero: the matrix is singular, or it or the preconditioner
    /// does not suit the method.
    Breakdown,
    /// The residual grew past the [limit](Stopping::divergence).
    Divergence,
    /// It met an infinity or NaN. If that was in the starting guess, x is now zero.
    NonFinite,
    /// The callback asked it to stop.
    Cancelled,
    /// MINRES needs a positive definite preconditioner, and this one is negative or indefinite.
    IndefinitePreconditioner,
    /// It ran out of [patience](Stopping::patience).
    Stalled,
    /// An [`AutoSolver`](crate::AutoSolver) found the matrix singular, and no x for this b.
    Singular,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Converged => "converged",
            Self::IterationLimit => "iteration-limit",
            Self::Breakdown => "breakdown",
            Self::Divergence => "divergence",
            Self::NonFinite => "non-finite",
            Self::Cancelled => "cancelled",
            Self::IndefinitePreconditioner => "indefinite-preconditioner",
            Self::Stalled => "stalled",
            Self::Singular => "singular",
        })
    }
}

/// What a callback learns of each iteration.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// The iterations so far. The first call has none.
    pub iteration: usize,
    /// ‖b − A·x‖ / ‖b‖ as the method estimates it. It is the true one at the start, at each
    /// restart and at the end. If some rows are huge, it is the larger of that and the same with
    /// those rows scaled down.
    pub residual: f64,
}

/// The outcome of a solve.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
#[must_use = "a solve can end without converging"]
pub struct Report {
    /// Why it stopped.
    pub status: Status,
    /// The iterations that it took.
    pub iterations: usize,
    /// The true ‖b − A·x‖ / ‖b‖, or zero if b is zero.
    pub residual: f64,
}

impl Report {
    /// Whether x meets the tolerance.
    pub fn converged(&self) -> bool {
        self.status == Status::Converged
    }
}
