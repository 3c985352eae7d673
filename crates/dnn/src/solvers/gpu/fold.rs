//! The step of col2im that adds up each output's values in the product.

use wavelane_hal::{DevicePtr, ElementType, Geometry};
use wavelane_kcache::select::cost::{bytes_to_seconds, cycles_to_seconds, overlapped};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::EpilogueParams;
use wavelane_primitives::counting::{Divisor, Walk};
use wavelane_primitives::plan::{Plan, Running};
use wavelane_primitives::product::usual_result;

use super::{ELEMENTS, template};
use crate::Direction;
use crate::form::{Form, Slide};
use crate::solvers::col2im::{self, Columns, PACK};
use crate::tensor::{CHANNEL, Channels, GROUP, OUTER, SPATIAL, Tensor, X, Y, Z};

static SOURCE: Source = embed!("fold.hip");
const THREADS: usize = 256;
/// Of one compute unit.
const RESIDENT_THREADS: usize = 1024;
/// A few compute units fold a product of this size in the time that a late start would lose.
const BRIEF_BYTES: usize = 2 << 20;

/// What a thread reads at once.
#[derive(Clone, Copy)]
struct Grain {
    channels: usize,
    terms: usize,
}

impl Grain {
    /// `terms` are the most that one output has.
    fn seconds(self, plan: &Plan<'_>, result: &Tensor, product: &Tensor, terms: usize) -> f64 {
        let (costs, units) = (&plan.costs.conv, f64::from(plan.device.compute_units.max(1)));
        let channels = result.shape[CHANNEL];
        let threads = (result.len() / channels * channels.div_ceil(self.channels)) as f64 / units;
        let turns = terms.div_ceil(self.terms) as f64;
        let of_turn = if self.channels == 1 { costs.fold_lone_turn } else { costs.fold_turn };
        let busy = threads * (costs.fold_thread + turns * of_turn);
        let waiting = (threads / RESIDENT_THREADS as f64).ceil() * turns * costs.fold_latency;
        let moving =
            costs.fold_slowdown * bytes_to_seconds(plan.device, product.bytes() + result.bytes());
        costs.fold_seconds
            + overlapped([moving, cycles_to_seconds(plan.device, busy.hypot(waiting))])
    }
}

/// The second is for few outputs with many terms, whose threads mostly wait.
const GRAINS: [Grain; 2] = [Grain { channels: PACK, terms: 2 }, Grain { channels: 1, terms: 12 }];

fn kernel(result: ElementType, grain: Grain) -> Kernel {
    template(&SOURCE, "wl::Fold")
        .with_params::<Params>()
        .with_type("Result", result)
        .with_int("pack", grain.channels as u32)
        .with_int("terms_at_once", grain.terms as u32)
}

pub(super) fn kernels() -> Vec<Kernel> {
    ELEMENTS.iter().flat_map(|&it| GRAINS.map(|grain| kernel(usual_result(it), grain))).collect()
}

/// Mirrors `Axis` in fold.hip.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Axis {
    step: Divisor,
    taps: u32,
    windows: u32,
    tap_stride: u32,
    window_stride: u32,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    epilogue: EpilogueParams,
    from: DevicePtr,
    into: DevicePtr,
    packs: Walk<7>,
    #[hip("z y x")]
    axes: [Axis; 3],
    from_stride: i32,
    into_stride: i32,
}

/// Where the terms of the outputs lie along one axis.
#[derive(Clone, Copy)]
struct Folding {
    axis: Axis,
    /// Of the first output, and from each to the next.
    coordinate: isize,
    spacing: isize,
    /// In the product.
    offset: isize,
}

impl Folding {
    /// `taps` and `pixels` are the product's, each with its stride.
    fn new(
        direction: Direction,
        slide: Slide,
        taps: (usize, isize),
        pixels: (usize, isize),
    ) -> Self {
        let dilation = if taps.0 > 1 { slide.dilation.unsigned_abs() } else { 1 };
        let axis = |step: usize, sides: [(usize, isize); 2]| {
            let [(taps, tap_stride), (windows, window_stride)] =
                sides.map(|(count, stride)| (count as u32, stride as u32));
            Axis { step: Divisor::new(step), taps, windows, tap_stride, window_stride }
        };
        if direction == Direction::Forward {
            // From its last tap back, a window's terms lie as those over a pixel do.
            let (last, backwards) = (taps.0 - 1, (taps.0, -taps.1));
            let (coordinate, spacing) = (slide.pixel(0, last), slide.step as isize);
            let axis = axis(dilation, [pixels, backwards]);
            return Self { axis, coordinate, spacing, offset: last as isize * taps.1 };
        }
        // Taps that lie apart, with neighbouring windows, are like windows with neighbouring taps.
        let axis = match dilation {
            1 => axis(slide.step, [taps, pixels]),
            _ => axis(dilation, [pixels, taps]),
        };
        Self { axis, coordinate: -slide.origin, spacing: 1, offset: 0 }
    }
}

/// The form is the data gradient whose product this is, and `direction` that of the convolution.
pub(super) fn write(
    plan: &mut Plan<'_>,
    form @ Form { x, w, .. }: Form,
    product: Tensor,
    direction: Direction,
) {
    let terms =
        if direction == Direction::Forward { form.taps() } else { col2im::terms_in_pixel(&form) };
    let [packs, lone] = GRAINS.map(|grain| (grain, grain.seconds(plan, &x, &product, terms)));
    let (grain, seconds) = if lone.1 < packs.1 { lone } else { packs };
    let resident = plan.device.compute_units as usize * RESIDENT_THREADS;
    plan.launch(seconds, move || {
        let in_window = Columns::of(&form).strides(&w, &product);
        let from_stride = in_window[CHANNEL];
        let foldings = SPATIAL.map(|axis| {
            let taps = (w.shape[axis], in_window[axis]);
            let pixels = (product.shape[axis], product.strides[axis]);
            Folding::new(direction, form.slides[axis - Z], taps, pixels)
        });
        let whole = |axis: usize| {
            let from = if axis < Z { product.strides[axis] } else { 0 };
            let [down, along, across] =
                SPATIAL.map(|own| if own == axis { foldings[axis - Z].spacing } else { 0 });
            (x.shape[axis], [from, x.strides[axis], x.channel_step(axis), 0, down, along, across])
        };
        let pack = [from_stride, x.strides[CHANNEL], 1, -1, 0, 0, 0]
            .map(|it| it * grain.channels as isize);
        let channels = (x.shape[CHANNEL].div_ceil(grain.channels), pack);
        let [front, top, left] = foldings.map(|it| it.coordinate);
        let offset = foldings.iter().map(|it| it.offset).sum();
        let start = [offset, 0, 0, x.shape[CHANNEL] as isize, front, top, left];
        let walked = [channels, whole(X), whole(Y), whole(Z), whole(GROUP), whole(OUTER)];
        let packs = Walk::sorted(start, &walked, 1);
        let params = move |running: &Running<'_>| {
            Ok(Params {
                epilogue: running.epilogue(form.ending).params(x.element),
                from: running.address(&product),
                into: running.address(&x),
                packs,
                axes: foldings.map(|it| it.axis),
                from_stride: from_stride as i32,
                into_stride: x.strides[CHANNEL] as i32,
            })
        };
        let geometry = Geometry::strided(packs.count().div_ceil(THREADS), THREADS as u32);
        // Blocks that start early crowd onto the first compute units that the product leaves.
        let would_crowd = packs.count() < resident && product.bytes() > BRIEF_BYTES;
        let geometry = if would_crowd { geometry } else { geometry.starting_early() };
        (kernel(x.element, grain), geometry, params)
    });
}
