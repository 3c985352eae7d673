//! Running a product: repacking, the main loop, and merging.

use wavelane_hal::{Access, DevicePtr, ElementType, Stream, TensorMap};
use wavelane_kcache::{Launch, Loader, Result, apply, mirrored};
use wavelane_primitives::tiling::{HopperTile, MainLoop, TileGrid};

use super::input::{Input, InputParams};
use super::repack::Staged;
use super::{Kind, Schedule, kernel};
use crate::gemm::merge::{Merge, Merging};
use crate::gemm::problem::{OutputParams, Plan, Problem, Product};

/// All that an offer has settled. Its scratch has the copies of A and B, and then the slots.
#[derive(Clone, Copy)]
pub(super) struct Design {
    pub problem: Problem,
    pub tile: &'static HopperTile,
    pub schedule: Schedule,
    pub inputs: [Input; 2],
    pub merging: Option<Merging>,
    /// Present if TMA stores the output.
    pub output_strides: Option<[usize; 3]>,
}

impl Design {
    fn copy_bytes(&self) -> usize {
        self.inputs.iter().map(|input| input.staging.workspace()).sum()
    }

    pub fn workspace(&self) -> usize {
        self.copy_bytes()
            + self.schedule.grid.stream_k.sums() * self.problem.element.compute().size()
    }

    pub fn prepare(self, loader: Loader<'_>) -> Result<Box<dyn Plan>> {
        let (Self { problem, tile, .. }, [a, b]) = (self, self.inputs.map(|input| input.staging));
        let kernel = kernel(problem.element, tile, problem.orders(), self.schedule.kind);
        let merge = self.merging.map(|merging| merging.prepare(loader, problem.element));
        Ok(Box::new(HopperPlan {
            design: self,
            a: a.prepare(loader, 0)?,
            b: b.prepare(loader, a.workspace())?,
            launch: loader.prepare(&kernel, tile.geometry_of(self.schedule.blocks))?,
            merge: merge.transpose()?,
        }))
    }
}

/// Mirrors `MappedGemm` in gemm_mapped.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Params {
    a_map: TensorMap,
    b_map: TensorMap,
    output_map: TensorMap,
    grid: TileGrid,
    output: OutputParams,
    #[hip("a b")]
    inputs: [InputParams; 2],
    output_is_mapped: u32,
}

struct HopperPlan {
    design: Design,
    a: Staged<3>,
    b: Staged<3>,
    launch: Launch,
    merge: Option<Merge>,
}

impl Plan for HopperPlan {
    fn chain(&self, depth: usize) -> usize {
        let Design { problem, tile, schedule, inputs: [a, _], .. } = &self.design;
        let (stream_k, step) = (schedule.grid.stream_k, a.step_depth as usize);
        let run =
            if stream_k.whole_tiles == 0 { stream_k.steps_in_run.get() * step } else { depth };
        match tile.main_loop {
            MainLoop::Double { .. } if problem.element == ElementType::F32 => 1,
            MainLoop::Split => run / step,
            _ => run.min(depth),
        }
    }

    fn workspace(&self) -> usize {
        self.design.workspace()
    }

    unsafe fn run(
        &self,
        stream: &Stream,
        product: &Product<'_>,
        scratch: Option<Access<'_>>,
    ) -> Result<()> {
        let device = stream.device();
        let Design { problem, tile, schedule, inputs: [a, b], output_strides, .. } = &self.design;
        let Some(((a_first, _), (b_first, _))) = product.a.spacing().zip(product.b.spacing())
        else {
            unreachable!("listed inputs were declined");
        };
        // SAFETY: the caller vouches for the layouts, and the scratch has room for both copies.
        let (a_source, b_source) = unsafe {
            (self.a.run(stream, a_first, scratch)?, self.b.run(stream, b_first, scratch)?)
        };

        let (mut grid, output) = (schedule.grid, product.output_params());
        let slots = scratch.map(|scratch| scratch.byte_offset(self.design.copy_bytes() as isize));
        grid.stream_k.slots = slots.map_or(DevicePtr::NULL, |slots| slots.address());
        let b_lines = if schedule.kind == Kind::Paired { b.step_depth } else { tile.columns };
        let params = Params {
            a_map: TensorMap::tiled(device, &a_source, a.piece(tile.rows))?,
            b_map: TensorMap::tiled(device, &b_source, b.piece(b_lines))?,
            output_map: HopperTile::output_map(
                device,
                problem.element,
                product.c.origin_params().data,
                problem.extents,
                *output_strides,
            )?,
            grid,
            output,
            inputs: [a.params(tile.rows), b.params(tile.columns)],
            output_is_mapped: output_strides.is_some().into(),
        };
        let mut accesses = product.accesses();
        accesses.extend(scratch);
        // SAFETY: the maps and the grid keep the kernels within these operands and the scratch.
        unsafe {
            self.launch.run(stream, &params, &accesses)?;
            self.merge.iter().try_for_each(|merge| merge.run(stream, grid, output, &accesses))
        }
    }
}
