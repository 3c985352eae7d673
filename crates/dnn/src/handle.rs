//! The handle: its stream, its workspace and its plans.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use wavelane_hal::{ElementType, Stream, Workspace};
use wavelane_kcache::select::{Find, Policy, Selector};
use wavelane_kcache::{KernelTable, Options};
use wavelane_primitives::Context;
use wavelane_primitives::product::MatrixUnit;

use crate::attention::AttentionKernel;
use crate::form::Form;
use crate::layers::WindowKernel;
use crate::linear::LinearKernel;
use crate::settings::Settings;
use crate::{Result, Search, solvers};

/// Runs convolutions and layers on one stream. Clones share their plans and workspace.
///
/// The stream also carries the [allocator](Stream::with_allocator) that the workspace grows
/// through, and reports [kernel time](Stream::kernel_time).
#[derive(Debug, Clone)]
pub struct Dnn {
    pub(crate) context: Context,
    pub(crate) convolutions: Arc<Selector<Form>>,
    pub(crate) layers: Arc<KernelTable<WindowKernel>>,
    pub(crate) attentions: Arc<KernelTable<AttentionKernel>>,
    pub(crate) linears: Arc<KernelTable<LinearKernel>>,
    pub(crate) find_mode: Find,
    pub(crate) search: Search,
    /// The problems that `search` has been applied to.
    pub(crate) searched: Arc<Mutex<HashSet<(Form, Policy)>>>,
    pub(crate) command_log: Option<fn(&str)>,
}

impl Dnn {
    /// A handle with the default options. Nothing is compiled until a call needs it.
    pub fn new(stream: &Stream) -> Result<Self> {
        Self::with_options(stream, Options::new())
    }

    /// A handle with its own cache, workspace or policy.
    ///
    /// The environment supplies the find mode, the search, the command log, and the policy unless
    /// the options name one.
    pub fn with_options(stream: &Stream, options: Options) -> Result<Self> {
        let Settings { policy, find_mode, search, command_log } =
            Settings::read(&|name| std::env::var_os(name))?;
        let options = if options.has_policy() { options } else { options.policy(policy) };
        Ok(Self {
            context: Context::new(stream, options)?,
            convolutions: Arc::new(Selector::new(solvers::ALL)),
            layers: Arc::default(),
            attentions: Arc::default(),
            linears: Arc::default(),
            find_mode,
            search,
            searched: Arc::default(),
            command_log,
        })
    }

    /// The same handle under another policy. It is cheap enough to make for one call.
    pub fn with_policy(&self, policy: Policy) -> Self {
        Self { context: self.context.with_policy(policy), ..self.clone() }
    }

    /// Which solvers may be chosen.
    pub fn policy(&self) -> Policy {
        self.context.policy()
    }

    /// The stream that the calls run on.
    pub fn stream(&self) -> &Stream {
        self.context.stream()
    }

    /// Moves to another stream of the same device. Work in flight may go on using the workspace:
    /// the new stream waits for it where it must.
    pub fn set_stream(&mut self, stream: &Stream) -> Result<()> {
        Ok(self.context.set_stream(stream)?)
    }

    /// Sets what [`find`](Self::find) times. By default it trusts records of the very problem.
    pub fn set_find_mode(&mut self, mode: Find) {
        self.find_mode = mode;
    }

    /// Sets whether plain calls may time solvers.
    pub fn set_search(&mut self, search: Search) {
        (self.search, self.searched) = (search, Arc::default());
    }

    /// Passes each later convolution to `log`, as a `wavelane` command line that replays it.
    pub fn set_command_log(&mut self, log: Option<fn(&str)>) {
        self.command_log = log;
    }

    /// The scratch memory.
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
    /// operands and compute nothing.
    pub fn workspace_needed(&self, calls: impl FnOnce(&Self) -> Result<()>) -> Result<usize> {
        let query = self.size_query();
        calls(&query)?;
        Ok(query.context.workspace_wanted().unwrap_or(0))
    }

    /// Does ahead of time all that would make these calls wait: chooses, compiles and loads their
    /// kernels, and grows the workspace. As in a size query, they compute nothing.
    pub fn warm_up(&self, calls: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        calls(&Self { context: self.context.warming_up(), ..self.clone() })
    }

    /// The device's matrix cores for this type, if the policy allows them.
    pub(crate) fn matrix_unit(&self, element: ElementType) -> Option<MatrixUnit> {
        let unit = MatrixUnit::of(&self.stream().device().properties().architecture, element);
        unit.filter(|_| self.policy().allows_architecture_specific())
    }

    pub(crate) fn size_query(&self) -> Self {
        Self { context: self.context.size_query(), ..self.clone() }
    }
}
