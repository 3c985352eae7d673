//! The portable GPU solver, which accepts every problem and needs no workspace.

use wavelane_hal::{Architecture, ElementType, Properties};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};

use super::problem::LinesParams;
use super::{ELEMENTS, Offers, Orders, Problem, Types, offer_schedules, require_gpu, template};
use crate::epilogue::ScalesParams;
use crate::plan::{Plan, Running, any_of};
use crate::product::{OutputParams, Product, Schedule, Tile, TileGrid, helper_kernels};

static SOURCE: Source = embed!("gemm/", "gemm_tiled.hip");

/// Mirrors `TiledGemm` in gemm.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Params {
    grid: TileGrid,
    output: OutputParams,
    #[hip("a b")]
    inputs: [LinesParams; 2],
    #[hip("scales.rows scales.columns")]
    scales: [ScalesParams; 2],
}

fn kernel(types: Types, tile: Tile, orders: Orders) -> Kernel {
    let kernel = template(&SOURCE, "wl::GemmTiled").with_params::<Params>();
    orders.configure(tile.configure(kernel, types.result))
}

/// Adds a kernel whose parameters are [`Params`].
pub(super) fn launch(
    plan: &mut Plan<'_>,
    problem: Problem,
    product: &Product,
    schedule: Schedule,
    kernel: impl FnOnce() -> Kernel + Send + 'static,
) {
    product.launch(plan, schedule, move || {
        let params = move |running: &Running<'_>, grid, output| {
            let scales = running.epilogue(problem.ending).scales_params();
            Ok(Params { grid, output, inputs: problem.lines(running), scales })
        };
        (kernel(), params)
    });
}

pub(super) struct Tiled;

impl Solver<Problem> for Tiled {
    fn name(&self) -> &'static str {
        "tiled"
    }

    fn offers(&self, &problem: &Problem, device: &Properties) -> Offers {
        require_gpu(device)?;
        Declined::unless(problem.extents().depth < 1 << 33, "counts its steps in 32 bits")?;
        let element = problem.types().element;
        let offers = any_of(Tile::portable(element).flat_map(|tile| {
            let product = problem.product(tile);
            offer_schedules(&product, device, |plan, schedule| {
                let kernel = move || kernel(problem.types(), tile, problem.orders_for(tile));
                launch(plan, problem, &product, schedule, kernel);
                Ok(())
            })
        }))?;
        // In 16 bits, these beat matrix instructions too narrowly to be worth a compile. One tile
        // stays for calls that have no workspace to repack in.
        let is_rare =
            element.size() == 2 && !Tile::on_matrix_cores(element, &device.architecture).is_empty();
        let mark = |offer: Offer<Problem>| {
            if is_rare && offer.variant() != "64x64" { offer.tuning_only() } else { offer }
        };
        Ok(offers.into_iter().map(mark).collect())
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        let of_types = |types: Types| {
            Tile::portable(types.element).flat_map(move |tile| {
                Orders::of(tile).iter().map(move |&orders| kernel(types, tile, orders))
            })
        };
        Types::all(ELEMENTS.iter().chain(ElementType::FP8).copied())
            .flat_map(of_types)
            .chain(ELEMENTS.into_iter().flat_map(helper_kernels))
            .collect()
    }
}
