//! The GPU solver that accepts every problem, and needs no workspace.

use wavelane_hal::{Architecture, DevicePtr, ElementType, Geometry, Properties};
use wavelane_kcache::select::Solver;
use wavelane_kcache::select::cost::{LAUNCH_SECONDS, cycles_to_seconds};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::EpilogueParams;
use wavelane_primitives::plan::{Outcome, Plan, Running};

use super::{ELEMENTS, require_gpu, template};
use crate::Direction;
use crate::form::{Form, Slide};
use crate::solvers::Offers;
use crate::tensor::{CHANNEL, OUTER, PIXELS, Tensor};

static SOURCE: Source = embed!("direct_general.hip");
const THREADS: usize = 256;
/// The output channels of a block, and the side of its tile of a weight gradient.
const WIDTH: usize = 8;
const SIDE: usize = 4;
const BLOCKS_PER_UNIT: usize = 2;

fn kernel(element: ElementType, is_for_weights: bool) -> Kernel {
    let name = if is_for_weights { "wl::DirectGeneralWeights" } else { "wl::DirectGeneral" };
    template(&SOURCE, name).with_params::<Params>().with_type("Element", element)
}

pub(in crate::solvers) struct General;

impl Solver<Form> for General {
    fn name(&self) -> &'static str {
        "direct/general"
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        require_gpu(device)?;
        Ok(vec![Plan::offer("", device, |plan| write(plan, form))?])
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        let weights = ElementType::FLOATS.iter().map(|&element| kernel(element, true));
        ELEMENTS.iter().map(|&element| kernel(element, false)).chain(weights).collect()
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Placed {
    data: DevicePtr,
    shape: [usize; 6],
    strides: [isize; 6],
}

/// Mirrors the `Params` of both kernels.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    #[hip("input second output")]
    inputs_and_result: [Placed; 3],
    #[hip("slides.z slides.y slides.x")]
    slides: [Slide; 3],
    epilogue: EpilogueParams,
    is_gradient: u32,
}

fn write(plan: &mut Plan<'_>, &form: &Form) -> Outcome {
    let ([a, mut b], result) = (form.inputs(), form.result());
    if form.direction == Direction::BackwardData {
        b = b.swapped(OUTER, CHANNEL);
    }
    let is_for_weights = form.direction == Direction::BackwardWeights;
    let (tiles, cycles) = if is_for_weights {
        let tiles = form.filters().div_ceil(SIDE) * form.channels().div_ceil(SIDE) * form.taps();
        (tiles, (form.windows() / THREADS + 3) as f64 * plan.costs.conv.general_tap)
    } else {
        let tiles = result.count(&PIXELS).div_ceil(THREADS) * result.shape[CHANNEL].div_ceil(WIDTH);
        let per_tap =
            plan.costs.conv.general_tap + b.shape[CHANNEL] as f64 * plan.costs.conv.general_channel;
        (tiles, form.taps() as f64 * per_tap + plan.costs.conv.general_tap)
    };
    let tiles = tiles * form.groups();
    let rounds = tiles.div_ceil(BLOCKS_PER_UNIT * plan.device.compute_units.max(1) as usize);
    let seconds = LAUNCH_SECONDS + cycles_to_seconds(plan.device, rounds as f64 * cycles);
    plan.launch(seconds, move || {
        let params = move |running: &Running<'_>| {
            let place = |tensor @ Tensor { shape, strides, .. }: Tensor| Placed {
                data: running.address(&tensor),
                shape,
                strides,
            };
            Ok(Params {
                inputs_and_result: [a, b, result].map(place),
                slides: form.slides,
                epilogue: running.epilogue(form.ending).params(result.element),
                is_gradient: (form.direction != Direction::Forward).into(),
            })
        };
        (kernel(form.element(), is_for_weights), Geometry::strided(tiles, THREADS as u32), params)
    });
    Ok(())
}
