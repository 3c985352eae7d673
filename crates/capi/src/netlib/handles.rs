//! The process's handles. A child of `fork` opens its own.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering};

use wavelane_blas::hal::DeviceRequest;
use wavelane_blas::hal::fork::PerProcess;
use wavelane_blas::kcache::Cache;
use wavelane_blas::{Blas, Device, Options, Result};

use crate::program::show_warnings;

static IS_PLAIN: AtomicBool = AtomicBool::new(false);

/// Whether an earlier call has found that all run on the CPU, with no log and no check.
#[inline(always)]
pub fn is_plain() -> bool {
    IS_PLAIN.load(Ordering::Relaxed)
}

/// The count that OpenBLAS would take. OpenMP's may list one for each level of nesting.
fn thread_count() -> Option<NonZeroUsize> {
    let asked = ["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"].into_iter().find_map(|name| {
        let text = std::env::var(name).ok().filter(|text| !text.trim().is_empty())?;
        let count = text.split(',').next()?.trim().parse::<usize>();
        let complain = |_: &_| log::warn!("ignoring {name}: {text:?} is not a count of threads");
        NonZeroUsize::new(count.inspect_err(complain).ok()?)
    })?;
    Some(std::thread::available_parallelism().map_or(asked, |cores| asked.min(cores)))
}

pub fn cpu() -> Result<&'static Blas> {
    static CPU: PerProcess<Result<Blas>> = PerProcess::new();
    let open = || {
        let options = Options::new().cache(Cache::builder().build());
        let options = thread_count().into_iter().fold(options, Options::threads);
        let blas = Blas::lenient(&Device::cpu().stream()?, options)?;
        IS_PLAIN.store(gpu().is_none() && !blas.is_watched(), Ordering::Relaxed);
        Ok(blas)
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
