//! The tiles of Hopper's main loops, and the maps that its TMA loads them through.

use wavelane_hal::{ElementType, Properties, TensorMap, TensorMapSource};
use wavelane_kcache::select::Declined;
use wavelane_kcache::{Kernel, Result};

use super::{MainLoop, Tile};
use crate::cost::ProductCosts;
use crate::plan::{Outcome, Parts, Running};
use crate::{PACK_BYTES, Place, Tensor};

/// The 16-bit elements in one line of a tile, and so the depth of one step.
pub const LINE_ELEMENTS: u32 = 64;
/// The bytes in such a line.
pub const LINE_BYTES: u32 = 128;
const SECTOR_BYTES: usize = 32;
/// TMA's coordinates are `i32`, and a tile may reach past the end.
pub const LARGEST_EXTENT: usize = (1 << 31) - 1024;
const ROWS_PER_WAVE: u32 = 16;

/// The rows, columns and stages of the tiles for 16-bit elements, largest first.
const WARPGROUP: &[[u32; 3]] = &[
    [128, 256, 4],
    [128, 128, 6],
    [128, 64, 8],
    [64, 64, 12],
    [128, 192, 4],
    [64, 256, 5],
    [64, 128, 8],
];
/// For 8-bit elements.
const BYTES: &[[u32; 3]] = &[[128, 256, 4], [128, 128, 6], [128, 64, 8], [64, 128, 6], [64, 64, 8]];
/// For `f32`, in split precision or widened.
const SINGLE: &[[u32; 3]] = &[[128, 128, 6], [128, 64, 8], [64, 64, 12]];
/// With the rows of a wave. They leave a third of the shared memory to the L1 cache, which copies of
/// single elements pass through.
const DOUBLE: &[([u32; 3], u32)] = &[
    ([128, 128, 4], 64),
    ([64, 128, 4], 32),
    ([64, 64, 7], 32),
    ([128, 32, 6], 32),
    ([32, 128, 6], 32),
    ([32, 64, 11], 16),
    ([16, 128, 6], 16),
    ([16, 64, 11], 16),
    ([32, 32, 16], 16),
];

fn tile(element: ElementType, main_loop: MainLoop, [rows, columns, stages]: [u32; 3]) -> Tile {
    let is_split = main_loop == MainLoop::Split;
    let depth = if is_split { LINE_ELEMENTS } else { LINE_BYTES / element.size() as u32 };
    Tile::new(element, [rows, columns, depth], main_loop, [stages, 1])
}

/// The tiles for warpgroup products: of elements of 8 or 16 bits, or of the planes of `f32`.
pub fn warpgroup_tiles(element: ElementType) -> impl Iterator<Item = Tile> + Clone {
    let shapes = match element {
        ElementType::F32 => SINGLE,
        _ if element.size() == 1 => BYTES,
        _ => WARPGROUP,
    };
    shapes.iter().map(move |&shape| warpgroup_tile(element, shape))
}

/// For products with few rows, whose columns come in threes: the weight gradients of 3 × 3 filters.
pub fn flat_tile(element: ElementType) -> Tile {
    warpgroup_tile(element, [64, 192, 6])
}

fn warpgroup_tile(element: ElementType, shape: [u32; 3]) -> Tile {
    let main_loop = if element == ElementType::F32 { MainLoop::Split } else { MainLoop::Warpgroup };
    tile(element, main_loop, shape)
}

/// The tiles of GEMM on the `f64` tensor cores.
pub fn double_tiles(element: ElementType) -> impl Iterator<Item = Tile> + Clone {
    let main_loop = |wave_rows| MainLoop::Double { wave_rows, stages_sums: false };
    // Complex sums take twice the registers.
    DOUBLE[usize::from(element.is_complex())..]
        .iter()
        .map(move |&(shape, wave_rows)| tile(element, main_loop(wave_rows), shape))
}

/// The tiles of convolutions in `f32` on the `f64` tensor cores.
pub fn widened_tiles() -> impl Iterator<Item = Tile> + Clone {
    let main_loop = MainLoop::Double { wave_rows: ROWS_PER_WAVE, stages_sums: true };
    SINGLE.iter().map(move |&shape| tile(ElementType::F32, main_loop, shape))
}

/// What every one of these tiles needs.
pub fn require_hopper(device: &Properties) -> Outcome {
    Declined::unless(device.architecture.is_hopper() && device.tensor_maps, "needs a Hopper GPU")
}

pub(super) fn configure(tile: &Tile, kernel: Kernel) -> Kernel {
    let kernel = kernel
        .with_int("stages", tile.stages)
        .with_int("multiplying_waves", multiplying_waves(tile))
        .with_int("loading_waves", loading_waves(tile))
        .with_int("registers", claimed_registers(tile).unwrap_or(0))
        .with_int("shared_bytes", tile.shared_bytes());
    match tile.main_loop {
        MainLoop::Double { wave_rows, .. } => kernel
            .with_int("wave_rows", wave_rows)
            .with_int("wave_columns", wave_columns(tile, wave_rows)),
        _ => kernel,
    }
}

fn multiplying_waves(tile: &Tile) -> u32 {
    if matches!(tile.main_loop, MainLoop::Double { .. }) { 8 } else { tile.rows / ROWS_PER_WAVE }
}

fn wave_columns(tile: &Tile, wave_rows: u32) -> u32 {
    tile.rows * tile.columns / (multiplying_waves(tile) * wave_rows)
}

/// It takes a whole warpgroup to give up registers, or to copy single elements.
fn loading_waves(tile: &Tile) -> u32 {
    let may_copy = matches!(tile.main_loop, MainLoop::Double { stages_sums: false, .. });
    if may_copy || claimed_registers(tile).is_some() { 4 } else { 1 }
}

/// With nine waves, an even share of the registers cannot hold 96 of sums and all the rest.
fn claimed_registers(tile: &Tile) -> Option<u32> {
    let waves = multiplying_waves(tile);
    let sums =
        tile.rows * tile.columns / (waves * 32) * if tile.element.is_complex() { 2 } else { 1 };
    match tile.main_loop {
        MainLoop::Warpgroup if waves == 8 && sums >= 64 && tile.element.is_fp8() => Some(240),
        MainLoop::Warpgroup if waves == 8 && sums >= 96 => Some(232),
        MainLoop::Split if waves == 8 && sums >= 64 => Some(224),
        MainLoop::Double { .. } if sums >= 64 => Some(232),
        _ => None,
    }
}

pub(super) fn threads(tile: &Tile) -> u32 {
    32 * (multiplying_waves(tile) + loading_waves(tile))
}

pub(super) fn shared_lines(tile: &Tile) -> u32 {
    let staged_row = match tile.main_loop {
        MainLoop::Double { stages_sums: false, wave_rows } => {
            wave_columns(tile, wave_rows) * tile.element.size() as u32
        }
        _ => 2 * LINE_BYTES,
    };
    let staged_sums = multiplying_waves(tile) * ROWS_PER_WAVE * staged_row / LINE_BYTES;
    let barriers_and_alignment = 16;
    tile.stages * (tile.rows.max(tile.depth) + tile.columns) + staged_sums + barriers_and_alignment
}

/// What a map says of an axis other than its first, if TMA can step along it.
pub fn mapped_stride(element: ElementType, extent: usize, stride: isize) -> Option<usize> {
    // The stride of an axis with one index is never used, but is checked.
    let stride = if extent == 1 { PACK_BYTES } else { usize::try_from(stride).ok()? };
    let bytes = stride.checked_mul(element.size())?;
    (bytes.is_multiple_of(PACK_BYTES) && (1..1 << 40).contains(&bytes)).then_some(stride)
}

/// A tensor that TMA can address, with the first axis along its lines.
#[derive(Debug, Clone, Copy)]
pub struct Map<const N: usize> {
    at: Place,
    element: ElementType,
    shape: [usize; N],
    strides: [usize; N],
}

impl<const N: usize> Map<N> {
    /// Each of the map's axes runs through some of the tensor's.
    pub fn new<const M: usize>(tensor: Tensor<Place, M>, axes: [&[usize]; N]) -> Option<Self> {
        let (Tensor { at, element, .. }, shape) = (tensor, axes.map(|axes| tensor.count(axes)));
        let mut strides = [1; N];
        for axis in 1..N {
            let stride = tensor.merged_stride(axes[axis])?;
            strides[axis] = mapped_stride(element, shape[axis], stride)?;
        }
        let has_lines = shape[0] == 1 || tensor.merged_stride(axes[0]) == Some(1);
        (has_lines && at.is_aligned_to(PACK_BYTES)).then_some(Self { at, element, shape, strides })
    }

    /// The same for the first of some planes. The others follow it along the last axis.
    pub fn of_planes<const M: usize>(planes: Parts<M>, axes: [&[usize]; N]) -> Option<Self> {
        let mut map = Self::new(planes.first, axes)?;
        if planes.count > 1 {
            map.strides[N - 1] = planes.stride / map.shape[N - 1];
            map.shape[N - 1] *= planes.count;
        }
        Some(map)
    }

    /// The share of its lines that straddle two of the cache's, if the first one does not.
    pub fn straddling_share(&self) -> f64 {
        let pitch = (self.strides[1] * self.element.size()) | LINE_BYTES as usize;
        1.0 - f64::from(1 << pitch.trailing_zeros()) / f64::from(LINE_BYTES)
    }

    /// Whether some of its lines even start within a sector.
    pub fn splits_sectors(&self) -> bool {
        !(self.strides[1] * self.element.size()).is_multiple_of(SECTOR_BYTES)
    }

    /// How many times as long one of its lines takes to load as a whole line of the cache.
    pub fn line_cost(&self, costs: &ProductCosts) -> f64 {
        let straddling = if self.splits_sectors() { costs.split_sectors } else { costs.straddling };
        1.0 + self.straddling_share() * (straddling - 1.0)
    }

    /// The tensor in a call.
    pub fn source(&self, running: &Running<'_>) -> TensorMapSource<N> {
        let Self { at, element, shape, strides } = *self;
        TensorMapSource { address: running.address_of(at), element, shape, strides }
    }

    /// A map whose copies move boxes of this shape.
    pub fn tiled(&self, running: &Running<'_>, tile: [u32; N]) -> Result<TensorMap> {
        Ok(TensorMap::tiled(running.device(), &self.source(running), tile)?)
    }
}

/// The map that waves store their 16 rows through, if the output has one.
pub fn output_map(map: Option<Map<3>>, running: &Running<'_>) -> Result<TensorMap> {
    map.map_or(Ok(TensorMap::default()), |map| {
        map.tiled(running, [LINE_ELEMENTS, ROWS_PER_WAVE, 1])
    })
}
