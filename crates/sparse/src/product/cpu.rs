//! Each format's product on the CPU.

use wavelane_hal::Field;

use super::Blend;
use crate::long_sum::{LONGEST_RUN, add_in_runs, sum_in_runs};
use crate::matrix::{HostPlacement, Kind, LARGEST_BLOCK};
use crate::parallel;
use crate::scalar::Scalar;

/// The rows whose sums are kept at once. They stay in the fastest cache.
pub(super) const BAND: usize = 512;

pub(super) struct HostSpmv<'a, T> {
    pub a: HostPlacement<'a>,
    pub values: &'a [T],
    pub x: &'a [T],
    pub is_conjugated: bool,
}

impl<T: Field> HostSpmv<'_, T> {
    /// # Safety
    /// `x` has an element for every column of the matrix.
    pub unsafe fn run(&self, blend: Blend<T>, y: &mut [T]) {
        parallel::for_chunks(y, parallel::row_grain(y.len(), self.values.len()), &|first, y| {
            let mut sums = [T::ZERO; BAND];
            for (top, y) in (first..).step_by(BAND).zip(y.chunks_mut(BAND)) {
                // SAFETY: the caller's promise.
                unsafe { self.run_band(blend, top, &mut sums, y) };
            }
        });
    }

    /// `y` is up to a band of rows, from `top` on.
    ///
    /// # Safety
    /// As for `run`.
    pub unsafe fn run_band(&self, blend: Blend<T>, top: usize, sums: &mut [T; BAND], y: &mut [T]) {
        let sums = &mut sums[..y.len()];
        sums.fill(T::ZERO);
        // SAFETY: the caller's promise.
        unsafe { self.add_band(top, sums) };
        y.iter_mut().zip(sums).for_each(|(y, sum)| blend.write(y, *sum));
    }

    /// # Safety
    /// As for `run`.
    unsafe fn add_band(&self, top: usize, sums: &mut [T]) {
        let &HostPlacement { row_count, width, offsets, columns, pattern_columns, .. } = &self.a;
        match self.a.kind {
            // SAFETY: the caller's promise, and the columns were checked when they were built.
            Kind::Csr | Kind::Coo => unsafe {
                self.add_compressed(&self.a.pattern_offsets[top..], pattern_columns, 0, sums);
            },
            Kind::Mcsr => {
                self.add_run(top, &self.x[top..], sums);
                // SAFETY: as for CSR.
                unsafe { self.add_compressed(&offsets[top..], columns, row_count, sums) };
            }
            Kind::Ell => self.add_ranks(sums, |rank, sums| self.add_padded(rank, top, sums)),
            Kind::Hyb => {
                self.add_ranks(sums, |rank, sums| self.add_padded(rank, top, sums));
                // SAFETY: as for CSR.
                unsafe { self.add_compressed(&offsets[top..], columns, width * row_count, sums) };
            }
            Kind::Dia => self.add_ranks(sums, |rank, sums| self.add_diagonal(rank, top, sums)),
            Kind::Bcsr => self.add_blocks(top, sums),
            Kind::Dense => self.add_ranks(sums, |column, sums| {
                self.add_column(column * row_count + top, self.x[column], sums);
            }),
        }
    }

    #[inline(always)]
    fn term(&self, value: T, x: T) -> T {
        value.conjugate_if(self.is_conjugated) * x
    }

    /// Padding must not turn an infinity in x into NaN.
    #[inline(always)]
    fn term_unless_padding(&self, value: T, x: T) -> T {
        let term = self.term(value, x);
        if value == T::ZERO { T::ZERO } else { term }
    }

    /// The offsets count from the slot `base`.
    ///
    /// # Safety
    /// The columns of those slots lie within `x`.
    unsafe fn add_compressed(&self, offsets: &[u32], columns: &[u32], base: usize, sums: &mut [T]) {
        let (columns, values) = (&columns[base..], &self.values[base..]);
        for (bounds, sum) in offsets.windows(2).zip(sums) {
            *sum += sum_in_runs(bounds[0] as usize..bounds[1] as usize, |run| {
                let mut total = T::ZERO;
                for (&column, &value) in columns[run.clone()].iter().zip(&values[run]) {
                    // SAFETY: the caller's promise.
                    total += self.term(value, unsafe { *self.x.get_unchecked(column as usize) });
                }
                total
            });
        }
    }

    /// Sums the slots that every row has. `add` adds those of one rank.
    #[inline(always)]
    fn add_ranks(&self, sums: &mut [T], add: impl Fn(usize, &mut [T])) {
        add_in_runs::<T, BAND>(0..self.a.width, LONGEST_RUN, sums, |ranks, sums| {
            ranks.for_each(|rank| add(rank, sums));
        });
    }

    #[inline]
    fn add_padded(&self, rank: usize, top: usize, sums: &mut [T]) {
        let first = rank * self.a.row_count + top;
        let slots = self.a.columns[first..].iter().zip(&self.values[first..]);
        for (sum, (&column, &value)) in sums.iter_mut().zip(slots) {
            if let Some(column) = column.checked_sub(1) {
                *sum += self.term(value, self.x[column as usize]);
            }
        }
    }

    #[inline]
    fn add_diagonal(&self, rank: usize, top: usize, sums: &mut [T]) {
        let (rows, number) = (self.a.row_count, self.a.columns[rank] as usize);
        // The diagonal enters the matrix at this row and column.
        let (row, column) = ((rows - 1).saturating_sub(number), number.saturating_sub(rows - 1));
        let start = row.max(top);
        if let Some((sums, x)) = sums.get_mut(start - top..).zip(self.x.get(column + start - row..))
        {
            self.add_run(rank * rows + start, x, sums);
        }
    }

    fn add_blocks(&self, top: usize, sums: &mut [T]) {
        let (side, end) = (self.a.width, top + sums.len());
        let run_length = LONGEST_RUN / side;
        for block_row in top / side..end.div_ceil(side) {
            let rows = top.max(block_row * side)..end.min((block_row + 1) * side);
            let sums = &mut sums[rows.start - top..rows.end - top];
            let own = self.a.offsets[block_row] as usize..self.a.offsets[block_row + 1] as usize;
            add_in_runs::<T, LARGEST_BLOCK>(own, run_length, sums, |blocks, sums| {
                for block in blocks {
                    let x = &self.x[self.a.columns[block] as usize * side..];
                    for (strip, &x) in (block * side..(block + 1) * side).zip(x) {
                        self.add_column(strip * side + rows.start - block_row * side, x, sums);
                    }
                }
            });
        }
    }

    /// Neighbouring slots, each with its own element of x.
    #[inline(always)]
    fn add_run(&self, first: usize, x: &[T], sums: &mut [T]) {
        for ((sum, &value), &x) in sums.iter_mut().zip(&self.values[first..]).zip(x) {
            *sum += self.term_unless_padding(value, x);
        }
    }

    /// Neighbouring slots of one column.
    #[inline(always)]
    fn add_column(&self, first: usize, x: T, sums: &mut [T]) {
        for (sum, &value) in sums.iter_mut().zip(&self.values[first..]) {
            *sum += self.term_unless_padding(value, x);
        }
    }
}
