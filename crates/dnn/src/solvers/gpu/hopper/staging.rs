//! Copies of the inputs that TMA cannot address, and the planes of those in `f32`.

use wavelane_hal::{DevicePtr, ElementType, Geometry};
use wavelane_kcache::select::Declined;
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::tiling::SPLIT_PLANES;

use super::PACK;
use super::maps::Map;
use crate::Direction;
use crate::form::{Form, LARGEST_INDEX};
use crate::recipe::{Outcome, Recipe, Running};
use crate::solvers::gpu::counting::Walk;
use crate::solvers::gpu::{template, transfer};
use crate::tensor::{
    CHANNEL, CHANNELS_LAST, CHANNELS_LAST_BY_GROUP, GROUP, OUTER, Parts, SPATIAL, Tensor, X, Y, Z,
};

static SOURCE: Source = embed!("planes.hip");
const THREADS: usize = 256;
/// Neighbouring threads take this many packs of one pixel, which fill whole sectors of memory.
const PACKS_TOGETHER: usize = 4;
/// Splitting takes this much longer than a plain copy.
const TRANSPOSING: f64 = 1.17;

pub(super) fn planes_kernel() -> Kernel {
    template(&SOURCE, "wl::Planes").with_params::<Params>()
}

/// A form whose inputs TMA can address.
#[derive(Clone, Copy)]
pub(super) struct Staged {
    pub form: Form,
    /// That of the inputs before they were staged.
    pub element: ElementType,
    /// If the inputs are split, the elements from each plane of each to its next.
    pub plane_strides: Option<[usize; 2]>,
}

impl Staged {
    pub fn in_place(form: Form) -> Self {
        Self { form, element: form.element(), plane_strides: None }
    }

    pub fn new(recipe: &mut Recipe<'_>, whole: Form) -> Outcome<Self> {
        let (mut form, element) = (whole, whole.element());
        let is_split = element == ElementType::F32;
        if whole.direction != Direction::BackwardData && (is_split || Map::image(form.x).is_none())
        {
            form = without_skipped_pixels(form);
        }
        let y_is_mapped = match form.direction {
            Direction::BackwardWeights => Map::matrix(form.y).is_some(),
            _ => Map::image(form.y).is_some(),
        };
        let tensors = [
            (Map::image(form.x).is_some(), &mut form.x, CHANNELS_LAST),
            (Map::filter(form.w).is_some(), &mut form.w, CHANNELS_LAST_BY_GROUP),
            (y_is_mapped, &mut form.y, CHANNELS_LAST),
        ];
        let mut strides = [0; 2];
        for ((is_mapped, tensor, order), stride) in
            whole.direction.arrange(tensors).0.into_iter().zip(&mut strides)
        {
            if is_split {
                Parts { first: *tensor, stride: *stride, .. } = split(recipe, *tensor, order)?;
            } else if !is_mapped {
                *tensor = transfer::copy(recipe, *tensor, element, order, PACK)?;
            }
        }
        Ok(Self { form, element, plane_strides: is_split.then_some(strides) })
    }
}

/// The same sums from only those pixels that a 1 × 1 filter with no padding meets.
fn without_skipped_pixels(mut form: Form) -> Form {
    for (axis, slide) in SPATIAL.into_iter().zip(&mut form.slides) {
        let windows = form.y.shape[axis];
        let is_inside = slide.origin == 0 && (windows - 1) * slide.step < form.x.shape[axis];
        if form.w.shape[axis] == 1 && is_inside {
            form.x = form.x.sampled(axis, 0, slide.step as isize, windows);
            slide.step = 1;
        }
    }
    form
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    from: DevicePtr,
    into: DevicePtr,
    plane_stride: usize,
    packs: Walk<3>,
    channel_stride: i32,
}

fn split(recipe: &mut Recipe<'_>, from: Tensor, order: [usize; 6]) -> Outcome<Parts> {
    let planes = recipe.scratch_copies(SPLIT_PLANES, ElementType::Bf16, from.shape, order, PACK);
    let (into, largest) = (planes.first, from.span().max(planes.stride));
    Declined::unless(largest <= LARGEST_INDEX / SPLIT_PLANES, "cannot split a tensor this large")?;
    let seconds =
        TRANSPOSING * recipe.streaming_seconds(from.bytes() + SPLIT_PLANES * into.bytes());
    recipe.launch(seconds, || {
        let along = |axis: usize, step: usize, count: usize| {
            let steps = [from.strides[axis], into.strides[axis], -isize::from(axis == CHANNEL)];
            (count, steps.map(|stride| stride * step as isize))
        };
        let (channels, whole) = (from.shape[CHANNEL], |axis| along(axis, 1, from.shape[axis]));
        let together = channels.div_ceil(PACK).min(PACKS_TOGETHER);
        let rest = along(CHANNEL, together * PACK, channels.div_ceil(together * PACK));
        let mut axes = [rest, rest, whole(X), whole(Y), whole(Z), whole(GROUP), whole(OUTER)];
        axes[0] = along(CHANNEL, PACK, together);
        axes[1..].sort_by_key(|(_, steps)| steps[0].unsigned_abs());
        let packs = Walk::new([0, 0, channels as isize], &axes);
        let params = move |running: &Running<'_>| {
            Ok(Params {
                from: running.address(&from),
                into: running.address(&into),
                plane_stride: planes.stride,
                packs,
                channel_stride: from.strides[CHANNEL] as i32,
            })
        };
        let geometry = Geometry::strided(packs.count().div_ceil(THREADS), THREADS as u32);
        (planes_kernel(), geometry.starting_early(), params)
    });
    Ok(planes)
}
