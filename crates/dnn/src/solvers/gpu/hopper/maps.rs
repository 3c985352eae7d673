//! Describing tensors and windows to Hopper's TMA.

use wavelane_hal::{Im2col, TensorMap, TensorMapSource};
use wavelane_kcache::Result;
use wavelane_kcache::select::Declined;
use wavelane_primitives::tiling::{LINE_ELEMENTS, SPLIT_PLANES, mappable_strides};

use crate::form::Form;
use crate::recipe::{Outcome, Running};
use crate::tensor::{CHANNEL, GROUP, OUTER, PIXELS, Tensor, X, Y, Z};

/// A tensor that TMA can address.
#[derive(Clone, Copy)]
pub(super) struct Map<const N: usize> {
    tensor: Tensor,
    shape: [usize; N],
    strides: [usize; N],
}

impl<const N: usize> Map<N> {
    /// Each of the map's axes runs through some of the tensor's.
    pub fn new(tensor: Tensor, axes: [&[usize]; N]) -> Option<Self> {
        let (shape, mut strides) = (axes.map(|axes| tensor.count(axes)), [0; N]);
        for (stride, axes) in strides.iter_mut().zip(axes) {
            *stride = tensor.merged_stride(axes)?;
        }
        let strides = mappable_strides(tensor.element, shape, strides)
            .filter(|_| tensor.is_aligned_to(16))?;
        Some(Self { tensor, shape, strides })
    }

    /// With the planes of a split tensor, if it has a stride for them, along the last axis.
    pub fn in_planes(mut self, plane_stride: Option<usize>) -> Self {
        if let Some(stride) = plane_stride {
            self.strides[N - 1] = stride / self.shape[N - 1];
            self.shape[N - 1] *= SPLIT_PLANES;
        }
        self
    }

    fn source(&self, running: &Running<'_>) -> TensorMapSource<N> {
        let Self { tensor, shape, strides } = *self;
        TensorMapSource {
            address: running.address(&tensor),
            element: tensor.element,
            shape,
            strides,
        }
    }

    pub fn tiled(&self, running: &Running<'_>, tile: [u32; N]) -> Result<TensorMap> {
        Ok(TensorMap::tiled(running.device(), &self.source(running), tile)?)
    }
}

impl Map<3> {
    /// An image with one line for each pixel.
    pub fn matrix(image: Tensor) -> Option<Self> {
        Self::new(image, [&[CHANNEL, GROUP], &PIXELS, &[]])
    }
}

impl Map<4> {
    pub fn image(image: Tensor) -> Option<Self> {
        Self::new(image, [&[CHANNEL, GROUP], &[X], &[Y], &[OUTER]])
    }

    pub fn filter(filter: Tensor) -> Option<Self> {
        Self::new(filter, [&[CHANNEL], &[X], &[Y], &[OUTER, GROUP]])
    }

    /// A map for tiles of `count` windows.
    pub fn im2col(
        &self,
        running: &Running<'_>,
        windows: &Windows,
        count: u32,
    ) -> Result<TensorMap> {
        let im2col = Im2col {
            lower_corner: windows.0.map(|axis| axis.first_corner),
            upper_corner: windows.0.map(|axis| axis.last_corner),
            step: windows.0.map(|axis| axis.step as u32),
            channels: LINE_ELEMENTS,
            windows: count,
        };
        Ok(TensorMap::im2col(running.device(), &self.source(running), &im2col)?)
    }
}

/// How windows slide along the width and the height, within TMA's ranges.
#[derive(Clone, Copy)]
pub(super) struct Windows([Sliding; 2]);

#[derive(Clone, Copy)]
struct Sliding {
    /// Relative to the first pixel, and to the last.
    first_corner: i32,
    last_corner: i32,
    step: i32,
    dilation: i32,
}

impl Windows {
    /// For the windows of `form`, whose corners lie under the earliest tap of any of the phases.
    pub fn new(form: &Form, phases: &[Form]) -> Outcome<Self> {
        let along = |axis: usize| {
            let ends = phases.iter().flat_map(|phase| {
                [0, phase.w.shape[axis] - 1].map(|tap| phase.slides[axis - Z].pixel(0, tap))
            });
            let (first, last_tap) = (ends.clone().min().unwrap_or(0), ends.max().unwrap_or(0));
            let slide = form.slides[axis - Z];
            let last = first + ((form.y.shape[axis] - 1) * slide.step) as isize;
            let corners = [first, last + 1 - form.x.shape[axis] as isize];
            let is_in_range =
                last_tap - first < 256 && corners.iter().all(|c| (-128..128).contains(c));
            Declined::unless(is_in_range, "takes padding and filter reach up to 127")?;
            Declined::unless(slide.step <= 8, "takes strides up to 8")?;
            Ok(Sliding {
                first_corner: corners[0] as i32,
                last_corner: corners[1] as i32,
                step: slide.step as i32,
                dilation: slide.dilation as i32,
            })
        };
        Ok(Self([along(X)?, along(Y)?]))
    }

    /// How far from a window's corner a phase's first tap lies.
    pub fn first_tap(&self, phase: &Form) -> [i32; 2] {
        [0, 1].map(|i| phase.slides[2 - i].origin as i32 - self.0[i].first_corner)
    }

    /// As the kernels' parameters have it.
    pub fn sliding(&self) -> [[i32; 2]; 3] {
        let [x, y] = self.0.map(|axis| [axis.first_corner, axis.step, axis.dilation]);
        std::array::from_fn(|field| [x[field], y[field]])
    }
}
