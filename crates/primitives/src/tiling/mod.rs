//! The host's side of the main loops that GEMM and convolution share: their tiles, and what they cost.

use wavelane_kcache::{apply, mirrored};

mod chain;
mod hopper;
mod matrix;
mod portable;
mod stream_k;

pub use chain::{CHAIN_GRAIN, LONGEST_UNCUT, longest_chain, longest_chain_on_gpu};
pub use hopper::{HopperTile, LINE_BYTES, LINE_ELEMENTS, MainLoop, SPLIT_PLANES, mappable_strides};
pub use matrix::MatrixUnit;
pub use portable::PortableTile;
pub use stream_k::StreamK;

/// The sizes of a batch of products.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Extents {
    /// The products.
    pub batch: usize,
    /// M.
    pub rows: usize,
    /// N.
    pub columns: usize,
    /// K.
    pub depth: usize,
}

/// Mirrors `TileGrid` in tile_grid.h.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct TileGrid {
    rows: u64,
    columns: u64,
    depth: u64,
    tiles_down: u64,
    tiles_across: u64,
    tiles: u64,
    first_short_tile: u64,
    short_depth: u64,
    /// Which tiles several blocks share.
    pub stream_k: StreamK,
    /// The lines of a tile that lie past the operands, and are not loaded.
    pub absent_lines: u32,
    tiles_in_member: Divisor,
    tiles_in_band: Divisor,
    last_band_height: Divisor,
}

impl TileGrid {
    const BAND: u64 = 16;

    /// Cuts the products into tiles of this size.
    #[inline]
    pub fn new(
        Extents { batch, rows, columns, depth }: Extents,
        tile_rows: u32,
        tile_columns: u32,
    ) -> Self {
        let [batch, rows, columns, depth] = [batch, rows, columns, depth].map(|size| size as u64);
        let (tiles_down, tiles_across) =
            (rows.div_ceil(tile_rows.into()), columns.div_ceil(tile_columns.into()));
        let tiles = batch * tiles_down * tiles_across;
        Self {
            rows,
            columns,
            depth,
            tiles_down,
            tiles_across,
            tiles,
            first_short_tile: u64::MAX,
            short_depth: depth,
            stream_k: StreamK::none(tiles as usize),
            absent_lines: 0,
            tiles_in_member: Divisor::new((tiles_down * tiles_across) as usize),
            tiles_in_band: Divisor::new((Self::BAND * tiles_across) as usize),
            last_band_height: Divisor::new((tiles_down % Self::BAND) as usize),
        }
    }

    /// The tiles of all the products.
    pub fn tiles(&self) -> usize {
        self.tiles as usize
    }

    /// Gives the batch's members from `first` on a shorter depth.
    pub fn shortened(self, first: usize, depth: usize) -> Self {
        let first_short_tile = first as u64 * self.tiles_down * self.tiles_across;
        Self { first_short_tile, short_depth: depth as u64, ..self }
    }
}

/// Mirrors `Divisor` in numbers.h.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Divisor {
    value: u32,
    multiplier: u32,
    shift: u32,
}

impl Divisor {
    /// Dividends and divisors stay below this.
    pub const LIMIT: usize = 1 << 31;

    /// The constants for a value, which is kept between one and the limit.
    #[inline]
    pub fn new(value: usize) -> Self {
        let value = value.clamp(1, Self::LIMIT) as u64;
        let shift = value.next_power_of_two().ilog2();
        let multiplier = (((1 << shift) - value) << 32) / value + 1;
        Self { value: value as u32, multiplier: multiplier as u32, shift }
    }

    /// The value.
    pub fn get(self) -> usize {
        self.value as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn divisors_are_exact_up_to_their_limit() {
        let top = Divisor::LIMIT as u64 - 1;
        for value in [1, 2, 3, 7, 49, 1000, 65_537, top / 2, top] {
            let Divisor { multiplier, shift, .. } = Divisor::new(value as usize);
            for dividend in [0, 1, value - 1, value, top / value * value - 1, top] {
                let sum =
                    u32::try_from(((dividend * u64::from(multiplier)) >> 32) + dividend).unwrap();
                assert_eq!(u64::from(sum) >> shift, dividend / value);
            }
        }
    }
}
