//! Published figures of one well-known card of each architecture, for devices that are not there.

use super::architecture::GENERIC_TARGETS;
use super::{Architecture, Properties};

struct Card {
    processor: &'static str,
    /// As the driver counts them, which on RDNA is in pairs.
    compute_units: u32,
    clock_mhz: u32,
    threads_per_unit: u32,
    kibi_registers_per_unit: u32,
    shared_kib_per_block: usize,
    shared_kib_per_unit: usize,
    l2_mib: usize,
    gigabytes_per_second: u64,
}

const fn card(
    processor: &'static str,
    [compute_units, clock_mhz, threads_per_unit, kibi_registers_per_unit]: [u32; 4],
    [shared_kib_per_block, shared_kib_per_unit, l2_mib]: [usize; 3],
    gigabytes_per_second: u64,
) -> Card {
    Card {
        processor,
        compute_units,
        clock_mhz,
        threads_per_unit,
        kibi_registers_per_unit,
        shared_kib_per_block,
        shared_kib_per_unit,
        l2_mib,
        gigabytes_per_second,
    }
}

const CARDS: &[Card] = &[
    card("gfx906", [60, 1725, 2560, 64], [64, 64, 4], 1024), // MI50
    card("gfx908", [120, 1502, 2560, 64], [64, 64, 8], 1229), // MI100
    card("gfx90a", [104, 1700, 2048, 128], [64, 64, 8], 1638), // MI210
    card("gfx942", [304, 2100, 2048, 128], [64, 64, 4], 5300), // MI300X
    card("gfx950", [256, 2400, 2048, 128], [160, 160, 4], 8000), // MI355X
    card("gfx1030", [40, 2250, 2048, 128], [64, 128, 4], 512), // RX 6900 XT
    card("gfx1100", [48, 2500, 2048, 192], [64, 128, 6], 960), // RX 7900 XTX
    card("gfx1201", [32, 2970, 2048, 192], [64, 128, 8], 640), // RX 9070 XT
    card("sm_70", [80, 1530, 2048, 64], [96, 96, 6], 900),   // V100
    card("sm_75", [40, 1590, 1024, 64], [64, 64, 4], 320),   // T4
    card("sm_80", [108, 1410, 2048, 64], [163, 164, 40], 2039), // A100
    card("sm_86", [82, 1695, 1536, 64], [99, 100, 6], 936),  // RTX 3090
    card("sm_89", [128, 2520, 1536, 64], [99, 100, 72], 1008), // RTX 4090
    card("sm_90", [132, 1980, 2048, 64], [227, 228, 50], 3352), // H100 SXM
];

/// Limits that every supported GPU meets.
const ANY_CARD: Card = card("", [64, 1500, 1024, 64], [64, 64, 4], 500);
/// More than any card has, so that no problem is too large to compile for.
const MEMORY: usize = usize::MAX >> if usize::BITS == 64 { 24 } else { 1 };

impl Properties {
    pub(super) fn has_typical_card(processor: &str) -> bool {
        CARDS.iter().any(|card| card.processor == processor)
    }

    /// Those of a card of this architecture, else of its family.
    pub(crate) fn typical(architecture: &Architecture, compute_units: Option<u32>) -> Self {
        let capability = architecture.capability().map(|found| format!("sm_{}", found.number));
        let processor = capability.as_deref().unwrap_or(architecture.processor());
        let family = GENERIC_TARGETS
            .iter()
            .find(|(name, all)| *name == processor || all.contains(&processor));
        let own = CARDS.iter().find(|card| card.processor == processor);
        let related =
            || CARDS.iter().find(|card| family.is_some_and(|it| it.1.contains(&card.processor)));
        let card = own.or_else(related).unwrap_or(&ANY_CARD);
        let is_wide = processor.starts_with("gfx9");
        Self {
            name: format!("offline {architecture}"),
            architecture: architecture.clone(),
            integrated: false,
            clock_mhz: card.clock_mhz,
            compute_units: compute_units.unwrap_or(card.compute_units),
            wave_size: if is_wide { 64 } else { 32 },
            threads_per_block: 1024,
            threads_per_unit: card.threads_per_unit,
            registers_per_unit: card.kibi_registers_per_unit << 10,
            shared_memory_per_block: card.shared_kib_per_block << 10,
            shared_memory_per_unit: card.shared_kib_per_unit << 10,
            l2_cache: card.l2_mib << 20,
            global_memory: MEMORY,
            largest_allocation: MEMORY,
            memory_bandwidth: card.gigabytes_per_second * 1_000_000_000,
            tensor_maps: architecture.is_hopper(),
            runtime_version: None,
        }
    }
}
