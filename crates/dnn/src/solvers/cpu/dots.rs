//! The CPU solver for a few filters, which would leave most of a vector empty. It fills the vectors
//! with channels instead, or for a weight gradient with pixels, so that each output is a dot product.

use pulp::{Arch, Simd, WithSimd};
use wavelane_hal::{ElementType, Layout, Properties, threads};
use wavelane_kcache::select::{Declined, Solver};
use wavelane_primitives::chain::longest_chain;
use wavelane_primitives::host::kernel::{Sum, WIDTH, register_lanes};
use wavelane_primitives::host::memory::Results;
use wavelane_primitives::plan::{Outcome, Plan, Running};

use super::{Host, require_ordinary, run_along, staging, sum_type};
use crate::Direction;
use crate::form::Form;
use crate::solvers::{Offers, each_phase};
use crate::tensor::{CHANNEL, GROUP, OUTER, SPATIAL, X, Y, Z};

/// The windows and the filters whose sums are in registers at once.
const WINDOWS: usize = 4;
const FILTERS: usize = 3;
const MOST_FILTERS: usize = 12;

/// The axes of a window's terms, from the finest.
type Order = [usize; 4];
const BY_CHANNELS: Order = [CHANNEL, X, Y, Z];
const BY_PIXELS: Order = [X, Y, Z, CHANNEL];

pub(in crate::solvers) struct Dots;

impl Solver<Form> for Dots {
    fn name(&self) -> &'static str {
        "direct/cpu-dots"
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        require_ordinary(form, device)?;
        let filters = form.result().shape[match form.direction {
            Direction::BackwardWeights => OUTER,
            _ => CHANNEL,
        }];
        Declined::unless(filters <= MOST_FILTERS, "takes up to 12 outputs in a group")?;
        Ok(vec![Plan::offer("", device, |plan| match form.direction {
            Direction::BackwardWeights => write(plan, form.weight_gradient_as_forward(), BY_PIXELS),
            _ => each_phase(plan, form, |plan, it| write(plan, it.with_rising_taps(), BY_CHANNELS)),
        })?])
    }
}

fn write(plan: &mut Plan<'_>, mut form: Form, order @ [a, b, c, d]: Order) -> Outcome {
    let sum = sum_type(form.element());
    let is_scattered = form.x.element != sum || (form.w.shape[a] > 1 && form.x.strides[a] != 1);
    if is_scattered && order == BY_CHANNELS {
        form.x = staging::channels_last(plan, form.x, sum);
    }
    if staging::reaches_padding(&form) || (is_scattered && order == BY_PIXELS) {
        form = staging::padded(plan, form, sum, order == BY_CHANNELS && form.x.strides[X] != 1)?;
    }

    let (terms, costs) = (form.w.count(&order), &plan.costs.host);
    let (lanes, chain) = (register_lanes() * size_of::<f32>() / sum.size(), longest_chain(terms));
    let in_run = &order[..axes_in_run(&form, order, chain * lanes)];
    let run = form.w.count(in_run);
    if form.w.element != sum || (run > 1 && form.w.merged_stride(in_run) != Some(1)) {
        form.w = staging::reordered(plan, form.w, sum, [a, b, c, d, OUTER, GROUP]);
    }
    let (steps, runs_in_chain) = (terms / run * run.div_ceil(lanes), chain / run.div_ceil(lanes));
    Declined::unless(terms / run <= runs_in_chain * chain, "would make too long a chain of sums")?;
    let blocks = |axis: usize| {
        form.y.count(&[GROUP, OUTER, Z, Y, X]) / form.y.shape[axis]
            * form.y.shape[axis].div_ceil(WINDOWS)
    };
    let along = if order == BY_PIXELS && blocks(OUTER) < blocks(X) { OUTER } else { X };
    let cut = Cut { order, run, runs_in_chain, along };
    let (filters, tasks, blocks) = (form.filters(), pieces(&form, along).len(), blocks(along));
    let loads = WINDOWS * filters.div_ceil(FILTERS) + filters;
    let load = if order == BY_PIXELS { costs.dot_pixel_load } else { costs.dot_load };
    let seconds = blocks as f64
        * (((steps + terms / run) * loads) as f64 * load
            + (WINDOWS * filters) as f64 * costs.dot_output);
    plan.on_host(plan.shared_seconds(seconds, tasks), move |running| match sum {
        ElementType::F32 => solve::<f32>(running, &form, cut),
        _ => solve::<f64>(running, &form, cut),
    });
    Ok(())
}

/// How the terms of a window are taken.
#[derive(Clone, Copy)]
struct Cut {
    order: Order,
    /// The neighbours in a run, and the runs that a register adds up in a row.
    run: usize,
    runs_in_chain: usize,
    /// The axis of y that a piece's windows lie along.
    along: usize,
}

/// How far each axis of the terms moves in x.
fn steps_in_x(form: &Form, order: Order) -> [isize; 4] {
    let dilation = |axis: usize| axis.checked_sub(Z).map_or(1, |it| form.slides[it].dilation);
    order.map(|axis| form.x.strides[axis] * dilation(axis))
}

/// How many of a window's first axes have their terms side by side in x. They join up to `most` terms.
fn axes_in_run(form: &Form, order: Order, most: usize) -> usize {
    let mut length = 1;
    let joins = |&(axis, step): &(usize, isize)| {
        let (extent, before) = (form.w.shape[axis], length);
        length *= extent;
        extent == 1 || (step == before as isize && (before == 1 || length <= most))
    };
    order.into_iter().zip(steps_in_x(form, order)).take_while(joins).count()
}

/// A task takes all the filters of one group, on a few windows along an axis.
fn pieces(form: &Form, along: usize) -> Layout<5> {
    let mut shape = form.y.shape;
    shape[along] = shape[along].div_ceil(WIDTH);
    Layout::row_major([OUTER, Z, Y, X, GROUP].map(|axis| shape[axis]))
}

fn solve<S: Sum>(running: &Running<'_>, form: &Form, cut @ Cut { order, along, .. }: Cut) {
    let ([x, w], pieces) = ([form.x, form.w].map(|it| Host::new(running, it)), pieces(form, along));
    let results = Results::new(running, form.y, form.ending);
    let [a, b, c, d] = order;
    let terms = Layout::row_major([d, c, b, a].map(|axis| form.w.shape[axis]));
    let steps = [steps_in_x(form, [d, c, b, a]), [d, c, b, a].map(|axis| form.w.strides[axis])];
    let start_of = |term| {
        let index = terms.nth_index(term);
        steps.map(|steps| index.iter().zip(steps).map(|(&i, step)| i as isize * step).sum())
    };
    let runs = Vec::from_iter((0..terms.len()).step_by(cut.run).map(start_of));
    let step = along.checked_sub(Z).map_or(1, |spatial| form.slides[spatial].step as isize);
    threads::for_each_item(pieces.len(), |rank| {
        let [image, z, y, column, group] = pieces.nth_index(rank);
        let (mut first, mut sums) = ([group, image, 0, z, y, column], [[S::ZERO; WIDTH]; FILTERS]);
        first[along] *= WIDTH;
        let mut corner = first;
        for (axis, slide) in SPATIAL.into_iter().zip(form.slides) {
            corner[axis] = slide.pixel(first[axis], 0) as usize;
        }
        let windows = WIDTH.min(form.y.shape[along] - first[along]);
        for filter in (0..form.filters()).step_by(FILTERS) {
            let sums = &mut sums[..FILTERS.min(form.filters() - filter)];
            sums.iter_mut().for_each(|sums| sums[..windows].fill(S::ZERO));
            for runs in runs.chunks(cut.runs_in_chain) {
                Arch::new().dispatch(Piece {
                    x: (x.at(form.x.position(corner)), step * form.x.strides[along]),
                    w: (w.at(form.w.position([group, filter, 0, 0, 0, 0])), form.w.strides[OUTER]),
                    runs,
                    length: cut.run,
                    windows,
                    sums,
                });
            }
            for (channel, sums) in (filter..).zip(sums) {
                first[CHANNEL] = channel;
                // SAFETY: the piece is within the result, and this thread's alone.
                unsafe { results.write(run_along(&form.y, first, along), &sums[..windows]) };
            }
        }
    });
}

/// Some windows of a row, and a few filters. Only [`solve`] makes one, and keeps it within the tensors.
struct Piece<'a, S> {
    /// The first window, and the distance to the next.
    x: (*const S, isize),
    /// The same for the filters.
    w: (*const S, isize),
    /// Where each run of neighbours starts in a window, and in a filter.
    runs: &'a [[isize; 2]],
    length: usize,
    windows: usize,
    sums: &'a mut [[S; WIDTH]],
}

impl<S: Sum> WithSimd for Piece<'_, S> {
    type Output = ();

    #[inline(always)]
    fn with_simd<V: Simd>(mut self, simd: V) {
        for first in (0..self.windows).step_by(WINDOWS) {
            match self.sums.len() {
                1 => self.block::<V, 1>(simd, first),
                2 => self.block::<V, 2>(simd, first),
                _ => self.block::<V, FILTERS>(simd, first),
            }
        }
    }
}

impl<S: Sum> Piece<'_, S> {
    /// The last window stands in for those past the end.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
    fn block<V: Simd, const COUNT: usize>(&mut self, simd: V, first: usize) {
        let (lanes, zero) = (size_of::<S::Vector<V>>() / size_of::<S>(), S::splat(simd, S::ZERO));
        let (whole, mut sums) = (self.length / lanes * lanes, [[zero; WINDOWS]; COUNT]);
        let (mask, mut windows) = (S::mask(simd, self.length - whole), [self.x.0; WINDOWS]);
        for i in 0..WINDOWS {
            let window = (first + i).min(self.windows - 1);
            windows[i] = self.x.0.wrapping_offset(window as isize * self.x.1);
        }
        let mut add = std::convert::identity(
            #[inline(always)]
            |[in_x, in_w]: [isize; 2], mask: Option<S::Mask<V>>| {
                // SAFETY: the piece is within the tensors, and the mask ends with the run.
                let load = std::convert::identity(
                    #[inline(always)]
                    |from: *const S| unsafe { S::read(simd, mask, from, 0) },
                );
                let mut weights = [zero; COUNT];
                for j in 0..COUNT {
                    weights[j] = load(self.w.0.wrapping_offset(j as isize * self.w.1 + in_w));
                }
                for i in 0..WINDOWS {
                    let values = load(windows[i].wrapping_offset(in_x));
                    for j in 0..COUNT {
                        sums[j][i] = S::mul_add(simd, [values, weights[j]], sums[j][i]);
                    }
                }
            },
        );
        for &[in_x, in_w] in self.runs {
            let at = |term: usize| [in_x + term as isize, in_w + term as isize];
            for term in (0..whole).step_by(lanes) {
                add(at(term), None);
            }
            if whole < self.length {
                add(at(whole), Some(mask));
            }
        }
        for j in 0..COUNT {
            for i in 0..WINDOWS {
                self.sums[j][first + i] += S::total(simd, sums[j][i]);
            }
        }
    }
}
