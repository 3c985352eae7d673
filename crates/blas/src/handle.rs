//! The handle: its stream, its workspace and its size query.

use std::sync::{Arc, Once};

use wavelane_hal::{SliceMut, Stream, Workspace};
use wavelane_kcache::Options;
use wavelane_kcache::select::{Policy, Selector};
use wavelane_primitives::{Context, gemm};

use crate::Result;
use crate::settings::or_ignored;
use crate::watch::Watch;

/// Runs BLAS routines on one stream. Clones share their plans and workspace.
#[derive(Debug, Clone)]
pub struct Blas {
    pub(crate) context: Context,
    pub(crate) products: Arc<Selector<gemm::Problem>>,
    /// `None` unless there is a log or a check, so that they cost nothing when off.
    pub(crate) watch: Option<Arc<Watch>>,
}

impl Blas {
    /// A handle with the default options. Nothing is compiled until a routine needs it.
    pub fn new(stream: &Stream) -> Result<Self> {
        Self::with_options(stream, Options::new())
    }

    /// A handle with its own cache, workspace or policy.
    ///
    /// If the options name no workspace, `WAVELANE_WORKSPACE_SIZE` or `ROCBLAS_DEVICE_MEMORY_SIZE`
    /// may fix its size.
    pub fn with_options(stream: &Stream, options: Options) -> Result<Self> {
        let size = if options.has_workspace() { 0 } else { size_from_env()? };
        let mut blas = Self::watching(stream, options, Watch::from_env()?)?;
        if size > 0 {
            blas.set_workspace_size(size)?;
        }
        Ok(blas)
    }

    /// As [`with_options`](Self::with_options), for an interface that cannot return an error. No
    /// variable of the handle's makes a call fail: the workspace's size is not fixed, a numerics
    /// check only reports, and a value that cannot be read costs a warning.
    pub fn lenient(stream: &Stream, options: Options) -> Result<Self> {
        or_ignored(size_from_env());
        Self::watching(stream, options, Watch::lenient())
    }

    fn watching(stream: &Stream, options: Options, watch: Option<Arc<Watch>>) -> Result<Self> {
        let products = Arc::new(Selector::new(gemm::SOLVERS));
        Ok(Self { context: Context::new(stream, options)?, products, watch })
    }

    /// The same handle under another policy. It is cheap enough to make for one call.
    pub fn with_policy(&self, policy: Policy) -> Self {
        Self { context: self.context.with_policy(policy), ..self.clone() }
    }

    /// Which solvers may be chosen.
    pub fn policy(&self) -> Policy {
        self.context.policy()
    }

    /// The stream that the routines run on.
    pub fn stream(&self) -> &Stream {
        self.context.stream()
    }

    /// Moves to another stream of the same device. Work in flight may go on using the workspace:
    /// the new stream waits for it where it must.
    pub fn set_stream(&mut self, stream: &Stream) -> Result<()> {
        Ok(self.context.set_stream(stream)?)
    }

    /// The scratch memory: its [size](Workspace::size), and its [limit](Workspace::limit) unless
    /// it is managed.
    pub fn workspace(&self) -> &Workspace {
        self.context.workspace()
    }

    /// Uses another workspace, such as [the caller's buffer](Workspace::from_buffer).
    pub fn set_workspace(&mut self, workspace: impl Into<Arc<Workspace>>) {
        self.context.set_workspace(workspace.into());
    }

    /// Fixes the workspace at this size, rounded up to 64 bytes. Zero lets it grow again.
    pub fn set_workspace_size(&mut self, bytes: usize) -> Result<()> {
        Ok(self.context.set_workspace_size(bytes)?)
    }

    /// The workspace that a sequence of calls needs. They get a handle on which they check their
    /// operands and compute nothing; a reduction returns zero.
    pub fn workspace_needed(&self, calls: impl FnOnce(&Self) -> Result<()>) -> Result<usize> {
        let query = self.size_query();
        calls(&query)?;
        Ok(query.workspace_wanted().unwrap_or(0))
    }

    /// The handle that [`workspace_needed`](Self::workspace_needed) lends, for callers who cannot
    /// put their calls in a closure.
    pub fn size_query(&self) -> Self {
        Self { context: self.context.size_query(), ..self.clone() }
    }

    /// For a [size query](Self::size_query), the most that any call has wanted.
    pub fn workspace_wanted(&self) -> Option<usize> {
        self.context.workspace_wanted()
    }

    /// Does ahead of time all that would make these calls wait: chooses, compiles and loads their
    /// kernels, and grows the workspace. As in a size query, they compute nothing.
    pub fn warm_up(&self, calls: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        calls(&Self { context: self.context.warming_up(), ..self.clone() })
    }

    pub(crate) fn computes(&self) -> bool {
        self.context.computes()
    }

    /// Runs `work` with scratch memory. Nothing that it calls may take more.
    pub(crate) fn with_scratch(
        &self,
        bytes: usize,
        work: impl FnOnce(SliceMut<'_, u8>) -> Result<()>,
    ) -> Result<()> {
        self.context.with_scratch(bytes, |scratch| scratch.map_or(Ok(()), work))
    }
}

fn size_from_env() -> Result<usize> {
    const OBSOLETE: &str = "WORKBUF_TRSM_B_CHNK";
    let names = ["WAVELANE_WORKSPACE_SIZE", "ROCBLAS_DEVICE_MEMORY_SIZE", OBSOLETE];
    let Some((variable, size)) = crate::settings::number(&names)? else { return Ok(0) };
    if variable != OBSOLETE {
        return Ok(size);
    }
    static WARNING: Once = Once::new();
    WARNING.call_once(|| log::warn!("{OBSOLETE} is obsolete: set WAVELANE_WORKSPACE_SIZE instead"));
    Ok(size.saturating_mul(1024).saturating_add(2 << 20))
}
