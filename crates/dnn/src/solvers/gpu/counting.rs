//! The host's side of counting.h. Offsets and coordinates wrap round in 32 bits.

use smallvec::SmallVec;
use wavelane_kcache::{apply, mirrored};
use wavelane_primitives::tiling::Divisor;

use crate::tensor::{SPATIAL, Tensor};

/// Mirrors `Point<u32>`: x, y, z and the rest.
pub(super) type Point = [u32; 4];

/// Mirrors `Counter`: the extents of x, y and z.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Counter([Divisor; 3]);

impl Counter {
    pub fn new(extents: [usize; 3]) -> Self {
        Self(extents.map(Divisor::new))
    }

    /// Counts a tensor's pixels or taps.
    pub fn of(tensor: &Tensor) -> Self {
        let [z, y, x] = SPATIAL.map(|axis| tensor.shape[axis]);
        Self::new([x, y, z])
    }
}

/// One axis of a [`Walk`]: its extent, and how far each number of the place moves along it.
pub(super) type Axis<const N: usize> = (usize, [isize; N]);

/// Mirrors `Walk`, for a place of `N` numbers.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Walk<const N: usize> {
    start: [u32; N],
    axes: [WalkAxis<N>; 7],
    rank: u32,
    count: u32,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct WalkAxis<const N: usize> {
    extent: Divisor,
    steps: [u32; N],
}

impl<const N: usize> Walk<N> {
    /// At most seven axes, finest first, whose extents multiply to less than 2³¹.
    pub fn new(start: [isize; N], axes: &[Axis<N>]) -> Self {
        let unit = WalkAxis { extent: Divisor::new(1), steps: [0; N] };
        let mut walk = Self { start: start.map(|n| n as u32), axes: [unit; 7], rank: 0, count: 1 };
        for &(extent, steps) in axes.iter().filter(|(extent, _)| *extent != 1) {
            walk.axes[walk.rank as usize] =
                WalkAxis { extent: Divisor::new(extent), steps: steps.map(|n| n as u32) };
            (walk.rank, walk.count) = (walk.rank + 1, walk.count * extent as u32);
        }
        walk
    }

    /// In the order that keeps the number at `key` changing least.
    pub fn sorted(start: [isize; N], axes: &[Axis<N>], key: usize) -> Self {
        let mut axes = SmallVec::<[_; 8]>::from_slice(axes);
        axes.sort_by_key(|(_, steps)| steps[key].unsigned_abs());
        Self::new(start, &axes)
    }

    pub fn count(&self) -> usize {
        self.count as usize
    }
}
