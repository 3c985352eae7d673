//! Convolving in a domain where it is multiplying: transforms of patches, a batched GEMM, and the
//! inverse transform. Winograd's method and the FFT differ only in their [`Domain`].

use wavelane_kcache::select::Declined;
use wavelane_primitives::Ending;
use wavelane_primitives::plan::{Outcome, Plan};

use super::each_phase;
use crate::Direction;
use crate::form::{Form, LARGEST_INDEX, Slide};
use crate::tensor::{CHANNEL, GROUP, OUTER, SPATIAL, Tensor, X, Y, Z};

/// The most that the planes of one piece of the images take, unless a single patch needs more.
const PIECE_BYTES: usize = 256 << 20;

/// Which tensor is transformed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    X,
    W,
    Y,
}

pub(super) trait Domain: Copy {
    /// The numbers that stand for one channel in a plane.
    const NUMBERS: usize;
    /// The lines of a plane are padded to a multiple of this.
    const PITCH: usize = 1;

    /// The side of a patch of x.
    fn size(&self) -> usize;
    fn planes(&self) -> usize;
    /// The most taps that one transform takes, for a filter with this many along an axis.
    fn taps(&self, filter: usize) -> usize;
    /// Whether the planes of this image have their channels last.
    fn has_channels_last(image: &Tensor) -> bool;
    fn transform(&self, plan: &mut Plan<'_>, transform: Transform);
    /// The form is pointwise.
    fn multiply(&self, plan: &mut Plan<'_>, form: &Form) -> Outcome;
}

/// Filling the planes from an input, or the result from the planes.
#[derive(Clone, Copy)]
pub(super) struct Transform {
    pub role: Role,
    pub is_inverse: bool,
    pub tensor: Tensor,
    pub planes: Tensor,
    pub plane_stride: isize,
    /// The place of the first patch: its offsets in the tensor and in a plane, y, x, and channel.
    pub start: [isize; 5],
    /// How many patches there are along each axis, and how their places move. Channels come first.
    pub axes: [(usize, [isize; 5]); 7],
    /// How much of a patch is read or written.
    pub reach: [usize; 2],
    pub ending: Ending,
}

/// How a convolution is cut up. Each pair is for the height and the width.
#[derive(Clone, Copy)]
struct Cut<D> {
    domain: D,
    taps: [usize; 2],
    /// The parts of a filter that has more taps. Each counts as channels of its own.
    parts: [usize; 2],
    outputs: [usize; 2],
}

/// What convolving patch by patch asks of a problem. A data gradient's phases have no stride.
pub(super) fn require_patches(form: &Form) -> Outcome {
    Declined::unless(form.is_flat(), "takes two spatial axes")?;
    Declined::unless(form.taps() >= 3, "gains nothing on so small a filter")?;
    for (axis, slide) in SPATIAL.into_iter().zip(form.slides) {
        let has_stride = slide.step > 1 && form.y.shape[axis] > 1;
        let allows_stride = form.direction == Direction::BackwardData;
        Declined::unless(allows_stride || !has_stride, "takes no stride in this direction")?;
        Declined::unless(slide.dilation == 1 || form.w.shape[axis] == 1, "takes no dilation")?;
    }
    Ok(())
}

pub(super) fn write<D: Domain>(plan: &mut Plan<'_>, form: &Form, domain: D) -> Outcome {
    each_phase(plan, form, |plan, phase| {
        let form = phase.with_rising_taps();
        let taps = [Y, X].map(|axis| domain.taps(form.w.shape[axis]));
        let parts = [0, 1].map(|i| form.w.shape[Y + i].div_ceil(taps[i]));
        let cut = Cut { domain, taps, parts, outputs: taps.map(|taps| domain.size() + 1 - taps) };
        let w = cut.planes(plan, &form, Role::W)?;
        let is_for_weights = form.direction == Direction::BackwardWeights;
        if !is_for_weights {
            cut.transform(plan, &form, Role::W, w);
        }
        let bytes_per_patch =
            w.shape[GROUP] * (w.shape[OUTER] + w.shape[CHANNEL]) * w.element.size();
        let windows_per_patch = form.y.count(&[Y, X]).div_ceil(cut.patches(&form).iter().product());
        let pieces = form.pieces((PIECE_BYTES / bytes_per_patch).max(1) * windows_per_patch);
        pieces.write(plan, |plan, index, piece| {
            let (x, y) = (cut.planes(plan, &piece, Role::X)?, cut.planes(plan, &piece, Role::Y)?);
            let adds = is_for_weights && index > 0;
            let ending = if adds { Ending::Accumulate } else { Ending::Overwrite };
            let product = Form { x, w, y, slides: [Slide::NONE; 3], ending, ..piece };
            cut.transform(plan, &piece, Role::X, x);
            if is_for_weights {
                cut.transform(plan, &piece, Role::Y, y);
            }
            domain.multiply(plan, &product)?;
            if !is_for_weights {
                cut.transform(plan, &piece, Role::Y, y);
            }
            Ok(())
        })?;
        if is_for_weights {
            cut.transform(plan, &form, Role::W, w);
        }
        Ok(())
    })
}

impl<D: Domain> Cut<D> {
    /// Those of one image.
    fn patches(&self, form: &Form) -> [usize; 2] {
        [0, 1].map(|i| form.y.shape[Y + i].div_ceil(self.outputs[i]))
    }

    /// Room for a tensor's planes, as the groups of a pointwise convolution over the patches.
    fn planes(&self, plan: &mut Plan<'_>, form: &Form, role: Role) -> Outcome<Tensor> {
        let groups = self.domain.planes() * form.groups();
        let channels = D::NUMBERS * self.parts[0] * self.parts[1] * form.channels();
        let filters = D::NUMBERS * form.filters();
        let patches = form.y.shape[OUTER] * self.patches(form).iter().product::<usize>();
        let (shape, channels_last) = match role {
            Role::X => ([groups, 1, channels, 1, 1, patches], D::has_channels_last(&form.x)),
            Role::W => ([groups, filters, channels, 1, 1, 1], true),
            Role::Y => ([groups, 1, filters, 1, 1, patches], D::has_channels_last(&form.y)),
        };
        let [fine, coarse] = if channels_last { [CHANNEL, X] } else { [X, CHANNEL] };
        let planes = plan.scratch(
            form.element().compute(),
            shape,
            [fine, coarse, OUTER, Y, Z, GROUP],
            D::PITCH,
        );
        Declined::unless(planes.len() <= LARGEST_INDEX / 4, "would need gigabytes of workspace")?;
        Ok(planes)
    }

    fn axes(
        &self,
        form: &Form,
        role: Role,
        tensor: &Tensor,
        planes: &Tensor,
    ) -> [(usize, [isize; 5]); 7] {
        let own = |axis: usize, in_plane: isize, channels: usize| {
            (tensor.shape[axis], [tensor.strides[axis], in_plane, 0, 0, channels as isize])
        };
        let pixels = |i: usize, count: usize, step: usize, in_plane: usize, plane_axis: usize| {
            let (step, in_plane) = (step as isize, in_plane as isize * planes.strides[plane_axis]);
            let mut steps = [step * tensor.strides[Y + i], in_plane, 0, 0, 0];
            steps[2 + i] = step;
            (count, steps)
        };
        let [down, across] = if role == Role::W { [1, 1] } else { self.patches(form) };
        let parts = if role == Role::Y { [1, 1] } else { self.parts };
        let between_outer = match role {
            Role::W => planes.strides[OUTER],
            _ => planes.strides[X] * (down * across) as isize,
        };
        [
            own(CHANNEL, planes.strides[CHANNEL], 1),
            pixels(1, across, self.outputs[1], 1, X),
            pixels(0, down, self.outputs[0], across, X),
            own(OUTER, between_outer, 0),
            own(GROUP, planes.strides[GROUP], tensor.shape[CHANNEL]),
            pixels(0, parts[0], self.taps[0], parts[1] * form.channels(), CHANNEL),
            pixels(1, parts[1], self.taps[1], form.channels(), CHANNEL),
        ]
    }

    fn transform(&self, plan: &mut Plan<'_>, form: &Form, role: Role, planes: Tensor) {
        let (tensor, origin, reach) = match role {
            Role::X => (form.x, [1, 2].map(|i| form.slides[i].origin), [self.domain.size(); 2]),
            Role::W => (form.w, [0; 2], self.taps),
            Role::Y => (form.y, [0; 2], self.outputs),
        };
        let is_inverse = form.direction.arrange([Role::X, Role::W, Role::Y]).1 == role;
        let corner = origin[0] * tensor.strides[Y] + origin[1] * tensor.strides[X];
        let transform = Transform {
            role,
            is_inverse,
            tensor,
            planes,
            plane_stride: planes.strides[GROUP] * form.groups() as isize,
            start: [corner, 0, origin[0], origin[1], 0],
            axes: self.axes(form, role, &tensor, &planes),
            reach,
            ending: form.ending,
        };
        self.domain.transform(plan, transform);
    }
}
