//! The tiles of the portable main loop that convolutions use.

use wavelane_hal::ElementType;
use wavelane_primitives::product::Tile;

/// Largest first. Splitting the depth fills a device that the last tile would leave idle.
pub(super) fn tiles(element: ElementType) -> Vec<Tile> {
    let places: &[usize] = match element {
        ElementType::F32 => &[0, 1, 2],
        ElementType::F16 | ElementType::Bf16 => &[0, 2],
        ElementType::F64 => &[1],
        _ => &[0],
    };
    places.iter().filter_map(|&place| Tile::portable(element).nth(place)).collect()
}
