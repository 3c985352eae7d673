//! The solvers for Hopper's tensor cores, whose operands come through its TMA.

use wavelane_hal::{Architecture, ElementType, Properties, TensorMap};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};

use super::matrix::repacked;
use super::problem::{Lines, distinct, order_for};
use super::{Offers, Orders, Problem, Types, offer_schedules, template, write_quickest_tile};
use crate::Flag;
use crate::epilogue::ScalesParams;
use crate::plan::{Outcome, Plan, Running, any_of};
use crate::product::hopper::{self, LARGEST_EXTENT, LINE_ELEMENTS, Map};
use crate::product::{
    Extents, MainLoop, OutputParams, Product, Repacking, SPLIT_PLANES, Schedule, Tile, TileGrid,
};

static WARPGROUP_SOURCE: Source = embed!("gemm/", "gemm_hopper.hip");
static DOUBLE_SOURCE: Source = embed!("gemm/", "gemm_double.hip");

const NARROW: [ElementType; 5] = {
    use ElementType::*;
    [F16, Bf16, I8, F8E4M3, F8E5M2]
};

/// Whether each two blocks form a cluster, and share their loads of B by multicast.
#[derive(Clone, Copy, PartialEq)]
enum Blocks {
    Single,
    Paired,
}

fn kernel(types: Types, tile: Tile, orders: Orders, blocks: Blocks) -> Kernel {
    let kernel = match tile.main_loop {
        MainLoop::Double { .. } => template(&DOUBLE_SOURCE, "wl::hopper::GemmDouble"),
        _ => template(&WARPGROUP_SOURCE, "wl::hopper::GemmHopper"),
    };
    let kernel = orders.configure(tile.configure(kernel.with_params::<Params>(), types.result));
    match blocks {
        Blocks::Paired => kernel.with_flag("paired", true).with_option("-DWL_PAIRED"),
        Blocks::Single => kernel,
    }
}

fn can_pair(tile: Tile) -> bool {
    tile.main_loop == MainLoop::Warpgroup
        && matches!([tile.rows, tile.columns], [128, 256] | [128, 128] | [64, 128])
}

/// Whether a neighbour is within a few percent of this kernel, which is then not worth a new
/// shape's wait for the compiler.
fn is_left_to_tuning(tile: Tile, blocks: Blocks) -> bool {
    match (tile.main_loop, [tile.rows, tile.columns]) {
        (MainLoop::Warpgroup, [128, 128]) if tile.element.is_fp8() => false,
        (MainLoop::Warpgroup, [_, 128]) => blocks == Blocks::Paired,
        (MainLoop::Warpgroup, shape) => matches!(shape, [64, 256] | [128, 64]),
        (MainLoop::Split, shape) => shape == [64, 64],
        (MainLoop::Double { .. }, shape) => matches!(shape, [16 | 32, 64] | [32, 32]),
        _ => false,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hopper {
    Narrow,
    Split,
    Double,
}

impl Hopper {
    fn elements(self) -> &'static [ElementType] {
        match self {
            Self::Narrow => &NARROW,
            Self::Split => &[ElementType::F32],
            Self::Double => &[ElementType::F32, ElementType::F64],
        }
    }

    fn tiles(self, element: ElementType) -> Vec<Tile> {
        match self {
            Self::Double => hopper::double_tiles(element).collect(),
            _ => hopper::warpgroup_tiles(element).collect(),
        }
    }

    fn require_suitable(self, problem: &Problem, device: &Properties) -> Outcome {
        let Extents { batch, rows, columns, depth } = problem.extents();
        hopper::require_hopper(device)?;
        Declined::unless(depth > 0, "has nothing to multiply")?;
        let largest = batch.saturating_mul(SPLIT_PLANES).max(rows).max(columns).max(depth);
        Declined::unless(largest <= LARGEST_EXTENT, "has 32-bit coordinates")?;
        Declined::unless(self.elements().contains(&problem.types().element), "takes other types")
    }
}

impl Solver<Problem> for Hopper {
    fn name(&self) -> &'static str {
        match self {
            Self::Narrow => "hopper",
            Self::Split => "hopper-split",
            Self::Double => "hopper-double",
        }
    }

    fn offers(&self, problem: &Problem, device: &Properties) -> Offers {
        self.require_suitable(problem, device)?;
        let (Extents { rows, columns, .. }, element) = (problem.extents(), problem.types().element);

        let mut offers = Vec::new();
        for tile in self.tiles(element) {
            let mark = |blocks| {
                move |offer: Outcome<Offer<Problem>>| {
                    let offer = offer?.architecture_specific();
                    Ok(if is_left_to_tuning(tile, blocks) { offer.tuning_only() } else { offer })
                }
            };
            let product = problem.product(tile);
            let single = offer_schedules(&product, device, |plan, schedule| {
                write(plan, problem, product.clone(), schedule, Blocks::Single)
            });
            offers.extend(single.into_iter().map(mark(Blocks::Single)));

            let product = product.in_pairs();
            if can_pair(tile)
                && problem.part.is_none()
                && columns >= tile.columns as usize
                && rows > tile.rows as usize
                && let Ok(whole) = product.best_schedule(device, true)
                && whole.blocks.is_multiple_of(2)
            {
                let write =
                    |plan: &mut Plan<'_>| write(plan, problem, product, whole, Blocks::Paired);
                offers.push(mark(Blocks::Paired)(Plan::offer(
                    format_args!("{tile}-paired"),
                    device,
                    write,
                )));
            }
        }
        any_of(offers)
    }

    fn kernels(&self, target: &Architecture) -> Vec<Kernel> {
        let mut kernels = Vec::new();
        for types in Types::all(self.elements().iter().copied()).filter(|_| target.is_hopper()) {
            kernels.extend((*self == Self::Split).then(|| Repacking::Split.kernel(types.element)));
            for tile in self.tiles(types.element) {
                for blocks in
                    [Blocks::Single].into_iter().chain(can_pair(tile).then_some(Blocks::Paired))
                {
                    kernels
                        .extend(Orders::of(tile).iter().map(|&it| kernel(types, tile, it, blocks)));
                }
            }
        }
        kernels
    }
}

pub(super) fn write_quickest(plan: &mut Plan<'_>, problem: &Problem) -> Outcome {
    let element = problem.types().element;
    let solvers = [Hopper::Narrow, Hopper::Split, Hopper::Double];
    let tiles = solvers.map(|solver| {
        solver.require_suitable(problem, plan.device).map(|()| solver.tiles(element))
    });
    let tiles = any_of(tiles)?.into_iter().flatten();
    let usual = tiles.filter(|&tile| !is_left_to_tuning(tile, Blocks::Single));
    write_quickest_tile(plan, problem, usual, |plan, product, schedule| {
        write(plan, problem, product, schedule, Blocks::Single)
    })
}

/// One operand, as TMA loads it.
#[derive(Clone, Copy)]
struct Input {
    map: Map<3>,
    members: usize,
    /// The lines of shared memory that a step fills. TMA is slow to make up zeros, so it loads no
    /// more of a tile than the operand can have.
    loaded_lines: u32,
    is_along_depth: bool,
}

/// Mirrors `MappedInput` in gemm_mapped.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct InputParams {
    batch_step: u32,
    plane_step: u32,
    slabs: u32,
}

impl Input {
    /// In place if TMA can address it, and else through the workspace.
    fn new(plan: &mut Plan<'_>, lines: Lines, tile: Tile, tile_lines: u32) -> Outcome<Self> {
        let ([fine, coarse], own) = (order_for(&lines, tile), distinct(lines));
        let axes: [&[usize]; 3] = [&[fine], &[coarse], &[0]];
        let map = match Map::new(own, axes) {
            _ if tile.main_loop == MainLoop::Split => {
                Map::of_planes(repacked(plan, lines, [fine, coarse], Repacking::Split)?, axes)
            }
            None => Map::of_planes(repacked(plan, lines, [fine, coarse], Repacking::Same)?, axes),
            in_place => in_place,
        };
        // What is left in shared memory could be NaN, which would send split precision the slow way.
        let wanted = if tile.main_loop == MainLoop::Split { usize::MAX } else { lines.shape[1] };
        let (is_along_depth, count) = (fine == 2, wanted.min(tile_lines as usize) as u32);
        Ok(Self {
            map: map.ok_or(Declined::new("cannot address an operand this large"))?,
            members: own.shape[0],
            loaded_lines: if is_along_depth { count } else { count.next_multiple_of(tile.depth) },
            is_along_depth,
        })
    }
}

/// Mirrors `MappedGemm` in gemm_mapped.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    a_map: TensorMap,
    b_map: TensorMap,
    output_map: TensorMap,
    grid: TileGrid,
    output: OutputParams,
    #[hip("scales.rows scales.columns")]
    scales: [ScalesParams; 2],
    #[hip("a b")]
    inputs: [InputParams; 2],
    output_is_mapped: Flag,
}

fn write(
    plan: &mut Plan<'_>,
    problem: &Problem,
    mut product: Product,
    schedule: Schedule,
    blocks: Blocks,
) -> Outcome {
    let (tile, costs) = (product.tile, &plan.costs.product);
    let a = Input::new(plan, problem.inputs[0], tile, tile.rows)?;
    let b = Input::new(plan, problem.inputs[1], tile, tile.columns)?;
    let [of_a, of_b] = [a, b].map(|input| {
        f64::from(input.loaded_lines)
            * if input.map.has_whole_cache_lines() { 1.0 } else { costs.straddling }
    });
    product.loading.lines = of_a + if blocks == Blocks::Paired { of_b / 2.0 } else { of_b };
    if blocks == Blocks::Paired {
        plan.delay(costs.pairing_seconds);
    }
    let (types, orders, output) = (problem.types(), problem.orders_for(tile), product.output);
    let ending = problem.ending;
    product.launch(plan, schedule, move || {
        let piece = |input: Input, is_shared: bool| match input.is_along_depth {
            true => [tile.depth, if is_shared { LINE_ELEMENTS } else { input.loaded_lines }, 1],
            false => [tile.depth, tile.depth, 1],
        };
        let (output_map, pieces) =
            (output.map(), [piece(a, false), piece(b, blocks == Blocks::Paired)]);
        let absent_lines =
            tile.rows.max(tile.depth) - a.loaded_lines + (tile.columns - b.loaded_lines);
        let inputs = [a, b].map(|Input { members, loaded_lines, .. }| InputParams {
            batch_step: (members > 1).into(),
            plane_step: members as u32,
            slabs: loaded_lines / tile.depth,
        });
        let params = move |running: &Running<'_>, mut grid: TileGrid, output| {
            grid.absent_lines = absent_lines;
            Ok(Params {
                a_map: a.map.tiled(running, pieces[0])?,
                b_map: b.map.tiled(running, pieces[1])?,
                output_map: hopper::output_map(output_map, running)?,
                grid,
                output,
                scales: running.epilogue(ending).scales_params(),
                inputs,
                output_is_mapped: output_map.is_some().into(),
            })
        };
        (kernel(types, tile, orders, blocks), params)
    });
    Ok(())
}
