//! A 1 × 1 convolution in `f32` on Hopper's `f64` tensor cores, with no copy.

use wavelane_hal::{Architecture, ElementType, Properties, TensorMap};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::counting::Divisor;
use wavelane_primitives::plan::{Outcome, Plan, Running};
use wavelane_primitives::product::hopper::{Map, widened_tiles};
use wavelane_primitives::product::{
    Extents, Lattice, Loading, OutputParams, Product, Tile, TileGrid,
};

use super::require_f32;
use crate::Direction;
use crate::form::{Form, LARGEST_INDEX};
use crate::solvers::gpu::product::{Scratch, Taps, offer_tiles, output};
use crate::solvers::gpu::{require_pointwise, template};
use crate::solvers::{Offers, each_phase};
use crate::tensor::{CHANNEL, GROUP, OUTER, PIXELS, Tensor, X};

static SOURCE: Source = embed!("pointwise_double.hip");
/// Of the squares that are loaded, and so the depth of a step.
const SIDE: usize = 32;

fn kernel(tile: Tile, [a, b]: [bool; 2]) -> Kernel {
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
        require_pointwise(form)?;
        require_f32(form, device)?;
        let lean = widened_tiles().nth(1).ok_or(Declined::new("has no tile"))?;
        let offers = offer_tiles(widened_tiles(), lean, device, |plan, tile, scratch| {
            each_phase(plan, form, |plan, phase| Runs::new(phase)?.write(plan, tile, scratch))
        });
        Ok(offers?.into_iter().map(Offer::architecture_specific).collect())
    }

    fn kernels(&self, target: &Architecture) -> Vec<Kernel> {
        let orders = [[false, false], [false, true], [true, false], [true, true]];
        let tiles = widened_tiles().filter(|_| target.is_hopper());
        tiles.flat_map(|tile| orders.map(|orders| kernel(tile, orders))).collect()
    }
}

/// The form is pointwise, and is no data gradient.
///
/// The tile depends on the channels alone, so that growing images compile nothing new.
pub(in crate::solvers::gpu) fn write(plan: &mut Plan<'_>, form: &Form) -> Outcome {
    Declined::unless(form.is_small(), "has 32-bit indices")?;
    let runs = Runs::new(form)?;
    let rows =
        if form.direction == Direction::BackwardWeights { runs.extents.rows } else { 1 << 10 };
    // A few more lines stand for what a tile costs besides its sums.
    let area = |tile: &Tile| {
        tile.count(Extents { rows, ..runs.extents })
            * ((tile.rows + 4) * (tile.columns + 4)) as usize
    };
    let tile = widened_tiles().min_by_key(area).ok_or(Declined::new("has no tile"))?;
    runs.write(plan, tile, Scratch::Free)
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
    output: OutputParams,
    runs: [[Divisor; 2]; 2],
}

struct Runs {
    /// With its images in runs.
    form: Form,
    /// The length of one, with its padding.
    run: usize,
    inputs: [Input; 2],
    extents: Extents,
}

impl Runs {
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

    fn write(&self, plan: &mut Plan<'_>, tile: Tile, scratch: Scratch) -> Outcome {
        let Self { mut form, run, inputs, extents } = *self;
        let loading = Loading::plain(&tile, extents, form.traffic());
        let is_padded = form.direction == Direction::Forward && run > form.y.shape[X];
        let lattice = is_padded.then(|| {
            let width = std::mem::replace(&mut form.y.shape[X], run);
            Lattice { offset: 0, extents: [width as u32, 1] }
        });
        let output = output(&form, Taps::InBatch).with_lattices(lattice);
        let mut product = Product::new(tile, extents, extents.depth, output, loading);
        let schedule = scratch.schedule(&mut product, plan.device)?;
        product.launch(plan, schedule, move || {
            let params = move |running: &Running<'_>, grid, output| {
                let [a, b] =
                    inputs.map(|input| input.map.tiled(running, [SIDE as u32, SIDE as u32, 1, 1]));
                Ok(Params { maps: [a?, b?], grid, output, runs: inputs.map(|input| input.runs) })
            };
            (kernel(tile, inputs.map(|input| input.is_along_depth)), params)
        });
        Ok(())
    }
}
