//! Winograd's method on the host, with the channels in the vectors.

use wavelane_hal::{ElementType, Properties, threads};
use wavelane_kcache::select::{Accuracy, Declined, Solver};
use wavelane_primitives::host::kernel::{Line, Sum, WIDTH};
use wavelane_primitives::host::memory::{Results, Run};
use wavelane_primitives::host::with_lines;
use wavelane_primitives::plan::any_of;
use wavelane_primitives::plan::{Outcome, Plan, Running};

use super::Host;
use super::product::{self, Vectors};
use super::require_ordinary;
use crate::form::Form;
use crate::solvers::patches::{self, Domain, Transform, require_patches};
use crate::solvers::toom_cook::{Matrix, TAPS, ToomCook};
use crate::solvers::{Offers, normwise};
use crate::tensor::{CHANNEL, Tensor, X, Y};

pub(in crate::solvers) struct Winograd;

impl Solver<Form> for Winograd {
    fn name(&self) -> &'static str {
        "winograd/cpu"
    }

    fn accuracy(&self) -> Accuracy {
        Accuracy::Normwise
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        require_ordinary(form, device)?;
        require_patches(form)?;
        Declined::unless(form.element() != ElementType::I8, "takes no integers")?;
        any_of(ToomCook::ALL.map(|points| {
            let write = move |plan: &mut Plan<'_>| patches::write(plan, form, OnHost(points));
            Ok(normwise(Plan::offer(points.name, device, write)?, form.element()))
        }))
    }
}

#[derive(Clone, Copy)]
struct OnHost(ToomCook);

impl Domain for OnHost {
    const NUMBERS: usize = 1;

    fn size(&self) -> usize {
        self.0.size()
    }

    fn planes(&self) -> usize {
        self.size().pow(2)
    }

    fn taps(&self, _filter: usize) -> usize {
        TAPS
    }

    fn has_channels_last(_image: &Tensor) -> bool {
        true
    }

    fn multiply(&self, plan: &mut Plan<'_>, form: &Form) -> Outcome {
        product::write(plan, form, Vectors::Filters)
    }

    fn transform(&self, plan: &mut Plan<'_>, transform: Transform) {
        let Transform { tensor, planes, reach, .. } = transform;
        let (size, channels) = (self.size(), tensor.shape[CHANNEL]);
        let idle = channels.next_multiple_of(WIDTH) as f64 / channels as f64;
        let moved = (reach[0] * reach[1]) as f64 / self.planes() as f64;
        let each = idle * plan.costs.host.winograd_coefficient
            + moved * plan.moving_seconds(tensor.strides[CHANNEL] == 1);
        let points = self.0;
        plan.on_host(
            plan.shared_seconds(planes.len() as f64 * each, planes.len()),
            move |running| {
                let matrix = points.matrix(transform.role, transform.is_inverse);
                match planes.element {
                    ElementType::F32 => run::<f32>(running, &transform, &matrix, size),
                    _ => run::<f64>(running, &transform, &matrix, size),
                }
            },
        );
    }
}

/// Some channels of one patch.
type Patch<S> = [[Line<S>; 6]];

fn run<S: Sum>(running: &Running<'_>, transform: &Transform, matrix: &Matrix, size: usize) {
    let Transform { tensor, plane_stride, start, mut axes, reach, is_inverse, .. } = *transform;
    let (host, planes) = (Host::new(running, tensor), Host::new(running, transform.planes));
    let results = Results::new(running, tensor, transform.ending);
    let (channels, matrix) = (axes[0].0, matrix.map(|row| row.map(S::from_f64)));
    axes[0] = (channels.div_ceil(WIDTH), axes[0].1.map(|step| step * WIDTH as isize));
    let (from, to) = if is_inverse { ([size; 2], reach) } else { (reach, [size; 2]) };
    let count: usize = axes.iter().map(|axis| axis.0).product();
    let transform_patch = |mut rank: usize, room: &mut [Line<S>]| {
        let width = WIDTH.min(channels - rank % axes[0].0 * WIDTH);
        let mut place = start;
        for (extent, steps) in axes {
            place = std::array::from_fn(|i| place[i] + (rank % extent) as isize * steps[i]);
            rank /= extent;
        }
        let ([offset, in_plane, y, x, channel], (patch, half)) =
            (place, room.as_chunks_mut().0.split_at_mut(6));
        let pixel = |i: usize, j: usize| {
            let holds = |first: isize, step, axis| {
                (0..tensor.shape[axis] as isize).contains(&(first + step as isize))
            };
            (holds(y, i, Y) && holds(x, j, X))
                .then(|| offset + i as isize * tensor.strides[Y] + j as isize * tensor.strides[X])
        };
        let coefficients = |i: usize, j: usize| {
            let first = planes.at::<S>(in_plane + (i * size + j) as isize * plane_stride);
            // SAFETY: these are the patch's own places in a plane, whose channels come last.
            unsafe { std::slice::from_raw_parts_mut(first, width) }
        };
        let stride = tensor.strides[CHANNEL];
        for (i, j) in cells(from) {
            let line = &mut patch[i][j].0[..width];
            match pixel(i, j) {
                _ if is_inverse => line.copy_from_slice(coefficients(i, j)),
                // SAFETY: the pixel is within the tensor.
                Some(offset) => unsafe { host.read(offset, stride, line) },
                None => line.fill(S::ZERO),
            }
        }
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || {
                multiply(half, &matrix, patch, [to[0], from[0], from[1]]);
                multiply(patch, &matrix, half, [to[1], from[1], to[0]]);
            },
        );
        for (i, j) in cells(to) {
            let line = &patch[i][j].0[..width];
            match pixel(i, j) {
                _ if !is_inverse => coefficients(i, j).copy_from_slice(line),
                // SAFETY: the pixel is within the result, and is this patch's alone.
                Some(offset) => unsafe {
                    results.write(Run { offset, stride, channel, channel_step: 1 }, line)
                },
                None => {}
            }
        }
    };
    threads::for_each_item(count, |rank| with_lines(2 * 6 * 6, |room| transform_patch(rank, room)));
}

fn cells([rows, columns]: [usize; 2]) -> impl Iterator<Item = (usize, usize)> {
    (0..rows).flat_map(move |i| (0..columns).map(move |j| (i, j)))
}

/// `into = (matrix · patch)ᵀ`, for a product of these rows, this depth and these columns.
#[inline(always)]
fn multiply<S: Sum>(
    into: &mut Patch<S>,
    matrix: &[[S; 6]; 6],
    patch: &Patch<S>,
    [rows, depth, columns]: [usize; 3],
) {
    for (i, factors) in matrix.iter().enumerate().take(rows) {
        for j in 0..columns {
            let mut sums = Line::<S>::ZERO;
            for (&factor, row) in factors.iter().zip(patch).take(depth) {
                if factor != S::ZERO {
                    sums.0
                        .iter_mut()
                        .zip(&row[j].0)
                        .for_each(|(sum, &value)| *sum += factor * value);
                }
            }
            into[j][i] = sums;
        }
    }
}
