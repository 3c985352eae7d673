//! When a solver stops, and what it then reports.

use std::fmt;

use crate::{Error, Result};

/// A solver stops at ‖b − A·x‖ ≤ max(relative · ‖b‖, absolute), or at the iteration limit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Stopping {
    relative: f64,
    absolute: f64,
    pub(crate) iterations: usize,
}

impl Default for Stopping {
    fn default() -> Self {
        Self { relative: 1e-8, absolute: 0.0, iterations: 10_000 }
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

    /// Sets the iteration limit.
    pub fn max_iterations(self, iterations: usize) -> Self {
        Self { iterations, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let tolerances =
            [("relative tolerance", self.relative), ("absolute tolerance", self.absolute)];
        match tolerances.into_iter().find(|(_, value)| !(0.0..f64::INFINITY).contains(value)) {
            Some((field, value)) => {
                Err(Error::Invalid { field, reason: format!("{value} is negative or not finite") })
            }
            None => Ok(()),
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
    /// It would have had to divide by zero: the matrix or preconditioner is not definite, or b is
    /// too small to square.
    Breakdown,
    /// It met an infinity or NaN.
    NonFinite,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Converged => "converged",
            Self::IterationLimit => "iteration-limit",
            Self::Breakdown => "breakdown",
            Self::NonFinite => "non-finite",
        })
    }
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
