//! The GPUs that the simulator can pose as.

use std::sync::LazyLock;

pub struct Architecture {
    pub target: String,
    pub wave_size: usize,
    pub static_shared_bytes: usize,
    pub shared_bytes: usize,
}

/// Few, so that persistent and grid-stride kernels loop even on small problems.
pub const COMPUTE_UNITS: usize = 4;
pub const MEMORY_BYTES: usize = 4 << 30;
pub const THREADS_PER_BLOCK: usize = 1024;

impl Architecture {
    pub fn named(target: &str) -> Self {
        let is_nvidia = target.starts_with("sm_");
        let static_shared_bytes = if is_nvidia { 48 << 10 } else { 64 << 10 };
        Self {
            target: target.to_owned(),
            wave_size: if target.starts_with("gfx9") { 64 } else { 32 },
            static_shared_bytes,
            shared_bytes: if target.starts_with("sm_90") { 227 << 10 } else { static_shared_bytes },
        }
    }
}

pub static DEVICES: LazyLock<Vec<Architecture>> = LazyLock::new(|| {
    let list = std::env::var("HIPSIM_DEVICES").unwrap_or_else(|_| "gfx942,gfx1100,sm_90a".into());
    list.split(',').filter(|name| !name.is_empty()).map(Architecture::named).collect()
});
