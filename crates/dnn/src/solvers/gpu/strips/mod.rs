//! The direct solvers for filters of a known kind, whose threads slide down strips of pixels.

mod image;
mod weights;

use wavelane_hal::{Architecture, DevicePtr, ElementType, Properties};
use wavelane_kcache::mirror::Mirrored;
use wavelane_kcache::select::cost::{LAUNCH_SECONDS, cycles_to_seconds};
use wavelane_kcache::select::{Declined, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::plan::{Plan, Running};

use super::{SINGLES, require_ordinary, require_single, template};
use crate::Direction;
use crate::form::Form;
use crate::solvers::Offers;
use crate::tensor::{CHANNEL, Channels, GROUP, Tensor, X, Y};

static SOURCE: Source = embed!("direct_strips.hip");
/// The channels of a thread.
const PACK: usize = 4;

#[derive(Clone, Copy)]
pub(in crate::solvers) struct Strips {
    name: &'static str,
    /// The filter's rows that a thread holds at once.
    taps: usize,
    is_depthwise: bool,
    accepts: fn(&Form) -> bool,
    refusal: &'static str,
}

pub(in crate::solvers) static DEPTHWISE: Strips = Strips {
    name: "direct/depthwise",
    taps: 4,
    is_depthwise: true,
    accepts: Form::is_depthwise,
    refusal: "takes one channel in each group",
};
pub(in crate::solvers) static ONE_BY_ONE: Strips = Strips {
    name: "direct/1x1",
    taps: 1,
    is_depthwise: false,
    accepts: |form| form.taps() == 1,
    refusal: "takes only 1 × 1",
};
pub(in crate::solvers) static THREE_BY_THREE: Strips = Strips {
    name: "direct/3x3",
    taps: 3,
    is_depthwise: false,
    accepts: |form| form.taps() > 1 && form.w.shape[Y].max(form.w.shape[X]) <= 3,
    refusal: "takes filters from 1 × 2 to 3 × 3",
};
pub(in crate::solvers) static LARGE_FILTER: Strips = Strips {
    name: "direct/large-filter",
    taps: 4,
    is_depthwise: false,
    accepts: |form| form.w.shape[Y].max(form.w.shape[X]) > 3,
    refusal: "takes filters larger than 3 × 3",
};

impl Solver<Form> for Strips {
    fn name(&self) -> &'static str {
        self.name
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        Declined::unless((self.accepts)(form), self.refusal)?;
        require_ordinary(form, device)?;
        require_single(form)?;
        let (down, is_gradient) = (form.slides[1], form.direction == Direction::BackwardData);
        let step = if is_gradient || form.y.shape[Y] == 1 { 1 } else { down.step };
        Declined::unless(step <= 2, "takes strides up to 2 along the height")?;
        Declined::unless(
            down.dilation == 1 || form.w.shape[Y] == 1,
            "takes no dilation along the height",
        )?;
        let has_both = form.slides.iter().any(|slide| slide.step > 1 && slide.dilation > 1);
        Declined::unless(!is_gradient || !has_both, "takes a stride or a dilation, not both")?;
        let shape = Shape { strips: *self, step };
        let write = match form.direction {
            Direction::BackwardWeights => weights::write,
            _ => image::write,
        };
        Ok(vec![Plan::offer("", device, |plan| write(plan, form, shape))?])
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        let shapes = [1, 2].map(|step| Shape { strips: *self, step });
        let of_type = |element| {
            shapes
                .into_iter()
                .flat_map(move |shape| [false, true].map(|w| shape.kernel(element, w)))
        };
        let copies = SINGLES.map(|element| image::widening(element).kernel(element));
        SINGLES.into_iter().flat_map(of_type).chain(copies).collect()
    }
}

/// What a kernel has compiled in.
#[derive(Clone, Copy)]
struct Shape {
    strips: Strips,
    /// Rows of the input from one row of a strip to the next.
    step: usize,
}

impl Shape {
    fn kernel(&self, element: ElementType, is_for_weights: bool) -> Kernel {
        template(
            &SOURCE,
            if is_for_weights { "wl::DirectStripsWeights" } else { "wl::DirectStrips" },
        )
        .with_mirror(
            "Params",
            if is_for_weights { weights::Params::MIRROR } else { image::Params::MIRROR },
        )
        .with_type("Element", element)
        .with_int("height", self.height(is_for_weights) as u32)
        .with_int("step", self.step as u32)
        .with_int("taps", self.strips.taps as u32)
        .with_flag("is_depthwise", self.strips.is_depthwise)
    }

    /// The rows of a strip, as many as the registers allow.
    fn height(&self, is_for_weights: bool) -> usize {
        if self.step > 1 || (is_for_weights && !self.strips.is_depthwise) { 4 } else { 8 }
    }

    /// The axis that a thread's four channels run along.
    fn channel_axis(&self) -> usize {
        if self.strips.is_depthwise { GROUP } else { CHANNEL }
    }

    /// What it takes to read a strip of this many rows.
    fn reading_instructions(&self, image: &Tensor, rows: usize) -> usize {
        let per_row = match image.has_packs(&[self.channel_axis()], PACK) {
            true => 8,
            // Each load then touches many cache lines.
            false if image.is_channels_last() => 24,
            false => 16,
        };
        rows * per_row
    }

    fn image(&self, running: &Running<'_>, tensor: &Tensor) -> Image {
        Image {
            data: running.address(tensor),
            height: tensor.shape[Y] as u32,
            row_stride: tensor.strides[Y] as u32,
            channel_stride: tensor.strides[self.channel_axis()] as u32,
            is_wide: tensor.has_packs(&[self.channel_axis()], PACK).into(),
        }
    }
}

/// Mirrors `Image` in direct_strips.hip.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Image {
    data: DevicePtr,
    height: u32,
    row_stride: u32,
    channel_stride: u32,
    is_wide: u32,
}

/// Each thread goes round a loop of this many instructions `turns` times.
fn seconds(plan: &Plan<'_>, form: &Form, threads: usize, turns: usize, instructions: usize) -> f64 {
    const SETTING_UP: f64 = 200.0;
    let rate = plan.costs.conv.strips_rate * f64::from(plan.device.compute_units);
    let work = threads as f64 * (SETTING_UP + turns as f64 * instructions as f64) / rate;
    let cycles = work.hypot(turns as f64 * plan.costs.conv.strips_latency);
    plan.overlapped_seconds(LAUNCH_SECONDS + cycles_to_seconds(plan.device, cycles), form.traffic())
}
