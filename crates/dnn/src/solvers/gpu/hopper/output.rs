//! The host's side of hopper_output.h.

use wavelane_primitives::tiling::Divisor;

use crate::solvers::gpu::product::OutputParams;

pub(super) const MOST_PHASES: usize = 4;

/// Mirrors `Lattice`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Lattice {
    pub offset: isize,
    pub extents: [u32; 2],
}

impl Lattice {
    pub const WHOLE: Self = Self { offset: 0, extents: [u32::MAX; 2] };
}

/// Mirrors `Output`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct HopperOutput {
    pub product: OutputParams,
    pub lattices: [Lattice; MOST_PHASES],
    pub row_stride: usize,
    pub groups: Divisor,
    pub first_blank: u32,
    pub all_phases: u32,
    pub has_packs: u32,
}
