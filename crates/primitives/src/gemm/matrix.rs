//! The solvers on MFMA, WMMA and `mma.sync`.

use std::collections::HashSet;

use wavelane_hal::{Architecture, ElementType, Properties};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Kernel, Source, embed};

use super::problem::{
    Lines, distinct, fine_and_coarse, has_packs, is_dense_along_fine, order_for, shared_like,
};
use super::tiled::{Params, launch};
use super::{
    ELEMENTS, Offers, Orders, Problem, Types, offer_schedules, template, write_quickest_tile,
};
use crate::PACK_BYTES;
use crate::plan::{Outcome, Parts, Plan, any_of};
use crate::product::hopper::LINE_BYTES;
use crate::product::{Copies, MatrixUnit, Product, Repacking, Schedule, Tile};

static SOURCE: Source = embed!("gemm/", "gemm_matrix.hip");
/// A tile's offsets are below 2³¹, and it has at most 256 lines.
const LONGEST_PITCH: usize = (1 << 23) - 256;
const DEEPEST_WAVE: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Matrix {
    Blocks,
    /// For short sums, which are bound by memory. Each wave is a block of its own.
    Wave,
}

fn kernel(types: Types, tile: Tile, orders: Orders) -> Kernel {
    let kernel = template(&SOURCE, "wl::GemmMatrix").with_params::<Params>();
    orders.configure(tile.configure(kernel, types.result))
}

fn write(
    plan: &mut Plan<'_>,
    mut problem: Problem,
    product: Product,
    schedule: Schedule,
) -> Outcome {
    let is_widened = problem.types().element != product.tile.element;
    let mut copies = Copies::new(if is_widened { Repacking::Widened } else { Repacking::Same });
    for input in &mut problem.inputs {
        *input = loadable(plan, &mut copies, *input, product.tile)?;
    }
    copies.write(plan);
    let (tile, orders) = (product.tile, problem.orders_for(product.tile));
    launch(plan, problem, &product, schedule, move || kernel(problem.types(), tile, orders));
    Ok(())
}

impl Matrix {
    fn tiles(self, element: ElementType, target: &Architecture) -> Vec<Tile> {
        match self {
            // Matrix cores that lack a kind of fp8 get a copy in bf16.
            Self::Blocks if element.is_fp8() && MatrixUnit::of(target, element).is_none() => {
                let tiles = Tile::on_matrix_cores(ElementType::Bf16, target).into_iter();
                tiles.map(Tile::scaled).collect()
            }
            Self::Blocks => Tile::on_matrix_cores(element, target),
            Self::Wave => {
                let unit = MatrixUnit::of(target, element).filter(|_| element.size() > 1);
                Vec::from_iter(unit.map(|unit| unit.wave_tile(element)))
            }
        }
    }

    pub fn kernels_for(self, types: Types, target: &Architecture) -> Vec<Kernel> {
        let of_tile = |tile| Orders::of(tile).iter().map(move |&it| kernel(types, tile, it));
        self.tiles(types.element, target).into_iter().flat_map(of_tile).collect()
    }

    fn tiles_for(self, problem: &Problem, device: &Properties) -> Outcome<Vec<Tile>> {
        let (tiles, depth) =
            (self.tiles(problem.types().element, &device.architecture), problem.extents().depth);
        Declined::unless(!tiles.is_empty(), "needs matrix instructions for this type")?;
        Declined::unless(depth > 0, "has nothing to multiply")?;
        Declined::unless(depth < 1 << 30, "has 32-bit indices")?;
        Ok(tiles)
    }
}

impl Solver<Problem> for Matrix {
    fn name(&self) -> &'static str {
        match self {
            Self::Blocks => "matrix-cores",
            Self::Wave => "wave",
        }
    }

    fn offers(&self, &problem: &Problem, device: &Properties) -> Offers {
        let (tiles, depth) = (self.tiles_for(&problem, device)?, problem.extents().depth);
        let offers = if *self == Self::Wave {
            Declined::unless(depth <= DEEPEST_WAVE, "needs short sums")?;
            Declined::unless(
                problem.inputs.iter().all(has_packs),
                "needs inputs in aligned packs",
            )?;
            let product = problem.product(tiles[0]);
            let schedule = product.best_schedule(device, true)?;
            vec![Plan::offer("", device, |plan| write(plan, problem, product, schedule))?]
        } else {
            any_of(tiles.into_iter().flat_map(|tile| {
                let product = problem.product(tile);
                offer_schedules(&product, device, |plan, schedule| {
                    write(plan, problem, product.clone(), schedule)
                })
            }))?
        };
        Ok(offers.into_iter().map(Offer::architecture_specific).collect())
    }

    fn kernels(&self, target: &Architecture) -> Vec<Kernel> {
        let of_types = |types| self.kernels_for(types, target);
        let fp8 = || ElementType::FP8.iter().copied().filter(|_| *self == Self::Blocks);
        let repacks =
            fp8().flat_map(|it| [Repacking::Same.kernel(it), Repacking::Widened.kernel(it)]);
        let all = Types::all(ELEMENTS.into_iter().chain(fp8())).flat_map(of_types).chain(repacks);
        // The kinds of fp8 that are widened share their kernels.
        let mut names = HashSet::new();
        all.filter(|kernel| names.insert(kernel.name().to_owned())).collect()
    }
}

pub(super) fn write_quickest(plan: &mut Plan<'_>, problem: &Problem) -> Outcome {
    let tiles = Matrix::Blocks.tiles_for(problem, plan.device)?;
    write_quickest_tile(plan, problem, tiles, |plan, product, schedule| {
        write(plan, *problem, product, schedule)
    })
}

/// Whether the loader's offsets reach all of a tile.
fn is_addressable(lines: &Lines) -> bool {
    let [_, coarse] = fine_and_coarse(lines);
    let pitches = 0..(LONGEST_PITCH / lines.element.size()) as isize;
    is_dense_along_fine(lines)
        && (lines.shape[coarse] == 1 || pitches.contains(&lines.strides[coarse]))
}

/// The input where it lies, if the loader can take its packs there, and else a copy.
fn loadable(
    plan: &mut Plan<'_>,
    copies: &mut Copies<3>,
    mut lines: Lines,
    tile: Tile,
) -> Outcome<Lines> {
    let (order, is_widened) = (order_for(&lines, tile), lines.element != tile.element);
    if is_widened
        || order != fine_and_coarse(&lines)
        || !has_packs(&lines)
        || !is_addressable(&lines)
    {
        lines = shared_like(lines, repacked(plan, copies, lines, order)?.first);
    }
    Declined::unless(is_addressable(&lines), "takes lines of up to 8 MB")?;
    Ok(lines)
}

/// A copy of the distinct members. Long lines start with a line of the cache.
pub(super) fn repacked(
    plan: &mut Plan<'_>,
    copies: &mut Copies<3>,
    lines: Lines,
    [fine, coarse]: [usize; 2],
) -> Outcome<Parts<3>> {
    let is_long = lines.shape[fine] * lines.element.size() > 2 * LINE_BYTES as usize;
    let pitch = if is_long { LINE_BYTES as usize / PACK_BYTES } else { 1 };
    copies.add(plan, distinct(lines), [fine, coarse, 0], pitch)
}
