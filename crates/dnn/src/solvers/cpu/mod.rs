//! The solvers that run on the host's threads, and the parts that they share.
//!
//! They compute in `f32` or `f64`, which holds sums of bytes exactly. Other types are converted as
//! they are read and written.

pub(super) mod col2im;
pub(super) mod direct;
pub(super) mod dots;
pub(super) mod gemm;
pub(super) mod general;
mod padding;
mod product;
pub(super) mod rows;
mod staging;
pub(super) mod winograd;

pub(super) use staging::fill;

use wavelane_hal::{ElementType, Properties};
use wavelane_kcache::select::Declined;
use wavelane_primitives::host::memory::Run;
use wavelane_primitives::plan::Outcome;

use crate::form::Form;
use crate::tensor::{CHANNEL, Channels, GROUP, Tensor};

type Host = wavelane_primitives::host::memory::Host<6>;

fn require_cpu(device: &Properties) -> Outcome {
    Declined::unless(!device.architecture.is_gpu(), "runs only on the CPU")
}

/// What every solver but the general one asks of a problem.
fn require_ordinary(form: &Form, device: &Properties) -> Outcome {
    require_cpu(device)?;
    Declined::unless(form.has_terms(), "has nothing to multiply")?;
    Declined::unless(form.has_small_shapes(), "takes no shapes this large")
}

fn sum_type(element: ElementType) -> ElementType {
    if element.compute() == ElementType::F32 { ElementType::F32 } else { ElementType::F64 }
}

/// The outputs along an axis, from an index on.
fn run_along(tensor: &Tensor, first: [usize; 6], axis: usize) -> Run {
    let channel = first[GROUP] * tensor.shape[CHANNEL] + first[CHANNEL];
    let (offset, stride) = (tensor.position(first), tensor.strides[axis]);
    Run { offset, stride, channel: channel as isize, channel_step: tensor.channel_step(axis) }
}
