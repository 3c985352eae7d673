//! What a device is and has.

mod amd;
mod architecture;
mod typical;

pub use architecture::{Architecture, Vendor};

use std::fmt;

/// The version of a runtime or compiler.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

impl Version {
    /// The first version of a minor series.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor, patch: 0 }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

/// The fixed facts about a device. Sizes are in bytes, and a figure that does not apply to the
/// device, or that its driver withholds, is zero.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Properties {
    /// The product name.
    pub name: String,
    /// What kernels are compiled for.
    pub architecture: Architecture,
    /// Whether the device shares the host's memory.
    pub integrated: bool,
    /// The peak clock.
    pub clock_mhz: u32,
    /// Compute units, multiprocessors, or the CPU's hardware threads.
    pub compute_units: u32,
    /// Threads that run in lockstep.
    pub wave_size: u32,
    /// The largest block.
    pub threads_per_block: u32,
    /// Threads that one compute unit holds at once.
    pub threads_per_unit: u32,
    /// 32-bit registers in one compute unit.
    pub registers_per_unit: u32,
    /// The most shared memory that one block can have.
    pub shared_memory_per_block: usize,
    /// Shared memory in one compute unit.
    pub shared_memory_per_unit: usize,
    /// The second-level cache.
    pub l2_cache: usize,
    /// All of the device's memory.
    pub global_memory: usize,
    /// No single allocation can exceed this.
    pub largest_allocation: usize,
    /// Peak bytes a second to and from global memory.
    pub memory_bandwidth: u64,
    /// Whether kernels can copy tiles through a [`TensorMap`](crate::TensorMap).
    pub tensor_maps: bool,
    /// The version of HIP or of the CUDA driver.
    pub runtime_version: Option<Version>,
}
