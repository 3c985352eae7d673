//! The innermost loop of a product: a few columns of sums, which stay in registers.
#![allow(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]

use wavelane_hal::Field;

use super::simd::Simd;
use super::{Band, Block};
use crate::host::kernel::{prefetch, prefetch_far};

/// The columns of a whole tile.
pub(super) const WIDTH: usize = 6;
pub(super) const LINE_BYTES: usize = 64;
/// How far ahead a packed A is asked for.
const AHEAD_BYTES: usize = 1024;

/// For each column of `b`, its product with `a`, whose columns are contiguous. Only the last
/// register down `a` has the mask. Given `later`, it asks the caches for `depth` elements from
/// there, and for what follows in `a`.
///
/// # Safety
/// `a` has `depth` columns, and each of `b` has as many elements, `b_step` apart.
#[inline(always)]
pub unsafe fn multiply<T: Field, V: Simd<T>, const VECTORS: usize, const COLUMNS: usize>(
    simd: V,
    (a, mask): (Block<T>, Option<V::Mask>),
    (b, b_step): ([*mut T; COLUMNS], isize),
    (depth, later): (usize, Option<*mut T>),
) -> [[V::Vector; VECTORS]; COLUMNS] {
    let mut sums = [[simd.splat(T::ZERO); VECTORS]; COLUMNS];
    let (mut column, mut offset) = (a.first, 0isize);
    for step in 0..depth {
        if let Some(later) = later {
            prefetch_far(later.wrapping_add(step).cast());
            for line in 0..(VECTORS * size_of::<V::Vector>()).div_ceil(LINE_BYTES) {
                prefetch(column.wrapping_byte_add(AHEAD_BYTES + LINE_BYTES * line).cast());
            }
        }
        let mut values = [simd.splat(T::ZERO); VECTORS];
        // SAFETY: the caller's promise.
        unsafe {
            for i in 0..VECTORS {
                values[i] =
                    simd.load(column.add(i * V::LANES), if i + 1 == VECTORS { mask } else { None });
            }
            for j in 0..COLUMNS {
                let factor = simd.splat(*b[j].wrapping_offset(offset));
                for i in 0..VECTORS {
                    sums[j][i] = simd.mul_add(values[i], factor, sums[j][i]);
                }
            }
        }
        (column, offset) = (column.wrapping_offset(a.strides[1]), offset.wrapping_add(b_step));
    }
    sums
}

/// `c = alpha · a · b + beta · c` within a band, where the columns of `a` and `c` are contiguous.
pub(super) struct Tile<T> {
    pub shape: [usize; 3],
    pub alpha: T,
    pub beta: T,
    pub a: Block<T>,
    pub b: Block<T>,
    pub c: Block<T>,
    pub band: Band,
    /// A column of `b` that a later tile will need, unless all is in the first cache.
    pub later: Option<*mut T>,
}

impl<T: Field> Tile<T> {
    /// # Safety
    /// The blocks have the shape, which is no larger than a whole tile's and is not empty.
    #[inline(always)]
    pub unsafe fn run<V: Simd<T>>(&self, simd: V) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.shape[0].div_ceil(V::LANES) {
                1 => self.with_vectors::<V, 1>(simd),
                3 if const { V::TILE_VECTORS > 2 } => self.with_vectors::<V, 3>(simd),
                4 if const { V::TILE_VECTORS > 2 } => self.with_vectors::<V, 4>(simd),
                _ => self.with_vectors::<V, 2>(simd),
            }
        }
    }

    #[inline(always)]
    unsafe fn with_vectors<V: Simd<T>, const VECTORS: usize>(&self, simd: V) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.shape[1] {
                ..=2 => simd.enabled(
                    #[inline(always)]
                    || self.of_size::<V, VECTORS, 2>(simd),
                ),
                3 | 4 => simd.enabled(
                    #[inline(always)]
                    || self.of_size::<V, VECTORS, 4>(simd),
                ),
                _ => simd.enabled(
                    #[inline(always)]
                    || self.of_size::<V, VECTORS, WIDTH>(simd),
                ),
            }
        }
    }

    /// An odd count of columns computes its last one twice.
    #[inline(always)]
    unsafe fn of_size<V: Simd<T>, const VECTORS: usize, const COLUMNS: usize>(&self, simd: V) {
        let Self { shape: [rows, columns, depth], a, b, c, band, .. } = *self;
        let is_whole = VECTORS == V::TILE_VECTORS && COLUMNS == WIDTH;
        let mut lines = [b.at(0, columns - 1); COLUMNS];
        for j in 0..COLUMNS - 1 {
            lines[j] = b.at(0, j);
        }
        let (b, mask) = ((lines, b.strides[0]), simd.first_lanes(rows - (VECTORS - 1) * V::LANES));
        // SAFETY: the caller's promise.
        unsafe {
            let sums: [[_; VECTORS]; COLUMNS] = match mask {
                None if is_whole && self.later.is_some() => {
                    multiply(simd, (a, None), b, (depth, self.later))
                }
                None => multiply(simd, (a, None), b, (depth, None)),
                Some(_) => multiply(simd, (a, mask), b, (depth, None)),
            };
            if !band.covers([rows, columns]) {
                let apart = sums;
                return self.store_band(simd, apart.as_flattened(), VECTORS);
            }
            let (alpha, beta) = (simd.splat(self.alpha), simd.splat(self.beta));
            let mask_of = |i| if i + 1 == VECTORS { mask } else { None };
            let mut results = sums;
            // A masked load would wait for an earlier store nearby, so all loads come first.
            for j in 0..COLUMNS {
                for i in 0..VECTORS {
                    results[j][i] = simd.mul(alpha, sums[j][i]);
                }
            }
            if self.beta != T::ZERO {
                for j in 0..COLUMNS {
                    let column = c.at(0, if j + 1 == COLUMNS { columns - 1 } else { j });
                    for i in 0..VECTORS {
                        let old = simd.load(column.add(i * V::LANES), mask_of(i));
                        results[j][i] = simd.mul_add(beta, old, results[j][i]);
                    }
                }
            }
            for j in 0..COLUMNS {
                let column = c.at(0, if j + 1 == COLUMNS { columns - 1 } else { j });
                for i in 0..VECTORS {
                    simd.store(column.add(i * V::LANES), mask_of(i), results[j][i]);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn store_band<V: Simd<T>>(&self, simd: V, sums: &[V::Vector], vectors: usize) {
        // SAFETY: the caller's promise, and the masks keep to the band's rows.
        simd.enabled(
            #[inline(always)]
            || unsafe {
                let (alpha, beta) = (simd.splat(self.alpha), simd.splat(self.beta));
                for j in 0..self.shape[1] {
                    let rows = self.band.rows(j, self.shape[0]);
                    for i in rows.start / V::LANES..rows.end.div_ceil(V::LANES) {
                        let top = i * V::LANES;
                        let mask = Some(
                            simd.mask(rows.start.saturating_sub(top), V::LANES.min(rows.end - top)),
                        );
                        let (place, mut value) = (
                            self.c.at(0, j).wrapping_add(top),
                            simd.mul(alpha, sums[j * vectors + i]),
                        );
                        if self.beta != T::ZERO {
                            value = simd.mul_add(beta, simd.load(place, mask), value);
                        }
                        simd.store(place, mask, value);
                    }
                }
            },
        );
    }
}
