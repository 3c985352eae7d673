//! y = alpha · A · x + beta · y, for any storage and symmetry.

use std::ops::Range;

use wavelane_hal::{ElementType, Field, Geometry, threads};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::Fixed;
use wavelane_primitives::chain::longest_chain;
use wavelane_primitives::host::lines::{
    Line, TERMS_AT_ONCE, add_product, axpy, blocks, conjugate_if, dot, piece, share,
};
use wavelane_primitives::{Factor, ScalarParams};

use super::{accesses, for_field, template};
use crate::array::{Array, ArrayParams, Structure, Symmetry};
use crate::{Blas, Result};

static SOURCE: Source = embed!("matvec.hip");
pub(crate) static ALONG_ROWS: Fixed =
    Fixed { elements: ElementType::FIELDS, kernel: |element| kernel(element, true) };
pub(crate) static ALONG_COLUMNS: Fixed =
    Fixed { elements: ElementType::FIELDS, kernel: |element| kernel(element, false) };

/// A block's threads and rows. Along columns, its rows fill one 128-byte line.
fn block(element: ElementType, along_rows: bool) -> (u32, u32) {
    if along_rows { (256, 2) } else { (256, 128 / element.size() as u32) }
}

fn kernel(element: ElementType, along_rows: bool) -> Kernel {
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
        // SAFETY: the caller's promise.
        if let Some(outcome) = unsafe { self.real_matvec([alpha, beta], [&a, &x, &y]) } {
            return outcome;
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
                (if along_rows { &ALONG_ROWS } else { &ALONG_COLUMNS }, element),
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

    /// Adds a dense part, which is the rows of this task and these columns.
    unsafe fn add_dense(&self, form: Structure, columns: Range<usize>) {
        let (is_along_rows, [down, across]) = (form.is_along_rows(), form.strides);
        let [between, stride] = if is_along_rows { [down, across] } else { [across, down] };
        let first = self.a.wrapping_offset(form.offset(self.rows.start, columns.start));
        let (x, sums) = (
            Line { first: self.x.at(columns.start), ..self.x },
            Line { first: self.sums.at(self.rows.start), ..self.sums },
        );
        let (shape, conjugates) = ([self.rows.len(), columns.len()], form.is_conjugated.get());
        // SAFETY: the caller's promise.
        unsafe {
            add_product(
                (Line { first, stride }, between),
                is_along_rows,
                shape,
                conjugates,
                x,
                sums,
            )
        }
    }

    unsafe fn add_along_rows(&self, form: Structure, columns: Range<usize>) {
        // SAFETY: only stored elements are read, and only this task's sums written.
        unsafe {
            if form.is_dense() {
                return self.add_dense(form, columns);
            }
            for row in self.rows.clone() {
                let stored = form.stored_columns(row);
                let start = stored.start.max(columns.start);
                let range = start..stored.end.min(columns.end).max(start);
                *self.sums.at(row) +=
                    dot(range, self.row(&form, row), form.is_conjugated.get(), self.x);
            }
        }
    }

    unsafe fn add_along_columns(&self, form: Structure, reach: Range<usize>) {
        let (conjugates, columns) = (form.is_conjugated.get(), form.transposed());
        // SAFETY: only stored elements are read, and only this task's sums written.
        unsafe {
            if form.is_dense() {
                return self.add_dense(form, reach);
            }
            for column in reach {
                let stored = columns.stored_columns(column);
                let rows = stored.start.max(self.rows.start)..stored.end.min(self.rows.end);
                axpy(rows, *self.x.at(column), self.row(&columns, column), conjugates, self.sums);
            }
        }
    }
}
