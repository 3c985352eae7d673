//! What the handles of all libraries hold.

use std::num::NonZeroUsize;
use std::sync::Arc;

use wavelane_hal::{Device, Stream, Workspace};

use crate::select::Policy;
use crate::{Cache, Loader, Result};

/// The settings of a library handle.
#[derive(Debug, Clone, Default)]
pub struct Options {
    cache: Option<Cache>,
    workspace: Option<Arc<Workspace>>,
    policy: Option<Policy>,
    threads: Option<NonZeroUsize>,
}

impl Options {
    /// The process's cache, a growing workspace and the default policy.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes kernels and tuning records from this cache.
    pub fn cache(self, cache: Cache) -> Self {
        Self { cache: Some(cache), ..self }
    }

    /// Takes scratch memory from this workspace, which handles may share.
    pub fn workspace(self, workspace: impl Into<Arc<Workspace>>) -> Self {
        Self { workspace: Some(workspace.into()), ..self }
    }

    /// Whether a workspace has been named.
    pub fn has_workspace(&self) -> bool {
        self.workspace.is_some()
    }

    /// Chooses solvers under this policy.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy: Some(policy), ..self }
    }

    /// Whether a policy has been named.
    pub fn has_policy(&self) -> bool {
        self.policy.is_some()
    }

    /// Computes on the CPU with this many threads, whatever other handles take.
    pub fn threads(self, count: NonZeroUsize) -> Self {
        Self { threads: Some(count), ..self }
    }
}

/// A stream, and the cache, workspace and policy that a library uses on it.
#[derive(Debug, Clone)]
pub struct Handle {
    stream: Stream,
    cache: Cache,
    workspace: Arc<Workspace>,
    policy: Policy,
    threads: Option<NonZeroUsize>,
}

impl Handle {
    /// Fills in what the options leave open.
    pub fn new(stream: &Stream, options: Options) -> Result<Self> {
        let cache = options.cache.map_or_else(Cache::shared, Ok)?;
        Ok(Self {
            stream: with_threads(stream, options.threads),
            cache,
            workspace: options.workspace.unwrap_or_default(),
            policy: options.policy.unwrap_or_default(),
            threads: options.threads,
        })
    }

    /// The same handle under another policy.
    pub fn with_policy(&self, policy: Policy) -> Self {
        Self { policy, ..self.clone() }
    }

    /// The same handle, choosing only solvers that leave this many bytes of the workspace free.
    pub fn reserving_workspace(&self, bytes: usize) -> Self {
        let rest = self.workspace.limit().map(|limit| limit.saturating_sub(bytes));
        self.with_policy(self.policy.clone().within(rest))
    }

    /// Moves to another stream of the same device.
    pub fn set_stream(&mut self, stream: &Stream) -> Result<()> {
        if stream.device() != self.device() {
            let (expected, found) = (stream.device().id(), self.device().id());
            return Err(
                wavelane_hal::Error::WrongDevice { what: "the handle", expected, found }.into()
            );
        }
        self.stream = with_threads(stream, self.threads);
        Ok(())
    }

    /// Uses another workspace.
    pub fn set_workspace(&mut self, workspace: Arc<Workspace>) {
        self.workspace = workspace;
    }

    /// The stream that work goes to.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// The stream's device.
    pub fn device(&self) -> &Device {
        self.stream.device()
    }

    /// The kernels and tuning records.
    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// The scratch memory.
    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    /// What solvers may be chosen: the policy, limited to what the workspace can hold.
    pub fn policy(&self) -> Policy {
        self.policy.clone().within(self.workspace.limit())
    }

    /// Loads kernels for the stream's device, from where the policy allows.
    pub fn loader(&self) -> Loader<'_> {
        let loader = Loader::new(self.device(), &self.cache);
        if self.policy.bundles { loader } else { loader.without_bundles() }
    }
}

fn with_threads(stream: &Stream, count: Option<NonZeroUsize>) -> Stream {
    count.map_or_else(|| stream.clone(), |count| stream.with_threads(count))
}
