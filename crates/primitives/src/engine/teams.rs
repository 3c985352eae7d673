//! How a block's threads share tasks. teams.h is the GPU's side.

use wavelane_hal::Geometry;
use wavelane_kcache::{apply, mirrored};

/// Mirrors `Teams` in teams.h: a block as teams of threads, which take one task each.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Teams {
    size_bits: u32,
    count_bits: u32,
    is_interleaved: u32,
}

impl Teams {
    /// The threads in a block, unless one team has more.
    pub const USUAL_THREADS: usize = 256;

    /// Teams of neighbouring threads, for tasks whose own elements are neighbours in memory. The
    /// size is rounded up to a power of two.
    pub fn contiguous(size: usize) -> Self {
        let size_bits = size.next_power_of_two().ilog2();
        let count_bits = Self::USUAL_THREADS.ilog2().saturating_sub(size_bits);
        Self { size_bits, count_bits, is_interleaved: 0 }
    }

    /// Teams whose threads alternate, for tasks that are each other's neighbours in memory. They
    /// are small enough for this many to stand abreast in a block.
    pub fn interleaved(size: usize, abreast: usize) -> Self {
        let most = (Self::USUAL_THREADS / abreast.next_power_of_two()).max(1);
        Self { is_interleaved: 1, ..Self::contiguous(size.min(most)) }
    }

    /// The members of a team.
    pub fn size(self) -> usize {
        1 << self.size_bits
    }

    /// The launch for this many tasks.
    pub fn geometry(self, tasks: usize) -> Geometry {
        let threads = 1 << (self.size_bits + self.count_bits);
        Geometry::strided(tasks.div_ceil(1 << self.count_bits), threads).starting_early()
    }
}
