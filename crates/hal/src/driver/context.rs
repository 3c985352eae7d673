//! One GPU as the driver sees it, and the turning of statuses into errors.

use std::ffi::c_int;
use std::sync::OnceLock;

use super::table::{Handle, NOT_READY, RELAXED_CAPTURE, SUCCESS, Status, Table, is_fatal};
use super::{Flavour, Runtime, SharedLibrary};
use crate::{Architecture, DeviceId, Error, Result};

/// Makes a driver call with the context current, and checks its status. The call is relaxed, so
/// that allocating, loading or waiting ruins no graph that the program is capturing.
macro_rules! call {
    ($context:expr, $entry:ident($($argument:expr),* $(,)?)) => {{
        let context: &$crate::driver::Context = $context;
        context.enter().and_then(|_current| {
            let _relaxed = context.relax_capture_mode();
            context.check(stringify!($entry), (context.table().$entry)($($argument),*))
        })
    }};
}
pub(crate) use call;

pub(crate) struct Context {
    pub runtime: &'static Runtime,
    pub id: DeviceId,
    /// The driver's name for the device.
    pub device: c_int,
    /// Retained on first use, since listing devices should not cost a context each.
    primary: OnceLock<Handle>,
    compiler: OnceLock<Result<SharedLibrary>>,
}

/// Restores the thread's previous device, which belongs to the program around us.
pub(crate) struct Current<'a> {
    table: &'a Table,
    previous: Option<Previous>,
}

/// Restores the thread's capture mode, which also belongs to the program.
pub(crate) struct Relaxed<'a> {
    table: &'a Table,
    previous: c_int,
}

enum Previous {
    Device(c_int),
    Context(Handle),
}

impl Context {
    pub fn new(runtime: &'static Runtime, id: DeviceId, ordinal: u32) -> Result<Self> {
        let (primary, compiler) = Default::default();
        let mut context = Self { runtime, id, device: 0, primary, compiler };
        // SAFETY: the out-pointer is valid.
        let status = unsafe { (runtime.table.device_get)(&mut context.device, ordinal as c_int) };
        context.check("device_get", status)?;
        Ok(context)
    }

    pub fn table(&self) -> &'static Table {
        &self.runtime.table
    }

    /// Chosen for each device, since not every NVRTC builds for every GPU.
    pub fn compiler(&self, target: &Architecture) -> Result<&SharedLibrary> {
        let opened = self.compiler.get_or_init(|| self.runtime.open_compiler(target));
        opened.as_ref().map_err(Clone::clone)
    }

    pub fn check(&self, call: &'static str, code: Status) -> Result<()> {
        if code == SUCCESS {
            return Ok(());
        }
        // ROCm 7 would keep the error for the program's next check, whatever succeeds in between.
        if let Some(take) = self.table().take_last_error.filter(|_| code != NOT_READY) {
            // SAFETY: the call takes no arguments.
            unsafe { take() };
        }
        let (device, message) = (self.id, self.runtime.error_text(code));
        Err(if is_fatal(code) {
            Error::DeviceLost { device, call, message }
        } else {
            Error::Driver { device, call, code, message }
        })
    }

    /// An entry point that only some drivers have.
    pub fn require<F>(&self, entry: Option<F>, feature: &'static str) -> Result<F> {
        entry.ok_or(Error::Unsupported { device: self.id, feature })
    }

    /// Makes this device the thread's current one until the guard drops.
    pub fn enter(&self) -> Result<Current<'_>> {
        self.runtime.check_process()?;
        let previous = match self.runtime.flavour {
            _ if matches!(self.id, DeviceId::Offline(_)) => None,
            Flavour::Hip => self.enter_device()?,
            Flavour::Cuda => self.enter_primary_context()?,
        };
        Ok(Current { table: self.table(), previous })
    }

    pub fn relax_capture_mode(&self) -> Relaxed<'_> {
        let mut previous = RELAXED_CAPTURE;
        // SAFETY: the pointer is valid, and holds a mode.
        unsafe { (self.table().exchange_capture_mode)(&mut previous) };
        Relaxed { table: self.table(), previous }
    }

    fn enter_device(&self) -> Result<Option<Previous>> {
        let get = self.require(self.table().current_device, "hipGetDevice")?;
        let set = self.require(self.table().set_device, "hipSetDevice")?;
        let mut current = 0;
        // SAFETY: the out-pointer is valid.
        self.check("current_device", unsafe { get(&mut current) })?;
        if current == self.device {
            return Ok(None);
        }
        // SAFETY: the driver gave us this device.
        self.check("set_device", unsafe { set(self.device) })?;
        Ok(Some(Previous::Device(current)))
    }

    fn enter_primary_context(&self) -> Result<Option<Previous>> {
        let get = self.require(self.table().current_context, "cuCtxGetCurrent")?;
        let set = self.require(self.table().set_context, "cuCtxSetCurrent")?;
        let primary = self.primary_context()?;
        let mut current = Handle::default();
        // SAFETY: the out-pointer is valid.
        self.check("current_context", unsafe { get(&mut current) })?;
        if current == primary {
            return Ok(None);
        }
        // SAFETY: the primary context is never released.
        self.check("set_context", unsafe { set(primary) })?;
        Ok((current != Handle::default()).then_some(Previous::Context(current)))
    }

    fn primary_context(&self) -> Result<Handle> {
        if let Some(primary) = self.primary.get() {
            return Ok(*primary);
        }
        let retain = self.require(self.table().retain_primary_context, "primary contexts")?;
        let mut primary = Handle::default();
        let _relaxed = self.relax_capture_mode();
        // SAFETY: the out-pointer is valid. Threads that race here get the same context.
        self.check("retain_primary_context", unsafe { retain(&mut primary, self.device) })?;
        Ok(*self.primary.get_or_init(|| primary))
    }
}

impl Drop for Relaxed<'_> {
    fn drop(&mut self) {
        // SAFETY: the pointer is valid, and holds a mode.
        unsafe { (self.table.exchange_capture_mode)(&mut self.previous) };
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        // SAFETY: this was the thread's own device or context a moment ago.
        unsafe {
            match self.previous {
                Some(Previous::Device(device)) => self.table.set_device.map(|set| set(device)),
                Some(Previous::Context(context)) => self.table.set_context.map(|set| set(context)),
                None => None,
            };
        }
    }
}
