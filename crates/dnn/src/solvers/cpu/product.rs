//! A convolution as a product of two matrices that exist only as tables of offsets.

use wavelane_primitives::host::gathered::GatheredProduct;
use wavelane_primitives::host::side::Side;
use wavelane_primitives::plan::{Outcome, Plan};

use super::{staging, sum_type};
use crate::Direction;
use crate::form::Form;
use crate::tensor::{CHANNEL, Channels, GROUP, OUTER, PIXELS, X, Y, Z};

/// The order of the tensors.
const IN_X: usize = 0;
const IN_W: usize = 1;
const IN_Y: usize = 2;

/// What fills the vectors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Vectors {
    /// The filters. The windows are read in place.
    Filters,
    /// The groups, which have one channel each.
    Groups,
    /// The windows, or for a weight gradient their taps. They are unfolded, as by im2col.
    Windows,
}

/// The form is no data gradient.
pub(super) fn write(plan: &mut Plan<'_>, &(mut form): &Form, vectors: Vectors) -> Outcome {
    let (sum, is_forward) = (sum_type(form.element()), form.direction == Direction::Forward);
    let is_depthwise = vectors == Vectors::Groups;
    let lies_well = match vectors {
        Vectors::Filters => form.x.element == sum,
        Vectors::Groups => form.x.element == sum && form.x.strides[GROUP] == 1,
        Vectors::Windows => true,
    };
    if !lies_well || staging::reaches_padding(&form) {
        form = staging::padded(plan, form, sum, is_depthwise || form.x.is_channels_last())?;
    }
    let other = if is_forward { &mut form.w } else { &mut form.y };
    if vectors == Vectors::Windows && other.element != sum {
        *other = staging::converted(plan, *other, sum);
    }

    product(form, vectors).write(plan);
    Ok(())
}

/// Every tap of every window is within x.
fn product(
    Form { direction, mut x, w, y, slides, ending }: Form,
    vectors: Vectors,
) -> GatheredProduct<6> {
    let corner = [Z, Y, X].map(|axis| slides[axis - Z].origin * x.strides[axis]);
    x.at.offset += corner.iter().sum::<isize>() * x.element.size() as isize;
    let windows = Side::new(PIXELS.map(|axis| {
        let step = axis.checked_sub(Z).map_or(1, |spatial| slides[spatial].step as isize);
        (y.shape[axis], [step * x.strides[axis], 0, y.strides[axis], 0])
    }));
    let mut taps = [CHANNEL, X, Y, Z].map(|axis| {
        let step = axis.checked_sub(Z).map_or(1, |spatial| slides[spatial].dilation);
        (w.shape[axis], [step * x.strides[axis], w.strides[axis], 0, 0])
    });
    taps.sort_by_key(|(_, steps)| steps[IN_W].unsigned_abs());
    let filters = Side::new([(w.shape[OUTER], [0, w.strides[OUTER], y.strides[CHANNEL], 1])]);
    let [in_x, in_w, in_y] = [x, w, y].map(|tensor| tensor.strides[GROUP]);
    let groups = Side::new([(w.shape[GROUP], [in_x, in_w, in_y, w.shape[OUTER] as isize])]);

    let (of_x, depth, other, result) = match direction {
        Direction::Forward => (windows, Side::new(taps), IN_W, IN_Y),
        _ => (Side::new(taps), windows, IN_Y, IN_W),
    };
    let (batch, rows, columns, roles) = match vectors {
        Vectors::Filters => (groups, of_x, filters, [IN_X, other, result]),
        Vectors::Groups => (filters, of_x, groups, [IN_X, other, result]),
        Vectors::Windows => (groups, filters, of_x, [other, IN_X, result]),
    };
    let is_depthwise = vectors == Vectors::Groups;
    GatheredProduct { tensors: [x, w, y], roles, batch, rows, columns, depth, is_depthwise, ending }
}
