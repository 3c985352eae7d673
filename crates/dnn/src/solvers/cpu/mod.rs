//! The solvers that run on the host's threads, and the parts that they share.
//!
//! They compute in `f32` or `f64`, which holds sums of bytes exactly. Other types are converted as
//! they are read and written.

pub(super) mod general;
mod memory;

use wavelane_hal::Properties;
use wavelane_kcache::select::Declined;

use crate::recipe::Outcome;

fn require_cpu(device: &Properties) -> Outcome {
    Declined::unless(!device.architecture.is_gpu(), "runs only on the CPU")
}
