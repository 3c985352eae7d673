//! The tiles of the portable main loop that convolutions use.

use wavelane_hal::ElementType;
use wavelane_primitives::tiling::{Extents, PortableTile};

use super::product::{Scratch, Split, Splitting};
use crate::form::Form;
use crate::recipe::Recipe;

/// Largest first. Splitting the depth fills a device that the last tile would leave idle.
pub(super) fn tiles(element: ElementType) -> impl Iterator<Item = &'static PortableTile> + Clone {
    let places: &[usize] = match element {
        ElementType::F32 => &[0, 1, 2],
        ElementType::F16 | ElementType::Bf16 => &[0, 2],
        ElementType::F64 => &[1],
        _ => &[0],
    };
    places.iter().map(move |&place| &PortableTile::all(element)[place])
}

/// The tile that suffers least from a depth that is not split.
pub(super) fn smallest_tile(element: ElementType) -> &'static PortableTile {
    tiles(element).last().unwrap_or(&PortableTile::all(element)[0])
}

/// `slowdown` is that of the kernel's loaders, against GEMM's.
pub(super) fn split(
    recipe: &Recipe<'_>,
    form: &Form,
    tile: &PortableTile,
    whole: Extents,
    scratch: Scratch,
    slowdown: f64,
) -> Split {
    let (step, tiles) = (tile.depth as usize, tile.grid(whole).tiles());
    let slots = (recipe.device.compute_units * tile.resident_blocks(recipe.device)) as usize;
    Splitting { whole, step, tiles, slots, fewest: form.fewest_accumulators(), scratch }
        .best(recipe, |extents, _| slowdown * tile.seconds(extents, recipe.device))
}
