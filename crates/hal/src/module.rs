//! Compiled kernels, and launching them.

use std::ffi::{CString, c_int, c_void};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::driver::{Context, Handle, KernelNode, LaunchAttribute, LaunchConfig, call};
use crate::error::log_in_drop;
use crate::memory::{Mode, Usage};
use crate::stream::{Mark, Node};
use crate::{Access, Device, Error, Result, Stream, Version};

/// What CUDA gives a block before the kernel opts in to more.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;
const MAX_DYNAMIC_SHARED_ATTRIBUTE: c_int = 8;
const PTX_VERSION_ATTRIBUTE: c_int = 5;
/// The first CUDA whose graphs can hold a kernel that starts early, and the first target that can wait.
const EARLY_START: (Version, c_int) = (Version::new(12, 3), 90);

pub(crate) struct Loaded {
    device: Device,
    context: &'static Context,
    handle: Handle,
    usage: Mutex<Usage>,
    /// `None` only while this drops.
    code: Option<Code>,
}

/// A driver's module, which is dropped only when none of its kernels is running.
struct Code {
    context: &'static Context,
    handle: Handle,
    /// HIP may read the image again when a function is first used.
    _image: Vec<u64>,
}

/// Modules that nothing holds, but whose kernels may be running on a borrowed stream. Only waiting
/// for the whole device would tell, and that ruins other threads' captures, so it is the program's
/// to ask for.
#[derive(Default)]
pub(crate) struct Unloading(Mutex<Vec<Code>>);

impl Unloading {
    pub fn after(&self, wait_for_device: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut earlier = std::mem::take(&mut *self.0.lock());
        wait_for_device().inspect_err(|_| self.0.lock().append(&mut earlier))
    }
}

impl Loaded {
    pub fn record_use(&self, mark: &Mark) {
        self.usage.lock().record(mark, Mode::Read);
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let usage = self.usage.get_mut();
        if usage.marks().any(|mark| mark.is_borrowed() && !mark.is_done()) {
            self.device.unloading().0.lock().extend(self.code.take());
        } else {
            log_in_drop(usage.wait());
        }
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        // SAFETY: we loaded the module, and its kernels have finished.
        log_in_drop(unsafe { call!(self.context, module_unload(self.handle)) });
    }
}

/// Code loaded on a GPU. It stays loaded while any of its functions or launches needs it.
#[derive(Clone)]
pub struct Module(Arc<Loaded>);

impl Module {
    /// Loads an AMD code object, a cubin or PTX.
    ///
    /// # Safety
    /// `code` is whole and came from a compiler: drivers trust the sizes written inside it.
    pub unsafe fn load(device: &Device, code: &[u8]) -> Result<Self> {
        let context = device.gpu("GPU modules")?;
        // Aligned for ELF headers, and terminated for PTX.
        let mut image = vec![0u64; code.len() / 8 + 1];
        bytemuck::cast_slice_mut(&mut image)[..code.len()].copy_from_slice(code);
        let mut handle = Handle::default();
        // SAFETY: the caller vouches for the image.
        unsafe { call!(context, module_load(&mut handle, image.as_ptr().cast())) }?;
        let (device, usage) = (device.clone(), Mutex::default());
        let code = Some(Code { context, handle, _image: image });
        Ok(Self(Arc::new(Loaded { device, context, handle, usage, code })))
    }

    /// The `extern "C"` kernel of this name.
    pub fn function(&self, name: &str) -> Result<Function> {
        let missing = |reason: String| Error::unavailable(format!("the kernel {name}"), reason);
        let symbol = CString::new(name).map_err(|error| missing(error.to_string()))?;
        let mut handle = Handle::default();
        // SAFETY: the module is loaded, and the pointers are valid.
        unsafe {
            call!(self.0.context, module_function(&mut handle, self.0.handle, symbol.as_ptr()))
        }
        .map_err(|error| match error {
            Error::Driver { message, .. } => missing(message),
            other => other,
        })?;
        Ok(Function(Arc::new(Entry {
            module: self.0.clone(),
            handle,
            name: name.to_owned(),
            allowed_shared_bytes: AtomicU32::new(DEFAULT_SHARED_BYTES),
            can_start_early: self.can_start_early(handle),
        })))
    }

    /// Asks the function and not the device, which may be running code for an older one.
    fn can_start_early(&self, function: Handle) -> bool {
        let (Loaded { device, context, .. }, mut target) = (&*self.0, 0);
        if let Some(get) = context.table().function_attribute
            && let Ok(_current) = context.enter()
        {
            // SAFETY: the function's module is loaded, and the out-pointer is valid.
            unsafe { get(&mut target, PTX_VERSION_ATTRIBUTE, function) };
        }
        device.properties().runtime_version >= Some(EARLY_START.0) && target >= EARLY_START.1
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Module on {}", self.0.device.id())
    }
}

/// A kernel that is ready to launch.
#[derive(Clone)]
pub struct Function(Arc<Entry>);

struct Entry {
    module: Arc<Loaded>,
    handle: Handle,
    name: String,
    allowed_shared_bytes: AtomicU32,
    can_start_early: bool,
}

impl Entry {
    fn allow_shared(&self, bytes: u32) -> Result<()> {
        let Loaded { context, usage, .. } = &*self.module;
        let enough = || bytes <= self.allowed_shared_bytes.load(Ordering::Acquire);
        let Some(set) = context.table().set_function_attribute.filter(|_| !enough()) else {
            return Ok(());
        };
        // Held so that a smaller request cannot overtake a larger one.
        let _raising = usage.lock();
        if !enough() {
            let limit = c_int::try_from(bytes).unwrap_or(c_int::MAX);
            // SAFETY: the function's module is loaded.
            let status = unsafe { set(self.handle, MAX_DYNAMIC_SHARED_ATTRIBUTE, limit) };
            context.check("set_function_attribute", status)?;
            self.allowed_shared_bytes.store(bytes, Ordering::Release);
        }
        Ok(())
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Function {} on {}", self.0.name, self.0.module.device.id())
    }
}

/// The threads of a launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Geometry {
    /// Blocks along x, y and z. A launch with none does nothing.
    pub grid: [u32; 3],
    /// A block's threads along x, y and z.
    pub block: [u32; 3],
    /// Dynamic shared memory for each block.
    pub shared_bytes: u32,
    /// See [`starting_early`](Self::starting_early).
    pub starts_early: bool,
}

impl Geometry {
    /// A grid of blocks.
    pub fn new(grid: [u32; 3], block: [u32; 3]) -> Self {
        Self { grid, block, shared_bytes: 0, starts_early: false }
    }

    /// A row of blocks, for a kernel that loops when given fewer than it has work for: the
    /// count is capped so that the threads can be numbered in 31 bits, as every driver allows.
    pub fn strided(blocks: usize, threads: u32) -> Self {
        let most = i32::MAX.unsigned_abs() / threads.max(1);
        Self::new([blocks.min(most as usize) as u32, 1, 1], [threads, 1, 1])
    }

    /// Gives each block this much dynamic shared memory.
    pub fn with_shared_bytes(self, shared_bytes: u32) -> Self {
        Self { shared_bytes, ..self }
    }

    /// From Hopper on, lets the blocks start while the stream's previous kernel is finishing, which
    /// hides most of a launch's latency. Elsewhere it changes nothing.
    ///
    /// Blocks then go to whichever compute units have room first. That harms a kernel with long
    /// blocks, too few to fill the GPU, of which one unit holds several.
    pub fn starting_early(self) -> Self {
        Self { starts_early: true, ..self }
    }
}

/// A value that is passed to a kernel as its bytes.
pub trait Argument {
    /// Where those bytes are.
    fn bytes(&self) -> *const c_void;
}

impl<T: Copy> Argument for T {
    fn bytes(&self) -> *const c_void {
        std::ptr::from_ref(self).cast()
    }
}

impl Stream {
    /// Enqueues a kernel.
    ///
    /// # Safety
    /// - `arguments` match the kernel's parameters in number, order and layout.
    /// - With this geometry, the kernel is free of races and touches only the memory that
    ///   `accesses` were taken from, writing only where they write.
    /// - If it [starts early](Geometry::starting_early), it touches none before it has called the
    ///   prelude's `await_earlier_kernels`, as every kernel made from a template does.
    pub unsafe fn launch(
        &self,
        function: &Function,
        geometry: Geometry,
        arguments: &[&dyn Argument],
        accesses: &[Access<'_>],
    ) -> Result<()> {
        let entry = &*function.0;
        let context = entry.module.context;
        self.device().expect_own("the kernel", &entry.module.device)?;
        if geometry.grid.contains(&0) {
            return self.check_operands(accesses);
        }
        let Geometry { grid, block, shared_bytes, starts_early } = geometry;
        let ([gx, gy, gz], [bx, by, bz]) = (grid, block);
        let early = context.table().launch_with_attributes;
        let early = early.filter(|_| starts_early && entry.can_start_early);
        let mut pointers = SmallVec::<[_; 16]>::new();
        pointers.extend(arguments.iter().map(|&value| value.bytes()));
        let (function, pointers, extra) =
            (entry.handle, pointers.as_mut_ptr(), std::ptr::null_mut());
        let node = KernelNode { block, extra, function, grid, arguments: pointers, shared_bytes };
        self.submit_node(accesses, Some(&entry.module), &Node::Kernel(node), |raw| {
            entry.allow_shared(shared_bytes)?;
            self.timed(context, raw, || {
                // SAFETY: the caller's promise. The driver copies the arguments before it returns.
                context.check("launch", unsafe {
                    if let Some(launch) = early {
                        let config = LaunchConfig {
                            grid,
                            block,
                            shared_bytes,
                            stream: raw,
                            attributes: &LaunchAttribute::EARLY_START,
                            attribute_count: 1,
                        };
                        launch(&config, function, pointers, extra)
                    } else {
                        let launch = context.table().launch;
                        launch(function, gx, gy, gz, bx, by, bz, shared_bytes, raw, pointers, extra)
                    }
                })
            })
        })
    }
}
