//! Plain loops in `f64`, to check results against. Views must be on the CPU.

use std::ops::Range;

use rayon::prelude::*;
use wavelane_hal::{Element, Layout, Slice, Vector, View};
use wavelane_kcache::verify::{Expected, value_at};

use crate::convolution::AxisSettings;
use crate::{Activation, Blend, Convolution, Direction, Epilogue, Normalization, Problem};

/// A sum with this many terms is worth several threads.
const LONG_SUM: usize = 1 << 15;
/// What a solver of the normwise class may get wrong in one output, relative to a typical output.
const NORMWISE_ERROR: f64 = 1e-4;

/// The sums of one direction of a convolution, which can be computed one at a time.
#[derive(Debug, Clone, Copy)]
pub struct Sums<'a, T, const N: usize> {
    direction: Direction,
    convolution: Convolution,
    /// The view's axes that the convolution's settings are for.
    first_spatial: usize,
    inputs: [View<'a, T, N>; 2],
    /// The error allowed to any output, however small its terms.
    least_tolerance: f64,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    value: f64,
    magnitude: f64,
    terms: usize,
}

impl Sum {
    fn plus(self, other: Self) -> Self {
        Self {
            value: self.value + other.value,
            magnitude: self.magnitude + other.magnitude,
            terms: self.terms + other.terms,
        }
    }
}

impl<'a, T: Element, const N: usize> Sums<'a, T, N> {
    /// `a` and `b` are the inputs of that direction's call, in its order. If the call would refuse
    /// them, the sums mean nothing.
    pub fn new(
        direction: Direction,
        &convolution: &Convolution,
        a: View<'a, T, N>,
        b: View<'a, T, N>,
    ) -> Self {
        const { assert!(N >= 3 && N <= 5, "a tensor has one to three spatial axes") };
        Self { direction, convolution, first_spatial: 2, inputs: [a, b], least_tolerance: 0.0 }
    }

    /// For views that have more spatial axes than the problem, of length one and before its own.
    pub(crate) fn of(problem: &Problem, a: View<'a, T, N>, b: View<'a, T, N>) -> Self {
        let first_spatial = 2 + N - problem.arrays[0].rank;
        Self { first_spatial, ..Self::new(problem.direction, &problem.convolution, a, b) }
    }

    /// Allows each output the error of a Winograd or FFT solver, which grows with its neighbours:
    /// 1e-4 of a typical output, if the inputs are independent and have zero mean.
    pub fn normwise(self) -> Self {
        let [a, b] = self.inputs.map(|view| {
            let layout = Layout::row_major(view.shape());
            let sample = (0..layout.len()).step_by(layout.len() / 1021 + 1);
            let squares =
                sample.clone().map(|rank| value_at(&view, layout.nth_index(rank)).norm_sqr());
            (squares.sum::<f64>() / sample.len().max(1) as f64).sqrt()
        });
        let shape = self.inputs[1].shape();
        let summed = match (self.direction, self.convolution.is_transposed) {
            (Direction::BackwardWeights, _) => shape[0],
            (Direction::Forward, false) | (Direction::BackwardData, true) => shape[1],
            _ => shape[0] / self.convolution.groups.max(1),
        };
        let terms = shape[2..].iter().fold(summed as f64, |terms, &extent| terms * extent as f64);
        Self { least_tolerance: NORMWISE_ERROR * a * b * terms.sqrt(), ..self }
    }

    /// One element of the result.
    pub fn output(&self, index: [usize; N]) -> Expected {
        let [a, b] = &self.inputs;
        let Sum { value, magnitude, terms } = match (self.direction, self.convolution.is_transposed)
        {
            (Direction::Forward, false) | (Direction::BackwardData, true) => {
                self.over_window(a, b, index)
            }
            (Direction::Forward | Direction::BackwardData, _) => self.over_windows(a, b, index),
            (Direction::BackwardWeights, false) => self.over_images(a, b, index),
            (Direction::BackwardWeights, true) => self.over_images(b, a, index),
        };
        let per_magnitude = of_sum(0.0, 1.0, terms).tolerance::<T::Compute>();
        let least = if per_magnitude > 0.0 { self.least_tolerance / per_magnitude } else { 0.0 };
        of_sum(value, magnitude.max(least), terms)
    }

    fn along(&self, axis: usize) -> AxisSettings {
        axis.checked_sub(self.first_spatial)
            .map_or(AxisSettings::UNIT, |axis| self.convolution.along(axis))
    }

    /// The pixel under a tap of a window. One in the padding is beyond any image.
    fn pixel(&self, axis: usize, window: usize, tap: usize) -> usize {
        let AxisSettings { stride, dilation, before, .. } = self.along(axis);
        let padded = window.wrapping_mul(stride).wrapping_add(tap.wrapping_mul(dilation));
        padded.wrapping_sub(before)
    }

    /// The first of the group's channels, for channel `own` of `count` on the other side.
    fn first_of_group(&self, own: usize, count: usize, per_group: usize) -> usize {
        own.checked_div(count / self.convolution.groups.max(1)).unwrap_or(0) * per_group
    }

    /// y[n, k, p] = Σ x[n, c, pixel(p, t)] · w[k, c, t]
    fn over_window(&self, x: &View<'_, T, N>, w: &View<'_, T, N>, at: [usize; N]) -> Sum {
        let (filters, channels) = (w.shape()[0], w.shape()[1]);
        let of_tap = |mut in_w: [usize; N]| {
            let mut in_x = at;
            (in_x[1], in_w[0]) = (self.first_of_group(at[1], filters, channels), at[1]);
            (2..N).for_each(|axis| in_x[axis] = self.pixel(axis, at[axis], in_w[axis]));
            let is_inside = (2..N).all(|axis| in_x[axis] < x.shape()[axis]);
            let count = if is_inside { channels } else { 0 };
            dot(Line::new(x, in_x, 1, 1), Line::new(w, in_w, 1, 1), count)
        };
        spatial_indices(w.shape(), 2..N).map(of_tap).fold(Sum::default(), Sum::plus)
    }

    /// dx[n, c, i] = Σ dy[n, k, p] · w[k, c, t], where pixel(p, t) = i
    fn over_windows(&self, dy: &View<'_, T, N>, w: &View<'_, T, N>, at: [usize; N]) -> Sum {
        let (filters, channels) =
            (w.shape()[0] / self.convolution.groups.max(1), w.shape()[1].max(1));
        let of_tap = |mut in_w: [usize; N]| {
            let mut in_dy = at;
            (in_w[0], in_w[1]) = (at[1] / channels * filters, at[1] % channels);
            in_dy[1] = in_w[0];
            for axis in 2..N {
                let distance = at[axis].wrapping_sub(self.pixel(axis, 0, in_w[axis]));
                let distance = usize::try_from(distance.cast_signed()).ok()?;
                let stride = self.along(axis).stride;
                in_dy[axis] = distance.checked_div(stride)?;
                (distance % stride == 0 && in_dy[axis] < dy.shape()[axis]).then_some(())?;
            }
            Some(dot(Line::new(dy, in_dy, 1, 1), Line::new(w, in_w, 0, 1), filters))
        };
        spatial_indices(w.shape(), 2..N).filter_map(of_tap).fold(Sum::default(), Sum::plus)
    }

    /// dw[k, c, t] = Σ x[n, c, pixel(p, t)] · dy[n, k, p]
    fn over_images(&self, x: &View<'_, T, N>, dy: &View<'_, T, N>, at: [usize; N]) -> Sum {
        let (last, shape) = (N - 1, dy.shape());
        let channels = x.shape()[1] / self.convolution.groups.max(1);
        let channel = self.first_of_group(at[0], shape[1], channels) + at[1];
        let is_inside = |&window: &usize| self.pixel(last, window, at[last]) < x.shape()[last];
        let first = (0..shape[last]).find(is_inside).unwrap_or(0);
        let count = (first..shape[last]).take_while(is_inside).count();
        let of_image = |image| {
            let of_row = |mut in_dy: [usize; N]| {
                (in_dy[0], in_dy[1], in_dy[last]) = (image, at[0], first);
                let mut in_x = in_dy;
                in_x[1] = channel;
                (2..N).for_each(|axis| in_x[axis] = self.pixel(axis, in_dy[axis], at[axis]));
                let is_inside = (2..last).all(|axis| in_x[axis] < x.shape()[axis]);
                let pixels = Line::new(x, in_x, last, self.along(last).stride);
                dot(pixels, Line::new(dy, in_dy, last, 1), if is_inside { count } else { 0 })
            };
            spatial_indices(shape, 2..last).map(of_row).fold(Sum::default(), Sum::plus)
        };
        if Layout::row_major(shape).len() / shape[1].max(1) < LONG_SUM {
            return (0..shape[0]).map(of_image).fold(Sum::default(), Sum::plus);
        }
        let of_images: Vec<_> = (0..shape[0]).into_par_iter().map(of_image).collect();
        of_images.into_iter().fold(Sum::default(), Sum::plus)
    }
}

fn of_sum(value: f64, magnitude: f64, terms: usize) -> Expected {
    // Three terms stand for them all, at a magnitude that gives the same tolerance.
    let magnitude = magnitude * (1.0 + (terms as f64).sqrt()) / (1.0 + 3f64.sqrt());
    let (mut sum, spread) = (Expected::default(), (magnitude - value.abs()).max(0.0) / 2.0);
    let spread = if spread.is_finite() { spread } else { 0.0 };
    [spread, -spread, value].into_iter().for_each(|term| sum.add_product(term, 1.0));
    sum
}

/// Every index that is zero outside `axes`.
fn spatial_indices<const N: usize>(
    shape: [usize; N],
    axes: Range<usize>,
) -> impl Iterator<Item = [usize; N]> {
    let extent = |axis| if axes.contains(&axis) { shape[axis] } else { 1 };
    Layout::row_major(std::array::from_fn(extent)).indices()
}

/// Evenly spaced elements of a view.
struct Line<'a, T, const N: usize> {
    view: &'a View<'a, T, N>,
    first: [usize; N],
    axis: usize,
    step: usize,
}

impl<'a, T: Element, const N: usize> Line<'a, T, N> {
    fn new(view: &'a View<'a, T, N>, first: [usize; N], axis: usize, step: usize) -> Self {
        Self { view, first, axis, step }
    }

    /// The first `count` elements, if they are all within the view and on the CPU.
    fn take(&self, count: usize) -> Option<impl Iterator<Item = f64>> {
        let (mut last, strides) = (self.first, self.view.strides());
        last[self.axis] = last[self.axis].checked_add((count - 1).checked_mul(self.step)?)?;
        self.view.get(last)?;
        let offset = (0..N).map(|axis| self.first[axis] as isize * strides[axis]).sum();
        let first = self.view.access().address().as_ptr::<T>().wrapping_offset(offset);
        let stride = strides[self.axis].wrapping_mul(self.step as isize);
        // SAFETY: the view holds the last of these indices, and so the lower ones.
        let read = move |i: isize| unsafe { first.offset(i * stride).read() }.widen().to_c64().re;
        Some((0..count as isize).map(read))
    }
}

/// NaN if a view lacks an element, so that a check of the wrong thing cannot pass.
fn dot<T: Element, const N: usize>(a: Line<'_, T, N>, b: Line<'_, T, N>, terms: usize) -> Sum {
    let mut sum = Sum { terms, ..Sum::default() };
    if terms > 0 {
        let Some((a, b)) = a.take(terms).zip(b.take(terms)) else {
            return Sum { value: f64::NAN, ..sum };
        };
        for (a, b) in a.zip(b) {
            sum.value += a * b;
            sum.magnitude += (a * b).abs();
        }
    }
    sum
}

/// The bias gradient of one channel.
pub fn bias_gradient<T: Element, const N: usize>(dy: View<'_, T, N>, channel: usize) -> Expected {
    let (mut sum, mut shape) = (Expected::default(), dy.shape());
    shape[1] = 1;
    for mut index in Layout::row_major(shape).indices() {
        index[1] = channel;
        sum.add_product(value_at(&dy, index), 1.0);
    }
    sum
}

/// What a blend makes of a sum, given the output's `old` value.
pub fn blended<T: Element>(Blend { alpha, beta }: Blend, sum: Expected, old: T) -> Expected {
    sum.blend(T::Compute::from_f64(alpha), T::Compute::from_f64(beta), old)
}

/// What an epilogue on the CPU makes of the sum at `index`, given the output's `old` value.
pub fn finished<T: Element, const N: usize>(
    epilogue: &Epilogue<'_, T, N>,
    sum: Expected,
    index: [usize; N],
    old: T,
) -> Expected {
    fn of_channel<T: Element>(vector: Slice<'_, T>, channel: usize) -> f64 {
        value_at(&Vector::from(vector), [channel]).re
    }

    let (mut sum, channel) = (blended(epilogue.blend, sum, old), index[1]);
    if let Some(bias) = epilogue.bias {
        sum.add_product(of_channel(bias, channel), 1.0);
    }
    if let Some(Normalization { scale, shift, mean, variance, epsilon }) = epilogue.normalization {
        sum.add_product(of_channel(mean, channel), -1.0);
        let factor = of_channel(scale, channel) / (of_channel(variance, channel) + epsilon).sqrt();
        sum = sum.blend(factor, 1.0, of_channel(shift, channel));
    }
    if let Some(residual) = &epilogue.residual {
        sum.add_product(value_at(residual, index), 1.0);
    }
    if epilogue.activation == Activation::Identity {
        return sum;
    }
    // The function's own roundings are at the size of its result.
    let size = epilogue.activation.apply(sum.value().re);
    if size.is_finite() {
        sum.add_product(size, 1.0);
        sum.add_product(size, -1.0);
    }
    sum.map(|value| epilogue.activation.apply(value.re).into())
}
