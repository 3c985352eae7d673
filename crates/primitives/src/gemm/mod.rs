//! The solvers of dense products.

mod complex;
#[cfg(feature = "gemm")]
mod cpu;
mod deep;
mod flexible;
mod hopper;
mod matrix;
mod problem;
mod shallow;
mod skinny;
mod tiled;
mod tiny;
mod vector;

pub use problem::{Problem, is_along_lines};

use wavelane_hal::{Architecture, ElementType, Properties};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Kernel, Source};

use crate::plan::{Outcome, Plan};
use crate::product::{MainLoop, Product, Schedule, Sharing, Tile, usual_result};
use crate::{HEADERS, PACK_BYTES};

/// Of two equal estimates the earlier wins.
pub static SOLVERS: &[&dyn Solver<Problem>] = &[
    &hopper::Hopper::Narrow,
    &hopper::Hopper::Split,
    &hopper::Hopper::Double,
    &matrix::Matrix::Blocks,
    &flexible::Flexible,
    &tiled::Tiled,
    &complex::Complex,
    &deep::Deep,
    &tiny::Tiny,
    &shallow::Shallow,
    &vector::Vector,
    &matrix::Matrix::Wave,
    &skinny::Skinny,
    #[cfg(feature = "gemm")]
    &cpu::Cpu,
];

/// The kinds of tile that another library's solver may hand a product to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tiles {
    /// Shaped for each product, whose operands may have any alignment.
    Flexible,
    /// On Hopper's tensor cores.
    Hopper,
    /// On the loop for every other matrix core.
    MatrixCores,
}

impl Tiles {
    /// Adds the product, with the tile that suits it best.
    pub fn write(self, plan: &mut Plan<'_>, problem: &Problem) -> Outcome {
        match self {
            Self::Flexible => flexible::write_quickest(plan, problem),
            Self::Hopper => hopper::write_quickest(plan, problem),
            Self::MatrixCores => matrix::write_quickest(plan, problem),
        }
    }

    /// The main loops that this may launch, for inputs of these types.
    pub fn kernels(self, elements: &[ElementType], target: &Architecture) -> Vec<Kernel> {
        let of_types = |types| match self {
            Self::Flexible => flexible::kernels(types, target),
            Self::Hopper => hopper::usual_kernels(types, target),
            Self::MatrixCores => matrix::Matrix::Blocks.kernels_for(types, target),
        };
        Types::all(elements.iter().copied()).flat_map(of_types).collect()
    }
}

/// The types that products take as inputs, besides fp8.
const ELEMENTS: [ElementType; 7] = {
    use ElementType::*;
    [F16, Bf16, F32, F64, C32, C64, I8]
};
const HALVES: [ElementType; 2] = [ElementType::F16, ElementType::Bf16];

type Offers = Outcome<Vec<Offer<Problem>>>;

/// The types of a product's inputs and of its output.
#[derive(Clone, Copy)]
struct Types {
    element: ElementType,
    result: ElementType,
}

impl Types {
    fn all(elements: impl IntoIterator<Item = ElementType>) -> impl Iterator<Item = Self> {
        elements.into_iter().flat_map(|element| {
            let results = match element {
                ElementType::F16 | ElementType::Bf16 => vec![element, ElementType::F32],
                _ if element.is_fp8() => {
                    vec![ElementType::F16, ElementType::Bf16, ElementType::F32]
                }
                _ => vec![usual_result(element)],
            };
            results.into_iter().map(move |result| Self { element, result })
        })
    }

    /// An instance of a template that has no tile.
    fn template(self, source: &Source, name: &str) -> Kernel {
        template(source, name).with_type("Element", self.element).with_type("Result", self.result)
    }
}

/// Whether each input is contiguous along the depth. Kernels are built for each combination.
#[derive(Clone, Copy, PartialEq)]
struct Orders([bool; 2]);

impl Orders {
    const ALL: [Self; 4] =
        [Self([false; 2]), Self([true, false]), Self([false, true]), Self([true; 2])];

    const ALONG_DEPTH: Self = Self([true; 2]);

    /// Those that a tile has kernels for.
    fn of(tile: Tile) -> &'static [Self] {
        let is_fixed =
            tile.is_scaled || (tile.main_loop == MainLoop::Warpgroup && tile.element.size() == 1);
        if is_fixed { &[Self::ALONG_DEPTH] } else { &Self::ALL }
    }

    fn configure(self, kernel: Kernel) -> Kernel {
        kernel.with_flag("a_along_depth", self.0[0]).with_flag("b_along_depth", self.0[1])
    }
}

fn template(source: &Source, name: &str) -> Kernel {
    Kernel::template(source, name).with_headers(HEADERS)
}

/// The elements of a pack, if it has several.
fn pack(element: ElementType) -> Option<usize> {
    Some(PACK_BYTES / element.size()).filter(|&pack| pack > 1)
}

fn require_gpu(device: &Properties) -> Outcome {
    Declined::unless(device.architecture.is_gpu(), "needs a GPU")
}

/// An offer for the best schedule of each kind, named after the tile and that kind.
fn offer_schedules(
    product: &Product,
    device: &Properties,
    write: impl Fn(&mut Plan<'_>, Schedule) -> Outcome,
) -> Vec<Outcome<Offer<Problem>>> {
    let schedules = product.schedules(device);
    let offer = |sharing: Sharing| {
        let alike = schedules.iter().filter(|schedule| schedule.sharing == sharing);
        let best = alike
            .min_by(|a, b| product.seconds(a, device).total_cmp(&product.seconds(b, device)))?;
        let name = format_args!("{}{}", product.tile, sharing.suffix());
        Some(Plan::offer(name, device, |plan| write(plan, *best)))
    };
    [Sharing::Whole, Sharing::SplitK, Sharing::StreamK].into_iter().filter_map(offer).collect()
}

/// Adds the quickest of some tiles, each with its best schedule.
fn write_quickest_tile(
    plan: &mut Plan<'_>,
    problem: &Problem,
    tiles: impl IntoIterator<Item = Tile>,
    write: impl Fn(&mut Plan<'_>, Product, Schedule) -> Outcome,
) -> Outcome {
    let part = |tile| {
        let product = problem.product(tile);
        let schedule = product.best_schedule(plan.device, false)?;
        plan.part(|plan| write(plan, product, schedule))
    };
    let parts = tiles.into_iter().map(part).collect();
    plan.append_quickest(parts)
}
