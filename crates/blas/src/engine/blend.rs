//! output = Σ scale · factor ∘ factor, plus the old output if it is kept, on the stored elements.

use wavelane_hal::{ElementType, Field, Geometry};
use wavelane_kcache::{Source, apply, embed, mirrored};
use wavelane_primitives::Fixed;
use wavelane_primitives::Flag;
use wavelane_primitives::host::lines::{Line, axpy, piece, share};
use wavelane_primitives::{Factor, ScalarParams};

use super::{accesses, for_field, template};
use crate::array::{Array, ArrayParams, Symmetry};
use crate::{Blas, Result};

static SOURCE: Source = embed!("blend.hip");
pub(crate) static BLEND: Fixed = Fixed {
    elements: ElementType::FIELDS,
    kernel: |element| {
        template(&SOURCE, "wl::Blend", element)
            .with_params::<Params>()
            .with_int("own_rows", ROWS_PER_THREAD as u32)
    },
};
const THREADS: u32 = 256;
const ROWS_PER_THREAD: usize = 4;
/// The CPU works in squares of this side, which keeps a transposed input in its cache.
const SQUARE: usize = 64;

/// A scale, and one or two matrices to multiply element by element. A scale of zero reads neither.
#[derive(Clone, Copy)]
pub(crate) struct Term<'a>(pub Factor<'a>, pub Array<'a>, pub Option<Array<'a>>);

#[derive(Clone, Copy)]
pub(crate) enum Old<'a> {
    Replaced,
    /// With the routine's alpha and beta. Where they are zero and one, not even a Hermitian
    /// diagonal changes.
    Kept([Factor<'a>; 2]),
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct TermParams {
    scale: ScalarParams,
    factors: [ArrayParams; 2],
    factor_count: usize,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    output: ArrayParams,
    terms: [TermParams; 2],
    members: usize,
    width: usize,
    #[hip("alpha beta")]
    factors: [ScalarParams; 2],
    keeps_output: Flag,
}

impl Blas {
    /// Takes up to two terms.
    ///
    /// # Safety
    /// See the [module](super).
    pub(crate) unsafe fn blend(
        &self,
        terms: &[Term<'_>],
        old: Old<'_>,
        output: Array<'_>,
    ) -> Result<()> {
        if output.is_empty() {
            return Ok(());
        }
        let terms =
            [0, 1].map(|i| terms.get(i).copied().unwrap_or(Term(Factor::ZERO, output, None)));
        let oriented = |array: Array<'_>| {
            if output.form.is_along_rows() { array.params() } else { array.transposed().params() }
        };
        let form = oriented(output).form;
        let factors = if let Old::Kept(factors) = old { factors } else { [Factor::ONE; 2] };
        let params = Params {
            output: oriented(output),
            terms: terms.map(|Term(scale, first, second)| TermParams {
                scale: scale.params(output.element),
                factors: [first, second.unwrap_or(first)].map(oriented),
                factor_count: 1 + usize::from(second.is_some()),
            }),
            members: output.members,
            width: form.shape[1].min(form.below.saturating_add(form.above).unsigned_abs() + 1),
            factors: factors.map(|factor| factor.params(output.element)),
            keeps_output: matches!(old, Old::Kept(_)).into(),
        };
        let (scales, element) = (terms.map(|term| term.0), output.element);
        let mut accesses = accesses(&[&output], [scales, factors].as_flattened());
        terms
            .iter()
            .flat_map(|term| [Some(term.1), term.2])
            .flatten()
            .for_each(|array| array.declare(&mut accesses));
        if self.is_cpu() {
            // SAFETY: the caller's promise, and the operands are on the host.
            return self.on_host(&accesses, || unsafe {
                for_field!(element, on_cpu(&params, scales, factors))
            });
        }
        let threads = output.members * form.shape[0].div_ceil(ROWS_PER_THREAD) * params.width;
        let geometry =
            Geometry::strided(threads.div_ceil(THREADS as usize), THREADS).starting_early();
        // SAFETY: the caller's promise.
        unsafe { self.launch((&BLEND, element), geometry, &params, &accesses) }
    }
}

unsafe fn on_cpu<T: Field>(params: &Params, scales: [Factor<'_>; 2], factors: [Factor<'_>; 2]) {
    let (form, members) = (params.output.form, params.members);
    // SAFETY: the factors are on the host.
    let read = |factor: Factor<'_>| T::from_c64(unsafe { factor.read(T::TYPE) });
    if factors.map(read) == [T::ZERO, T::ONE] {
        return;
    }
    let scales = scales.map(read);
    let bands = form.shape[0].div_ceil(SQUARE);
    share(members * bands, members * form.shape[0] * params.width, |task| {
        let (member, rows) = (task / bands, piece(task % bands, SQUARE, form.shape[0]));
        let reach = form.stored_columns(rows.start).start..form.stored_columns(rows.end - 1).end;
        for left in reach.step_by(SQUARE) {
            for row in rows.clone() {
                let stored = form.stored_columns(row);
                let columns = stored.start.max(left)..stored.end.min(left + SQUARE);
                // SAFETY: these elements are stored, and no other task writes this row.
                unsafe { blend_run(params, scales, member, row, columns) };
            }
        }
    });
}

unsafe fn blend_run<T: Field>(
    params: &Params,
    scales: [T; 2],
    member: usize,
    row: usize,
    columns: std::ops::Range<usize>,
) {
    // SAFETY: the caller's promise. A row of the output or of a dense factor has a plain stride.
    unsafe {
        let line = |array: &ArrayParams| Line {
            first: array.origin.member::<T>(member).wrapping_offset(array.form.offset(row, 0)),
            stride: array.form.strides[1],
        };
        // An output that is replaced may also be a factor, so its sums start apart from it.
        let (mut apart, keeps_output) = ([T::ZERO; SQUARE], params.keeps_output.get());
        let fresh = Line { first: apart.as_mut_ptr().wrapping_sub(columns.start), stride: 1 };
        let stored = line(&params.output);
        let output = if keeps_output { stored } else { fresh };
        for (term, scale) in params.terms.iter().zip(scales).filter(|&(_, scale)| scale != T::ZERO)
        {
            let factors = &term.factors[..term.factor_count];
            let value = |factor: &ArrayParams, column| {
                factor.form.get(factor.origin.member::<T>(member), row, column)
            };
            match factors {
                // A rank-1 update: one factor is the same all along the row.
                [fixed, varying] | [varying, fixed]
                    if fixed.form.strides[1] == 0 && varying.form.is_dense() =>
                {
                    axpy(
                        columns.clone(),
                        scale * value(fixed, 0),
                        line(varying),
                        varying.form.is_conjugated.get(),
                        output,
                    );
                }
                [only] if scale == T::ONE => {
                    columns.clone().for_each(|column| *output.at(column) += value(only, column))
                }
                _ => columns.clone().for_each(|column| {
                    *output.at(column) += factors
                        .iter()
                        .fold(scale, |product, factor| product * value(factor, column));
                }),
            }
        }
        if params.output.form.symmetry == Symmetry::Hermitian && columns.contains(&row) {
            *output.at(row) = T::from_f64((*output.at(row)).to_c64().re);
        }
        if !keeps_output {
            columns.for_each(|column| *stored.at(column) = *fresh.at(column));
        }
    }
}
