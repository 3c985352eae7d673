//! The CPU solver that accepts every problem, and needs no workspace.

use wavelane_hal::{Layout, LongSum, Properties, threads};
use wavelane_kcache::select::Solver;
use wavelane_primitives::cost::Costs;
use wavelane_primitives::host::memory::Results;
use wavelane_primitives::plan::{Plan, Running};

use super::require_cpu;
use super::{Host, run_along};
use crate::Direction;
use crate::form::Form;
use crate::solvers::Offers;
use crate::tensor::{CHANNEL, OUTER, SPATIAL, X};

/// Channels are converted this many at a time.
const CHUNK: usize = 64;

pub(in crate::solvers) struct General;

impl Solver<Form> for General {
    fn name(&self) -> &'static str {
        "direct/cpu-general"
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        require_cpu(device)?;
        let costs = &Costs::of(device).host;
        // A data gradient tries every tap, though with a stride few of them meet a window.
        let visits = form.result().len() as f64 * places(form).len() as f64;
        let seconds = (visits * costs.general_tap
            + form.multiply_adds() * costs.general_multiply_add)
            / f64::from(device.compute_units);
        Ok(vec![Plan::offer("", device, |plan| {
            let form = *form;
            plan.on_host(seconds, move |running| solve(running, &form));
            Ok(())
        })?])
    }
}

fn solve(running: &Running<'_>, form: &Form) {
    let [a, b] = form.inputs().map(|input| Host::new(running, input));
    let result = form.result();
    let results = Results::new(running, result, form.ending);
    let outputs = Layout::row_major(result.shape);
    threads::for_each_item(outputs.len(), |rank| {
        let at = outputs.nth_index(rank);
        // SAFETY: the index is within the result, and is this thread's alone.
        unsafe { results.write(run_along(&result, at, X), &[sum(form, &a, &b, at)]) };
    });
}

/// The taps that a sum goes through, or for a weight gradient the windows.
fn places(form: &Form) -> Layout<3> {
    let tensor = if form.direction == Direction::BackwardWeights { form.y } else { form.w };
    Layout::row_major(SPATIAL.map(|axis| tensor.shape[axis]))
}

/// One element of the result, from the form's two inputs.
unsafe fn sum(form: &Form, a: &Host, b: &Host, at: [usize; 6]) -> f64 {
    let [group, outer, channel, ..] = at;
    let mut sum = LongSum::default();
    for place @ [z, y, x] in places(form).indices() {
        let source = |spatial: usize| {
            let (slide, own) = (form.slides[spatial], at[SPATIAL[spatial]]);
            let source = match form.direction {
                Direction::Forward => slide.pixel(own, place[spatial]),
                Direction::BackwardData => slide.window_over(own, place[spatial])?,
                Direction::BackwardWeights => slide.pixel(place[spatial], own),
            };
            usize::try_from(source).ok().filter(|&source| source < a.tensor.shape[SPATIAL[spatial]])
        };
        let [Some(i), Some(j), Some(k)] = [0, 1, 2].map(source) else { continue };
        let (in_a, in_b) = match form.direction {
            Direction::Forward => ((outer, 0, CHANNEL), (channel, 0, CHANNEL)),
            Direction::BackwardData => ((outer, 0, CHANNEL), (0, channel, OUTER)),
            Direction::BackwardWeights => ((0, channel, OUTER), (0, outer, OUTER)),
        };
        let lines = [
            (a, [group, in_a.0, in_a.1, i, j, k], in_a.2),
            (b, [group, in_b.0, in_b.1, z, y, x], in_b.2),
        ];
        // SAFETY: both lines start within their tensors.
        sum += unsafe { dot(lines) };
    }
    sum.value
}

/// Each line is a tensor, an index in it, and the axis to run along from zero.
unsafe fn dot(lines: [(&Host, [usize; 6], usize); 2]) -> f64 {
    let (length, mut sum) = (lines[0].0.tensor.shape[lines[0].2], LongSum::default());
    let mut values = [[0.0; CHUNK]; 2];
    for start in (0..length).step_by(CHUNK) {
        let count = CHUNK.min(length - start);
        for ((host, mut first, axis), values) in lines.into_iter().zip(&mut values) {
            first[axis] = start;
            // SAFETY: the caller's promise, and the chunk ends within the line.
            unsafe {
                host.read(
                    host.tensor.position(first),
                    host.tensor.strides[axis],
                    &mut values[..count],
                )
            };
        }
        sum += values[0][..count].iter().zip(&values[1]).map(|(a, b)| a * b).sum::<f64>();
    }
    sum.value
}
