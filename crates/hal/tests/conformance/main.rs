//! The same checks on every back end.

#[cfg(any(feature = "faer", feature = "ndarray"))]
mod convert;
mod devices;
mod graphs;
mod memory;
mod runtimes;
mod streams;
mod threads;
mod views;

use wavelane_hal::{Function, Geometry, Result, Slice, SliceMut, Stream};
use wavelane_kcache::{Kernel, Source};

/// `y += amount · x`, as a kernel on a GPU.
struct Accumulate(Function);

impl Accumulate {
    fn new(stream: &Stream) -> Self {
        static SOURCE: Source = Source::from_static(
            "accumulate.hip",
            r#"extern "C" __global__ void accumulate(unsigned* y, const unsigned* x, unsigned amount) {
                 y[blockIdx.x] += amount * x[blockIdx.x];
               }"#,
        );
        Self(testkit::cache().load(stream.device(), &Kernel::entry(&SOURCE, "accumulate")).unwrap())
    }

    fn run<'a>(
        &self,
        stream: &Stream,
        y: impl Into<SliceMut<'a, u32>>,
        amount: u32,
        x: impl Into<Slice<'a, u32>>,
    ) -> Result<()> {
        let (y, x) = (y.into(), x.into());
        let geometry = Geometry::strided(y.len().min(x.len()), 1);
        let (y, x) = (y.access(), x.access());
        // SAFETY: each block touches one declared element of each slice.
        unsafe { stream.launch(&self.0, geometry, &[&y.address(), &x.address(), &amount], &[y, x]) }
    }
}

fn gpu_streams() -> Vec<Stream> {
    testkit::gpus().iter().map(|device| device.stream().unwrap()).collect()
}
