//! Copying the windows into a matrix, a bounded piece at a time, and multiplying that.

use wavelane_hal::{Architecture, DevicePtr, ElementType, Geometry, Properties};
use wavelane_kcache::select::{Declined, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::Ending;
use wavelane_primitives::counting::Divisor;
use wavelane_primitives::counting::{Axis, Walk};
use wavelane_primitives::plan::{Outcome, Plan, Running};
use wavelane_primitives::product::{MatrixUnit, Repacking};

use super::product::Scratch;
use super::{
    ELEMENTS, HALVES, each_phase, hopper, implicit_matrix, pointwise, require_ordinary, template,
    transfer,
};
use crate::Direction;
use crate::form::{Form, LARGEST_INDEX, Slide};
use crate::solvers::Offers;
use crate::tensor::{
    CHANNEL, CHANNELS_LAST, CHANNELS_LAST_BY_GROUP, Channels, GROUP, OUTER, PIXELS, Tensor, X, Y, Z,
};

static SOURCE: Source = embed!("unfold.hip");
const THREADS: usize = 256;
const ROWS_PER_THREAD: usize = 16;
/// Rows are written in packs of up to this many elements.
const SHORTEST_ROW: usize = 8;
/// The most that the matrix of one piece takes, unless a single window needs more.
const PIECE_BYTES: usize = 128 << 20;

fn kernel(element: ElementType) -> Kernel {
    template(&SOURCE, "wl::Unfold").with_params::<Params>().with_type("Element", element)
}

/// By the main loop that multiplies.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::solvers) enum Im2col {
    Hopper,
    MatrixCores,
    Portable,
}

impl Solver<Form> for Im2col {
    fn name(&self) -> &'static str {
        match self {
            Self::Hopper => "gemm/hopper-im2col",
            Self::MatrixCores => "gemm/matrix-cores-im2col",
            Self::Portable => "gemm/im2col",
        }
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        if *self == Self::MatrixCores {
            let has_unit = MatrixUnit::of(&device.architecture, form.element()).is_some();
            Declined::unless(has_unit, "needs matrix instructions for this type")?;
        } else if *self == Self::Hopper {
            hopper::require_tensor_cores(form, device)?;
            let is_aligned = form.direction != Direction::BackwardWeights
                || form.groups() == 1
                || form.filters().is_multiple_of(8);
            Declined::unless(is_aligned, "takes no groups this narrow")?;
        }
        require_ordinary(form, device)?;
        let is_needless = *self != Self::Portable && suits_implicit_gemm(form);
        Declined::unless(!is_needless, "gains nothing on the implicit GEMM here")?;
        let this = *self;
        let offer = Plan::offer("", device, |plan| {
            each_phase(plan, form, |plan, phase| this.write(plan, phase))
        })?;
        Ok(vec![if this == Self::Portable { offer } else { offer.architecture_specific() }])
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        ELEMENTS.into_iter().filter(|_| *self == Self::Portable).map(kernel).collect()
    }
}

/// Whether that multiplies the same matrices, with no copy and no padding.
fn suits_implicit_gemm(form: &Form) -> bool {
    HALVES.contains(&form.element())
        && form.is_flat()
        && form.taps() <= 7 * 7
        && form.slides.iter().all(|slide| slide.step <= 2 && slide.dilation == 1)
        && [form.x, form.y].iter().all(|image| image.has_packs(&[CHANNEL], hopper::LINE))
}

impl Im2col {
    fn write(self, plan: &mut Plan<'_>, form: &Form) -> Outcome {
        let multiple = match self {
            Self::Hopper => hopper::LINE,
            Self::MatrixCores => 16,
            Self::Portable => SHORTEST_ROW,
        };
        let (element, terms) = (form.element(), form.taps() * form.channels());
        let order = if form.x.is_channels_last() { [CHANNEL, X, Y, Z] } else { [X, Y, Z, CHANNEL] };
        let padded = terms.next_multiple_of(multiple);
        let pieces = form.pieces(PIECE_BYTES / (form.groups() * padded * element.size()));
        let is_for_weights = form.direction == Direction::BackwardWeights;
        let is_whole =
            terms.is_multiple_of(if form.groups() == 1 { SHORTEST_ROW } else { multiple });
        // The sums of several pieces are added up before they are rounded.
        let filter_is_matrix = form.w.merged_stride(&order) == Some(1)
            && if is_for_weights {
                pieces.count() == 1 && (is_whole || form.groups() == 1)
            } else {
                is_whole
            };
        let length = if filter_is_matrix { terms.next_multiple_of(SHORTEST_ROW) } else { padded };
        let columns = Columns { taps: form.w.shape, order, length };

        let mut w = form.w;
        if filter_is_matrix {
            (w.shape, w.strides[CHANNEL]) =
                (Columns { length: terms, ..columns }.filter_shape(), 1);
        } else if is_for_weights {
            w = plan.scratch(element.compute(), columns.filter_shape(), CHANNELS_LAST_BY_GROUP, 1);
        } else {
            w = plan.scratch(element, columns.filter_shape(), CHANNELS_LAST_BY_GROUP, 1);
            // Each filter is an image with one window.
            columns.unfold(plan, form.w, [Slide::NONE; 3], w, [OUTER, X, Y, Z, GROUP])?;
        }
        pieces.write(plan, |plan, index, piece| {
            let mut shape = piece.y.shape;
            shape[CHANNEL] = length;
            let x = plan.scratch(element, shape, CHANNELS_LAST, 1);
            columns.unfold(plan, piece.x, piece.slides, x, [GROUP, X, Y, Z, OUTER])?;
            let ending = match index {
                _ if !is_for_weights || filter_is_matrix => form.ending,
                0 => Ending::Overwrite,
                _ => Ending::Accumulate,
            };
            let x = x.narrowed(CHANNEL, 0..w.shape[CHANNEL]);
            let mut product = Form { x, w, slides: [Slide::NONE; 3], ending, ..piece };
            match self {
                Self::Hopper => return hopper::write_pointwise(plan, &product),
                Self::MatrixCores => return implicit_matrix::write_pointwise(plan, &product),
                Self::Portable => {}
            }
            if is_for_weights && product.y.merged_stride(&PIXELS[..3]).is_none() {
                product.y = Repacking::Same.write(plan, product.y, CHANNELS_LAST, 1)?.first;
            }
            pointwise::write(plan, &product, Scratch::Free)
        })?;
        if !is_for_weights || filter_is_matrix {
            return Ok(());
        }
        transfer::write(plan, columns.folded(w).into(), form.w, form.ending)
    }
}

/// What the columns of the matrices stand for.
#[derive(Clone, Copy)]
struct Columns {
    /// The filter's shape.
    taps: [usize; 6],
    /// Finest first.
    order: [usize; 4],
    /// With the padding.
    length: usize,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    input: DevicePtr,
    matrix: DevicePtr,
    rows: Walk<4>,
    columns: Walk<4>,
    shape: [u32; 4],
    packs_in_row: Divisor,
    row_step: u32,
}

impl Columns {
    fn filter_shape(&self) -> [usize; 6] {
        [self.taps[GROUP], self.taps[OUTER], self.length, 1, 1, 1]
    }

    /// A matrix of filters, seen with the filter's own axes.
    fn folded(&self, mut matrix: Tensor) -> Tensor {
        let mut stride = 1;
        for axis in self.order {
            (matrix.shape[axis], matrix.strides[axis]) = (self.taps[axis], stride as isize);
            stride *= self.taps[axis];
        }
        matrix
    }

    /// The matrix has a row for each window and group, in `row_order` from the finest.
    fn unfold(
        self,
        plan: &mut Plan<'_>,
        image: Tensor,
        slides: [Slide; 3],
        matrix: Tensor,
        row_order: [usize; 5],
    ) -> Outcome {
        Declined::unless(matrix.len() <= LARGEST_INDEX, "has 32-bit indices")?;
        let seconds = plan.costs.conv.unfold_slowdown
            * plan.streaming_seconds(matrix.bytes() + image.bytes().min(matrix.bytes()));
        plan.launch(seconds, move || {
            // The offset and the coordinates of a move along an axis.
            let moved = |axis: usize, distance: fn(Slide) -> isize| {
                let pixels = axis.checked_sub(Z).map_or(1, |spatial| distance(slides[spatial]));
                let coordinate = |own| if axis == own { pixels } else { 0 };
                [pixels * image.strides[axis], coordinate(Z), coordinate(Y), coordinate(X)]
            };
            let origins = [Z, Y, X].map(|axis| moved(axis, |slide| slide.origin));
            let start = std::array::from_fn(|i| origins.iter().map(|origin| origin[i]).sum());
            let row = |axis| -> Axis<4> { (matrix.shape[axis], moved(axis, |s| s.step as isize)) };
            let column = |axis| -> Axis<4> { (self.taps[axis], moved(axis, |s| s.dilation)) };
            let rows = Walk::new(start, &row_order.map(row));
            let columns = Walk::new([0; 4], &self.order.map(column));
            let packs = self.length / if image.element.size() < 4 { 8 } else { 4 };
            let row_step = rows.count().div_ceil(ROWS_PER_THREAD);
            let params = move |running: &Running<'_>| {
                Ok(Params {
                    input: running.address(&image),
                    matrix: running.address(&matrix),
                    rows,
                    columns,
                    shape: [0, image.shape[Z], image.shape[Y], image.shape[X]].map(|n| n as u32),
                    packs_in_row: Divisor::new(packs),
                    row_step: row_step as u32,
                })
            };
            let geometry = Geometry::strided((packs * row_step).div_ceil(THREADS), THREADS as u32);
            (kernel(image.element), geometry.starting_early(), params)
        });
        Ok(())
    }
}
