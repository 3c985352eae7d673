//! The GPU solver for weight gradients that are too small or too thin for a tile. It copies nothing.

use wavelane_hal::{Architecture, DevicePtr, ElementType, Geometry, Properties};
use wavelane_kcache::select::cost::{bytes_to_seconds, cycles_to_seconds, overlapped};
use wavelane_kcache::select::{Declined, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::EpilogueParams;
use wavelane_primitives::counting::{Counter, Point, Walk};
use wavelane_primitives::plan::{Outcome, Plan, Running};

use super::{CACHE_LINE, require_ordinary, template, touched_by_wave, transfer};
use crate::Direction;
use crate::form::Form;
use crate::solvers::Offers;
use crate::tensor::{CHANNEL, CHANNELS_LAST_BY_GROUP, Channels, GROUP, OUTER, PIXELS, X, Y, Z};

static SOURCE: Source = embed!("direct_dots.hip");
const THREADS: usize = 256;
const BLOCKS_PER_UNIT: usize = 2;
/// A wave's weights, which make a filter of 3 × 3.
const TOGETHER: usize = 9;
const MOST_WAVES: usize = 1 << 20;
const WEIGHTS: [usize; 4] = [X, Y, Z, CHANNEL];

fn kernel(element: ElementType) -> Kernel {
    (template(&SOURCE, "wl::DirectDots").with_params::<Params>())
        .with_type("Element", element)
        .with_int("together", TOGETHER as u32)
}

pub(in crate::solvers) struct Dots;

impl Solver<Form> for Dots {
    fn name(&self) -> &'static str {
        "direct/dots"
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        require_ordinary(form, device)?;
        Declined::unless(
            form.direction == Direction::BackwardWeights,
            "makes only weight gradients",
        )?;
        Ok(vec![Plan::offer("", device, |plan| {
            let lanes = device.wave_size as usize;
            let (fewest, filling) = (
                form.fewest_accumulators().div_ceil(lanes),
                device.compute_units as usize * BLOCKS_PER_UNIT * THREADS / lanes / tasks(form),
            );
            let more = Some(filling.min(form.windows() / lanes)).filter(|&more| more > fewest);
            let shares = [fewest].into_iter().chain(more);
            let parts = shares.map(|shares| plan.part(|plan| write(plan, *form, shares)));
            plan.append_quickest(parts.collect())
        })?])
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        ElementType::FLOATS.iter().copied().map(kernel).collect()
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    epilogue: EpilogueParams,
    #[hip("input gradient output partials")]
    tensors: [DevicePtr; 4],
    #[hip("tasks weights")]
    walks: [Walk<5>; 2],
    windows: Counter,
    #[hip("shape step input_strides gradient_strides")]
    points: [Point; 4],
    window_count: u32,
    share: u32,
}

/// The waves that one share of the windows takes.
fn tasks(form: &Form) -> usize {
    form.w.count(&[GROUP, OUTER]) * form.w.count(&WEIGHTS).div_ceil(TOGETHER)
}

fn write(plan: &mut Plan<'_>, form @ Form { x, w, y, slides, .. }: Form, shares: usize) -> Outcome {
    let lanes = plan.device.wave_size as usize;
    let share = form.windows().div_ceil(shares).next_multiple_of(lanes);
    let shares = form.windows().div_ceil(share);
    let waves = tasks(&form).saturating_mul(shares);
    Declined::unless(waves <= MOST_WAVES, "takes only small filters")?;
    let partials = (shares > 1).then(|| {
        plan.scratch_copies(shares, w.element.compute(), w.shape, CHANNELS_LAST_BY_GROUP, 1)
    });
    let blocks = waves.div_ceil(THREADS / lanes);
    plan.launch(seconds(plan, &form, blocks, share / lanes), move || {
        let (into, share_stride) = partials.map_or((w, 0), |it| (it.first, it.stride as isize));
        let tasks = [
            (w.count(&WEIGHTS).div_ceil(TOGETHER), [0, 0, 0, TOGETHER as isize, 0]),
            (w.shape[OUTER], [0, y.strides[CHANNEL], into.strides[OUTER], 0, 0]),
            (w.shape[GROUP], [x.strides[GROUP], y.strides[GROUP], into.strides[GROUP], 0, 0]),
            (shares, [0, 0, share_stride, 0, share as isize]),
        ];
        let moved = |axis: usize, pixels: isize, in_filter: isize| {
            let [left, top, front] = [X, Y, Z].map(|own| if own == axis { pixels } else { 0 });
            [x.strides[axis].wrapping_mul(pixels), left, top, front, in_filter]
        };
        let origins = [Z, Y, X].map(|axis| moved(axis, slides[axis - Z].origin, 0));
        let start = std::array::from_fn(|i| origins.iter().map(|origin| origin[i]).sum());
        let weights = WEIGHTS.map(|axis| {
            let pixels = axis.checked_sub(Z).map_or(1, |spatial| slides[spatial].dilation);
            (w.shape[axis], moved(axis, pixels, into.strides[axis]))
        });
        let walks = [Walk::new([0; 5], &tasks), Walk::new(start, &weights)];
        let points = [
            PIXELS.map(|axis| x.shape[axis] as u32),
            PIXELS.map(|axis| axis.checked_sub(Z).map_or(1, |it| slides[it].step as u32)),
            PIXELS.map(|axis| x.strides[axis] as u32),
            PIXELS.map(|axis| y.strides[axis] as u32),
        ];
        let params = move |running: &Running<'_>| {
            let [input, gradient, output] = [x, y, w].map(|tensor| running.address(&tensor));
            let partials = partials.map_or(DevicePtr::NULL, |it| running.address(&it.first));
            Ok(Params {
                epilogue: running.epilogue(form.ending).params(w.element),
                tensors: [input, gradient, output, partials],
                walks,
                windows: y.counter(),
                points,
                window_count: form.windows() as u32,
                share: share as u32,
            })
        };
        (kernel(x.element), Geometry::strided(blocks, THREADS as u32).starting_early(), params)
    });
    partials.map_or(Ok(()), |partials| transfer::write(plan, partials, w, form.ending))
}

/// Each lane takes this many `turns`.
fn seconds(plan: &Plan<'_>, form: &Form, blocks: usize, turns: usize) -> f64 {
    let (costs, device) = (&plan.costs.conv, plan.device);
    let (blocks, turns) = (blocks.div_ceil(device.compute_units.max(1) as usize), turns as f64);
    let [of_x, of_y] = [(form.x, form.slides[2].step), (form.y, 1)].map(|(image, step)| {
        touched_by_wave(CACHE_LINE, image.strides[X].unsigned_abs() * step, image.element)
    });
    let lines = form.w.count(&WEIGHTS).min(TOGETHER) * of_x + of_y;
    let cycles = overlapped([
        blocks as f64 * (costs.dots_block + turns * costs.dots_turn),
        blocks as f64 * turns * lines as f64 * costs.dots_line,
        blocks.div_ceil(BLOCKS_PER_UNIT) as f64 * turns * costs.dots_latency,
    ]);
    costs.dots_seconds
        + overlapped([cycles_to_seconds(device, cycles), bytes_to_seconds(device, form.traffic())])
}
