//! The tiles of matrix_product.h: MFMA, WMMA and `mma.sync`.

use std::sync::LazyLock;

use wavelane_hal::{Architecture, ElementType};

use super::PortableTile;

/// Mirrors `Unit` in matrix.h.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MatrixUnit {
    /// gfx90a.
    Cdna2 = 1,
    /// gfx942 and gfx950.
    Cdna3,
    /// gfx11.
    Rdna3,
    /// gfx12.
    Rdna4,
    /// The other NVIDIA GPUs from sm_80 on.
    Ampere,
    /// sm_90.
    Hopper,
}

/// Each unit's types, and the multiply-adds that its vendor states for a compute unit in a cycle.
const PEAKS: &[(MatrixUnit, &[(ElementType, f64)])] = {
    use ElementType::*;
    use MatrixUnit::*;
    &[
        (Cdna2, &[(F16, 512.0), (Bf16, 512.0), (F32, 128.0), (F64, 128.0), (I8, 512.0)]),
        (Cdna3, &[(F16, 1024.0), (Bf16, 1024.0), (F32, 128.0), (F64, 128.0), (I8, 2048.0)]),
        (Rdna3, &[(F16, 512.0), (Bf16, 512.0)]),
        (Rdna4, &[(F16, 1024.0), (Bf16, 1024.0)]),
        (Ampere, &[(F16, 1024.0), (Bf16, 1024.0), (F64, 64.0), (I8, 2048.0)]),
        (Hopper, &[(F16, 1024.0), (Bf16, 1024.0), (F64, 128.0), (I8, 2048.0)]),
    ]
};

impl MatrixUnit {
    /// An architecture that is not listed may have changed the instructions, and so has none.
    pub fn of(target: &Architecture, element: ElementType) -> Option<Self> {
        let is = |family: &str| {
            target.processor() == family || target.fit(&Architecture::new(family)).is_some()
        };
        match target.processor() {
            "gfx90a" => Some(Self::Cdna2),
            "sm_90" | "sm_90a" => Some(Self::Hopper),
            "sm_80" => Some(Self::Ampere),
            _ if is("gfx9-4-generic") => Some(Self::Cdna3),
            _ if is("gfx11-generic") => Some(Self::Rdna3),
            _ if is("gfx12-generic") => Some(Self::Rdna4),
            // The rest have the f64 instruction, but little hardware behind it.
            _ => (is("compute_80") && element != ElementType::F64).then_some(Self::Ampere),
        }
    }

    fn tiles(self, element: ElementType, peak: f64) -> Vec<PortableTile> {
        let (wave_size, wave_tile) = match self {
            Self::Cdna2 | Self::Cdna3 => (64, 64 * 64),
            Self::Rdna3 | Self::Rdna4 => (32, 32 * 64),
            Self::Ampere | Self::Hopper => (32, 64 * 32),
        };
        // RDNA 3 holds every operand twice, which leaves no registers for deeper panels.
        let line_bytes = if self == Self::Rdna3 { 32 } else { 64 };
        // Narrow elements leave less arithmetic to hide the loads behind.
        let efficiency = if element.size() < 4 { 0.35 } else { 0.68 };
        let tile = |(side, share_of_peak): (u32, f64)| {
            let threads = side * side / wave_tile * wave_size;
            PortableTile {
                rows: side,
                columns: side,
                depth: line_bytes / element.size() as u32,
                unit: Some(self),
                thread: [4, side * side / threads / 4],
                sum_bytes: element.compute().size() as u32,
                shared_bytes: 4 * side * (line_bytes + 16),
                blocks_per_unit: (256 / threads).max(1),
                rate: peak * efficiency * share_of_peak,
            }
        };
        [(128, 1.0), (64, 0.9)].map(tile).into()
    }
}

impl PortableTile {
    /// The tiles on this target's matrix instructions, largest first.
    pub fn on_matrix_cores(element: ElementType, target: &Architecture) -> &'static [Self] {
        type Key = (MatrixUnit, ElementType);
        static TILES: LazyLock<Vec<(Key, Vec<PortableTile>)>> = LazyLock::new(|| {
            let of_unit = |&(unit, peaks): &(MatrixUnit, &'static [(ElementType, f64)])| {
                peaks
                    .iter()
                    .map(move |&(element, peak)| ((unit, element), unit.tiles(element, peak)))
            };
            PEAKS.iter().flat_map(of_unit).collect()
        });
        let wanted = MatrixUnit::of(target, element).map(|unit| (unit, element));
        TILES.iter().find(|(key, _)| Some(*key) == wanted).map_or(&[], |(_, tiles)| tiles)
    }
}
