//! General matrix products.

mod cpu;
mod deep;
mod epilogue;
mod hopper;
mod merge;
pub(crate) mod pieces;
mod problem;
mod skinny;
mod tiled;
mod tiny;
mod vector;
mod wave;

pub use epilogue::{Epilogue, SummedInto};
pub(crate) use problem::{Problem, Product};

use std::time::Duration;

use wavelane_hal::{Access, Element, ElementType, Slice, View};
use wavelane_kcache::select::{Explanation, Solution, Solver};
use wavelane_kcache::verify::Specimen;

use crate::array::Array;
use crate::check::Size::{Columns, Rows};
use crate::engine::blend::{Old, Term};
use crate::routine::{Invocation, Routine};
use crate::scalar::Factor;
use crate::{Blas, Matrices, MatricesMut, Result, Scalar, Side, reference};
use pieces::Pieces;
use problem::Plan;

/// A plan's scratch memory starts on a cache line, if the workspace does.
const SCRATCH_ALIGNMENT: usize = 128;

pub(crate) static SOLVERS: &[&dyn Solver<Problem>] = &[
    &hopper::Hopper::Narrow,
    &hopper::Hopper::Split,
    &hopper::Hopper::Double,
    &tiled::Tiled::MatrixCores,
    &tiled::Tiled::Portable,
    &deep::Deep,
    &tiny::Tiny,
    &vector::Vector,
    &wave::Wave,
    &skinny::Skinny,
    &cpu::Cpu,
];

/// The types that products take as inputs.
const ELEMENTS: [ElementType; 7] = {
    use ElementType::*;
    [F16, Bf16, F32, F64, C32, C64, I8]
};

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
        let factors = [Factor::of(alpha)?, Factor::of(beta)?];
        let operands = [a.into().array, b.into().array, c.into().array];
        let call = Routine::Gemm.of(&factors, &operands);
        self.watched(&call, || {
            self.general_product(&call, |product| epilogue.added_to(self, product))
        })
    }

    /// The operands' types are a pair that [`SummedInto`] allows.
    pub(crate) fn general_product<'a>(
        &self,
        call: &Invocation<'a>,
        complete: impl FnOnce(Product<'a>) -> Result<Product<'a>>,
    ) -> Result<()> {
        let product = complete(self.checked_product(call)?)?;
        // SAFETY: the sizes have just been checked.
        unsafe { self.product(product) }
    }

    fn checked_product<'a>(&self, call: &Invocation<'a>) -> Result<Product<'a>> {
        let ([alpha, beta], [a, b, c]) = (call.alpha_beta(), call.arrays());
        let named @ [named_a, named_b, named_c] = [('a', &a), ('b', &b), ('c', &c)];
        self.begin(call, &named)?.equal(&[
            [Columns(named_a), Rows(named_b)],
            [Rows(named_a), Rows(named_c)],
            [Columns(named_b), Columns(named_c)],
        ])?;
        Ok(Product::new(alpha, a, b, beta, c))
    }

    /// # Safety
    /// See the [engine](crate::engine). `a` and `b` are dense, unless they do not count.
    pub(crate) unsafe fn product(&self, product: Product<'_>) -> Result<()> {
        let (problem, call) = product.oriented();
        if call.c.is_empty() || (call.alpha.is(0.0) && call.beta.is(1.0) && call.is_plain()) {
            return Ok(());
        }
        let pieces = Pieces::new(self, &self.context, &problem, &call)?;
        Ok(self.context.with_scratch(pieces.workspace(), |scratch| match self.computes() {
            // SAFETY: the problem describes the call, and the caller vouches for that.
            true => unsafe { pieces.run(self, &call, scratch.map(|bytes| bytes.access())) },
            false => Ok(()),
        })?)
    }

    /// The product, with its input on `side` first expanded in the workspace.
    ///
    /// # Safety
    /// As for [`product`](Self::product), but that input is square and need not be dense. The
    /// output is not empty.
    pub(crate) unsafe fn expanded_product(&self, side: Side, product: Product<'_>) -> Result<()> {
        let stored = if side == Side::Left { product.a } else { product.b };
        let bytes =
            (stored.members * stored.rows() * stored.rows()).saturating_mul(stored.element.size());
        let reserved = bytes.checked_next_multiple_of(SCRATCH_ALIGNMENT).unwrap_or(usize::MAX);
        // Of an address, a plan depends only on the alignment.
        let aligned = Slice::<u128>::from(&[][..]).access();
        let (problem, call) = product.with_input(side, packed_like(&stored, aligned)).oriented();
        let plan = Pieces::new(self, &self.context.reserving_workspace(reserved), &problem, &call)?;
        let start = if plan.workspace() == 0 { bytes } else { reserved };
        self.with_scratch(start.saturating_add(plan.workspace()), |scratch| {
            let (own, plans) = scratch.split_at(start)?;
            let full = packed_like(&stored, own.access());
            let (_, call) = product.with_input(side, full).oriented();
            let plans = (plan.workspace() > 0).then(|| plans.access());
            // SAFETY: the caller's promise. The scratch has room for every member, and for the plan.
            unsafe {
                self.blend(&[Term(Factor::ONE, stored, None)], Old::Replaced, full)?;
                if self.computes() { Ok(plan.run(self, &call, plans)?) } else { Ok(()) }
            }
        })
    }

    /// # Safety
    /// As for [`Plan::run`].
    unsafe fn run_plan(&self, plan: &dyn Plan, call: &Product<'_>) -> wavelane_kcache::Result<()> {
        let mut lease = self.workspace().lease(self.stream(), plan.workspace())?;
        // SAFETY: the caller's promise, and the lease has what the plan needs.
        unsafe { plan.run(self.stream(), call, lease.bytes().map(|bytes| bytes.access())) }
    }

    /// Which solver multiplies matrices like these, and why.
    pub fn explain_gemm<'a, T: SummedInto<U>, U: Element>(
        &self,
        a: impl Into<Matrices<'a, T>>,
        b: impl Into<Matrices<'a, T>>,
        c: impl Into<Matrices<'a, U>>,
    ) -> Result<Explanation> {
        self.explain_product([a.into().array, b.into().array, c.into().array])
    }

    /// The solvers that may multiply matrices like these, in the order that a call tries them.
    /// Compiles and times nothing.
    pub fn gemm_solutions<'a, T: SummedInto<U>, U: Element>(
        &self,
        a: impl Into<Matrices<'a, T>>,
        b: impl Into<Matrices<'a, T>>,
        c: impl Into<Matrices<'a, U>>,
    ) -> Result<Vec<Solution>> {
        match self.problem_like([a.into().array, b.into().array, c.into().array])? {
            Some(problem) => Ok(self.products.solutions(&self.context, &problem)?),
            None => Ok(Vec::new()),
        }
    }

    pub(crate) fn explain_product(&self, operands: [Array<'_>; 3]) -> Result<Explanation> {
        let problem = self.problem_like(operands)?;
        Ok(problem
            .map(|problem| self.products.explain(&self.context, &problem))
            .unwrap_or_default())
    }

    /// Times the solvers on scratch matrices like these batches, and records the fastest for later
    /// calls. See [`View::batched`].
    pub fn tune_gemm<T: SummedInto<U>, U: Element>(
        &self,
        a: View<'_, T, 3>,
        b: View<'_, T, 3>,
        c: View<'_, U, 3>,
        budget: Duration,
    ) -> Result<Vec<Solution>> {
        let Some(problem) = self.problem_like([array(a), array(b), array(c)])? else {
            return Ok(Vec::new());
        };
        let stream = self.stream();
        let (a, b, c) = (
            Specimen::like(stream, a, 1)?,
            Specimen::like(stream, b, 2)?,
            Specimen::like(stream, c, 3)?,
        );
        let (host_a, host_b) = (a.initial()?, b.initial()?);
        let expected = |index| reference::gemm(host_a, host_b, index);
        Ok(self.products.tune(&self.context, &problem, budget, c, expected, |plan, c| {
            let c = MatricesMut::from(c).array;
            let (_, call) =
                Product::new(Factor::ONE, array(a.view()?), array(b.view()?), Factor::ZERO, c)
                    .oriented();
            // SAFETY: the specimens have the layouts of the views that the plan was made for.
            unsafe { self.run_plan(plan, &call) }
        })?)
    }

    /// `None` if there is nothing to compute.
    fn problem_like(&self, operands: [Array<'_>; 3]) -> Result<Option<Problem>> {
        let product = self.checked_product(&Routine::Gemm.of(&[], &operands))?;
        Ok((!product.c.is_empty()).then(|| product.oriented().0))
    }
}

fn packed_like<'a>(array: &Array<'_>, first: Access<'a>) -> Array<'a> {
    Array::packed(array.element, first, array.members, array.form.shape)
}

fn array<T: Element>(view: View<'_, T, 3>) -> Array<'_> {
    Matrices::from(view).array
}
