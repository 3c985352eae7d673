//! y = alpha · A · x + beta · y, for any storage and symmetry.

use std::ops::Range;

use wavelane_hal::{ElementType, Field, Geometry, threads};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::tiling::longest_chain;

use super::lines::{Line, axpy, blocks, conjugate_if, dot, four_dots, piece, share, vectorised};
use super::{Fixed, FixedKernel, accesses, for_field, template};
use crate::array::{Array, ArrayParams, Structure, Symmetry};
use crate::scalar::{Factor, ScalarParams};
use crate::{Blas, Result};

static SOURCE: Source = embed!("matvec.hip");

/// A block's threads and rows. Along columns, its rows fill one 128-byte line.
fn block(element: ElementType, along_rows: bool) -> (u32, u32) {
    if along_rows { (256, 2) } else { (256, 128 / element.size() as u32) }
}

pub(super) fn kernel(element: ElementType, along_rows: bool) -> Kernel {
    let ((threads, rows), kernel) = (
        block(element, along_rows),
        template(&SOURCE, "wl::MatVec", element).with_params::<Params>(),
    );
    kernel
        .with_flag("along_rows", along_rows)
        .with_int("threads", threads)
        .with_int("block_rows", rows)
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    a: ArrayParams,
    x: ArrayParams,
    y: ArrayParams,
    alpha: ScalarParams,
    beta: ScalarParams,
    members: usize,
}

impl Blas {
    /// # Safety
    /// See the [module](super).
    pub(crate) unsafe fn matvec(
        &self,
        alpha: Factor<'_>,
        a: Array<'_>,
        x: Array<'_>,
        beta: Factor<'_>,
        y: Array<'_>,
    ) -> Result<()> {
        let alpha = if a.columns() == 0 { Factor::ZERO } else { alpha };
        if y.is_empty() || (alpha.is(0.0) && beta.is(1.0)) {
            return Ok(());
        }
        let (element, accesses) = (y.element, accesses(&[&a, &x, &y], &[alpha, beta]));
        let [alpha_params, beta_params] = [alpha, beta].map(|factor| factor.params(element));
        let params = Params {
            a: a.params(),
            x: x.params(),
            y: y.params(),
            alpha: alpha_params,
            beta: beta_params,
            members: y.members,
        };
        if self.is_cpu() {
            // SAFETY: the caller's promise, and the operands are on the host.
            return self.on_host(&accesses, || unsafe {
                for_field!(element, on_cpu(&params, [alpha, beta]))
            });
        }
        let along_rows = a.form.is_along_rows();
        let (threads, rows) = block(element, along_rows);
        let geometry = Geometry::strided(y.members * y.rows().div_ceil(rows as usize), threads);
        // SAFETY: the caller's promise.
        unsafe {
            self.launch(
                FixedKernel(Fixed::MatVec { along_rows }, element),
                geometry,
                &params,
                &accesses,
            )
        }
    }
}

/// Rows of the result that one task computes. A task that walks columns wants long runs.
const ROWS_ALONG_ROWS: usize = 64;
const ROWS_ALONG_COLUMNS: usize = 2048;
/// Of a dense row, an accumulator takes at least this many terms in one addition.
pub(crate) const TERMS_AT_ONCE: usize = 4;

unsafe fn on_cpu<T: Field>(params: &Params, factors: [Factor<'_>; 2]) {
    let Params { a, x, y, members, .. } = params;
    // SAFETY: the factors are on the host.
    let [alpha, beta] = factors.map(|factor| T::from_c64(unsafe { factor.read(T::TYPE) }));
    let [rows, columns] = a.form.shape;
    let even_share =
        rows.div_ceil(rows.div_ceil(ROWS_ALONG_COLUMNS).next_multiple_of(threads::count()));
    let size =
        if a.form.is_along_rows() { ROWS_ALONG_ROWS } else { even_share.max(ROWS_ALONG_ROWS) };
    let (pieces, width) = (
        rows.div_ceil(size),
        columns.min(a.form.below.saturating_add(a.form.above).unsigned_abs() + 1),
    );
    share(members * pieces, (members * rows).saturating_mul(width), |task| {
        let (member, rows) = (task / pieces, piece(task % pieces, size, rows));
        let mut sums = vec![T::ZERO; rows.len()];
        // SAFETY: the member and its rows exist, and no other task writes them.
        unsafe {
            let line = |array: &ArrayParams| Line {
                first: array.origin.member::<T>(member),
                stride: array.form.strides[0],
            };
            if alpha != T::ZERO {
                let sums = Line { first: sums.as_mut_ptr().wrapping_sub(rows.start), stride: 1 };
                let product =
                    MatVec { a: a.origin.member(member), x: line(x), rows: rows.clone(), sums };
                // A · conj(x) is the conjugate of conj(A) · x.
                let is_conjugated =
                    (a.form.is_conjugated.get() != x.form.is_conjugated.get()).into();
                product.add_all(Structure { is_conjugated, ..a.form });
            }
            for (row, sum) in rows.zip(sums) {
                let (output, scaled) =
                    (line(y).at(row), alpha * conjugate_if(x.form.is_conjugated.get(), sum));
                *output = if beta == T::ZERO { scaled } else { scaled + beta * *output };
            }
        }
    });
}

/// Adds A · x to `sums`, on this thread.
///
/// # Safety
/// `a` has this form, with a row for each sum and a column for each element of `x`.
pub(crate) unsafe fn add_product<T: Field>(a: *mut T, form: Structure, x: Line<T>, sums: &mut [T]) {
    let (rows, sums) = (0..sums.len(), Line { first: sums.as_mut_ptr(), stride: 1 });
    // SAFETY: the caller's promise.
    unsafe { MatVec { a, x, rows, sums }.add_all(form) }
}

/// Some rows of A · x. The sums are indexed by row.
struct MatVec<T> {
    a: *mut T,
    x: Line<T>,
    rows: Range<usize>,
    sums: Line<T>,
}

impl<T: Field> MatVec<T> {
    unsafe fn add_all(&self, form: Structure) {
        // SAFETY: the caller's promise, and the mirror image lies within the square too.
        unsafe {
            if form.symmetry == Symmetry::None {
                return self.add_stored(form);
            }
            let (below, above) = if form.above == 0 { (form.below, -1) } else { (-1, form.above) };
            let strict = Structure { below, above, ..form };
            let is_conjugated =
                (form.is_conjugated.get() != (form.symmetry == Symmetry::Hermitian)).into();
            self.add_stored(strict);
            self.add_stored(Structure { is_conjugated, ..strict.transposed() });
            self.rows
                .clone()
                .for_each(|row| *self.sums.at(row) += form.get(self.a, row, row) * *self.x.at(row));
        }
    }

    /// Takes the columns a part at a time, so that no accumulator takes too many.
    unsafe fn add_stored(&self, form: Structure) {
        let reach =
            form.stored_columns(self.rows.start).start..form.stored_columns(self.rows.end - 1).end;
        let part = longest_chain(reach.len()) * if form.is_dense() { TERMS_AT_ONCE } else { 1 };
        for columns in blocks(reach.clone(), part) {
            // SAFETY: the caller's promise, and the part has a sum for each row.
            unsafe {
                if form.is_along_rows() {
                    self.add_along_rows(form, columns);
                } else if columns.start == reach.start {
                    self.add_along_columns(form, columns);
                } else {
                    let mut sums = vec![T::ZERO; self.rows.len()];
                    let first = sums.as_mut_ptr().wrapping_sub(self.rows.start);
                    Self { rows: self.rows.clone(), sums: Line { first, stride: 1 }, ..*self }
                        .add_along_columns(form, columns);
                    self.rows.clone().zip(sums).for_each(|(row, sum)| *self.sums.at(row) += sum);
                }
            }
        }
    }

    fn row(&self, form: &Structure, index: usize) -> Line<T> {
        Line { first: self.a.wrapping_offset(form.offset(index, 0)), stride: form.strides[1] }
    }

    unsafe fn add_along_rows(&self, form: Structure, columns: Range<usize>) {
        let (conjugates, mut rows) = (form.is_conjugated.get(), self.rows.clone());
        let part = |line: Line<T>| Line { first: line.at(columns.start), ..line };
        // SAFETY: only stored elements are read, and only this task's sums written.
        unsafe {
            while form.is_dense() && rows.len() >= 4 {
                let lines = [0, 1, 2, 3].map(|i| part(self.row(&form, rows.start + i)));
                let dots = four_dots(columns.len(), lines, conjugates, part(self.x));
                (rows.start..).zip(dots).for_each(|(row, dot)| *self.sums.at(row) += dot);
                rows.start += 4;
            }
            for row in rows {
                let stored = form.stored_columns(row);
                let start = stored.start.max(columns.start);
                let range = start..stored.end.min(columns.end).max(start);
                *self.sums.at(row) += dot(range, self.row(&form, row), conjugates, self.x);
            }
        }
    }

    unsafe fn add_along_columns(&self, form: Structure, mut reach: Range<usize>) {
        let (conjugates, columns) = (form.is_conjugated.get(), form.transposed());
        let line = |form: &Structure, index| self.row(form, index);
        // SAFETY: only stored elements are read, and only this task's sums written.
        unsafe {
            // Four columns at a time pass over the sums a quarter as often.
            while form.is_dense() && reach.len() >= 4 {
                let [a, b, c, d] = [0, 1, 2, 3].map(|i| line(&columns, reach.start + i));
                let factors = [0, 1, 2, 3].map(|i| *self.x.at(reach.start + i));
                vectorised(
                    [a, b, c, d, self.sums],
                    #[inline(always)]
                    |[a, b, c, d, sums]| {
                        for row in self.rows.clone() {
                            let term = |line: Line<T>, i: usize| {
                                conjugate_if(conjugates, *line.at(row)) * factors[i]
                            };
                            *sums.at(row) += (term(a, 0) + term(b, 1)) + (term(c, 2) + term(d, 3));
                        }
                    },
                );
                reach.start += 4;
            }
            for column in reach {
                let stored = columns.stored_columns(column);
                let rows = stored.start.max(self.rows.start)..stored.end.min(self.rows.end);
                axpy(rows, *self.x.at(column), line(&columns, column), conjugates, self.sums);
            }
        }
    }
}
