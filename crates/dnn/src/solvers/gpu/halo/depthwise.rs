//! One channel in each group, with the channels last.

use wavelane_hal::{Architecture, DevicePtr, ElementType, Properties};
use wavelane_kcache::mirror::Mirrored;
use wavelane_kcache::select::cost::overlapped;
use wavelane_kcache::select::{Declined, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::EpilogueParams;
use wavelane_primitives::counting::Divisor;
use wavelane_primitives::plan::any_of;
use wavelane_primitives::plan::{Outcome, Plan, Running};

use super::tiling::{
    Cost, INSTRUCTION_CYCLES, Image, LOAD_CYCLES, MOST_BLOCKS_PER_UNIT, Needs, QUAD, Region,
    RegionParams, THREADS, Tile, Tiling, TilingParams,
};
use super::{even_part, storing_seconds};
use crate::Direction;
use crate::form::Form;
use crate::solvers::gpu::{HALVES, require_half, require_ordinary, template, transfer};
use crate::solvers::{Offers, each_phase};
use crate::tensor::{CHANNEL, GROUP, OUTER, X, Y, Z};

static SOURCE: Source = embed!("halo_depthwise.hip");
/// The rows of a filter that a kernel has room for.
const TAPS: [usize; 3] = [3, 5, 7];
const MOST_COLUMNS: usize = 16;
/// The most channels in a set. Each is whole sectors of memory.
const SETS: [usize; 4] = [16, 32, 64, 160];
const SECTOR: usize = 16;
/// Pixels times channels in a tile of x.
const TILE_ELEMENTS: [usize; 3] = [1 << 13, 1 << 14, 1 << 15];
const SUMS_BYTES: usize = QUAD * size_of::<f32>();

/// What a kernel has compiled in.
#[derive(Clone, Copy)]
struct Shape {
    taps: usize,
    step: usize,
    /// The columns of the filter whose gradient one thread sums.
    span: usize,
}

impl Shape {
    /// A thread has the registers for the whole gradient of such a filter.
    const SMALL: Self = Self { taps: 3, step: 1, span: 3 };

    /// The windows of a strip, as many as the registers allow.
    fn height(&self) -> usize {
        8 / self.step
    }

    fn kernel(&self, element: ElementType, is_for_weights: bool) -> Kernel {
        let name = ["wl::halo::HaloDepthwise", "wl::halo::HaloDepthwiseWeights"];
        template(&SOURCE, name[usize::from(is_for_weights)])
            .with_mirror(
                "Params",
                if is_for_weights { WeightsParams::MIRROR } else { Params::MIRROR },
            )
            .with_type("Element", element)
            .with_int("height", self.height() as u32)
            .with_int("step", self.step as u32)
            .with_int("taps", self.taps as u32)
            .with_int("span", self.span as u32)
    }

    /// To slide one column of the filter down a strip.
    fn instructions(&self, rows: usize) -> usize {
        ((self.height() - 1) * self.step + self.taps) * 6 + rows * (self.height() * QUAD + 4)
    }
}

pub(in crate::solvers) struct Depthwise;

impl Solver<Form> for Depthwise {
    fn name(&self) -> &'static str {
        "direct/halo-depthwise"
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        Declined::unless(form.is_depthwise(), "takes one channel in each group")?;
        require_ordinary(form, device)?;
        Declined::unless(form.is_flat(), "takes two spatial axes")?;
        require_half(form)?;
        any_of(SETS.map(|channels| {
            let offer = Plan::offer(channels, device, |plan| {
                each_phase(plan, form, |plan, phase| {
                    Work::new(plan, phase.with_rising_taps(), channels)?.write(plan)
                })
            })?;
            // The estimate does not know what reading single sectors costs.
            Ok(if channels == SECTOR { offer.tuning_only() } else { offer })
        }))
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        let shapes =
            TAPS.into_iter().flat_map(|taps| [1, 2].map(|step| Shape { taps, step, span: 1 }));
        let of_shape = |shape: Shape| {
            HALVES.into_iter().flat_map(move |half| [false, true].map(|w| shape.kernel(half, w)))
        };
        shapes
            .flat_map(of_shape)
            .chain(HALVES.map(|half| Shape::SMALL.kernel(half, true)))
            .collect()
    }
}

/// Mirrors `Filter` in halo_depthwise.hip.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Filter {
    columns: Divisor,
    rows: u32,
    across: u32,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    epilogue: EpilogueParams,
    input: RegionParams,
    output: Image,
    weights: Image,
    tiling: TilingParams,
    filter: Filter,
    workers: u32,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct WeightsParams {
    input: RegionParams,
    gradient: RegionParams,
    partials: DevicePtr,
    tiling: TilingParams,
    filter: Filter,
    gradient_place: u32,
    workers: u32,
}

#[derive(Clone, Copy)]
struct Sets {
    /// With its groups as the channels of one.
    form: Form,
    shape: Shape,
    channels: usize,
}

impl Sets {
    fn is_for_weights(&self) -> bool {
        self.form.direction == Direction::BackwardWeights
    }

    /// The teams that share out a tile's strips.
    fn workers(&self) -> usize {
        let columns =
            if self.is_for_weights() { self.form.w.shape[X] / self.shape.span } else { 1 };
        THREADS / (self.channels / QUAD * columns)
    }

    fn regions(&self, tile: Tile) -> [Region; 2] {
        let (form, set) = (&self.form, [1, self.channels]);
        [Region::of_input(form, tile, self.shape.taps, set), Region::of_gradient(form, tile, set)]
    }

    fn needs(&self, tile: Tile) -> Needs {
        let (Self { form, shape, channels }, [input, gradient]) = (*self, self.regions(tile));
        let turns = (tile.windows() / shape.height()).div_ceil(self.workers());
        let working = |instructions: usize| Cost {
            busy: (turns * instructions * THREADS) as f64 * INSTRUCTION_CYCLES,
            waiting: (300 + turns * instructions) as f64,
        };
        let (sliding, columns) = (shape.instructions(form.w.shape[Y]), form.w.shape[X]);
        let forward = Needs {
            tile,
            most_blocks_per_unit: MOST_BLOCKS_PER_UNIT,
            sets: form.channels().div_ceil(channels),
            fixed_bytes: columns * shape.taps * channels / QUAD * SUMS_BYTES,
            buffer_bytes: input.bytes(),
            final_bytes: 0,
            once: Cost { busy: 300.0, waiting: 0.5 * LOAD_CYCLES },
            each_tile: input.cost() + working(columns * sliding + 60 + 12 * shape.height()),
            partial_bytes: 0,
        };
        if !self.is_for_weights() {
            return forward;
        }
        Needs {
            fixed_bytes: 0,
            buffer_bytes: input.bytes() + gradient.bytes(),
            final_bytes: shape.taps * shape.span * THREADS * SUMS_BYTES,
            each_tile: input.cost()
                + gradient.cost()
                + working(shape.span * sliding + 60 + 9 * shape.height()),
            partial_bytes: form.w.len() * size_of::<f32>(),
            ..forward
        }
    }
}

struct Work(Sets, Tiling);

impl Work {
    fn new(plan: &Plan<'_>, mut form: Form, most: usize) -> Outcome<Self> {
        let (rows, down) = (form.w.shape[Y], form.slides[1]);
        let taps = TAPS.into_iter().find(|&taps| taps >= rows && form.w.shape[X] <= MOST_COLUMNS);
        let taps = taps.ok_or(Declined::new("takes filters up to 7 × 16"))?;
        let is_regular = down.step <= 2 && (down.dilation == 1 || rows == 1);
        Declined::unless(is_regular, "takes a stride up to 2 and no dilation along the height")?;
        form.slides[1].dilation = 1;
        for tensor in [&mut form.x, &mut form.w, &mut form.y] {
            *tensor = tensor.swapped(GROUP, CHANNEL);
        }
        let channels = even_part(form.channels().div_ceil(SECTOR), most / SECTOR) * SECTOR;
        let is_small = form.direction == Direction::BackwardWeights
            && [taps, form.w.shape[X], down.step] == [Shape::SMALL.taps, Shape::SMALL.span, 1];
        let shape = if is_small { Shape::SMALL } else { Shape { taps, step: down.step, span: 1 } };
        let sets = Sets { form, shape, channels };
        Declined::unless(sets.workers() > 0, "has too few threads for a set this wide")?;
        let in_window = channels.saturating_mul(down.step * form.slides[2].step);
        let tiles = TILE_ELEMENTS.into_iter().flat_map(|elements| {
            Tile::candidates(&form.y, elements / in_window, sets.shape.height())
        });
        Ok(Self(sets, Tiling::best(plan, &form, tiles.map(|tile| sets.needs(tile)))?))
    }

    fn write(self, plan: &mut Plan<'_>) -> Outcome {
        let Self(sets @ Sets { form, shape, .. }, tiling) = self;
        let (Form { w, y, ending, .. }, workers) = (form, sets.workers() as u32);
        let [input, gradient] = sets.regions(tiling.needs.tile);
        let filter = Filter {
            columns: Divisor::new(w.shape[X] / shape.span),
            rows: w.shape[Y] as u32,
            across: input.tap_strides()[0],
        };
        let costs = &plan.costs.conv;
        let seconds = tiling.seconds(plan, costs.depthwise_slowdown);
        let kernel = move || shape.kernel(form.element(), sets.is_for_weights());
        if !sets.is_for_weights() {
            let params = move |running: &Running<'_>| {
                Ok(Params {
                    epilogue: running.epilogue(ending).params(y.element),
                    input: input.params(running),
                    output: Image::new(running, &y, y.has_packs(&[CHANNEL], QUAD)),
                    weights: Image::new(running, &w, false),
                    tiling: tiling.params(),
                    filter,
                    workers,
                })
            };
            let each = if y.strides[CHANNEL] == 1 { 0.0 } else { costs.depthwise_scattered_output };
            let seconds = overlapped([seconds, storing_seconds(plan, &y, each)]);
            plan.launch(seconds, move || (kernel(), tiling.geometry(), params));
            return Ok(());
        }
        let (parts, order) = (tiling.blocks_in_set, [CHANNEL, X, Y, Z, OUTER, GROUP]);
        let partials = plan.scratch_copies(parts, ElementType::F32, w.shape, order, QUAD);
        let params = move |running: &Running<'_>| {
            Ok(WeightsParams {
                input: input.params(running),
                gradient: gradient.params(running),
                partials: running.address(&partials.first),
                tiling: tiling.params(),
                filter,
                gradient_place: input.bytes() as u32,
                workers,
            })
        };
        plan.launch(seconds, move || (kernel(), tiling.geometry(), params));
        transfer::write(plan, partials, w, ending)
    }
}
