//! The host's side of counting.h. Offsets and coordinates wrap round in 32 bits.

use smallvec::SmallVec;
use wavelane_kcache::{apply, mirrored};

/// Mirrors `Point<u32>`: x, y, z and the rest.
pub type Point = [u32; 4];

/// Mirrors `Counter`: the extents of x, y and z.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Counter([Divisor; 3]);

impl Counter {
    /// Counts along these extents, finest first.
    pub fn new(extents: [usize; 3]) -> Self {
        Self(extents.map(Divisor::new))
    }
}

/// One axis of a [`Walk`]: its extent, and how far each number of the place moves along it.
pub type Axis<const N: usize> = (usize, [isize; N]);

/// Mirrors `Walk`, for a place of `N` numbers.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Walk<const N: usize> {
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

    /// The places that it visits.
    pub fn count(&self) -> usize {
        self.count as usize
    }
}

/// Mirrors `Divisor` in numbers.h.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Divisor {
    value: u32,
    multiplier: u32,
    shift: u32,
}

impl Divisor {
    /// Dividends and divisors stay below this.
    pub const LIMIT: usize = 1 << 31;

    /// The constants for a value, which is kept between one and the limit.
    #[inline]
    pub fn new(value: usize) -> Self {
        let value = value.clamp(1, Self::LIMIT) as u64;
        let shift = value.next_power_of_two().ilog2();
        let multiplier = (((1 << shift) - value) << 32) / value + 1;
        Self { value: value as u32, multiplier: multiplier as u32, shift }
    }

    /// The value.
    pub fn get(self) -> usize {
        self.value as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn divisors_are_exact_up_to_their_limit() {
        let top = Divisor::LIMIT as u64 - 1;
        for value in [1, 2, 3, 7, 49, 1000, 65_537, top / 2, top] {
            let Divisor { multiplier, shift, .. } = Divisor::new(value as usize);
            for dividend in [0, 1, value - 1, value, top / value * value - 1, top] {
                let sum =
                    u32::try_from(((dividend * u64::from(multiplier)) >> 32) + dividend).unwrap();
                assert_eq!(u64::from(sum) >> shift, dividend / value);
            }
        }
    }
}
