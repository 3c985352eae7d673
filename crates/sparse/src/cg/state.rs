//! The scalars of an iteration. cg.hip has the same layout and rules.

use bytemuck::{Pod, Zeroable};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// r = b − q, and the norms of r and b.
    Restart,
    /// rho = r·q, for a preconditioner that is not fused.
    Rho,
    /// p = M r + beta p.
    Direction,
    /// alpha = rho / p·q.
    Curvature,
    /// x += alpha p and r −= alpha q.
    Advance,
}

impl Step {
    pub const ALL: [Self; 5] =
        [Self::Restart, Self::Rho, Self::Direction, Self::Curvature, Self::Advance];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Halt {
    No,
    SmallResidual,
    IterationLimit,
    Breakdown,
    NonFinite,
}

#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct State {
    arrivals: u32,
    halt: u32,
    pub iterations: u64,
    pub iteration_limit: u64,
    rho: f64,
    pub alpha: f64,
    pub beta: f64,
    pub residual_squares: f64,
    pub target_squares: f64,
    pub rhs_squares: f64,
    pub rhs_sum: f64,
}

impl State {
    pub fn new(iterations: u64, iteration_limit: u64) -> Self {
        Self { iterations, iteration_limit, ..Self::default() }
    }

    pub fn halt(&self) -> Halt {
        let known = [Halt::No, Halt::SmallResidual, Halt::IterationLimit, Halt::Breakdown];
        known.into_iter().find(|&halt| halt as u32 == self.halt).unwrap_or(Halt::NonFinite)
    }

    /// rho is zero before the first direction, which then ignores the old p.
    pub fn set_rho(&mut self, next: f64) {
        self.beta = if self.rho == 0.0 { 0.0 } else { next / self.rho };
        self.rho = next;
    }

    pub fn set_curvature(&mut self, curvature: f64) {
        self.alpha = self.rho / curvature;
        if !curvature.is_finite() || !self.rho.is_finite() {
            self.halt = Halt::NonFinite as u32;
        } else if self.alpha == 0.0 || !self.alpha.is_finite() {
            self.halt = Halt::Breakdown as u32;
        }
    }

    pub fn end_iteration(&mut self, squares: f64) {
        self.residual_squares = squares;
        self.iterations += 1;
        if !squares.is_finite() {
            self.halt = Halt::NonFinite as u32;
        } else if squares <= self.target_squares {
            self.halt = Halt::SmallResidual as u32;
        } else if self.iterations >= self.iteration_limit {
            self.halt = Halt::IterationLimit as u32;
        }
    }
}
