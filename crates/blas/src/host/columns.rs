//! A matrix in full, band or packed storage.

use std::ops::Range;

use wavelane_hal::Field;
use wavelane_primitives::host::real::matvec::pass;
use wavelane_primitives::host::real::simd::Simd;

use super::{Band, Block};
use crate::Triangle;

/// Contiguous columns, or the transpose of such a matrix.
#[derive(Clone, Copy)]
pub struct Columns<T> {
    /// Where element (0, 0) would be.
    pub(crate) first: *mut T,
    /// Column j lies `j · step + j (j − 1) / 2 · curve` elements on.
    pub(crate) step: isize,
    pub(crate) curve: isize,
    /// As they are stored.
    pub(crate) shape: [usize; 2],
    pub(crate) band: Band,
    pub(crate) is_transposed: bool,
}

// SAFETY: it is only an address, and whoever shares one keeps the threads' writes apart.
unsafe impl<T> Sync for Columns<T> {}

impl<T: Field> Columns<T> {
    /// Columns that lie `step` elements apart.
    #[inline(always)]
    pub fn full(first: *mut T, shape: [usize; 2], step: isize) -> Self {
        Self { first, step, curve: 0, shape, band: Band::WHOLE, is_transposed: false }
    }

    /// The matrix whose diagonals are this one's rows.
    #[inline(always)]
    pub fn band(self, rows: usize, above: usize) -> Self {
        let [diagonals, columns] = self.shape;
        let band = Band { below: (diagonals - 1 - above) as isize, above: above as isize };
        Self { band, ..Self::full(self.first.wrapping_add(above), [rows, columns], self.step - 1) }
    }

    /// A triangle with no gaps between its columns.
    #[inline(always)]
    pub fn packed(first: *mut T, side: usize, triangle: Triangle) -> Self {
        let (step, curve) =
            if triangle == Triangle::Upper { (1, 1) } else { (side as isize - 1, -1) };
        Self { curve, ..Self::full(first, [side; 2], step) }.half(triangle)
    }

    /// The transpose.
    #[inline(always)]
    pub fn t(self) -> Self {
        Self { is_transposed: !self.is_transposed, ..self }
    }

    /// Only one triangle counts as stored.
    #[inline(always)]
    pub fn half(self, triangle: Triangle) -> Self {
        Self {
            band: self.band.half(if self.is_transposed { triangle.t() } else { triangle }),
            ..self
        }
    }

    /// The most elements that a column stores.
    #[inline(always)]
    pub(super) fn height(&self) -> usize {
        (self.band.below + self.band.above + 1).clamp(0, self.shape[0] as isize) as usize
    }

    /// No fewer than the elements that it stores.
    #[inline(always)]
    pub fn elements(&self) -> usize {
        self.height().saturating_mul(self.shape[1])
    }

    /// Whether its rows and columns are short enough for one chain of additions, four terms at a time.
    #[inline(always)]
    pub fn has_short_sums(&self) -> bool {
        const LONGEST: usize = 8192;
        self.shape[0].max(self.shape[1]) <= LONGEST
            || self.band.below + self.band.above < LONGEST as isize
    }

    /// As it is stored, if every element is.
    #[inline(always)]
    pub(super) fn dense(&self) -> Option<Block<T>> {
        let is_dense = self.curve == 0 && self.band.covers(self.shape);
        is_dense.then_some(Block { first: self.first, strides: [1, self.step] })
    }

    /// A triangle's, as it is stored.
    #[inline(always)]
    pub(super) fn is_lower(&self) -> bool {
        self.band.above <= 0
    }

    /// A triangle without its diagonal.
    #[inline(always)]
    pub(super) fn strict(self) -> Self {
        let band = if self.is_lower() {
            Band { above: -1, ..self.band }
        } else {
            Band { below: -1, ..self.band }
        };
        Self { band, ..self }
    }

    /// Where a column's row zero would be.
    #[inline(always)]
    pub(super) fn column(&self, index: usize) -> *mut T {
        let j = index as isize;
        self.first.wrapping_offset(j.wrapping_mul(self.step) + ((j * (j - 1)) >> 1) * self.curve)
    }

    /// [`pass`] over the stored elements of some columns, within some rows. The rows that not all
    /// of the columns have are taken one by one.
    #[inline(always)]
    pub(super) unsafe fn pass<
        V: Simd<T>,
        const COUNT: usize,
        const ADDS: bool,
        const DOTS: bool,
    >(
        &self,
        simd: V,
        (left, within): (usize, Range<usize>),
        (factors, y): ([T; COUNT], *mut T),
        x: *const T,
    ) -> [T; COUNT] {
        let rows_of = |j: usize| {
            let rows = self.band.rows(left + j, within.end);
            rows.start.max(within.start)..rows.end
        };
        let mut columns = [self.first; COUNT];
        for j in 0..COUNT {
            columns[j] = self.column(left + j);
        }
        let start = rows_of(COUNT - 1).start;
        let end = rows_of(0).end.max(start);
        // SAFETY: the caller's promise, and only stored elements are read.
        unsafe {
            let mut dots = [T::ZERO; COUNT];
            if start < end {
                dots =
                    pass::<T, V, COUNT, ADDS, DOTS>(simd, (columns, start..end), (factors, y), x);
            }
            for j in 0..COUNT {
                let rows = rows_of(j);
                // A band's edges move one row with each column, which bounds both parts.
                for step in 0..COUNT - 1 {
                    let is_above = step + j < COUNT - 1;
                    let row =
                        if is_above { rows.start + step } else { end + step + j - (COUNT - 1) };
                    if row >= rows.end || (is_above && row >= start) {
                        continue;
                    }
                    let value = *columns[j].wrapping_add(row);
                    if ADDS {
                        *y.add(row) += value * factors[j];
                    }
                    if DOTS {
                        dots[j] += value * *x.add(row);
                    }
                }
            }
            dots
        }
    }
}
