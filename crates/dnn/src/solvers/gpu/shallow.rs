//! The GPU solver for short sums with any filter and layout, such as depthwise ones over small images.

use wavelane_hal::{Architecture, DevicePtr, ElementType, Geometry, Properties};
use wavelane_kcache::select::cost::{
    LAUNCH_SECONDS, bytes_to_seconds, cycles_to_seconds, overlapped,
};
use wavelane_kcache::select::{Declined, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::EpilogueParams;
use wavelane_primitives::counting::{Axis, Walk};
use wavelane_primitives::plan::{Outcome, Plan, Running, any_of};

use super::{each_phase, lines_of_wave, require_ordinary, template};
use crate::Direction;
use crate::form::{Form, LARGEST_INDEX};
use crate::solvers::Offers;
use crate::tensor::{CHANNEL, Channels, GROUP, OUTER, SPATIAL, X, Y, Z};

static SOURCE: Source = embed!("direct_shallow.hip");
const THREADS: usize = 256;
const BLOCKS_PER_UNIT: usize = 6;
/// A thread's outputs.
const TOGETHER: usize = 4;
const DEEPEST: usize = 4096;

/// The taps of a row that a thread loads at once.
fn in_flight(element: ElementType) -> usize {
    if element.size() < 8 { 3 } else { 2 }
}

fn kernel(element: ElementType, shares_weights: bool) -> Kernel {
    (template(&SOURCE, "wl::DirectShallow").with_params::<Params>())
        .with_type("Element", element)
        .with_int("together", TOGETHER as u32)
        .with_int("in_flight", in_flight(element) as u32)
        .with_flag("shares_weights", shares_weights)
}

pub(in crate::solvers) struct Shallow;

impl Solver<Form> for Shallow {
    fn name(&self) -> &'static str {
        "direct/shallow"
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        require_ordinary(form, device)?;
        Declined::unless(form.direction != Direction::BackwardWeights, "makes no weight gradient")?;
        Declined::unless(ElementType::FLOATS.contains(&form.element()), "takes only floats")?;
        Declined::unless(form.depth() <= DEEPEST, "needs short sums")?;
        form.require_short_sums(1)?;
        let channels = if form.result().shape[CHANNEL] > 1 { CHANNEL } else { GROUP };
        any_of([("images", OUTER), ("channels", channels)].map(|(name, along)| {
            Plan::offer(name, device, |plan| {
                each_phase(plan, form, |plan, phase| write(plan, phase, along))
            })
        }))
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        ElementType::FLOATS
            .iter()
            .flat_map(|&element| [false, true].map(|it| kernel(element, it)))
            .collect()
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Terms {
    count: u32,
    dilation: i32,
    input_step: i32,
    filter_step: i32,
    pixels: u32,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    epilogue: EpilogueParams,
    #[hip("input filter output")]
    tensors: [DevicePtr; 3],
    places: Walk<8>,
    #[hip("input_step filter_step output_step channel_step")]
    steps: [i32; 4],
    #[hip("z y x channels")]
    terms: [Terms; 4],
}

/// How a `Place` moves along an axis of y.
fn axis_of(&Form { x, w, y, slides, .. }: &Form, axis: usize) -> Axis<8> {
    let mut corner = [0; 3];
    let [input, filter] = match axis {
        GROUP => [x.strides[GROUP], w.strides[GROUP]],
        OUTER => [x.strides[OUTER], 0],
        CHANNEL => [0, w.strides[OUTER]],
        _ => {
            corner[axis - Z] = slides[axis - Z].step as isize;
            [x.strides[axis].wrapping_mul(corner[axis - Z]), 0]
        }
    };
    let [depth, row, column] = corner;
    (y.shape[axis], [input, filter, y.strides[axis], y.channel_step(axis), depth, row, column, 0])
}

/// The form goes forward. A thread takes several outputs `along` this axis.
fn write(plan: &mut Plan<'_>, &form: &Form, along: usize) -> Outcome {
    let Form { x, w, y, slides, .. } = form;
    let mut axes = [GROUP, OUTER, CHANNEL, Z, Y, X].map(|axis| axis_of(&form, axis));
    let (extent, mut steps) = axes[along];
    steps[7] = -1;
    axes[along] =
        (extent.div_ceil(TOGETHER), steps.map(|step| step.wrapping_mul(TOGETHER as isize)));
    let threads = axes.iter().fold(1usize, |count, axis| count.saturating_mul(axis.0));
    Declined::unless(threads <= LARGEST_INDEX, "has 32-bit indices")?;

    let finest = axes.iter().filter(|axis| axis.0 > 1).min_by_key(|axis| axis.1[2].unsigned_abs());
    let apart = finest.map_or([0; 3], |axis| [0, 1, 2].map(|tensor| axis.1[tensor].unsigned_abs()));
    plan.launch(seconds(plan, &form, threads, along, apart), move || {
        let [depth, row, column] = slides.map(|slide| slide.origin);
        let corner = (0..3).fold(0isize, |sum, i| {
            sum.wrapping_add(slides[i].origin.wrapping_mul(x.strides[SPATIAL[i]]))
        });
        let places = Walk::sorted([corner, 0, 0, 0, depth, row, column, extent as isize], &axes, 2);
        let terms = [Z, Y, X, CHANNEL].map(|axis| {
            let dilation = if axis == CHANNEL { 1 } else { slides[axis - Z].dilation };
            Terms {
                count: w.shape[axis] as u32,
                dilation: dilation as i32,
                input_step: x.strides[axis].wrapping_mul(dilation) as i32,
                filter_step: w.strides[axis] as i32,
                pixels: x.shape[axis] as u32,
            }
        });
        let params = move |running: &Running<'_>| {
            Ok(Params {
                epilogue: running.epilogue(form.ending).params(y.element),
                tensors: [x, w, y].map(|tensor| running.address(&tensor)),
                places,
                steps: std::array::from_fn(|i| steps[i] as i32),
                terms,
            })
        };
        let geometry = Geometry::strided(threads.div_ceil(THREADS), THREADS as u32);
        (kernel(form.element(), along == OUTER), geometry.starting_early(), params)
    });
    Ok(())
}

/// Neighbouring threads are so many elements `apart` in x, w and y.
fn seconds(plan: &Plan<'_>, form: &Form, threads: usize, along: usize, apart: [usize; 3]) -> f64 {
    let (costs, device) = (&plan.costs.conv, plan.device);
    let blocks = threads.div_ceil(THREADS).div_ceil(device.compute_units.max(1) as usize);
    // Rows of taps that lie over the padding are skipped.
    let inside = |axis: usize| {
        let dilation = form.slides[axis - Z].dilation.unsigned_abs().max(1);
        form.w.shape[axis].min(form.x.shape[axis].div_ceil(dilation))
    };
    let rows = form.channels() * inside(Z) * inside(Y);
    let turns = (rows * form.w.shape[X].div_ceil(in_flight(form.element()))) as f64;
    let [of_x, of_w, of_y] = apart.map(|elements| lines_of_wave(elements, form.element()));
    let of_term = TOGETHER * of_x + of_w * if along == OUTER { 1 } else { TOGETHER };
    let lines = rows * form.w.shape[X] * of_term + TOGETHER * of_y;
    let cycles = overlapped([
        blocks as f64 * (costs.shallow_block + turns * costs.shallow_turn),
        blocks as f64 * lines as f64 * costs.shallow_line,
        blocks.div_ceil(BLOCKS_PER_UNIT) as f64 * (turns + 2.0) * costs.shallow_latency,
    ]);
    LAUNCH_SECONDS
        + overlapped([cycles_to_seconds(device, cycles), bytes_to_seconds(device, form.traffic())])
}
