//! A CPU or GPU, and its name.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::OnceLock;

use crate::driver::{Context, call};
use crate::memory::Pool;
use crate::module::Unloading;
use crate::stream::forbid_any_capture;
use crate::{
    Architecture, DeviceRequest, Discovery, Error, MemoryUsage, Properties, Result, SharedLibrary,
    Stream, fork, host,
};

/// The interface that a device is driven through.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// Rust code on the host.
    Cpu,
    /// The HIP runtime.
    Hip,
    /// The CUDA driver.
    Cuda,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cpu => "cpu",
            Self::Hip => "hip",
            Self::Cuda => "cuda",
        })
    }
}

/// A device's name: `cpu`, `hip:N` or `cuda:N`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceId {
    /// The host.
    Cpu,
    /// A HIP device, by the runtime's numbering.
    Hip(u32),
    /// A CUDA device, by the driver's numbering.
    Cuda(u32),
    /// A GPU that is [only described](Device::offline).
    Offline(Backend),
}

impl DeviceId {
    /// The interface that the device is driven through.
    pub fn backend(self) -> Backend {
        match self {
            Self::Cpu => Backend::Cpu,
            Self::Hip(_) => Backend::Hip,
            Self::Cuda(_) => Backend::Cuda,
            Self::Offline(backend) => backend,
        }
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.pad("cpu"),
            Self::Offline(_) => f.pad("offline"),
            Self::Hip(n) | Self::Cuda(n) => f.pad(&format!("{}:{n}", self.backend())),
        }
    }
}

/// The CPU or a GPU. Every handle to one device shares its memory pool.
#[derive(Clone)]
pub struct Device(&'static State);

struct State {
    context: Option<Context>,
    properties: Properties,
    pool: Pool,
    unloading: Unloading,
}

impl State {
    fn new(context: Option<Context>, properties: Properties) -> Self {
        let (pool, unloading) = Default::default();
        Self { context, properties, pool, unloading }
    }
}

impl Device {
    /// The device that `WAVELANE_DEVICE` names, else a GPU that works, else the CPU.
    ///
    /// [`Discovery::open`] does the same and also says why any GPU was passed over.
    pub fn best() -> Result<Self> {
        Self::open(DeviceRequest::from_env()?)
    }

    /// The device asked for. Only [`DeviceRequest::Auto`] ever falls back.
    pub fn open(request: impl Into<DeviceRequest>) -> Result<Self> {
        Ok(Discovery::from_env().open(request)?.device)
    }

    /// A GPU that need not be there, to select and compile kernels for. It has the figures of a
    /// well-known card of the architecture, and that card's compute units unless they are given.
    ///
    /// Calls on it run nothing and its buffers take no memory. Asking for a result is an error.
    pub fn offline(architecture: &Architecture, compute_units: Option<u32>) -> Result<Self> {
        Discovery::from_env().offline(architecture, compute_units)
    }

    /// The host.
    pub fn cpu() -> Self {
        static CPU: OnceLock<State> = OnceLock::new();
        Self(CPU.get().unwrap_or_else(|| {
            let _whole = fork::postpone();
            CPU.get_or_init(|| State::new(None, host::properties()))
        }))
    }

    pub(crate) fn from_context(context: Context) -> Result<Self> {
        let properties = context.properties()?;
        Ok(Self::with_properties(context, properties))
    }

    pub(crate) fn with_properties(context: Context, properties: Properties) -> Self {
        Self(Box::leak(Box::new(State::new(Some(context), properties))))
    }

    /// The device's name.
    pub fn id(&self) -> DeviceId {
        self.context().map_or(DeviceId::Cpu, |context| context.id)
    }

    /// Whether this is the host.
    pub fn is_cpu(&self) -> bool {
        self.0.context.is_none()
    }

    /// Whether this is an [offline](Self::offline) device.
    pub fn is_offline(&self) -> bool {
        matches!(self.id(), DeviceId::Offline(_))
    }

    /// Fails for a GPU that a parent started before it [forked](crate::fork) this process.
    pub fn check_process(&self) -> Result<()> {
        self.context().map_or(Ok(()), |context| context.runtime.check_process())
    }

    /// The fixed facts about the device.
    pub fn properties(&self) -> &Properties {
        &self.0.properties
    }

    /// A new stream.
    pub fn stream(&self) -> Result<Stream> {
        Stream::new(self)
    }

    /// Waits for the work of every stream on the device. The drivers refuse, and ruin the graph,
    /// if another thread is capturing one of their streams.
    pub fn synchronize(&self) -> Result<()> {
        forbid_any_capture("waiting for the device")?;
        let Some(context) = self.context() else { return Ok(()) };
        // SAFETY: the call takes no arguments.
        self.0.unloading.after(|| unsafe { call!(context, device_synchronize()) })
    }

    /// Bytes that nobody has allocated. Blocks cached by the pool count as allocated.
    pub fn free_memory(&self) -> Result<usize> {
        let Some(context) = self.context() else { return Ok(host::free_memory()) };
        let (mut free, mut total) = (self.properties().global_memory, 0);
        // SAFETY: the out-pointers are valid.
        unsafe { call!(context, memory_info(&mut free, &mut total)) }?;
        Ok(free)
    }

    /// What the device's pool holds.
    pub fn memory_usage(&self) -> MemoryUsage {
        self.0.pool.usage()
    }

    /// Caps the bytes that the pool may hold, or lifts the cap.
    pub fn set_memory_limit(&self, bytes: Option<usize>) {
        self.0.pool.set_limit(bytes);
    }

    /// Gives the pool's cached blocks back to the driver, once the work on them has finished.
    pub fn trim_memory(&self) -> Result<()> {
        self.0.pool.trim(self)
    }

    /// The run-time compiler that goes with this device's runtime: hiprtc or NVRTC.
    pub fn compiler_library(&self) -> Result<&'static SharedLibrary> {
        self.gpu("kernel compilation")?.compiler(&self.properties().architecture)
    }

    pub(crate) fn context(&self) -> Option<&'static Context> {
        self.0.context.as_ref()
    }

    /// The context, for a feature that the CPU lacks.
    pub(crate) fn gpu(&self, feature: &'static str) -> Result<&'static Context> {
        self.context().ok_or(Error::Unsupported { device: DeviceId::Cpu, feature })
    }

    pub(crate) fn unloading(&self) -> &'static Unloading {
        &self.0.unloading
    }

    pub(crate) fn pool(&self) -> &'static Pool {
        &self.0.pool
    }

    /// Checks that something which belongs to `owner` can be used here.
    pub(crate) fn expect_own(&self, what: &'static str, owner: &Self) -> Result<()> {
        if self == owner {
            return Ok(());
        }
        Err(Error::WrongDevice { what, expected: self.id(), found: owner.id() })
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Device {}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Properties { name, architecture, .. } = self.properties();
        write!(f, "{} ({name}, {architecture})", self.id())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
