//! The calls that convolve.

use wavelane_hal::{Access, Buffer, ElementType, Float, VectorMut, View, ViewMut, bf16, f16};

use crate::command::Command;
use crate::epilogue::Finishing;
use crate::error::{naming, require};
use crate::problem::Array;
use crate::recipe::Call;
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
            let arrays = [Array::of(x), Array::of(w), Array::of(y.as_shared())];
            let problem = Problem::checked(Direction::Forward, convolution, arrays)?;
            let finishing = epilogue.checked(y.as_shared())?;
            let problem = problem.fused(finishing.placed(y.access().address()).is_fused());
            // SAFETY: the problem and the epilogue have been checked against these views.
            unsafe { self.solve(&problem, [x.access(), w.access(), y.access()], &finishing) }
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
            let arrays = [dx.as_shared(), w, dy].map(Array::of);
            let problem = Problem::checked(Direction::BackwardData, convolution, arrays)?;
            // SAFETY: the problem has been checked against these views.
            unsafe { self.solve(&problem, [dx.access(), w.access(), dy.access()], &blend.into()) }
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
            let arrays = [x, dw.as_shared(), dy].map(Array::of);
            let problem = Problem::checked(Direction::BackwardWeights, convolution, arrays)?;
            // SAFETY: the problem has been checked against these views.
            unsafe { self.solve(&problem, [x.access(), dw.access(), dy.access()], &blend.into()) }
        })
    }

    /// The gradient `db` of a bias: the sum of each channel of `dy`.
    pub fn backward_bias<'a, T: Float, const N: usize>(
        &self,
        dy: View<'_, T, N>,
        db: impl Into<VectorMut<'a, T>>,
    ) -> Result<()> {
        self.backward_bias_ex(dy, db, Blend::OVERWRITE)
    }

    /// [`backward_bias`](Self::backward_bias) with alpha and beta.
    pub fn backward_bias_ex<'a, T: Float, const N: usize>(
        &self,
        dy: View<'_, T, N>,
        db: impl Into<VectorMut<'a, T>>,
        blend: Blend,
    ) -> Result<()> {
        naming("backward_bias", || {
            let (db, y) = (db.into(), Array::of(dy));
            require(db.len() == y.shape[1], "bias", || {
                format!("it has {} values, for {} channels", db.len(), y.shape[1])
            })?;
            // It is the weight gradient of a depthwise 1 × 1 convolution over ones.
            let x = Array { strides: [0; 5], is_aligned: true, ..y };
            let (shape, strides) = ([db.len(), 1, 1, 1, 1], [db.strides()[0], 0, 0, 0, 0]);
            let w =
                Array { shape, strides, is_aligned: db.access().address().is_aligned_to(16), ..y };
            let convolution = Convolution::new().groups(db.len().max(1));
            let direction = Direction::BackwardWeights;
            let problem = Problem { direction, convolution, arrays: [x, w, y], is_fused: false };
            // SAFETY: the shapes fit together, and all of x is the one element.
            unsafe {
                self.solve(&problem, [self.one(T::TYPE)?, db.access(), dy.access()], &blend.into())
            }
        })
    }

    fn one(&self, element: ElementType) -> Result<Access<'_>> {
        const PITCH: usize = 16;
        let upload = || -> Result<Buffer<u8>> {
            let mut bytes = [0; 4 * PITCH];
            bytes[..2].copy_from_slice(&f16::ONE.to_ne_bytes());
            bytes[PITCH..][..2].copy_from_slice(&bf16::ONE.to_ne_bytes());
            bytes[2 * PITCH..][..4].copy_from_slice(&1f32.to_ne_bytes());
            bytes[3 * PITCH..][..8].copy_from_slice(&1f64.to_ne_bytes());
            Ok(self.stream().upload(&bytes)?)
        };
        let ones = match self.ones.get() {
            Some(ones) => ones,
            None => upload().map(|ones| self.ones.get_or_init(|| ones))?,
        };
        let place = ElementType::FLOATS.iter().take_while(|&&float| float != element).count();
        Ok(ones.slice(place * PITCH..)?.access())
    }

    /// # Safety
    /// `tensors` are the x, w and y of the problem, and `finishing` fits its result.
    unsafe fn solve(
        &self,
        problem: &Problem,
        tensors: [Access<'_>; 3],
        finishing: &Finishing<'_>,
    ) -> Result<()> {
        let form = problem.form();
        let call = Call::new(&form, problem.in_form_order(tensors), finishing);
        self.stream().check_operands(&call.accesses)?;
        if problem.is_empty() {
            return Ok(());
        }
        self.apply_search(problem)?;
        let plan = self.convolutions.select(&self.handle, &form)?;
        if let Some(log) = self.command_log {
            let forced = (self.policy() != Policy::new()).then(|| plan.solver());
            log(&Command { problem, finishing: call.finishing, solver: forced }.to_string());
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { plan.run(&self.handle, &call) }?)
    }
}
