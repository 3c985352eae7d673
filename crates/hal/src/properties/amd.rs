//! Putting right what HIP reports of AMD's GPUs.

use super::Properties;

/// Those that share the host's memory.
const INTEGRATED: &[&str] = &[
    "gfx902", "gfx909", "gfx90c", "gfx1013", "gfx1033", "gfx1035", "gfx1036", "gfx1103", "gfx1150",
    "gfx1151", "gfx1152", "gfx1153",
];
/// LPDDR5's controllers run below this, and DDR4's and DDR5's above it.
const FASTEST_LPDDR_KHZ: u32 = 1_150_000;
/// One compute unit holds fewer, so a unit with this many is a work-group processor.
const THREADS_OF_A_PAIR: u32 = 2048;

impl Properties {
    /// HIP gives the memory controller's clock, and on Windows through 6.3 no bus width.
    pub(crate) fn correct_for_amd(&mut self, memory_clock_khz: u32, bus_bits: u32) {
        let typical = Self::typical(&self.architecture, None);
        let processor = self.architecture.processor();
        let is_rdna = ["gfx10", "gfx11", "gfx120"].iter().any(|it| processor.starts_with(it));

        // ROCm 6.0 and 6.1 never say so.
        self.integrated |= INTEGRATED.contains(&processor);
        // HIP counts RDNA's compute units in pairs, but gives the shared memory of one.
        if is_rdna && self.threads_per_unit >= THREADS_OF_A_PAIR {
            self.shared_memory_per_unit =
                self.shared_memory_per_unit.max(2 * self.shared_memory_per_block);
        }
        // It counts only the registers that one wave can name.
        if Self::has_typical_card(processor) {
            self.registers_per_unit = self.registers_per_unit.max(typical.registers_per_unit);
        }

        let transfers_per_clock = match processor {
            "gfx900" | "gfx906" | "gfx908" | "gfx90a" => 2, // HBM2
            "gfx942" | "gfx950" => 4,                       // HBM3
            _ if self.integrated && memory_clock_khz < FASTEST_LPDDR_KHZ => 8,
            _ if is_rdna && !self.integrated => 16, // GDDR6
            _ => 2,
        };
        let reported =
            transfers_per_clock * 1000 * u64::from(memory_clock_khz) * u64::from(bus_bits / 8);
        let published = typical.memory_bandwidth;
        self.memory_bandwidth = if reported == 0 {
            published * u64::from(self.compute_units) / u64::from(typical.compute_units)
        } else if reported.abs_diff(published) < published / 50 {
            // The card then chooses as the offline device did, whose kernels are in the bundle.
            published
        } else {
            reported
        };
    }
}
