//! The CPU as `sysinfo` describes it.

use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

use super::{Memory, Processor};

pub(super) fn processor() -> Processor {
    let wanted = RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing().with_frequency());
    let system = System::new_with_specifics(wanted);
    let cpu = system.cpus().first();
    Processor {
        name: cpu.map(|cpu| cpu.brand().trim().to_owned()),
        clock_mhz: cpu.map_or(0, |cpu| cpu.frequency() as u32),
    }
}

pub(super) fn memory() -> Memory {
    let wanted = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let system = System::new_with_specifics(wanted);
    let [total, available] = [system.total_memory(), system.available_memory()]
        .map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
    Memory { total, available }
}
