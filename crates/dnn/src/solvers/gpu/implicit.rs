//! The implicit GEMM that gathers its tiles: portable, or on MFMA, WMMA and `mma.sync`.

use wavelane_hal::{Architecture, DevicePtr, ElementType, Properties};
use wavelane_kcache::select::cost::bytes_to_seconds;
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::tiling::{Divisor, Extents, PortableTile, TileGrid};

use super::counting::{Counter, Point};
use super::product::{Arrangement, Output, OutputParams, Scratch, offer_tiles};
use super::{ELEMENTS, each_phase, portable, require_ordinary, template, transfer};
use crate::Direction;
use crate::form::{Form, Slide};
use crate::recipe::{Outcome, Recipe, Running};
use crate::solvers::Offers;
use crate::tensor::{CHANNEL, GROUP, OUTER, PIXELS, Tensor, X, Y, Z};

static SOURCE: Source = embed!("implicit_tiled.hip");
/// Gathering makes the main loop this much slower than GEMM's: forward, and for a weight gradient.
const GATHERING: [f64; 2] = [1.06, 1.2];
/// And this much, if a filter's output channels are not neighbours.
const SCATTERED_FILTER: f64 = 2.0;
/// Outputs with gaps between them, as a strided data gradient's, cost this many times their size.
const GAPPED_WRITES: usize = 11;

fn kernel(
    element: ElementType,
    tile: &PortableTile,
    is_for_weights: bool,
    channels_last: bool,
) -> Kernel {
    let engine = if tile.is_on_matrix_cores() { "Matrix" } else { "Tiled" };
    let name = format!("wl::Implicit{engine}{}", if is_for_weights { "Weights" } else { "" });
    let kernel = tile.configure(template(&SOURCE, &name).with_params::<Params>(), element);
    tile.without_hoisting(kernel).with_flag("channels_last", channels_last)
}

pub(in crate::solvers) enum Implicit {
    Portable,
    MatrixCores,
}

impl Implicit {
    fn tiles(&self, element: ElementType, target: &Architecture) -> Vec<&'static PortableTile> {
        match self {
            Self::Portable => portable::tiles(element).collect(),
            Self::MatrixCores => {
                PortableTile::on_matrix_cores(element, target).iter().take(1).collect()
            }
        }
    }
}

impl Solver<Form> for Implicit {
    fn name(&self) -> &'static str {
        match self {
            Self::Portable => "implicit-gemm/tiled",
            Self::MatrixCores => "implicit-gemm/matrix-cores",
        }
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        require_ordinary(form, device)?;
        let tiles = self.tiles(form.element(), &device.architecture);
        let smallest =
            *tiles.last().ok_or(Declined::new("needs matrix instructions for this type"))?;
        let mark = |offer: Offer<Form>| {
            if smallest.is_on_matrix_cores() { offer.architecture_specific() } else { offer }
        };
        Ok(offer_tiles(tiles.iter().copied(), smallest, form, device, write)?
            .into_iter()
            .map(mark)
            .collect())
    }

    fn kernels(&self, target: &Architecture) -> Vec<Kernel> {
        let mut kernels: Vec<_> = transfer::kernels().collect();
        for element in ELEMENTS {
            let kinds = if element == ElementType::I8 { 2 } else { 4 };
            for tile in self.tiles(element, target) {
                kernels
                    .extend((0..kinds).map(|kind| kernel(element, tile, kind >= 2, kind % 2 == 1)));
            }
        }
        kernels
    }
}

/// Mirrors `Gathered` in gather.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Gathered {
    data: DevicePtr,
    strides: Point,
    shape: Point,
    group_stride: u32,
    channel_stride: u32,
    channels: u32,
    is_wide: u32,
}

impl Gathered {
    fn new(running: &Running<'_>, tensor: &Tensor) -> Self {
        Self {
            data: running.address(tensor),
            strides: PIXELS.map(|axis| tensor.strides[axis] as u32),
            shape: PIXELS.map(|axis| tensor.shape[axis] as u32),
            group_stride: tensor.strides[GROUP] as u32,
            channel_stride: tensor.strides[CHANNEL] as u32,
            channels: tensor.shape[CHANNEL] as u32,
            is_wide: tensor.has_packs(&[CHANNEL], 4).into(),
        }
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    grid: TileGrid,
    output: OutputParams,
    #[hip("input second")]
    inputs: [Gathered; 2],
    /// The origins, steps and dilations.
    #[hip("slides.origin slides.step slides.dilation")]
    slides: [Point; 3],
    windows: Counter,
    taps: Counter,
    groups: Divisor,
}

fn write(
    recipe: &mut Recipe<'_>,
    &(mut form): &Form,
    tile: &'static PortableTile,
    scratch: Scratch,
) -> Outcome {
    let (produced, summed) = match form.direction {
        Direction::Forward => (OUTER, CHANNEL),
        Direction::BackwardData => (CHANNEL, OUTER),
        Direction::BackwardWeights => return write_product(recipe, &form, tile, scratch),
    };
    if scratch != Scratch::Lean && form.w.strides[produced] != 1 && form.w.shape[produced] > 1 {
        let order = [produced, summed, X, Y, Z, GROUP];
        form.w = transfer::copy(recipe, form.w, form.w.element, order, 4)?;
    }
    each_phase(recipe, &form, |recipe, phase| write_product(recipe, phase, tile, scratch))
}

fn write_product(
    recipe: &mut Recipe<'_>,
    &form: &Form,
    tile: &'static PortableTile,
    scratch: Scratch,
) -> Outcome {
    let is_for_weights = form.direction == Direction::BackwardWeights;
    let (batch, filters, channels) = (form.groups(), form.filters(), form.channels());
    let (second, extents) = if is_for_weights {
        let (batch, depth) = (batch * form.taps(), form.windows());
        (form.y, Extents { batch, rows: filters, columns: channels, depth })
    } else {
        let depth = form.taps() * channels.next_multiple_of(tile.depth as usize);
        (
            form.w.swapped(OUTER, CHANNEL),
            Extents { batch, rows: form.windows(), columns: filters, depth },
        )
    };
    let is_scattered = !is_for_weights && second.strides[CHANNEL] != 1;
    let slowdown =
        if is_scattered { SCATTERED_FILTER } else { GATHERING[usize::from(is_for_weights)] };
    let split = portable::split(recipe, &form, tile, extents, scratch, slowdown);
    let output = Output::new(recipe, &form, Arrangement::of(&form), &split)?;
    let leaves_gaps = !is_for_weights && !form.y.is_channels_last() && form.y.strides[X] > 1;
    let rewritten = if leaves_gaps { form.y.bytes().saturating_mul(GAPPED_WRITES) } else { 0 };
    let seconds = recipe.overlapped_seconds(split.seconds, form.traffic())
        + bytes_to_seconds(recipe.device, rewritten);
    recipe.launch(seconds, || {
        let [z, y, x] = form.slides;
        let point = |of: fn(Slide) -> isize| [of(x), of(y), of(z), 0].map(|value| value as u32);
        let slides = [point(|s| s.origin), point(|s| s.step as isize), point(|s| s.dilation)];
        let params = move |running: &Running<'_>| {
            Ok(Params {
                grid: split.grid(tile.grid(split.extents)),
                output: output.params(running),
                inputs: [&form.x, &second].map(|tensor| Gathered::new(running, tensor)),
                slides,
                windows: Counter::of(&form.y),
                taps: Counter::of(&form.w),
                groups: Divisor::new(batch),
            })
        };
        let kernel = kernel(form.element(), tile, is_for_weights, form.x.is_channels_last());
        (kernel, tile.geometry(split.extents), params)
    });
    output.reduce(recipe)
}
