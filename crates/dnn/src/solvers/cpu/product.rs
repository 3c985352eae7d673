//! A convolution as a product of two matrices that exist only as tables of offsets.

use wavelane_kcache::select::Declined;
use wavelane_primitives::Ending;
use wavelane_primitives::host::gathered::GatheredProduct;
use wavelane_primitives::host::side::{Axis, Side};
use wavelane_primitives::plan::{Outcome, Plan};

use super::padding::Marks;
use super::{staging, sum_type};
use crate::Direction;
use crate::form::Form;
use crate::solvers::each_phase;
use crate::tensor::{CHANNEL, CHANNELS_LAST, Channels, GROUP, OUTER, PIXELS, SPATIAL, X, Y, Z};

/// The order of the tensors.
const IN_X: usize = 0;
const IN_W: usize = 1;
const IN_Y: usize = 2;
/// With more taps, a block of a weight gradient's rows would have few of each in memory's order.
const MANY_TAPS: usize = 32;

/// Fewer stay in the cache together.
const FEWEST_PLANES: usize = 8;
/// The sums of a piece stay in the cache until they are taken to their planes.
const PIECE_ELEMENTS: usize = 1 << 19;
const MOST_PIECES: usize = 32;

/// What fills the vectors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Vectors {
    /// The filters. The windows are read in place.
    Filters,
    /// The groups, which have one channel each.
    Groups,
    /// The windows, or for a weight gradient their taps. They are unfolded, as by im2col.
    Windows,
    /// The windows of one row of an image, which are read in place if their stride is one.
    Row,
}

pub(super) fn write(plan: &mut Plan<'_>, &(mut form): &Form, vectors: Vectors) -> Outcome {
    let sum = sum_type(form.element());
    if matches!(vectors, Vectors::Windows | Vectors::Row) {
        return each_phase(plan, &form, |plan, phase| write_padded(plan, *phase, vectors));
    }
    let image = if form.direction == Direction::BackwardData { &mut form.y } else { &mut form.x };
    if image.element != sum || (vectors == Vectors::Groups && image.strides[GROUP] != 1) {
        *image = staging::channels_last(plan, *image, sum);
    }
    // Each phase would scatter its pixels over all the planes.
    let is_scattered = form.direction == Direction::BackwardData
        && form.phase_count(&SPATIAL) > 1
        && form.x.count(&[CHANNEL, GROUP]) >= FEWEST_PLANES
        && form.x.merged_stride(&PIXELS[..3]) == Some(1)
        && form.x.merged_stride(&[CHANNEL, GROUP]).is_some();
    if !is_scattered {
        return write_phases(plan, &form, vectors);
    }
    let in_image = form.x.len() / form.x.shape[OUTER];
    let images = (PIECE_ELEMENTS.max(form.x.len() / MOST_PIECES) / in_image).max(1);
    form.pieces(images * form.y.count(&SPATIAL)).write(plan, |plan, _, piece| {
        let x = plan.scratch(sum, piece.x.shape, CHANNELS_LAST, 1);
        write_phases(plan, &Form { x, ending: Ending::Overwrite, ..piece }, vectors)?;
        staging::finish_planes(plan, x, piece.x, piece.ending);
        Ok(())
    })
}

fn write_phases(plan: &mut Plan<'_>, form: &Form, vectors: Vectors) -> Outcome {
    each_phase(plan, form, |plan, phase| {
        let marked = Marks::of(phase).and_then(|marks| {
            plan.part(|plan| {
                product(*phase, vectors, marks).write(plan);
                Ok(())
            })
        });
        let mut parts = vec![marked];
        if staging::reaches_padding(phase) {
            parts.push(plan.part(|plan| write_padded(plan, *phase, vectors)));
        }
        plan.append_quickest(parts)
    })
}

/// Multiplies any padding too, from a copy that holds it.
fn write_padded(plan: &mut Plan<'_>, mut form: Form, vectors: Vectors) -> Outcome {
    let (sum, is_forward) = (sum_type(form.element()), form.direction == Direction::Forward);
    let is_row = vectors == Vectors::Row;
    Declined::unless(!is_row || (is_forward && form.slides[2].step == 1), "needs a stride of one")?;
    if staging::reaches_padding(&form)
        || (is_row && (form.x.strides[X], form.x.element) != (1, sum))
    {
        let channels_last = vectors == Vectors::Groups || (!is_row && form.x.is_channels_last());
        form = staging::padded(plan, form, sum, channels_last)?;
    }
    let other = if is_forward { &mut form.w } else { &mut form.y };
    if (is_row || vectors == Vectors::Windows) && other.element != sum {
        *other = staging::converted(plan, *other, sum);
    }
    product(form, vectors, Marks::NONE).write(plan);
    Ok(())
}

/// Every tap of every window is within x, unless the two are marked.
fn product(form: Form, vectors: Vectors, mut marks: Marks) -> GatheredProduct<6> {
    let Form { direction, mut x, w, y, slides, ending } = form;
    let corner = [Z, Y, X].map(|axis| slides[axis - Z].origin * x.strides[axis]);
    x.at.offset += corner.iter().sum::<isize>() * x.element.size() as isize;
    let [row, rows @ ..] = PIXELS.map(|axis| {
        let step = axis.checked_sub(Z).map_or(1, |spatial| slides[spatial].step as isize);
        let steps = [step * x.strides[axis], 0, y.strides[axis], 0];
        Axis { extent: y.shape[axis], steps, marks: std::mem::take(&mut marks.windows[axis]) }
    });
    let mut taps = [CHANNEL, X, Y, Z].map(|axis| {
        let step = axis.checked_sub(Z).map_or(1, |spatial| slides[spatial].dilation);
        let steps = [step * x.strides[axis], w.strides[axis], 0, 0];
        Axis { extent: w.shape[axis], steps, marks: std::mem::take(&mut marks.taps[axis]) }
    });
    // With the channels first, long stretches of terms lie over the padding together. That costs
    // nothing if each term's filters are neighbours.
    let may_scatter = direction != Direction::Forward || w.strides[OUTER] == 1;
    if !may_scatter || marks.density == 1.0 || form.taps() <= MANY_TAPS {
        taps.sort_by_key(|axis| axis.steps[IN_W].unsigned_abs());
    }
    let filters = Side::new([(w.shape[OUTER], [0, w.strides[OUTER], y.strides[CHANNEL], 1])]);
    let [in_x, in_w, in_y] = [x, w, y].map(|tensor| tensor.strides[GROUP]);
    let groups = [Axis::from((w.shape[GROUP], [in_x, in_w, in_y, w.shape[OUTER] as isize]))];

    let (windows, groups) = match vectors {
        Vectors::Row => (Side::new([row]), Side::new(rows.into_iter().chain(groups))),
        _ => (Side::new([row].into_iter().chain(rows)), Side::new(groups)),
    };
    let (of_x, depth, other, result) = match direction {
        Direction::Forward => (windows, Side::new(taps), IN_W, IN_Y),
        _ => (Side::new(taps), windows, IN_Y, IN_W),
    };
    let (batch, rows, columns, roles) = match vectors {
        Vectors::Filters => (groups, of_x, filters, [IN_X, other, result]),
        Vectors::Groups => (filters, of_x, groups, [IN_X, other, result]),
        Vectors::Windows | Vectors::Row => (groups, filters, of_x, [other, IN_X, result]),
    };
    let (tensors, density, is_depthwise) = ([x, w, y], marks.density, vectors == Vectors::Groups);
    GatheredProduct { tensors, roles, batch, rows, columns, depth, density, is_depthwise, ending }
}
