//! B = alpha · A · B or B = alpha · A⁻¹ · B in place, for a triangular A in any storage.
//!
//! The triangle is halved until it is small. What lies between the halves is a general product.

use wavelane_hal::{ElementType, Field, Geometry, c64};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::Fixed;
use wavelane_primitives::Flag;
use wavelane_primitives::host::lines::{piece, share};
use wavelane_primitives::{Factor, ScalarParams};

use super::{accesses, for_field, template};
use crate::array::{Array, ArrayParams};
use crate::gemm::GemmCall;
use crate::host::Action;
use crate::{Blas, Result, Triangle};

static SOURCE: Source = embed!("triangle.hip");
pub(crate) static TRIANGLE: Fixed = Fixed { elements: ElementType::FIELDS, kernel };
const THREADS: u32 = 256;
const LANES_PER_COLUMN: u32 = 8;
const COLUMNS_PER_BLOCK: usize = (THREADS / LANES_PER_COLUMN) as usize;
const CPU_SIDE: usize = 32;
/// Columns that the CPU works on side by side, as one vector.
const CPU_COLUMNS: usize = 16;

/// The largest triangle that fits in shared memory.
fn gpu_side(element: ElementType) -> u32 {
    if element.size() > 8 { 32 } else { 64 }
}

fn kernel(element: ElementType) -> Kernel {
    template(&SOURCE, "wl::Triangle", element)
        .with_params::<Params>()
        .with_int("side", gpu_side(element))
        .with_int("lanes", LANES_PER_COLUMN)
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    a: ArrayParams,
    b: ArrayParams,
    alpha: ScalarParams,
    members: usize,
    is_upper: Flag,
    solves: Flag,
}

impl Blas {
    /// `a` stores only `triangle`, and has full storage unless `b` has one column.
    ///
    /// # Safety
    /// See the [module](super).
    pub(crate) unsafe fn triangular(
        &self,
        action: Action,
        triangle: Triangle,
        alpha: Factor<'_>,
        a: Array<'_>,
        b: Array<'_>,
    ) -> Result<()> {
        let (side, leaf) =
            (a.rows(), if self.is_cpu() { CPU_SIDE } else { gpu_side(a.element) as usize });
        if b.is_empty() {
            return Ok(());
        } else if alpha.is(0.0) {
            // SAFETY: the caller's promise.
            return unsafe { self.blend(&[], super::blend::Old::Replaced, b) };
        }
        // SAFETY: the caller's promise.
        if let Some(outcome) = unsafe { self.real_triangular((action, triangle), alpha, [&a, &b]) }
        {
            return outcome;
        } else if side <= leaf {
            // SAFETY: the caller's promise.
            return unsafe { self.small_triangle(action, triangle, alpha, a, b) };
        }

        // The leading part is the one that the other depends on.
        let middle = (side / 2).next_multiple_of(leaf).min(side - 1);
        let (leading, trailing) = if triangle == Triangle::Lower {
            (0..middle, middle..side)
        } else {
            (middle..side, 0..middle)
        };
        let rows = |range| b.block(range, 0..b.columns());
        let (between, from, into) = (
            a.block(trailing.clone(), leading.clone()),
            rows(leading.clone()),
            rows(trailing.clone()),
        );
        // SAFETY: these are matching parts of the caller's operands, and `from` is not `into`.
        unsafe {
            let part = |alpha, range: std::ops::Range<usize>| {
                self.triangular(
                    action,
                    triangle,
                    alpha,
                    a.block(range.clone(), range.clone()),
                    rows(range),
                )
            };
            let update = |alpha, beta| match b.columns() {
                1 => self.matvec(alpha, between, from, beta, into),
                _ => self.product(&GemmCall::new(alpha, between, from, beta, into)),
            };
            if action == Action::Solve {
                part(alpha, leading)?;
                update(Factor::known(-c64::ONE), alpha)?;
                part(Factor::ONE, trailing)
            } else {
                part(alpha, trailing)?;
                update(alpha, Factor::ONE)?;
                part(alpha, leading)
            }
        }
    }

    unsafe fn small_triangle(
        &self,
        action: Action,
        triangle: Triangle,
        alpha: Factor<'_>,
        a: Array<'_>,
        b: Array<'_>,
    ) -> Result<()> {
        let (element, accesses) = (b.element, accesses(&[&a, &b], &[alpha]));
        let params = Params {
            a: a.params(),
            b: b.params(),
            alpha: alpha.params(element),
            members: b.members,
            is_upper: (triangle == Triangle::Upper).into(),
            solves: (action == Action::Solve).into(),
        };
        if self.is_cpu() {
            // SAFETY: the caller's promise, and the operands are on the host.
            return self
                .on_host(&accesses, || unsafe { for_field!(element, on_cpu(&params, alpha)) });
        }
        let geometry =
            Geometry::strided(b.members * b.columns().div_ceil(COLUMNS_PER_BLOCK), THREADS)
                .starting_early();
        // SAFETY: the caller's promise.
        unsafe { self.launch((&TRIANGLE, element), geometry, &params, &accesses) }
    }
}

unsafe fn on_cpu<T: Field>(params: &Params, alpha: Factor<'_>) {
    const COLUMNS_PER_TASK: usize = 8 * CPU_COLUMNS;
    let Params { a, b, members, is_upper, .. } = params;
    let [side, columns] = b.form.shape;
    // SAFETY: the factor is on the host.
    let alpha = T::from_c64(unsafe { alpha.read(T::TYPE) });
    let real_row = |row: usize| if is_upper.get() { side - 1 - row } else { row };
    let pieces = columns.div_ceil(COLUMNS_PER_TASK);
    share(members * pieces, members * columns * side * side / 2, |task| {
        let (member, columns) = (task / pieces, piece(task % pieces, COLUMNS_PER_TASK, columns));
        // SAFETY: the indices are within the shapes, and no other task writes these columns.
        unsafe {
            let (a_member, b_member) = (a.origin.member::<T>(member), b.origin.member::<T>(member));
            let entries = (0..side).flat_map(|row| (0..=row).map(move |column| (row, column)));
            let lower: Vec<T> = entries
                .map(|(row, column)| a.form.get(a_member, real_row(row), real_row(column)))
                .collect();
            let element = |row, column| {
                b_member.wrapping_offset(
                    real_row(row) as isize * b.form.strides[0]
                        + column as isize * b.form.strides[1],
                )
            };
            let solves = params.solves.get();
            if columns.len() == 1 {
                return sweep::<T, 1>(&lower, side, solves, alpha, 1, |row, _| {
                    element(row, columns.start)
                });
            }
            for left in columns.clone().step_by(CPU_COLUMNS) {
                sweep::<T, CPU_COLUMNS>(
                    &lower,
                    side,
                    solves,
                    alpha,
                    CPU_COLUMNS.min(columns.end - left),
                    |row, column| element(row, left + column),
                );
            }
        }
    });
}

/// Works on `columns` of `WIDTH` columns at once. `lower` is packed row by row.
///
/// # Safety
/// `element` gives addresses that this thread may read and write.
unsafe fn sweep<T: Field, const WIDTH: usize>(
    lower: &[T],
    side: usize,
    solves: bool,
    alpha: T,
    columns: usize,
    element: impl Fn(usize, usize) -> *mut T,
) {
    let mut rows = [[T::ZERO; WIDTH]; CPU_SIDE];
    if alpha != T::ZERO {
        for (row, values) in rows[..side].iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            (0..columns).for_each(|column| values[column] = unsafe { *element(row, column) });
        }
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || {
                for step in 0..side {
                    let row = if solves { step } else { side - 1 - step };
                    let (factors, mut sum) =
                        (&lower[row * (row + 1) / 2..][..=row], [T::ZERO; WIDTH]);
                    for (&factor, earlier) in factors.iter().zip(&rows[..row]) {
                        (0..WIDTH).for_each(
                            #[inline(always)]
                            |i| sum[i] += factor * earlier[i],
                        );
                    }
                    for (value, sum) in rows[row].iter_mut().zip(sum) {
                        *value = if solves {
                            (alpha * *value - sum).divide(factors[row])
                        } else {
                            alpha * (factors[row] * *value + sum)
                        };
                    }
                }
            },
        );
    }
    for (row, values) in rows[..side].iter().enumerate() {
        // SAFETY: the caller's promise.
        (0..columns).for_each(|column| unsafe { *element(row, column) = values[column] });
    }
}
