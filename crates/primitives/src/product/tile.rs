//! The tiles of every main loop.

use std::fmt;

use wavelane_hal::{Architecture, ElementType, Geometry, Properties};
use wavelane_kcache::Kernel;

use super::hopper::{self, LINE_BYTES};
use super::{Extents, MatrixUnit, SPLIT_PLANES};

/// What a thread needs besides its sums.
const OTHER_REGISTERS: u32 = 64;

/// The main loop that a tile is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MainLoop {
    /// portable_loop.h.
    Portable {
        /// The rows and columns that one thread sums.
        thread: [u32; 2],
    },
    /// matrix_loop.h.
    Matrix {
        /// Its instructions.
        unit: MatrixUnit,
        /// The rows and columns that one wave sums.
        wave: [u32; 2],
        /// Whether it splits `f32` into planes of `bf16` as it loads.
        is_split: bool,
    },
    /// hopper_loop.h, on elements of 8 or 16 bits.
    Warpgroup,
    /// The same, on the `bf16` planes of `f32`.
    Split,
    /// hopper_double_loop.h.
    Double {
        /// The rows that each of eight waves sums.
        wave_rows: u32,
        /// Whether those are 16, and are written as a warpgroup product's are.
        stages_sums: bool,
    },
}

/// A block's part of a product.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tile {
    /// The type of the inputs.
    pub element: ElementType,
    /// The rows of outputs.
    pub rows: u32,
    /// The columns of outputs.
    pub columns: u32,
    /// The depth of one step.
    pub depth: u32,
    /// The main loop.
    pub main_loop: MainLoop,
    /// Whether its sums are multiplied by the scales of a product of fp8.
    pub is_scaled: bool,
    pub(super) stages: u32,
    /// The most that the compiler leaves registers for.
    pub(super) blocks_per_unit: u32,
}

/// The rows, columns and depth of portable tiles, a thread's part, and the blocks of a compute unit.
type Portable = ([u32; 3], [u32; 2], u32);
const NARROW: [Portable; 4] = [
    ([128, 128, 16], [8, 8], 2),
    ([128, 64, 16], [8, 8], 3),
    ([64, 64, 16], [8, 4], 4),
    ([32, 32, 16], [4, 4], 8),
];
/// Sums of eight bytes take twice the registers.
const WIDE: [Portable; 3] =
    [([128, 128, 8], [8, 8], 1), ([64, 64, 8], [8, 4], 3), ([32, 32, 16], [4, 4], 4)];

impl Tile {
    pub(super) fn new(
        element: ElementType,
        [rows, columns, depth]: [u32; 3],
        main_loop: MainLoop,
        [stages, blocks_per_unit]: [u32; 2],
    ) -> Self {
        let is_scaled = element.is_fp8();
        Self { element, rows, columns, depth, main_loop, is_scaled, stages, blocks_per_unit }
    }

    /// The tiles for multiply-adds, largest first.
    pub fn portable(element: ElementType) -> impl Iterator<Item = Self> + Clone {
        let tiles: &[Portable] = match element.compute() {
            _ if element.is_fp8() => &NARROW[2..3],
            ElementType::F32 => &NARROW,
            ElementType::I32 => &NARROW[2..],
            // Only the smallest tile's stages fit in shared memory.
            ElementType::C64 => &WIDE[2..],
            _ => &WIDE,
        };
        tiles.iter().map(move |&(shape, thread, blocks_per_unit)| {
            Self::new(element, shape, MainLoop::Portable { thread }, [2, blocks_per_unit])
        })
    }

    /// The tiles on this target's matrix instructions, with the smallest last.
    pub fn on_matrix_cores(element: ElementType, target: &Architecture) -> Vec<Self> {
        let splitting = MatrixUnit::splitting(target).filter(|_| element == ElementType::F32);
        let whole = MatrixUnit::of(target, element).map(|unit| unit.tiles(element));
        splitting.map(MatrixUnit::split_tiles).into_iter().chain(whole).flatten().collect()
    }

    /// The same tile, for fp8 that has been widened.
    pub fn scaled(self) -> Self {
        Self { is_scaled: true, ..self }
    }

    /// Adds the tile's part of `Config`, for a kernel that writes `result`.
    pub fn configure(&self, kernel: Kernel, result: ElementType) -> Kernel {
        let kernel = kernel
            .with_type("Element", self.element)
            .with_type("Result", result)
            .with_int("tile_rows", self.rows)
            .with_int("tile_columns", self.columns)
            .with_int("tile_depth", self.depth)
            .with_flag("carries", self.carries(result))
            .with_flag("is_scaled", self.is_scaled);
        match self.main_loop {
            MainLoop::Portable { thread: [rows, columns] } => kernel
                .with_int("thread_rows", rows)
                .with_int("thread_columns", columns)
                .with_int("blocks_per_unit", self.blocks_per_unit),
            MainLoop::Matrix { unit, wave: [rows, columns], is_split } => unit
                .configure(kernel)
                .with_flag("is_split", is_split)
                .with_int("wave_rows", rows)
                .with_int("wave_columns", columns)
                .with_int("stages", self.stages)
                .with_int("blocks_per_unit", self.blocks_per_unit)
                .with_int("shared_bytes", self.shared_bytes()),
            _ => hopper::configure(self, kernel),
        }
    }

    /// Whether its kernel can add up several [chains](crate::chain). Large tiles have no registers
    /// for that, and few sums of 16-bit results are long enough to be worth scratch memory.
    pub(super) fn carries(&self, result: ElementType) -> bool {
        match self.main_loop {
            _ if self.element == ElementType::I8 => false,
            MainLoop::Double { .. } => self.element.real() == ElementType::F64,
            MainLoop::Warpgroup => result.size() > 2,
            MainLoop::Matrix { is_split: true, .. } => false,
            _ if result.size() == 2 => self.sum_registers() <= 32 * self.threads(),
            _ => true,
        }
    }

    /// How many of them cover a batch of products.
    pub fn count(&self, Extents { batch, rows, columns, .. }: Extents) -> usize {
        batch * rows.div_ceil(self.rows as usize) * columns.div_ceil(self.columns as usize)
    }

    /// Whether it is for one of Hopper's loops, whose blocks stay and take one tile after another.
    pub(super) fn is_persistent(&self) -> bool {
        !matches!(self.main_loop, MainLoop::Portable { .. } | MainLoop::Matrix { .. })
    }

    fn sum_registers(&self) -> u32 {
        self.rows * self.columns * self.element.compute().size() as u32 / 4
    }

    fn threads(&self) -> u32 {
        let outputs = self.rows * self.columns;
        match self.main_loop {
            MainLoop::Portable { thread: [rows, columns] } => outputs / (rows * columns),
            MainLoop::Matrix { unit, wave: [rows, columns], .. } => {
                outputs / (rows * columns) * unit.wave_size()
            }
            _ => hopper::threads(self),
        }
    }

    /// The kernel asserts that this is enough.
    pub(super) fn shared_bytes(&self) -> u32 {
        let (lines, sum) = (self.rows + self.columns, self.element.compute().size() as u32);
        match self.main_loop {
            MainLoop::Portable { .. } => self.stages * self.depth * (lines + 8) * sum,
            MainLoop::Matrix { wave: [rows, _], is_split, .. } => {
                let element = if is_split { 2 * SPLIT_PLANES } else { self.element.size() };
                let staged_sums = self.rows / rows * 16 * self.columns * sum;
                (self.stages * self.depth * lines * element as u32).max(staged_sums)
            }
            _ => hopper::shared_lines(self) * LINE_BYTES,
        }
    }

    pub(super) fn geometry(&self, blocks: usize, needs_neighbours: bool) -> Geometry {
        let geometry = Geometry::strided(blocks, self.threads());
        let with_memory = geometry.with_shared_bytes(self.shared_bytes());
        match self.main_loop {
            MainLoop::Portable { .. } => geometry,
            MainLoop::Matrix { unit, .. } if unit.is_amd() => geometry,
            MainLoop::Matrix { .. } => with_memory.starting_early(),
            _ if needs_neighbours => with_memory,
            _ => with_memory.starting_early(),
        }
    }

    /// The blocks that a compute unit's shared memory and registers hold at once.
    pub(super) fn resident_blocks(&self, device: &Properties) -> usize {
        let rooms = [
            (device.shared_memory_per_unit as u32, self.shared_bytes()),
            (device.registers_per_unit, self.sum_registers() + OTHER_REGISTERS * self.threads()),
        ];
        let known = rooms.into_iter().filter(|&(room, _)| room > 0).map(|(room, own)| room / own);
        known.fold(self.blocks_per_unit, u32::min).max(1) as usize
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_split = matches!(self.main_loop, MainLoop::Matrix { is_split: true, .. });
        write!(f, "{}x{}{}", self.rows, self.columns, if is_split { "-planes" } else { "" })
    }
}
