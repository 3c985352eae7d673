//! A 1 × 1 convolution as a portable GEMM with no copy. Other solvers reduce their problems to it.

use wavelane_hal::{Architecture, DevicePtr, ElementType, Properties};
use wavelane_kcache::select::{Declined, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::tiling::{Divisor, Extents, PortableTile, TileGrid};

use super::product::{Arrangement, Output, OutputParams, Scratch, Split, offer_tiles};
use super::{ELEMENTS, each_phase, portable, require_ordinary, template};
use crate::Direction;
use crate::form::Form;
use crate::recipe::{Outcome, Recipe, Running};
use crate::solvers::Offers;
use crate::tensor::{CHANNEL, GROUP, OUTER, PIXELS, Tensor};

static SOURCE: Source = embed!("pointwise.hip");
/// An operand that is not made of packs slows the main loop by this much.
const NARROW_LOADS: f64 = 1.15;

/// A weight gradient whose filters would fill less of the taller tiles takes the smallest.
const MOST_PADDING: f64 = 1.15;

fn kernel(element: ElementType, tile: &PortableTile, [a, b]: [bool; 2]) -> Kernel {
    let kernel =
        tile.configure(template(&SOURCE, "wl::Pointwise").with_params::<Params>(), element);
    kernel.with_flag("a_along_depth", a).with_flag("b_along_depth", b)
}

pub(in crate::solvers) struct Pointwise;

impl Solver<Form> for Pointwise {
    fn name(&self) -> &'static str {
        "gemm/1x1"
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        Declined::unless(form.is_pointwise(), "takes only 1 × 1 with no stride or padding")?;
        require_ordinary(form, device)?;
        let (tiles, lean) =
            (portable::tiles(form.element()), portable::smallest_tile(form.element()));
        offer_tiles(tiles, lean, form, device, |recipe, form, tile, scratch| {
            each_phase(recipe, form, |recipe, phase| {
                let product = PointwiseProduct::new(phase)?;
                product.write(recipe, tile, product.split(recipe, tile, scratch))
            })
        })
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        let orders = [[false, false], [false, true], [true, false], [true, true]];
        let of_type = |element| {
            portable::tiles(element).flat_map(move |tile| orders.map(|o| kernel(element, tile, o)))
        };
        ELEMENTS.into_iter().flat_map(of_type).collect()
    }
}

/// The form is pointwise, and is no data gradient.
///
/// The tile is never the largest, which gains little. Solvers built on this one then compile
/// nothing new as their images grow.
pub(super) fn write(recipe: &mut Recipe<'_>, form: &Form, scratch: Scratch) -> Outcome {
    Declined::unless(form.is_small(), "has 32-bit indices")?;
    let (product, element) = (PointwiseProduct::new(form)?, form.element());
    let smallest = portable::smallest_tile(element);
    let down = |tile: &PortableTile| {
        tile.grid(Extents { batch: 1, rows: form.filters(), columns: 1, depth: 1 }).tiles() as f64
    };
    // The taller tile has twice the rows.
    let wastes = |tile: &PortableTile| {
        form.direction == Direction::BackwardWeights
            && 2.0 * down(tile) > MOST_PADDING * down(smallest)
    };
    let tile = portable::tiles(element).nth(1).filter(|tile| !wastes(tile)).unwrap_or(smallest);
    product.write(recipe, tile, product.split(recipe, tile, scratch))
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
    groups: Divisor,
}

struct PointwiseProduct<'a> {
    form: &'a Form,
    inputs: [Matrix; 2],
    extents: Extents,
}

impl<'a> PointwiseProduct<'a> {
    fn new(form @ Form { x, w, y, .. }: &'a Form) -> Outcome<Self> {
        let (pixels, channels) = (Side::pixels(x)?, Side::along(x, &[CHANNEL]));
        let sides = if form.direction == Direction::Forward {
            [(x, pixels, channels), (w, Side::along(w, &[OUTER]), Side::along(w, &[CHANNEL]))]
        } else {
            [(y, Side::along(y, &[CHANNEL]), Side::pixels(y)?), (x, channels, pixels)]
        };
        let [(_, rows, depth), (_, columns, _)] = sides;
        let (rows, columns, depth) = (rows.count, columns.count, depth.count);
        let inputs = sides.map(|(&tensor, lines, depth)| Matrix::new(tensor, lines, depth));
        Ok(Self { form, inputs, extents: Extents { batch: form.groups(), rows, columns, depth } })
    }

    fn split(&self, recipe: &Recipe<'_>, tile: &PortableTile, scratch: Scratch) -> Split {
        let narrow = self.inputs.iter().filter(|input| !input.is_wide).count();
        portable::split(
            recipe,
            self.form,
            tile,
            self.extents,
            scratch,
            NARROW_LOADS.powi(narrow as i32),
        )
    }

    fn write(&self, recipe: &mut Recipe<'_>, tile: &'static PortableTile, split: Split) -> Outcome {
        let (form, inputs) = (self.form, self.inputs);
        let output = Output::new(recipe, form, Arrangement::of(form), &split)?;
        recipe.launch(recipe.overlapped_seconds(split.seconds, form.traffic()), || {
            let (grid, groups) =
                (split.grid(tile.grid(split.extents)), Divisor::new(form.groups()));
            let params = move |running: &Running<'_>| {
                let inputs = inputs.each_ref().map(|input| input.params(running));
                Ok(Params { grid, output: output.params(running), inputs, groups })
            };
            let kernel = kernel(form.element(), tile, inputs.map(|input| input.is_along_depth));
            (kernel, tile.geometry(split.extents), params)
        });
        output.reduce(recipe)
    }
}
