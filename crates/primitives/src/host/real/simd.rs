//! Registers of `f32` or `f64`, with the masks and the transposes that ragged matrices need.

use std::ops::Range;

use wavelane_hal::Field;

#[cfg(target_arch = "x86_64")]
pub use super::x86::{Avx2, Avx512};

/// One processor's registers. A value exists only where its instructions do. Code that uses it
/// must be inlined into [`enabled`](Self::enabled), closures included.
#[allow(clippy::missing_safety_doc, reason = "the lanes that are touched must be in memory")]
pub trait Simd<T: Field>: Copy {
    /// A register.
    type Vector: Copy;
    /// Some of its lanes.
    type Mask: Copy;
    /// The elements of a register.
    const LANES: usize;
    /// The registers down a tile of a product: 2 or 4.
    const TILE_VECTORS: usize;
    /// The rows and columns that [`transpose`](Self::transpose) takes.
    const TRANSPOSED: [usize; 2];

    /// Runs the work in a function of its own, which may use the instructions.
    fn enabled<R>(self, work: impl FnOnce() -> R) -> R;
    /// The lanes from `start` to before `end`, each of which is at most `LANES`.
    fn mask(self, start: usize, end: usize) -> Self::Mask;
    /// One value in every lane.
    fn splat(self, value: T) -> Self::Vector;
    /// Lanes outside the mask are zero, and are not read.
    unsafe fn load(self, from: *const T, mask: Option<Self::Mask>) -> Self::Vector;
    /// Lanes outside the mask are not written.
    unsafe fn store(self, to: *mut T, mask: Option<Self::Mask>, value: Self::Vector);
    /// `a + b`
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a · b`
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a / b`
    fn div(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a · b + c`
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    /// `|a|`
    fn abs(self, a: Self::Vector) -> Self::Vector;
    /// The sum of the lanes, by adding halves.
    fn sum(self, a: Self::Vector) -> T;
    /// Copies a few rows, which lie `from.1` apart, to columns, which lie `to.1` apart.
    unsafe fn transpose(self, from: (*const T, isize), to: (*mut T, isize));

    /// Four such sums at once.
    #[inline(always)]
    fn four_sums(self, [a, b, c, d]: [Self::Vector; 4]) -> [T; 4] {
        [self.sum(a), self.sum(b), self.sum(c), self.sum(d)]
    }

    /// The first lanes, or `None` for all of them.
    #[inline(always)]
    fn first_lanes(self, count: usize) -> Option<Self::Mask> {
        if count < Self::LANES { Some(self.mask(0, count)) } else { None }
    }

    /// Calls `body` with the start of each register's worth of the range. Only the last has a mask.
    #[inline(always)]
    fn sweep(self, range: Range<usize>, mut body: impl FnMut(usize, Option<Self::Mask>)) {
        let mut index = range.start;
        while index + Self::LANES <= range.end {
            body(index, None);
            index += Self::LANES;
        }
        if index < range.end {
            body(index, Some(self.mask(0, range.end - index)));
        }
    }
}

/// [`Simd::sweep`], but a long range starts with a part of a register, so that all of `anchor`'s lie
/// within cache lines. The first index may wrap below zero. That only rotates the lanes, which
/// changes no [sum](Simd::sum) of one register's.
#[inline(always)]
pub fn sweep_aligned<T: Field, V: Simd<T>>(
    simd: V,
    (anchor, mut range): (*const T, Range<usize>),
    mut body: impl FnMut(usize, Option<V::Mask>),
) {
    let past = anchor.wrapping_add(range.start).addr() / size_of::<T>() % V::LANES;
    if past > 0 && range.start + 8 * V::LANES <= range.end {
        body(range.start.wrapping_sub(past), Some(simd.mask(past, V::LANES)));
        range.start += V::LANES - past;
    }
    simd.sweep(range, body);
}

/// Evaluates an expression with the widest [`Simd`] that the processor has. If the data is said to be
/// short, that is at most 32 bytes wide, since wider masks and stores would make neighbours wait.
#[macro_export]
macro_rules! with_simd {
    ($type:ty, |$simd:ident| $body:expr) => {
        $crate::with_simd!($type, false, |$simd| $body)
    };
    ($type:ty, $is_short:expr, |$simd:ident| $body:expr) => {{
        use $crate::host::real::simd::{Simd, Widest};
        match Widest::here($is_short) {
            #[cfg(target_arch = "x86_64")]
            Widest::Avx512($simd) => Simd::<$type>::enabled(
                $simd,
                #[inline(always)]
                move || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            Widest::Avx2($simd) => Simd::<$type>::enabled(
                $simd,
                #[inline(always)]
                move || $body,
            ),
            Widest::Portable($simd) => Simd::<$type>::enabled(
                $simd,
                #[inline(always)]
                move || $body,
            ),
        }
    }};
}

/// What [`with_simd`] chooses from.
#[allow(missing_docs, reason = "each is the type of that name")]
pub enum Widest {
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    Portable(Portable),
}

impl Widest {
    /// This processor's.
    #[inline(always)]
    pub fn here(
        #[allow(unused_variables, reason = "only x86 has a choice")] is_short: bool,
    ) -> Self {
        match pulp::Arch::new() {
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V4(proof) if is_short => Self::Avx2(Avx2(*proof)),
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V4(proof) => Self::Avx512(Avx512(proof)),
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V3(proof) => Self::Avx2(Avx2(proof)),
            _ => Self::Portable(Portable),
        }
    }
}

/// Short arrays, which the compiler maps to whatever registers every such processor has.
#[derive(Clone, Copy)]
pub struct Portable;

impl<T: Field> Simd<T> for Portable {
    type Vector = [T; 4];
    type Mask = [u8; 2];
    const LANES: usize = 4;
    const TILE_VECTORS: usize = 2;
    const TRANSPOSED: [usize; 2] = [1, 1];

    #[inline(never)]
    fn enabled<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    fn mask(self, start: usize, end: usize) -> [u8; 2] {
        [start as u8, end as u8]
    }

    #[inline(always)]
    fn splat(self, value: T) -> [T; 4] {
        [value; 4]
    }

    #[inline(always)]
    unsafe fn load(self, from: *const T, mask: Option<[u8; 2]>) -> [T; 4] {
        #[inline(never)]
        unsafe fn partly<T: Field>(from: *const T, [start, end]: [u8; 2]) -> [T; 4] {
            let is_kept = |lane: usize| (start..end).contains(&(lane as u8));
            // SAFETY: the caller's promise.
            let read = |lane| unsafe { *from.wrapping_add(lane) };
            std::array::from_fn(|lane| if is_kept(lane) { read(lane) } else { T::ZERO })
        }
        // SAFETY: the caller's promise.
        unsafe { if let Some(mask) = mask { partly(from, mask) } else { *from.cast() } }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut T, mask: Option<[u8; 2]>, value: [T; 4]) {
        #[inline(never)]
        unsafe fn partly<T: Field>(to: *mut T, [start, end]: [u8; 2], value: [T; 4]) {
            // SAFETY: the caller's promise.
            (start.into()..end.into()).for_each(|i| unsafe { *to.wrapping_add(i) = value[i] });
        }
        // SAFETY: the caller's promise.
        unsafe { if let Some(mask) = mask { partly(to, mask, value) } else { *to.cast() = value } }
    }

    #[inline(always)]
    fn add(self, a: [T; 4], b: [T; 4]) -> [T; 4] {
        [a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]]
    }

    #[inline(always)]
    fn mul(self, a: [T; 4], b: [T; 4]) -> [T; 4] {
        [a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]]
    }

    #[inline(always)]
    fn div(self, a: [T; 4], b: [T; 4]) -> [T; 4] {
        [a[0].divide(b[0]), a[1].divide(b[1]), a[2].divide(b[2]), a[3].divide(b[3])]
    }

    #[inline(always)]
    fn mul_add(self, a: [T; 4], b: [T; 4], c: [T; 4]) -> [T; 4] {
        // Every such processor fuses them, and elsewhere that could be a call.
        if const { cfg!(target_arch = "aarch64") } {
            let real = |value: T| value.to_c64().re;
            let fused = |i: usize| match size_of::<T>() {
                4 => (real(a[i]) as f32).mul_add(real(b[i]) as f32, real(c[i]) as f32).into(),
                _ => real(a[i]).mul_add(real(b[i]), real(c[i])),
            };
            return std::array::from_fn(|i| T::from_f64(fused(i)));
        }
        self.add(self.mul(a, b), c)
    }

    #[inline(always)]
    fn abs(self, a: [T; 4]) -> [T; 4] {
        a.map(|value| T::from_f64(value.to_c64().re.abs()))
    }

    #[inline(always)]
    fn sum(self, a: [T; 4]) -> T {
        (a[0] + a[2]) + (a[1] + a[3])
    }

    #[inline(always)]
    unsafe fn transpose(self, from: (*const T, isize), to: (*mut T, isize)) {
        // SAFETY: the caller's promise.
        unsafe { *to.0 = *from.0 }
    }
}
