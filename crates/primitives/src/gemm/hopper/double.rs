//! A launch on Hopper's `f64` tensor cores. Its threads copy the operands that TMA cannot address.

use wavelane_kcache::{apply, mirrored};

use super::{Blocks, kernel, mapped};
use crate::gemm::Problem;
use crate::gemm::matrix::repacked;
use crate::gemm::problem::{Lines, LinesParams, fine_and_coarse, is_dense_along_fine, shared_like};
use crate::plan::{Outcome, Plan, Running};
use crate::product::{Copies, Product, Repacking, Schedule};
use crate::{Flag, Start};

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Params {
    #[hip("")]
    common: mapped::Params,
    lines: [LinesParams; 2],
    is_mapped: Flag,
}

/// Complex numbers need only be aligned as their parts are, but are copied whole.
fn can_be_copied(lines: &Lines) -> bool {
    let [_, coarse] = fine_and_coarse(lines);
    is_dense_along_fine(lines)
        && i32::try_from(lines.strides[coarse]).is_ok()
        && (!lines.element.is_complex() || lines.at.start == Start::Aligned)
}

pub(super) fn write(
    plan: &mut Plan<'_>,
    problem: Problem,
    product: Product,
    schedule: Schedule,
) -> Outcome {
    let tile = product.tile;
    let write_mapped = |plan: &mut Plan<'_>| {
        mapped::write(
            plan,
            &problem,
            product.clone(),
            schedule,
            Blocks::Single,
            move |common, running| Params {
                common,
                lines: problem.lines(running),
                is_mapped: true.into(),
            },
        )
    };
    if tile.element.is_complex() {
        write_copied(plan, problem, product, schedule)
    } else if problem.inputs.iter().all(|&input| mapped::map_in_place(input, tile).is_some()) {
        write_mapped(plan)
    } else {
        // TMA is a little quicker, which repays repacking the operands of a large product.
        let copied = plan.part(|plan| write_copied(plan, problem, product.clone(), schedule));
        plan.append_quickest(vec![copied, plan.part(write_mapped)])
    }
}

fn write_copied(
    plan: &mut Plan<'_>,
    mut problem: Problem,
    mut product: Product,
    schedule: Schedule,
) -> Outcome {
    let mut copies = Copies::new(Repacking::Same);
    for input in problem.inputs.iter_mut().filter(|input| !can_be_copied(input)) {
        let copy = repacked(plan, &mut copies, *input, fine_and_coarse(input))?;
        *input = shared_like(*input, copy.first);
    }
    copies.write(plan);
    product.loading.gathered_lines = product.loading.lines;
    product.loading.slowdown = plan.costs.product.copying;
    let tile = product.tile;
    product.launch(plan, schedule, move || {
        let params = move |running: &Running<'_>, grid, output| {
            let scales = running.epilogue(problem.ending).scales_params();
            let common = mapped::Params::without_maps(grid, output, scales);
            Ok(Params { common, lines: problem.lines(running), is_mapped: false.into() })
        };
        (kernel(problem.types(), tile, problem.orders(), Blocks::Single), params)
    });
    Ok(())
}
