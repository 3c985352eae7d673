//! The host's side of hopper_output.h.

use wavelane_kcache::{apply, mirrored};
use wavelane_primitives::tiling::Divisor;

use crate::solvers::gpu::product::OutputParams;

pub(super) const MOST_PHASES: usize = 4;

/// Mirrors `Lattice`.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Lattice {
    pub offset: isize,
    #[hip("width height")]
    pub extents: [u32; 2],
}

impl Lattice {
    pub const WHOLE: Self = Self { offset: 0, extents: [u32::MAX; 2] };
}

/// Mirrors `Output`.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct HopperOutput {
    #[hip("")]
    pub product: OutputParams,
    pub lattices: [Lattice; MOST_PHASES],
    pub row_stride: usize,
    pub groups: Divisor,
    pub first_blank: u32,
    #[hip("phases")]
    pub all_phases: u32,
    pub has_packs: u32,
}
