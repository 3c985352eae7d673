//! This crate's HIP headers.

use wavelane_kcache::{Source, embed};

/// The headers that a kernel may include once it is
/// [given them](wavelane_kcache::Kernel::with_headers).
pub static HEADERS: &[Source] = &[
    embed!("arch/", "chunks.h"),
    embed!("arch/", "chunks_amd.h"),
    embed!("arch/", "chunks_nvidia.h"),
    embed!("arch/", "hopper.h"),
    embed!("arch/", "hopper_nvidia.h"),
    embed!("arch/", "matrix.h"),
    embed!("arch/", "matrix_amd.h"),
    embed!("arch/", "matrix_nvidia.h"),
    embed!("arch/", "pairs.h"),
    embed!("arch/", "rough.h"),
    embed!("epilogue/", "activation.h"),
    embed!("epilogue/", "epilogue.h"),
    embed!("epilogue/", "hopper_writer.h"),
    embed!("epilogue/", "output.h"),
    embed!("epilogue/", "piece_writer.h"),
    embed!("gemm/", "gemm.h"),
    embed!("gemm/", "gemm_mapped.h"),
    embed!("mainloop/", "chains.h"),
    embed!("mainloop/", "hopper_double_loop.h"),
    embed!("mainloop/", "hopper_loop.h"),
    embed!("mainloop/", "hopper_pipeline.h"),
    embed!("mainloop/", "matrix_loop.h"),
    embed!("mainloop/", "portable_loop.h"),
    embed!("mainloop/", "split.h"),
    embed!("mainloop/", "tile_grid.h"),
    embed!("primitives/", "axes.h"),
    embed!("primitives/", "counting.h"),
    embed!("primitives/", "engine.h"),
    embed!("primitives/", "operands.h"),
    embed!("primitives/", "rows.h"),
    embed!("primitives/", "teams.h"),
    embed!("primitives/", "totals.h"),
    embed!("tile/", "chained_tile.h"),
    embed!("tile/", "register_tile.h"),
    embed!("tile/", "shared_tile.h"),
    embed!("tile/", "staged_sums.h"),
];
