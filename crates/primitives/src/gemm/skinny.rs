//! The solver for a large 16-bit matrix times a few rows or columns, as in decoding.

use wavelane_hal::{Architecture, Geometry, Properties};
use wavelane_kcache::select::cost::{bytes_to_seconds, cycles_to_seconds, overlapped};
use wavelane_kcache::select::{Declined, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};

use super::problem::{LinesParams, has_packs};
use super::{HALVES, Offers, Problem, Types};
use crate::Flag;
use crate::counting::Divisor;
use crate::plan::{Plan, Running};
use crate::product::{Extents, MatrixUnit, OutputParams};

static SOURCE: Source = embed!("gemm/", "gemm_skinny.hip");
const THREADS: u32 = 512;
const BLOCKS_PER_UNIT: usize = 2;
/// Of each operand, in a block.
const LINES: usize = 16;
/// What a block has in flight at once.
const DEPTH_OF_ROUND: usize = 1024;

fn kernel(types: Types, unit: MatrixUnit) -> Kernel {
    unit.configure(types.template(&SOURCE, "wl::GemmSkinny").with_params::<Params>())
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    output: OutputParams,
    many: LinesParams,
    few: LinesParams,
    blocks_in_member: Divisor,
    has_few_rows: Flag,
}

pub(super) struct Skinny;

impl Solver<Problem> for Skinny {
    fn name(&self) -> &'static str {
        "skinny"
    }

    fn offers(&self, &problem: &Problem, device: &Properties) -> Offers {
        let (types, Extents { batch, rows, columns, depth }) = (problem.types(), problem.extents());
        Declined::unless(HALVES.contains(&types.element), "takes only f16 and bf16")?;
        let unit = MatrixUnit::of(&device.architecture, types.element);
        let unit = unit.ok_or(Declined::new("needs matrix instructions"))?;
        Declined::unless(rows.min(columns) <= LINES, "needs at most 16 rows or columns")?;
        Declined::unless(
            problem.orders().0 == [true; 2],
            "needs inputs that are contiguous along the depth",
        )?;
        Declined::unless(problem.inputs.iter().all(has_packs), "needs inputs in aligned packs")?;
        Declined::unless(depth > 0, "has nothing to multiply")?;
        problem.require_short_chains((THREADS / unit.wave_size()) as usize)?;
        let in_member = rows.max(columns).div_ceil(LINES);
        let blocks = batch * in_member;
        let largest = blocks.saturating_mul(THREADS as usize).max(depth);
        Declined::unless(largest < Divisor::LIMIT / 2, "has 32-bit indices")?;

        let offer = Plan::offer("", device, |plan| {
            let costs = &plan.costs.gemm;
            let turns = blocks.div_ceil(BLOCKS_PER_UNIT * device.compute_units.max(1) as usize);
            let turn =
                depth.div_ceil(DEPTH_OF_ROUND) as f64 * costs.skinny_round + costs.skinny_writing;
            let streaming =
                costs.skinny_streaming + costs.skinny_per_line * rows.min(columns) as f64;
            let seconds = overlapped([
                cycles_to_seconds(device, turns as f64 * turn),
                streaming * bytes_to_seconds(device, problem.bytes()),
            ]);
            plan.launch(costs.skinny_seconds + seconds, move || {
                let (output, blocks_in_member) =
                    (problem.output().prepared(), Divisor::new(in_member));
                let params = move |running: &Running<'_>| {
                    let ([a, b], output) = (problem.lines(running), output.params(running));
                    let (many, few) = if rows <= columns { (b, a) } else { (a, b) };
                    Ok(Params {
                        output,
                        many,
                        few,
                        blocks_in_member,
                        has_few_rows: (rows <= columns).into(),
                    })
                };
                (kernel(types, unit), Geometry::strided(blocks, THREADS).starting_early(), params)
            });
            Ok(())
        });
        Ok(vec![offer?.architecture_specific()])
    }

    fn kernels(&self, target: &Architecture) -> Vec<Kernel> {
        let of_types = |types: Types| Some(kernel(types, MatrixUnit::of(target, types.element)?));
        Types::all(HALVES).filter_map(of_types).collect()
    }
}
