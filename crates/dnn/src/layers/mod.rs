//! The layers around convolutions and attention. Most are small functions that are handed to the engine for map
//! and reduce. Those with windows have a kernel of their own, and the same steps for the CPU.

mod batch_norm;
mod chain;
mod cross_entropy;
mod dropout;
mod elementwise;
mod gate;
mod image;
mod line_sum;
mod masked_softmax;
mod norm;
pub(crate) mod pooling;
mod response;
mod rope;
mod softmax;
mod sums;

pub use batch_norm::{NormalizationGradients, RunningStatistics, Statistics};
pub use chain::Step;
pub use dropout::Dropout;
pub use norm::{Norm, NormGradients};
pub use pooling::Pooling;
pub use response::ResponseNormalization;
pub use rope::{Pairing, Rope};
pub use softmax::Softmax;

use wavelane_hal::Access;
use wavelane_hal::ElementType;
use wavelane_kcache::{Kernel, Source, embed};
use wavelane_primitives::{HEADERS, Tensor};

use pooling::{Pass, Width};

/// The kernels that are not the engine's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum WindowKernel {
    Pool { element: ElementType, pass: Pass, width: Width },
    Response(ElementType),
}

impl From<WindowKernel> for Kernel {
    fn from(kernel: WindowKernel) -> Self {
        static IMAGE: Source = embed!("image.h");
        static POOLING: Source = embed!("pooling.hip");
        static RESPONSE: Source = embed!("response.hip");
        let template = |source, name, element| {
            Kernel::template(source, name)
                .with_headers(HEADERS)
                .with_header(&IMAGE)
                .with_type("Element", element)
        };
        match kernel {
            WindowKernel::Pool { element, pass, width } => template(&POOLING, "wl::Pool", element)
                .with_params::<pooling::Params>()
                .with_flag("is_backward", pass == Pass::Backward)
                .with_flag("is_packed", width == Width::Packs)
                .with_flag("is_large", width == Width::Large),
            WindowKernel::Response(element) => {
                template(&RESPONSE, "wl::Response", element).with_params::<response::Params>()
            }
        }
    }
}

pub(crate) fn kernels() -> impl Iterator<Item = Kernel> {
    let with_windows = ElementType::FLOATS.iter().flat_map(|&element| {
        let pools = [Pass::Forward, Pass::Backward].map(|pass| {
            [Width::Packs, Width::Elements, Width::Large].map(|width| WindowKernel::Pool {
                element,
                pass,
                width,
            })
        });
        pools.into_iter().flatten().chain([WindowKernel::Response(element)]).map(Kernel::from)
    });
    let of_lines = [
        &batch_norm::STATISTICS,
        &batch_norm::NORMALIZE,
        &batch_norm::GRADIENT,
        &line_sum::LINE_SUM,
        &softmax::FORWARD,
        &softmax::GRADIENT,
    ];
    let of_rows = [
        &cross_entropy::LOSS,
        &dropout::DROPOUT,
        &masked_softmax::MASKED,
        &norm::NORMALIZE,
        &norm::GRADIENT,
        &norm::PARAMETERS,
        &rope::ROTATE,
    ];
    with_windows
        .chain(of_rows.into_iter().flat_map(|function| function.kernels()))
        .chain(of_lines.into_iter().flat_map(|function| function.kernels()))
        .chain(wavelane_primitives::catalogue())
}

/// The second axis holds the channels, or the only one.
fn channel_axis(tensor: &Tensor<Access<'_>>) -> usize {
    usize::from(tensor.shape().len() > 1)
}

fn channel_count(tensor: &Tensor<Access<'_>>) -> usize {
    tensor.shape().get(channel_axis(tensor)).copied().unwrap_or(1)
}
