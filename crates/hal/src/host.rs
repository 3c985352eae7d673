//! Facts about the CPU.

use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

use crate::{Architecture, Properties};

fn with_memory() -> RefreshKind {
    RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram())
}

fn bytes(count: u64) -> usize {
    usize::try_from(count).unwrap_or(usize::MAX)
}

/// The name and the clock are the first core's. What is unknown is zero.
pub(crate) fn properties() -> Properties {
    let system = System::new_with_specifics(
        with_memory().with_cpu(CpuRefreshKind::nothing().with_frequency()),
    );
    let (core, memory) = (system.cpus().first(), bytes(system.total_memory()));
    Properties {
        name: core.map_or("CPU", |core| core.brand().trim()).to_owned(),
        architecture: Architecture::new(std::env::consts::ARCH),
        integrated: true,
        clock_mhz: core.map_or(0, |core| core.frequency() as u32),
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
    bytes(System::new_with_specifics(with_memory()).available_memory())
}
