//! The portable implicit-GEMM solver.

use wavelane_blas::tiling::{Divisor, PortableTile, TileGrid};
use wavelane_hal::{Access, Architecture, DevicePtr, ElementType, Properties};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Handle, Kernel, Launch, Result, Source, embed};

use super::implicit::{HEADER, ImageOutput, LARGEST_INDEX, Windows};
use crate::problem::{Call, Plan, Problem, Tensor};

static SOURCE: Source = embed!("implicit_tiled.hip");
/// Gathering makes the main loop this much slower than GEMM's.
const GATHER_COST: f64 = 1.3;

fn kernel(element: ElementType, tile: &PortableTile, channels_last: bool) -> Kernel {
    let kernel = Kernel::template(&SOURCE, "wl::ImplicitTiled").with_header(&HEADER);
    tile.configure(kernel, element).with_flag("channels_last", channels_last)
}

pub(super) struct ImplicitTiled;

impl Solver<Problem> for ImplicitTiled {
    fn name(&self) -> &'static str {
        "implicit-gemm/tiled"
    }

    fn offers(
        &self,
        &problem: &Problem,
        device: &Properties,
    ) -> Result<Vec<Offer<Problem>>, Declined> {
        Declined::unless(device.architecture.is_gpu(), "needs a GPU")?;
        Declined::unless(
            problem.x.span().max(problem.w.span()) <= LARGEST_INDEX,
            "has 32-bit offsets",
        )?;
        let (windows, extents) = (Windows::new(&problem)?, problem.extents());
        let offer = |tile: &'static PortableTile| {
            Offer::<Problem>::new(
                tile,
                GATHER_COST * tile.seconds(extents, device),
                move |loader| {
                    let kernel = kernel(problem.element, tile, problem.x.is_channels_last());
                    let launch = loader.prepare(&kernel, tile.geometry(extents))?;
                    Ok(Box::new(TiledPlan { problem, grid: tile.grid(extents), windows, launch }))
                },
            )
        };
        Ok(PortableTile::all(problem.element).iter().map(offer).collect())
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        let mut kernels = Vec::new();
        for &element in ElementType::FLOATS {
            for tile in PortableTile::all(element) {
                kernels.extend(
                    [false, true].map(|channels_last| kernel(element, tile, channels_last)),
                );
            }
        }
        kernels
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Gathered {
    data: DevicePtr,
    group_stride: u32,
    strides: [u32; 4],
}

impl Gathered {
    /// A group is `per_group` steps along `axis`.
    fn new(tensor: Tensor, access: Access<'_>, axis: usize, per_group: usize) -> Self {
        let strides = tensor.strides.map(|stride| stride as u32);
        Self {
            data: access.address(),
            group_stride: strides[axis].wrapping_mul(per_group as u32),
            strides,
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    grid: TileGrid,
    output: ImageOutput,
    filter: Gathered,
    input: Gathered,
    windows: Windows,
    input_size: [u32; 2],
    taps: [Divisor; 3],
}

struct TiledPlan {
    problem: Problem,
    grid: TileGrid,
    windows: Windows,
    launch: Launch,
}

impl Plan for TiledPlan {
    unsafe fn run(&self, handle: &Handle, call: &Call<'_>) -> Result<()> {
        let Problem { x, w, .. } = self.problem;
        let [_, channels, taps_y, taps_x] = w.shape;
        let params = Params {
            grid: self.grid,
            output: ImageOutput::new(&self.problem, call.y),
            filter: Gathered::new(w, call.w, 0, self.problem.extents().columns),
            input: Gathered::new(x, call.x, 1, channels),
            windows: self.windows,
            input_size: [x.shape[2] as u32, x.shape[3] as u32],
            taps: [channels, taps_y, taps_x].map(Divisor::new),
        };
        // SAFETY: the kernel keeps within these shapes, which the caller vouches for.
        unsafe { self.launch.run(handle.stream(), &params, &call.accesses()) }
    }
}
