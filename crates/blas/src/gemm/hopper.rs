//! The solver for Hopper's tensor cores.

use wavelane_hal::{Architecture, ElementType, Properties, TensorMap};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Handle, Kernel, Launch, Result, Source, embed};

use super::problem::{Operand, Orders, OutputParams, Plan, Problem, Product};
use crate::tiling::{
    Extents, HopperTile, LINE_ELEMENTS, Repack, Staged, Staging, TileGrid, mappable_strides,
};

static SOURCE: Source = embed!("gemm_hopper.hip");

fn kernel(element: ElementType, tile: &HopperTile, orders: Orders) -> Kernel {
    orders.configure(tile.configure(Kernel::template(&SOURCE, "wl::hopper::GemmHopper"), element))
}

fn staging(problem: &Problem, input: &Operand, lines: usize) -> Result<Staging<3>, Declined> {
    let (line, element) = (input.between_lines, input.within_line);
    let batch = input.between_members.ok_or(Declined::new("cannot follow a list of addresses"))?;
    let Extents { depth, batch: count, .. } = problem.extents;
    let count = if batch == 0 { 1 } else { count };
    let (shape, strides) = if input.is_along_lines {
        ([depth, lines, count], [element, line, batch])
    } else {
        ([lines, depth, count], [line, element, batch])
    };
    Staging::new(problem.element, shape, strides, input.is_aligned)
}

pub(super) struct Hopper;

impl Solver<Problem> for Hopper {
    fn name(&self) -> &'static str {
        "hopper"
    }

    fn offers(
        &self,
        &problem: &Problem,
        device: &Properties,
    ) -> Result<Vec<Offer<Problem>>, Declined> {
        let Problem { element, extents, c, .. } = problem;
        HopperTile::check(element, extents, device)?;
        let a = staging(&problem, &problem.a, extents.rows)?;
        let b = staging(&problem, &problem.b, extents.columns)?;
        let output_shape = [extents.columns, extents.rows, extents.batch];
        let output_strides = [c.within_line, c.between_lines, c.between_members.unwrap_or(0)];
        let output_strides = mappable_strides(output_shape, output_strides)
            .filter(|_| c.is_aligned && problem.output == element);
        let workspace = a.workspace() + b.workspace();

        let offer = |tile: &'static HopperTile| {
            let product = tile.seconds(extents, extents.depth, output_strides.is_some(), device);
            let geometry = tile.geometry(extents, device);
            Offer::<Problem>::new(
                tile,
                product + a.seconds(device) + b.seconds(device),
                move |loader| {
                    let launch =
                        loader.prepare(&kernel(element, tile, problem.orders()), geometry)?;
                    let (a, b) = (a.prepare(loader, 0)?, b.prepare(loader, a.workspace())?);
                    Ok(Box::new(HopperPlan {
                        problem,
                        tile,
                        a,
                        b,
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
        let mut kernels = Vec::new();
        for &element in HopperTile::elements(target) {
            kernels.push(Repack::kernel(element));
            for tile in HopperTile::ALL {
                kernels.extend(Orders::all().map(|orders| kernel(element, tile, orders)));
            }
        }
        kernels
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    a: TensorMap,
    b: TensorMap,
    output_map: TensorMap,
    grid: TileGrid,
    output: OutputParams,
    a_batch_step: i32,
    b_batch_step: i32,
    output_is_mapped: u32,
}

struct HopperPlan {
    problem: Problem,
    tile: &'static HopperTile,
    a: Staged<3>,
    b: Staged<3>,
    output_strides: Option<[usize; 3]>,
    workspace: usize,
    launch: Launch,
}

impl Plan for HopperPlan {
    unsafe fn run(&self, handle: &Handle, product: &Product<'_>) -> Result<()> {
        let (stream, device) = (handle.stream(), handle.device());
        let Problem { element, extents, a, b, .. } = self.problem;
        let Some(((a_first, _), (b_first, _))) = product.a.spacing().zip(product.b.spacing())
        else {
            unreachable!("listed inputs were declined");
        };
        let mut lease = handle.workspace().lease(stream, self.workspace)?;
        let scratch = lease.bytes().map(|bytes| bytes.access());
        // SAFETY: the caller vouches for the layouts, and the lease has room for both copies.
        let ((a_source, a_access), (b_source, b_access)) = unsafe {
            (self.a.run(stream, a_first, scratch)?, self.b.run(stream, b_first, scratch)?)
        };

        let piece = |input: Operand, lines| {
            [LINE_ELEMENTS, if input.is_along_lines { lines } else { LINE_ELEMENTS }, 1]
        };
        let params = Params {
            a: TensorMap::tiled(device, &a_source, piece(a, self.tile.rows))?,
            b: TensorMap::tiled(device, &b_source, piece(b, self.tile.columns))?,
            output_map: HopperTile::output_map(
                device,
                element,
                product.c.origin_params().data,
                extents,
                self.output_strides,
            )?,
            grid: self.tile.grid(extents),
            output: product.output_params(),
            a_batch_step: (a.between_members != Some(0)).into(),
            b_batch_step: (b.between_members != Some(0)).into(),
            output_is_mapped: self.output_strides.is_some().into(),
        };
        let mut accesses = product.accesses();
        accesses.extend([a_access, b_access]);
        // SAFETY: the maps and the grid keep the kernel within these operands.
        unsafe { self.launch.run(stream, &params, &accesses) }
    }
}
