//! The second launch of a product whose blocks share the depth of its tiles.

use wavelane_hal::{ElementType, Geometry};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};

use super::{OutputParams, Product, Schedule, TileGrid, template};
use crate::counting::{Counter, Divisor};
use crate::plan::{Plan, Running};
use crate::{PACK_BYTES, Place};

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
    run_strides: [isize; 4],
    runs: Counter,
    run_length: u32,
    #[hip("packs_in_slot finer lanes")]
    divisors: [Divisor; 3],
    #[hip("tile_rows tile_columns packs")]
    sizes: [u32; 3],
}

pub(super) fn write(
    plan: &mut Plan<'_>,
    product: &Product,
    schedule: &Schedule,
    grid: TileGrid,
    slots: Place,
) {
    let (&Product { tile, output, .. }, stream_k) = (product, schedule.stream_k);
    let units = plan.device.compute_units as usize;
    plan.launch(product.merge_seconds(schedule, plan.device), move || {
        let width = PACK_BYTES / output.element().compute().size();
        let (packs_in_slot, packs_in_row) =
            (stream_k.slot_elements as usize / width, tile.columns as usize / width);
        let packs = stream_k.shared_tiles() * packs_in_slot;
        // Few outputs with many shares each would leave the GPU waiting on one load after another.
        let shares = (stream_k.runs as usize).div_ceil(stream_k.shared_tiles());
        let lanes =
            shares.div_ceil(UNROLLED).min(units * 1024 / packs).clamp(1, 32).next_power_of_two();
        let finer = if output.runs_down() { packs_in_slot / packs_in_row } else { packs_in_row };
        let ((run_strides, runs, run_length), prepared) = (output.runs(), output.prepared());
        let divisors = [packs_in_slot, finer, lanes].map(Divisor::new);
        let params = move |running: &Running<'_>| {
            Ok(Params {
                grid: grid.with_slots(running.address_of(slots)),
                output: prepared.params(running),
                run_strides,
                runs,
                run_length,
                divisors,
                sizes: [tile.rows, tile.columns, packs as u32],
            })
        };
        let geometry = Geometry::strided((packs * lanes).div_ceil(THREADS), THREADS as u32);
        (kernel(output.element()), geometry.starting_early(), params)
    });
}
