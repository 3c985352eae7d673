//! [Col2im](crate::solvers::col2im) on a GPU. It also goes forward from many channels to few
//! filters: the product gives each pixel a value for each tap, and a window sums those under it.

use wavelane_hal::{Architecture, ElementType, Properties};
use wavelane_kcache::Kernel;
use wavelane_kcache::select::{Declined, Solver};
use wavelane_primitives::chain::longest_chain_on_gpu;
use wavelane_primitives::plan::{Outcome, Plan, any_of};
use wavelane_primitives::product::Repacking;

use super::multiplier::Multiplier;
use super::product::Scratch;
use super::{CACHE_LINE, fold, require_ordinary};
use crate::Direction;
use crate::form::{Form, LARGEST_INDEX};
use crate::solvers::Offers;
use crate::solvers::col2im::{self, Columns};
use crate::tensor::{CHANNEL, CHANNELS_LAST, GROUP, OUTER, PIXELS, SPATIAL, Tensor, X, Y, Z};

const PIECE_BYTES: usize = 256 << 20;
const PIXELS_FIRST: [usize; 6] = [X, Y, Z, OUTER, CHANNEL, GROUP];
/// From this stride on, neighbouring pixels mostly lie under the same windows.
const LONG_STRIDE: usize = 4;

pub(in crate::solvers) struct Col2im;

impl Solver<Form> for Col2im {
    fn name(&self) -> &'static str {
        "gemm/col2im"
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        match form.direction {
            Direction::Forward => require_few_filters(form)?,
            _ => col2im::require_suitable(form)?,
        }
        require_ordinary(form, device)?;
        any_of(Multiplier::ALL.map(|multiplier| {
            let write = |plan: &mut Plan<'_>| write(plan, *form, multiplier);
            multiplier.offer(form, device, || Plan::offer(multiplier.name(), device, write))
        }))
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        fold::kernels()
    }
}

fn require_few_filters(form: &Form) -> Outcome {
    let is_narrowing = form.taps() > 1 && 2 * form.filters() <= form.channels();
    Declined::unless(is_narrowing, "goes forward only with a window, and to far fewer channels")?;
    let meets_image = |axis: usize| form.slides[axis - Z].pixel(0, form.w.shape[axis] - 1) >= 0;
    Declined::unless(SPATIAL.into_iter().all(meets_image), "takes no windows of only padding")?;
    let is_short = form.taps() <= longest_chain_on_gpu(form.depth(), form.y.element);
    Declined::unless(is_short, "cannot share out sums this long")
}

fn write(plan: &mut Plan<'_>, mut form: Form, multiplier: Multiplier) -> Outcome {
    let direction = form.direction;
    if direction == Direction::Forward {
        // The product is that of a data gradient from x to y.
        let (x, w, y) = (form.y, form.w.swapped(OUTER, CHANNEL), form.x);
        form = Form { direction: Direction::BackwardData, x, w, y, ..form };
    }
    if let Some(order) = Columns::of(&form).repacking(&form.w) {
        form.w = Repacking::Same.write(plan, form.w, order, 1)?.first;
    }
    let shares_windows = direction != Direction::Forward && form.slides[2].step >= LONG_STRIDE;
    let is_by_pixels = Columns::of(&form) == Columns::TapsFirst && !shares_windows;
    let sum = form.element().compute();
    let product = |plan: &mut Plan<'_>, shape| match is_by_pixels {
        true => by_pixels(plan, sum, shape),
        false => plan.scratch(sum, shape, CHANNELS_LAST, 1),
    };
    col2im::each_piece(plan, form, PIECE_BYTES, product, |plan, piece, pointwise| {
        let largest = pointwise.y.span().max(piece.x.len());
        Declined::unless(largest <= LARGEST_INDEX, "has 32-bit indices")?;
        multiplier.write(plan, &pointwise, Scratch::Free)?;
        fold::write(plan, piece, pointwise.y, direction);
        Ok(())
    })
}

/// Each channel has the pixels of all the images in one aligned line, so that a tile of the product
/// writes whole sectors whatever the images' size.
fn by_pixels(plan: &mut Plan<'_>, sum: ElementType, shape: [usize; 6]) -> Tensor {
    let [groups, images, channels, depth, height, width] = shape;
    let lines = [groups, 1, channels, 1, 1, images * depth * height * width];
    let mut product = plan.scratch(sum, lines, PIXELS_FIRST, CACHE_LINE / sum.size());
    let mut stride = 1;
    for axis in PIXELS {
        (product.shape[axis], product.strides[axis]) = (shape[axis], stride as isize);
        stride *= shape[axis];
    }
    product
}
