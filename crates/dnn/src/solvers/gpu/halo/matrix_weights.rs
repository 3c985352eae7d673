//! The weight gradient of few channels, on any matrix core.

use wavelane_hal::{DevicePtr, ElementType};
use wavelane_kcache::select::Declined;
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::counting::{Axis, Walk};
use wavelane_primitives::plan::{Outcome, Plan, Running};
use wavelane_primitives::product::MatrixUnit;

use super::matrix::{CHANNELS_IN_SET, Depth, slice_quads};
use super::tiling::{
    Cost, MOST_BLOCKS_PER_UNIT, Needs, QUAD, Region, RegionParams, THREADS, Tile, Tiling,
    TilingParams,
};
use super::{even_part, planes, products};
use crate::form::{Form, LARGEST_INDEX};
use crate::solvers::gpu::{template, transfer};
use crate::tensor::{CHANNELS_LAST_BY_GROUP, Y};

static SOURCE: Source = embed!("halo_matrix_weights.hip");
/// A wave's share of one group's filters.
const FILTERS: usize = 32;
const QUADS: usize = 16;
/// Each buffer begins with the places of its windows.
const PLACES_BYTES: usize = 2 * THREADS * size_of::<u32>();
const STEP_CYCLES: f64 = 32.0;
const STEP_LATENCY_CYCLES: f64 = 150.0;

pub(super) fn kernel(unit: MatrixUnit, element: ElementType) -> Kernel {
    let kernel = template(&SOURCE, "wl::halo::HaloMatrixWeights").with_params::<Params>();
    unit.configure(kernel.with_type("Element", element))
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    input: RegionParams,
    gradient: RegionParams,
    partials: DevicePtr,
    tiling: TilingParams,
    depth: Depth,
    sets: Walk<4>,
    waves: Walk<4>,
    gradient_place: u32,
    turns: u32,
    partial_stride: u32,
}

pub(super) fn write(
    plan: &mut Plan<'_>,
    &form: &Form,
    unit: MatrixUnit,
    windows: usize,
) -> Outcome {
    let waves = THREADS / unit.wave_size() as usize;
    // How many shares there are along each axis of the filters, and how many a block takes.
    let shares =
        [form.groups(), form.filters().div_ceil(FILTERS), Depth::quads(&form).div_ceil(QUADS)];
    let filters = shares[1].min(2);
    let quads = even_part(shares[2], waves / filters);
    let narrow = CHANNELS_IN_SET / form.channels().max(form.filters()).max(QUAD);
    let groups = even_part(shares[0], narrow.min(waves / quads));
    let (in_set, turns) = ([groups, filters, quads], waves / (groups * filters * quads));
    let sets = [0, 1, 2].map(|axis| shares[axis].div_ceil(in_set[axis]));
    let sums = Depth::quads(&form).saturating_mul(QUAD * form.groups() * form.filters());
    Declined::unless(sums <= LARGEST_INDEX, "has 32-bit indices")?;

    let regions = move |tile| {
        let input = Region::of_input(&form, tile, form.w.shape[Y], [groups, form.channels()]);
        let slice = form.filters().min(filters * FILTERS);
        [input, Region::of_gradient(&form, tile, [groups, slice])].map(Region::padded)
    };
    let (is_split, weight) =
        (planes(form.element()) > 1, (1 + products(form.element())) as f64 / 2.0);
    let needs = |tile: Tile| {
        let ([input, gradient], steps) =
            (regions(tile), tile.windows().div_ceil(slice_quads(unit) * QUAD));
        let multiplying = Cost {
            busy: 150.0 + (steps * groups * filters * quads) as f64 * weight * STEP_CYCLES,
            waiting: 300.0 + steps.div_ceil(turns) as f64 * weight * STEP_LATENCY_CYCLES,
        };
        Needs {
            tile,
            most_blocks_per_unit: if is_split { 1 } else { MOST_BLOCKS_PER_UNIT },
            sets: sets.iter().product(),
            fixed_bytes: 0,
            buffer_bytes: PLACES_BYTES + input.bytes() + gradient.bytes(),
            final_bytes: 0,
            once: Cost { busy: 1000.0, waiting: 500.0 },
            each_tile: input.cost() + gradient.cost() + multiplying,
            partial_bytes: turns * sums * size_of::<f32>(),
        }
    };
    let tiling = Tiling::best(plan, &form, Tile::candidates(&form.y, windows, 1).map(needs))?;
    let (parts, order) = (tiling.blocks_in_set * turns, CHANNELS_LAST_BY_GROUP);
    let partials = plan.scratch_copies(parts, ElementType::F32, form.w.shape, order, QUAD);

    let slowdown = if form.channels() < 2 * QUAD {
        plan.costs.conv.halo_stem_slowdown
    } else {
        plan.costs.conv.halo_weights_slowdown
    };
    plan.launch(tiling.seconds(plan, slowdown), move || {
        let [input, gradient] = regions(tiling.needs.tile);
        let along = |axis: usize, count: usize, shares: usize| -> Axis<4> {
            let mut steps = [0; 4];
            steps[axis] = ([1, FILTERS, QUADS, 1][axis] * shares) as isize;
            (count, steps)
        };
        let sets = Walk::new([0; 4], &[2, 1, 0].map(|axis| along(axis, sets[axis], in_set[axis])));
        let waves = [groups, filters, quads, turns];
        let waves = Walk::new([0; 4], &[0, 1, 2, 3].map(|axis| along(axis, waves[axis], 1)));
        let params = move |running: &Running<'_>| {
            Ok(Params {
                input: input.params(running),
                gradient: gradient.params(running),
                partials: running.address(&partials.first),
                tiling: tiling.params(),
                depth: Depth::new(&form, &input),
                sets,
                waves,
                gradient_place: (PLACES_BYTES + input.bytes()) as u32,
                turns: turns as u32,
                partial_stride: partials.stride as u32,
            })
        };
        (kernel(unit, form.element()), tiling.geometry(), params)
    });
    transfer::write(plan, partials, form.w, form.ending)
}
