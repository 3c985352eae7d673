//! The implicit-GEMM solver for Hopper's tensor cores.

use wavelane_blas::tiling::{
    Extents, HopperTile, LINE_ELEMENTS, Repack, Staged, Staging, TileGrid, mappable_strides,
};
use wavelane_hal::{Architecture, ElementType, Im2col, Properties, TensorMap};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Handle, Kernel, Launch, Result, Source, embed};

use super::implicit::{HEADER, ImageOutput, Windows};
use crate::problem::{Call, Plan, Problem, Tensor};

static SOURCE: Source = embed!("implicit_hopper.hip");
const LINE: usize = LINE_ELEMENTS as usize;

fn kernel(element: ElementType, tile: &HopperTile) -> Kernel {
    tile.configure(
        Kernel::template(&SOURCE, "wl::hopper::ImplicitHopper").with_header(&HEADER),
        element,
    )
}

/// The copy engine wants the axes as channel, x, y and image.
fn staging(element: ElementType, tensor: Tensor) -> Result<Staging<4>, Declined> {
    let order = [1, 3, 2, 0];
    Staging::new(
        element,
        order.map(|i| tensor.shape[i]),
        order.map(|i| tensor.strides[i]),
        tensor.is_aligned,
    )
}

/// The windows in the copy engine's terms, if they are within its ranges.
fn im2col(problem: &Problem) -> Result<Im2col, Declined> {
    let convolution = problem.convolution;
    let mut windows = Im2col {
        lower_corner: [0; 2],
        upper_corner: [0; 2],
        step: [1; 2],
        channels: LINE_ELEMENTS,
        windows: 0,
    };
    for (position, axis) in [1, 0].into_iter().enumerate() {
        let last_tap = ((problem.w.shape[2 + axis] - 1) * convolution.dilation[axis]) as i64;
        let corners = [
            -(convolution.padding_before[axis] as i64),
            convolution.padding_after[axis] as i64 - last_tap,
        ];
        let is_in_range =
            last_tap < 256 && corners.iter().all(|corner| (-128..128).contains(corner));
        Declined::unless(is_in_range, "takes padding and filter reach up to 127")?;
        Declined::unless(convolution.stride[axis] <= 8, "takes strides up to 8")?;
        [windows.lower_corner[position], windows.upper_corner[position]] =
            corners.map(|corner| corner as i32);
        windows.step[position] = convolution.stride[axis] as u32;
    }
    Ok(windows)
}

/// The output's strides as a batch of matrices, if all of its pixels are evenly spaced.
fn output_strides(y: Tensor, extents: Extents) -> Option<[usize; 3]> {
    let pixel_axes = || [3, 2, 0].into_iter().filter(|&axis| y.shape[axis] > 1);
    let between_pixels = pixel_axes().next().map_or(0, |axis| y.strides[axis]);
    pixel_axes().try_fold(between_pixels, |next, axis| {
        (y.strides[axis] == next).then(|| next.saturating_mul(y.shape[axis] as isize))
    })?;
    let strides =
        [y.strides[1], between_pixels, y.strides[1].saturating_mul(extents.columns as isize)];
    mappable_strides([extents.columns, extents.rows, extents.batch], strides)
        .filter(|_| y.is_aligned)
}

pub(super) struct ImplicitHopper;

impl Solver<Problem> for ImplicitHopper {
    fn name(&self) -> &'static str {
        "implicit-gemm/hopper"
    }

    fn offers(
        &self,
        &problem: &Problem,
        device: &Properties,
    ) -> Result<Vec<Offer<Problem>>, Declined> {
        let (element, [_, channels, taps_y, taps_x]) = (problem.element, problem.w.shape);
        let depth = (taps_y * taps_x).saturating_mul(channels.next_multiple_of(LINE));
        let extents = Extents { depth, ..problem.extents() };
        HopperTile::check(element, extents, device)?;
        Declined::unless(!problem.x.shape.contains(&0), "has no pixels to read")?;
        // A step that ran on into the next group would pick up its NaNs.
        Declined::unless(
            extents.batch == 1 || channels % LINE == 0,
            "takes groups of 64 channels",
        )?;
        let (windows, im2col) = (Windows::new(&problem)?, im2col(&problem)?);
        let (x, w) = (staging(element, problem.x)?, staging(element, problem.w)?);
        let output_strides = output_strides(problem.y, extents);
        let workspace = x.workspace() + w.workspace();

        let offer = |tile: &'static HopperTile| {
            let product = tile.seconds(extents, channels, output_strides.is_some(), device);
            let (geometry, im2col) =
                (tile.geometry(extents, device), Im2col { windows: tile.rows, ..im2col });
            Offer::<Problem>::new(
                tile,
                product + x.seconds(device) + w.seconds(device),
                move |loader| {
                    let launch = loader.prepare(&kernel(element, tile), geometry)?;
                    let (x, w) = (x.prepare(loader, 0)?, w.prepare(loader, x.workspace())?);
                    Ok(Box::new(HopperPlan {
                        problem,
                        extents,
                        tile,
                        windows,
                        im2col,
                        x,
                        w,
                        output_strides,
                        workspace,
                        launch,
                    }))
                },
            )
            .workspace(workspace)
        };
        Ok(HopperTile::ALL.iter().map(offer).collect())
    }

    fn kernels(&self, target: &Architecture) -> Vec<Kernel> {
        let of_type = |&element| {
            HopperTile::ALL
                .iter()
                .map(move |tile| kernel(element, tile))
                .chain([Repack::kernel(element)])
        };
        HopperTile::elements(target).iter().flat_map(of_type).collect()
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    input: TensorMap,
    filter: TensorMap,
    output_map: TensorMap,
    grid: TileGrid,
    output: ImageOutput,
    windows: Windows,
    channels: u32,
    filter_width: u32,
    output_is_mapped: u32,
}

struct HopperPlan {
    problem: Problem,
    extents: Extents,
    tile: &'static HopperTile,
    windows: Windows,
    im2col: Im2col,
    x: Staged<4>,
    w: Staged<4>,
    output_strides: Option<[usize; 3]>,
    workspace: usize,
    launch: Launch,
}

impl Plan for HopperPlan {
    unsafe fn run(&self, handle: &Handle, call: &Call<'_>) -> Result<()> {
        let (stream, device, element) = (handle.stream(), handle.device(), self.problem.element);
        let mut lease = handle.workspace().lease(stream, self.workspace)?;
        let scratch = lease.bytes().map(|bytes| bytes.access());
        // SAFETY: the caller vouches for the layouts, and the lease has room for both copies.
        let ((x_source, x), (w_source, w)) =
            unsafe { (self.x.run(stream, call.x, scratch)?, self.w.run(stream, call.w, scratch)?) };
        let params = Params {
            input: TensorMap::im2col(device, &x_source, &self.im2col)?,
            filter: TensorMap::tiled(device, &w_source, [LINE_ELEMENTS, 1, 1, self.tile.columns])?,
            output_map: HopperTile::output_map(
                device,
                element,
                call.y.address(),
                self.extents,
                self.output_strides,
            )?,
            grid: self.tile.grid(self.extents),
            output: ImageOutput::new(&self.problem, call.y),
            windows: self.windows,
            channels: self.problem.w.shape[1] as u32,
            filter_width: self.problem.w.shape[3] as u32,
            output_is_mapped: self.output_strides.is_some().into(),
        };
        // SAFETY: the maps and the grid keep the kernel within these tensors.
        unsafe { self.launch.run(stream, &params, &[x, w, call.y]) }
    }
}
