//! The tiles of the main loops on hopper_pipeline.h.

use std::fmt;

use wavelane_hal::{
    Architecture, Device, DevicePtr, ElementType, Geometry, Properties, TensorMap, TensorMapSource,
};

use super::{Extents, TileGrid};
use wavelane_kcache::select::Declined;
use wavelane_kcache::{Kernel, Result};

/// Elements in one line of a tile, and so the depth of one step.
pub const LINE_ELEMENTS: u32 = 64;
/// The bytes in such a line.
pub const LINE_BYTES: u32 = 128;
const ROWS_PER_WAVE: u32 = 16;
/// TMA's coordinates are `i32`, and a tile may reach past the end.
const LARGEST_EXTENT: usize = (1 << 31) - 1024;

/// The parts of an `f32` in split precision.
pub const SPLIT_PLANES: usize = 3;

/// The main loop that a tile is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MainLoop {
    /// Warpgroup products of 16-bit elements.
    Narrow,
    /// Warpgroup products of the `bf16` planes of `f32`.
    Split,
    /// Products in `f64`, by eight waves that have this many rows each.
    Double {
        /// The rows of a wave.
        wave_rows: u32,
    },
    /// The same for `f32`, with 16 rows for each wave: its sums lie as a warpgroup product's do.
    Widened,
}

/// A block's tile for one of Hopper's main loops.
#[derive(Debug, Clone, Copy)]
pub struct HopperTile {
    /// The rows of outputs.
    pub rows: u32,
    /// The columns of outputs.
    pub columns: u32,
    stages: u32,
    /// The main loop.
    pub main_loop: MainLoop,
}

const fn narrow(rows: u32, columns: u32, stages: u32) -> HopperTile {
    HopperTile { rows, columns, stages, main_loop: MainLoop::Narrow }
}

const fn split(rows: u32, columns: u32, stages: u32) -> HopperTile {
    HopperTile { rows, columns, stages, main_loop: MainLoop::Split }
}

const fn double(rows: u32, columns: u32, stages: u32, wave_rows: u32) -> HopperTile {
    HopperTile { rows, columns, stages, main_loop: MainLoop::Double { wave_rows } }
}

const fn widened(rows: u32, columns: u32, stages: u32) -> HopperTile {
    HopperTile { rows, columns, stages, main_loop: MainLoop::Widened }
}

impl HopperTile {
    /// The usual tiles for 16-bit elements, largest first.
    pub const ALL: &[Self] =
        &[narrow(128, 256, 4), narrow(128, 128, 6), narrow(128, 64, 8), narrow(64, 64, 12)];

    /// For products with few rows, whose columns come in threes: the weight gradients of 3 × 3 filters.
    pub const FLAT: Self = narrow(64, 192, 6);

    /// They fill the gaps between the sizes of the others.
    pub const BETWEEN: &[Self] = &[narrow(128, 192, 4), narrow(64, 256, 5), narrow(64, 128, 8)];

    /// For `f32` in split precision. A step loads each operand's three planes.
    pub const SPLIT: &[Self] = &[split(128, 128, 6), split(128, 64, 8), split(64, 64, 12)];

    /// For convolutions in `f32`, on the `f64` tensor cores.
    pub const WIDENED: &[Self] = &[widened(128, 128, 6), widened(128, 64, 8), widened(64, 64, 12)];

    /// For `f64`.
    pub const DOUBLE: &[Self] = &[
        double(128, 128, 6, 64),
        double(64, 128, 8, 32),
        double(64, 64, 12, 32),
        double(32, 128, 10, 32),
        double(32, 64, 16, 16),
        double(16, 128, 10, 16),
        double(16, 64, 16, 16),
        double(32, 32, 16, 16),
    ];

    const ELEMENTS: &[ElementType] = &[ElementType::F16, ElementType::Bf16];

    /// The element types that a target has these kernels for.
    pub fn elements(target: &Architecture) -> &'static [ElementType] {
        if target.is_hopper() { Self::ELEMENTS } else { &[] }
    }

    /// Whether a product can use the 16-bit tiles.
    pub fn check(
        element: ElementType,
        extents: Extents,
        device: &Properties,
    ) -> Result<(), Declined> {
        Self::check_extents(extents, device)?;
        Declined::unless(Self::ELEMENTS.contains(&element), "takes only f16 and bf16")
    }

    /// What every kind of tile needs.
    pub fn check_extents(extents: Extents, device: &Properties) -> Result<(), Declined> {
        let Extents { batch, rows, columns, depth } = extents;
        Declined::unless(
            device.architecture.is_hopper() && device.tensor_maps,
            "needs a Hopper GPU",
        )?;
        Declined::unless(depth > 0, "has nothing to multiply")?;
        Declined::unless(
            batch.saturating_mul(SPLIT_PLANES).max(rows).max(columns).max(depth) <= LARGEST_EXTENT,
            "has 32-bit coordinates",
        )
    }

    /// Adds the tile's part of `Config`.
    pub fn configure(&self, kernel: Kernel, element: ElementType) -> Kernel {
        let kernel = kernel
            .with_type("Element", element)
            .with_int("tile_rows", self.rows)
            .with_int("tile_columns", self.columns)
            .with_int("stages", self.stages)
            .with_int("multiplying_waves", self.multiplying_waves())
            .with_int("registers", self.claimed_registers().unwrap_or(0))
            .with_int("shared_bytes", self.shared_bytes());
        match self.main_loop {
            MainLoop::Double { wave_rows } => kernel.with_int("wave_rows", wave_rows),
            MainLoop::Widened => kernel.with_int("wave_rows", ROWS_PER_WAVE),
            MainLoop::Narrow | MainLoop::Split => kernel,
        }
    }

    fn multiplying_waves(&self) -> u32 {
        match self.main_loop {
            MainLoop::Double { .. } | MainLoop::Widened => 8,
            MainLoop::Narrow | MainLoop::Split => self.rows / ROWS_PER_WAVE,
        }
    }

    /// With nine waves, an even share of the registers cannot hold 96 of sums and all the rest.
    fn claimed_registers(&self) -> Option<u32> {
        let waves = self.multiplying_waves();
        let sums = self.rows * self.columns / (waves * 32);
        match self.main_loop {
            MainLoop::Narrow if waves == 8 && sums >= 96 => Some(224),
            MainLoop::Split if waves == 8 && sums >= 64 => Some(224),
            MainLoop::Double { .. } | MainLoop::Widened if sums >= 64 => Some(232),
            _ => None,
        }
    }

    /// The kernel asserts that this is enough.
    fn shared_bytes(&self) -> u32 {
        let (rows, output_pieces) = match self.main_loop {
            MainLoop::Double { .. } => (self.rows.max(32), 0),
            MainLoop::Narrow | MainLoop::Split | MainLoop::Widened => {
                (self.rows, 2 * ROWS_PER_WAVE * self.multiplying_waves())
            }
        };
        let barriers_and_alignment = 2048;
        (self.stages * (rows + self.columns) + output_pieces) * LINE_BYTES + barriers_and_alignment
    }

    /// The tiles of a product.
    #[inline]
    pub fn grid(&self, extents: Extents) -> TileGrid {
        TileGrid::new(extents, self.rows, self.columns)
    }

    /// The launch for a product, whose blocks stay and take one tile after another.
    pub fn geometry(&self, extents: Extents, device: &Properties) -> Geometry {
        self.geometry_of(self.grid(extents).tiles().min(device.compute_units as usize))
    }

    /// A block fills a compute unit, so it is harmless to start early.
    pub fn geometry_of(&self, blocks: usize) -> Geometry {
        let waves =
            self.multiplying_waves() + if self.claimed_registers().is_some() { 4 } else { 1 };
        Geometry::strided(blocks, waves * 32)
            .with_shared_bytes(self.shared_bytes())
            .starting_early()
    }

    /// The map that waves write their pieces through, if the output has `strides` that allow one.
    pub fn output_map(
        device: &Device,
        element: ElementType,
        address: DevicePtr,
        extents: Extents,
        strides: Option<[usize; 3]>,
    ) -> Result<TensorMap> {
        let Some(strides) = strides else { return Ok(TensorMap::default()) };
        let shape = [extents.columns, extents.rows, extents.batch];
        let source = TensorMapSource { address, element, shape, strides };
        Ok(TensorMap::tiled(device, &source, [LINE_ELEMENTS, ROWS_PER_WAVE, 1])?)
    }
}

impl fmt::Display for HopperTile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.rows, self.columns)
    }
}

/// The strides to give TMA for an aligned array, if it can address that array with the
/// first axis along its lines.
pub fn mappable_strides<const N: usize>(
    element: ElementType,
    shape: [usize; N],
    strides: [isize; N],
) -> Option<[usize; N]> {
    let (mut mapped, size) = ([1; N], element.size());
    for axis in 1..N {
        // The stride of an axis with one index is never used, but is checked.
        mapped[axis] = if shape[axis] == 1 { 8 } else { usize::try_from(strides[axis]).ok()? };
    }
    let is_valid =
        |stride: &usize| stride.is_multiple_of(16 / size) && (1..(1 << 40) / size).contains(stride);
    ((shape[0] == 1 || strides[0] == 1) && mapped[1..].iter().all(is_valid)).then_some(mapped)
}
