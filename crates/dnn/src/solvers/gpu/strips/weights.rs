//! Strips for the weight gradient.

use wavelane_hal::{DevicePtr, ElementType, Geometry};
use wavelane_kcache::select::Declined;
use wavelane_kcache::{apply, mirrored};
use wavelane_primitives::counting::Divisor;
use wavelane_primitives::counting::{Axis, Walk};
use wavelane_primitives::plan::{Outcome, Plan, Running};

use super::{Image, PACK, Shape, seconds};
use crate::form::{Form, LARGEST_INDEX};
use crate::solvers::gpu::transfer;
use crate::tensor::{CHANNEL, CHANNELS_LAST_BY_GROUP, Channels, GROUP, OUTER, Tensor, X, Y, Z};

const THREADS: usize = 256;
/// A block's threads must suffice for every row of every patch.
const MOST_PATCHES_IN_A_SET: usize = 64;
/// Enough for a wave to read whole cache lines when the channels come last.
const PACKS_IN_A_SET: usize = 16;
const BLOCKS_PER_UNIT: usize = 4;
/// Fewer would not repay adding up the workers' sums.
const FEWEST_TURNS: usize = 4;

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Params {
    input: Image,
    gradient: Image,
    partials: DevicePtr,
    partial_stride: usize,
    patches: Walk<9>,
    strips: Walk<6>,
    sets: Divisor,
    patches_in_set: u32,
    workers: u32,
    stretch: u32,
    patches_first: u32,
    depth: u32,
    width: u32,
    partial_tap_stride: u32,
    partial_filter_stride: u32,
}

pub(super) fn write(plan: &mut Plan<'_>, &form: &Form, shape: Shape) -> Outcome {
    let (Form { x, w, y, .. }, height, taps) = (form, shape.height(true), shape.strips.taps);
    let count = |extents: &mut dyn Iterator<Item = usize>| extents.fold(1, usize::saturating_mul);
    let patches = count(&mut patch_axes(&form, shape, &w).iter().map(|axis| axis.0));
    let strips = count(&mut strip_axes(&form, height).iter().map(|axis| axis.0));
    Declined::unless(patches <= LARGEST_INDEX / THREADS, "has 32-bit indices")?;

    // The columns of the filter share a block, and so the cache.
    let patches_first = x.is_channels_last();
    let columns = w.shape[X].min(MOST_PATCHES_IN_A_SET);
    let packs = if patches_first { PACKS_IN_A_SET.min(MOST_PATCHES_IN_A_SET / columns) } else { 1 };
    let sets = patches.div_ceil(columns * packs);
    let patches_in_set = patches.div_ceil(sets).next_multiple_of(columns);
    let workers = THREADS / patches_in_set;
    let wanted = (BLOCKS_PER_UNIT * plan.device.compute_units as usize / sets)
        .max(form.fewest_accumulators().div_ceil(workers));
    let turns = strips.div_ceil(wanted * workers).max(FEWEST_TURNS);
    let stretches = strips.div_ceil(turns * workers);

    let is_depthwise = shape.strips.is_depthwise;
    let order =
        if is_depthwise { [GROUP, X, Y, Z, CHANNEL, OUTER] } else { CHANNELS_LAST_BY_GROUP };
    let partials = plan.scratch_copies(stretches, ElementType::F32, w.shape, order, PACK);
    let products = height * taps * PACK * if is_depthwise { 1 } else { PACK };
    let reading = shape.reading_instructions(&x, (height - 1) * shape.step + taps)
        + shape.reading_instructions(&y, height);
    let threads = sets * stretches * THREADS;

    plan.launch(seconds(plan, &form, threads, turns, products + reading + 40), move || {
        let (partial, [plane, row, column]) =
            (partials.first, form.slides.map(|slide| slide.origin));
        let input = plane * x.strides[Z] + row * x.strides[Y] + column * x.strides[X];
        let left = [Y, shape.channel_axis(), OUTER].map(|axis| w.shape[axis] as isize);
        let start = [input, 0, 0, plane, row, column, left[0], left[1], left[2]];
        let patches = Walk::new(start, &patch_axes(&form, shape, &partial));
        let strips = Walk::new([0; 6], &strip_axes(&form, height));
        let params = move |running: &Running<'_>| {
            Ok(Params {
                input: shape.image(running, &x),
                gradient: shape.image(running, &y),
                partials: running.address(&partial),
                partial_stride: partials.stride,
                patches,
                strips,
                sets: Divisor::new(sets),
                patches_in_set: patches_in_set as u32,
                workers: workers as u32,
                stretch: (turns * workers) as u32,
                patches_first: patches_first.into(),
                depth: x.shape[Z] as u32,
                width: x.shape[X] as u32,
                partial_tap_stride: partial.strides[Y] as u32,
                partial_filter_stride: partial.strides[OUTER] as u32,
            })
        };
        (
            shape.kernel(form.element(), true),
            Geometry::strided(sets * stretches, THREADS as u32),
            params,
        )
    });
    transfer::write(plan, partials, w, form.ending)
}

/// The steps of `Patch` in direct_strips.hip, for sums laid out as `partial`.
fn patch_axes(Form { x, w, y, slides, .. }: &Form, shape: Shape, partial: &Tensor) -> [Axis<9>; 6] {
    let taps = |axis: usize, count: usize| {
        let (pixels, taps) = (slides[axis - Z].dilation * count as isize, count as isize);
        let mut steps =
            [pixels * x.strides[axis], 0, taps * partial.strides[axis], 0, 0, 0, 0, 0, 0];
        steps[3 + axis - Z] = pixels;
        steps[6] = if axis == Y { -taps } else { 0 };
        (w.shape[axis].div_ceil(count), steps)
    };
    // Offsets, and how many fewer channels and filters are left.
    let channels = |axis: usize, count: usize, offsets: [isize; 2], left: [isize; 2]| {
        let steps = [offsets[0], offsets[1], partial.strides[axis], 0, 0, 0, 0, left[0], left[1]];
        (w.shape[axis].div_ceil(count), steps.map(|step| step * count as isize))
    };
    let of_groups = [x.strides[GROUP], y.strides[GROUP]];
    [
        taps(X, 1),
        channels(CHANNEL, PACK, [x.strides[CHANNEL], 0], [-1, 0]),
        channels(OUTER, PACK, [0, y.strides[CHANNEL]], [0, -1]),
        match shape.strips.is_depthwise {
            true => channels(GROUP, PACK, of_groups, [-1, 0]),
            false => channels(GROUP, 1, of_groups, [0, 0]),
        },
        taps(Y, shape.strips.taps),
        taps(Z, 1),
    ]
}

/// The steps of `Strip`.
fn strip_axes(Form { x, y, slides, .. }: &Form, height: usize) -> [Axis<6>; 4] {
    let windows = |axis: usize, count: usize| {
        let (pixels, windows) = ((slides[axis - Z].step * count) as isize, count as isize);
        let mut steps = [pixels * x.strides[axis], windows * y.strides[axis], 0, 0, 0, 0];
        steps[2 + axis - Z] = pixels;
        steps[5] = if axis == Y { windows } else { 0 };
        (y.shape[axis].div_ceil(count), steps)
    };
    let images = (y.shape[OUTER], [x.strides[OUTER], y.strides[OUTER], 0, 0, 0, 0]);
    [windows(X, 1), windows(Y, height), windows(Z, 1), images]
}
