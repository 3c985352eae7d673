//! [Col2im](crate::solvers::col2im) on a GPU. It also goes forward from many channels to few
//! filters: the product gives each pixel a value for each tap, and a window sums those under it.

use wavelane_hal::{Architecture, DevicePtr, ElementType, Geometry, Properties};
use wavelane_kcache::select::cost::{bytes_to_seconds, cycles_to_seconds, overlapped};
use wavelane_kcache::select::{Declined, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::EpilogueParams;
use wavelane_primitives::chain::longest_chain_on_gpu;
use wavelane_primitives::counting::{Divisor, Walk};
use wavelane_primitives::plan::{Outcome, Plan, Running, any_of};
use wavelane_primitives::product::{Repacking, usual_result};

use super::multiplier::Multiplier;
use super::product::Scratch;
use super::{CACHE_LINE, ELEMENTS, require_ordinary, template};
use crate::Direction;
use crate::form::{Form, LARGEST_INDEX, Slide};
use crate::solvers::Offers;
use crate::solvers::col2im::{self, Columns, PACK};
use crate::tensor::{
    CHANNEL, CHANNELS_LAST, Channels, GROUP, OUTER, PIXELS, SPATIAL, Tensor, X, Y, Z,
};

static SOURCE: Source = embed!("fold.hip");
const THREADS: usize = 256;
/// Of one compute unit.
const RESIDENT_THREADS: usize = 1024;
/// A few compute units fold a product of this size in the time that a late start would lose.
const BRIEF_BYTES: usize = 2 << 20;
const PIECE_BYTES: usize = 256 << 20;
const PIXELS_FIRST: [usize; 6] = [X, Y, Z, OUTER, CHANNEL, GROUP];
/// From this stride on, neighbouring pixels mostly lie under the same windows.
const LONG_STRIDE: usize = 4;

/// What a thread of the fold reads at once.
#[derive(Clone, Copy)]
struct Grain {
    channels: usize,
    terms: usize,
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

pub(in crate::solvers) struct Col2im;

impl Solver<Form> for Col2im {
    fn name(&self) -> &'static str {
        "gemm/col2im"
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        match form.direction {
            Direction::Forward => require_few_filters(form)?,
            _ => col2im::require_suitable(form)?,
        }
        require_ordinary(form, device)?;
        any_of(Multiplier::ALL.map(|multiplier| {
            let write = |plan: &mut Plan<'_>| write(plan, *form, multiplier);
            multiplier.offer(form, device, || Plan::offer(multiplier.name(), device, write))
        }))
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        ELEMENTS
            .iter()
            .flat_map(|&it| GRAINS.map(|grain| kernel(usual_result(it), grain)))
            .collect()
    }
}

fn require_few_filters(form: &Form) -> Outcome {
    let is_narrowing = form.taps() > 1 && 2 * form.filters() <= form.channels();
    Declined::unless(is_narrowing, "goes forward only with a window, and to far fewer channels")?;
    let meets_image = |axis: usize| form.slides[axis - Z].pixel(0, form.w.shape[axis] - 1) >= 0;
    Declined::unless(SPATIAL.into_iter().all(meets_image), "takes no windows of only padding")?;
    let is_short = form.taps() <= longest_chain_on_gpu(form.depth(), form.y.element);
    Declined::unless(is_short, "cannot share out sums this long")
}

fn write(plan: &mut Plan<'_>, mut form: Form, multiplier: Multiplier) -> Outcome {
    let direction = form.direction;
    if direction == Direction::Forward {
        // The product is that of a data gradient from x to y.
        let (x, w, y) = (form.y, form.w.swapped(OUTER, CHANNEL), form.x);
        form = Form { direction: Direction::BackwardData, x, w, y, ..form };
    }
    if let Some(order) = Columns::of(&form).repacking(&form.w) {
        form.w = Repacking::Same.write(plan, form.w, order, 1)?.first;
    }
    let shares_windows = direction != Direction::Forward && form.slides[2].step >= LONG_STRIDE;
    let is_by_pixels = Columns::of(&form) == Columns::TapsFirst && !shares_windows;
    let sum = form.element().compute();
    let product = |plan: &mut Plan<'_>, shape| match is_by_pixels {
        true => by_pixels(plan, sum, shape),
        false => plan.scratch(sum, shape, CHANNELS_LAST, 1),
    };
    col2im::each_piece(plan, form, PIECE_BYTES, product, |plan, piece, pointwise| {
        let largest = pointwise.y.span().max(piece.x.len());
        Declined::unless(largest <= LARGEST_INDEX, "has 32-bit indices")?;
        multiplier.write(plan, &pointwise, Scratch::Free)?;
        fold(plan, piece, pointwise.y, direction);
        Ok(())
    })
}

/// Each channel has the pixels of all the images in one aligned line, so that a tile of the product
/// writes whole sectors whatever the images' size.
fn by_pixels(plan: &mut Plan<'_>, sum: ElementType, shape: [usize; 6]) -> Tensor {
    let [groups, images, channels, depth, height, width] = shape;
    let lines = [groups, 1, channels, 1, 1, images * depth * height * width];
    let mut product = plan.scratch(sum, lines, PIXELS_FIRST, CACHE_LINE / sum.size());
    let mut stride = 1;
    for axis in PIXELS {
        (product.shape[axis], product.strides[axis]) = (shape[axis], stride as isize);
        stride *= shape[axis];
    }
    product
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

/// The form is the data gradient whose product this is, and `direction` that of the convolution.
fn fold(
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
