//! General matrix products.

mod cpu;
mod hopper;
mod problem;
mod tiled;

pub(crate) use problem::Problem;

use std::time::Duration;

use wavelane_hal::{Float, Matrix, MatrixMut, Real, View, ViewMut};
use wavelane_kcache::select::{Explanation, Solver, Timing};
use wavelane_kcache::verify::Specimen;

use crate::{Blas, Result, reference};
use problem::Call;

pub(crate) static SOLVERS: &[&dyn Solver<Problem>] = &[&hopper::Hopper, &tiled::Tiled, &cpu::Cpu];

impl Blas {
    /// `c = alpha · a · b + beta · c`.
    ///
    /// With `beta` zero, `c` is never read. With `alpha` zero, neither are `a` and `b`.
    pub fn gemm<T: Float>(
        &self,
        alpha: T::Compute,
        a: Matrix<'_, T>,
        b: Matrix<'_, T>,
        beta: T::Compute,
        c: MatrixMut<'_, T>,
    ) -> Result<()> {
        self.gemm_batched(alpha, a.batched(), b.batched(), beta, c.batched())
    }

    /// [`gemm`](Self::gemm) for each index of the views' first axis, in one launch. An input with
    /// a stride of zero there is shared by the whole batch.
    pub fn gemm_batched<T: Float>(
        &self,
        alpha: T::Compute,
        a: View<'_, T, 3>,
        b: View<'_, T, 3>,
        beta: T::Compute,
        c: ViewMut<'_, T, 3>,
    ) -> Result<()> {
        let (mut problem, [a, b, output]) = Problem::of(&a, &b, &c)?;
        self.stream().check_operands(&[a, b, output])?;
        let mut call = Call { alpha: alpha.to_f64(), a, b, beta: beta.to_f64(), c: output };
        if alpha == T::Compute::ZERO || problem.extents.depth == 0 {
            (problem.extents.depth, call.alpha) = (0, 0.0);
        }
        if c.is_empty() || (call.alpha == 0.0 && call.beta == 1.0) {
            return Ok(());
        }
        let plan = self.products.select(&self.handle, &problem)?;
        // SAFETY: the problem describes these views, which are on this device and not empty.
        Ok(unsafe { plan.run(&self.handle, &call) }?)
    }

    /// Which solver multiplies matrices like these, and why. See [`View::batched`].
    pub fn explain_gemm<T: Float>(
        &self,
        a: View<'_, T, 3>,
        b: View<'_, T, 3>,
        c: View<'_, T, 3>,
    ) -> Result<Explanation> {
        let (problem, _) = Problem::of(&a, &b, &c)?;
        Ok(if c.is_empty() {
            Explanation::default()
        } else {
            self.products.explain(&self.handle, &problem)
        })
    }

    /// Times the solvers on scratch matrices like these, and records the fastest for later calls.
    pub fn tune_gemm<T: Float>(
        &self,
        a: View<'_, T, 3>,
        b: View<'_, T, 3>,
        c: View<'_, T, 3>,
        budget: Duration,
    ) -> Result<Vec<Timing>> {
        let (problem, _) = Problem::of(&a, &b, &c)?;
        if c.is_empty() {
            return Ok(Vec::new());
        }
        let like = |view, seed| Specimen::like(self.stream(), view, seed);
        let (a, b, c) = (like(a, 1)?, like(b, 2)?, like(c, 3)?);
        let (host_a, host_b) = (a.initial()?, b.initial()?);
        let expected = |index| reference::gemm(host_a, host_b, index);
        Ok(self.products.tune(&self.handle, &problem, budget, c, expected, |plan, c| {
            let [a, b, c] = Problem::orient(&a.view()?, &b.view()?, &c).1;
            // SAFETY: the specimens have the layouts of the views that the plan was made for.
            unsafe { plan.run(&self.handle, &Call { alpha: 1.0, a, b, beta: 0.0, c }) }
        })?)
    }
}
