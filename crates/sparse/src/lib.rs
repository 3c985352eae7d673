//! Sparse matrices and iterative solvers for AMD GPUs, NVIDIA GPUs and CPUs.
//!
//! ```
//! use wavelane_sparse::{Cg, Device, HostCsr, Jacobi, Sparse};
//!
//! let stream = Device::best()?.stream()?;
//! let sparse = Sparse::new(&stream)?;
//! let host = HostCsr::from_triplets([2, 2], [(0, 0, 4.0f64), (0, 1, 1.0), (1, 0, 1.0), (1, 1, 3.0)])?;
//! let (a, jacobi) = (sparse.upload(&host)?, Jacobi::new(&sparse, &host)?);
//! let (b, mut x) = (stream.upload(&[6.0, 7.0])?, stream.zeros(2)?);
//! let report = Cg::new(&sparse, &a)?.preconditioner(&jacobi)?.solve(&b, &mut x)?;
//! assert!(report.converged());
//! assert!((stream.download(&x)?[1] - 2.0).abs() < 1e-7);
//! # Ok::<(), wavelane_sparse::Error>(())
//! ```

mod cg;
mod csr;
mod error;
mod generator;
mod host_csr;
mod jacobi;
pub mod market;
mod operator;
mod product;
pub mod reference;
mod stopping;

pub use wavelane_hal as hal;
pub use wavelane_hal::prelude::*;
pub use wavelane_kcache as kcache;
pub use wavelane_kcache::Options;
pub use wavelane_kcache::select::Policy;

pub use cg::Cg;
pub use csr::Csr;
pub use error::{Error, Result};
pub use generator::Generator;
pub use host_csr::HostCsr;
pub use jacobi::Jacobi;
pub use operator::Operator;
pub use stopping::{Report, Status, Stopping};

use std::sync::Arc;

use wavelane_hal::{Architecture, ElementType};
use wavelane_kcache::select::Selector;
use wavelane_kcache::{Handle, Kernel};

/// The types that matrices can hold.
const ELEMENTS: [ElementType; 2] = [ElementType::F32, ElementType::F64];

/// Runs sparse operations on one stream. Clones share their plans and workspace.
#[derive(Debug, Clone)]
pub struct Sparse {
    handle: Handle,
    products: Arc<Selector<product::Problem>>,
}

impl Sparse {
    /// A handle with the default options. Nothing is compiled until an operation needs it.
    pub fn new(stream: &Stream) -> Result<Self> {
        Self::with_options(stream, Options::new())
    }

    /// A handle with its own cache, workspace or policy.
    pub fn with_options(stream: &Stream, options: Options) -> Result<Self> {
        Ok(Self {
            handle: Handle::new(stream, options)?,
            products: Arc::new(Selector::new(product::SOLVERS)),
        })
    }

    /// The same handle under another policy. It is cheap enough to make for one call.
    pub fn with_policy(&self, policy: Policy) -> Self {
        Self { handle: self.handle.with_policy(policy), ..self.clone() }
    }

    /// The stream that the operations run on.
    pub fn stream(&self) -> &Stream {
        self.handle.stream()
    }
}

/// Every kernel that this crate may ask for on a target.
pub fn catalogue(target: &Architecture) -> Vec<Kernel> {
    let products = product::SOLVERS.iter().flat_map(|solver| solver.kernels(target));
    products
        .chain(ELEMENTS.map(jacobi::kernel))
        .chain(ELEMENTS.into_iter().flat_map(cg::kernels))
        .collect()
}
