//! General matrix products.

use wavelane_hal::{Access, Element};
use wavelane_primitives::gemm::Problem;
use wavelane_primitives::plan::{Accesses, Call, SCRATCH_ALIGNMENT};
use wavelane_primitives::{Ending, Factor};

use crate::array::Array;
use crate::check::Size::{Columns, Rows};
use crate::engine::blend::{Old, Term};
use crate::routine::{Invocation, Routine};
use crate::scalar::factor;
use crate::{
    Activation, Blas, Epilogue, Matrices, MatricesMut, Result, Scalar, Side, SummedInto, Triangle,
};

/// `c = activation(alpha · a · b + beta · c + bias)`, in one triangle of `c` if there is a `part`.
#[derive(Clone, Copy)]
pub(crate) struct GemmCall<'a> {
    pub alpha: Factor<'a>,
    pub a: Array<'a>,
    pub b: Array<'a>,
    pub beta: Factor<'a>,
    pub c: Array<'a>,
    pub part: Option<Triangle>,
    /// With its strides along the rows and the columns of `c`.
    pub bias: Option<(Access<'a>, [isize; 2])>,
    /// Of the rows and the columns of a product of fp8, with their strides.
    pub scales: [Option<(Access<'a>, isize)>; 2],
    pub activation: Activation,
}

impl<'a> GemmCall<'a> {
    #[inline]
    pub fn new(
        alpha: Factor<'a>,
        a: Array<'a>,
        b: Array<'a>,
        beta: Factor<'a>,
        c: Array<'a>,
    ) -> Self {
        let (scales, activation) = ([None; 2], Activation::Identity);
        Self { alpha, a, b, beta, c, part: None, bias: None, scales, activation }
    }

    pub fn with_input(self, side: Side, input: Array<'a>) -> Self {
        if side == Side::Left { Self { a: input, ..self } } else { Self { b: input, ..self } }
    }

    /// `None` if there is nothing to compute.
    pub fn problem(&self) -> Option<Problem> {
        (!self.c.is_empty()).then(|| self.lowered().0)
    }

    /// What a plan is chosen by, and what it then runs on. A column-major output becomes Cᵀ = Bᵀ Aᵀ.
    #[inline(always)]
    pub fn lowered(&self) -> (Problem, Call<'a>) {
        let Self { alpha, a, b, beta, c, mut part, bias, mut scales, activation } = *self;
        let (mut arrays, mut bias_strides) =
            ([a, b.transposed(), c], bias.map_or([0; 2], |it| it.1));
        if !c.form.is_along_rows() {
            (arrays, part) = ([b.transposed(), a, c.transposed()], part.map(Triangle::t));
            bias_strides.reverse();
            scales.reverse();
        }
        let depth = if alpha.is(0.0) { 0 } else { a.columns() };
        let factors = [if depth == 0 { Factor::ZERO } else { alpha }, beta];
        let epilogue = wavelane_primitives::Epilogue {
            scales,
            bias: bias.map(|it| it.0),
            activation,
            ..wavelane_primitives::Epilogue::blending(factors)
        };

        let [mut rows, mut columns, output] =
            [0, 1, 2].map(|operand| arrays[operand].tensor(operand as u8, c.members));
        (rows.shape[2], columns.shape[2]) = (depth, depth);
        let are_conjugated = [0, 1].map(|input| arrays[input].form.is_conjugated.get());
        let ending = if epilogue.is_fused() { Ending::Fused } else { Ending::Callers };
        let bias_strides = [0, bias_strides[0], bias_strides[1]];
        let mut accesses = Accesses::new();
        arrays.iter().for_each(|array| array.declare(&mut accesses));
        epilogue.declare(&mut accesses);
        (
            Problem { inputs: [rows, columns], are_conjugated, output, part, bias_strides, ending },
            Call {
                operands: arrays.each_ref().map(|array| array.origin_params().data),
                epilogue,
                accesses,
            },
        )
    }
}

impl Blas {
    /// `c = alpha · a · b + beta · c`, for one product or a [batch](crate::Batch).
    ///
    /// With `beta` zero, `c` is never read. With `alpha` zero, `a` and `b` do not count.
    pub fn gemm<'a, T: SummedInto<T>>(
        &self,
        alpha: impl Into<Scalar<'a, T::Compute>>,
        a: impl Into<Matrices<'a, T>>,
        b: impl Into<Matrices<'a, T>>,
        beta: impl Into<Scalar<'a, T::Compute>>,
        c: impl Into<MatricesMut<'a, T>>,
    ) -> Result<()> {
        self.gemm_ex::<T, T>(alpha, a, b, beta, c, Epilogue::new())
    }

    /// [`gemm`](Self::gemm) with an output that may be wider than the inputs, and with a bias and
    /// an activation applied before it is rounded.
    pub fn gemm_ex<'a, T: SummedInto<U>, U: Element>(
        &self,
        alpha: impl Into<Scalar<'a, T::Compute>>,
        a: impl Into<Matrices<'a, T>>,
        b: impl Into<Matrices<'a, T>>,
        beta: impl Into<Scalar<'a, T::Compute>>,
        c: impl Into<MatricesMut<'a, U>>,
        epilogue: Epilogue<'a, U>,
    ) -> Result<()> {
        let factors = [factor(alpha)?, factor(beta)?];
        let operands = [a.into().array, b.into().array, c.into().array];
        let call = Routine::Gemm.of(&factors, &operands);
        self.watched(&call, || {
            self.general_product(&call, |product| epilogue.add_to(self, product))
        })
    }

    /// The operands' types are a pair that [`SummedInto`] allows.
    pub(crate) fn general_product<'a>(
        &self,
        call: &Invocation<'a>,
        complete: impl FnOnce(&mut GemmCall<'a>) -> Result<()>,
    ) -> Result<()> {
        let mut product = self.checked_product(call)?;
        complete(&mut product)?;
        // SAFETY: the sizes have just been checked.
        unsafe { self.product(&product) }
    }

    // Inlined, since a small product would spend a third of its call on copying the result.
    #[inline(always)]
    pub(crate) fn checked_product<'a>(&self, call: &Invocation<'a>) -> Result<GemmCall<'a>> {
        let ([alpha, beta], [a, b, c]) = (call.alpha_beta(), call.arrays());
        let named @ [named_a, named_b, named_c] = [('a', &a), ('b', &b), ('c', &c)];
        self.begin(call, &named)?.equal(&[
            [Columns(named_a), Rows(named_b)],
            [Rows(named_a), Rows(named_c)],
            [Columns(named_b), Columns(named_c)],
        ])?;
        Ok(GemmCall::new(alpha, a, b, beta, c))
    }

    /// # Safety
    /// See the [engine](crate::engine). `a` and `b` are dense, unless they do not count.
    pub(crate) unsafe fn product(&self, product: &GemmCall<'_>) -> Result<()> {
        let is_plain = product.bias.is_none() && product.activation == Activation::Identity;
        let adds_nothing = product.alpha.is(0.0) || product.a.columns() == 0;
        if product.c.is_empty() || (adds_nothing && product.beta.is(1.0) && is_plain) {
            return Ok(());
        }
        let (problem, call) = product.lowered();
        Ok(self.products.run(&self.context, &problem, |plan| {
            // SAFETY: the problem describes the call, and the caller vouches for that.
            unsafe { plan.run(&self.context, &call) }
        })?)
    }

    /// The product, with its input on `side` first expanded in the workspace.
    ///
    /// # Safety
    /// As for [`product`](Self::product), but that input is square and need not be dense. The
    /// output is not empty.
    pub(crate) unsafe fn expanded_product(&self, side: Side, product: GemmCall<'_>) -> Result<()> {
        let stored = if side == Side::Left { product.a } else { product.b };
        let bytes =
            (stored.members * stored.rows() * stored.rows()).saturating_mul(stored.element.size());
        let reserved = bytes.checked_next_multiple_of(SCRATCH_ALIGNMENT).unwrap_or(usize::MAX);
        let (problem, _) =
            product.with_input(side, packed_like(&stored, Array::aligned_nowhere())).lowered();
        let plan = self.products.select(&self.context.reserving_workspace(reserved), &problem)?;
        let start = if plan.workspace() == 0 { bytes } else { reserved };
        self.with_scratch(start.saturating_add(plan.workspace()), |scratch| {
            let (own, plans) = scratch.split_at(start)?;
            let full = packed_like(&stored, own.access());
            let (_, call) = product.with_input(side, full).lowered();
            let plans = (plan.workspace() > 0).then(|| plans.access());
            // SAFETY: the caller's promise. The scratch has room for every member, and for the plan.
            unsafe {
                self.blend(&[Term(Factor::ONE, stored, None)], Old::Replaced, full)?;
                Ok(plan.run_in(&self.context, &call, plans)?)
            }
        })
    }
}

fn packed_like<'a>(array: &Array<'_>, first: Access<'a>) -> Array<'a> {
    Array::packed(array.element, first, array.members, array.form.shape)
}
