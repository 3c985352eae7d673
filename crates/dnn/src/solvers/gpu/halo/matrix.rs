//! Few channels in a group, on any matrix core: first layers, and narrow groups.

use wavelane_hal::{Architecture, DevicePtr, ElementType, Properties};
use wavelane_kcache::select::cost::overlapped;
use wavelane_kcache::select::{Declined, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::counting::Divisor;
use wavelane_primitives::counting::{Counter, Point};
use wavelane_primitives::plan::any_of;
use wavelane_primitives::plan::{Outcome, Plan, Running};
use wavelane_primitives::product::MatrixUnit;
use wavelane_primitives::{Ending, EpilogueParams};

use super::tiling::{
    Cost, INSTRUCTION_CYCLES, Image, LOAD_CYCLES, MOST_BLOCKS_PER_UNIT, Needs, QUAD, Region,
    RegionParams, THREADS, Tile, Tiling, TilingParams,
};
use super::{even_part, matrix_weights, planes, products, storing_seconds};
use crate::Direction;
use crate::form::Form;
use crate::solvers::gpu::{SINGLES, require_ordinary, require_single, template};
use crate::solvers::{Offers, each_phase};
use crate::tensor::{CHANNEL, Channels, GROUP, OUTER, X, Y, Z};

static SOURCE: Source = embed!("halo_matrix.hip");
/// Wider groups are better served by a main loop that streams their filters.
const MOST_CHANNELS: usize = 64;
/// The filters that a block may multiply at once.
const SLICES: [usize; 3] = [16, 32, 64];
/// The most windows in a tile. The smaller spread a small image over more of the device.
const TILES: [usize; 2] = [256, 64];
/// A set of narrow groups has about this many channels, which are two whole sectors of memory.
pub(super) const CHANNELS_IN_SET: usize = 32;

fn kernel(unit: MatrixUnit, element: ElementType, filters: usize) -> Kernel {
    let kernel = template(&SOURCE, "wl::halo::HaloMatrix")
        .with_params::<Params>()
        .with_type("Element", element);
    unit.configure(kernel).with_int("filters", filters as u32)
}

/// These convolutions are so bound by memory that tuning may try split precision on any of NVIDIA's.
fn unit_for(target: &Architecture, element: ElementType) -> Option<MatrixUnit> {
    let unit = MatrixUnit::of(target, ElementType::F16);
    unit.filter(|unit| planes(element) == 1 || !unit.is_amd()).or(MatrixUnit::splitting(target))
}

/// The quads that a matrix core multiplies at once.
pub(super) fn slice_quads(unit: MatrixUnit) -> usize {
    unit.wave_size() as usize / 8
}

/// Whether each lane's channels of the result are whole, aligned packs.
fn has_packs(form: &Form, unit: MatrixUnit, filters: usize) -> bool {
    form.y.has_packs(&[CHANNEL], (filters / 16 * unit.own_columns()).min(8))
}

pub(in crate::solvers) struct Matrix;

impl Solver<Form> for Matrix {
    fn name(&self) -> &'static str {
        "direct/halo"
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        require_ordinary(form, device)?;
        require_single(form)?;
        let unit = unit_for(&device.architecture, form.element());
        let unit = unit.ok_or(Declined::new("needs matrix instructions for this type"))?;
        let is_gradient = form.direction == Direction::BackwardData;
        let channels = if is_gradient { form.filters() } else { form.channels() };
        Declined::unless(channels <= MOST_CHANNELS, "takes up to 64 channels in a group")?;
        let is_doubtful =
            planes(form.element()) > 1 && MatrixUnit::splitting(&device.architecture).is_none();
        any_of(TILES.map(|windows| {
            let offer = Plan::offer(windows, device, |plan| {
                if form.direction == Direction::BackwardWeights {
                    return matrix_weights::write(plan, form, unit, windows);
                }
                each_phase(plan, form, |plan, phase| {
                    write(plan, phase.with_rising_taps(), unit, windows)
                })
            });
            let offer = offer?.architecture_specific();
            Ok(if is_doubtful { offer.tuning_only() } else { offer })
        }))
    }

    fn kernels(&self, target: &Architecture) -> Vec<Kernel> {
        let of_type = |element| {
            let unit = unit_for(target, element)?;
            let forward = SLICES.map(|filters| kernel(unit, element, filters));
            Some(forward.into_iter().chain([matrix_weights::kernel(unit, element)]))
        };
        SINGLES.into_iter().filter_map(of_type).flatten().collect()
    }
}

/// Mirrors `Depth` in halo_quads.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Depth {
    quads: Counter,
    count: u32,
    #[hip("across down deeper")]
    strides: [u32; 3],
}

impl Depth {
    pub fn quads(form: &Form) -> usize {
        form.channels().div_ceil(QUAD) * form.taps()
    }

    pub fn new(form: &Form, input: &Region) -> Self {
        let quads = Counter::new([input.quads_in_group, form.w.shape[X], form.w.shape[Y]]);
        Self { quads, count: Self::quads(form) as u32, strides: input.tap_strides() }
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    epilogue: EpilogueParams,
    input: RegionParams,
    output: Image,
    filter: DevicePtr,
    tiling: TilingParams,
    depth: Depth,
    filter_strides: Point,
    filter_stride: u32,
    filter_group_stride: u32,
    filter_is_wide: u32,
    steps: Divisor,
    slices: Divisor,
    groups_in_set: u32,
    affine_place: u32,
}

/// The widest slice of the filters that fits, unless it would leave much of the device idle.
fn write(plan: &mut Plan<'_>, form: Form, unit: MatrixUnit, windows: usize) -> Outcome {
    // In split precision, each slice is added in one rounding.
    form.require_short_sums(if planes(form.element()) > 1 { slice_quads(unit) * QUAD } else { 1 })?;
    let sufficient = SLICES.into_iter().filter(|&slice| slice == 16 || slice / 2 < form.filters());
    let ways = sufficient.filter_map(|slice| Slicing::new(plan, form, unit, slice, windows).ok());
    let best = ways.min_by(|a, b| a.tiling.total_seconds.total_cmp(&b.tiling.total_seconds));
    best.ok_or(Declined::new("needs more shared memory for this filter"))?.write(plan);
    Ok(())
}

struct Slicing {
    unit: MatrixUnit,
    form: Form,
    filters: usize,
    groups: usize,
    tiling: Tiling,
}

impl Slicing {
    fn new(
        plan: &Plan<'_>,
        form: Form,
        unit: MatrixUnit,
        filters: usize,
        windows: usize,
    ) -> Outcome<Self> {
        let groups = even_part(form.groups(), CHANNELS_IN_SET / form.channels().max(QUAD));
        let (steps, tiles, wave) =
            (Self::steps(&form, unit), filters / 16, unit.wave_size() as usize);
        let (planes, products) = (planes(form.element()), products(form.element()));
        let operands = groups * steps * tiles;
        let reading = if form.w.has_packs(&[CHANNEL], QUAD) { 20.0 } else { 40.0 };
        let once = Cost {
            busy: operands as f64 * reading,
            waiting: operands.div_ceil(4 * THREADS / wave) as f64 * 0.7 * LOAD_CYCLES,
        };
        let is_packed = has_packs(&form, unit, filters);
        let writing = (if is_packed { 200 } else { 400 } * wave) as f64 * INSTRUCTION_CYCLES;
        let needs = |tile: Tile| {
            let (input, waves) = (Self::input(&form, tile, groups), tile.windows().div_ceil(wave));
            let in_group = writing + (steps * (10 * planes + 5 * products * tiles)) as f64;
            let multiplying = Cost {
                busy: (waves * groups) as f64 * in_group,
                waiting: (groups * (300 + steps * (30 + 16 * products * tiles))) as f64,
            };
            Needs {
                tile,
                most_blocks_per_unit: MOST_BLOCKS_PER_UNIT,
                sets: form.groups().div_ceil(groups) * form.filters().div_ceil(filters),
                fixed_bytes: steps * slice_quads(unit) * size_of::<u32>()
                    + operands * planes * wave * unit.fragment_bytes()
                    + Self::affine_bytes(&form, groups * filters),
                buffer_bytes: input.bytes(),
                final_bytes: 0,
                once,
                each_tile: input.cost() + multiplying,
                partial_bytes: 0,
            }
        };
        let tiling = Tiling::best(plan, &form, Tile::candidates(&form.y, windows, 1).map(needs))?;
        Ok(Self { unit, form, filters, groups, tiling })
    }

    fn steps(form: &Form, unit: MatrixUnit) -> usize {
        Depth::quads(form).div_ceil(slice_quads(unit))
    }

    /// A factor and an offset for each filter, which come last among the fixed bytes.
    fn affine_bytes(form: &Form, filters: usize) -> usize {
        if form.ending == Ending::Fused { filters * 2 * size_of::<f32>() } else { 0 }
    }

    fn input(form: &Form, tile: Tile, groups: usize) -> Region {
        Region::of_input(form, tile, form.w.shape[Y], [groups, form.channels()]).padded()
    }

    fn write(self, plan: &mut Plan<'_>) {
        let Self { unit, form, filters, groups, tiling } = self;
        let slowdown = if planes(form.element()) > 1 {
            plan.costs.conv.halo_split_slowdown
        } else {
            plan.costs.conv.halo_slowdown
        };
        let fills_sectors = !form.y.is_channels_last() && form.y.element.size() > 2;
        let is_ragged = !fills_sectors && !has_packs(&form, unit, filters);
        let each = if is_ragged { plan.costs.conv.halo_ragged_output } else { 0.0 };
        let seconds = [tiling.seconds(plan, slowdown), storing_seconds(plan, &form.y, each)];
        plan.launch(overlapped(seconds), move || {
            let (input, Form { w, y, .. }) = (Self::input(&form, tiling.needs.tile, groups), form);
            let affine_place = match Self::affine_bytes(&form, groups * filters) {
                0 => 0,
                bytes => tiling.needs.fixed_bytes - bytes,
            };
            let params = move |running: &Running<'_>| {
                Ok(Params {
                    epilogue: running.epilogue(form.ending).params(y.element),
                    input: input.params(running),
                    output: Image::new(running, &y, has_packs(&form, unit, filters)),
                    filter: running.address(&w),
                    tiling: tiling.params(),
                    depth: Depth::new(&form, &input),
                    filter_strides: [CHANNEL, X, Y, Z].map(|axis| w.strides[axis] as u32),
                    filter_stride: w.strides[OUTER] as u32,
                    filter_group_stride: w.strides[GROUP] as u32,
                    filter_is_wide: w.has_packs(&[CHANNEL], QUAD).into(),
                    steps: Divisor::new(Self::steps(&form, unit)),
                    slices: Divisor::new(form.filters().div_ceil(filters)),
                    groups_in_set: groups as u32,
                    affine_place: affine_place as u32,
                })
            };
            (kernel(unit, form.element(), filters), tiling.geometry(), params)
        });
    }
}
