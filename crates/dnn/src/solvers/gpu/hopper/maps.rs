//! Describing tensors and windows to Hopper's TMA.

use wavelane_hal::{Im2col, TensorMap};
use wavelane_kcache::Result;
use wavelane_kcache::select::Declined;
use wavelane_primitives::plan::{Outcome, Running};
use wavelane_primitives::product::hopper::{LINE_ELEMENTS, Map};

use crate::form::Form;
use crate::tensor::{CHANNEL, GROUP, OUTER, PIXELS, Parts, X, Y, Z};

/// An image with one line for each pixel.
pub(super) fn matrix(image: Parts) -> Option<Map<3>> {
    Map::of_planes(image, [&[CHANNEL, GROUP], &PIXELS, &[]])
}

/// TMA's windows reach further in a flat image than in a volume.
#[derive(Clone, Copy)]
pub(super) enum Image {
    Flat(Map<4>),
    Volume(Map<5>),
}

pub(super) fn image(image: Parts, is_flat: bool) -> Option<Image> {
    match is_flat {
        true => Map::of_planes(image, [&[CHANNEL, GROUP], &[X], &[Y], &[OUTER]]).map(Image::Flat),
        false => Map::of_planes(image, [&[CHANNEL, GROUP], &[X], &[Y], &[Z], &[OUTER]])
            .map(Image::Volume),
    }
}

pub(super) fn filter(filter: Parts) -> Option<Map<5>> {
    Map::of_planes(filter, [&[CHANNEL], &[X], &[Y], &[Z], &[OUTER, GROUP]])
}

/// How windows slide along the width, the height and the depth, within TMA's ranges.
#[derive(Clone, Copy)]
pub(super) struct Windows([Sliding; 3]);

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
        let (reach, refusal) = match form.is_flat() {
            true => (128, "takes padding and filter reach up to 127"),
            false => (16, "takes padding and filter reach up to 15 in a volume"),
        };
        let along = |axis: usize| {
            let ends = phases.iter().flat_map(|phase| {
                [0, phase.w.shape[axis] - 1].map(|tap| phase.slides[axis - Z].pixel(0, tap))
            });
            let (first, last_tap) = (ends.clone().min().unwrap_or(0), ends.max().unwrap_or(0));
            let slide = form.slides[axis - Z];
            let last = first + ((form.y.shape[axis] - 1) * slide.step) as isize;
            let corners = [first, last + 1 - form.x.shape[axis] as isize];
            let is_in_range =
                last_tap - first < 2 * reach && corners.iter().all(|c| (-reach..reach).contains(c));
            Declined::unless(is_in_range, refusal)?;
            let step = if form.y.shape[axis] > 1 { slide.step } else { 1 };
            Declined::unless(step <= 8, "takes strides up to 8")?;
            Ok(Sliding {
                first_corner: corners[0] as i32,
                last_corner: corners[1] as i32,
                step: step as i32,
                dilation: slide.dilation as i32,
            })
        };
        Ok(Self([along(X)?, along(Y)?, along(Z)?]))
    }

    /// A map for tiles of `count` windows.
    pub fn map(&self, running: &Running<'_>, image: &Image, count: u32) -> Result<TensorMap> {
        let im2col = Im2col {
            lower_corner: self.0.map(|axis| axis.first_corner),
            upper_corner: self.0.map(|axis| axis.last_corner),
            step: self.0.map(|axis| axis.step as u32),
            channels: LINE_ELEMENTS,
            windows: count,
        };
        Ok(match image {
            Image::Flat(map) => TensorMap::im2col(running.device(), &map.source(running), &im2col),
            Image::Volume(map) => {
                TensorMap::im2col(running.device(), &map.source(running), &im2col)
            }
        }?)
    }

    /// How far from a window's corner a phase's first tap lies.
    pub fn first_tap(&self, phase: &Form) -> [i32; 3] {
        [0, 1, 2].map(|i| phase.slides[2 - i].origin as i32 - self.0[i].first_corner)
    }

    /// As the kernels' parameters have it.
    pub fn sliding(&self) -> [[i32; 3]; 3] {
        let axes = self.0.map(|axis| [axis.first_corner, axis.step, axis.dilation]);
        std::array::from_fn(|field| axes.map(|axis| axis[field]))
    }
}
