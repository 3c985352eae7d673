//! The scalars of a run. step.h has the same layout and rules.

use bytemuck::{Pod, Zeroable};

/// The latest residuals that are kept, and so the most iterations between two looks at them.
pub(super) const HISTORY: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Halt {
    No,
    SmallResidual,
    /// The iteration limit, or GMRES's restart.
    EndOfRun,
    Breakdown,
    Divergence,
    IndefinitePreconditioner,
    NonFinite,
}

/// Residuals here are those of the run's own system, whose right-hand side has a norm near one.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct State {
    pub arrivals: u32,
    pub halt: u32,
    pub iterations: u64,
    pub iteration_limit: u64,
    pub first_residual: f64,
    pub target: f64,
    pub ceiling: f64,
    /// The element type's.
    pub epsilon: f64,
    /// How much BiCGStab disturbs its shadow residual.
    pub noise: f64,
    /// The method's own, which start as zeros.
    pub scalars: [f64; 16],
    pub history: [f64; HISTORY],
}

impl State {
    pub fn halt(&self) -> Halt {
        let known = [
            Halt::No,
            Halt::SmallResidual,
            Halt::EndOfRun,
            Halt::Breakdown,
            Halt::Divergence,
            Halt::IndefinitePreconditioner,
        ];
        known.into_iter().find(|&halt| halt as u32 == self.halt).unwrap_or(Halt::NonFinite)
    }

    /// The residual after one of the latest iterations, counted from one.
    pub fn residual(&self, iteration: u64) -> f64 {
        iteration.checked_sub(1).map_or(self.first_residual, |i| self.history[i as usize % HISTORY])
    }

    pub fn scalars<S: Pod>(&self) -> S {
        bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&self.scalars)[..size_of::<S>()])
    }

    /// Lets a rule change the method's scalars beside the rest.
    pub fn with_scalars<S: Pod>(&mut self, rule: impl FnOnce(&mut S, &mut Self)) {
        let mut scalars = self.scalars();
        rule(&mut scalars, self);
        bytemuck::bytes_of_mut(&mut self.scalars)[..size_of::<S>()]
            .copy_from_slice(bytemuck::bytes_of(&scalars));
    }

    pub fn end_iteration(&mut self, residual: f64) {
        self.history[self.iterations as usize % HISTORY] = residual;
        self.iterations += 1;
        if !residual.is_finite() {
            self.halt = Halt::NonFinite as u32;
        } else if residual <= self.target {
            self.halt = Halt::SmallResidual as u32;
        } else if residual > self.ceiling {
            self.halt = Halt::Divergence as u32;
        } else if self.iterations >= self.iteration_limit {
            self.halt = Halt::EndOfRun as u32;
        }
    }

    /// Halts unless a divisor's size is finite and above `least`.
    pub fn accepts(&mut self, size: f64, least: f64) -> bool {
        let is_large_enough = size > least;
        if !size.is_finite() {
            self.halt = Halt::NonFinite as u32;
        } else if !is_large_enough {
            self.halt = Halt::Breakdown as u32;
        }
        self.halt() == Halt::No
    }
}
