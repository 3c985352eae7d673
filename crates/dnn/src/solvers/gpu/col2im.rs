//! A data gradient as one product, which gives each window a value for each tap, and a sum of those
//! over each pixel. No work is wasted on few channels, and a stride leaves no gaps in what is written.

use wavelane_hal::{Architecture, DevicePtr, ElementType, Geometry, Properties};
use wavelane_kcache::select::{Declined, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::Ending;
use wavelane_primitives::EpilogueParams;
use wavelane_primitives::counting::Divisor;
use wavelane_primitives::counting::Walk;
use wavelane_primitives::plan::any_of;
use wavelane_primitives::plan::{Outcome, Plan, Running};
use wavelane_primitives::product::Repacking;

use super::multiplier::Multiplier;
use super::product::Scratch;
use super::{require_ordinary, template};
use crate::Direction;
use crate::form::{Form, LARGEST_INDEX, Slide};
use crate::solvers::Offers;
use crate::tensor::{CHANNEL, CHANNELS_LAST, Channels, GROUP, OUTER, Tensor, X, Y, Z};

static SOURCE: Source = embed!("fold.hip");
const THREADS: usize = 256;
const PACK: usize = 8;
/// The most that the product of one piece takes, unless a single image needs more.
const PIECE_BYTES: usize = 256 << 20;
const FILTERS_FIRST: [usize; 6] = [OUTER, X, Y, Z, CHANNEL, GROUP];
const PIXELS_FIRST: [usize; 6] = [X, Y, Z, CHANNEL, GROUP, OUTER];

fn kernel() -> Kernel {
    template(&SOURCE, "wl::Fold").with_params::<Params>().with_int("pack", PACK as u32)
}

pub(in crate::solvers) struct Col2im;

impl Solver<Form> for Col2im {
    fn name(&self) -> &'static str {
        "gemm/col2im"
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        let is_gradient = form.direction == Direction::BackwardData && !form.is_pointwise();
        Declined::unless(is_gradient, "takes only data gradients that have a window or a stride")?;
        require_ordinary(form, device)?;
        Declined::unless(form.element() == ElementType::F32, "takes only f32")?;
        Declined::unless(form.is_flat(), "takes two spatial axes")?;
        let is_dense = [Y, X].map(|axis| form.slides[axis - Z].dilation == 1) == [true; 2];
        Declined::unless(is_dense, "takes no dilation")?;
        any_of(Multiplier::ALL.map(|multiplier| {
            let write = |plan: &mut Plan<'_>| write(plan, *form, multiplier);
            multiplier.offer(form, device, || Plan::offer(multiplier.name(), device, write))
        }))
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        vec![kernel()]
    }
}

fn write(plan: &mut Plan<'_>, mut form: Form, multiplier: Multiplier) -> Outcome {
    let (length, taps) = (form.taps() * form.channels(), &FILTERS_FIRST[1..5]);
    if form.w.merged_stride(taps).is_none() {
        form.w = Repacking::Same.write(plan, form.w, FILTERS_FIRST, 1)?.first;
    }
    let mut w = form.w.swapped(OUTER, CHANNEL);
    w.shape = [form.groups(), length, form.filters(), 1, 1, 1];
    w.strides[OUTER] = form.w.merged_stride(taps).unwrap_or(0);

    let order = if form.x.is_channels_last() { CHANNELS_LAST } else { PIXELS_FIRST };
    let most = PIECE_BYTES / (form.groups() * length * size_of::<f32>());
    form.pieces(most.max(form.y.count(&[Y, X]))).write(plan, |plan, _, piece| {
        let mut shape = piece.y.shape;
        shape[CHANNEL] = length;
        let y = plan.scratch(w.element, shape, order, 1);
        Declined::unless(y.len().max(piece.x.len()) <= LARGEST_INDEX, "has 32-bit indices")?;
        let (direction, slides, ending) = (Direction::Forward, [Slide::NONE; 3], Ending::Overwrite);
        multiplier.write(
            plan,
            &Form { direction, x: piece.y, w, y, slides, ending },
            Scratch::Free,
        )?;
        fold(plan, piece, y);
        Ok(())
    })
}

/// Mirrors `Axis` in fold.hip.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Axis {
    step: Divisor,
    taps: u32,
    windows: u32,
    tap_stride: u32,
    window_stride: u32,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    epilogue: EpilogueParams,
    from: DevicePtr,
    into: DevicePtr,
    packs: Walk<6>,
    #[hip("y x")]
    axes: [Axis; 2],
    from_stride: i32,
    into_stride: i32,
}

fn fold(plan: &mut Plan<'_>, form @ Form { x, w, slides, .. }: Form, product: Tensor) {
    let seconds =
        plan.costs.conv.fold_slowdown * plan.streaming_seconds(product.bytes() + x.bytes());
    plan.launch(seconds, move || {
        let (tap_stride, pack) = (product.strides[CHANNEL], PACK as isize);
        let from_stride = tap_stride * form.taps() as isize;
        let whole = |axis: usize| {
            let from = if axis < Z { product.strides[axis] } else { 0 };
            let (y, x_step) = ((axis == Y).into(), (axis == X).into());
            (x.shape[axis], [from, x.strides[axis], x.channel_step(axis), 0, y, x_step])
        };
        let channels = [from_stride, x.strides[CHANNEL], 1, -1, 0, 0].map(|step| step * pack);
        let channels = (x.shape[CHANNEL].div_ceil(PACK), channels);
        let start = [0, 0, 0, x.shape[CHANNEL] as isize, -slides[1].origin, -slides[2].origin];
        let packs =
            Walk::sorted(start, &[channels, whole(X), whole(Y), whole(GROUP), whole(OUTER)], 1);
        let axes = [(Y, w.shape[X]), (X, 1)].map(|(axis, taps_between)| Axis {
            step: Divisor::new(slides[axis - Z].step),
            taps: w.shape[axis] as u32,
            windows: product.shape[axis] as u32,
            tap_stride: tap_stride as u32 * taps_between as u32,
            window_stride: product.strides[axis] as u32,
        });
        let params = move |running: &Running<'_>| {
            Ok(Params {
                epilogue: running.epilogue(form.ending).params(x.element),
                from: running.address(&product),
                into: running.address(&x),
                packs,
                axes,
                from_stride: from_stride as i32,
                into_stride: x.strides[CHANNEL] as i32,
            })
        };
        let geometry = Geometry::strided(packs.count().div_ceil(THREADS), THREADS as u32);
        (kernel(), geometry.starting_early(), params)
    });
}
