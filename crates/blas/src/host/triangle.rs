//! A matrix times a triangle or its inverse, in place.
//!
//! The triangle is always on the right, so the matrix's rows are independent and fill the lanes. No
//! implied zero is multiplied, and no reciprocal taken.

use wavelane_hal::Field;
use wavelane_primitives::host::real::simd::Simd;
use wavelane_primitives::host::real::{SMALLEST_PRODUCT_TASK, in_pieces, tile, with_room};
use wavelane_primitives::with_simd;

use super::{Action, Band, Block, Columns, Product, level1, level2};
use crate::{Diagonal, Side, Triangle};

/// A larger triangle is halved. A panel of this many columns stays in the first cache.
const LARGEST_LEAF: usize = 96;
/// The columns that are finished together.
const GROUP: usize = 4;
/// Columns that lie further apart are copied, since they would share the cache's sets.
const COMPACT_STRIDE_BYTES: usize = 1024;

/// `x = alpha · x · t`, or with the inverse of `t`.
#[derive(Clone, Copy)]
pub struct Triangular<T> {
    action: Action,
    triangle: Triangle,
    diagonal: Diagonal,
    alpha: T,
    t: Block<T>,
    x: Block<T>,
    /// Of `x`.
    shape: [usize; 2],
}

impl<T: Field> Triangular<T> {
    /// For `b` of this shape, with the triangle `a` on one side.
    #[inline(always)]
    pub fn new(
        (action, side): (Action, Side),
        (a, triangle, diagonal): (Block<T>, Triangle, Diagonal),
        alpha: T,
        (b, shape): (Block<T>, [usize; 2]),
    ) -> Self {
        let right = Self { action, triangle, diagonal, alpha, t: a, x: b, shape };
        match side {
            Side::Right => right,
            Side::Left => Self {
                triangle: triangle.t(),
                t: a.t(),
                x: b.t(),
                shape: [shape[1], shape[0]],
                ..right
            },
        }
    }

    /// Whether these kernels take it: it is real, has terms, and `b` is contiguous along one axis.
    #[inline(always)]
    pub fn is_taken(&self) -> bool {
        !T::TYPE.is_complex()
            && !self.shape.contains(&0)
            && self.alpha != T::ZERO
            && self.x.strides.contains(&1)
    }

    /// Its multiply-adds.
    #[inline(always)]
    pub fn work(&self) -> usize {
        self.shape[0].saturating_mul(self.shape[1]).saturating_mul(self.shape[1]) / 2
    }

    /// Computes it, if it [is taken](Self::is_taken).
    #[inline(never)]
    pub unsafe fn run(&self) {
        const GRAIN: usize = 64;
        let [rows, side] = self.shape;
        let transposed = match self.t.strides {
            _ if rows > 1 => None,
            [1, step] => Some(Columns::full(self.t.first, [side; 2], step).t()),
            [step, 1] => Some(Columns::full(self.t.first, [side; 2], step)),
            _ => None,
        };
        // SAFETY: the caller's promise, and each piece has its own rows.
        unsafe {
            if let Some(a) = transposed.filter(Columns::has_short_sums) {
                let x = self.x.t().column();
                level1::scale_output(side, self.alpha, x);
                return level2::triangular(
                    self.action,
                    &a.half(self.triangle.t()),
                    self.diagonal,
                    x,
                );
            }
            let most = self.work() / SMALLEST_PRODUCT_TASK;
            // Few rows leave the threads to the products between the halves.
            let is_shared = rows < 2 * GRAIN;
            in_pieces(rows, GRAIN, most, |own| {
                Self { x: self.x.from(own.start, 0), shape: [own.len(), side], ..*self }
                    .halved(is_shared)
            });
        }
    }

    unsafe fn halved(&self, is_shared: bool) {
        let Self { alpha, t, x, shape: [rows, side], .. } = *self;
        if side <= LARGEST_LEAF {
            // SAFETY: the caller's promise.
            return unsafe { self.leaf() };
        }
        // The leading part is the one that the other depends on.
        let middle = (side / 2).next_multiple_of(32);
        let [leading, trailing] = match self.triangle {
            Triangle::Upper => [0..middle, middle..side],
            Triangle::Lower => [middle..side, 0..middle],
        };
        // SAFETY: these are matching parts of the operands, and the two of `x` are disjoint.
        unsafe {
            let part = |alpha, own: &std::ops::Range<usize>| {
                let (t, x) = (t.from(own.start, own.start), x.from(0, own.start));
                Self { alpha, t, x, shape: [rows, own.len()], ..*self }.halved(is_shared)
            };
            let update = |alpha, beta| {
                let (a, b, c) = (
                    x.from(0, leading.start),
                    t.from(leading.start, trailing.start),
                    x.from(0, trailing.start),
                );
                let shape = [rows, trailing.len(), leading.len()];
                let product = Product { shape, alpha, beta, a, b, c, band: Band::WHOLE };
                if is_shared { product.run() } else { product.run_alone() }
            };
            if self.action == Action::Solve {
                part(alpha, &leading);
                update(-T::ONE, alpha);
                part(T::ONE, &trailing);
            } else {
                part(alpha, &trailing);
                update(alpha, T::ONE);
                part(alpha, &leading);
            }
        }
    }

    #[inline(never)]
    unsafe fn leaf(&self) {
        // SAFETY: the caller's promise.
        unsafe { with_simd!(T, |simd| self.in_panels(simd)) }
    }

    #[inline(always)]
    unsafe fn in_panels<V: Simd<T>>(&self, simd: V) {
        let (Self { x, shape: [rows, side], .. }, tallest) = (*self, V::TILE_VECTORS * V::LANES);
        let is_compact = |block: Block<T>| {
            block.strides[0].unsigned_abs().max(block.strides[1].unsigned_abs())
                < COMPACT_STRIDE_BYTES / size_of::<T>()
        };
        let (copies_x, copies_t) =
            (x.strides[0] != 1 || !is_compact(x), !is_compact(self.t) && rows > tallest);
        let leading = tallest.min(rows.next_multiple_of(V::LANES));
        let x_len = if copies_x { leading * side } else { 0 };
        // SAFETY: the caller's promise, and the room holds both copies.
        with_room(
            x_len + if copies_t { side * (side | 1) } else { 0 },
            #[inline(always)]
            |room: *mut T| unsafe {
                let t = if copies_t { self.copy_triangle(room.add(x_len)) } else { self.t };
                let mut top = 0;
                while top < rows {
                    let height = match (rows - top).div_ceil(V::LANES) {
                        3 => 2 * V::LANES,
                        _ => tallest.min(rows - top),
                    };
                    let (own, copy) = (x.from(top, 0), Block::of_columns(room, leading));
                    if copies_x {
                        own.copy_to(copy, [height, side]);
                    }
                    let panel = Self {
                        t,
                        x: if copies_x { copy } else { own },
                        shape: [height, side],
                        ..*self
                    }
                    .upper();
                    match height.div_ceil(V::LANES) {
                        1 => simd.enabled(
                            #[inline(always)]
                            || panel.in_groups::<V, 1>(simd),
                        ),
                        4 if const { V::TILE_VECTORS > 2 } => simd.enabled(
                            #[inline(always)]
                            || panel.in_groups::<V, 4>(simd),
                        ),
                        _ => simd.enabled(
                            #[inline(always)]
                            || panel.in_groups::<V, 2>(simd),
                        ),
                    }
                    if copies_x {
                        copy.copy_to(own, [height, side]);
                    }
                    top += height;
                }
            },
        );
    }

    #[inline(never)]
    unsafe fn copy_triangle(&self, room: *mut T) -> Block<T> {
        let (side, is_flipped) = (self.shape[1], self.t.strides[0] != 1);
        let (from, to) =
            (if is_flipped { self.t.t() } else { self.t }, Block::of_columns(room, side | 1));
        let band = Band::WHOLE.half(if is_flipped { self.triangle.t() } else { self.triangle });
        for column in 0..side {
            let rows = band.rows(column, side);
            let [from, to] = [from, to].map(|block| block.from(rows.start, column).column());
            // SAFETY: the caller's promise.
            unsafe { level1::copy(rows.len(), from, to) };
        }
        if is_flipped { to.t() } else { to }
    }

    /// A lower triangle is an upper one, counted from its far corner.
    #[inline(always)]
    fn upper(self) -> Self {
        let (Self { t, x, .. }, last) = (self, self.shape[1] - 1);
        match self.triangle {
            Triangle::Upper => self,
            Triangle::Lower => Self {
                triangle: Triangle::Upper,
                t: Block {
                    first: t.at(last, last),
                    strides: [t.strides[0].wrapping_neg(), t.strides[1].wrapping_neg()],
                },
                x: Block { first: x.at(0, last), strides: [1, x.strides[1].wrapping_neg()] },
                ..self
            },
        }
    }

    /// A solve goes forwards and a product backwards, so the earlier columns are as each needs them.
    #[inline(always)]
    unsafe fn in_groups<V: Simd<T>, const VECTORS: usize>(self, simd: V) {
        let (odd, mask) =
            (self.shape[1] % GROUP, simd.first_lanes(self.shape[0] - (VECTORS - 1) * V::LANES));
        let groups = odd + self.shape[1] / GROUP;
        for turn in 0..groups {
            let index = if self.action == Action::Solve { turn } else { groups - 1 - turn };
            // SAFETY: the caller's promise.
            unsafe {
                match mask {
                    _ if index < odd => self.group::<V, VECTORS, 1>(simd, mask, index),
                    None => {
                        self.group::<V, VECTORS, GROUP>(simd, None, odd + (index - odd) * GROUP)
                    }
                    Some(_) => {
                        self.group::<V, VECTORS, GROUP>(simd, mask, odd + (index - odd) * GROUP)
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn group<V: Simd<T>, const VECTORS: usize, const COUNT: usize>(
        &self,
        simd: V,
        mask: Option<V::Mask>,
        left: usize,
    ) {
        let Self { action, diagonal, t, x, .. } = *self;
        let (alpha, minus_one) = (simd.splat(self.alpha), simd.splat(-T::ONE));
        let mask_of = |i| if i + 1 == VECTORS { mask } else { None };
        let mut factors = [t.first; COUNT];
        for j in 0..COUNT {
            factors[j] = t.at(0, left + j);
        }
        // SAFETY: the caller's promise, and only the upper triangle is read.
        unsafe {
            let mut sums: [[_; VECTORS]; COUNT] =
                tile::multiply(simd, (x, mask), (factors, t.strides[0]), (left, None));
            for j in 0..COUNT {
                let pivot =
                    if diagonal == Diagonal::Unit { T::ONE } else { *t.at(left + j, left + j) };
                let mut values = sums[j];
                for i in 0..VECTORS {
                    values[i] = simd.load(x.at(0, left + j).add(i * V::LANES), mask_of(i));
                }
                for i in 0..if action == Action::Multiply { VECTORS } else { 0 } {
                    sums[j][i] =
                        simd.mul(alpha, simd.mul_add(values[i], simd.splat(pivot), sums[j][i]));
                }
                if action == Action::Solve {
                    for i in 0..VECTORS {
                        values[i] = simd.mul_add(minus_one, sums[j][i], simd.mul(alpha, values[i]));
                    }
                    if diagonal == Diagonal::Stored {
                        for i in 0..VECTORS {
                            values[i] = simd.div(values[i], simd.splat(pivot));
                        }
                    }
                    sums[j] = values;
                }
                for later in j + 1..COUNT {
                    let factor = simd.splat(*t.at(left + j, left + later));
                    for i in 0..VECTORS {
                        sums[later][i] = simd.mul_add(values[i], factor, sums[later][i]);
                    }
                }
            }
            for j in 0..COUNT {
                for i in 0..VECTORS {
                    simd.store(x.at(0, left + j).add(i * V::LANES), mask_of(i), sums[j][i]);
                }
            }
        }
    }
}
