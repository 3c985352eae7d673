//! Steps that pad, convert and fill tensors on the host.

use wavelane_hal::{ElementType, Layout, threads};
use wavelane_kcache::select::Declined;
use wavelane_primitives::Ending;
use wavelane_primitives::host::kernel::{Line, Sum, WIDTH};
use wavelane_primitives::host::memory::{Results, Run};
use wavelane_primitives::host::panel::write_copy;
use wavelane_primitives::host::side::Side;
use wavelane_primitives::plan::{Outcome, Plan, Running};

use super::{Host, run_along};
use crate::form::Form;
use crate::tensor::{
    CHANNEL, CHANNELS_LAST, Channels, GROUP, OUTER, PIXELS, SPATIAL, Tensor, X, Y, Z,
};

const CHANNELS_FIRST: [usize; 6] = [X, Y, Z, CHANNEL, GROUP, OUTER];
/// A padded copy may have this many times the elements of both images.
const MOST_GROWTH: usize = 64;

/// The first pixel that the windows reach along each axis, and how many they span.
fn reach(form: &Form) -> [(isize, usize); 3] {
    [0, 1, 2].map(|spatial| {
        let (axis, slide) = (SPATIAL[spatial], form.slides[spatial]);
        let last_tap = (form.w.shape[axis] as isize - 1) * slide.dilation;
        let last_window = (form.y.shape[axis] - 1) * slide.step;
        (slide.origin + last_tap.min(0), last_window + last_tap.unsigned_abs() + 1)
    })
}

pub(super) fn reaches_padding(form: &Form) -> bool {
    SPATIAL
        .into_iter()
        .zip(reach(form))
        .any(|(axis, (first, count))| first < 0 || first as usize + count > form.x.shape[axis])
}

/// The form over a copy of x that holds its own padding.
pub(super) fn padded(
    plan: &mut Plan<'_>,
    mut form: Form,
    element: ElementType,
    channels_last: bool,
) -> Outcome<Form> {
    let (from, mut corner, mut shape) = (form.x, [0; 6], form.x.shape);
    for (spatial, (first, count)) in reach(&form).into_iter().enumerate() {
        (corner[SPATIAL[spatial]], shape[SPATIAL[spatial]]) = (first, count);
        form.slides[spatial].origin -= first;
    }
    let order = if channels_last { CHANNELS_LAST } else { CHANNELS_FIRST };
    form.x = plan.scratch(element, shape, order, 1);
    let room = from.len().saturating_add(form.y.len()).saturating_mul(MOST_GROWTH);
    Declined::unless(form.x.len() <= room.max(1 << 20), "would copy mostly padding")?;
    copy(plan, from, corner, form.x);
    Ok(form)
}

pub(super) fn converted(plan: &mut Plan<'_>, from: Tensor, element: ElementType) -> Tensor {
    let order = if from.is_channels_last() { CHANNELS_LAST } else { CHANNELS_FIRST };
    reordered(plan, from, element, order)
}

pub(super) fn channels_last(plan: &mut Plan<'_>, from: Tensor, element: ElementType) -> Tensor {
    let into = plan.scratch(element, from.shape, CHANNELS_LAST, 1);
    let side = |axes: &[usize]| {
        Side::new(axes.iter().map(|&axis| (from.shape[axis], [from.strides[axis], 0, 0, 0])))
    };
    write_copy(plan, [from, into], side(&PIXELS), side(&[CHANNEL, GROUP]));
    into
}

pub(super) fn reordered(
    plan: &mut Plan<'_>,
    from: Tensor,
    element: ElementType,
    order: [usize; 6],
) -> Tensor {
    let into = plan.scratch(element, from.shape, order, 1);
    copy(plan, from, [0; 6], into);
    into
}

/// A tensor's axes, from the coarsest in memory.
fn memory_order(tensor: &Tensor) -> [usize; 6] {
    let mut order = [0, 1, 2, 3, 4, 5];
    order.sort_by_key(|&axis| (tensor.shape[axis] > 1, -tensor.strides[axis].abs()));
    order
}

/// Shares out a tensor's lines along the last of these axes: the index that each starts at, and that axis.
fn each_line(tensor: &Tensor, order: [usize; 6], run: impl Fn([usize; 6], usize) + Sync) {
    let [coarse @ .., finest] = order;
    let starts = Layout::row_major(coarse.map(|axis| tensor.shape[axis]));
    threads::for_each_item(starts.len(), |rank| {
        let mut index = [0; 6];
        coarse.into_iter().zip(starts.nth_index(rank)).for_each(|(axis, at)| index[axis] = at);
        run(index, finest);
    });
}

/// Index zero of `into`, which is packed, gets index `corner` of `from`. What that lacks is zero.
fn copy(plan: &mut Plan<'_>, mut from: Tensor, mut corner: [isize; 6], mut into: Tensor) {
    let is_contiguous = from.is_channels_last() == into.is_channels_last();
    // Short pixels are copied a whole row at a time.
    let depth = into.count(&[CHANNEL, GROUP]);
    if [from, into].iter().all(|it| it.merged_stride(&[CHANNEL, GROUP, X]) == Some(1)) {
        for tensor in [&mut from, &mut into] {
            (tensor.shape[X], tensor.strides[X]) = (tensor.shape[X] * depth, 1);
            (tensor.shape[GROUP], tensor.shape[CHANNEL]) = (1, 1);
        }
        corner[X] *= depth as isize;
    }
    // So are short rows a whole plane at a time.
    for axis in [Y, Z] {
        let is_whole = corner[X] == 0 && from.shape[X] == into.shape[X];
        if is_whole && [from, into].iter().all(|it| it.merged_stride(&[X, axis]) == Some(1)) {
            corner[X] = std::mem::take(&mut corner[axis]) * into.shape[X] as isize;
            for tensor in [&mut from, &mut into] {
                (tensor.shape[X], tensor.strides[X]) = (tensor.count(&[X, axis]), 1);
                tensor.shape[axis] = 1;
            }
        }
    }
    let lines = into.len() / into.shape[memory_order(&into)[5]];
    let seconds = into.len() as f64 * plan.moving_seconds(is_contiguous)
        + lines as f64 * plan.costs.host.stretch;
    plan.on_host(plan.shared_seconds(seconds, into.len()), move |running| match into.element {
        ElementType::F32 => copy_as::<f32>(running, from, corner, into),
        _ => copy_as::<f64>(running, from, corner, into),
    });
}

fn copy_as<S: Sum>(running: &Running<'_>, from: Tensor, corner: [isize; 6], into: Tensor) {
    let (source, target) = (Host::new(running, from), Host::new(running, into));
    each_line(&into, memory_order(&into), |mut index, axis| {
        let length = into.shape[axis];
        let within = |pixel: isize| pixel.clamp(0, length as isize) as usize;
        let inside = within(-corner[axis])..within(from.shape[axis] as isize - corner[axis]);
        // SAFETY: this is one packed line of the scratch tensor, and this thread's alone.
        let line =
            unsafe { std::slice::from_raw_parts_mut(target.at::<S>(into.position(index)), length) };
        index[axis] = inside.start;
        let index: [usize; 6] = std::array::from_fn(|i| index[i].wrapping_add_signed(corner[i]));
        if inside.is_empty() || (0..6).any(|i| index[i] >= from.shape[i]) {
            return line.fill(S::ZERO);
        }
        line[..inside.start].fill(S::ZERO);
        line[inside.end..].fill(S::ZERO);
        // SAFETY: these elements are within the source.
        unsafe { source.read(from.position(index), from.strides[axis], &mut line[inside.clone()]) };
    });
}

/// Takes packed sums with their channels last to a result whose planes are packed and evenly spaced.
pub(super) fn finish_planes(plan: &mut Plan<'_>, sums: Tensor, result: Tensor, ending: Ending) {
    let seconds = 2.0 * plan.moving_seconds(true) * result.len() as f64;
    plan.on_host(plan.shared_seconds(seconds, result.len()), move |running| match sums.element {
        ElementType::F32 => finish_planes_as::<f32>(running, sums, result, ending),
        _ => finish_planes_as::<f64>(running, sums, result, ending),
    });
}

fn finish_planes_as<S: Sum>(running: &Running<'_>, sums: Tensor, result: Tensor, ending: Ending) {
    /// A cache line of the sums.
    const PLANES: usize = 16;
    let (source, results) = (Host::new(running, sums), Results::new(running, result, ending));
    let [channels, pixels] = [&[CHANNEL, GROUP][..], &SPATIAL].map(|axes| result.count(axes));
    let plane_stride = result.merged_stride(&[CHANNEL, GROUP]).unwrap_or(0);
    let bands = Layout::row_major([result.shape[OUTER], pixels.div_ceil(WIDTH)]);
    threads::for_each_item(bands.len(), |rank| {
        let [image, band] = bands.nth_index(rank);
        let (first, mut lines) = (band * WIDTH, [Line::<S>::ZERO; PLANES]);
        let (width, start) = (WIDTH.min(pixels - first), (image * pixels + first) * channels);
        // SAFETY: these are whole pixels of the packed sums.
        let band =
            unsafe { std::slice::from_raw_parts(source.at::<S>(start as isize), width * channels) };
        for channel in (0..channels).step_by(PLANES) {
            for (column, pixel) in band.chunks_exact(channels).enumerate() {
                lines
                    .iter_mut()
                    .zip(&pixel[channel..])
                    .for_each(|(line, &sum)| line.0[column] = sum);
            }
            for (channel, line) in (channel as isize..channels as isize).zip(&lines) {
                let offset = image as isize * result.strides[OUTER] + channel * plane_stride;
                let run =
                    Run { offset: offset + first as isize, stride: 1, channel, channel_step: 0 };
                // SAFETY: the run is within the result, and this thread's alone.
                unsafe { results.write(run, &line.0[..width]) };
            }
        }
    });
}

/// Writes sums of no terms.
pub(in crate::solvers) fn fill(plan: &mut Plan<'_>, result: Tensor, ending: Ending) -> Outcome {
    /// A shorter line costs more to find than to write.
    const SHORT_LINE: usize = 8;
    let mut order = memory_order(&result);
    if result.shape[order[5]] < SHORT_LINE.min(result.shape[order[4]]) {
        order.swap(4, 5);
    }
    let (finest, costs) = (order[5], &plan.costs.host);
    let each = if result.strides[finest] == 1 { costs.contiguous_move } else { costs.lone_write };
    let lines = result.len() / result.shape[finest].max(1);
    let seconds = result.len() as f64 * each + lines as f64 * costs.stretch;
    plan.on_host(plan.shared_seconds(seconds, lines), move |running| {
        let results = Results::new(running, result, ending);
        each_line(&result, order, |mut index, axis| {
            for first in (0..result.shape[axis]).step_by(WIDTH) {
                index[axis] = first;
                let zeros = &Line::<f32>::ZERO.0[..WIDTH.min(result.shape[axis] - first)];
                // SAFETY: the run is within the result, and this thread's alone.
                unsafe { results.write(run_along(&result, index, axis), zeros) };
            }
        });
    });
    Ok(())
}
