//! The second launch of a product whose blocks share the depth of its tiles.

use wavelane_hal::{Access, ElementType, Geometry, Properties, Stream};
use wavelane_kcache::{Kernel, Launch, Loader, Result, Source, apply, embed, mirrored};
use wavelane_primitives::tiling::{Divisor, TileGrid};

use super::problem::OutputParams;
use crate::engine::template;

static SOURCE: Source = embed!("gemm_merge.hip");
const THREADS: u32 = 128;
/// Sums that a thread loads at once.
const PACK: usize = 4;
/// Loads that a thread has in flight.
const UNROLLED: usize = 4;

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    grid: TileGrid,
    output: OutputParams,
    #[hip("")]
    shape: Merging,
}

/// How threads are dealt out over the shared tiles.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Merging {
    packs_in_slot: Divisor,
    packs_in_row: Divisor,
    lanes: Divisor,
    tile_rows: u32,
    packs: u32,
}

impl Merging {
    pub fn kernel(element: ElementType) -> Kernel {
        template(&SOURCE, "wl::GemmMerge", element).with_params::<Params>()
    }

    /// `None` if no tile is shared. The tile's columns are a multiple of four.
    pub fn of(grid: &TileGrid, [rows, columns]: [u32; 2], device: &Properties) -> Option<Self> {
        let stream_k = grid.stream_k;
        let packs_in_slot = stream_k.slot_elements as usize / PACK;
        let packs = Some(stream_k.shared_tiles() * packs_in_slot).filter(|&packs| packs > 0)?;
        // Few outputs with many shares each would leave the GPU waiting on one load after another.
        let shares = stream_k.runs().div_ceil(stream_k.shared_tiles());
        let room = (device.compute_units * 1024) as usize / packs;
        let lanes = shares.div_ceil(UNROLLED).min(room).clamp(1, 32).next_power_of_two();
        Some(Self {
            packs_in_slot: Divisor::new(packs_in_slot),
            packs_in_row: Divisor::new(columns as usize / PACK),
            lanes: Divisor::new(lanes),
            tile_rows: rows,
            packs: packs as u32,
        })
    }

    pub fn prepare(self, loader: Loader<'_>, element: ElementType) -> Result<Merge> {
        let blocks = (self.packs as usize * self.lanes.get()).div_ceil(THREADS as usize);
        let geometry = Geometry::strided(blocks, THREADS).starting_early();
        Ok(Merge { shape: self, launch: loader.prepare(&Self::kernel(element), geometry)? })
    }
}

pub(super) struct Merge {
    shape: Merging,
    launch: Launch,
}

impl Merge {
    /// # Safety
    /// The grid is the one that this was made for, with its slots. Those and the output are declared.
    pub unsafe fn run(
        &self,
        stream: &Stream,
        grid: TileGrid,
        output: OutputParams,
        accesses: &[Access<'_>],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.launch.run(stream, &Params { grid, output, shape: self.shape }, accesses) }
    }
}
