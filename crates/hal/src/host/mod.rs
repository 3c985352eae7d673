//! Facts about the CPU.
//!
//! `sysinfo` adds a fifth to this crate's build time, so it serves only where `/proc` cannot.

#[cfg(any(test, not(all(target_os = "linux", target_arch = "x86_64"))))]
mod portable;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod proc;

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
use self::portable as system;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
use self::proc as system;
use crate::{Architecture, Properties};

/// The first core. An unknown clock is zero.
struct Processor {
    name: Option<String>,
    clock_mhz: u32,
}

/// In bytes, or zero if unknown.
struct Memory {
    total: usize,
    available: usize,
}

pub(crate) fn properties() -> Properties {
    let (Processor { name, clock_mhz }, memory) = (system::processor(), system::memory().total);
    Properties {
        name: name.unwrap_or_else(|| "CPU".to_owned()),
        architecture: Architecture::new(std::env::consts::ARCH),
        integrated: true,
        clock_mhz,
        compute_units: std::thread::available_parallelism().map_or(1, |count| count.get() as u32),
        wave_size: 1,
        threads_per_block: 1,
        threads_per_unit: 1,
        registers_per_unit: 0,
        shared_memory_per_block: 0,
        shared_memory_per_unit: 0,
        l2_cache: 0,
        global_memory: memory,
        largest_allocation: if memory == 0 { isize::MAX as usize } else { memory },
        memory_bandwidth: 0,
        tensor_maps: false,
        runtime_version: None,
    }
}

pub(crate) fn free_memory() -> usize {
    system::memory().available
}
