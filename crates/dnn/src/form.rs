//! A convolution as solvers see it, and the ways to cut one into simpler ones.

use std::fmt::Write;

use smallvec::SmallVec;
use wavelane_hal::ElementType;
use wavelane_kcache::select::{self, Declined, ShippedRecords, Signature};
use wavelane_kcache::{apply, mirrored};
use wavelane_primitives::Ending;
use wavelane_primitives::chain::longest_chain_on_gpu;
use wavelane_primitives::plan::{LoadedPlan, Outcome, Plan};

use crate::Direction;
use crate::tensor::{CHANNEL, Channels, GROUP, OUTER, PIXELS, SPATIAL, Tensor, X, Y, Z};

pub(crate) const LARGEST_INDEX: usize = (1 << 31) - (1 << 16);
/// Each phase of a data gradient is a launch of its own.
const MOST_PHASES: usize = 64;
const MOST_PIECES: usize = 1024;

/// Along one axis, tap t of window p lies over pixel `origin + p · step + t · dilation`.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub(crate) struct Slide {
    pub origin: isize,
    pub step: usize,
    /// Negative only in the [phases](Form::phases) of a data gradient.
    pub dilation: isize,
}

impl Slide {
    pub const NONE: Self = Self { origin: 0, step: 1, dilation: 1 };

    /// The pixel under a tap of a window, which may be in the padding.
    #[inline]
    pub fn pixel(&self, window: usize, tap: usize) -> isize {
        self.origin + (window * self.step) as isize + tap as isize * self.dilation
    }

    /// The window that has this tap over this pixel, if the stride leaves one. y may lack it.
    #[inline]
    pub fn window_over(&self, pixel: usize, tap: usize) -> Option<isize> {
        let (distance, step) = (pixel as isize - self.pixel(0, tap), self.step as isize);
        (distance % step == 0).then_some(distance / step)
    }
}

/// The relation y = x ⋆ w, in which `direction` names the unknown. It is never transposed: `y`
/// has one pixel for each window over `x`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Form {
    pub direction: Direction,
    pub x: Tensor,
    pub w: Tensor,
    pub y: Tensor,
    pub slides: [Slide; 3],
    pub ending: Ending,
}

impl Form {
    pub fn inputs(&self) -> [Tensor; 2] {
        self.direction.arrange([self.x, self.w, self.y]).0
    }

    pub fn result(&self) -> Tensor {
        self.direction.arrange([self.x, self.w, self.y]).1
    }

    /// The type of the inputs.
    pub fn element(&self) -> ElementType {
        if self.direction == Direction::BackwardData { self.y.element } else { self.x.element }
    }

    pub fn groups(&self) -> usize {
        self.w.shape[GROUP]
    }

    /// The channels of x in one group.
    pub fn channels(&self) -> usize {
        self.w.shape[CHANNEL]
    }

    /// The channels of y in one group.
    pub fn filters(&self) -> usize {
        self.w.shape[OUTER]
    }

    /// Whether each group has one channel and one filter.
    pub fn is_depthwise(&self) -> bool {
        self.channels() == 1 && self.filters() == 1
    }

    pub fn taps(&self) -> usize {
        self.w.count(&SPATIAL)
    }

    /// The pixels of y, in all images.
    pub fn windows(&self) -> usize {
        self.y.count(&PIXELS)
    }

    /// The most terms in one output.
    pub fn depth(&self) -> usize {
        match self.direction {
            Direction::Forward => self.channels().saturating_mul(self.taps()),
            Direction::BackwardData => self.filters().saturating_mul(self.taps()),
            Direction::BackwardWeights => self.windows(),
        }
    }

    /// The accumulators among which a kernel must share out each sum, to keep its tolerance.
    pub fn fewest_accumulators(&self) -> usize {
        self.depth().div_ceil(longest_chain_on_gpu(self.depth(), self.result().element)).max(1)
    }

    /// For a kernel that shares each sum among this many.
    pub fn require_short_sums(&self, accumulators: usize) -> Result<(), Declined> {
        Declined::unless(
            self.fewest_accumulators() <= accumulators,
            "cannot share out sums this long",
        )
    }

    pub fn multiply_adds(&self) -> f64 {
        self.windows() as f64 * self.w.len() as f64
    }

    /// The bytes of the three tensors, but for what a stride steps over.
    pub fn traffic(&self) -> usize {
        let reached = self.windows().saturating_mul(self.w.count(&[GROUP, CHANNEL, Z, Y, X]));
        let x = self.x.bytes().min(reached.saturating_mul(self.x.element.size()));
        x.saturating_add(self.w.bytes()).saturating_add(self.y.bytes())
    }

    pub fn has_terms(&self) -> bool {
        [self.x, self.w, self.y].iter().all(|tensor| !tensor.shape.contains(&0))
    }

    /// Whether there is nothing to the depth.
    pub fn is_flat(&self) -> bool {
        [self.x, self.w, self.y].iter().all(|tensor| tensor.shape[Z] == 1)
            && self.slides[0].origin == 0
    }

    /// Whether each pixel of y comes from the same pixel of x, and from no other.
    pub fn is_pointwise(&self) -> bool {
        SPATIAL.into_iter().zip(self.slides).all(|(axis, slide)| {
            let pixels = self.x.shape[axis];
            self.w.shape[axis] == 1
                && self.y.shape[axis] == pixels
                && slide.origin == 0
                && (slide.step == 1 || pixels == 1)
        })
    }

    /// Whether every offset, count and coordinate fits in 31 bits, with room for a tile past the end.
    pub fn is_small(&self) -> bool {
        [self.x, self.w, self.y].iter().all(|tensor| tensor.span() <= LARGEST_INDEX)
            && self.has_small_shapes()
    }

    /// As [`is_small`](Self::is_small), but for the offsets.
    pub fn has_small_shapes(&self) -> bool {
        let reach = |(axis, slide): (usize, Slide)| {
            let windows = self.y.shape[axis].saturating_mul(slide.step);
            let taps = self.w.shape[axis].saturating_mul(slide.dilation.unsigned_abs());
            windows.max(taps).max(slide.origin.unsigned_abs()).max(self.x.shape[axis])
        };
        let padded_filter = self.w.count(&[GROUP, OUTER]).max(
            self.w.count(&[GROUP, Z, Y, X]).saturating_mul(self.channels().saturating_add(64)),
        );
        SPATIAL.into_iter().zip(self.slides).all(|pair| reach(pair) <= LARGEST_INDEX / 4)
            && self.windows().max(self.x.count(&PIXELS)).max(padded_filter) <= LARGEST_INDEX
    }

    /// The same sums in one form, unless they are a data gradient. That is a forward convolution with stride one
    /// for each phase of x, which is the pixels that meet the same taps. A phase may meet none.
    pub fn phases(&self) -> Result<Vec<Self>, Declined> {
        if self.direction != Direction::BackwardData {
            let is_forward = self.direction == Direction::Forward;
            return Ok(vec![if is_forward { self.without_idle_taps() } else { *self }]);
        }
        let as_forward = |phase: Self| Self {
            direction: Direction::Forward,
            x: phase.y,
            w: phase.w.swapped(OUTER, CHANNEL),
            y: phase.x,
            slides: phase.slides.map(|it| Slide {
                origin: -it.origin,
                step: 1,
                dilation: -it.dilation,
            }),
            ..phase
        };
        Ok(self
            .unstrided(&SPATIAL)?
            .into_iter()
            .map(as_forward)
            .map(Self::without_idle_taps)
            .collect())
    }

    /// The same sums going forward, without the outer taps that every window has over the padding.
    fn without_idle_taps(mut self) -> Self {
        for (axis, slide) in SPATIAL.into_iter().zip(&mut self.slides) {
            let (last, pixels) =
                (self.y.shape[axis].saturating_sub(1), self.x.shape[axis] as isize);
            let is_used =
                |&tap: &usize| slide.pixel(last, tap) >= 0 && slide.pixel(0, tap) < pixels;
            let (taps, dilation) = (self.w.shape[axis], slide.dilation);
            let Some(first) = (0..taps).find(is_used) else { continue };
            let last = (first..taps).rfind(is_used).unwrap_or(first);
            self.w = self.w.narrowed(axis, first..last + 1);
            slide.origin += first as isize * dilation;
        }
        self
    }

    /// The phases of a data gradient along these axes.
    pub fn phase_count(&self, axes: &[usize]) -> usize {
        let along = |&axis: &usize| self.slides[axis - Z].step.min(self.x.shape[axis]);
        axes.iter().map(along).fold(1, usize::saturating_mul)
    }

    /// A data gradient as several with no stride along these axes. One that meets no tap is not cut
    /// further.
    pub fn unstrided(self, axes: &[usize]) -> Result<Vec<Self>, Declined> {
        let count = self.phase_count(axes);
        Declined::unless(count <= MOST_PHASES, "takes strides that multiply to at most 64")?;
        let mut parts = Vec::with_capacity(count);
        self.split_phases(axes, &mut parts);
        Ok(parts)
    }

    fn split_phases(self, axes: &[usize], parts: &mut Vec<Self>) {
        let Some((&axis, later)) = axes.split_first().filter(|_| self.taps() > 0) else {
            return parts.push(self);
        };
        let Slide { origin, step, dilation } = self.slides[axis - Z];
        let (pixels, taps, stride) = (self.x.shape[axis], self.w.shape[axis], step as isize);
        let common = greatest_common_divisor(step, dilation.unsigned_abs());
        let period = step / common;
        for pixel in 0..step.min(pixels) {
            let distance = |tap: usize| pixel as isize - origin - tap as isize * dilation;
            let first = (0..period.min(taps)).find(|&tap| distance(tap) % stride == 0);
            let (first, count) = first.map_or((0, 0), |tap| (tap, (taps - tap).div_ceil(period)));
            let mut part = Self {
                w: self.w.sampled(axis, first, period as isize, count),
                x: self.x.sampled(axis, pixel, stride, (pixels - pixel).div_ceil(step)),
                ..self
            };
            let (origin, dilation) = (-distance(first) / stride, dilation / common as isize);
            part.slides[axis - Z] = Slide { origin, step: 1, dilation };
            part.split_phases(later, parts);
        }
    }

    /// The pixels of each phase in the x of a data gradient. The first has the most.
    pub fn lattices(&self) -> Vec<Tensor> {
        let along = |image: Tensor, axis: usize| {
            let (step, pixels) = (self.slides[axis - Z].step, image.shape[axis]);
            let count = move |first: usize| (pixels - first).div_ceil(step);
            (0..step.min(pixels))
                .map(move |first| image.sampled(axis, first, step as isize, count(first)))
        };
        along(self.x, Z).flat_map(|it| along(it, Y)).flat_map(|it| along(it, X)).collect()
    }

    /// The same sums with every dilation positive, by walking the filter backwards.
    pub fn with_rising_taps(mut self) -> Self {
        for (axis, slide) in SPATIAL.into_iter().zip(&mut self.slides) {
            let taps = self.w.shape[axis];
            if slide.dilation < 0 && taps > 0 {
                (slide.origin, slide.dilation) = (slide.pixel(0, taps - 1), -slide.dilation);
                self.w = self.w.sampled(axis, taps - 1, -1, taps);
            }
        }
        self
    }

    /// The sums of a weight gradient as a forward convolution of x by dy, over the images.
    pub fn weight_gradient_as_forward(self) -> Self {
        let [x, w, y] = [self.x, self.y, self.w].map(|tensor| tensor.swapped(OUTER, CHANNEL));
        let slides = self.slides.map(|Slide { origin, step, dilation }| Slide {
            origin,
            step: dilation.unsigned_abs(),
            dilation: step as isize,
        });
        Self { direction: Direction::Forward, x, w, y, slides, ..self }
    }

    /// The same sums from only those pixels that a 1 × 1 filter with no padding meets.
    pub fn without_skipped_pixels(mut self) -> Self {
        for (axis, slide) in SPATIAL.into_iter().zip(&mut self.slides) {
            let windows = self.y.shape[axis];
            let is_inside = slide.origin == 0 && (windows - 1) * slide.step < self.x.shape[axis];
            if self.w.shape[axis] == 1 && is_inside {
                self.x = self.x.sampled(axis, 0, slide.step as isize, windows);
                slide.step = 1;
            }
        }
        self
    }

    /// Cuts the windows into pieces of at most `most`. Not for a data gradient.
    pub fn pieces(self, most: usize) -> Pieces {
        let (mut shape, mut room) = (self.y.shape, most.max(1));
        for axis in PIXELS {
            let extent = self.y.shape[axis];
            shape[axis] = extent.div_ceil(extent.div_ceil(room));
            room = (room / extent).max(1);
        }
        Pieces { whole: self, shape }
    }
}

/// Parts of a form that share out its windows.
pub(crate) struct Pieces {
    whole: Form,
    /// That of y in a piece that is not at an end.
    shape: [usize; 6],
}

impl Pieces {
    fn along(&self, axis: usize) -> usize {
        self.whole.y.shape[axis].div_ceil(self.shape[axis])
    }

    pub fn count(&self) -> usize {
        PIXELS.map(|axis| self.along(axis)).iter().product()
    }

    /// Writes each in turn, given its number.
    pub fn write(
        &self,
        plan: &mut Plan<'_>,
        write: impl Fn(&mut Plan<'_>, usize, Form) -> Outcome,
    ) -> Outcome {
        Declined::unless(self.count() <= MOST_PIECES, "would take too many launches")?;
        (0..self.count())
            .try_for_each(|index| plan.nest(|plan| write(plan, index, self.nth(index))))
    }

    fn nth(&self, mut index: usize) -> Form {
        let mut piece = self.whole;
        for axis in PIXELS {
            let start = index % self.along(axis) * self.shape[axis];
            index /= self.along(axis);
            let range = start..(start + self.shape[axis]).min(piece.y.shape[axis]);
            piece.y = piece.y.narrowed(axis, range.clone());
            match SPATIAL.iter().position(|&spatial| spatial == axis) {
                Some(spatial) if !self.whole.is_pointwise() => {
                    piece.slides[spatial].origin = piece.slides[spatial].pixel(start, 0)
                }
                _ => piece.x = piece.x.narrowed(axis, range),
            }
        }
        piece
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

impl select::Problem for Form {
    type Plan = LoadedPlan;

    fn signature(&self) -> Signature {
        let direction = match self.direction {
            Direction::Forward => "forward",
            Direction::BackwardData => "data",
            Direction::BackwardWeights => "weights",
        };
        let mut class = String::with_capacity(128);
        let [x, y] = [self.x, self.y].map(|image| order_of(&image, &[CHANNEL, GROUP], &[OUTER]));
        let w = order_of(&self.w, &[CHANNEL], &[OUTER, GROUP]);
        let _ = write!(class, "conv-{direction} {} x={x} w={w} y={y}", self.element());
        for (name, [z, y, x]) in [
            ("filter", SPATIAL.map(|axis| self.w.shape[axis])),
            ("stride", self.slides.map(|slide| slide.step)),
            ("dilation", self.slides.map(|slide| slide.dilation.unsigned_abs())),
        ] {
            let _ = write!(class, " {name}={z}x{y}x{x}");
        }
        let [groups, images, filters, depth, height, width] = self.y.shape;
        Signature::new(class, [images, depth, height, width, groups, self.channels(), filters])
    }

    fn kernels(plan: &LoadedPlan) -> Vec<String> {
        plan.kernels()
    }

    fn shipped_records() -> &'static [ShippedRecords] {
        static RECORDS: [ShippedRecords; 1] =
            [ShippedRecords::new("sm_90a", include_bytes!("../tuning/h100.bundle"))];
        &RECORDS
    }
}

/// Names a tensor's order in memory.
fn order_of(tensor: &Tensor, channels: &[usize], outer: &[usize]) -> &'static str {
    let is_packed = |parts: [&[usize]; 3]| {
        let axes: SmallVec<[_; 6]> = parts.into_iter().flatten().copied().collect();
        tensor.at.is_aligned_to(1) && matches!(tensor.merged_stride(&axes), Some(0 | 1))
    };
    if is_packed([channels, &PIXELS[..3], outer]) {
        "nhwc"
    } else if is_packed([&PIXELS[..3], channels, outer]) {
        "nchw"
    } else if tensor.is_channels_last() {
        "strided-nhwc"
    } else {
        "strided-nchw"
    }
}

#[cfg(test)]
mod tests {
    use wavelane_hal::Layout;

    use super::*;
    use crate::{Convolution, Problem};

    #[test]
    fn pieces_share_out_the_windows_within_their_bound() {
        let convolution = Convolution::new().stride([2, 1]).padding([1, 1]);
        let (x, w, y) = ([3, 1, 9, 7], [1, 1, 3, 3], [3, 1, 5, 7]);
        let whole =
            Problem::new::<i8, 4>(Direction::Forward, &convolution, x, w, y).unwrap().form();
        // Where each window's result lies, and where its corner does.
        let windows = |form: Form| {
            Layout::row_major(form.y.shape).indices().map(move |at| {
                let image = form.x.at.offset + form.x.position([0, at[OUTER], 0, 0, 0, 0]);
                let corner = [Y, X].map(|axis| form.slides[axis - Z].pixel(at[axis], 0));
                (form.y.at.offset / 4 + form.y.position(at), image, corner)
            })
        };
        for most in [1, 3, 7, 20, 35, 80, 200] {
            let pieces = whole.pieces(most);
            let pieces = Vec::from_iter((0..pieces.count()).map(|index| pieces.nth(index)));
            assert!(pieces.iter().all(|piece| piece.windows() <= most));
            assert!(pieces.into_iter().flat_map(windows).eq(windows(whole)), "{most}");
        }
    }
}
