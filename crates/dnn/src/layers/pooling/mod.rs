//! Max and average pooling.

mod axis;
mod cpu;
mod gpu;

pub(crate) use gpu::{Params, Width};

use smallvec::SmallVec;
use wavelane_hal::Access;
use wavelane_hal::{ElementType, Float, View, ViewMut};
use wavelane_kcache::{apply, mirrored};
use wavelane_primitives::{Lines, Tensor, in_compute_type};

use super::image::{Image, slot};
use crate::convolution::AxisSettings;
use crate::error::{naming, require};
use crate::{Blend, Convolution, Dnn, Result};
use axis::Axis;

/// From this many taps on, windows that lie apart are averaged as lines, and their gradient is a map.
const LARGE_WINDOW: usize = 32;
/// The index of a window that lies wholly in the padding.
const NOWHERE: u32 = u32::MAX;

/// Mirrors `PoolingKind` in pooling.hip.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Kind {
    Max,
    Average,
    PaddedAverage,
}

/// What is taken from each window, and how the windows slide. A setting takes one value for each
/// spatial axis, outermost first. The stride is the window's size unless it is set.
///
/// ```
/// # use wavelane_dnn::Pooling;
/// let pooling = Pooling::max([3, 3]).stride([2, 2]).padding([1, 1]);
/// assert_eq!(pooling.output_shape([8, 64, 112, 112])?, [8, 64, 56, 56]);
/// # Ok::<(), wavelane_dnn::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pooling {
    pub(crate) kind: Kind,
    pub(crate) window: [usize; 3],
    axes: usize,
    pub(crate) sliding: Convolution,
    rounds_up: bool,
}

impl Pooling {
    fn new(kind: Kind, given: &[usize]) -> Self {
        let window = std::array::from_fn(|axis| given.get(axis).copied().unwrap_or(1));
        Self {
            kind,
            window,
            axes: given.len(),
            sliding: Convolution::new().stride(given),
            rounds_up: false,
        }
    }

    /// The largest element. NaN wins, and the padding never does.
    pub fn max(window: impl AsRef<[usize]>) -> Self {
        Self::new(Kind::Max, window.as_ref())
    }

    /// The mean of the elements that are not padding.
    pub fn average(window: impl AsRef<[usize]>) -> Self {
        Self::new(Kind::Average, window.as_ref())
    }

    /// The mean, with the padding counted as zeros.
    pub fn padded_average(window: impl AsRef<[usize]>) -> Self {
        Self::new(Kind::PaddedAverage, window.as_ref())
    }

    /// Sets the distance between windows.
    pub fn stride(self, stride: impl AsRef<[usize]>) -> Self {
        Self { sliding: self.sliding.stride(stride), ..self }
    }

    /// Sets the distance between a window's taps.
    pub fn dilation(self, dilation: impl AsRef<[usize]>) -> Self {
        Self { sliding: self.sliding.dilation(dilation), ..self }
    }

    /// Pads both ends of each axis.
    pub fn padding(self, padding: impl AsRef<[usize]>) -> Self {
        Self { sliding: self.sliding.padding(padding), ..self }
    }

    /// Pads the start of each axis by `before`, and its end by `after`.
    pub fn asymmetric_padding(
        self,
        before: impl AsRef<[usize]>,
        after: impl AsRef<[usize]>,
    ) -> Self {
        Self { sliding: self.sliding.asymmetric_padding(before, after), ..self }
    }

    /// Keeps a last window that overhangs the padded input, unless it starts in the padding.
    pub fn ceil_mode(self) -> Self {
        Self { rounds_up: true, ..self }
    }

    /// The shape of the result for images `x`.
    pub fn output_shape<const N: usize>(&self, x: [usize; N]) -> Result<[usize; N]> {
        const { assert!(N >= 3 && N <= 5, "a tensor has one to three spatial axes") };
        let axes = self.axes(&x)?;
        Ok(std::array::from_fn(
            |axis| {
                if axis < 2 { x[axis] } else { axes[slot(N, axis) - 2].windows }
            },
        ))
    }

    fn axes(&self, x: &[usize]) -> Result<[Axis; 3]> {
        let (rank, given) = (x.len(), self.axes);
        require((3..=5).contains(&rank), "x", || format!("it has {rank} axes, not 3 to 5"))?;
        require(given + 2 == rank, "window", || {
            format!("it has {given} values, for {} spatial axes", rank.saturating_sub(2))
        })?;
        // The windows of a depthwise convolution, where the input has room for one to overhang.
        let (mut roomy, mut filter, mut counts) = ([1; 5], [1; 5], [0; 5]);
        for axis in 0..given {
            let room =
                if self.rounds_up { self.sliding.along(axis).stride.saturating_sub(1) } else { 0 };
            (roomy[2 + axis], filter[2 + axis]) =
                (x[2 + axis].saturating_add(room), self.window[axis]);
        }
        let shaped =
            self.sliding.fill_output_shape(&roomy[..rank], &filter[..rank], &mut counts[..rank]);
        shaped.map_err(|error| match error {
            crate::Error::Invalid { field: "filter", reason } => {
                crate::Error::Invalid { field: "window", reason }
            }
            other => other,
        })?;

        let mut axes = [Axis::new(1, 1, 1, AxisSettings::UNIT); 3];
        for axis in 0..given {
            let (settings, pixels, windows) =
                (self.sliding.along(axis), x[2 + axis], counts[2 + axis]);
            let starts_in_padding = (windows - 1) * settings.stride >= pixels + settings.before;
            let windows = windows - usize::from(self.rounds_up && starts_in_padding);
            axes[3 - given + axis] = Axis::new(pixels, windows, self.window[axis], settings);
        }
        Ok(axes)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Pass {
    Forward,
    Backward,
}

/// One pass over tensors that have been checked.
struct Job {
    kind: Kind,
    pass: Pass,
    axes: [Axis; 3],
    source: Image,
    target: Image,
    indices: Option<Image>,
}

impl Job {
    /// The most sources that a place in the target has along each axis.
    fn reach(&self) -> [usize; 3] {
        self.axes.map(|axis| match self.pass {
            Pass::Forward => axis.taps.min(axis.pixels).max(1),
            Pass::Backward => axis.overlap().max(1),
        })
    }

    fn terms(&self) -> usize {
        self.reach().into_iter().fold(1, usize::saturating_mul)
    }

    /// What every average is divided by, if that is one number.
    fn uniform_divisor(&self) -> Option<usize> {
        let mut axes = self.axes.iter();
        axes.try_fold(1, |count, axis| {
            axis.taps.checked_mul(count).filter(|_| axis.is_uniform(self.kind))
        })
    }
}

/// They pass for `i32`, which is as wide.
fn indices_of<const N: usize, M: wavelane_hal::Mutability>(
    view: View<'_, u32, N, M>,
) -> Tensor<Access<'_>> {
    Tensor::new(view.access(), ElementType::I32, view.shape().into_iter().zip(view.strides()))
}

impl Dnn {
    /// Pools the images `x` into `y`.
    pub fn pool<T: Float, const N: usize>(
        &self,
        pooling: &Pooling,
        x: View<'_, T, N>,
        y: ViewMut<'_, T, N>,
    ) -> Result<()> {
        naming("pool", || pooling.run(self, Pass::Forward, [Tensor::of(x), Tensor::of(y)], None))
    }

    /// Max pooling that also says where each maximum is: the first such place, counted in row-major
    /// order within its own image and channel.
    pub fn pool_with_indices<T: Float, const N: usize>(
        &self,
        pooling: &Pooling,
        x: View<'_, T, N>,
        y: ViewMut<'_, T, N>,
        indices: ViewMut<'_, u32, N>,
    ) -> Result<()> {
        naming("pool_with_indices", || {
            pooling.run(
                self,
                Pass::Forward,
                [Tensor::of(x), Tensor::of(y)],
                Some(indices_of(indices)),
            )
        })
    }

    /// The gradient `dx` of the images, from the gradient `dy` of the result. Max pooling needs the
    /// [indices](Self::pool_with_indices), and averages take none.
    pub fn pool_backward<T: Float, const N: usize>(
        &self,
        pooling: &Pooling,
        dy: View<'_, T, N>,
        indices: Option<View<'_, u32, N>>,
        dx: ViewMut<'_, T, N>,
    ) -> Result<()> {
        naming("pool_backward", || {
            require(indices.is_some() || pooling.kind != Kind::Max, "indices", || {
                "max pooling needs them".to_owned()
            })?;
            pooling.run(
                self,
                Pass::Backward,
                [Tensor::of(dx), Tensor::of(dy)],
                indices.map(indices_of),
            )
        })
    }
}

impl Pooling {
    fn run<'a>(
        &self,
        dnn: &Dnn,
        pass: Pass,
        [x, y]: [Tensor<Access<'a>>; 2],
        indices: Option<Tensor<Access<'a>>>,
    ) -> Result<()> {
        let (axes, mut shape) = (self.axes(x.shape())?, SmallVec::<[_; 5]>::from_slice(x.shape()));
        shape[2..]
            .iter_mut()
            .zip(&axes[3 - self.axes..])
            .for_each(|(extent, axis)| *extent = axis.windows);
        y.shaped(if pass == Pass::Forward { "y" } else { "dy" }, &shape)?;
        if let Some(indices) = indices {
            require(self.kind == Kind::Max, "indices", || "only max pooling has them".to_owned())?;
            let pixels = axes.iter().fold(1, |count, axis| axis.pixels.saturating_mul(count));
            require(pixels <= NOWHERE as usize, "indices", || {
                format!("they cannot count {pixels} pixels")
            })?;
            indices.shaped("indices", &shape)?;
        }
        let accesses = SmallVec::<[_; 3]>::from_iter(
            [x, y].into_iter().chain(indices).map(|tensor| tensor.at),
        );
        dnn.stream().check_operands(&accesses)?;

        let [source, target] =
            if pass == Pass::Forward { [&x, &y] } else { [&y, &x] }.map(Image::of);
        let job = Job {
            kind: self.kind,
            pass,
            axes,
            source,
            target,
            indices: indices.as_ref().map(Image::of),
        };
        let lies_apart = |axis: &Axis| axis.is_uniform(Kind::Average) && axis.overlap() == 1;
        let averages_apart = self.kind != Kind::Max && axes.iter().all(lies_apart);
        let (taps, own_axes) = (job.uniform_divisor().unwrap_or(1), &axes[3 - self.axes..]);
        let covers = |axis: &Axis| axis.windows * axis.taps == axis.pixels;
        let has_long_runs = taps >= LARGE_WINDOW || target.is_channels_last();
        // SAFETY: the tensors have just been checked, and whole windows lie within x.
        unsafe {
            if target.shape.contains(&0) {
                Ok(())
            } else if averages_apart && pass == Pass::Forward && taps >= LARGE_WINDOW {
                let blend = Blend::new(1.0 / taps as f64, 0.0);
                dnn.sum_lines(Lines::per_offset(y.strides()), windows(&x, own_axes), y, blend)
            } else if averages_apart
                && pass == Pass::Backward
                && has_long_runs
                && axes.iter().all(covers)
            {
                let repeats = own_axes.iter().map(|axis| (axis.taps, 0));
                let dy = Tensor::new(y.at, y.element, y.axes().chain(repeats));
                Ok(dnn.context.scale(1.0 / taps as f64, dy, windows(&x, own_axes))?)
            } else if dnn.stream().device().is_cpu() {
                use cpu::run;
                Ok(dnn.context.on_host(&accesses, || in_compute_type!(x.element, run(&job)))?)
            } else {
                gpu::run(dnn, &job, &accesses)
            }
        }
    }
}

/// The images with the axes of their result, and then those of a window. None is padded.
fn windows<'a>(x: &Tensor<Access<'a>>, axes: &[Axis]) -> Tensor<Access<'a>> {
    let spatial = || axes.iter().zip(&x.strides()[2..]);
    let places = spatial()
        .map(|(axis, stride)| (axis.windows, stride.wrapping_mul(axis.stride.get() as isize)));
    let taps = spatial()
        .map(|(axis, stride)| (axis.taps, stride.wrapping_mul(axis.dilation.get() as isize)));
    Tensor::new(x.at, x.element, x.axes().take(2).chain(places).chain(taps))
}
