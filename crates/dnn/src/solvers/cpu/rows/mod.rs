//! The CPU solver for short sums with the channels last. It writes the result row by row in one
//! pass, whatever the stride, and fills the vectors with the channels of a pixel.

mod piece;
mod runs;

use pulp::Arch;
use wavelane_hal::{ElementType, Layout, Properties, threads};
use wavelane_kcache::select::{Declined, Solver};
use wavelane_primitives::chain::CHAIN_GRAIN;
use wavelane_primitives::host::kernel::{Sum, register_lanes};
use wavelane_primitives::host::memory::{Results, Run as Outputs};
use wavelane_primitives::plan::{Outcome, Plan, Running};

use super::{Host, require_ordinary, run_along, staging, sum_type};
use crate::Direction;
use crate::form::Form;
use crate::solvers::Offers;
use crate::tensor::{CHANNEL, GROUP, OUTER, Tensor, X, Y, Z};
use piece::{PIXELS, Piece};
use runs::{Run, Sums};

/// The outputs of a piece of a row, which stay in the first cache.
const PIECE: usize = 4096;

pub(in crate::solvers) struct Rows;

impl Solver<Form> for Rows {
    fn name(&self) -> &'static str {
        "direct/cpu-rows"
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        require_ordinary(form, device)?;
        Declined::unless(form.direction != Direction::BackwardWeights, "makes no weight gradient")?;
        Declined::unless(form.depth() <= CHAIN_GRAIN, "needs short sums")?;
        let is_packed = matches!(form.result().merged_stride(&[CHANNEL, GROUP]), Some(0 | 1));
        Declined::unless(is_packed, "needs the result's channels last")?;
        Ok(vec![Plan::offer("", device, |plan| write(plan, form))?])
    }
}

fn write(plan: &mut Plan<'_>, form: &Form) -> Outcome {
    let (sum, mut sums) = (sum_type(form.element()), Sums::of(form));
    let ([along, across], is_depthwise) = (sums.axes(), sums.is_depthwise());
    if sums.input.element != sum || (is_depthwise && sums.input.strides[GROUP] != 1) {
        sums.input = staging::channels_last(plan, sums.input, sum);
    }
    let [along, across] = [along, across].map(|axis| if axis == CHANNEL { OUTER } else { axis });
    if sums.filter.element != sum || !matches!(sums.filter.merged_stride(&[along]), Some(0 | 1)) {
        sums.filter = staging::reordered(plan, sums.filter, sum, [along, CHANNEL, X, Y, Z, across]);
    }
    let seconds = plan.shared_seconds(seconds(plan, &sums), pieces(&sums.output).0.len());
    let ending = form.ending;
    plan.on_host(seconds, move |running| {
        let results = Results::new(running, sums.output, ending);
        match sum {
            ElementType::F32 => solve::<f32>(running, &sums, results),
            _ => solve::<f64>(running, &sums, results),
        }
    });
    Ok(())
}

/// On one thread.
fn seconds(plan: &Plan<'_>, sums @ Sums { input, output, .. }: &Sums) -> f64 {
    let (costs, [columns, members]) = (&plan.costs.host, sums.axes().map(|it| output.shape[it]));
    let lanes = register_lanes() * size_of::<f32>() / input.element.size();
    let runs = sums.runs(0..output.shape[X]);
    let blocks = |run: &Run| (run.pixels / PIXELS + run.pixels % PIXELS) as f64;
    let term = if sums.is_depthwise() { costs.row_depthwise_term } else { costs.row_term };
    let above = sums.mean_taps(Z) * sums.mean_taps(Y);
    let of_run = |run: &Run| {
        let terms = above * run.terms.len() as f64;
        blocks(run) * (costs.row_block + terms * costs.row_weight)
            + run.pixels as f64 * (costs.row_output + terms * term)
    };
    let of_row = (members * columns.div_ceil(lanes)) as f64 * runs.iter().map(of_run).sum::<f64>();
    output.count(&[OUTER, Z, Y]) as f64 * of_row + pieces(output).0.len() as f64 * costs.stretch
}

/// The pieces of all the rows, and the pixels of one.
fn pieces(output: &Tensor) -> (Layout<4>, usize) {
    let [groups, images, channels, depth, height, width] = output.shape;
    let pixels = (PIECE / (groups * channels)).max(16 * PIXELS).min(width);
    (Layout::row_major([images, depth, height, width.div_ceil(pixels)]), pixels)
}

fn solve<S: Sum>(running: &Running<'_>, sums @ Sums { output, .. }: &Sums, results: Results<'_>) {
    let [input, filter] = [sums.input, sums.filter].map(|tensor| Host::new(running, tensor));
    let ((pieces, width), channels) = (pieces(output), output.count(&[CHANNEL, GROUP]));
    let span = |piece: usize| piece * width..output.shape[X].min((piece + 1) * width);
    let runs = Vec::from_iter((0..pieces.shape[3]).map(|piece| sums.runs(span(piece))));
    threads::for_each_stretch(pieces.len(), &|ranks| {
        let (bare, mut above) = (results.taking::<S>(), Vec::new());
        let mut room = vec![S::ZERO; if bare.is_some() { 0 } else { width * channels }];
        for [image, z, y, piece] in ranks.map(|rank| pieces.nth_index(rank)) {
            let at = [0, image, 0, z, y, piece * width];
            sums.list_rows(&mut above, [z, y]);
            Arch::new().dispatch(Piece {
                sums,
                input: input.at(image as isize * sums.input.strides[OUTER]),
                filter: filter.at(0),
                output: match bare {
                    Some(start) => (start.wrapping_offset(output.position(at)), output.strides[X]),
                    None => (room.as_mut_ptr(), channels as isize),
                },
                above: &above,
                runs: &runs[piece],
            });
            for (x, pixel) in span(piece).zip(room.chunks(channels)) {
                let run = run_along(output, [0, image, 0, z, y, x], CHANNEL);
                // SAFETY: the pixel's channels are neighbours in the result, and this thread's alone.
                unsafe { results.write(Outputs { stride: 1, channel_step: 1, ..run }, pixel) };
            }
        }
    });
}
