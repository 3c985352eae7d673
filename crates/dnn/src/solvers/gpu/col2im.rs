//! [Col2im](crate::solvers::col2im) on a GPU.

use wavelane_hal::{Architecture, DevicePtr, ElementType, Geometry, Properties};
use wavelane_kcache::select::cost::{cycles_to_seconds, overlapped};
use wavelane_kcache::select::{Declined, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::EpilogueParams;
use wavelane_primitives::counting::{Divisor, Walk};
use wavelane_primitives::plan::{Outcome, Plan, Running, any_of};
use wavelane_primitives::product::{Repacking, usual_result};

use super::multiplier::Multiplier;
use super::product::Scratch;
use super::{ELEMENTS, require_ordinary, template};
use crate::form::{Form, LARGEST_INDEX};
use crate::solvers::Offers;
use crate::solvers::col2im::{self, Columns, PACK};
use crate::tensor::{CHANNEL, CHANNELS_LAST, Channels, GROUP, OUTER, SPATIAL, Tensor, X, Y, Z};

static SOURCE: Source = embed!("fold.hip");
const THREADS: usize = 256;
const PIECE_BYTES: usize = 256 << 20;
const PIXELS_FIRST: [usize; 6] = [X, Y, Z, CHANNEL, GROUP, OUTER];
/// From this stride on, neighbouring pixels mostly lie under the same windows.
const LONG_STRIDE: usize = 4;

fn kernel(result: ElementType) -> Kernel {
    let kernel = template(&SOURCE, "wl::Fold").with_params::<Params>();
    kernel.with_type("Result", result).with_int("pack", PACK as u32)
}

pub(in crate::solvers) struct Col2im;

impl Solver<Form> for Col2im {
    fn name(&self) -> &'static str {
        "gemm/col2im"
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        col2im::require_suitable(form)?;
        require_ordinary(form, device)?;
        any_of(Multiplier::ALL.map(|multiplier| {
            let write = |plan: &mut Plan<'_>| write(plan, *form, multiplier);
            multiplier.offer(form, device, || Plan::offer(multiplier.name(), device, write))
        }))
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        ELEMENTS.map(|it| kernel(usual_result(it))).into()
    }
}

fn write(plan: &mut Plan<'_>, mut form: Form, multiplier: Multiplier) -> Outcome {
    if let Some(order) = Columns::of(&form).repacking(&form.w) {
        form.w = Repacking::Same.write(plan, form.w, order, 1)?.first;
    }
    let is_by_pixels = !form.x.is_channels_last() && form.slides[2].step < LONG_STRIDE;
    let product =
        (form.element().compute(), if is_by_pixels { PIXELS_FIRST } else { CHANNELS_LAST });
    col2im::each_piece(plan, form, PIECE_BYTES, product, |plan, piece, pointwise| {
        let largest = pointwise.y.len().max(piece.x.len());
        Declined::unless(largest <= LARGEST_INDEX, "has 32-bit indices")?;
        multiplier.write(plan, &pointwise, Scratch::Free)?;
        fold(plan, piece, pointwise.y);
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
    packs: Walk<7>,
    #[hip("z y x")]
    axes: [Axis; 3],
    from_stride: i32,
    into_stride: i32,
}

fn fold(plan: &mut Plan<'_>, form @ Form { x, w, slides, .. }: Form, product: Tensor) {
    let (costs, units) = (&plan.costs.conv, f64::from(plan.device.compute_units.max(1)));
    let moving = costs.fold_slowdown * plan.streaming_seconds(product.bytes() + x.bytes());
    let terms = product.len() / x.shape[CHANNEL] * x.shape[CHANNEL].div_ceil(PACK);
    let adding = cycles_to_seconds(plan.device, terms as f64 / units * costs.fold_term);
    plan.launch(overlapped([moving, adding]), move || {
        let in_window = Columns::of(&form).strides(&w, &product);
        let from_stride = in_window[CHANNEL];
        let whole = |axis: usize| {
            let from = if axis < Z { product.strides[axis] } else { 0 };
            let [down, along, across] = SPATIAL.map(|own| (own == axis).into());
            (x.shape[axis], [from, x.strides[axis], x.channel_step(axis), 0, down, along, across])
        };
        let pack = [from_stride, x.strides[CHANNEL], 1, -1, 0, 0, 0].map(|it| it * PACK as isize);
        let channels = (x.shape[CHANNEL].div_ceil(PACK), pack);
        let [front, top, left] = slides.map(|slide| -slide.origin);
        let start = [0, 0, 0, x.shape[CHANNEL] as isize, front, top, left];
        let walked = [channels, whole(X), whole(Y), whole(Z), whole(GROUP), whole(OUTER)];
        let packs = Walk::sorted(start, &walked, 1);
        let axes = SPATIAL.map(|axis| {
            let slide = slides[axis - Z];
            let mut sides =
                [(w.shape[axis], in_window[axis]), (product.shape[axis], product.strides[axis])];
            // Taps that lie apart, with neighbouring windows, are like windows with neighbouring taps.
            let step = if col2im::is_dilated(&form, axis) {
                sides.reverse();
                slide.dilation.unsigned_abs()
            } else {
                slide.step
            };
            let [(taps, tap_stride), (windows, window_stride)] =
                sides.map(|(count, stride)| (count as u32, stride as u32));
            Axis { step: Divisor::new(step), taps, windows, tap_stride, window_stride }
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
        (kernel(x.element), geometry.starting_early(), params)
    });
}
