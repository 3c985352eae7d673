//! The portable implicit GEMM, which gathers its tiles from tensors of any layout.

use wavelane_hal::{Architecture, DevicePtr, ElementType, Properties};
use wavelane_kcache::select::Solver;
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::counting::{Counter, Point};
use wavelane_primitives::plan::{Outcome, Plan, Running};
use wavelane_primitives::product::{
    Extents, Loading, OutputParams, Product, Repacking, Tile, TileGrid, helper_kernels,
    usual_result,
};

use super::product::{Scratch, Taps, offer_tiles, output};
use super::{ELEMENTS, each_phase, portable, require_ordinary, template, transfer};
use crate::Direction;
use crate::form::{Form, Slide};
use crate::solvers::Offers;
use crate::tensor::{CHANNEL, Channels, GROUP, OUTER, PIXELS, Tensor, X, Y, Z};

static SOURCE: Source = embed!("implicit_tiled.hip");

fn kernel(tile: Tile, is_for_weights: bool, channels_last: bool) -> Kernel {
    let name = if is_for_weights { "wl::ImplicitTiledWeights" } else { "wl::ImplicitTiled" };
    let kernel = template(&SOURCE, name).with_params::<Params>();
    tile.configure(kernel, usual_result(tile.element)).with_flag("channels_last", channels_last)
}

pub(in crate::solvers) struct Implicit;

impl Solver<Form> for Implicit {
    fn name(&self) -> &'static str {
        "implicit-gemm/tiled"
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        require_ordinary(form, device)?;
        let tiles = portable::tiles(form.element());
        offer_tiles(tiles.iter().copied(), tiles[tiles.len() - 1], device, |plan, tile, scratch| {
            write(plan, form, tile, scratch)
        })
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        let mut kernels: Vec<_> = transfer::kernels().collect();
        for element in ELEMENTS {
            kernels.extend(helper_kernels(element));
            let kinds = if element == ElementType::I8 { 2 } else { 4 };
            for tile in portable::tiles(element) {
                kernels.extend((0..kinds).map(|kind| kernel(tile, kind >= 2, kind % 2 == 1)));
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
}

fn write(plan: &mut Plan<'_>, &(mut form): &Form, tile: Tile, scratch: Scratch) -> Outcome {
    let (produced, summed) = match form.direction {
        Direction::Forward => (OUTER, CHANNEL),
        Direction::BackwardData => (CHANNEL, OUTER),
        Direction::BackwardWeights => return write_product(plan, &form, tile, scratch),
    };
    if scratch != Scratch::Lean && form.w.strides[produced] != 1 && form.w.shape[produced] > 1 {
        let order = [produced, summed, X, Y, Z, GROUP];
        form.w = Repacking::Same.write(plan, form.w, order, 1)?.first;
    }
    each_phase(plan, &form, |plan, phase| write_product(plan, phase, tile, scratch))
}

fn write_product(plan: &mut Plan<'_>, &form: &Form, tile: Tile, scratch: Scratch) -> Outcome {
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
    let costs = &plan.costs.product;
    let mut loading = Loading::plain(&tile, extents, form.traffic());
    loading.slowdown = match second.strides[CHANNEL] {
        _ if is_for_weights => costs.gathering_pixels,
        1 => costs.gathering,
        _ => costs.scattered_filter,
    };
    let mut product =
        Product::new(tile, extents, form.depth(), output(&form, Taps::InBatch), loading);
    let schedule = scratch.schedule(&mut product, plan.device)?;
    plan.delay(plan.costs.conv.gathering_seconds);
    product.launch(plan, schedule, move || {
        let [z, y, x] = form.slides;
        let point = |of: fn(Slide) -> isize| [of(x), of(y), of(z), 0].map(|value| value as u32);
        let slides = [point(|s| s.origin), point(|s| s.step as isize), point(|s| s.dilation)];
        let (windows, taps) = (form.y.counter(), form.w.counter());
        let params = move |running: &Running<'_>, grid, output| {
            let inputs = [&form.x, &second].map(|tensor| Gathered::new(running, tensor));
            Ok(Params { grid, output, inputs, slides, windows, taps })
        };
        (kernel(tile, is_for_weights, form.x.is_channels_last()), params)
    });
    Ok(())
}
