//! The GPU solvers that accept any strides: the portable one, and the one on matrix instructions.

use wavelane_hal::{Architecture, ElementType, Properties};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Handle, Kernel, Launch, Result, Source, embed};

use super::ELEMENTS;
use super::problem::{Orders, OutputParams, Plan, Problem, Product};
use crate::array::{Array, Flag, OriginParams};
use crate::tiling::{Extents, PortableTile, TileGrid};

static SOURCE: Source = embed!("gemm_tiled.hip");

fn kernel(element: ElementType, tile: &PortableTile, orders: Orders) -> Kernel {
    let name = if tile.is_on_matrix_cores() { "wl::GemmMatrix" } else { "wl::GemmTiled" };
    orders.configure(tile.configure(Kernel::template(&SOURCE, name), element))
}

pub(super) enum Tiled {
    Portable,
    MatrixCores,
}

impl Tiled {
    fn tiles(&self, element: ElementType, target: &Architecture) -> &'static [PortableTile] {
        match self {
            Self::Portable => PortableTile::all(element),
            Self::MatrixCores => PortableTile::on_matrix_cores(element, target),
        }
    }
}

impl Solver<Problem> for Tiled {
    fn name(&self) -> &'static str {
        match self {
            Self::Portable => "tiled",
            Self::MatrixCores => "matrix-cores",
        }
    }

    fn offers(
        &self,
        &problem: &Problem,
        device: &Properties,
    ) -> Result<Vec<Offer<Problem>>, Declined> {
        Declined::unless(device.architecture.is_gpu(), "needs a GPU")?;
        let Problem { element, extents, .. } = problem;
        let tiles = self.tiles(element, &device.architecture);
        Declined::unless(!tiles.is_empty(), "needs matrix instructions for this type")?;
        // About half of a triangle's tiles return at once.
        let busy = if problem.is_triangular {
            Extents { rows: extents.rows.div_ceil(2), ..extents }
        } else {
            extents
        };
        let offer = |tile: &'static PortableTile| {
            let offer = Offer::<Problem>::new(tile, tile.seconds(busy, device), move |loader| {
                let launch = loader
                    .prepare(&kernel(element, tile, problem.orders()), tile.geometry(extents))?;
                Ok(Box::new(TiledPlan { grid: tile.grid(extents), launch }))
            });
            if tile.is_on_matrix_cores() { offer.architecture_specific() } else { offer }
        };
        Ok(tiles.iter().map(offer).collect())
    }

    fn kernels(&self, target: &Architecture) -> Vec<Kernel> {
        let mut kernels = Vec::new();
        for element in ELEMENTS {
            for tile in self.tiles(element, target) {
                kernels.extend(Orders::all().map(|orders| kernel(element, tile, orders)));
            }
        }
        kernels
    }
}

/// Mirrors `MatrixInput` in gemm_tiled.hip.
#[derive(Clone, Copy)]
#[repr(C)]
struct Input {
    origin: OriginParams,
    strides: [isize; 2],
    is_conjugated: Flag,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    grid: TileGrid,
    output: OutputParams,
    inputs: [Input; 2],
}

struct TiledPlan {
    grid: TileGrid,
    launch: Launch,
}

impl Plan for TiledPlan {
    unsafe fn run(&self, handle: &Handle, product: &Product<'_>) -> Result<()> {
        let input = |lines: Array<'_>| Input {
            origin: lines.origin_params(),
            strides: lines.form.strides,
            is_conjugated: lines.form.is_conjugated,
        };
        let inputs = [product.a, product.b.transposed()].map(input);
        let params = Params { grid: self.grid, output: product.output_params(), inputs };
        // SAFETY: the kernel keeps within the problem's extents, which the caller vouches for.
        unsafe { self.launch.run(handle.stream(), &params, &product.accesses()) }
    }
}
