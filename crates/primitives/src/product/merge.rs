//! The second launch of a product whose blocks share the depth of its tiles.

use wavelane_hal::{ElementType, Geometry, Properties};
use wavelane_kcache::select::Declined;
use wavelane_kcache::select::cost::bytes_to_seconds;
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};

use super::{Extents, Output, OutputParams, TileGrid, template};
use crate::cost::Costs;
use crate::counting::{Divisor, Walk};
use crate::plan::{Outcome, Plan, Running};
use crate::{Flag, PACK_BYTES, Place};

static SOURCE: Source = embed!("epilogue/", "merge.hip");
const THREADS: usize = 128;
/// Loads that a thread has in flight.
const UNROLLED: usize = 4;

pub(super) fn kernel(result: ElementType) -> Kernel {
    template(&SOURCE, "wl::Merge").with_params::<Params>().with_type("Result", result)
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    grid: TileGrid,
    output: OutputParams,
    #[hip("packs_in_slot finer lanes tile_rows tile_columns")]
    divisors: [Divisor; 5],
    packs: u32,
    has_runs: Flag,
    runs: Walk<5>,
}

/// The slots of a kernel that has tiles of its own: a whole member of sums for each share of the depth.
#[derive(Clone, Copy)]
pub struct Shares {
    extents: Extents,
    sum_bytes: usize,
    count: usize,
}

impl Shares {
    /// A single share needs no slots.
    pub fn new(extents: Extents, result: ElementType, count: usize) -> Self {
        Self { extents, sum_bytes: result.compute().size(), count }
    }

    /// The sums from one row of a slot to the next.
    pub fn pitch(&self) -> usize {
        self.extents.columns.next_multiple_of(PACK_BYTES / self.sum_bytes)
    }

    /// Of all the slots.
    pub fn bytes(&self) -> usize {
        let slots = if self.count > 1 { self.extents.batch * self.count } else { 0 };
        [self.extents.rows, self.pitch(), self.sum_bytes]
            .into_iter()
            .fold(slots, usize::saturating_mul)
    }

    /// The time of merging them.
    pub fn seconds(&self, device: &Properties) -> f64 {
        if self.count > 1 { seconds(device, self.bytes()) } else { 0.0 }
    }

    /// Adds the launch that merges them.
    pub fn merge(&self, plan: &mut Plan<'_>, output: Output, slots: Place) -> Outcome {
        Declined::unless(self.bytes() < Divisor::LIMIT, "has 32-bit indices")?;
        if self.count > 1 {
            let slot = [self.extents.rows, self.pitch()].map(|count| count as u32);
            let grid = TileGrid::of_shared_members(self.extents, self.count, slot[0] * slot[1]);
            write(plan, self.seconds(plan.device), output, slot, grid, slots);
        }
        Ok(())
    }
}

pub(super) fn seconds(device: &Properties, slot_bytes: usize) -> f64 {
    let costs = &Costs::of(device).product;
    let moving = bytes_to_seconds(device, slot_bytes.saturating_mul(2));
    costs.merge_seconds + costs.merge_streaming * moving
}

pub(super) fn write(
    plan: &mut Plan<'_>,
    seconds: f64,
    output: Output,
    [tile_rows, tile_columns]: [u32; 2],
    grid: TileGrid,
    slots: Place,
) {
    let (units, stream_k) = (plan.device.compute_units as usize, grid.stream_k);
    plan.launch(seconds, move || {
        let width = PACK_BYTES / output.element().compute().size();
        let (packs_in_slot, packs_in_row) =
            (stream_k.slot_elements as usize / width, tile_columns as usize / width);
        let runs = output.packs_in_runs(width);
        let packs = runs.map_or(stream_k.shared_tiles() * packs_in_slot, |runs| runs.count());
        // Few outputs with many shares each would leave the GPU waiting on one load after another.
        let shares = (stream_k.runs as usize).div_ceil(stream_k.shared_tiles());
        let lanes =
            shares.div_ceil(UNROLLED).min(units * 1024 / packs).clamp(1, 32).next_power_of_two();
        let finer = if output.runs_down() { packs_in_slot / packs_in_row } else { packs_in_row };
        let (prepared, has_runs) = (output.prepared(), runs.is_some().into());
        let runs = runs.unwrap_or_else(|| Walk::new([0; 5], &[]));
        let divisors = [packs_in_slot, finer, lanes, tile_rows as usize, tile_columns as usize]
            .map(Divisor::new);
        let params = move |running: &Running<'_>| {
            Ok(Params {
                grid: grid.with_slots(running.address_of(slots)),
                output: prepared.params(running),
                divisors,
                packs: packs as u32,
                has_runs,
                runs,
            })
        };
        let geometry = Geometry::strided((packs * lanes).div_ceil(THREADS), THREADS as u32);
        (kernel(output.element()), geometry.starting_early(), params)
    });
}
