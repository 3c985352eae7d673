//! How windows slide along one axis.

use std::ops::Range;

use wavelane_kcache::{apply, mirrored};
use wavelane_primitives::Radix;

use super::Kind;
use crate::convolution::AxisSettings;

/// Mirrors `PoolingAxis` in pooling.hip.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Axis {
    pub pixels: usize,
    pub windows: usize,
    pub taps: usize,
    pub before: usize,
    after: usize,
    pub stride: Radix,
    pub dilation: Radix,
}

impl Axis {
    pub fn new(pixels: usize, windows: usize, taps: usize, settings: AxisSettings) -> Self {
        let AxisSettings { stride, dilation, before, after, .. } = settings;
        Self {
            pixels,
            windows,
            taps,
            before,
            after,
            stride: Radix::new(stride),
            dilation: Radix::new(dilation),
        }
    }

    /// The pixel under a tap of a window, which is not in the padding.
    #[inline(always)]
    pub fn pixel(&self, window: usize, tap: usize) -> usize {
        window * self.stride.get() + tap * self.dilation.get() - self.before
    }

    /// The taps of a window that are not in the padding.
    #[inline(always)]
    pub fn taps_of(&self, window: usize) -> Range<usize> {
        let padded = self.before..self.before + self.pixels;
        steps_within(window * self.stride.get(), self.dilation.get(), self.taps, padded)
    }

    /// The windows whose tap of this number lies on one of these pixels.
    #[inline(always)]
    pub fn windows_at(&self, tap: usize, pixels: Range<usize>) -> Range<usize> {
        let padded = self.before + pixels.start..self.before + pixels.end;
        steps_within(tap * self.dilation.get(), self.stride.get(), self.windows, padded)
    }

    /// The windows that reach over one of these pixels.
    #[inline(always)]
    pub fn windows_over(&self, pixels: Range<usize>) -> Range<usize> {
        let starts =
            (self.before + pixels.start).saturating_sub((self.taps - 1) * self.dilation.get());
        steps_within(0, self.stride.get(), self.windows, starts..self.before + pixels.end)
    }

    /// Whether a window that reaches over a pixel has a tap on it.
    #[inline(always)]
    pub fn touches(&self, window: usize, pixel: usize) -> bool {
        let dilation = self.dilation.get();
        dilation == 1 || (pixel + self.before - window * self.stride.get()).is_multiple_of(dilation)
    }

    /// The taps of a window that count towards its average.
    #[inline(always)]
    pub fn divisor(&self, kind: Kind, window: usize) -> usize {
        let padded = 0..self.before + self.pixels + self.after;
        match kind {
            Kind::PaddedAverage => {
                steps_within(window * self.stride.get(), self.dilation.get(), self.taps, padded)
                    .len()
            }
            _ => self.taps_of(window).len(),
        }
    }

    /// Whether every tap of every window counts.
    pub fn is_uniform(&self, kind: Kind) -> bool {
        [0, self.windows.saturating_sub(1)]
            .iter()
            .all(|&window| self.divisor(kind, window) == self.taps)
    }

    /// A bound on every place that is worked out along it.
    pub fn span(&self) -> usize {
        let team_of_taps = self.taps.max(1 << 10).saturating_mul(self.dilation.get());
        (self.before + self.pixels + self.after).max(team_of_taps).max(self.stride.get())
    }

    /// The most windows that reach over one pixel.
    pub fn overlap(&self) -> usize {
        ((self.taps - 1) * self.dilation.get() / self.stride.get() + 1).min(self.windows)
    }
}

/// Those of the first `count` steps from `start` that land among `places`.
#[inline(always)]
fn steps_within(start: usize, step: usize, count: usize, places: Range<usize>) -> Range<usize> {
    let up_to = |limit: usize| {
        let distance = limit.saturating_sub(start);
        count.min(match step {
            1 => distance,
            2 => distance.div_ceil(2),
            _ => distance.div_ceil(step),
        })
    };
    up_to(places.start)..up_to(places.end)
}
