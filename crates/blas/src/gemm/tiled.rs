//! The portable GPU solver, which accepts every product.

use wavelane_hal::{Architecture, ElementType, Properties};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Handle, Kernel, Launch, Result, Scaling, Source, embed};

use super::problem::{Call, Orders, Placed, Plan, Problem};
use crate::tiling::{PortableTile, TileGrid};

static SOURCE: Source = embed!("gemm_tiled.hip");

fn kernel(element: ElementType, tile: &PortableTile, orders: Orders) -> Kernel {
    orders.configure(tile.configure(Kernel::template(&SOURCE, "wl::GemmTiled"), element))
}

pub(super) struct Tiled;

impl Solver<Problem> for Tiled {
    fn name(&self) -> &'static str {
        "tiled"
    }

    fn offers(
        &self,
        &problem: &Problem,
        device: &Properties,
    ) -> Result<Vec<Offer<Problem>>, Declined> {
        Declined::unless(device.architecture.is_gpu(), "needs a GPU")?;
        let Problem { element, extents, .. } = problem;
        let offer = |tile: &'static PortableTile| {
            Offer::<Problem>::new(tile, tile.seconds(extents, device), move |loader| {
                let launch = loader
                    .prepare(&kernel(element, tile, problem.orders()), tile.geometry(extents))?;
                Ok(Box::new(TiledPlan { problem, grid: tile.grid(extents), launch }))
            })
        };
        Ok(PortableTile::all(element).iter().map(offer).collect())
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        let mut kernels = Vec::new();
        for &element in ElementType::FLOATS {
            for tile in PortableTile::all(element) {
                kernels.extend(Orders::all().map(|orders| kernel(element, tile, orders)));
            }
        }
        kernels
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    grid: TileGrid,
    scaling: Scaling,
    output: Placed,
    a: Placed,
    b: Placed,
}

struct TiledPlan {
    problem: Problem,
    grid: TileGrid,
    launch: Launch,
}

impl Plan for TiledPlan {
    unsafe fn run(&self, handle: &Handle, call: &Call<'_>) -> Result<()> {
        let Problem { element, a, b, c, .. } = &self.problem;
        let params = Params {
            grid: self.grid,
            scaling: Scaling::new(*element, call.alpha, call.beta),
            output: c.at(call.c),
            a: a.at(call.a),
            b: b.at(call.b),
        };
        // SAFETY: the kernel keeps within the problem's extents, which the caller vouches for.
        unsafe { self.launch.run(handle.stream(), &params, &[call.a, call.b, call.c]) }
    }
}
