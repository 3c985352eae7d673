//! The GPU solver for a single row or column of outputs. It needs no matrix cores.

use wavelane_hal::{Architecture, ElementType, Geometry, Properties};
use wavelane_kcache::select::cost::{
    LAUNCH_SECONDS, bytes_to_seconds, cycles_to_seconds, overlapped,
};
use wavelane_kcache::select::{Declined, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};

use super::problem::{LinesParams, has_packs};
use super::{Offers, Problem, Types, require_gpu};
use crate::counting::Divisor;
use crate::plan::{Outcome, Plan, Running, any_of};
use crate::product::{Extents, OutputParams};
use crate::{Flag, PACK_BYTES};

static SOURCE: Source = embed!("gemm/", "gemm_vector.hip");
const THREADS: usize = 512;
const BLOCKS_PER_UNIT: usize = 2;

/// How a block reads the matrix.
#[derive(Clone, Copy)]
struct Reading {
    is_along_depth: bool,
    /// The elements of one load.
    pack: usize,
}

impl Reading {
    /// Eight lines of `f32` fill a sector of memory, and four packs two.
    fn lines(self) -> usize {
        if self.is_along_depth { 8 } else { (4 * self.pack).max(8) }
    }

    /// The threads that share a line's sum.
    fn splits(self) -> usize {
        THREADS / self.lines() * if self.is_along_depth { 1 } else { self.pack }
    }

    /// The depth that a block has in flight at once.
    fn round(self) -> usize {
        self.splits()
            * if self.pack == 1 { 8 } else { 4 * if self.is_along_depth { self.pack } else { 1 } }
    }

    fn kernel(self, types: Types) -> Kernel {
        (types.template(&SOURCE, "wl::GemmVector").with_params::<Params>())
            .with_int("threads", THREADS as u32)
            .with_int("lines", self.lines() as u32)
            .with_int("pack", self.pack as u32)
            .with_flag("along_depth", self.is_along_depth)
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    output: OutputParams,
    matrix: LinesParams,
    vector: LinesParams,
    blocks_in_member: Divisor,
    is_row: Flag,
}

pub(super) struct Vector;

impl Solver<Problem> for Vector {
    fn name(&self) -> &'static str {
        "vector"
    }

    fn offers(&self, &problem: &Problem, device: &Properties) -> Offers {
        let (element, Extents { rows, columns, .. }) = (problem.types().element, problem.extents());
        require_gpu(device)?;
        Declined::unless(ElementType::FLOATS.contains(&element), "takes only real floats")?;
        Declined::unless(rows.min(columns) == 1, "needs a single row or column")?;
        let ([matrix, vector], is_along_depth) = match rows {
            1 => ([problem.inputs[1], problem.inputs[0]], problem.orders().0[1]),
            _ => (problem.inputs, problem.orders().0[0]),
        };
        let pack = PACK_BYTES / element.size();
        let is_packed = has_packs(&matrix) && (!is_along_depth || vector.has_packs(&[2], pack));
        let variants = [("", 1)].into_iter().chain(is_packed.then_some(("packs", pack)));
        any_of(variants.map(|(name, pack)| {
            Plan::offer(name, device, |plan| write(plan, problem, Reading { is_along_depth, pack }))
        }))
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        let mut kernels = Vec::new();
        for types in Types::all(ElementType::FLOATS.iter().copied()) {
            for pack in [1, PACK_BYTES / types.element.size()] {
                kernels.extend(
                    [false, true]
                        .map(|is_along_depth| Reading { is_along_depth, pack }.kernel(types)),
                );
            }
        }
        kernels
    }
}

fn write(plan: &mut Plan<'_>, problem: Problem, reading: Reading) -> Outcome {
    let (Extents { batch, rows, columns, depth }, device, costs) =
        (problem.extents(), plan.device, &plan.costs.gemm);
    problem.require_short_chains(reading.splits())?;
    let in_member = rows.max(columns).div_ceil(reading.lines());
    let blocks = batch * in_member;
    Declined::unless(blocks < Divisor::LIMIT / 2 / THREADS, "has 32-bit indices")?;

    let turns = blocks.div_ceil(BLOCKS_PER_UNIT * device.compute_units.max(1) as usize);
    let rounds = turns as f64 * depth.div_ceil(reading.round()) as f64;
    let streaming = match reading.pack {
        1 => costs.vector_streaming * (4.0 / problem.types().element.size() as f64).max(1.0),
        _ => costs.vector_pack_streaming,
    };
    let seconds = overlapped([
        cycles_to_seconds(device, rounds * costs.vector_round),
        streaming * bytes_to_seconds(device, problem.bytes()),
    ]);
    plan.launch(LAUNCH_SECONDS + seconds, move || {
        let (output, blocks_in_member) = (problem.output().prepared(), Divisor::new(in_member));
        let params = move |running: &Running<'_>| {
            let ([a, b], output) = (problem.lines(running), output.params(running));
            let (matrix, vector) = if rows == 1 { (b, a) } else { (a, b) };
            Ok(Params { output, matrix, vector, blocks_in_member, is_row: (rows == 1).into() })
        };
        let geometry = Geometry::strided(blocks, THREADS as u32).starting_early();
        (reading.kernel(problem.types()), geometry, params)
    });
    Ok(())
}
