//! A matrix's address and strides, and copies that lay it out for a kernel.

use wavelane_hal::Field;

use super::simd::Simd;
use crate::host::lines::Line;
use crate::with_simd;

/// A matrix on the host, without its shape.
#[derive(Clone, Copy)]
pub struct Block<T> {
    /// The first element.
    pub first: *mut T,
    /// The elements to the next row, and to the next column.
    pub strides: [isize; 2],
}

// SAFETY: a block is only an address, and whoever shares one keeps the threads' writes apart.
unsafe impl<T> Sync for Block<T> {}

impl<T: Field> Block<T> {
    /// Columns that lie `leading` elements apart.
    #[inline(always)]
    pub fn of_columns(first: *mut T, leading: usize) -> Self {
        Self { first, strides: [1, leading as isize] }
    }

    /// The address of an element.
    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> *mut T {
        let offset = |index: usize, stride| (index as isize).wrapping_mul(stride);
        self.first.wrapping_offset(
            offset(row, self.strides[0]).wrapping_add(offset(column, self.strides[1])),
        )
    }

    /// The part that starts at an element.
    #[inline(always)]
    pub fn from(self, row: usize, column: usize) -> Self {
        Self { first: self.at(row, column), ..self }
    }

    /// The transpose.
    #[inline(always)]
    pub fn t(self) -> Self {
        Self { strides: [self.strides[1], self.strides[0]], ..self }
    }

    /// The first column.
    #[inline(always)]
    pub fn column(self) -> Line<T> {
        Line { first: self.first, stride: self.strides[0] }
    }

    /// Copies a matrix of this shape.
    ///
    /// # Safety
    /// Both blocks have the shape, and this thread has `to` to itself.
    #[inline(always)]
    pub unsafe fn copy_to(self, to: Self, shape @ [rows, columns]: [usize; 2]) {
        const TINY: usize = 4;
        // SAFETY: the caller's promise.
        unsafe {
            if rows.max(columns) > TINY {
                return self.copy_in_registers(to, shape);
            }
            for column in 0..columns {
                (0..TINY)
                    .filter(|&row| row < rows)
                    .for_each(|row| *to.at(row, column) = *self.at(row, column));
            }
        }
    }

    #[inline(never)]
    unsafe fn copy_in_registers(self, to: Self, [rows, columns]: [usize; 2]) {
        let (from, to, shape) = match to.strides {
            [1, _] => (self, to, [rows, columns]),
            _ => (self.t(), to.t(), [columns, rows]),
        };
        // SAFETY: the caller's promise.
        unsafe { with_simd!(T, |simd| copy(simd, from, to, shape)) }
    }
}

#[inline(always)]
unsafe fn copy<T: Field, V: Simd<T>>(
    simd: V,
    from: Block<T>,
    to: Block<T>,
    [rows, columns]: [usize; 2],
) {
    // SAFETY: the caller's promise.
    unsafe {
        if from.strides[0] == 1 && to.strides[0] == 1 {
            for column in 0..columns {
                let (from, to) = (from.at(0, column), to.at(0, column));
                simd.sweep(
                    0..rows,
                    #[inline(always)]
                    |i, mask| simd.store(to.add(i), mask, simd.load(from.add(i), mask)),
                );
            }
            return;
        }
        let ([height, width], flips) = (V::TRANSPOSED, from.strides[1] == 1 && to.strides[0] == 1);
        let [bottom, right] =
            if flips { [rows - rows % height, columns - columns % width] } else { [0; 2] };
        // Two tiles fill each cache line that is written.
        for row in (0..bottom).step_by(2 * height) {
            for column in (0..right).step_by(width) {
                let (from, to) = (from.from(row, column), to.from(row, column));
                simd.transpose((from.first, from.strides[0]), (to.first, to.strides[1]));
                if row + height < bottom {
                    simd.transpose(
                        (from.at(height, 0), from.strides[0]),
                        (to.at(height, 0), to.strides[1]),
                    );
                }
            }
        }
        for row in if right == columns { bottom } else { 0 }..rows {
            for column in if row < bottom { right } else { 0 }..columns {
                *to.at(row, column) = *from.at(row, column);
            }
        }
    }
}
