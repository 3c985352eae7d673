//! Strips going forward, and for the data gradient.

use wavelane_hal::{DevicePtr, ElementType, Geometry};
use wavelane_kcache::select::Declined;
use wavelane_kcache::{apply, mirrored};
use wavelane_primitives::EpilogueParams;
use wavelane_primitives::counting::Divisor;
use wavelane_primitives::counting::Walk;
use wavelane_primitives::plan::{Outcome, Plan, Running};
use wavelane_primitives::product::Repacking;

use super::{Image, PACK, Shape, seconds};
use crate::Direction;
use crate::form::{Form, LARGEST_INDEX};
use crate::tensor::{CHANNEL, Channels, GROUP, OUTER, SPATIAL, Tensor, X, Y, Z};

const THREADS: usize = 128;
/// Enough to read whole cache lines.
const PACKS_AT_ONCE: usize = 16;

/// Mirrors `Axis` in direct_strips.hip.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Axis {
    origin: i32,
    step: u32,
    dilation: i32,
    taps: u32,
    spread: Divisor,
    pixels: u32,
    pixel_stride: i32,
    tap_stride: i32,
    filter_step: i32,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Params {
    epilogue: EpilogueParams,
    input: Image,
    filter: DevicePtr,
    output: DevicePtr,
    strips: Walk<8>,
    #[hip("z y x")]
    axes: [Axis; 3],
    channels: u32,
    filter_channel_stride: i32,
    output_height: u32,
    output_row_stride: i32,
    output_channel_stride: i32,
    is_gradient: u32,
}

pub(super) fn write(plan: &mut Plan<'_>, &form: &Form, shape: Shape) -> Outcome {
    // A large filter has an accumulator for each of its columns.
    form.require_short_sums(if shape.strips.taps > 3 { form.w.count(&[Z, X]).min(32) } else { 1 })?;
    let is_gradient = form.direction == Direction::BackwardData;
    let ([input, filter], output) = (form.inputs(), form.result());
    let filter = if is_gradient { filter.swapped(OUTER, CHANNEL) } else { filter };
    let first = if shape.strips.is_depthwise { [GROUP, OUTER] } else { [OUTER, GROUP] };
    let order = [first[0], first[1], CHANNEL, X, Y, Z];
    let filter = widening(filter.element).write(plan, filter, order, 1)?.first;
    let spread = form.slides.map(|slide| if is_gradient { slide.step } else { 1 });

    let strips = strips(shape, [&input, &filter, &output], spread[1]);
    let threads = strips.iter().fold(1usize, |count, axis| count.saturating_mul(axis.0));
    Declined::unless(threads <= LARGEST_INDEX, "has 32-bit indices")?;
    let [planes, rows, columns] = [0, 1, 2].map(|i| filter.shape[SPATIAL[i]].div_ceil(spread[i]));
    let (height, taps, channels) = (shape.height(false), shape.strips.taps, input.shape[CHANNEL]);
    let turns = planes * columns * rows.div_ceil(taps) * channels.div_ceil(PACK);
    let products = rows.min(taps) * channels.min(PACK) * (height * PACK + 4);
    let reading = shape.reading_instructions(&input, (height - 1) * shape.step + taps);

    plan.launch(seconds(plan, &form, threads, turns, products + reading), move || {
        let axes = [0, 1, 2].map(|spatial| {
            let (axis, slide) = (SPATIAL[spatial], form.slides[spatial]);
            let tap_stride = filter.strides[axis];
            Axis {
                origin: slide.origin as i32,
                step: slide.step as u32,
                dilation: slide.dilation as i32,
                taps: filter.shape[axis] as u32,
                spread: Divisor::new(spread[spatial]),
                pixels: input.shape[axis] as u32,
                pixel_stride: input.strides[axis] as i32,
                tap_stride: tap_stride as i32,
                filter_step: (tap_stride * if is_gradient { -(slide.step as isize) } else { 1 })
                    as i32,
            }
        });
        let channel_axis = shape.channel_axis();
        let strips = Walk::new([0, 0, 0, 0, output.shape[channel_axis] as isize, 0, 0, 0], &strips);
        let params = move |running: &Running<'_>| {
            Ok(Params {
                epilogue: running.epilogue(form.ending).params(output.element),
                input: shape.image(running, &input),
                filter: running.address(&filter),
                output: running.address(&output),
                strips,
                axes,
                channels: channels as u32,
                filter_channel_stride: filter.strides[CHANNEL] as i32,
                output_height: output.shape[Y] as u32,
                output_row_stride: output.strides[Y] as i32,
                output_channel_stride: output.strides[channel_axis] as i32,
                is_gradient: is_gradient.into(),
            })
        };
        let geometry = Geometry::strided(threads.div_ceil(THREADS), THREADS as u32);
        (shape.kernel(form.element(), false), geometry, params)
    });
    Ok(())
}

/// The axes that threads count through. A strip's rows are `spread` apart.
fn strips(
    shape: Shape,
    [input, filter, output]: [&Tensor; 3],
    spread: usize,
) -> [(usize, [isize; 8]); 7] {
    let (pack, per_group) = (PACK as isize, output.shape[CHANNEL] as isize);
    let pixels = |axis: usize, count: usize, step: usize| {
        let mut steps = [0, 0, output.strides[axis] * step as isize, 0, 0, 0, 0, 0];
        steps[5 + axis - Z] = step as isize;
        (count, steps)
    };
    let offsets = [input, filter, output].map(|tensor| tensor.strides[GROUP]);
    let (packs, groups) = if shape.strips.is_depthwise {
        let [i, f, o] = offsets.map(|stride| stride * pack);
        ((output.shape[GROUP].div_ceil(PACK), [i, f, o, pack, -pack, 0, 0, 0]), (1, [0; 8]))
    } else {
        let steps = [0, pack, output.strides[CHANNEL] * pack, pack, -pack, 0, 0, 0];
        let [i, f, o] = offsets;
        (
            (output.shape[CHANNEL].div_ceil(PACK), steps),
            (output.shape[GROUP], [i, f, o, per_group, 0, 0, 0, 0]),
        )
    };
    let reach = shape.height(false) * spread;
    let (across, phases) =
        (pixels(X, output.shape[X], 1), pixels(Y, spread.min(output.shape[Y]), 1));
    let (down, planes) =
        (pixels(Y, output.shape[Y].div_ceil(reach), reach), pixels(Z, output.shape[Z], 1));
    let images =
        (output.shape[OUTER], [input.strides[OUTER], 0, output.strides[OUTER], 0, 0, 0, 0, 0]);
    if !output.is_channels_last() {
        return [across, phases, down, packs, groups, planes, images];
    }
    // All the groups' filters would not fit in the cache, so a few groups go through every image.
    let fits = |count: &usize| groups.0.is_multiple_of(*count) && count * packs.0 <= PACKS_AT_ONCE;
    match (1..=PACKS_AT_ONCE).rfind(fits).filter(|_| planes.0 == 1) {
        Some(few) => {
            let rest = (groups.0 / few, groups.1.map(|step| step * few as isize));
            [packs, (few, groups.1), across, phases, down, images, rest]
        }
        None => [packs, groups, across, phases, down, planes, images],
    }
}

/// The kernel takes its filter in `f32`.
pub(super) fn widening(element: ElementType) -> Repacking {
    if element == ElementType::F32 { Repacking::Same } else { Repacking::Widened }
}
