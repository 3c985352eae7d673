//! The process's handles. A child of `fork` opens its own.

use wavelane_blas::hal::DeviceRequest;
use wavelane_blas::hal::fork::PerProcess;
use wavelane_blas::kcache::Cache;
use wavelane_blas::{Blas, Device, Options, Result};

use crate::program::show_warnings;

pub fn cpu() -> Result<&'static Blas> {
    static CPU: PerProcess<Result<Blas>> = PerProcess::new();
    let open = || {
        let options = Options::new().cache(Cache::builder().build());
        Blas::lenient(&Device::cpu().stream()?, options)
    };
    CPU.get_or_init(open).as_ref().map_err(Clone::clone)
}

/// The handle on the GPU that `WAVELANE_DEVICE` names, if it names one that opens.
pub fn gpu() -> Option<&'static Blas> {
    static GPU: PerProcess<Option<Blas>> = PerProcess::new();
    let open = || {
        show_warnings();
        open_gpu().inspect_err(|error| log::warn!("computing on the CPU: {error}")).ok().flatten()
    };
    GPU.get_or_init(open).as_ref()
}

fn open_gpu() -> Result<Option<Blas>> {
    // Copies would cost a program that asked for nothing more than a GPU gains it.
    let device = match DeviceRequest::from_env()? {
        DeviceRequest::Auto => Device::cpu(),
        named => Device::open(named)?,
    };
    (!device.is_cpu()).then(|| Blas::lenient(&device.stream()?, Options::new())).transpose()
}
