//! One operand of a product, as TMA loads it.

use wavelane_kcache::select::Declined;
use wavelane_kcache::{apply, mirrored};
use wavelane_primitives::tiling::LINE_BYTES;

use super::repack::{Parts, Staging};
use crate::gemm::problem::{Operand, Problem};

#[derive(Clone, Copy)]
pub(super) struct Input {
    pub staging: Staging<3>,
    /// The elements in a line of shared memory.
    pub step_depth: u32,
    /// Rows of A, or columns of B.
    lines: usize,
    members: usize,
    is_along_depth: bool,
}

/// Mirrors `MappedInput` in gemm_mapped.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct InputParams {
    batch_step: u32,
    plane_step: u32,
    slabs: u32,
}

impl Input {
    pub fn new(
        problem: &Problem,
        operand: &Operand,
        lines: usize,
        parts: Parts,
    ) -> Result<Self, Declined> {
        let &Operand { between_lines, within_line, is_along_lines, is_aligned, .. } = operand;
        let batch =
            operand.between_members.ok_or(Declined::new("cannot follow a list of addresses"))?;
        let (members, depth) =
            (if batch == 0 { 1 } else { problem.extents.batch }, problem.extents.depth);
        let (shape, strides) = if is_along_lines {
            ([depth, lines, members], [within_line, between_lines, batch])
        } else {
            ([lines, depth, members], [between_lines, within_line, batch])
        };
        let staging = Staging::new(problem.element, parts, shape, strides, is_aligned)?;
        let step_depth = LINE_BYTES / staging.read_element().size() as u32;
        Ok(Self { staging, step_depth, lines, members, is_along_depth: is_along_lines })
    }

    /// The lines of shared memory that a step fills. TMA is slow to make up zeros, so
    /// it loads no more of a tile than the operand can have.
    pub fn loaded_lines(&self, tile_lines: u32) -> u32 {
        let lines = self.lines.min(tile_lines as usize) as u32;
        if self.is_along_depth { lines } else { lines.next_multiple_of(self.step_depth) }
    }

    /// What one copy moves.
    pub fn piece(&self, tile_lines: u32) -> [u32; 3] {
        let lines =
            if self.is_along_depth { self.loaded_lines(tile_lines) } else { self.step_depth };
        [self.step_depth, lines, 1]
    }

    pub fn params(&self, tile_lines: u32) -> InputParams {
        InputParams {
            batch_step: (self.members > 1).into(),
            plane_step: self.members as u32,
            slabs: self.loaded_lines(tile_lines) / self.step_depth,
        }
    }
}
