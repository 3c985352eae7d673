//! BLAS for AMD GPUs, NVIDIA GPUs and CPUs.
//!
//! ```
//! use wavelane_blas::{Blas, Device};
//!
//! let stream = Device::best()?.stream()?;
//! let blas = Blas::new(&stream)?;
//! let a = stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
//! let mut c = stream.zeros::<f32>(4)?;
//! blas.gemm(1.0, a.matrix(2, 3)?, a.matrix(2, 3)?.t(), 0.0, c.matrix_mut(2, 2)?)?;
//! assert_eq!(stream.download(&c)?, [14.0, 32.0, 32.0, 77.0]);
//! # Ok::<(), wavelane_blas::Error>(())
//! ```
//!
//! Operands are views with signed strides, so row-major, column-major, sliced and broadcast
//! matrices need no flags and no copies. `f16` and `bf16` are summed in `f32`.

mod error;
mod gemm;
mod level1;
pub mod reference;
#[doc(hidden)]
pub mod tiling;

pub use wavelane_hal as hal;
pub use wavelane_hal::prelude::*;
pub use wavelane_kcache as kcache;
pub use wavelane_kcache::Options;
pub use wavelane_kcache::select::Policy;

pub use error::{Error, Result};

use std::sync::Arc;

use wavelane_hal::Architecture;
use wavelane_kcache::select::Selector;
use wavelane_kcache::{Handle, Kernel, KernelTable};

/// Runs BLAS routines on one stream. Clones share their plans and workspace.
#[derive(Debug, Clone)]
pub struct Blas {
    handle: Handle,
    products: Arc<Selector<gemm::Problem>>,
    vector_kernels: Arc<KernelTable<level1::VectorKernel>>,
}

impl Blas {
    /// A handle with the default options. Nothing is compiled until a routine needs it.
    pub fn new(stream: &Stream) -> Result<Self> {
        Self::with_options(stream, Options::new())
    }

    /// A handle with its own cache, workspace or policy.
    pub fn with_options(stream: &Stream, options: Options) -> Result<Self> {
        Ok(Self {
            handle: Handle::new(stream, options)?,
            products: Arc::new(Selector::new(gemm::SOLVERS)),
            vector_kernels: Arc::default(),
        })
    }

    /// The same handle under another policy. It is cheap enough to make for one call.
    pub fn with_policy(&self, policy: Policy) -> Self {
        Self { handle: self.handle.with_policy(policy), ..self.clone() }
    }

    /// The stream that the routines run on.
    pub fn stream(&self) -> &Stream {
        self.handle.stream()
    }

    /// The scratch memory.
    pub fn workspace(&self) -> &Workspace {
        self.handle.workspace()
    }
}

/// Every kernel that this crate may ask for on a target.
pub fn catalogue(target: &Architecture) -> Vec<Kernel> {
    let products = gemm::SOLVERS.iter().flat_map(|solver| solver.kernels(target));
    products.chain(level1::VectorKernel::all().map(Kernel::from)).collect()
}
