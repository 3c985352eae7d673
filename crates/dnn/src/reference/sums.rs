//! The sums of a convolution.

use std::marker::PhantomData;
use std::ops::Range;

use wavelane_hal::{DevicePtr, Element, ElementType, Layout, View, bf16, f16, threads};
use wavelane_kcache::verify::Expected;

use crate::convolution::AxisSettings;
use crate::problem::{CallersTensor, callers_axes, tensor_of};
use crate::{Convolution, Direction, Operand, Problem};

/// A sum with this many terms is worth several threads.
const LONG_SUM: usize = 1 << 15;
/// What a solver of the normwise class may get wrong in one output, relative to a typical output.
const NORMWISE_ERROR: f64 = 1e-4;

type Index = [usize; 5];

/// The sums of one direction of a convolution, which can be computed one at a time.
#[derive(Debug, Clone, Copy)]
pub struct Sums<'a, const N: usize> {
    loops: Loops,
    views: PhantomData<&'a ()>,
}

impl<'a, const N: usize> Sums<'a, N> {
    /// `a` and `b` are the inputs of that direction's call, in its order. If the call would refuse
    /// them, the sums mean nothing.
    pub fn new<T: Operand>(
        direction: Direction,
        &convolution: &Convolution,
        a: View<'a, T, N>,
        b: View<'a, T, N>,
    ) -> Self {
        let inputs = [a, b].map(|view| Input {
            array: tensor_of(view),
            address: view.get([0; N]).map(|_| view.access().address()),
        });
        let tolerance = |terms| Expected::of_sum(0.0, 1.0, terms).tolerance::<T::Compute>();
        let loops =
            Loops { direction, convolution, rank: N, inputs, tolerance, least_tolerance: 0.0 };
        Self { loops, views: PhantomData }
    }

    /// For views that have more spatial axes than the problem, of length one and before its own.
    pub(crate) fn of<T: Operand>(problem: &Problem, a: View<'a, T, N>, b: View<'a, T, N>) -> Self {
        let mut sums = Self::new(problem.direction, &problem.convolution, a, b);
        sums.loops.rank = problem.arrays[0].rank;
        sums
    }

    /// Allows each output the error of a Winograd or FFT solver, which grows with its neighbours:
    /// 1e-4 of a typical output, if the inputs are independent and have zero mean.
    pub fn normwise(mut self) -> Self {
        self.loops.least_tolerance = NORMWISE_ERROR * self.loops.typical_output();
        self
    }

    /// One element of the result.
    pub fn output(&self, index: [usize; N]) -> Expected {
        let mut at = [0; 5];
        callers_axes(N).zip(index).for_each(|(axis, index)| at[axis] = index);
        self.loops.output(at)
    }
}

/// [`Sums`] without its types, always with three spatial axes.
#[derive(Debug, Clone, Copy)]
struct Loops {
    direction: Direction,
    convolution: Convolution,
    /// That of the tensors that the convolution's settings are for.
    rank: usize,
    inputs: [Input; 2],
    /// The error allowed to a sum of this many terms whose absolute values add up to one.
    tolerance: fn(usize) -> f64,
    /// The error allowed to any output, however small its terms.
    least_tolerance: f64,
}

#[derive(Debug, Clone, Copy)]
struct Input {
    array: CallersTensor,
    /// `None` unless there are elements, and they are on the CPU.
    address: Option<DevicePtr>,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    value: f64,
    /// What the additions have lost.
    correction: f64,
    magnitude: f64,
    terms: usize,
    /// Whether an infinity or NaN lies over the padding.
    may_be_nan: bool,
}

impl Sum {
    #[inline]
    fn plus(self, other: Self) -> Self {
        let value = self.value + other.value;
        let absorbed = value - self.value;
        let lost = (self.value - (value - absorbed)) + (other.value - absorbed);
        Self {
            value,
            correction: self.correction + (other.correction + lost),
            magnitude: self.magnitude + other.magnitude,
            terms: self.terms + other.terms,
            may_be_nan: self.may_be_nan || other.may_be_nan,
        }
    }
}

impl Loops {
    fn output(&self, at: Index) -> Expected {
        let [a, b] = &self.inputs;
        let Sum { value, correction, magnitude, terms, may_be_nan } =
            match (self.direction, self.convolution.is_transposed) {
                (Direction::Forward, false) | (Direction::BackwardData, true) => {
                    self.over_window(a, b, at)
                }
                (Direction::Forward | Direction::BackwardData, _) => self.over_windows(a, b, at),
                (Direction::BackwardWeights, false) => self.over_images(a, b, at),
                (Direction::BackwardWeights, true) => self.over_images(b, a, at),
            };
        // Even an output with no terms gets some of its neighbours' errors.
        let terms = terms.max((self.least_tolerance > 0.0).into());
        let per_magnitude = (self.tolerance)(terms);
        let least = if per_magnitude > 0.0 { self.least_tolerance / per_magnitude } else { 0.0 };
        let value = if correction.is_finite() { value + correction } else { value };
        let expected = Expected::of_sum(value, magnitude.max(least), terms);
        if may_be_nan { expected.or_nan() } else { expected }
    }

    fn typical_output(&self) -> f64 {
        let [a, b] = self.inputs.each_ref().map(|input| {
            let layout = Layout::row_major(input.array.shape);
            let sample = (0..layout.len()).step_by(layout.len() / 1021 + 1);
            let elements = sample.clone().map(|rank| input.line(layout.nth_index(rank), 0, 1));
            let squares: f64 = elements.map(|element| dot(element, element, 1).value).sum();
            (squares / sample.len().max(1) as f64).sqrt()
        });
        let shape = self.inputs[1].array.shape;
        let summed = match (self.direction, self.convolution.is_transposed) {
            (Direction::BackwardWeights, _) => shape[0],
            (Direction::Forward, false) | (Direction::BackwardData, true) => shape[1],
            _ => self.per_group(shape[0]),
        };
        a * b * shape[2..].iter().fold(summed as f64, |terms, &extent| terms * extent as f64).sqrt()
    }

    fn along(&self, axis: usize) -> AxisSettings {
        let own = (axis + self.rank).checked_sub(7);
        own.map_or(AxisSettings::UNIT, |axis| self.convolution.along(axis))
    }

    /// The pixel under a tap of a window. One in the padding is beyond any image.
    fn pixel(&self, axis: usize, window: usize, tap: usize) -> usize {
        let AxisSettings { stride, dilation, before, .. } = self.along(axis);
        let padded = window.wrapping_mul(stride).wrapping_add(tap.wrapping_mul(dilation));
        padded.wrapping_sub(before)
    }

    fn per_group(&self, channels: usize) -> usize {
        channels / self.convolution.groups.max(1)
    }

    /// y[n, k, p] = Σ x[n, c, pixel(p, t)] · w[k, c, t]
    fn over_window(&self, x: &Input, w: &Input, at: Index) -> Sum {
        let [filters, channels, ..] = w.array.shape;
        let of_tap = |mut in_w: Index| {
            let mut in_x = at;
            (in_x[1], in_w[0]) = (at[1] / self.per_group(filters).max(1) * channels, at[1]);
            (2..5).for_each(|axis| in_x[axis] = self.pixel(axis, at[axis], in_w[axis]));
            let is_inside = (2..5).all(|axis| in_x[axis] < x.array.shape[axis]);
            let filter = w.line(in_w, 1, 1);
            if is_inside {
                dot(x.line(in_x, 1, 1), filter, channels)
            } else {
                padded(filter, channels)
            }
        };
        w.indices(2..5).map(of_tap).fold(Sum::default(), Sum::plus)
    }

    /// dx[n, c, i] = Σ dy[n, k, p] · w[k, c, t], where pixel(p, t) = i
    fn over_windows(&self, dy: &Input, w: &Input, at: Index) -> Sum {
        let (filters, channels) = (self.per_group(w.array.shape[0]), w.array.shape[1].max(1));
        let of_tap = |mut in_w: Index| {
            let mut in_dy = at;
            (in_w[0], in_w[1]) = (at[1] / channels * filters, at[1] % channels);
            in_dy[1] = in_w[0];
            for axis in 2..5 {
                let distance = at[axis].wrapping_sub(self.pixel(axis, 0, in_w[axis])).cast_signed();
                let stride = self.along(axis).stride.cast_signed();
                (distance.checked_rem(stride)? == 0).then_some(())?;
                in_dy[axis] = (distance / stride).cast_unsigned();
            }
            let filter = w.line(in_w, 0, 1);
            Some(match (2..5).all(|axis| in_dy[axis] < dy.array.shape[axis]) {
                true => dot(dy.line(in_dy, 1, 1), filter, filters),
                false => padded(filter, filters),
            })
        };
        w.indices(2..5).filter_map(of_tap).fold(Sum::default(), Sum::plus)
    }

    /// dw[k, c, t] = Σ x[n, c, pixel(p, t)] · dy[n, k, p]
    fn over_images(&self, x: &Input, dy: &Input, at: Index) -> Sum {
        let [images, filters, depth, height, width] = dy.array.shape;
        let group = at[0] / self.per_group(filters).max(1);
        let channel = group * self.per_group(x.array.shape[1]) + at[1];
        let is_inside = |&window: &usize| self.pixel(4, window, at[4]) < x.array.shape[4];
        let first = (0..width).find(is_inside).unwrap_or(0);
        let count = (first..width).take_while(is_inside).count();
        let of_image = |image| {
            let of_row = |mut in_dy: Index| {
                (in_dy[0], in_dy[1], in_dy[4]) = (image, at[0], first);
                let mut in_x = in_dy;
                in_x[1] = channel;
                (2..5).for_each(|axis| in_x[axis] = self.pixel(axis, in_dy[axis], at[axis]));
                let is_inside = (2..4).all(|axis| in_x[axis] < x.array.shape[axis]);
                let pixels = x.line(in_x, 4, self.along(4).stride);
                let from = |window| dy.line([image, at[0], in_dy[2], in_dy[3], window], 4, 1);
                if !is_inside {
                    return padded(from(0), width);
                }
                let ends =
                    padded(from(0), first).plus(padded(from(first + count), width - first - count));
                dot(pixels, from(first), count).plus(ends)
            };
            dy.indices(2..4).map(of_row).fold(Sum::default(), Sum::plus)
        };
        if images * depth * height * width < LONG_SUM {
            return (0..images).map(of_image).fold(Sum::default(), Sum::plus);
        }
        threads::map(images, &of_image).into_iter().fold(Sum::default(), Sum::plus)
    }
}

impl Input {
    /// Every index that is zero outside `axes`.
    fn indices(&self, axes: Range<usize>) -> impl Iterator<Item = Index> {
        let extent = |axis| if axes.contains(&axis) { self.array.shape[axis] } else { 1 };
        Layout::row_major(std::array::from_fn(extent)).indices()
    }

    fn line(&self, first: Index, axis: usize, step: usize) -> Line<'_> {
        Line { input: self, first, axis, step }
    }
}

/// Evenly spaced elements of an input.
#[derive(Clone, Copy)]
struct Line<'a> {
    input: &'a Input,
    first: Index,
    axis: usize,
    step: usize,
}

impl Line<'_> {
    /// The first `count` elements, if the input has them all. `T` is its type.
    fn take<T: Element>(self, count: usize) -> Option<impl Iterator<Item = f64>> {
        let (mut last, CallersTensor { shape, strides, .. }) = (self.first, self.input.array);
        last[self.axis] = last[self.axis].checked_add((count - 1).checked_mul(self.step)?)?;
        let address = self.input.address.filter(|_| (0..5).all(|axis| last[axis] < shape[axis]))?;
        let offset = (0..5).map(|axis| self.first[axis] as isize * strides[axis]).sum();
        let first = address.as_ptr::<T>().wrapping_offset(offset);
        let stride = strides[self.axis].wrapping_mul(self.step as isize);
        // SAFETY: the borrowed view holds the last of these indices, and so the lower ones.
        let read = move |i: isize| unsafe { first.offset(i * stride).read() }.widen().to_c64().re;
        Some((0..count as isize).map(read))
    }
}

/// NaN if an input lacks an element, so that a check of the wrong thing cannot pass.
fn dot(a: Line<'_>, b: Line<'_>, terms: usize) -> Sum {
    fn of<T: Element>(a: Line<'_>, b: Line<'_>, terms: usize) -> Option<Sum> {
        let mut sum = Sum { terms, ..Sum::default() };
        for (a, b) in a.take::<T>(terms)?.zip(b.take::<T>(terms)?) {
            sum = sum.plus(Sum { value: a * b, magnitude: (a * b).abs(), ..Sum::default() });
        }
        Some(sum)
    }

    let sum = match a.input.array.element {
        _ if terms == 0 => Some(Sum::default()),
        ElementType::F16 => of::<f16>(a, b, terms),
        ElementType::Bf16 => of::<bf16>(a, b, terms),
        ElementType::F32 => of::<f32>(a, b, terms),
        ElementType::F64 => of::<f64>(a, b, terms),
        ElementType::I8 => of::<i8>(a, b, terms),
        _ => None,
    };
    sum.unwrap_or(Sum { value: f64::NAN, ..Sum::default() })
}

/// What elements give that meet the padding. A solver may skip them, or multiply them by zero.
fn padded(line: Line<'_>, count: usize) -> Sum {
    Sum { may_be_nan: !dot(line, line, count).magnitude.is_finite(), ..Sum::default() }
}
