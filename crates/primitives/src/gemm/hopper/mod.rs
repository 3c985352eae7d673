//! The solvers for Hopper's tensor cores.

mod double;
mod mapped;

use wavelane_hal::{Architecture, ElementType, Properties};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Kernel, Source, embed};

use super::{Offers, Orders, Problem, Types, offer_schedules, template, write_quickest_tile};
use crate::plan::{Outcome, Plan, any_of};
use crate::product::hopper::{self, LARGEST_EXTENT};
use crate::product::{Extents, MainLoop, Product, Repacking, SPLIT_PLANES, Schedule, Tile};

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
        MainLoop::Double { .. } => {
            template(&DOUBLE_SOURCE, "wl::hopper::GemmDouble").with_params::<double::Params>()
        }
        _ => template(&WARPGROUP_SOURCE, "wl::hopper::GemmHopper").with_params::<mapped::Params>(),
    };
    let kernel = orders.configure(tile.configure(kernel, types.result));
    match blocks {
        Blocks::Paired => kernel.with_flag("paired", true).with_option("-DWL_PAIRED"),
        Blocks::Single => kernel,
    }
}

fn in_every_order(types: Types, tile: Tile, blocks: Blocks) -> impl Iterator<Item = Kernel> {
    Orders::of(tile).iter().map(move |&orders| kernel(types, tile, orders, blocks))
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
        (MainLoop::Double { .. }, [16, 64]) => true,
        (MainLoop::Double { .. }, [32, 32]) => tile.element.real() == ElementType::F32,
        (MainLoop::Double { .. }, [32, 64]) => tile.element != ElementType::F64,
        (MainLoop::Double { .. }, [64, 128]) => tile.element.is_complex(),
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
            Self::Double => ElementType::FIELDS,
        }
    }

    fn tiles(self, element: ElementType) -> Vec<Tile> {
        match self {
            Self::Double => hopper::double_tiles(element).collect(),
            _ => hopper::warpgroup_tiles(element).collect(),
        }
    }
}

fn require_suitable(problem: &Problem, device: &Properties) -> Outcome {
    let Extents { batch, rows, columns, depth } = problem.extents();
    hopper::require_hopper(device)?;
    Declined::unless(depth > 0, "has nothing to multiply")?;
    let largest = batch.saturating_mul(SPLIT_PLANES).max(rows).max(columns).max(depth);
    Declined::unless(largest <= LARGEST_EXTENT, "has 32-bit coordinates")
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
        require_suitable(problem, device)?;
        let (Extents { rows, columns, .. }, element) = (problem.extents(), problem.types().element);
        Declined::unless(self.elements().contains(&element), "takes other types")?;

        let mut offers = Vec::new();
        for tile in self.tiles(element) {
            let mark = |blocks| {
                move |offer: Outcome<Offer<Problem>>| {
                    let offer = offer?.architecture_specific();
                    let is_wanted = blocks == Blocks::Paired
                        && tile.rows == tile.columns
                        && mapped::is_bound_by_straddling(problem, tile);
                    let is_optional = is_left_to_tuning(tile, blocks) && !is_wanted;
                    Ok(if is_optional { offer.tuning_only() } else { offer })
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
                    kernels.extend(in_every_order(types, tile, blocks));
                }
            }
        }
        kernels
    }
}

/// The tiles that plain calls take alone, of all the solvers for this type.
fn usual_tiles(element: ElementType) -> impl Iterator<Item = Tile> {
    let solvers = [Hopper::Narrow, Hopper::Split, Hopper::Double]
        .into_iter()
        .filter(move |it| it.elements().contains(&element));
    let tiles = solvers.flat_map(move |it| it.tiles(element));
    tiles.filter(|&tile| !is_left_to_tuning(tile, Blocks::Single))
}

pub(super) fn usual_kernels(types: Types, target: &Architecture) -> Vec<Kernel> {
    let of_tile = |tile| in_every_order(types, tile, Blocks::Single);
    usual_tiles(types.element).filter(|_| target.is_hopper()).flat_map(of_tile).collect()
}

pub(super) fn write_quickest(plan: &mut Plan<'_>, problem: &Problem) -> Outcome {
    require_suitable(problem, plan.device)?;
    let tiles = usual_tiles(problem.types().element);
    write_quickest_tile(plan, problem, tiles, |plan, product, schedule| {
        write(plan, problem, product, schedule, Blocks::Single)
    })
}

fn write(
    plan: &mut Plan<'_>,
    problem: &Problem,
    product: Product,
    schedule: Schedule,
    blocks: Blocks,
) -> Outcome {
    match product.tile.main_loop {
        MainLoop::Double { .. } => double::write(plan, *problem, product, schedule),
        _ => mapped::write(plan, problem, product, schedule, blocks, |params, _| params),
    }
}
