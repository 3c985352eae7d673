//! The solvers that run on the host's threads, and the parts that they share.
//!
//! They compute in `f32` or `f64`, which holds sums of bytes exactly. Other types are converted as
//! they are read and written.

pub(super) mod direct;
pub(super) mod gemm;
pub(super) mod general;
mod kernel;
mod memory;
mod product;
mod scratch;
mod side;
mod staging;
pub(super) mod winograd;

pub(super) use staging::fill;

use wavelane_hal::{ElementType, Properties};
use wavelane_kcache::select::Declined;

use crate::form::Form;
use crate::recipe::{Outcome, Recipe};

/// Waking the threads, and waiting for the last of them.
const FORK_SECONDS: f64 = 3e-5;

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

/// The time of work that would take one thread `seconds`, in this many tasks.
fn shared_seconds(recipe: &Recipe<'_>, seconds: f64, tasks: usize) -> f64 {
    let rounds = tasks.div_ceil(recipe.device.compute_units.max(1) as usize);
    FORK_SECONDS + seconds * rounds as f64 / tasks.max(1) as f64
}

/// What it takes one thread to convert an element, if its neighbours come next and if not.
fn moving_seconds(is_contiguous: bool) -> f64 {
    if is_contiguous { 2e-10 } else { 7e-10 }
}
