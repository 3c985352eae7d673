//! The tiles of hopper_product.h, and what they cost.

use std::fmt;

use wavelane_hal::{
    Architecture, Device, DevicePtr, ElementType, Geometry, Properties, TensorMap, TensorMapSource,
};
use wavelane_kcache::select::Declined;
use wavelane_kcache::select::cost::{LAUNCH_SECONDS, cycles_to_seconds};
use wavelane_kcache::{Kernel, Result};

use super::{Extents, TileGrid};

/// Elements in one line of a tile, and so the depth of one step.
pub const LINE_ELEMENTS: u32 = 64;
const LINE_BYTES: u32 = 128;
const ROWS_PER_WAVE: u32 = 16;
/// The copy engine's coordinates are `i32`, and a tile may reach past the end.
const LARGEST_EXTENT: usize = (1 << 31) - 1024;

/// The copy engine is slow on a line that it fills with zeros, even in part.
const CYCLES_PER_PADDED_LINE: f64 = 8.0;

#[derive(Debug, Clone, Copy)]
pub struct HopperTile {
    pub rows: u32,
    pub columns: u32,
    stages: u32,
    step_cycles: f64,
}

impl HopperTile {
    pub const ALL: &[Self] = &[
        Self { rows: 128, columns: 256, stages: 4, step_cycles: 1280.0 },
        Self { rows: 128, columns: 128, stages: 6, step_cycles: 720.0 },
        Self { rows: 128, columns: 64, stages: 8, step_cycles: 620.0 },
        Self { rows: 64, columns: 64, stages: 8, step_cycles: 390.0 },
    ];

    /// For products with few rows, whose columns come in threes: the weight gradients of 3 × 3 filters.
    pub const FLAT: Self = Self { rows: 64, columns: 192, stages: 6, step_cycles: 700.0 };

    const ELEMENTS: &[ElementType] = &[ElementType::F16, ElementType::Bf16];

    /// The element types that a target has these kernels for.
    pub fn elements(target: &Architecture) -> &'static [ElementType] {
        if target.is_hopper() { Self::ELEMENTS } else { &[] }
    }

    pub fn check(
        element: ElementType,
        extents: Extents,
        device: &Properties,
    ) -> Result<(), Declined> {
        let Extents { batch, rows, columns, depth } = extents;
        Declined::unless(
            device.architecture.is_hopper() && device.tensor_maps,
            "needs a Hopper GPU",
        )?;
        Declined::unless(Self::ELEMENTS.contains(&element), "takes only f16 and bf16")?;
        Declined::unless(depth > 0, "has nothing to multiply")?;
        Declined::unless(
            batch.max(rows).max(columns).max(depth) <= LARGEST_EXTENT,
            "has 32-bit coordinates",
        )
    }

    /// Adds the tile's part of `Config`.
    pub fn configure(&self, kernel: Kernel, element: ElementType) -> Kernel {
        kernel
            .with_type("Element", element)
            .with_int("tile_rows", self.rows)
            .with_int("tile_columns", self.columns)
            .with_int("stages", self.stages)
            .with_int("shared_bytes", self.shared_bytes())
    }

    /// The kernel asserts that this is enough.
    fn shared_bytes(&self) -> u32 {
        let (stages, output_pieces) = (self.stages * (self.rows + self.columns), 2 * self.rows);
        let barriers_and_alignment = 2048;
        (stages + output_pieces) * LINE_BYTES + barriers_and_alignment
    }

    pub fn grid(&self, extents: Extents) -> TileGrid {
        TileGrid::new(extents, self.rows, self.columns)
    }

    pub fn geometry(&self, extents: Extents, device: &Properties) -> Geometry {
        let blocks = self.grid(extents).tiles.min(device.compute_units.into());
        // The widest tile has a whole warpgroup for loading, which gives up its registers.
        let waves = self.rows / ROWS_PER_WAVE + if self.columns == 256 { 4 } else { 1 };
        Geometry::strided(blocks as usize, waves * device.wave_size)
            .with_shared_bytes(self.shared_bytes())
    }

    /// The time of the busiest compute unit. The depth is made of runs of `run` elements, each of
    /// which starts a new step.
    pub fn seconds(
        &self,
        extents: Extents,
        run: usize,
        output_is_mapped: bool,
        device: &Properties,
    ) -> f64 {
        let tiles = self.grid(extents).tiles.div_ceil(device.compute_units.max(1).into()) as f64;
        let step = |padded_lines: usize| {
            self.step_cycles.max(CYCLES_PER_PADDED_LINE * padded_lines as f64)
        };
        let (rows, columns, line) =
            (self.rows as usize, self.columns as usize, LINE_ELEMENTS as usize);
        let whole_step =
            step(rows.saturating_sub(extents.rows) + columns.saturating_sub(extents.columns));
        let last_step = if run.is_multiple_of(line) { 0.0 } else { step(rows + columns) };
        let runs = extents.depth.div_ceil(run.next_multiple_of(line)) as f64;
        let main_loop = runs * ((run / line) as f64 * whole_step + last_step);
        let epilogue = 300.0 + if output_is_mapped { 7.0 } else { 30.0 } * columns as f64;
        1.5 * LAUNCH_SECONDS + cycles_to_seconds(device, tiles * (main_loop + epilogue))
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

/// The strides to give the copy engine for an aligned array of 16-bit elements, if it can address
/// that array with the first axis along its lines.
pub fn mappable_strides<const N: usize>(
    shape: [usize; N],
    strides: [isize; N],
) -> Option<[usize; N]> {
    let mut mapped = [1; N];
    for axis in 1..N {
        // The stride of an axis with one index is never used, but is checked.
        mapped[axis] = if shape[axis] == 1 { 8 } else { usize::try_from(strides[axis]).ok()? };
    }
    let is_valid = |stride: &usize| stride.is_multiple_of(8) && (1..1 << 39).contains(stride);
    ((shape[0] == 1 || strides[0] == 1) && mapped[1..].iter().all(is_valid)).then_some(mapped)
}
