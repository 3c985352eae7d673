//! This crate's HIP headers.

use wavelane_kcache::{Source, embed};

/// The headers that a kernel may include once it is
/// [given them](wavelane_kcache::Kernel::with_headers).
pub static HEADERS: &[Source] = &[
    embed!("activation.h"),
    embed!("axes.h"),
    embed!("elementary.h"),
    embed!("engine.h"),
    embed!("epilogue.h"),
    embed!("hopper.h"),
    embed!("hopper_double.h"),
    embed!("hopper_nvidia.h"),
    embed!("hopper_pipeline.h"),
    embed!("hopper_product.h"),
    embed!("matrix.h"),
    embed!("matrix_amd.h"),
    embed!("matrix_nvidia.h"),
    embed!("matrix_panel.h"),
    embed!("matrix_product.h"),
    embed!("split.h"),
    embed!("teams.h"),
    embed!("tile_grid.h"),
    embed!("tiled_product.h"),
    embed!("totals.h"),
];
