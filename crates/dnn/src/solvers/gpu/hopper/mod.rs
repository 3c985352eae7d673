//! The solvers for Hopper's tensor cores.

mod maps;

use wavelane_blas::tiling::{
    Divisor, Extents, HopperTile, LINE_ELEMENTS, TileGrid, mappable_strides,
};
use wavelane_hal::{Architecture, ElementType, Properties, TensorMap};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Kernel, Source, embed};

use super::counting::Counter;
use super::product::{Arrangement, Output, OutputParams, Scratch, Split, Splitting, offer_tiles};
use super::{each_phase, template, transfer};
use crate::Direction;
use crate::form::Form;
use crate::recipe::{Outcome, Recipe, Running};
use crate::solvers::Offers;
use crate::tensor::{
    CHANNEL, CHANNELS_LAST, CHANNELS_LAST_BY_GROUP, GROUP, OUTER, PIXELS, X, Y, Z,
};
use maps::{Map, Windows};

static SOURCE: Source = embed!("implicit_hopper.hip");
pub(super) const LINE: usize = LINE_ELEMENTS as usize;
/// The copy engine starts its lines on multiples of this many elements.
const PACK: usize = 8;

/// Measured against GEMM's estimates: the widest tile when its waves write the sums themselves, and
/// the others in a weight gradient, whose blocks share more of their loads.
const WIDE_AND_UNMAPPED: f64 = 1.15;
const NARROW_WEIGHTS: f64 = 0.8;

/// The kernels differ in which operands are transposed.
fn kernel(element: ElementType, tile: &HopperTile, direction: Direction) -> Kernel {
    if direction == Direction::BackwardWeights {
        return tile.configure(template(&SOURCE, "wl::hopper::ImplicitHopperWeights"), element);
    }
    tile.configure(template(&SOURCE, "wl::hopper::ImplicitHopper"), element)
        .with_flag("filter_is_transposed", direction == Direction::BackwardData)
}

fn tiles(direction: Direction) -> impl Iterator<Item = &'static HopperTile> + Clone {
    let flat = (direction == Direction::BackwardWeights).then_some(&HopperTile::FLAT);
    HopperTile::ALL.iter().chain(flat)
}

pub(in crate::solvers) struct Hopper {
    /// Whether it takes the input as a plain matrix, and never copies a tensor.
    is_pointwise: bool,
}

pub(in crate::solvers) static POINTWISE: Hopper = Hopper { is_pointwise: true };
pub(in crate::solvers) static IMPLICIT: Hopper = Hopper { is_pointwise: false };

impl Solver<Form> for Hopper {
    fn name(&self) -> &'static str {
        if self.is_pointwise { "gemm/hopper-1x1" } else { "implicit-gemm/hopper" }
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        let is_pointwise = self.is_pointwise;
        Declined::unless(
            !is_pointwise || form.is_pointwise(),
            "takes only 1 × 1 with no stride or padding",
        )?;
        require_tensor_cores(form, device)?;
        Declined::unless(is_pointwise || form.is_flat(), "takes two spatial axes")?;
        // A step that ran on into the next group would pick up its NaNs.
        let wholes = match form.direction {
            Direction::Forward => [LINE, 1],
            Direction::BackwardData => [1, LINE],
            Direction::BackwardWeights => [PACK, PACK],
        };
        let fits =
            form.channels().is_multiple_of(wholes[0]) && form.filters().is_multiple_of(wholes[1]);
        Declined::unless(fits || form.groups() == 1, "takes no groups this narrow")?;
        let lean = &HopperTile::ALL[2];
        let offers = offer_tiles(
            tiles(form.direction),
            lean,
            form,
            device,
            move |recipe, whole, tile, scratch| {
                let staged = if is_pointwise { *whole } else { staged(recipe, *whole)? };
                each_phase(recipe, &staged, |recipe, phase| {
                    let product = Product::new(phase, whole.direction, is_pointwise)?;
                    product.write(recipe, tile, product.split(recipe, tile, scratch))
                })
            },
        );
        Ok(offers?.into_iter().map(Offer::architecture_specific).collect())
    }

    fn kernels(&self, target: &Architecture) -> Vec<Kernel> {
        let mut kernels = Vec::new();
        for &element in HopperTile::elements(target).iter().filter(|_| !self.is_pointwise) {
            for direction in Direction::ALL {
                kernels.extend(tiles(direction).map(|tile| kernel(element, tile, direction)));
            }
        }
        kernels
    }
}

pub(super) fn require_tensor_cores(form: &Form, device: &Properties) -> Outcome {
    let depth = form.has_terms().into();
    HopperTile::check(form.element(), Extents { batch: 1, rows: 1, columns: 1, depth }, device)?;
    Declined::unless(form.has_small_shapes(), "has 32-bit coordinates")
}

/// Multiplies with the best tile. The form is pointwise, and is no data gradient.
pub(super) fn write_pointwise(recipe: &mut Recipe<'_>, &(mut form): &Form) -> Outcome {
    if form.direction == Direction::BackwardWeights && Map::matrix(form.y).is_none() {
        form.y = transfer::copy(recipe, form.y, form.y.element, CHANNELS_LAST, PACK)?;
    }
    let product = Product::new(&form, form.direction, true)?;
    let splits =
        tiles(form.direction).map(|tile| (tile, product.split(recipe, tile, Scratch::Free)));
    let best = splits.min_by(|a, b| a.1.total_seconds.total_cmp(&b.1.total_seconds));
    let (tile, split) = best.ok_or(Declined::new("has no tile"))?;
    product.write(recipe, tile, split)
}

/// The form with a copy of each input that the copy engine cannot address.
fn staged(recipe: &mut Recipe<'_>, mut form: Form) -> Outcome<Form> {
    let element = form.element();
    let y_is_mapped = match form.direction {
        Direction::Forward => true,
        Direction::BackwardData => Map::image(form.y).is_some(),
        Direction::BackwardWeights => Map::matrix(form.y).is_some(),
    };
    if !y_is_mapped {
        form.y = transfer::copy(recipe, form.y, element, CHANNELS_LAST, PACK)?;
    }
    if form.direction != Direction::BackwardData && Map::image(form.x).is_none() {
        form.x = transfer::copy(recipe, form.x, element, CHANNELS_LAST, PACK)?;
    }
    if form.direction != Direction::BackwardWeights && Map::filter(form.w).is_none() {
        form.w = transfer::copy(recipe, form.w, element, CHANNELS_LAST_BY_GROUP, PACK)?;
    }
    Ok(form)
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    input: TensorMap,
    second: TensorMap,
    output_map: TensorMap,
    grid: TileGrid,
    output: OutputParams,
    windows: Counter,
    lines: Counter,
    groups: Divisor,
    /// The first corner, the step, the first tap and the dilation.
    sliding: [[i32; 2]; 4],
    channels: u32,
    filters: u32,
    lines_in_filter: u32,
    is_matrix: u32,
    output_is_mapped: u32,
}

#[derive(Clone, Copy)]
enum Input {
    Matrix(Map<3>),
    Image(Map<4>),
}

#[derive(Clone, Copy)]
enum Second {
    Filter(Map<4>),
    Gradient(Map<3>),
}

struct Product<'a> {
    form: &'a Form,
    /// That of the form that this may be a phase of.
    direction: Direction,
    input: Input,
    second: Second,
    windows: Windows,
    arrangement: Arrangement,
    extents: Extents,
    /// The result's strides, if the copy engine can store it.
    output_strides: Option<[usize; 3]>,
}

impl<'a> Product<'a> {
    fn new(form: &'a Form, direction: Direction, is_matrix: bool) -> Outcome<Self> {
        let input = match is_matrix {
            true => Map::matrix(form.x).map(Input::Matrix),
            false => Map::image(form.x).map(Input::Image),
        };
        let second = match direction {
            Direction::Forward => Map::filter(form.w).map(Second::Filter),
            Direction::BackwardData => {
                Map::filter(form.w.swapped(OUTER, CHANNEL)).map(Second::Filter)
            }
            Direction::BackwardWeights => Map::matrix(form.y).map(Second::Gradient),
        };
        let windows = Windows::new(form)?;
        let (input, second) =
            input.zip(second).ok_or(Declined::new("takes aligned channels last"))?;

        let (batch, result) = (form.groups(), form.result());
        let filter_length = form.taps() * form.channels().next_multiple_of(LINE);
        let (arrangement, extents, row_stride) = if direction == Direction::BackwardWeights {
            let columns = if form.taps() == 1 { form.channels() } else { filter_length };
            let extents = Extents { batch, rows: form.filters(), columns, depth: form.windows() };
            (Arrangement::TapsInColumns(LINE), extents, Some(result.strides[OUTER]))
        } else {
            let (rows, columns) = (form.windows(), form.filters());
            let extents = Extents { batch, rows, columns, depth: filter_length };
            (Arrangement::Pixels, extents, result.merged_stride(&PIXELS))
        };
        let is_storable = result.is_aligned_to(16) && Output::is_direct(form, arrangement);
        let output_strides = row_stride.filter(|_| is_storable).and_then(|row_stride| {
            let strides = [result.strides[CHANNEL], row_stride, result.strides[GROUP]];
            mappable_strides([extents.columns, extents.rows, batch], strides)
        });
        Ok(Self { form, direction, input, second, windows, arrangement, extents, output_strides })
    }

    fn split(&self, recipe: &Recipe<'_>, tile: &HopperTile, scratch: Scratch) -> Split {
        let (whole, device) = (self.extents, recipe.device);
        let (tiles, slots) = (tile.grid(whole).tiles(), device.compute_units as usize);
        // The lines of a weight gradient are all short if any is, whatever its depth.
        let run = match (self.direction, self.form.channels()) {
            (Direction::BackwardWeights, channels) => channels.min(LINE),
            (_, channels) if channels.is_multiple_of(LINE) => LINE,
            (_, channels) => channels,
        };
        Splitting { whole, step: LINE, tiles, slots, scratch }.best(
            recipe,
            |extents, is_partial| {
                let is_mapped = !is_partial && self.output_strides.is_some();
                let is_widest = tile.columns == HopperTile::ALL[0].columns;
                let factor = match (self.direction, is_widest) {
                    (_, true) if !is_mapped => WIDE_AND_UNMAPPED,
                    (Direction::BackwardWeights, false) => NARROW_WEIGHTS,
                    _ => 1.0,
                };
                factor * tile.seconds(extents, run, is_mapped, device)
            },
        )
    }

    fn write(&self, recipe: &mut Recipe<'_>, tile: &'static HopperTile, split: Split) -> Outcome {
        let Self { form: &form, direction, input, second, windows, extents, .. } = *self;
        let output = Output::new(recipe, &form, self.arrangement, &split)?;
        let output_strides = self.output_strides.filter(|_| output.partials.is_none());
        let (element, device) = (form.element(), recipe.device);
        recipe.launch(recipe.overlapped_seconds(split.seconds, form.traffic()), || {
            let rows =
                if direction == Direction::BackwardWeights { LINE_ELEMENTS } else { tile.rows };
            let filters =
                if direction == Direction::Forward { tile.columns } else { LINE_ELEMENTS };
            let lines = form.channels().div_ceil(LINE);
            let params = move |running: &Running<'_>| {
                let mut output_params = output.params(running);
                output_params.is_mapped = output_strides.is_some().into();
                let result = running.address(&output.result);
                Ok(Params {
                    input: match input {
                        Input::Matrix(map) => map.tiled(running, [LINE_ELEMENTS, rows, 1]),
                        Input::Image(map) => map.im2col(running, &windows, rows),
                    }?,
                    second: match second {
                        Second::Filter(map) => map.tiled(running, [LINE_ELEMENTS, 1, 1, filters]),
                        Second::Gradient(map) => {
                            map.tiled(running, [LINE_ELEMENTS, LINE_ELEMENTS, 1])
                        }
                    }?,
                    output_map: HopperTile::output_map(
                        running.device(),
                        element,
                        result,
                        extents,
                        output_strides,
                    )?,
                    grid: split.grid(tile.grid(split.extents)),
                    output: output_params,
                    windows: Counter::of(&form.y),
                    lines: Counter::new([lines, form.w.shape[X], form.w.count(&[Y, Z])]),
                    groups: Divisor::new(form.groups()),
                    sliding: windows.sliding(),
                    channels: form.channels() as u32,
                    filters: form.filters() as u32,
                    lines_in_filter: (lines * form.taps()) as u32,
                    is_matrix: matches!(input, Input::Matrix(_)).into(),
                    output_is_mapped: output_params.is_mapped,
                })
            };
            (kernel(element, tile, direction), tile.geometry(split.extents, device), params)
        });
        output.reduce(recipe)
    }
}
