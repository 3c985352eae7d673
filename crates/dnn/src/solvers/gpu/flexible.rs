//! A 1 × 1 convolution as a GEMM on flexible tiles, which take any layout and alignment where it lies.

use wavelane_hal::{Architecture, Properties};
use wavelane_kcache::Kernel;
use wavelane_kcache::select::{Declined, Solver};
use wavelane_primitives::chain::longest_chain_on_gpu;
use wavelane_primitives::gemm::{Problem, flexible, is_along_lines};
use wavelane_primitives::plan::{Outcome, Plan};
use wavelane_primitives::{Ending, Place};

use super::{ELEMENTS, each_phase, require_ordinary, transfer};
use crate::Direction;
use crate::form::Form;
use crate::solvers::Offers;
use crate::tensor::{CHANNEL, CHANNELS_LAST_BY_GROUP, Channels, GROUP, OUTER, PIXELS, Tensor};

/// A batch of matrices.
type Matrices = wavelane_primitives::Tensor<Place, 3>;

pub(in crate::solvers) struct Flexible;

impl Solver<Form> for Flexible {
    fn name(&self) -> &'static str {
        "gemm/flexible-1x1"
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        Declined::unless(form.is_pointwise(), "takes only 1 × 1 with no stride or padding")?;
        require_ordinary(form, device)?;
        let offer = Plan::offer("", device, |plan| each_phase(plan, form, write))?;
        Ok(vec![offer.architecture_specific()])
    }

    fn kernels(&self, target: &Architecture) -> Vec<Kernel> {
        flexible::kernels(&ELEMENTS, target)
    }
}

/// The groups are the batch if the images continue each other's pixels. Else the images are.
fn write(plan: &mut Plan<'_>, &form: &Form) -> Outcome {
    let is_one_image = [form.x, form.y].iter().all(|it| it.merged_stride(&PIXELS).is_some());
    Declined::unless(is_one_image || form.groups() == 1, "takes groups only with channels last")?;
    let (batch, pixels) = if is_one_image { (GROUP, &PIXELS[..]) } else { (OUTER, &PIXELS[..3]) };
    let [x, y] = [form.x, form.y].map(|image| matrices(image, [&[batch], pixels, &[CHANNEL]]));
    let (x, y, mut w) = (x?, y?, matrices(form.w, [&[GROUP], &[OUTER], &[CHANNEL]])?);
    if form.direction == Direction::Forward {
        if !is_one_image {
            (w.shape[0], w.strides[0]) = (x.shape[0], 0);
        }
        return multiply(plan, [x, w], y, form.y.channel_step(batch), form.ending);
    }

    let inputs = [y, x].map(|image| image.swapped(1, 2));
    if is_one_image {
        return multiply(plan, inputs, w, 0, form.ending);
    }
    let (images, sum) = (x.shape[0], form.element().compute());
    let parts = plan.scratch_copies(images, sum, form.w.shape, CHANNELS_LAST_BY_GROUP, 1);
    let mut of_images = matrices(parts.first, [&[GROUP], &[OUTER], &[CHANNEL]])?;
    (of_images.shape[0], of_images.strides[0]) = (images, parts.stride as isize);
    Declined::unless(
        images <= longest_chain_on_gpu(form.depth(), form.element()),
        "cannot share out sums this long",
    )?;
    multiply(plan, inputs, of_images, 0, Ending::Overwrite)?;
    transfer::write(plan, parts, form.w, form.ending)
}

/// Each side runs through some of the tensor's axes.
fn matrices(tensor: Tensor, sides: [&[usize]; 3]) -> Outcome<Matrices> {
    let (Tensor { at, element, .. }, mut strides) = (tensor, [0; 3]);
    for (stride, axes) in strides.iter_mut().zip(sides) {
        *stride = tensor.merged_stride(axes).ok_or(Declined::new("takes evenly spaced pixels"))?;
    }
    Ok(Matrices { at, element, rank: 3, shape: sides.map(|axes| tensor.count(axes)), strides })
}

/// The output's channels are its columns, and each member's start `channel_step` further.
fn multiply(
    plan: &mut Plan<'_>,
    inputs: [Matrices; 2],
    output: Matrices,
    channel_step: isize,
    ending: Ending,
) -> Outcome {
    let (are_conjugated, bias_strides) = ([false; 2], [channel_step, 0, 1]);
    let problem = Problem { inputs, are_conjugated, output, part: None, bias_strides, ending };
    let Matrices { shape: [_, shape @ ..], strides: [_, strides @ ..], .. } = output;
    let problem = if is_along_lines(shape, strides) { problem } else { problem.transposed() };
    flexible::write_quickest(plan, &problem)
}
