//! Convolutions for AMD GPUs, NVIDIA GPUs and CPUs.
//!
//! ```
//! use wavelane_dnn::{Convolution, Device, Dnn};
//!
//! let stream = Device::best()?.stream()?;
//! let dnn = Dnn::new(&stream)?;
//! let x = stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0])?;
//! let w = stream.upload(&[1.0f32; 4])?;
//! let mut y = stream.zeros::<f32>(4)?;
//! let convolution = Convolution::new();
//! let shape = convolution.output_shape([1, 1, 3, 3], [1, 1, 2, 2])?;
//! dnn.forward(&convolution, x.view([1, 1, 3, 3])?, w.view([1, 1, 2, 2])?, y.view_mut(shape)?)?;
//! assert_eq!(stream.download(&y)?, [12.0, 16.0, 24.0, 28.0]);
//! # Ok::<(), wavelane_dnn::Error>(())
//! ```
//!
//! Shapes are always (N, C, H, W) for images and (K, C / groups, R, S) for filters. The order in
//! memory is a matter of strides, such as those of [`Layout::channels_last`].

mod convolution;
mod error;
mod problem;
pub mod reference;
mod solvers;

pub use wavelane_hal as hal;
pub use wavelane_hal::prelude::*;
pub use wavelane_kcache as kcache;
pub use wavelane_kcache::Options;
pub use wavelane_kcache::select::Policy;

pub use convolution::Convolution;
pub use error::{Error, Result};

use std::sync::Arc;
use std::time::Duration;

use wavelane_hal::Architecture;
use wavelane_kcache::select::{Explanation, Selector, Timing};
use wavelane_kcache::verify::Specimen;
use wavelane_kcache::{Handle, Kernel};

use problem::{Call, Problem};

/// Runs convolutions on one stream. Clones share their plans and workspace.
#[derive(Debug, Clone)]
pub struct Dnn {
    handle: Handle,
    forward: Arc<Selector<Problem>>,
}

impl Dnn {
    /// A handle with the default options. Nothing is compiled until a call needs it.
    pub fn new(stream: &Stream) -> Result<Self> {
        Self::with_options(stream, Options::new())
    }

    /// A handle with its own cache, workspace or policy.
    pub fn with_options(stream: &Stream, options: Options) -> Result<Self> {
        Ok(Self {
            handle: Handle::new(stream, options)?,
            forward: Arc::new(Selector::new(solvers::FORWARD)),
        })
    }

    /// The same handle under another policy. It is cheap enough to make for one call.
    pub fn with_policy(&self, policy: Policy) -> Self {
        Self { handle: self.handle.with_policy(policy), ..self.clone() }
    }

    /// The stream that the calls run on.
    pub fn stream(&self) -> &Stream {
        self.handle.stream()
    }

    /// Convolves the images `x` with the filters `w` into `y`, which is never read.
    ///
    /// As in every deep-learning library, the filters are not flipped.
    pub fn forward<T: Float>(
        &self,
        convolution: &Convolution,
        x: View<'_, T, 4>,
        w: View<'_, T, 4>,
        y: ViewMut<'_, T, 4>,
    ) -> Result<()> {
        let problem = Problem::new(convolution, x, w, y.as_shared())?;
        let call = Call { x: x.access(), w: w.access(), y: y.access() };
        self.stream().check_operands(&call.accesses())?;
        if y.is_empty() {
            return Ok(());
        }
        let plan = self.forward.select(&self.handle, &problem)?;
        // SAFETY: the problem describes these views, which are on this device.
        Ok(unsafe { plan.run(&self.handle, &call) }?)
    }

    /// Which solver convolves tensors like these, and why.
    pub fn explain_forward<T: Float>(
        &self,
        convolution: &Convolution,
        x: View<'_, T, 4>,
        w: View<'_, T, 4>,
        y: View<'_, T, 4>,
    ) -> Result<Explanation> {
        let problem = Problem::new(convolution, x, w, y)?;
        Ok(if y.is_empty() {
            Explanation::default()
        } else {
            self.forward.explain(&self.handle, &problem)
        })
    }

    /// Times the solvers on scratch tensors like these, and records the fastest for later calls.
    pub fn tune_forward<T: Float>(
        &self,
        convolution: &Convolution,
        x: View<'_, T, 4>,
        w: View<'_, T, 4>,
        y: View<'_, T, 4>,
        budget: Duration,
    ) -> Result<Vec<Timing>> {
        let problem = Problem::new(convolution, x, w, y)?;
        if y.is_empty() {
            return Ok(Vec::new());
        }
        let like = |view, seed| Specimen::like(self.stream(), view, seed);
        let (x, w, y) = (like(x, 1)?, like(w, 2)?, like(y, 3)?);
        let forward =
            reference::Forward { convolution: *convolution, x: x.initial()?, w: w.initial()? };
        let expected = |index| forward.output(index);
        Ok(self.forward.tune(&self.handle, &problem, budget, y, expected, |plan, y| {
            let call = Call { x: x.view()?.access(), w: w.view()?.access(), y: y.access() };
            // SAFETY: the specimens have the layouts of the views that the plan was made for.
            unsafe { plan.run(&self.handle, &call) }
        })?)
    }
}

/// Every kernel that this crate may ask for on a target.
pub fn catalogue(target: &Architecture) -> Vec<Kernel> {
    solvers::FORWARD.iter().flat_map(|solver| solver.kernels(target)).collect()
}
