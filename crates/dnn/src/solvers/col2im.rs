//! A data gradient as one product, which gives each window a value for each tap, and a sum of those
//! over each pixel. No work is wasted on few channels, and any stride takes the same two steps.

use wavelane_kcache::select::Declined;
use wavelane_primitives::Ending;
use wavelane_primitives::chain::longest_chain_on_gpu;
use wavelane_primitives::plan::{Outcome, Plan};

use crate::Direction;
use crate::form::{Form, Slide};
use crate::tensor::{CHANNEL, Channels, GROUP, OUTER, SPATIAL, Tensor, X, Y, Z};

/// The channels that are summed side by side, if they are neighbours in the result.
pub(super) const PACK: usize = 8;

pub(super) fn require_suitable(form: &Form) -> Outcome {
    let is_gradient = form.direction == Direction::BackwardData && !form.is_pointwise();
    Declined::unless(is_gradient, "takes only data gradients that have a window or a stride")?;
    let has_both = |axis| is_dilated(form, axis) && form.slides[axis - Z].step > 1;
    Declined::unless(!SPATIAL.into_iter().any(has_both), "takes a stride or a dilation, not both")?;
    let is_short = terms_in_pixel(form) <= longest_chain_on_gpu(form.depth(), form.x.element);
    Declined::unless(is_short, "cannot share out sums this long")
}

pub(super) fn is_dilated(form: &Form, axis: usize) -> bool {
    form.slides[axis - Z].dilation > 1 && form.w.shape[axis] > 1
}

/// The most values that lie over one pixel.
pub(super) fn terms_in_pixel(form: &Form) -> usize {
    let along = |(axis, slide): (usize, Slide)| {
        let by_windows = form.y.shape[axis].div_ceil(slide.dilation.unsigned_abs().max(1));
        form.w.shape[axis].div_ceil(slide.step.max(1)).min(by_windows)
    };
    SPATIAL.into_iter().zip(form.slides).map(along).fold(1, usize::saturating_mul)
}

/// The order of a window's values, from the finest. It is that of the pixels which they are added to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Columns {
    ChannelsFirst,
    TapsFirst,
}

impl Columns {
    pub fn of(form: &Form) -> Self {
        match form.x.is_channels_last() && form.channels() >= PACK {
            true => Self::ChannelsFirst,
            false => Self::TapsFirst,
        }
    }

    fn axes(self) -> [usize; 4] {
        match self {
            Self::ChannelsFirst => [CHANNEL, X, Y, Z],
            Self::TapsFirst => [X, Y, Z, CHANNEL],
        }
    }

    /// The order to copy a filter into, unless it can be read where it lies.
    pub fn repacking(self, w: &Tensor) -> Option<[usize; 6]> {
        let [a, b, c, d] = self.axes();
        w.merged_stride(&self.axes()).is_none().then_some([OUTER, a, b, c, d, GROUP])
    }

    /// How far a value moves in the product along each of the filter's axes.
    pub fn strides(self, w: &Tensor, product: &Tensor) -> [isize; 6] {
        let (mut strides, mut stride) = ([0; 6], product.strides[CHANNEL]);
        for axis in self.axes() {
            strides[axis] = stride;
            stride *= w.shape[axis] as isize;
        }
        strides
    }
}

/// Cuts the images into pieces whose products take about `bytes`, or one image's if that is more.
/// `product` makes room for one of a shape. `write` gets each piece, and the pointwise form whose
/// result is its product.
pub(super) fn each_piece(
    plan: &mut Plan<'_>,
    form: Form,
    bytes: usize,
    product: impl Fn(&mut Plan<'_>, [usize; 6]) -> Tensor,
    write: impl Fn(&mut Plan<'_>, Form, Form) -> Outcome,
) -> Outcome {
    let length = form.taps().saturating_mul(form.channels());
    let mut w = form.w.swapped(OUTER, CHANNEL);
    w.shape = [form.groups(), length, form.filters(), 1, 1, 1];
    w.strides[OUTER] = form.w.merged_stride(&Columns::of(&form).axes()).unwrap_or(0);

    let most = bytes / form.groups() / length / form.element().compute().size();
    form.pieces(most.max(form.y.count(&SPATIAL))).write(plan, |plan, _, piece| {
        let mut shape = piece.y.shape;
        shape[CHANNEL] = length;
        let y = product(plan, shape);
        let (direction, slides, ending) = (Direction::Forward, [Slide::NONE; 3], Ending::Overwrite);
        write(plan, piece, Form { direction, x: piece.y, w, y, slides, ending })
    })
}
