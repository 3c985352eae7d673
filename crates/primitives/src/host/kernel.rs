//! The inner loops, in the widest vectors that the processor has.

use bytemuck::Pod;
use pulp::{Arch, Simd, WithSimd};
use wavelane_hal::Real;

/// The columns of a panel and of a block of sums.
pub const WIDTH: usize = 64;
/// The rows whose sums are in registers at once.
pub(super) const HEIGHT: usize = 6;

/// The `f32` in one of this processor's vectors.
pub(super) fn register_lanes() -> usize {
    struct Lanes;
    impl WithSimd for Lanes {
        type Output = usize;

        fn with_simd<V: Simd>(self, _: V) -> usize {
            V::F32_LANES
        }
    }
    Arch::new().dispatch(Lanes)
}

/// A type that sums are kept in.
pub trait Sum: Real {
    /// A register of them.
    type Vector<V: Simd>: Pod;

    /// A register of one value.
    fn splat<V: Simd>(simd: V, value: Self) -> Self::Vector<V>;
    /// `a + b`
    fn add<V: Simd>(simd: V, terms: [Self::Vector<V>; 2]) -> Self::Vector<V>;
    /// `a · b + c`
    fn mul_add<V: Simd>(
        simd: V,
        factors: [Self::Vector<V>; 2],
        c: Self::Vector<V>,
    ) -> Self::Vector<V>;
}

impl Sum for f32 {
    type Vector<V: Simd> = V::f32s;

    #[inline(always)]
    fn splat<V: Simd>(simd: V, value: Self) -> V::f32s {
        simd.splat_f32s(value)
    }

    #[inline(always)]
    fn add<V: Simd>(simd: V, [a, b]: [V::f32s; 2]) -> V::f32s {
        simd.add_f32s(a, b)
    }

    #[inline(always)]
    fn mul_add<V: Simd>(simd: V, [a, b]: [V::f32s; 2], c: V::f32s) -> V::f32s {
        simd.mul_add_e_f32s(a, b, c)
    }
}

impl Sum for f64 {
    type Vector<V: Simd> = V::f64s;

    #[inline(always)]
    fn splat<V: Simd>(simd: V, value: Self) -> V::f64s {
        simd.splat_f64s(value)
    }

    #[inline(always)]
    fn add<V: Simd>(simd: V, [a, b]: [V::f64s; 2]) -> V::f64s {
        simd.add_f64s(a, b)
    }

    #[inline(always)]
    fn mul_add<V: Simd>(simd: V, [a, b]: [V::f64s; 2], c: V::f64s) -> V::f64s {
        simd.mul_add_e_f64s(a, b, c)
    }
}

/// One row of a panel or of a block of sums, on its own cache lines.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Line<S>(pub [S; WIDTH]);

impl<S: Sum> Line<S> {
    /// All zeros.
    pub const ZERO: Self = Self([S::ZERO; WIDTH]);

    /// Adds another line.
    #[inline(always)]
    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, term)| *sum += term);
    }
}

/// `sums[i][j] += Σ source[rows[i] + depths[d]] · panel[d][j]`, for at least the first `columns`.
pub(super) struct Multiply<'a, S> {
    pub sums: &'a mut [Line<S>],
    /// If there are any, they take the new sums of each row, which fills its line.
    pub outputs: &'a [*mut S],
    pub source: *const S,
    /// As many as there are sums, which is a multiple of [`HEIGHT`].
    pub rows: &'a [isize],
    pub depths: &'a [isize],
    pub panel: &'a [Line<S>],
    pub columns: usize,
    /// Whether the sums are zero before, whatever they hold.
    pub is_first: bool,
    /// Whether column j reads the source j elements further on, and no column past the end is summed.
    pub is_depthwise: bool,
}

impl<S: Sum> Multiply<'_, S> {
    /// # Safety
    /// Every element that the formula reads is in the source, and each output has room for a line.
    pub unsafe fn run(self) {
        Arch::new().dispatch(Vouched(self));
    }

    #[inline(always)]
    unsafe fn block<V: Simd, const VECTORS: usize>(&mut self, simd: V, row: usize, column: usize) {
        let place = |line: &Line<S>| line.0[column..].as_ptr().cast::<[S::Vector<V>; VECTORS]>();
        self.prefetch(row + HEIGHT);
        let lines = &mut self.sums[row..row + HEIGHT];
        let mut sums = [[S::splat(simd, S::ZERO); VECTORS]; HEIGHT];
        let sources: [_; HEIGHT] =
            std::array::from_fn(|i| self.source.wrapping_offset(self.rows[row + i]));
        // SAFETY: the vectors lie within their lines, and the caller vouches for the rest.
        unsafe {
            for (&depth, line) in self.depths.iter().zip(self.panel) {
                let weights = place(line).read();
                for i in 0..HEIGHT {
                    let value = S::splat(simd, *sources[i].wrapping_offset(depth));
                    for j in 0..VECTORS {
                        sums[i][j] = S::mul_add(simd, [value, weights[j]], sums[i][j]);
                    }
                }
            }
            for (i, (line, mut sums)) in lines.iter_mut().zip(sums).enumerate() {
                // The old sums come last, which keeps each chain of additions short.
                if !self.is_first {
                    for (sum, old) in sums.iter_mut().zip(place(line).read()) {
                        *sum = <S as Sum>::add(simd, [*sum, old]);
                    }
                }
                let start = self.outputs.get(row + i).copied().unwrap_or(line.0.as_mut_ptr());
                start.add(column).cast::<[S::Vector<V>; VECTORS]>().write_unaligned(sums);
            }
        }
    }

    /// Asks for the next rows, whose short runs the processor would not foresee.
    #[inline(always)]
    fn prefetch(&self, first: usize) {
        const PER_CACHE_LINE: usize = 16;
        for &row in self.rows.iter().skip(first).take(HEIGHT) {
            for &depth in self.depths.iter().step_by(PER_CACHE_LINE) {
                prefetch(self.source.wrapping_offset(row + depth).cast());
            }
        }
    }

    #[inline(always)]
    unsafe fn depthwise(&mut self) {
        for (totals, &row) in self.sums.iter_mut().zip(self.rows) {
            let mut sums = Line::<S>::ZERO;
            for (&depth, weights) in self.depths.iter().zip(self.panel) {
                let first = self.source.wrapping_offset(row + depth);
                // SAFETY: the caller's promise.
                let values = unsafe { std::slice::from_raw_parts(first, self.columns) };
                for ((sum, &value), &weight) in sums.0.iter_mut().zip(values).zip(&weights.0) {
                    *sum += value * weight;
                }
            }
            if !self.is_first {
                sums.add(totals);
            }
            *totals = sums;
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) fn prefetch(address: *const i8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has the instruction, and it takes any address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address) }
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn prefetch(_address: *const i8) {}

/// Made only by [`Multiply::run`].
struct Vouched<'a, S>(Multiply<'a, S>);

impl<S: Sum> WithSimd for Vouched<'_, S> {
    type Output = ();

    #[inline(always)]
    fn with_simd<V: Simd>(self, simd: V) {
        let (Self(mut job), lanes) = (self, size_of::<S::Vector<V>>() / size_of::<S>());
        if job.is_depthwise {
            // SAFETY: the promise made to `run`.
            return unsafe { job.depthwise() };
        }
        let mut column = 0;
        while column < job.columns {
            let vectors = match (job.columns - column).div_ceil(lanes) {
                3.. if V::REGISTER_COUNT >= 32 => 4,
                2.. => 2,
                _ => 1,
            };
            for row in (0..job.sums.len()).step_by(HEIGHT) {
                // SAFETY: as above. The column is a multiple of the block's width, as a line's is.
                unsafe {
                    match vectors {
                        4 => job.block::<V, 4>(simd, row, column),
                        2 => job.block::<V, 2>(simd, row, column),
                        _ => job.block::<V, 1>(simd, row, column),
                    }
                }
            }
            column += vectors * lanes;
        }
    }
}
