//! A 1 × 1 convolution as a portable GEMM with no copy. Other solvers reduce their problems to it.

use wavelane_hal::{Architecture, DevicePtr, Properties};
use wavelane_kcache::select::{Declined, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::counting::Divisor;
use wavelane_primitives::plan::{Outcome, Plan, Running};
use wavelane_primitives::product::{
    Extents, Loading, OutputParams, Product, Tile, TileGrid, usual_result,
};

use super::product::{Scratch, Taps, offer_tiles, output};
use super::{ELEMENTS, each_phase, portable, require_ordinary, require_pointwise, template};
use crate::Direction;
use crate::form::Form;
use crate::solvers::Offers;
use crate::tensor::{CHANNEL, GROUP, OUTER, PIXELS, Tensor};

static SOURCE: Source = embed!("pointwise.hip");
/// A weight gradient whose filters would fill less of the taller tiles takes the smallest.
const MOST_PADDING: f64 = 1.15;

fn kernel(tile: Tile, [a, b]: [bool; 2]) -> Kernel {
    let kernel = template(&SOURCE, "wl::Pointwise").with_params::<Params>();
    let kernel = tile.configure(kernel, usual_result(tile.element));
    kernel.with_flag("a_along_depth", a).with_flag("b_along_depth", b)
}

pub(in crate::solvers) struct Pointwise;

impl Solver<Form> for Pointwise {
    fn name(&self) -> &'static str {
        "gemm/1x1"
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        require_pointwise(form)?;
        require_ordinary(form, device)?;
        let tiles = portable::tiles(form.element());
        offer_tiles(tiles.iter().copied(), tiles[tiles.len() - 1], device, |plan, tile, scratch| {
            each_phase(plan, form, |plan, phase| write_tiles(plan, phase, tile, scratch))
        })
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        let orders = [[false, false], [false, true], [true, false], [true, true]];
        let tiles = ELEMENTS.into_iter().flat_map(portable::tiles);
        tiles.flat_map(|tile| orders.map(|orders| kernel(tile, orders))).collect()
    }
}

/// The form is pointwise, and is no data gradient.
///
/// The tile is never the largest, which gains little. Solvers built on this one then compile
/// nothing new as their images grow.
pub(super) fn write(plan: &mut Plan<'_>, form: &Form, scratch: Scratch) -> Outcome {
    Declined::unless(form.is_small(), "has 32-bit indices")?;
    let tiles = portable::tiles(form.element());
    let smallest = tiles[tiles.len() - 1];
    let padded = |tile: &Tile| form.filters().next_multiple_of(tile.rows as usize) as f64;
    let wastes = |tile: &Tile| {
        form.direction == Direction::BackwardWeights
            && padded(tile) > MOST_PADDING * padded(&smallest)
    };
    write_tiles(
        plan,
        form,
        *tiles.get(1).filter(|tile| !wastes(tile)).unwrap_or(&smallest),
        scratch,
    )
}

/// One side of a matrix: runs of evenly spaced elements.
#[derive(Clone, Copy)]
struct Side {
    /// The axes that a run goes through, finest first.
    axes: &'static [usize],
    stride: isize,
    run_stride: isize,
    count: usize,
}

impl Side {
    fn along(tensor: &Tensor, axis: &'static [usize; 1]) -> Self {
        Self {
            axes: axis,
            stride: tensor.strides[axis[0]],
            run_stride: 0,
            count: tensor.count(axis),
        }
    }

    fn pixels(image: &Tensor) -> Outcome<Self> {
        let (axes, count) = (&PIXELS[..3], image.count(&PIXELS));
        let stride =
            image.merged_stride(axes).ok_or(Declined::new("takes evenly spaced pixels"))?;
        Ok(Self { axes, stride, run_stride: image.strides[OUTER], count })
    }
}

#[derive(Clone, Copy)]
struct Matrix {
    tensor: Tensor,
    coarse: Side,
    fine: Side,
    is_along_depth: bool,
    is_wide: bool,
}

/// Mirrors `Matrix` in pointwise.hip.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct MatrixParams {
    data: DevicePtr,
    #[hip("coarse fine")]
    sides: [SideParams; 2],
    group_stride: u32,
    is_wide: u32,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct SideParams {
    run: Divisor,
    #[hip("stride run_stride")]
    strides: [u32; 2],
    count: u32,
}

impl Matrix {
    fn new(tensor: Tensor, lines: Side, depth: Side) -> Self {
        let fineness = |side: Side| (tensor.count(side.axes) == 1, side.stride.unsigned_abs());
        let is_along_depth = fineness(depth) <= fineness(lines);
        let (coarse, fine) = if is_along_depth { (lines, depth) } else { (depth, lines) };
        Self { tensor, coarse, fine, is_along_depth, is_wide: tensor.has_packs(fine.axes, 4) }
    }

    fn params(&self, running: &Running<'_>) -> MatrixParams {
        MatrixParams {
            data: running.address(&self.tensor),
            sides: [self.coarse, self.fine].map(|side| SideParams {
                run: Divisor::new(self.tensor.count(side.axes)),
                strides: [side.stride as u32, side.run_stride as u32],
                count: side.count as u32,
            }),
            group_stride: self.tensor.strides[GROUP] as u32,
            is_wide: self.is_wide.into(),
        }
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    grid: TileGrid,
    output: OutputParams,
    #[hip("a b")]
    inputs: [MatrixParams; 2],
}

fn write_tiles(
    plan: &mut Plan<'_>,
    form @ Form { x, w, y, .. }: &Form,
    tile: Tile,
    scratch: Scratch,
) -> Outcome {
    let (pixels, channels) = (Side::pixels(x)?, Side::along(x, &[CHANNEL]));
    let sides = if form.direction == Direction::Forward {
        [(x, pixels, channels), (w, Side::along(w, &[OUTER]), Side::along(w, &[CHANNEL]))]
    } else {
        [(y, Side::along(y, &[CHANNEL]), Side::pixels(y)?), (x, channels, pixels)]
    };
    let [(_, rows, depth), (_, columns, _)] = sides;
    let extents = Extents {
        batch: form.groups(),
        rows: rows.count,
        columns: columns.count,
        depth: depth.count,
    };
    let inputs = sides.map(|(&tensor, lines, depth)| Matrix::new(tensor, lines, depth));
    let narrow = inputs.iter().filter(|input| !input.is_wide).count();
    let slowdown = plan.costs.product.narrow_loads.powi(narrow as i32);
    let loading = Loading { slowdown, ..Loading::plain(&tile, extents, form.traffic()) };
    let mut product =
        Product::new(tile, extents, extents.depth, output(form, Taps::InBatch), loading);
    let schedule = scratch.schedule(&mut product, plan.device)?;
    product.launch(plan, schedule, move || {
        let params = move |running: &Running<'_>, grid, output| {
            Ok(Params {
                grid,
                output,
                inputs: inputs.each_ref().map(|input| input.params(running)),
            })
        };
        (kernel(tile, inputs.map(|input| input.is_along_depth)), params)
    });
    Ok(())
}
