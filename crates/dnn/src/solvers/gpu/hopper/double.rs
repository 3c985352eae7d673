//! A 1 × 1 convolution in `f32` on Hopper's `f64` tensor cores, with no copy.

use wavelane_hal::{Architecture, ElementType, Properties, TensorMap};
use wavelane_kcache::select::cost::{bytes_to_seconds, cycles_to_seconds, overlapped};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::tiling::{Divisor, Extents, HopperTile, TileGrid};

use super::maps::Map;
use super::output::{HopperOutput, Lattice, MOST_PHASES};
use super::require_f32;
use crate::Direction;
use crate::form::{Form, LARGEST_INDEX};
use crate::recipe::{Outcome, Recipe, Running};
use crate::solvers::gpu::product::{Arrangement, Output, Scratch, Split, Splitting, offer_tiles};
use crate::solvers::gpu::template;
use crate::solvers::{Offers, each_phase};
use crate::tensor::{CHANNEL, GROUP, OUTER, PIXELS, Tensor, X};

static SOURCE: Source = embed!("pointwise_double.hip");
/// Of the squares that are loaded, and so the depth of a step.
const SIDE: usize = 32;

/// Fitted to an H100. The cycles are those of a step, and then those of writing a tile.
const START_SECONDS: f64 = 3e-6;
const PER_SUM: f64 = 0.259;
const PER_LINE: f64 = 1.1;
const PER_TILE: f64 = 300.0;
const PER_OUTPUT: f64 = 0.22;
/// The time of streaming from memory, against its peak.
const STREAMING: f64 = 1.2;

fn kernel(tile: &HopperTile, [a, b]: [bool; 2]) -> Kernel {
    let kernel = tile.configure(
        template(&SOURCE, "wl::hopper::PointwiseDouble").with_params::<Params>(),
        ElementType::F32,
    );
    kernel.with_flag("a_along_depth", a).with_flag("b_along_depth", b)
}

pub(in crate::solvers) struct Double;

impl Solver<Form> for Double {
    fn name(&self) -> &'static str {
        "gemm/hopper-double-1x1"
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        Declined::unless(form.is_pointwise(), "takes only 1 × 1 with no stride or padding")?;
        require_f32(form, device)?;
        let (tiles, lean) = (HopperTile::WIDENED.iter(), &HopperTile::WIDENED[1]);
        let offers = offer_tiles(tiles, lean, form, device, |recipe, form, tile, scratch| {
            each_phase(recipe, form, |recipe, phase| {
                let product = DoubleProduct::new(phase)?;
                product.write(recipe, tile, product.split(recipe, tile, scratch))
            })
        });
        Ok(offers?.into_iter().map(Offer::architecture_specific).collect())
    }

    fn kernels(&self, target: &Architecture) -> Vec<Kernel> {
        let orders = [[false, false], [false, true], [true, false], [true, true]];
        let tiles = HopperTile::WIDENED.iter().filter(|_| target.is_hopper());
        tiles.flat_map(|tile| orders.map(|orders| kernel(tile, orders))).collect()
    }
}

/// The form is pointwise, and is no data gradient.
///
/// The tile depends on the channels alone, so that growing images compile nothing new.
pub(in crate::solvers::gpu) fn write(recipe: &mut Recipe<'_>, form: &Form) -> Outcome {
    Declined::unless(form.is_small(), "has 32-bit indices")?;
    let product = DoubleProduct::new(form)?;
    let cycles = |tile: &HopperTile| {
        let is_for_weights = form.direction == Direction::BackwardWeights;
        let rows = if is_for_weights { product.extents.rows } else { 1 << 10 };
        tile.grid(Extents { rows, ..product.extents }).tiles() as f64 * step_cycles(tile)
    };
    let best = HopperTile::WIDENED.iter().min_by(|a, b| cycles(a).total_cmp(&cycles(b)));
    let tile = best.ok_or(Declined::new("has no tile"))?;
    product.write(recipe, tile, product.split(recipe, tile, Scratch::Free))
}

fn step_cycles(tile: &HopperTile) -> f64 {
    PER_SUM * f64::from(tile.rows * tile.columns) + PER_LINE * f64::from(tile.rows + tile.columns)
}

/// An image with its pixels along x: those of the whole batch, if they `merge`.
fn in_runs(mut image: Tensor, merge: bool) -> Option<Tensor> {
    let axes = &PIXELS[..if merge { 4 } else { 3 }];
    let (count, stride) = (image.count(axes), image.merged_stride(axes)?);
    axes.iter().for_each(|&axis| image.shape[axis] = 1);
    (image.shape[X], image.strides[X]) = (count, stride);
    Some(image)
}

#[derive(Clone, Copy)]
struct Input {
    map: Map<4>,
    is_along_depth: bool,
    /// Mirrors `Runs` in pointwise_double.hip.
    runs: [Divisor; 2],
}

impl Input {
    /// `sides` are the axes of the lines and of the depth. Pixels come in runs of `run`.
    fn new(tensor: Tensor, sides @ [lines, depth]: [usize; 2], run: usize) -> Option<Self> {
        let outer: &[usize] = if sides.contains(&X) { &[OUTER] } else { &[] };
        let map = |fine, coarse| Map::new(tensor, [&[fine], &[coarse], outer, &[GROUP]]);
        let (map, is_along_depth) = map(depth, lines)
            .map(|map| (map, true))
            .or(map(lines, depth).map(|map| (map, false)))?;
        let runs = sides.map(|axis| {
            Divisor::new(if axis == X { run.next_multiple_of(SIDE) } else { Divisor::LIMIT })
        });
        Some(Self { map, is_along_depth, runs })
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    maps: [TensorMap; 2],
    grid: TileGrid,
    output: HopperOutput,
    runs: [[Divisor; 2]; 2],
}

struct DoubleProduct {
    /// With its images in runs.
    form: Form,
    /// The length of one, with its padding.
    run: usize,
    inputs: [Input; 2],
    extents: Extents,
}

impl DoubleProduct {
    fn new(&form: &Form) -> Outcome<Self> {
        let flatten = |merge| in_runs(form.x, merge).zip(in_runs(form.y, merge));
        let (x, y) =
            flatten(true).or(flatten(false)).ok_or(Declined::new("takes evenly spaced pixels"))?;
        let runs = x.shape[OUTER];
        let run = if runs > 1 { x.shape[X].next_multiple_of(SIDE) } else { x.shape[X] };
        let (batch, pixels) = (form.groups(), runs.saturating_mul(run));
        Declined::unless(pixels <= LARGEST_INDEX, "has 32-bit indices")?;
        let (sides, [rows, columns, depth]) = if form.direction == Direction::Forward {
            (
                [(x, [X, CHANNEL]), (form.w, [OUTER, CHANNEL])],
                [pixels, form.filters(), form.channels()],
            )
        } else {
            ([(y, [CHANNEL, X]), (x, [CHANNEL, X])], [form.filters(), form.channels(), pixels])
        };
        let [Some(a), Some(b)] = sides.map(|(tensor, sides)| Input::new(tensor, sides, run)) else {
            return Err(Declined::new("takes lines that are aligned to 16 bytes"));
        };
        let extents = Extents { batch, rows, columns, depth };
        Ok(Self { form: Form { x, y, ..form }, run, inputs: [a, b], extents })
    }

    fn has_padded_rows(&self) -> bool {
        self.form.direction == Direction::Forward && self.run > self.form.y.shape[X]
    }

    fn split(&self, recipe: &Recipe<'_>, tile: &HopperTile, scratch: Scratch) -> Split {
        let (device, whole) = (recipe.device, self.extents);
        let (tiles, slots) = (tile.grid(whole).tiles(), device.compute_units.max(1) as usize);
        // Partial sums have no room for the padding.
        let scratch = if self.has_padded_rows() { Scratch::Lean } else { scratch };
        let writing = PER_TILE + PER_OUTPUT * f64::from(tile.rows * tile.columns);
        let moving = STREAMING * bytes_to_seconds(device, self.form.traffic());
        // Its sums are in `f64`, and so may have any length.
        Splitting { whole, step: SIDE, tiles, slots, fewest: 1, scratch }.best(
            recipe,
            |extents, _| {
                let turns = tile.grid(extents).tiles().div_ceil(slots) as f64;
                let cycles =
                    turns * (extents.depth.div_ceil(SIDE) as f64 * step_cycles(tile) + writing);
                START_SECONDS + overlapped([cycles_to_seconds(device, cycles), moving])
            },
        )
    }

    fn write(&self, recipe: &mut Recipe<'_>, tile: &'static HopperTile, split: Split) -> Outcome {
        let (mut form, inputs, device) = (self.form, self.inputs, recipe.device);
        let (arrangement, lattice) = if form.direction == Direction::Forward {
            let width = std::mem::replace(&mut form.y.shape[X], self.run);
            (Arrangement::Pixels, Lattice { offset: 0, extents: [width as u32, 1] })
        } else {
            (Arrangement::TapsInColumns(8), Lattice::WHOLE)
        };
        let output = Output::new(recipe, &form, arrangement, &split)?;
        recipe.launch(split.seconds, || {
            let grid = split.grid(tile.grid(split.extents));
            let params = move |running: &Running<'_>| {
                let [a, b] =
                    inputs.map(|input| input.map.tiled(running, [SIDE as u32, SIDE as u32, 1, 1]));
                let output = HopperOutput {
                    product: output.params(running),
                    lattices: [lattice; MOST_PHASES],
                    row_stride: 0,
                    groups: Divisor::new(form.groups()),
                    first_blank: 1,
                    all_phases: 1,
                    has_packs: 0,
                };
                Ok(Params { maps: [a?, b?], grid, output, runs: inputs.map(|input| input.runs) })
            };
            let kernel = kernel(tile, inputs.map(|input| input.is_along_depth));
            (kernel, tile.geometry(split.extents, device), params)
        });
        output.reduce(recipe)
    }
}
