//! The tiles of tiled_product.h, and what they cost.

use std::fmt;

use wavelane_hal::{ElementType, Geometry, Properties};
use wavelane_kcache::Kernel;
use wavelane_kcache::select::cost::{LAUNCH_SECONDS, cycles_to_seconds};

use super::{Extents, TileGrid};

/// A step cannot be quicker than the load that it waits for.
const LOAD_LATENCY_CYCLES: f64 = 700.0;

#[derive(Debug, Clone, Copy)]
pub struct PortableTile {
    rows: u32,
    columns: u32,
    pub depth: u32,
    /// The rows and columns that one thread sums.
    thread: [u32; 2],
    pub blocks_per_unit: u32,
    /// Multiply-adds that a compute unit achieves in a cycle.
    rate: f64,
}

#[rustfmt::skip]
const NARROW: &[PortableTile] = &[
    PortableTile { rows: 128, columns: 128, depth: 16, thread: [8, 8], blocks_per_unit: 2, rate: 96.0 },
    PortableTile { rows: 128, columns: 64, depth: 16, thread: [8, 8], blocks_per_unit: 3, rate: 84.0 },
    PortableTile { rows: 64, columns: 64, depth: 16, thread: [8, 4], blocks_per_unit: 4, rate: 78.0 },
    PortableTile { rows: 32, columns: 32, depth: 16, thread: [4, 4], blocks_per_unit: 8, rate: 54.0 },
];

/// Sums of eight bytes take twice the registers.
#[rustfmt::skip]
const WIDE: &[PortableTile] = &[
    PortableTile { rows: 128, columns: 128, depth: 8, thread: [8, 8], blocks_per_unit: 1, rate: 45.0 },
    PortableTile { rows: 64, columns: 64, depth: 8, thread: [8, 4], blocks_per_unit: 3, rate: 32.0 },
    PortableTile { rows: 32, columns: 32, depth: 16, thread: [4, 4], blocks_per_unit: 4, rate: 21.0 },
];

impl PortableTile {
    pub fn all(element: ElementType) -> &'static [Self] {
        match element.compute() {
            ElementType::F32 => NARROW,
            ElementType::I32 => &NARROW[2..],
            // Only the smallest tile's panels fit in shared memory.
            ElementType::C64 => &WIDE[2..],
            _ => WIDE,
        }
    }

    /// Adds the tile's part of `Config`.
    pub fn configure(&self, kernel: Kernel, element: ElementType) -> Kernel {
        kernel
            .with_type("Element", element)
            .with_int("tile_rows", self.rows)
            .with_int("tile_columns", self.columns)
            .with_int("tile_depth", self.depth)
            .with_int("thread_rows", self.thread[0])
            .with_int("thread_columns", self.thread[1])
            .with_int("blocks_per_unit", self.blocks_per_unit)
    }

    pub fn grid(&self, extents: Extents) -> TileGrid {
        TileGrid::new(extents, self.rows, self.columns)
    }

    pub fn geometry(&self, extents: Extents) -> Geometry {
        let threads = self.rows / self.thread[0] * (self.columns / self.thread[1]);
        Geometry::strided(self.grid(extents).tiles as usize, threads)
    }

    /// The time of the busiest compute unit.
    pub fn seconds(&self, extents: Extents, device: &Properties) -> f64 {
        let tiles = self.grid(extents).tiles.div_ceil(device.compute_units.max(1).into()) as f64;
        let arithmetic = tiles * f64::from(self.rows * self.columns * self.depth) / self.rate;
        let latency = (tiles / f64::from(self.blocks_per_unit)).ceil() * LOAD_LATENCY_CYCLES;
        // Filling the pipeline and writing the sums take about two steps more.
        let steps = extents.depth.div_ceil(self.depth as usize) as f64 + 2.0;
        LAUNCH_SECONDS + cycles_to_seconds(device, steps * arithmetic.hypot(latency))
    }
}

impl fmt::Display for PortableTile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.rows, self.columns)
    }
}
