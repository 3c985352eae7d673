//! Where every operation runs: a handle, its fixed kernels, and whether calls compute.

use std::hash::{Hash, Hasher};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use wavelane_hal::{Access, ElementType, Geometry, SliceMut, Stream, Workspace};
use wavelane_kcache::select::Policy;
use wavelane_kcache::{Error, Handle, Kernel, KernelTable, Options, Result};

use crate::engine::EngineKernel;

/// A kernel that needs no selection, in each of its types.
#[derive(Debug)]
pub struct Fixed {
    /// The types.
    pub elements: &'static [ElementType],
    /// The kernel for one of them.
    pub kernel: fn(ElementType) -> Kernel,
}

impl Fixed {
    /// Its kernel in each type.
    pub fn kernels(&self) -> impl Iterator<Item = Kernel> {
        self.elements.iter().copied().map(self.kernel)
    }
}

/// Each [`Fixed`] is a `static`, and so is known by its address.
#[derive(Debug, Clone, Copy)]
struct FixedKernel(&'static Fixed, ElementType);

impl PartialEq for FixedKernel {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0) && self.1 == other.1
    }
}

impl Eq for FixedKernel {}

impl Hash for FixedKernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (std::ptr::from_ref(self.0), self.1).hash(state);
    }
}

impl From<FixedKernel> for Kernel {
    fn from(FixedKernel(fixed, element): FixedKernel) -> Self {
        (fixed.kernel)(element)
    }
}

/// A [`Handle`] that launches kernels, runs work on the host and lends scratch memory. It alone
/// knows whether calls compute, warm up or only ask for their workspace.
#[derive(Debug, Clone)]
pub struct Context {
    handle: Handle,
    pub(crate) kernels: Arc<KernelTable<EngineKernel>>,
    fixed: Arc<KernelTable<FixedKernel>>,
    purpose: Purpose,
}

#[derive(Debug, Clone)]
enum Purpose {
    Compute,
    WarmUp,
    /// Holds the most workspace wanted so far.
    SizeQuery(Arc<AtomicUsize>),
}

impl Context {
    /// Workspace sizes are multiples of this.
    const GRAIN: usize = 64;

    /// A context whose calls compute.
    pub fn new(stream: &Stream, options: Options) -> Result<Self> {
        let handle = Handle::new(stream, options)?;
        Ok(Self {
            handle,
            kernels: Arc::default(),
            fixed: Arc::default(),
            purpose: Purpose::Compute,
        })
    }

    /// The same context under another policy.
    pub fn with_policy(&self, policy: Policy) -> Self {
        let (kernels, fixed) = (self.kernels.clone(), self.fixed.clone());
        Self {
            handle: self.handle.with_policy(policy),
            kernels,
            fixed,
            purpose: self.purpose.clone(),
        }
    }

    /// Fixes the workspace at this size, rounded up to 64 bytes. Zero lets it grow again.
    pub fn set_workspace_size(&mut self, bytes: usize) -> Result<()> {
        let workspace = match bytes {
            0 => Workspace::growing(),
            _ => Workspace::fixed(self.stream(), Self::rounded_up(bytes))?,
        };
        self.set_workspace(workspace.into());
        Ok(())
    }

    /// The same context, on which calls compute, as those must that are timed.
    pub fn computing(&self) -> Self {
        Self { purpose: Purpose::Compute, ..self.clone() }
    }

    /// The same context, on which calls load their kernels and grow the workspace, but compute nothing.
    pub fn warming_up(&self) -> Self {
        Self { purpose: Purpose::WarmUp, ..self.clone() }
    }

    /// The same context, on which calls only note the workspace that they want.
    pub fn size_query(&self) -> Self {
        let mut query = Self { purpose: Purpose::SizeQuery(Arc::default()), ..self.clone() };
        query.set_workspace(Workspace::growing().into());
        query
    }

    /// For a [size query](Self::size_query), the most that any call has wanted.
    pub fn workspace_wanted(&self) -> Option<usize> {
        let Purpose::SizeQuery(peak) = &self.purpose else { return None };
        Some(peak.load(Ordering::Relaxed))
    }

    /// Whether calls have results.
    #[inline]
    pub fn computes(&self) -> bool {
        matches!(self.purpose, Purpose::Compute)
    }

    /// Runs `work` with this much scratch memory, or with `None` for no bytes. Nothing that it
    /// calls may take more.
    #[inline]
    pub fn with_scratch<E: From<Error>>(
        &self,
        bytes: usize,
        work: impl FnOnce(Option<SliceMut<'_, u8>>) -> Result<(), E>,
    ) -> Result<(), E> {
        if let Purpose::SizeQuery(peak) = &self.purpose {
            peak.fetch_max(Self::rounded_up(bytes), Ordering::Relaxed);
            return Ok(());
        }
        work(self.workspace().lease(self.stream(), bytes).map_err(Error::from)?.bytes())
    }

    /// Launches a kernel that needs no selection.
    ///
    /// # Safety
    /// As for [`Stream::launch`].
    pub unsafe fn launch_fixed<P: Copy>(
        &self,
        (kernel, element): (&'static Fixed, ElementType),
        geometry: Geometry,
        params: &P,
        accesses: &[Access<'_>],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.launch((&self.fixed, FixedKernel(kernel, element)), geometry, params, accesses)
        }
    }

    /// The same for a kernel whose variants have more to their key than a type.
    ///
    /// # Safety
    /// As for [`Stream::launch`].
    pub unsafe fn launch<K: Copy + Eq + Hash + Into<Kernel>, P: Copy>(
        &self,
        (table, kernel): (&KernelTable<K>, K),
        geometry: Geometry,
        params: &P,
        accesses: &[Access<'_>],
    ) -> Result<()> {
        if self.workspace_wanted().is_some() {
            return Ok(());
        }
        let launch = table.prepare(self.loader(), kernel, geometry)?;
        if !self.computes() {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { launch.run(self.stream(), params, accesses) }
    }

    /// Runs work on memory that is all the CPU's.
    pub fn on_host(&self, accesses: &[Access<'_>], work: impl FnOnce()) -> Result<()> {
        Ok(self.stream().run_on_host(accesses, || {
            if self.computes() {
                work()
            }
        })?)
    }

    fn rounded_up(bytes: usize) -> usize {
        bytes.checked_next_multiple_of(Self::GRAIN).unwrap_or(usize::MAX)
    }
}

impl Deref for Context {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl DerefMut for Context {
    fn deref_mut(&mut self) -> &mut Handle {
        &mut self.handle
    }
}
