//! [Col2im](crate::solvers::col2im) on the CPU.

use wavelane_hal::{ElementType, Layout, Properties, threads};
use wavelane_kcache::select::{Declined, Solver};
use wavelane_primitives::host::kernel::Sum;
use wavelane_primitives::host::memory::Results;
use wavelane_primitives::plan::{Outcome, Plan, Running};

use super::product::{self, Vectors};
use super::{Host, require_ordinary, run_along, staging, sum_type};
use crate::form::Form;
use crate::solvers::Offers;
use crate::solvers::col2im::{self, Columns};
use crate::tensor::{CHANNEL, CHANNELS_LAST, GROUP, OUTER, SPATIAL, Tensor, X, Y, Z};

/// A piece's product is still in the last cache when it is folded.
const PIECE_BYTES: usize = 4 << 20;
/// A task takes short rows together, up to this many outputs.
const BAND_SUMS: usize = 1024;

pub(in crate::solvers) struct Col2im;

impl Solver<Form> for Col2im {
    fn name(&self) -> &'static str {
        "gemm/cpu-col2im"
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        col2im::require_suitable(form)?;
        let is_dilated = SPATIAL.into_iter().any(|axis| col2im::is_dilated(form, axis));
        Declined::unless(!is_dilated, "takes no dilation")?;
        require_ordinary(form, device)?;
        Ok(vec![Plan::offer("", device, |plan| write(plan, *form))?])
    }
}

fn write(plan: &mut Plan<'_>, mut form: Form) -> Outcome {
    let sum = sum_type(form.element());
    if let Some(order) = Columns::of(&form).repacking(&form.w) {
        form.w = staging::reordered(plan, form.w, sum, order);
    }
    let values = form.windows().saturating_mul(form.w.count(&[GROUP, CHANNEL, Z, Y, X]));
    // A large batch has larger pieces, so that they stay few.
    let bytes = PIECE_BYTES.max(values / 32);
    let product = |plan: &mut Plan<'_>, shape| plan.scratch(sum, shape, CHANNELS_LAST, 1);
    col2im::each_piece(plan, form, bytes, product, |plan, piece, pointwise| {
        product::write(plan, &pointwise, Vectors::Filters)?;
        let (product, costs) = (pointwise.y, &plan.costs.host);
        let spans = product.len() / (piece.w.shape[X] * lanes(&piece));
        let seconds = 2.0 * costs.contiguous_move * product.len() as f64
            + costs.scattered_move * (4 * spans + piece.x.len()) as f64
            + costs.stretch * (piece.x.len() / (piece.x.shape[X] * lanes(&piece))) as f64;
        plan.on_host(plan.shared_seconds(seconds, product.len()), move |running| {
            match product.element {
                ElementType::F32 => fold::<f32>(running, &piece, product),
                _ => fold::<f64>(running, &piece, product),
            }
        });
        Ok(())
    })
}

/// The channels in one row of sums.
fn lanes(form: &Form) -> usize {
    if Columns::of(form) == Columns::ChannelsFirst { form.channels() } else { 1 }
}

/// Sums one row of pixels at a time. A window adds one span of the product to it for each of its
/// own rows that lies over that one.
fn fold<S: Sum>(running: &Running<'_>, form @ Form { x, w, slides, .. }: &Form, product: Tensor) {
    let (lanes, in_window) = (lanes(form), Columns::of(form).strides(w, &product));
    let (values, results) = (Host::new(running, product), Results::new(running, *x, form.ending));
    let [groups, images, channels, depth, height, width] = x.shape;
    let band = (BAND_SUMS / (width * lanes)).clamp(1, height);
    let bands =
        Layout::row_major([groups, images, channels / lanes, depth, height.div_ceil(band), 1]);
    // The offsets in the product of the windows over a pixel, and of their taps that lie over it.
    let over = |axis: usize, pixel: usize| {
        let slide = slides[axis - Z];
        let padded = pixel.wrapping_add_signed(-slide.origin);
        let first = (padded + 1).saturating_sub(w.shape[axis]).div_ceil(slide.step);
        (first..product.shape[axis].min(padded / slide.step + 1)).map(move |window| {
            let tap = padded - window * slide.step;
            window as isize * product.strides[axis] + tap as isize * in_window[axis]
        })
    };
    let fold_row = |mut at: [usize; 6], sums: &mut [S]| {
        let start = product.position([at[GROUP], at[OUTER], 0, 0, 0, 0])
            + at[CHANNEL] as isize * in_window[CHANNEL];
        for row in over(Z, at[Z]).flat_map(|deep| over(Y, at[Y]).map(move |down| deep + down)) {
            for window in 0..product.shape[X] {
                let corner = slides[2].pixel(window, 0);
                let within = |pixel: isize| pixel.clamp(0, width as isize) as usize * lanes;
                let span = &mut sums[within(corner)..within(corner + w.shape[X] as isize)];
                let skipped = (-corner).max(0) * lanes as isize;
                let first: *const S =
                    values.at(start + row + window as isize * product.strides[X] + skipped);
                for (i, sum) in span.iter_mut().enumerate() {
                    // SAFETY: these are taps of one row of a window, which are neighbours.
                    *sum += unsafe { *first.add(i) };
                }
            }
        }
        let (axis, length) = if lanes == 1 { (X, width) } else { (CHANNEL, lanes) };
        for run in sums.chunks(length) {
            // SAFETY: the row is within the result, and this thread's alone.
            unsafe { results.write(run_along(x, at, axis), run) };
            at[X] += 1;
        }
    };
    threads::for_each_item(bands.len(), |rank| {
        let (mut at, mut sums) = (bands.nth_index(rank), vec![S::ZERO; width * lanes]);
        for row in (at[Y] * band..height).take(band) {
            at[Y] = row;
            fold_row(at, &mut sums);
            sums.fill(S::ZERO);
        }
    });
}
