//! One output of each layer, from its definition.

use std::ops::Range;

use wavelane_hal::{Element, Layout, Slice, Vector, View};
use wavelane_kcache::verify::Expected;
use wavelane_kcache::verify::value_at;

use crate::layers::pooling::Kind;
use crate::{Normalization, Pooling, ResponseNormalization, Softmax, Statistics};

fn get<T: Element, const N: usize>(view: View<'_, T, N>, index: [usize; N]) -> f64 {
    value_at(&view, index).re
}

/// Every index with each axis in its range.
fn block<const N: usize>(
    range: impl Fn(usize) -> Range<usize>,
) -> impl Iterator<Item = [usize; N]> {
    let ranges: [_; N] = std::array::from_fn(range);
    let steps = Layout::row_major(ranges.each_ref().map(Range::len)).indices();
    steps.map(move |step| std::array::from_fn(|axis| ranges[axis].start + step[axis]))
}

/// Every index that differs from `at` only along some axes.
fn through<const N: usize>(
    at: [usize; N],
    shape: [usize; N],
    is_free: impl Fn(usize) -> bool,
) -> impl Iterator<Item = [usize; N]> {
    block(move |axis| if is_free(axis) { 0..shape[axis] } else { at[axis]..at[axis] + 1 })
}

/// One element of a softmax.
pub fn softmax<T: Element, const N: usize>(
    softmax: Softmax,
    x: View<'_, T, N>,
    at: [usize; N],
) -> f64 {
    let line = || through(at, x.shape(), |axis| axis == softmax.axis).map(|index| get(x, index));
    let largest = line().fold(f64::NEG_INFINITY, f64::max);
    let (own, sum) = (get(x, at) - largest, line().map(|x| (x - largest).exp()).sum::<f64>());
    if softmax.is_logarithm { own - sum.ln() } else { own.exp() / sum }
}

/// One element of the gradient of a softmax whose result was `y`.
pub fn softmax_backward<T: Element, const N: usize>(
    softmax: Softmax,
    y: View<'_, T, N>,
    dy: View<'_, T, N>,
    at: [usize; N],
) -> f64 {
    let slope = |index| match softmax.is_logarithm {
        true => f64::from(index == at) - get(y, at).exp(),
        false => get(y, index) * (f64::from(index == at) - get(y, at)),
    };
    through(at, y.shape(), |axis| axis == softmax.axis).map(|i| get(dy, i) * slope(i)).sum()
}

/// The pixels that a window's result is made of, each with its weight.
fn shares<T: Element, const N: usize>(
    pooling: &Pooling,
    x: View<'_, T, N>,
    window: [usize; N],
) -> Vec<([usize; N], f64)> {
    let (mut pixels, mut padded) = (Vec::new(), 0);
    for tap in block::<N>(|axis| 0..axis.checked_sub(2).map_or(1, |axis| pooling.window[axis])) {
        let (mut pixel, mut is_padded) = (window, true);
        for axis in 2..N {
            let along = pooling.sliding.along(axis - 2);
            let place = window[axis] * along.stride + tap[axis] * along.dilation;
            is_padded &= place < along.before + x.shape()[axis] + along.after;
            pixel[axis] = place.wrapping_sub(along.before);
        }
        padded += usize::from(is_padded);
        pixels.extend((2..N).all(|axis| pixel[axis] < x.shape()[axis]).then_some(pixel));
    }
    let count = if pooling.kind == Kind::PaddedAverage { padded } else { pixels.len() };
    if pooling.kind != Kind::Max {
        return pixels.into_iter().map(|pixel| (pixel, 1.0 / count as f64)).collect();
    }
    let beats = |new: f64, old: f64| new > old || (new.is_nan() && !old.is_nan());
    let best = |old, new| if beats(get(x, new), get(x, old)) { new } else { old };
    pixels.into_iter().reduce(best).map(|pixel| (pixel, 1.0)).into_iter().collect()
}

/// One element of a pooling.
pub fn pool<T: Element, const N: usize>(
    pooling: &Pooling,
    x: View<'_, T, N>,
    at: [usize; N],
) -> f64 {
    match &shares(pooling, x, at)[..] {
        [] if pooling.kind == Kind::Max => f64::NEG_INFINITY,
        shares => shares.iter().map(|&(pixel, weight)| weight * get(x, pixel)).sum(),
    }
}

/// The whole gradient of the pooling of `x`, in row-major order.
pub fn pool_backward<T: Element, const N: usize>(
    pooling: &Pooling,
    x: View<'_, T, N>,
    dy: View<'_, T, N>,
) -> Vec<f64> {
    let layout = Layout::row_major(x.shape());
    let mut dx = vec![0.0; layout.len()];
    for window in Layout::row_major(dy.shape()).indices() {
        for (pixel, weight) in shares(pooling, x, window) {
            dx[layout.position(pixel)] += weight * get(dy, window);
        }
    }
    dx
}

/// The places whose squares damp an element, and the weight of each square.
fn neighbourhood<const N: usize>(
    lrn: &ResponseNormalization,
    shape: [usize; N],
    at: [usize; N],
    [before, after]: [usize; 2],
) -> (impl Iterator<Item = [usize; N]>, f64) {
    let axes = if lrn.is_across_channels { 1..2 } else { 2..N };
    let weight = lrn.alpha / (lrn.size as f64).powi(axes.len() as i32);
    let reach = move |axis: usize| match axes.contains(&axis) {
        true => at[axis].saturating_sub(before)..shape[axis].min(at[axis] + after + 1),
        false => at[axis]..at[axis] + 1,
    };
    (block(reach), weight)
}

fn energy<T: Element, const N: usize>(
    lrn: &ResponseNormalization,
    x: View<'_, T, N>,
    at: [usize; N],
) -> f64 {
    let (near, weight) = neighbourhood(lrn, x.shape(), at, [(lrn.size - 1) / 2, lrn.size / 2]);
    lrn.bias + weight * near.map(|index| get(x, index).powi(2)).sum::<f64>()
}

/// One element of a local response normalisation.
pub fn lrn<T: Element, const N: usize>(
    lrn: &ResponseNormalization,
    x: View<'_, T, N>,
    at: [usize; N],
) -> f64 {
    get(x, at) / energy(lrn, x, at).powf(lrn.beta)
}

/// One element of its gradient.
pub fn lrn_backward<T: Element, const N: usize>(
    lrn: &ResponseNormalization,
    x: View<'_, T, N>,
    dy: View<'_, T, N>,
    at: [usize; N],
) -> f64 {
    let (near, weight) = neighbourhood(lrn, x.shape(), at, [lrn.size / 2, (lrn.size - 1) / 2]);
    let slope = |index| {
        let energy = energy(lrn, x, index);
        let through_energy = 2.0 * lrn.beta * weight * get(x, at) * get(x, index) / energy;
        (f64::from(index == at) - through_energy) / energy.powf(lrn.beta)
    };
    near.map(|index| get(dy, index) * slope(index)).sum()
}

fn channel<const N: usize>(shape: [usize; N], channel: usize) -> impl Iterator<Item = [usize; N]> {
    through([channel; N], shape, |axis| axis != 1)
}

/// The mean and the uncorrected variance of one channel.
pub fn batch_statistics<T: Element, const N: usize>(x: View<'_, T, N>, own: usize) -> [f64; 2] {
    let values = || channel(x.shape(), own).map(|index| get(x, index));
    let count = values().count() as f64;
    let mean_of = |term: &dyn Fn(f64) -> f64| {
        let mut sum = Expected::default();
        values().for_each(|x| sum.add_product(term(x), 1.0));
        sum.value().re / count
    };
    let mean = mean_of(&|x| x);
    [mean, mean_of(&|x| (x - mean).powi(2))]
}

/// A channel's scale, shift, mean and deviation.
fn of_channel<S: Element>(known: &Normalization<'_, S>, channel: usize) -> [f64; 4] {
    let at = |vector: Slice<'_, S>| get(Vector::from(vector), [channel]);
    [at(known.scale), at(known.shift), at(known.mean), (at(known.variance) + known.epsilon).sqrt()]
}

/// One element of a batch normalisation.
pub fn batch_norm<T: Element, const N: usize>(
    known: &Normalization<'_, T::Compute>,
    x: View<'_, T, N>,
    at: [usize; N],
) -> f64 {
    let [scale, shift, mean, deviation] = of_channel(known, at[1]);
    scale * (get(x, at) - mean) / deviation + shift
}

/// The gradients of one channel's scale and shift.
pub fn batch_norm_gradients<T: Element, const N: usize>(
    known: &Normalization<'_, T::Compute>,
    x: View<'_, T, N>,
    dy: View<'_, T, N>,
    own: usize,
) -> [f64; 2] {
    let [.., mean, deviation] = of_channel(known, own);
    let indices = || channel(x.shape(), own);
    let of_scale = indices().map(|i| get(dy, i) * (get(x, i) - mean) / deviation).sum();
    [of_scale, indices().map(|index| get(dy, index)).sum()]
}

/// One element of the gradient of x, given [those of its channel](batch_norm_gradients).
pub fn batch_norm_backward<T: Element, const N: usize>(
    known: &Normalization<'_, T::Compute>,
    statistics: Statistics,
    [x, dy]: [View<'_, T, N>; 2],
    [of_scale, of_shift]: [f64; 2],
    at: [usize; N],
) -> f64 {
    let [scale, _, mean, deviation] = of_channel(known, at[1]);
    let count = (x.shape().iter().product::<usize>() / x.shape()[1]) as f64;
    let through_statistics = match statistics {
        Statistics::OfBatch => (of_shift + of_scale * (get(x, at) - mean) / deviation) / count,
        Statistics::Frozen => 0.0,
    };
    scale * (get(dy, at) - through_statistics) / deviation
}
