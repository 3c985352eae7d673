#![doc = include_str!("../README.md")]

mod auto;
mod device;
#[cfg(feature = "mpi")]
pub mod distributed;
mod elementwise;
mod error;
mod generator;
mod host;
mod indices;
mod kernels;
mod long_sum;
pub mod market;
mod matrix;
mod memory;
mod operator;
mod parallel;
mod preconditioner;
mod product;
pub mod reference;
mod scalar;
mod solver;

#[doc = include_str!("../GUIDE.md")]
pub mod guide {}

pub use wavelane_hal as hal;
pub use wavelane_hal::prelude::*;
pub use wavelane_kcache as kcache;
pub use wavelane_kcache::Options;
pub use wavelane_kcache::select::Policy;

pub use auto::{Attempt, AutoOptions, AutoSolver, Event, Hierarchy, Outcome, PreconditionerKind};
pub use error::{Error, Result};
pub use generator::Generator;
pub use host::{EntryOrder, HostCsr, HostValues, Permutation, RowOrder};
pub use indices::Indices;
pub use kernels::catalogue;
pub use matrix::{Format, Index, Located, Problem, Source, SparseMatrix, SparseView};
pub use operator::{FnOperator, Identity, Operator, Pair, Reduction};
#[cfg(feature = "direct")]
pub use preconditioner::Direct;
pub use preconditioner::{
    Amg, AmgOptions, BlockJacobi, Chebyshev, Diagonal, Double, Ic0, Ilu0, Jacobi, Preconditioner,
    SinglePrecision, SymmetricGaussSeidel, Triangle, Triangular,
};
pub use preconditioner::{
    Coarsening, Fsai, IluP, Ilut, IlutOptions, MatrixFreeChebyshev, SaddlePoint,
};
pub use solver::{Method, Progress, Report, Solver, Status, Stopping};

use std::sync::Arc;

use wavelane_kcache::KernelTable;
use wavelane_kcache::select::Selector;
use wavelane_primitives::Context;

/// Runs sparse operations on one stream. Clones share their kernels and workspace.
#[derive(Debug, Clone)]
pub struct Sparse {
    handle: Context,
    arrangements: Arc<Selector<matrix::Choice>>,
    kernels: Arc<KernelTable<kernels::Variant>>,
}

impl Sparse {
    /// A handle with the default options. Nothing is compiled until an operation needs it.
    pub fn new(stream: &Stream) -> Result<Self> {
        Self::with_options(stream, Options::new())
    }

    /// A handle with its own cache, workspace or policy.
    pub fn with_options(stream: &Stream, options: Options) -> Result<Self> {
        Ok(Self {
            handle: Context::new(stream, options)?,
            arrangements: Arc::new(Selector::new(matrix::CANDIDATES)),
            kernels: Arc::default(),
        })
    }

    /// The same handle under another policy. It is cheap enough to make for one call. A policy
    /// acts when a matrix is uploaded or converted, which is when its kernel is chosen.
    pub fn with_policy(&self, policy: Policy) -> Self {
        Self { handle: self.handle.with_policy(policy), ..self.clone() }
    }

    /// Which formats and kernels may be chosen.
    pub fn policy(&self) -> Policy {
        self.handle.policy()
    }

    /// Moves to another stream of the same device. Solvers keep the stream that they were made with.
    pub fn set_stream(&mut self, stream: &Stream) -> Result<()> {
        Ok(self.handle.set_stream(stream)?)
    }

    /// The scratch memory.
    pub fn workspace(&self) -> &Workspace {
        self.handle.workspace()
    }

    /// Uses another workspace, such as [the caller's buffer](Workspace::from_buffer).
    pub fn set_workspace(&mut self, workspace: impl Into<Arc<Workspace>>) {
        self.handle.set_workspace(workspace.into());
    }

    /// The stream that the operations run on.
    pub fn stream(&self) -> &Stream {
        self.handle.stream()
    }

    fn copy_of<T: bytemuck::Pod>(&self, elements: Slice<'_, T>) -> Result<Buffer<T>> {
        // SAFETY: the copy writes every element.
        let mut copy = unsafe { self.stream().uninitialized(elements.len()) }?;
        self.stream().copy(elements, &mut copy)?;
        Ok(copy)
    }

    fn is_cpu(&self) -> bool {
        self.handle.device().is_cpu()
    }
}
