//! A 1 × 1 convolution as a batch of GEMMs, which take any layout where it lies.

use wavelane_hal::{Architecture, Properties};
use wavelane_kcache::Kernel;
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_primitives::chain::longest_chain_on_gpu;
use wavelane_primitives::gemm::{Problem, Tiles, is_along_lines};
use wavelane_primitives::plan::{Outcome, Plan, any_of};
use wavelane_primitives::{Ending, Place};

use super::{
    ELEMENTS, HALVES, each_phase, require_half, require_ordinary, require_pointwise, transfer,
};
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
        Ok(vec![offer("", form, device, Tiles::Flexible)?])
    }

    fn kernels(&self, target: &Architecture) -> Vec<Kernel> {
        Tiles::Flexible.kernels(&ELEMENTS, target)
    }
}

/// For images whose channels are planes, which the implicit GEMMs would first repack.
pub(in crate::solvers) struct Planar;

impl Planar {
    const VARIANTS: [(&str, Tiles); 2] =
        [("hopper", Tiles::Hopper), ("matrix-cores", Tiles::MatrixCores)];
}

impl Solver<Form> for Planar {
    fn name(&self) -> &'static str {
        "gemm/planar-1x1"
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        Declined::unless(!form.x.is_channels_last(), "takes images with their channels first")?;
        require_half(form)?;
        any_of(Self::VARIANTS.map(|(name, tiles)| offer(name, form, device, tiles)))
    }

    fn kernels(&self, target: &Architecture) -> Vec<Kernel> {
        Self::VARIANTS.iter().flat_map(|(_, tiles)| tiles.kernels(&HALVES, target)).collect()
    }
}

fn offer(name: &str, form: &Form, device: &Properties, tiles: Tiles) -> Outcome<Offer<Form>> {
    require_pointwise(form)?;
    require_ordinary(form, device)?;
    let write = |plan: &mut Plan<'_>| each_phase(plan, form, |plan, it| write(plan, it, tiles));
    Ok(Plan::offer(name, device, write)?.architecture_specific())
}

/// The groups are the batch if the images continue each other's pixels. Else the images are.
pub(super) fn write(plan: &mut Plan<'_>, &form: &Form, tiles: Tiles) -> Outcome {
    let is_one_image = [form.x, form.y].iter().all(|it| it.merged_stride(&PIXELS).is_some());
    Declined::unless(is_one_image || form.groups() == 1, "takes groups only with channels last")?;
    let (batch, pixels) = if is_one_image { (GROUP, &PIXELS[..]) } else { (OUTER, &PIXELS[..3]) };
    let [x, y] = [form.x, form.y].map(|image| matrices(image, [&[batch], pixels, &[CHANNEL]]));
    let (x, y, mut w) = (x?, y?, matrices(form.w, [&[GROUP], &[OUTER], &[CHANNEL]])?);
    if form.direction == Direction::Forward {
        if !is_one_image {
            (w.shape[0], w.strides[0]) = (x.shape[0], 0);
        }
        return tiles.write(plan, &product([x, w], y, form.y.channel_step(batch), form.ending));
    }

    let inputs = [y, x].map(|image| image.swapped(1, 2));
    if is_one_image {
        return tiles.write(plan, &product(inputs, w, 0, form.ending));
    }
    let (images, sum) = (x.shape[0], form.element().compute());
    let parts = plan.scratch_copies(images, sum, form.w.shape, CHANNELS_LAST_BY_GROUP, 1);
    let mut of_images = matrices(parts.first, [&[GROUP], &[OUTER], &[CHANNEL]])?;
    (of_images.shape[0], of_images.strides[0]) = (images, parts.stride as isize);
    Declined::unless(
        images <= longest_chain_on_gpu(form.depth(), form.element()),
        "cannot share out sums this long",
    )?;
    tiles.write(plan, &product(inputs, of_images, 0, Ending::Overwrite))?;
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
fn product(
    inputs: [Matrices; 2],
    output: Matrices,
    channel_step: isize,
    ending: Ending,
) -> Problem {
    let (are_conjugated, bias_strides) = ([false; 2], [channel_step, 0, 1]);
    let problem = Problem { inputs, are_conjugated, output, part: None, bias_strides, ending };
    let Matrices { shape: [_, shape @ ..], strides: [_, strides @ ..], .. } = output;
    if is_along_lines(shape, strides) { problem } else { problem.transposed() }
}
