//! Local response normalisation.

use std::ops::Range;

use smallvec::SmallVec;
use wavelane_hal::Access;
use wavelane_hal::{Float, Geometry, View, ViewMut};
use wavelane_kcache::{apply, mirrored};
use wavelane_primitives::{Elementary, Staging, Tensor, Wide, in_compute_type, vectorised};

use super::WindowKernel;
use super::image::{CHANNELS, COLUMNS, Grid, Image, Index, Walk, slot};
use super::sums::Sums;
use crate::error::{naming, require};
use crate::{Dnn, Result};

const THREADS: usize = 256;

/// LRN: `y = x · (bias + alpha / m · Σ x²)^−beta`, over a neighbourhood of `m` places that may reach
/// past the tensor's edges. One of even size reaches further forwards than backwards.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ResponseNormalization {
    pub(crate) size: usize,
    pub(crate) is_across_channels: bool,
    pub(crate) alpha: f64,
    pub(crate) beta: f64,
    pub(crate) bias: f64,
}

impl ResponseNormalization {
    /// Over this many channels at one pixel, with alpha 0.0001, beta 0.75 and bias 1.
    pub fn across_channels(size: usize) -> Self {
        Self { size, is_across_channels: true, alpha: 1e-4, beta: 0.75, bias: 1.0 }
    }

    /// Over this many pixels along each spatial axis of one channel, with the same numbers.
    pub fn within_channel(size: usize) -> Self {
        Self { is_across_channels: false, ..Self::across_channels(size) }
    }

    /// Sets alpha.
    pub fn alpha(self, alpha: f64) -> Self {
        Self { alpha, ..self }
    }

    /// Sets beta.
    pub fn beta(self, beta: f64) -> Self {
        Self { beta, ..self }
    }

    /// Sets the bias, which MIOpen calls k.
    pub fn bias(self, bias: f64) -> Self {
        Self { bias, ..self }
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Params {
    walk: Walk,
    x: Grid,
    dy: Grid,
    output: Grid,
    before: Index,
    after: Index,
    bias: Wide,
    scale: Wide,
    beta: Wide,
}

impl Dnn {
    /// Normalises `x` by its neighbourhoods into `y`.
    pub fn lrn<T: Float, const N: usize>(
        &self,
        lrn: &ResponseNormalization,
        x: View<'_, T, N>,
        y: ViewMut<'_, T, N>,
    ) -> Result<()> {
        naming("lrn", || {
            let x = Tensor::of(x);
            lrn.run(self, x, None, Tensor::of(y).shaped("y", x.shape())?)
        })
    }

    /// The gradient `dx` of [`lrn`](Self::lrn)'s input `x`, from the gradient `dy` of its result.
    pub fn lrn_backward<T: Float, const N: usize>(
        &self,
        lrn: &ResponseNormalization,
        x: View<'_, T, N>,
        dy: View<'_, T, N>,
        dx: ViewMut<'_, T, N>,
    ) -> Result<()> {
        naming("lrn_backward", || {
            let x = Tensor::of(x);
            let (dy, dx) =
                (Tensor::of(dy).shaped("dy", x.shape())?, Tensor::of(dx).shaped("dx", x.shape())?);
            lrn.run(self, x, Some(dy), dx)
        })
    }
}

impl ResponseNormalization {
    fn run<'a>(
        &self,
        dnn: &Dnn,
        x: Tensor<Access<'a>>,
        dy: Option<Tensor<Access<'a>>>,
        output: Tensor<Access<'a>>,
    ) -> Result<()> {
        let (rank, element) = (x.shape().len(), x.element);
        require(self.size > 0, "size", || "it is 0".to_owned())?;
        require(rank <= 5, "x", || format!("it has {rank} axes, which is more than 5"))?;
        let accesses =
            SmallVec::<[_; 3]>::from_iter([x, output].iter().chain(&dy).map(|tensor| tensor.at));
        dnn.stream().check_operands(&accesses)?;
        let (x, dy, output) = (Image::of(&x), dy.as_ref().map(Image::of), Image::of(&output));
        let (mut before, mut after, mut scale) = ([0; 5], [0; 5], self.alpha);
        for axis in if self.is_across_channels { 1..2 } else { 2..rank } {
            let axis = slot(rank, axis);
            [before[axis], after[axis]] =
                [(self.size - 1) / 2, self.size / 2].map(|reach| reach.min(x.shape[axis]));
            scale /= self.size as f64;
        }
        let (walk, numbers) = (Walk::new(&output, 1), [self.bias, scale, self.beta]);
        // SAFETY: the tensors all have the walk's shape.
        unsafe {
            if walk.count == 0 {
                return Ok(());
            } else if dnn.stream().device().is_cpu() {
                let work =
                    || in_compute_type!(element, on_cpu(x, dy, output, [before, after], numbers));
                return Ok(dnn.context.on_host(&accesses, work)?);
            }
            let [bias, scale, beta] = numbers.map(|number| Wide::new(element, number));
            let (x, dy, output) = (x.grid, Grid::or_absent(dy), output.grid);
            let params = Params { walk, x, dy, output, before, after, bias, scale, beta };
            let geometry =
                Geometry::strided(walk.count.div_ceil(THREADS), THREADS as u32).starting_early();
            Ok(dnn.context.launch(
                (&dnn.layers, WindowKernel::Response(element)),
                geometry,
                &params,
                &accesses,
            )?)
        }
    }
}

/// Neighbourhoods of runs along one axis of an image.
#[derive(Clone, Copy)]
struct Neighbourhoods {
    shape: Index,
    axis: usize,
    before: Index,
    after: Index,
}

impl Neighbourhoods {
    /// For each neighbour, passes the part of a run that has it, and where the first of them lies.
    #[inline(always)]
    fn each(&self, first: Index, len: usize, mut visit: impl FnMut(Range<usize>, Index)) {
        let Self { shape, axis, before, after } = *self;
        // Along the run, a shift of `before` is none.
        let span = |i: usize| match i == axis {
            true => 0..before[i] + after[i] + 1,
            false => first[i].saturating_sub(before[i])..shape[i].min(first[i] + after[i] + 1),
        };
        let spans: [_; 5] = std::array::from_fn(span);
        for shifts in
            wavelane_hal::Layout::row_major(spans.each_ref().map(|span| span.len())).indices()
        {
            let mut near: Index = std::array::from_fn(|i| spans[i].start + shifts[i]);
            let shifted = first[axis] + near[axis];
            let part = before[axis].saturating_sub(shifted)
                ..len.min((shape[axis] + before[axis]).saturating_sub(shifted));
            if !part.is_empty() {
                near[axis] = shifted + part.start - before[axis];
                visit(part, near);
            }
        }
    }
}

unsafe fn on_cpu<S: Elementary>(
    x: Image,
    dy: Option<Image>,
    output: Image,
    [before, after]: [Index; 2],
    numbers: [f64; 3],
) {
    let (axis, [bias, scale, beta]) =
        (if output.is_channels_last() { CHANNELS } else { COLUMNS }, numbers.map(S::of));
    let around = Neighbourhoods { shape: x.shape, axis, before, after };
    let mirrored = Neighbourhoods { before: after, after: before, ..around };
    let cost = (0..5).fold(8, |cost, i| (before[i] + after[i] + 1).saturating_mul(cost));
    output.share_runs(axis, cost, &|runs| {
        let [mut own, mut other] = [Staging::<S>::default(); 2];
        let (mut squares, mut pulls) = (Sums::new(), Sums::new());
        // SAFETY: the caller's promise, and each run is visited once.
        vectorised(
            #[inline(always)]
            || unsafe {
                for (first, len) in runs {
                    pulls.restart(len);
                    if let Some(dy) = &dy {
                        mirrored.each(
                            first,
                            len,
                            #[inline(always)]
                            |part, near| {
                                let damping = energies(
                                    &x,
                                    &around,
                                    near,
                                    part.len(),
                                    &mut squares,
                                    [bias, scale, -beta - S::ONE],
                                );
                                let (x, dy) = (
                                    x.run(near, axis, 1, part.len()).read(&mut own),
                                    dy.run(near, axis, 1, part.len()).read(&mut other),
                                );
                                for (((pull, &damping), &x), &dy) in pulls.for_terms(1)[part]
                                    .iter_mut()
                                    .zip(&*damping)
                                    .zip(x)
                                    .zip(dy)
                                {
                                    *pull += dy * x * damping;
                                }
                            },
                        );
                    }
                    let results =
                        energies(&x, &around, first, len, &mut squares, [bias, scale, -beta]);
                    let values = x.run(first, axis, 1, len).read(&mut own);
                    let damped =
                        dy.map_or(values, |dy| dy.run(first, axis, 1, len).read(&mut other));
                    results
                        .iter_mut()
                        .zip(damped)
                        .for_each(|(result, &value)| *result = *result * value);
                    if dy.is_some() {
                        for ((result, &x), &pull) in
                            results.iter_mut().zip(values).zip(&*pulls.totals())
                        {
                            *result = *result - S::of(2.0) * scale * beta * x * pull;
                        }
                    }
                    output.run(first, axis, 1, len).store(results);
                }
            },
        );
    });
}

/// `(bias + scale · Σ x²)` to the power `exponent`, for each element of a run.
#[inline(always)]
unsafe fn energies<'a, S: Elementary>(
    x: &Image,
    around: &Neighbourhoods,
    first: Index,
    len: usize,
    squares: &'a mut Sums<S>,
    [bias, scale, exponent]: [S; 3],
) -> &'a mut [S] {
    let mut staging = Staging::default();
    squares.restart(len);
    around.each(
        first,
        len,
        #[inline(always)]
        |part, near| {
            // SAFETY: the caller's promise.
            let values = unsafe { x.run(near, around.axis, 1, part.len()).read::<S>(&mut staging) };
            squares.for_terms(1)[part].iter_mut().zip(values).for_each(|(sum, &x)| *sum += x * x);
        },
    );
    let totals = squares.totals();
    if bias > S::ZERO && scale >= S::ZERO && exponent != S::ZERO {
        for total in totals.iter_mut() {
            *total = (exponent * (bias + scale * *total).ln()).exp();
        }
    } else {
        totals.iter_mut().for_each(|total| *total = (bias + scale * *total).powf(exponent));
    }
    totals
}
