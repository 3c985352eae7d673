//! The calls that convolve.

use std::cell::Cell;

use wavelane_hal::{Access, Float, View, ViewMut};

use crate::command::Command;
use crate::error::naming;
use crate::problem::tensor_of;
use crate::{Blend, Convolution, Direction, Dnn, Epilogue, Operand, Policy, Problem, Result};

impl Dnn {
    /// Convolves the images `x` with the filters `w` into `y`, which is never read.
    ///
    /// As in every deep-learning library, the filters are not flipped.
    pub fn forward<T: Operand, const N: usize>(
        &self,
        convolution: &Convolution,
        x: View<'_, T, N>,
        w: View<'_, T, N>,
        y: ViewMut<'_, T::Output, N>,
    ) -> Result<()> {
        self.forward_ex(convolution, x, w, y, Epilogue::new())
    }

    /// [`forward`](Self::forward) with alpha and beta, a bias, batch normalisation, a residual and
    /// an activation.
    pub fn forward_ex<T: Operand, const N: usize>(
        &self,
        convolution: &Convolution,
        x: View<'_, T, N>,
        w: View<'_, T, N>,
        y: ViewMut<'_, T::Output, N>,
        epilogue: Epilogue<'_, T::Output, N>,
    ) -> Result<()> {
        naming("forward", || {
            let arrays = [tensor_of(x), tensor_of(w), tensor_of(y.as_shared())];
            let problem = Problem::checked(Direction::Forward, convolution, arrays)?;
            let epilogue = epilogue.checked(y.as_shared())?;
            let problem = problem.fused(epilogue.is_fused());
            // SAFETY: the problem and the epilogue have been checked against these views.
            unsafe { self.solve(&problem, [x.access(), w.access(), y.access()], epilogue) }
        })
    }

    /// The gradient `dx` of the images, from the gradient `dy` of the result.
    pub fn backward_data<T: Float, const N: usize>(
        &self,
        convolution: &Convolution,
        dy: View<'_, T, N>,
        w: View<'_, T, N>,
        dx: ViewMut<'_, T, N>,
    ) -> Result<()> {
        self.backward_data_ex(convolution, dy, w, dx, Blend::OVERWRITE)
    }

    /// [`backward_data`](Self::backward_data) with alpha and beta.
    pub fn backward_data_ex<T: Float, const N: usize>(
        &self,
        convolution: &Convolution,
        dy: View<'_, T, N>,
        w: View<'_, T, N>,
        dx: ViewMut<'_, T, N>,
        blend: Blend,
    ) -> Result<()> {
        naming("backward_data", || {
            let arrays = [dx.as_shared(), w, dy].map(tensor_of);
            let problem = Problem::checked(Direction::BackwardData, convolution, arrays)?;
            // SAFETY: the problem has been checked against these views.
            unsafe { self.solve(&problem, [dx.access(), w.access(), dy.access()], blend.into()) }
        })
    }

    /// The gradient `dw` of the filters, from the gradient `dy` of the result.
    pub fn backward_weights<T: Float, const N: usize>(
        &self,
        convolution: &Convolution,
        x: View<'_, T, N>,
        dy: View<'_, T, N>,
        dw: ViewMut<'_, T, N>,
    ) -> Result<()> {
        self.backward_weights_ex(convolution, x, dy, dw, Blend::OVERWRITE)
    }

    /// [`backward_weights`](Self::backward_weights) with alpha and beta.
    pub fn backward_weights_ex<T: Float, const N: usize>(
        &self,
        convolution: &Convolution,
        x: View<'_, T, N>,
        dy: View<'_, T, N>,
        dw: ViewMut<'_, T, N>,
        blend: Blend,
    ) -> Result<()> {
        naming("backward_weights", || {
            let arrays = [x, dw.as_shared(), dy].map(tensor_of);
            let problem = Problem::checked(Direction::BackwardWeights, convolution, arrays)?;
            // SAFETY: the problem has been checked against these views.
            unsafe { self.solve(&problem, [x.access(), dw.access(), dy.access()], blend.into()) }
        })
    }

    /// # Safety
    /// `tensors` are the x, w and y of the problem, and `epilogue` fits its result.
    pub(crate) unsafe fn solve(
        &self,
        problem: &Problem,
        tensors: [Access<'_>; 3],
        epilogue: wavelane_primitives::Epilogue<'_>,
    ) -> Result<()> {
        let form = problem.form();
        let call = problem.call(tensors, epilogue);
        self.stream().check_operands(&call.accesses)?;
        if problem.is_empty() {
            return Ok(());
        }
        self.apply_search(problem)?;
        // On a full device a second plan is tried, for the same call.
        let unlogged = Cell::new(self.command_log.filter(|_| self.context.computes()));
        Ok(self.convolutions.run(&self.context, &form, |plan| {
            if let Some(log) = unlogged.take() {
                let forced = (self.policy() != Policy::new()).then(|| plan.solver());
                log(&Command { problem, epilogue: &call.epilogue, solver: forced }.to_string());
            }
            // SAFETY: the caller's promise.
            unsafe { plan.run(&self.context, &call) }
        })?)
    }
}
