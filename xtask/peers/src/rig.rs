//! The device and the operands that every GPU benchmark needs.

use anyhow::{Result, ensure};
use rayon::prelude::*;
use wavelane_hal::{Buffer, Device, Element, Layout, Stream, View, ViewMut};
use wavelane_kcache::select::{Explanation, Policy, Solution};
use wavelane_kcache::verify::{Specimen, random};

pub const TUNING_BUDGET: std::time::Duration = std::time::Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Selection {
    /// Runs only these sets of the workload
    #[arg(long, value_delimiter = ',')]
    set: Vec<String>,
    /// Runs only the problems whose names contain one of these
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// Also times each of our solvers that is not estimated to be hopeless
    #[arg(long)]
    pub every_solver: bool,
    /// Takes only the solvers that AMD's cards are offered too
    #[arg(long)]
    pub without_hopper: bool,
}

pub fn without_hopper(policy: Policy) -> Policy {
    let families = [
        "hopper",
        "hopper-double",
        "hopper-split",
        "implicit-gemm/hopper",
        "implicit-gemm/hopper-split",
        "gemm/hopper-1x1",
        "gemm/planar-1x1/hopper",
        "gemm/hopper-im2col",
        "gemm/hopper-double-1x1",
        "gemm/col2im/double",
        "gemm/col2im/hopper",
        "gemm/col2im/split",
        "complex-as-real/hopper",
    ];
    families.into_iter().fold(policy, Policy::exclude)
}

impl Selection {
    pub fn narrowed(&self, policy: Policy) -> Policy {
        if self.without_hopper { without_hopper(policy) } else { policy }
    }

    /// What follows a benchmark's title.
    pub fn suffix(&self) -> &'static str {
        if self.without_hopper { " without Hopper" } else { "" }
    }

    pub fn includes(&self, set: &str, problem: &str) -> bool {
        let is_named = self.only.is_empty() || self.only.iter().any(|it| problem.contains(it));
        is_named && (self.set.is_empty() || self.names(set))
    }

    pub fn names(&self, set: &str) -> bool {
        self.set.iter().any(|wanted| wanted == set)
    }

    pub fn extra_solvers(&self, explanation: &Explanation) -> Vec<String> {
        let cutoff =
            explanation.considered.first().and_then(|best| best.estimate).map(|time| 4 * time);
        let lines = explanation
            .considered
            .iter()
            .filter(|line| line.estimate.is_some() && line.estimate <= cutoff);
        lines.filter(|_| self.every_solver).map(|line| line.solver.clone()).collect()
    }
}

pub fn open() -> Result<Stream> {
    let device = Device::best()?;
    ensure!(!device.is_cpu(), "there is no GPU: `wavelane info` says why");
    println!("{device}");
    Ok(device.stream()?)
}

/// Leaves out what only tuning compiles. A fresh install lacks it, while a search has just built it.
pub fn as_installed(policy: Policy, solutions: &[Solution]) -> Policy {
    let lacking = solutions.iter().filter(|solution| solution.is_tuning_only);
    lacking.fold(policy, |policy, solution| policy.exclude(&solution.solver))
}

/// How many sets of operands of this size it takes to overflow the L2 cache well.
pub fn rotations(stream: &Stream, bytes: usize) -> usize {
    (3 * stream.device().properties().l2_cache).div_ceil(bytes).max(1)
}

/// Fills on all cores, since one would take seconds for each GiB.
pub fn randomise<T: Element>(values: &mut [T], seed: u32) {
    values.par_chunks_mut(1 << 20).enumerate().for_each(|(chunk, values)| {
        let drawn = random(u64::from(seed) << 32 | chunk as u64);
        values.iter_mut().zip(drawn).for_each(|(value, drawn)| *value = drawn);
    });
}

/// Copies of one random array. Results are checked on the first.
pub struct Rotating<T, const N: usize> {
    pub first: Specimen<T, N>,
    others: Vec<Buffer<T>>,
}

impl<T: Element, const N: usize> Rotating<T, N> {
    pub fn new(stream: &Stream, layout: Layout<N>, count: usize, seed: u64) -> Result<Self> {
        let first = Specimen::random(stream, layout, seed)?;
        let copy = |_| {
            let mut copy = stream.zeros(layout.span())?;
            stream.copy(first.memory(), &mut copy).map(|()| copy)
        };
        Ok(Self { others: (1..count).map(copy).collect::<Result<_, _>>()?, first })
    }

    pub fn view(&self, turn: usize) -> Result<View<'_, T, N>> {
        match turn.checked_sub(1) {
            Some(other) => Ok(self.others[other].view(self.first.layout())?),
            None => Ok(self.first.view()?),
        }
    }

    pub fn view_mut(&mut self, turn: usize) -> Result<ViewMut<'_, T, N>> {
        match turn.checked_sub(1) {
            Some(other) => Ok(self.others[other].view_mut(self.first.layout())?),
            None => Ok(self.first.view_mut()?),
        }
    }
}

pub fn widest_simd() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512f") {
        return "AVX-512";
    } else if is_x86_feature_detected!("avx2") {
        return "AVX2";
    }
    std::env::consts::ARCH
}
