//! The matrix cores that matrix_loop.h runs on: MFMA, WMMA and `mma.sync`.

use wavelane_hal::{Architecture, ElementType};
use wavelane_kcache::Kernel;

use super::{MainLoop, Tile};

/// Mirrors `Unit` in matrix.h.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum MatrixUnit {
    /// gfx908.
    Cdna1 = 1,
    /// gfx90a.
    Cdna2,
    /// gfx942, and code for both it and gfx950.
    Cdna3,
    /// gfx950.
    Cdna4,
    /// gfx11.
    Rdna3,
    /// gfx12.
    Rdna4,
    /// The other NVIDIA GPUs from sm_80 on.
    Ampere,
    /// sm_90.
    Hopper,
}

/// A tile's rows and columns, a wave's, the bytes of a line in a step, the stages, and the blocks of
/// a compute unit.
type Shape = ([u32; 2], [u32; 2], u32, u32, u32);

/// All fit the 99 KiB of sm_86, sm_89 and sm_120.
const NVIDIA: &[Shape] = &[
    ([128, 256], [64, 64], 64, 4, 1),
    ([128, 128], [64, 64], 128, 3, 2),
    ([128, 64], [64, 32], 128, 3, 3),
    ([64, 128], [32, 64], 128, 3, 3),
    ([64, 64], [32, 32], 128, 3, 4),
];
const CDNA: &[Shape] = &[
    ([256, 256], [128, 64], 64, 2, 1),
    ([128, 128], [64, 64], 64, 2, 2),
    ([128, 64], [64, 32], 64, 2, 3),
    ([64, 64], [32, 32], 128, 2, 4),
];
const RDNA: &[Shape] = &[
    ([128, 128], [64, 64], 64, 2, 4),
    ([128, 64], [64, 32], 64, 2, 5),
    ([64, 64], [32, 32], 128, 2, 4),
];
/// For `f32` and `f64`, whose instructions are slow enough for small tiles.
const WIDE: &[Shape] = &[([128, 128], [32, 64], 64, 2, 1), ([64, 64], [32, 32], 64, 2, 3)];
/// For `f32` in split precision.
const SPLIT: &[Shape] = &[([128, 128], [32, 64], 128, 2, 1), ([64, 64], [32, 32], 128, 2, 3)];
/// CDNA 3 has the shared memory for one block of the smaller.
const SMALL_SPLIT: &[Shape] = &[([64, 64], [32, 32], 128, 2, 1)];

impl MatrixUnit {
    /// An architecture that is not listed may have changed the instructions, and so has none.
    pub fn of(target: &Architecture, element: ElementType) -> Option<Self> {
        let is = |family: &str| {
            target.processor() == family || target.fit(&Architecture::new(family)).is_some()
        };
        let unit = match target.processor() {
            "gfx908" => Self::Cdna1,
            "gfx90a" => Self::Cdna2,
            // The two cards that it is for have different kinds of fp8.
            "gfx9-4-generic" if element.is_fp8() => return None,
            "gfx942" | "gfx9-4-generic" => Self::Cdna3,
            "gfx950" => Self::Cdna4,
            "sm_90" | "sm_90a" => Self::Hopper,
            "sm_80" => Self::Ampere,
            _ if is("gfx11-generic") => Self::Rdna3,
            _ if is("gfx12-generic") => Self::Rdna4,
            // The rest have the f64 instruction, but little hardware behind it.
            _ if is("compute_80") && element != ElementType::F64 => Self::Ampere,
            _ => return None,
        };
        unit.peak(element).map(|_| unit)
    }

    /// That of a target on which split precision can gain: its `bf16` is over six times as fast as
    /// its `f32`.
    pub fn splitting(target: &Architecture) -> Option<Self> {
        let is_for_servers = matches!(target.processor(), "sm_80" | "sm_100" | "sm_103");
        let gains = |unit: &Self| {
            is_for_servers || matches!(unit, Self::Cdna3 | Self::Cdna4 | Self::Hopper)
        };
        Self::of(target, ElementType::Bf16).filter(gains)
    }

    /// The multiply-adds that the vendor states for a compute unit in a cycle. Hopper's `mma.sync`
    /// has about five eighths of the rate of its warpgroup products.
    pub(crate) fn peak(self, element: ElementType) -> Option<f64> {
        let [f16, bf16, i8, f32, f64] = match self {
            Self::Cdna1 => [512, 256, 512, 128, 0],
            Self::Cdna2 => [512, 512, 512, 128, 128],
            Self::Cdna3 => [1024, 1024, 2048, 128, 128],
            Self::Cdna4 => [2048, 2048, 4096, 128, 64],
            Self::Rdna3 => [512, 512, 512, 0, 0],
            Self::Rdna4 => [1024, 1024, 2048, 0, 0],
            Self::Ampere => [1024, 1024, 2048, 0, 64],
            Self::Hopper => [1280, 1280, 2560, 0, 128],
        };
        let peak = match element {
            ElementType::F16 => f16,
            ElementType::Bf16 => bf16,
            ElementType::I8 => i8,
            ElementType::F32 => f32,
            ElementType::F64 => f64,
            ElementType::F8E4M3Fnuz | ElementType::F8E5M2Fnuz if self == Self::Cdna3 => 2048,
            ElementType::F8E4M3 | ElementType::F8E5M2
                if matches!(self, Self::Cdna4 | Self::Rdna4) =>
            {
                2048
            }
            _ => 0,
        };
        (peak > 0).then_some(peak.into())
    }

    /// Whether it is one of AMD's.
    pub fn is_amd(self) -> bool {
        !matches!(self, Self::Ampere | Self::Hopper)
    }

    /// The lanes of its waves.
    pub fn wave_size(self) -> u32 {
        if matches!(self, Self::Cdna1 | Self::Cdna2 | Self::Cdna3 | Self::Cdna4) { 64 } else { 32 }
    }

    /// The columns of a 16 × 16 square that one lane has sums of. Mirrors `columns` in register_tile.h.
    pub fn own_columns(self) -> usize {
        if matches!(self, Self::Rdna3 | Self::Rdna4) { 8 } else { 4 }
    }

    /// The bytes of a lane's fragment.
    pub fn fragment_bytes(self) -> usize {
        if self == Self::Rdna3 { 32 } else { 16 }
    }

    /// Adds `unit` to `Config`. AMD's compiler would hold all the constants of an epilogue in scalar
    /// registers throughout, and spill them. It would also call a long lambda, with the sums in memory.
    pub fn configure(self, kernel: Kernel) -> Kernel {
        const FOR_AMD: [&str; 3] =
            ["-disable-machine-licm", "-amdgpu-early-inline-all", "-amdgpu-function-calls=false"];
        let options = FOR_AMD.into_iter().filter(|_| self.is_amd()).flat_map(|it| ["-mllvm", it]);
        options.fold(kernel.with_int("unit", self as u32), Kernel::with_option)
    }

    pub(super) fn tiles(self, element: ElementType) -> Vec<Tile> {
        let shapes = match self {
            _ if element.size() > 2 => WIDE,
            Self::Ampere | Self::Hopper => NVIDIA,
            Self::Rdna3 | Self::Rdna4 => RDNA,
            // Its registers are in two files, and the sums of the largest tile would fill one.
            Self::Cdna1 => &CDNA[1..],
            _ => CDNA,
        };
        // Bytes are transposed through registers, which leaves too few for the largest tiles.
        let is_rare = |&&(_, [rows, columns], ..): &&Shape| {
            element == ElementType::I8 && (rows != columns || rows > 64)
        };
        shapes
            .iter()
            .filter(|shape| !is_rare(shape))
            .map(|&shape| self.tile(element, shape))
            .collect()
    }

    pub(super) fn split_tiles(self) -> Vec<Tile> {
        let shapes = if self == Self::Cdna3 { SMALL_SPLIT } else { SPLIT };
        let tile = |&shape: &Shape| Tile {
            main_loop: MainLoop::Matrix { unit: self, wave: shape.1, is_split: true },
            ..self.tile(ElementType::F32, shape)
        };
        shapes.iter().map(tile).collect()
    }

    /// For 16-bit products with few columns, or with loaders that need many registers.
    pub fn narrow_tiles(self, element: ElementType) -> Vec<Tile> {
        let narrowest = match self {
            Self::Ampere | Self::Hopper => ([128, 32], [32, 32], 128, 3, 3),
            Self::Rdna3 | Self::Rdna4 => ([128, 32], [32, 32], 64, 2, 5),
            _ => ([128, 32], [64, 32], 64, 2, 6),
        };
        let mut tiles = self.tiles(element);
        tiles.retain(|tile| (tile.columns..=128).contains(&tile.rows));
        tiles.push(self.tile(element, narrowest));
        tiles
    }

    /// A tile of one wave, for sums so short that the product is bound by memory.
    pub fn wave_tile(self, element: ElementType) -> Tile {
        self.tile(element, ([32, 32], [32, 32], 64, 2, 16))
    }

    fn tile(self, element: ElementType, shape: Shape) -> Tile {
        let ([rows, columns], wave, mut line_bytes, mut stages, blocks_per_unit) = shape;
        match self {
            // It has the shared memory for deeper steps.
            Self::Cdna4 if element.size() == 2 && rows > 32 => line_bytes = 128,
            Self::Ampere | Self::Hopper if element == ElementType::I8 => {
                (line_bytes, stages) = (64, 2)
            }
            _ => {}
        }
        let depth = line_bytes / element.size() as u32;
        let main_loop = MainLoop::Matrix { unit: self, wave, is_split: false };
        Tile::new(element, [rows, columns, depth], main_loop, [stages, blocks_per_unit])
    }
}
