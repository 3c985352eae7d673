//! General matrix products.

mod cpu;
mod epilogue;
mod hopper;
mod problem;
mod tiled;

pub use epilogue::{Activation, Epilogue, SummedInto};
pub(crate) use problem::{Problem, Product};

use std::time::Duration;

use wavelane_hal::{Element, View};
use wavelane_kcache::select::{Explanation, Solver, Timing};
use wavelane_kcache::verify::Specimen;

use crate::array::Array;
use crate::check::Size::{Columns, Rows};
use crate::scalar::Factor;
use crate::{Blas, Matrices, MatricesMut, Result, Scalar, reference};

pub(crate) static SOLVERS: &[&dyn Solver<Problem>] = &[&hopper::Hopper, &tiled::Tiled, &cpu::Cpu];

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
        let product = Product::new(
            Factor::of(alpha)?,
            a.into().array,
            b.into().array,
            Factor::of(beta)?,
            c.into().array,
        );
        self.check_product(&product)?;
        let product = epilogue.added_to(self, product)?;
        // SAFETY: the sizes have just been checked, and `SummedInto` pairs the types.
        unsafe { self.product(product) }
    }

    fn check_product(&self, Product { alpha, a, b, beta, c, .. }: &Product<'_>) -> Result<()> {
        let named @ [a, b, c] = [('a', a), ('b', b), ('c', c)];
        let sizes = [[Columns(a), Rows(b)], [Rows(a), Rows(c)], [Columns(b), Columns(c)]];
        self.begin("gemm", &[*alpha, *beta], &named)?.equal(&sizes).map(drop)
    }

    /// # Safety
    /// See the [engine](crate::engine). `a` and `b` are dense, unless they do not count.
    pub(crate) unsafe fn product(&self, product: Product<'_>) -> Result<()> {
        let (problem, call) = product.oriented();
        if call.c.is_empty() || (call.alpha.is(0.0) && call.beta.is(1.0) && call.is_plain()) {
            return Ok(());
        }
        let plan = self.products.select(&self.handle, &problem)?;
        if self.notes_workspace(plan.workspace()) {
            return Ok(());
        }
        // SAFETY: the problem describes the call, and the caller vouches for that.
        Ok(unsafe { plan.run(&self.handle, &call) }?)
    }

    /// Which solver multiplies matrices like these, and why.
    pub fn explain_gemm<'a, T: SummedInto<U>, U: Element>(
        &self,
        a: impl Into<Matrices<'a, T>>,
        b: impl Into<Matrices<'a, T>>,
        c: impl Into<Matrices<'a, U>>,
    ) -> Result<Explanation> {
        let problem = self.problem_like([a.into().array, b.into().array, c.into().array])?;
        Ok(problem.map(|problem| self.products.explain(&self.handle, &problem)).unwrap_or_default())
    }

    /// Times the solvers on scratch matrices like these batches, and records the fastest for later
    /// calls. See [`View::batched`].
    pub fn tune_gemm<T: SummedInto<U>, U: Element>(
        &self,
        a: View<'_, T, 3>,
        b: View<'_, T, 3>,
        c: View<'_, U, 3>,
        budget: Duration,
    ) -> Result<Vec<Timing>> {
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
        Ok(self.products.tune(&self.handle, &problem, budget, c, expected, |plan, c| {
            let c = MatricesMut::from(c).array;
            let (_, call) =
                Product::new(Factor::ONE, array(a.view()?), array(b.view()?), Factor::ZERO, c)
                    .oriented();
            // SAFETY: the specimens have the layouts of the views that the plan was made for.
            unsafe { plan.run(&self.handle, &call) }
        })?)
    }

    /// `None` if there is nothing to compute.
    fn problem_like(&self, [a, b, c]: [Array<'_>; 3]) -> Result<Option<Problem>> {
        let product = Product::new(Factor::ONE, a, b, Factor::ZERO, c);
        self.check_product(&product)?;
        Ok((!c.is_empty()).then(|| product.oriented().0))
    }
}

fn array<T: Element>(view: View<'_, T, 3>) -> Array<'_> {
    Matrices::from(view).array
}
