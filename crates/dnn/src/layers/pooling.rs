//! Max and average pooling.

use smallvec::SmallVec;
use wavelane_hal::{ElementType, Float, LongSum, View, ViewMut};

use super::grid::{Grid, Index, Teams, Tensor, Walk, slot};
use super::{Family, LayerKernel};
use crate::convolution::AxisSettings;
use crate::error::{naming, require};
use crate::{Convolution, Dnn, Result};

const PACK_BYTES: usize = 16;
/// The kernel for packs adds up a window in plain arithmetic.
const MOST_TAPS_IN_PACKS: usize = 1 << 12;
/// Too few to fill a GPU with one thread each.
const FEW_WINDOWS: usize = 1 << 15;
/// The index of a window that lies wholly in the padding.
const NOWHERE: u32 = u32::MAX;

/// Mirrors `Kind` in pooling.hip.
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
        Ok(std::array::from_fn(|axis| {
            if axis < 2 { x[axis] } else { axes[slot(N, axis) - 2].windows as usize }
        }))
    }

    fn axes(&self, x: &[usize]) -> Result<[Axis; 3]> {
        let (rank, given) = (x.len(), self.axes);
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

/// Mirrors `Axis` in pooling.hip.
#[derive(Clone, Copy)]
#[repr(C)]
struct Axis {
    pixels: i64,
    windows: i64,
    taps: i64,
    stride: i64,
    dilation: i64,
    before: i64,
    after: i64,
}

impl Axis {
    fn new(pixels: usize, windows: usize, taps: usize, settings: AxisSettings) -> Self {
        let AxisSettings { stride, dilation, before, after, .. } = settings;
        let [pixels, windows, taps, stride, dilation, before, after] =
            [pixels, windows, taps, stride, dilation, before, after].map(|size| size as i64);
        Self { pixels, windows, taps, stride, dilation, before, after }
    }

    /// The places of a window's taps from `low` up to `high`.
    fn within(
        self,
        window: usize,
        low: i64,
        high: i64,
    ) -> impl ExactSizeIterator<Item = usize> + Clone {
        let start = window as i64 * self.stride - self.before;
        let up_to = |limit: i64| {
            self.taps.min(((limit - start).max(0) + self.dilation - 1) / self.dilation) as usize
        };
        (up_to(low)..up_to(high)).map(move |tap| (start + tap as i64 * self.dilation) as usize)
    }

    /// The windows that have a tap on this pixel.
    fn over(self, pixel: usize) -> impl Iterator<Item = usize> + Clone {
        let padded = pixel as i64 + self.before;
        let distances = (0..(padded / self.stride + 1).min(self.windows))
            .rev()
            .map(move |window| (window, padded - window * self.stride));
        let reaching =
            distances.take_while(move |(_, distance)| *distance <= (self.taps - 1) * self.dilation);
        reaching
            .filter(move |(_, distance)| distance % self.dilation == 0)
            .map(|(window, _)| window as usize)
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    walk: Walk,
    source: Grid,
    target: Grid,
    indices: Grid,
    axes: [Axis; 3],
    teams: Teams,
    kind: Kind,
    is_backward: u32,
    has_packs: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Forward,
    Backward,
}

impl Dnn {
    /// Pools the images `x` into `y`.
    pub fn pool<T: Float, const N: usize>(
        &self,
        pooling: &Pooling,
        x: View<'_, T, N>,
        y: ViewMut<'_, T, N>,
    ) -> Result<()> {
        naming("pool", || {
            pooling.run(self, T::TYPE, Pass::Forward, [Tensor::of(x), Tensor::of(y)], None)
        })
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
                T::TYPE,
                Pass::Forward,
                [Tensor::of(x), Tensor::of(y)],
                Some(Tensor::of(indices)),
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
                T::TYPE,
                Pass::Backward,
                [Tensor::of(dx), Tensor::of(dy)],
                indices.map(Tensor::of),
            )
        })
    }
}

impl Pooling {
    fn run<'a>(
        &self,
        dnn: &Dnn,
        element: ElementType,
        pass: Pass,
        [x, y]: [Tensor<'a>; 2],
        indices: Option<Tensor<'a>>,
    ) -> Result<()> {
        let given: SmallVec<[_; 5]> = (0..x.rank).map(|axis| x.shape[slot(x.rank, axis)]).collect();
        let (axes, [images, channels, depth, rows, columns]) = (self.axes(&given)?, x.shape);
        let shape = [
            images,
            channels,
            axes[0].windows as usize,
            axes[1].windows as usize,
            axes[2].windows as usize,
        ];
        y.shaped(if pass == Pass::Forward { "y" } else { "dy" }, shape)?;
        if let Some(indices) = indices {
            require(self.kind == Kind::Max, "indices", || "only max pooling has them".to_owned())?;
            let pixels = depth * rows * columns;
            require(pixels <= NOWHERE as usize, "indices", || {
                format!("they cannot count {pixels} pixels")
            })?;
            indices.shaped("indices", shape)?;
        }

        let (source, target) = if pass == Pass::Forward { (x, y) } else { (y, x) };
        let (mut walk, taps) =
            (target.walk(), axes.map(|axis| axis.taps.min(axis.pixels) as usize));
        let pack = PACK_BYTES / element.size();
        let has_packs = pass == Pass::Forward
            && indices.is_none()
            && dnn.stream().device().properties().architecture.is_gpu()
            && [axes[0].pixels, axes[0].windows, axes[0].taps] == [1; 3]
            && axes[0].before == 0
            && taps.iter().product::<usize>() <= MOST_TAPS_IN_PACKS
            && [x, y].iter().all(|image| image.has_packs(pack));
        if has_packs {
            walk.shape[1] /= pack;
        }
        // A team's members take whole rows, so a small window gets one thread unless there are few.
        let steps = match (pass, taps[0] * taps[1]) {
            (Pass::Forward, rows @ 16..) => 4 * rows,
            (Pass::Forward, rows @ 4..) if walk.count() <= FEW_WINDOWS => 8 * rows,
            _ => 1,
        };
        let teams = Teams::new(
            walk.count(),
            steps,
            walk.is_channels_last() && source.walk().is_channels_last(),
        );
        let params = Params {
            walk,
            source: source.grid(),
            target: target.grid(),
            indices: Grid::or_absent(indices),
            axes,
            teams,
            kind: self.kind,
            is_backward: (pass == Pass::Backward).into(),
            has_packs: has_packs.into(),
        };
        let accesses: SmallVec<[_; 3]> =
            [x, y].into_iter().chain(indices).map(|tensor| tensor.access).collect();
        // SAFETY: the axes keep within both shapes, and the indices are only compared.
        unsafe {
            let on_cpu = || match pass {
                Pass::Forward => {
                    walk.share(taps.iter().product(), |window| params.pool(element, window))
                }
                Pass::Backward => walk.share(1, |pixel| params.gather(element, pixel)),
            };
            dnn.run_layer(
                LayerKernel(Family::Pool, element),
                walk.count().saturating_mul(teams.size()),
                &params,
                &accesses,
                on_cpu,
            )
        }
    }
}

/// The kernel's steps, for the CPU. They need the grids to be on the host.
impl Params {
    fn divisor(&self, window: Index) -> f64 {
        let count = |(axis, window): (&Axis, &usize)| match self.kind {
            Kind::PaddedAverage => {
                axis.within(*window, -axis.before, axis.pixels + axis.after).len() as f64
            }
            _ => axis.within(*window, 0, axis.pixels).len() as f64,
        };
        self.axes.iter().zip(&window[2..]).map(count).product::<f64>().max(1.0)
    }

    fn flat_index(&self, [.., z, y, x]: Index) -> u32 {
        ((z * self.axes[1].pixels as usize + y) * self.axes[2].pixels as usize + x) as u32
    }

    unsafe fn pool(&self, element: ElementType, window: Index) {
        let taps = [0, 1, 2]
            .map(|axis| self.axes[axis].within(window[2 + axis], 0, self.axes[axis].pixels));
        let (mut sum, mut largest, mut place) = (LongSum::default(), f64::NEG_INFINITY, NOWHERE);
        // SAFETY: the caller's promise.
        unsafe {
            each_of(window, taps, |pixel| {
                let value = self.source.get(element, pixel);
                sum += value;
                if place == NOWHERE || value > largest || (value.is_nan() && !largest.is_nan()) {
                    (largest, place) = (value, self.flat_index(pixel).min(NOWHERE - 1));
                }
            });
            self.target.set(
                element,
                window,
                if self.kind == Kind::Max { largest } else { sum.value / self.divisor(window) },
            );
            if self.indices.exists() {
                self.indices.pointer::<u32>(window).write(place);
            }
        }
    }

    unsafe fn gather(&self, element: ElementType, pixel: Index) {
        let (windows, mut sum) =
            ([0, 1, 2].map(|axis| self.axes[axis].over(pixel[2 + axis])), LongSum::default());
        // SAFETY: the caller's promise.
        unsafe {
            each_of(pixel, windows, |window| {
                if self.kind != Kind::Max {
                    sum += self.source.get(element, window) / self.divisor(window);
                } else if self.indices.pointer::<u32>(window).read() == self.flat_index(pixel) {
                    sum += self.source.get(element, window);
                }
            });
            self.target.set(element, pixel, sum.value);
        }
    }
}

/// Visits every combination of these places, in one image and channel.
fn each_of<I: Iterator<Item = usize> + Clone>(
    [image, channel, ..]: Index,
    [depths, rows, columns]: [I; 3],
    mut visit: impl FnMut(Index),
) {
    for z in depths {
        for y in rows.clone() {
            columns.clone().for_each(|x| visit([image, channel, z, y, x]));
        }
    }
}
