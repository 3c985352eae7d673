//! The solvers that launch kernels, and the parts that they share.

mod finishing;
pub(super) mod general;

use wavelane_hal::{ElementType, Properties};
use wavelane_kcache::select::Declined;
use wavelane_kcache::{Kernel, Source, embed};

use crate::activation;
use crate::recipe::Outcome;

static HEADERS: [Source; 1] = [embed!("finishing.h")];

/// The types of inputs.
const ELEMENTS: [ElementType; 5] =
    [ElementType::F16, ElementType::Bf16, ElementType::F32, ElementType::F64, ElementType::I8];

/// An instance of a template that may include this crate's headers.
fn template(source: &Source, name: &str) -> Kernel {
    let headers = HEADERS.iter().chain(&activation::HEADERS);
    headers.fold(Kernel::template(source, name), Kernel::with_header)
}

fn require_gpu(device: &Properties) -> Outcome {
    Declined::unless(device.architecture.is_gpu(), "needs a GPU")
}
