//! A launch whose operands come through Hopper's TMA.

use wavelane_hal::TensorMap;
use wavelane_kcache::select::Declined;
use wavelane_kcache::{apply, mirrored};

use super::{Blocks, kernel};
use crate::Flag;
use crate::epilogue::ScalesParams;
use crate::gemm::Problem;
use crate::gemm::matrix::repacked;
use crate::gemm::problem::{Lines, distinct, order_for};
use crate::plan::{Outcome, Plan, Running};
use crate::product::hopper::{self, LINE_ELEMENTS, Map};
use crate::product::{
    Copies, Extents, MainLoop, OutputParams, Product, Repacking, Schedule, Tile, TileGrid,
};

/// Its map where it lies, if TMA can address it there.
pub(super) fn map_in_place(lines: Lines, tile: Tile) -> Option<Map<3>> {
    let [fine, coarse] = order_for(&lines, tile);
    Map::new(distinct(lines), [&[fine], &[coarse], &[0]])
}

/// Whether many blocks spend their time on the same lines, which straddle the cache's.
pub(super) fn is_bound_by_straddling(problem: &Problem, tile: Tile) -> bool {
    const SHORTEST_DEPTH: usize = 512;
    let Extents { rows, columns, depth, .. } = problem.extents();
    let mut maps = problem.inputs.iter().filter_map(|&lines| map_in_place(lines, tile));
    tile.main_loop == MainLoop::Warpgroup
        && depth >= SHORTEST_DEPTH
        && rows.min(columns) > tile.rows as usize
        && maps.any(|map| map.straddling_share() > 0.0)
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
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct InputParams {
    batch_step: u32,
    plane_step: u32,
    slabs: u32,
}

impl Input {
    /// In place if TMA can address it, and else through the workspace.
    fn new(
        plan: &mut Plan<'_>,
        copies: &mut Copies<3>,
        lines: Lines,
        tile: Tile,
        tile_lines: u32,
    ) -> Outcome<Self> {
        let ([fine, coarse], own) = (order_for(&lines, tile), distinct(lines));
        let axes: [&[usize]; 3] = [&[fine], &[coarse], &[0]];
        let map = match map_in_place(lines, tile).filter(|_| tile.main_loop != MainLoop::Split) {
            None => Map::of_planes(repacked(plan, copies, lines, [fine, coarse])?, axes),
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
pub(super) struct Params {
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

impl Params {
    /// For a kernel that loads its operands in another way.
    pub fn without_maps(grid: TileGrid, output: OutputParams, scales: [ScalesParams; 2]) -> Self {
        let ([a_map, b_map, output_map], inputs) = Default::default();
        Self {
            a_map,
            b_map,
            output_map,
            grid,
            output,
            scales,
            inputs,
            output_is_mapped: false.into(),
        }
    }
}

/// `complete` adds what else the kernel's parameters have.
pub(super) fn write<P: Copy>(
    plan: &mut Plan<'_>,
    problem: &Problem,
    mut product: Product,
    schedule: Schedule,
    blocks: Blocks,
    complete: impl Fn(Params, &Running<'_>) -> P + Send + Sync + 'static,
) -> Outcome {
    let (tile, costs) = (product.tile, &plan.costs.product);
    let is_split = tile.main_loop == MainLoop::Split;
    let mut copies = Copies::new(if is_split { Repacking::Split } else { Repacking::Same });
    let a = Input::new(plan, &mut copies, problem.inputs[0], tile, tile.rows)?;
    let b = Input::new(plan, &mut copies, problem.inputs[1], tile, tile.columns)?;
    copies.write(plan);
    let [of_a, of_b] =
        [a, b].map(|input| f64::from(input.loaded_lines) * input.map.line_cost(costs));
    product.loading.lines = of_a + if blocks == Blocks::Paired { of_b / 2.0 } else { of_b };
    product.shares_loads = is_bound_by_straddling(problem, tile);
    let is_padded = |(input, lines): &(Input, Lines)| {
        !input.is_along_depth && lines.shape[1] <= tile.depth as usize / 2
    };
    let padded = [a, b].into_iter().zip(problem.inputs).filter(is_padded).count() as f64;
    let split = [a, b].into_iter().filter(|input| input.map.splits_sectors());
    product.loading.gathered_lines = padded * f64::from(tile.depth) * costs.padded_column
        + f64::from(split.map(|input| input.loaded_lines).sum::<u32>()) * costs.split_line;
    if let Some(map) =
        product.output.map().filter(|_| product.extents.columns > LINE_ELEMENTS as usize)
    {
        let straddling = map.straddling_share() * problem.output.bytes() as f64;
        product.loading.traffic += (straddling * costs.straddling_output) as usize;
    }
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
            let params = Params {
                a_map: a.map.tiled(running, pieces[0])?,
                b_map: b.map.tiled(running, pieces[1])?,
                output_map: hopper::output_map(output_map, running)?,
                grid,
                output,
                scales: running.epilogue(ending).scales_params(),
                inputs,
                output_is_mapped: output_map.is_some().into(),
            };
            Ok(complete(params, running))
        };
        (kernel(types, tile, orders, blocks), params)
    });
    Ok(())
}
