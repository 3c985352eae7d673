//! Vector operations.

mod cpu;
mod gpu;
mod norm;

pub(crate) use gpu::VectorKernel;

use wavelane_hal::{DevicePtr, Float, Mutability, Real, Vector, VectorMut, View};

use crate::error::same_size;
use crate::{Blas, Result};
use norm::Ranges;

/// Mirrors `Strided` in level1.hip.
#[derive(Clone, Copy)]
#[repr(C)]
struct Strided {
    data: DevicePtr,
    stride: isize,
}

impl Strided {
    fn of<T: Float, M: Mutability>(vector: &View<'_, T, 1, M>) -> Self {
        Self { data: vector.access().address(), stride: vector.strides()[0] }
    }
}

impl Blas {
    /// `y = alpha · x + y`. With `alpha` zero, `x` is never read.
    pub fn axpy<'a, T: Float>(
        &self,
        alpha: T::Compute,
        x: impl Into<Vector<'a, T>>,
        y: impl Into<VectorMut<'a, T>>,
    ) -> Result<()> {
        let (x, y) = (x.into(), y.into());
        same_size("axpy", ("the length of x", x.len()), ("the length of y", y.len()))?;
        let accesses = [x.access(), y.access()];
        if alpha == T::Compute::ZERO {
            Ok(self.stream().check_operands(&accesses)?)
        } else if self.stream().device().is_cpu() {
            // SAFETY: the lengths agree, and `run_on_host` checks that the vectors are there.
            Ok(self.stream().run_on_host(&accesses, || unsafe { cpu::axpy(alpha, x, y) })?)
        } else {
            // SAFETY: the lengths agree.
            unsafe { gpu::axpy(self, alpha, x, y) }
        }
    }

    /// The sum of `x[i] · y[i]`. Waits for the result.
    pub fn dot<'a, T: Float>(
        &self,
        x: impl Into<Vector<'a, T>>,
        y: impl Into<Vector<'a, T>>,
    ) -> Result<T::Compute> {
        let (x, y) = (x.into(), y.into());
        same_size("dot", ("the length of x", x.len()), ("the length of y", y.len()))?;
        let [sum] = if self.stream().device().is_cpu() {
            // SAFETY: the lengths agree, and `run_on_host` checks that the vectors are there.
            self.stream().run_on_host(&[x.access(), y.access()], || unsafe { cpu::dot(x, y) })?
        } else {
            // SAFETY: the lengths agree.
            unsafe { gpu::dot(self, x, y) }?
        };
        Ok(Float::from_f64(sum))
    }

    /// The Euclidean norm, with no overflow or underflow on the way. Waits for the result.
    pub fn nrm2<'a, T: Float>(&self, x: impl Into<Vector<'a, T>>) -> Result<T::Compute> {
        let (x, ranges) = (x.into(), Ranges::of(T::TYPE));
        let squares = if self.stream().device().is_cpu() {
            // SAFETY: `run_on_host` checks that the vector is there.
            self.stream().run_on_host(&[x.access()], || unsafe { cpu::squares(x, ranges) })?
        } else {
            gpu::squares(self, x, ranges)?
        };
        Ok(Float::from_f64(ranges.norm(squares)))
    }
}
