//! The layers around convolutions. Each has one portable kernel, and the same steps for the CPU.

mod batch_norm;
mod chain;
mod elementwise;
mod grid;
pub(crate) mod pooling;
mod response;
mod softmax;

pub use batch_norm::{NormalizationGradients, RunningStatistics, Statistics};
pub use chain::Step;
pub use pooling::Pooling;
pub use response::ResponseNormalization;
pub use softmax::Softmax;

use wavelane_hal::{Access, ElementType, Geometry};
use wavelane_kcache::{Kernel, Source, embed};

use crate::{Dnn, Result, activation};

const THREADS: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Family {
    Elementwise,
    Pool,
    Response,
    Softmax,
    Moments,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct LayerKernel(Family, ElementType);

impl From<LayerKernel> for Kernel {
    fn from(LayerKernel(family, element): LayerKernel) -> Self {
        static HEADER: Source = embed!("layer.h");
        static SOURCES: [Source; 5] = [
            embed!("elementwise.hip"),
            embed!("pooling.hip"),
            embed!("response.hip"),
            embed!("softmax.hip"),
            embed!("moments.hip"),
        ];
        let kernel = Kernel::template(&SOURCES[family as usize], &format!("wl::{family:?}"));
        let headers = activation::HEADERS.iter().chain([&HEADER]);
        headers.fold(kernel, Kernel::with_header).with_type("Element", element)
    }
}

pub(crate) fn kernels() -> impl Iterator<Item = Kernel> {
    use Family::*;
    let of = |family| {
        ElementType::FLOATS.iter().map(move |&element| LayerKernel(family, element).into())
    };
    [Elementwise, Pool, Response, Softmax, Moments].into_iter().flat_map(of)
}

impl Dnn {
    /// Launches this many threads, or runs `on_cpu`.
    ///
    /// # Safety
    /// `params` are the kernel's, and reach only into the memory of `accesses`.
    unsafe fn run_layer<P: Copy>(
        &self,
        kernel: LayerKernel,
        threads: usize,
        params: &P,
        accesses: &[Access<'_>],
        on_cpu: impl FnOnce(),
    ) -> Result<()> {
        self.stream().check_operands(accesses)?;
        if threads == 0 {
            return Ok(());
        } else if self.stream().device().is_cpu() {
            return Ok(self.stream().run_on_host(accesses, on_cpu)?);
        }
        let geometry =
            Geometry::strided(threads.div_ceil(THREADS), THREADS as u32).starting_early();
        let launch = self.layers.prepare(self.handle.loader(), kernel, geometry)?;
        // SAFETY: the caller's promise.
        Ok(unsafe { launch.run(self.stream(), params, accesses) }?)
    }
}
