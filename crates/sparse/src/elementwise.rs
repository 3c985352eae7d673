//! Vector operations without sums. elementwise.hip has the same ones.

use wavelane_hal::{Buffer, DevicePtr, Field, Slice, SliceMut};
use wavelane_kcache::{apply, mirrored};

use crate::kernels::{Family, Uses, Variant};
use crate::operator::check_lengths;
use crate::parallel::{self, GRAIN, Shared};
use crate::{Indices, Result, Sparse};

#[apply(mirrored!)]
#[derive(Clone, Copy, Default)]
#[repr(u32)]
enum Task {
    #[default]
    Scale,
    Gather,
    Scatter,
    Relax,
}

#[apply(mirrored!)]
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Params {
    x: DevicePtr,
    diagonal: DevicePtr,
    product: DevicePtr,
    indices: DevicePtr,
    y: DevicePtr,
    step: DevicePtr,
    length: usize,
    momentum: f64,
    gain: f64,
    task: Task,
}

/// step = momentum · step + gain · diagonal · (x − product), and then y += step.
pub(crate) struct Relaxation<'a, T> {
    pub diagonal: &'a Buffer<T>,
    /// A·y. Without it, y starts from zero and is not read.
    pub product: Option<Slice<'a, T>>,
    /// Not read if the momentum is zero.
    pub step: SliceMut<'a, T>,
    pub momentum: f64,
    pub gain: f64,
}

impl Sparse {
    /// y = diagonal · x.
    pub(crate) fn scale<T: Field>(
        &self,
        diagonal: &Buffer<T>,
        x: Slice<'_, T>,
        y: SliceMut<'_, T>,
    ) -> Result<()> {
        check_lengths([diagonal.len(); 2], x.len(), y.len())?;
        if self.is_cpu() {
            let (diagonal, x) = (diagonal.as_slice().into_host()?, x.into_host()?);
            return self.fill_on_host(y.into_host()?, |i| diagonal[i] * x[i]);
        }
        let mut uses = Uses::default();
        let params = Params { diagonal: uses.read(diagonal), ..Params::default() };
        // SAFETY: the three vectors have this length.
        unsafe { self.launch_elementwise(params, uses, x.len(), x, y) }
    }

    /// `y[i] = x[indices[i]]`.
    pub fn gather<'a, T: Field>(
        &self,
        indices: &Indices,
        x: impl Into<Slice<'a, T>>,
        y: impl Into<SliceMut<'a, T>>,
    ) -> Result<()> {
        let (x, y) = (x.into(), y.into());
        check_lengths([indices.len(), indices.bound()], x.len(), y.len())?;
        if self.is_cpu() {
            let (indices, x) = (indices.buffer().as_slice().into_host()?, x.into_host()?);
            return self.fill_on_host(y.into_host()?, |i| x[indices[i] as usize]);
        }
        let mut uses = Uses::default();
        let params = Params {
            indices: uses.read(indices.buffer()),
            task: Task::Gather,
            ..Params::default()
        };
        // SAFETY: y has an element for each index, and the indices lie within x.
        unsafe { self.launch_elementwise(params, uses, indices.len(), x, y) }
    }

    /// `y[indices[i]] = x[i]`, leaving the rest of `y` as it is. No index may occur twice.
    pub fn scatter<'a, T: Field>(
        &self,
        indices: &Indices,
        x: impl Into<Slice<'a, T>>,
        y: impl Into<SliceMut<'a, T>>,
    ) -> Result<()> {
        let (x, y) = (x.into(), y.into());
        check_lengths([indices.bound(), indices.len()], x.len(), y.len())?;
        indices.expect_distinct()?;
        if self.is_cpu() {
            let (indices, x) = (indices.buffer().as_slice().into_host()?, x.into_host()?);
            let y = Shared::new(y.into_host()?);
            // SAFETY: the indices are distinct.
            let place = |i: usize| unsafe { y.set(indices[i] as usize, x[i]) };
            let work = || parallel::for_ranges(x.len(), GRAIN, &|range| range.for_each(place));
            return Ok(self.stream().run_on_host(&[], work)?);
        }
        let mut uses = Uses::default();
        let indices = uses.read(indices.buffer());
        let params = Params { indices, task: Task::Scatter, ..Params::default() };
        // SAFETY: x has an element for each index, and the indices are distinct and within y.
        unsafe { self.launch_elementwise(params, uses, x.len(), x, y) }
    }

    pub(crate) fn relax<T: Field>(
        &self,
        Relaxation { diagonal, product, step, momentum, gain }: Relaxation<'_, T>,
        x: Slice<'_, T>,
        y: SliceMut<'_, T>,
    ) -> Result<()> {
        let shape = [diagonal.len(); 2];
        check_lengths(shape, x.len(), y.len())?;
        check_lengths(shape, product.unwrap_or(x).len(), step.len())?;
        if self.is_cpu() {
            let (diagonal, x) = (diagonal.as_slice().into_host()?, x.into_host()?);
            let product = product.map(<Slice<T>>::into_host).transpose()?;
            let (steps, y) = (Shared::new(step.into_host()?), y.into_host()?);
            let (momentum, gain) = (T::from_f64(momentum), T::from_f64(gain));
            let relax = |first: usize, y: &mut [T]| {
                // SAFETY: the chunks of y are disjoint, and so are the same ranges of the steps.
                let steps = unsafe { steps.part(first..first + y.len()) };
                for (i, (y, step)) in (first..).zip(y.iter_mut().zip(steps)) {
                    let (residual, start) = product.map_or((x[i], T::ZERO), |q| (x[i] - q[i], *y));
                    let last = if momentum == T::ZERO { T::ZERO } else { *step };
                    *step = momentum * last + gain * (diagonal[i] * residual);
                    *y = start + *step;
                }
            };
            return Ok(self
                .stream()
                .run_on_host(&[], || parallel::for_chunks(y, GRAIN, &relax))?);
        }
        let mut uses = Uses::default();
        let params = Params {
            diagonal: uses.read(diagonal),
            product: uses.of(product.map(|product| product.access())),
            step: uses.of(step.access()),
            momentum,
            gain,
            task: Task::Relax,
            ..Params::default()
        };
        // SAFETY: all the vectors have this length.
        unsafe { self.launch_elementwise(params, uses, x.len(), x, y) }
    }

    pub(crate) fn fill_on_host<T: Field>(
        &self,
        y: &mut [T],
        value: impl Fn(usize) -> T + Sync,
    ) -> Result<()> {
        let fill = |first, y: &mut [T]| (first..).zip(y).for_each(|(i, y)| *y = value(i));
        Ok(self.stream().run_on_host(&[], || parallel::for_chunks(y, GRAIN, &fill))?)
    }

    /// # Safety
    /// The task stays within its vectors for every position below `length`.
    unsafe fn launch_elementwise<'a, T: Field>(
        &self,
        params: Params,
        mut uses: Uses<'a>,
        length: usize,
        x: Slice<'a, T>,
        y: SliceMut<'a, T>,
    ) -> Result<()> {
        let params = Params { x: uses.of(x.access()), y: uses.of(y.access()), length, ..params };
        let variant = Variant(Family::Elementwise, T::TYPE);
        // SAFETY: the caller's promise.
        unsafe { self.launch(variant, self.blocks_for(length), &params, &uses) }
    }
}
