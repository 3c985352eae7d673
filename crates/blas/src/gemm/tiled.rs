//! The GPU solvers that accept any strides: the portable one, and the one on matrix instructions.

use wavelane_hal::{Access, Architecture, ElementType, Properties, Stream};
use wavelane_kcache::select::cost::{LAUNCH_SECONDS, bytes_to_seconds, overlapped};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Kernel, Launch, Result, Source, apply, embed, mirrored};
use wavelane_primitives::tiling::{Extents, PortableTile, TileGrid};

use super::ELEMENTS;
use super::merge::{Merge, Merging};
use super::problem::{Orders, OutputParams, Plan, Problem, Product};
use crate::array::{Array, Flag, OriginParams};

static SOURCE: Source = embed!("gemm_tiled.hip");
/// A shorter share of the depth would not repay setting its sums aside.
const FEWEST_STEPS: usize = 16;

fn kernel(element: ElementType, tile: &PortableTile, orders: Orders) -> Kernel {
    let name = if tile.is_on_matrix_cores() { "wl::GemmMatrix" } else { "wl::GemmTiled" };
    orders
        .configure(tile.configure(Kernel::template(&SOURCE, name).with_params::<Params>(), element))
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
        let (mut offers, memory) = (Vec::new(), 1.15 * bytes_to_seconds(device, problem.bytes()));
        for tile in tiles {
            let seconds =
                |extents| overlapped([tile.seconds(extents, device), LAUNCH_SECONDS + memory]);
            let kernel = move || kernel(element, tile, problem.orders());
            offers.push(Offer::<Problem>::new(tile, seconds(busy), move |loader| {
                let launch = loader.prepare(&kernel(), tile.geometry(extents))?;
                Ok(Box::new(TiledPlan { grid: tile.grid(extents), launch }))
            }));
            let Some(split) = Split::of(&problem, tile, device) else { continue };
            let seconds = seconds(split.shares)
                + LAUNCH_SECONDS
                + bytes_to_seconds(device, 2 * split.workspace);
            let offer =
                Offer::<Problem>::new(format_args!("{tile}-split-k"), seconds, move |loader| {
                    let Extents { batch, depth, .. } = split.shares;
                    let grid = tile
                        .grid(split.shares)
                        .shortened(batch - 1, extents.depth - (batch - 1) * depth);
                    let shares = TiledPlan {
                        grid,
                        launch: loader.prepare(&kernel(), tile.geometry(split.shares))?,
                    };
                    Ok(Box::new(SplitPlan {
                        split,
                        shares,
                        merge: split.merging.prepare(loader, element)?,
                    }))
                });
            offers.push(offer.workspace(split.workspace));
        }
        // In 16 bits, these beat matrix instructions too narrowly to be worth a compile.
        let is_rare = element.size() == 2
            && !Self::MatrixCores.tiles(element, &device.architecture).is_empty();
        Ok(match self {
            Self::Portable if is_rare => offers.into_iter().map(Offer::tuning_only).collect(),
            Self::Portable => offers,
            Self::MatrixCores => offers.into_iter().map(Offer::architecture_specific).collect(),
        })
    }

    fn kernels(&self, target: &Architecture) -> Vec<Kernel> {
        let mut kernels = Vec::new();
        for element in ELEMENTS {
            kernels.extend(matches!(self, Self::Portable).then(|| Merging::kernel(element)));
            for tile in self.tiles(element, target) {
                kernels.extend(Orders::all().map(|orders| kernel(element, tile, orders)));
            }
        }
        kernels
    }
}

/// Mirrors `MatrixInput` in gemm_tiled.hip.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Input {
    origin: OriginParams,
    #[hip("line_stride depth_stride")]
    strides: [isize; 2],
    is_conjugated: Flag,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    grid: TileGrid,
    output: OutputParams,
    #[hip("a b")]
    inputs: [Input; 2],
}

struct TiledPlan {
    grid: TileGrid,
    launch: Launch,
}

fn inputs(product: &Product<'_>) -> [Input; 2] {
    [product.a, product.b.transposed()].map(|lines: Array<'_>| Input {
        origin: lines.origin_params(),
        strides: lines.form.strides,
        is_conjugated: lines.form.is_conjugated,
    })
}

impl Plan for TiledPlan {
    unsafe fn run(
        &self,
        stream: &Stream,
        product: &Product<'_>,
        _: Option<Access<'_>>,
    ) -> Result<()> {
        let params =
            Params { grid: self.grid, output: product.output_params(), inputs: inputs(product) };
        // SAFETY: the kernel keeps within the problem's extents, which the caller vouches for.
        unsafe { self.launch.run(stream, &params, &product.accesses()) }
    }
}

/// Split-K: a product with too few tiles, as a batch whose members share its depth.
#[derive(Clone, Copy)]
struct Split {
    shares: Extents,
    /// To the merging kernel the whole output is one tile, of this shape.
    slot: [usize; 2],
    grid: TileGrid,
    merging: Merging,
    workspace: usize,
}

impl Split {
    fn of(problem: &Problem, tile: &PortableTile, device: &Properties) -> Option<Self> {
        let (extents, step) = (problem.extents, tile.depth as usize);
        let room = (device.compute_units * tile.resident_blocks(device)) as usize;
        let most =
            (room / tile.grid(extents).tiles().max(1)).min(extents.depth / (FEWEST_STEPS * step));
        let is_spaced = problem.a.between_members.and(problem.b.between_members).is_some();
        if most < 2 || extents.batch > 1 || !is_spaced {
            return None;
        }
        let depth = extents.depth.div_ceil(most).next_multiple_of(step);
        let shares = Extents { batch: extents.depth.div_ceil(depth), depth, ..extents };
        let slot @ [rows, columns] = [extents.rows, extents.columns.next_multiple_of(4)];
        let mut grid = TileGrid::new(extents, rows as u32, columns as u32);
        grid.stream_k = grid.stream_k.of_last(1, shares.batch, shares.batch, rows * columns)?;
        let merging = Merging::of(&grid, slot.map(|side| side as u32), device)?;
        let workspace = grid.stream_k.sums() * problem.element.compute().size();
        Some(Self { shares, slot, grid, merging, workspace })
    }
}

struct SplitPlan {
    split: Split,
    shares: TiledPlan,
    merge: Merge,
}

impl Plan for SplitPlan {
    fn chain(&self, _: usize) -> usize {
        self.split.shares.depth
    }

    fn workspace(&self) -> usize {
        self.split.workspace
    }

    unsafe fn run(
        &self,
        stream: &Stream,
        product: &Product<'_>,
        scratch: Option<Access<'_>>,
    ) -> Result<()> {
        let Split { shares, slot, mut grid, .. } = self.split;
        let Some(slots) = scratch else { return Ok(()) };
        let mut accesses = product.accesses();
        accesses.push(slots);
        grid.stream_k.slots = slots.address();
        let in_shares = |input: Input| {
            let step = input.strides[1] * shares.depth as isize;
            Input { origin: OriginParams::spaced(input.origin.data, step), ..input }
        };
        let params = Params {
            grid: self.shares.grid,
            output: OutputParams::slots(product.a.element, grid.stream_k.slots, slot),
            inputs: inputs(product).map(in_shares),
        };
        // SAFETY: the shares make up the problem's depth, and the scratch has a slot for each.
        unsafe {
            self.shares.launch.run(stream, &params, &accesses)?;
            self.merge.run(stream, grid, product.output_params(), &accesses)
        }
    }
}
