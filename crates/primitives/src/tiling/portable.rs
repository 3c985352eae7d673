//! The tiles of tiled_product.h and matrix_product.h, and what they cost.

use std::fmt;

use wavelane_hal::{ElementType, Geometry, Properties};

use super::matrix::MatrixUnit;
use super::{Extents, TileGrid};
use wavelane_kcache::Kernel;
use wavelane_kcache::select::cost::{LAUNCH_SECONDS, cycles_to_seconds};

/// A step cannot be quicker than the load that it waits for.
const LOAD_LATENCY_CYCLES: f64 = 700.0;
/// What a thread needs besides its sums.
const OTHER_REGISTERS: u32 = 64;

/// A block's tile for the main loops that every GPU has.
#[derive(Debug, Clone, Copy)]
pub struct PortableTile {
    pub(super) rows: u32,
    pub(super) columns: u32,
    /// The depth of one step.
    pub depth: u32,
    /// The matrix instructions that it runs on, if any.
    pub(super) unit: Option<MatrixUnit>,
    /// The rows and columns that one thread sums.
    pub(super) thread: [u32; 2],
    pub(super) sum_bytes: u32,
    pub(super) shared_bytes: u32,
    pub(super) blocks_per_unit: u32,
    /// Multiply-adds that a compute unit achieves in a cycle.
    pub(super) rate: f64,
}

const fn plain(
    sum_bytes: u32,
    [rows, columns, depth]: [u32; 3],
    thread: [u32; 2],
    blocks_per_unit: u32,
    rate: f64,
) -> PortableTile {
    let shared_bytes = 2 * depth * (rows + columns + 8) * sum_bytes;
    PortableTile {
        rows,
        columns,
        depth,
        unit: None,
        thread,
        sum_bytes,
        shared_bytes,
        blocks_per_unit,
        rate,
    }
}

const NARROW: &[PortableTile] = &[
    plain(4, [128, 128, 16], [8, 8], 2, 96.0),
    plain(4, [128, 64, 16], [8, 8], 3, 84.0),
    plain(4, [64, 64, 16], [8, 4], 4, 78.0),
    plain(4, [32, 32, 16], [4, 4], 8, 54.0),
];

/// Sums of eight bytes take twice the registers.
const WIDE: &[PortableTile] = &[
    plain(8, [128, 128, 8], [8, 8], 1, 45.0),
    plain(8, [64, 64, 8], [8, 4], 3, 32.0),
    plain(8, [32, 32, 16], [4, 4], 4, 21.0),
];

impl PortableTile {
    /// The tiles for multiply-adds, largest first.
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
            .with_int("unit", self.unit.map_or(0, |unit| unit as u32))
            .with_int("thread_rows", self.thread[0])
            .with_int("thread_columns", self.thread[1])
            .with_int("blocks_per_unit", self.blocks_per_unit)
    }

    /// For a kernel with a long epilogue. CDNA's compiler would hold all its constants in scalar
    /// registers throughout, and spill them.
    pub fn without_hoisting(&self, kernel: Kernel) -> Kernel {
        match self.unit {
            Some(MatrixUnit::Cdna2 | MatrixUnit::Cdna3) => {
                kernel.with_option("-mllvm").with_option("-disable-machine-licm")
            }
            _ => kernel,
        }
    }

    /// The tiles of a product.
    #[inline]
    pub fn grid(&self, extents: Extents) -> TileGrid {
        TileGrid::new(extents, self.rows, self.columns)
    }

    /// The launch for a product.
    pub fn geometry(&self, extents: Extents) -> Geometry {
        Geometry::strided(self.grid(extents).tiles as usize, self.threads())
    }

    /// Whether it needs instructions that only some GPUs have.
    pub fn is_on_matrix_cores(&self) -> bool {
        self.unit.is_some()
    }

    fn threads(&self) -> u32 {
        self.rows * self.columns / (self.thread[0] * self.thread[1])
    }

    /// The blocks that a compute unit's shared memory and registers hold at once.
    pub fn resident_blocks(&self, device: &Properties) -> u32 {
        let registers =
            self.rows * self.columns * self.sum_bytes / 4 + OTHER_REGISTERS * self.threads();
        let rooms = [
            (device.shared_memory_per_unit as u32, self.shared_bytes),
            (device.registers_per_unit, registers),
        ];
        let known =
            rooms.into_iter().filter(|&(room, _)| room > 0).map(|(room, needed)| room / needed);
        known.fold(self.blocks_per_unit, u32::min).max(1)
    }

    /// The time of the busiest compute unit.
    pub fn seconds(&self, extents: Extents, device: &Properties) -> f64 {
        let tiles = self.grid(extents).tiles.div_ceil(device.compute_units.max(1).into()) as f64;
        let arithmetic = tiles * f64::from(self.rows * self.columns * self.depth) / self.rate;
        let latency =
            (tiles / f64::from(self.resident_blocks(device))).ceil() * LOAD_LATENCY_CYCLES;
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
