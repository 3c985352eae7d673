//! Matrices and vectors whose rows are spread over the ranks of an MPI communicator.
//!
//! ```no_run
//! use wavelane_sparse::distributed::*;
//! use wavelane_sparse::{Amg, Error, Generator, Method, Solver, Sparse};
//!
//! let universe = mpi::initialize().expect("MPI starts once");
//! let ranks = Ranks::new(&universe.world())?;
//! let report = ranks.together(|| {
//!     let sparse = Sparse::new(&ranks.device()?.stream()?)?;
//!     let rows = Partition::even(&ranks, 128 * 128 * 128);
//!     let share = Generator::Poisson3d(128).generate_share::<f64>(&rows)?;
//!     let a = DistributedMatrix::new(&sparse, &share)?;
//!     let schwarz = Schwarz::new(&sparse, &a, &share, Amg::new(&sparse, share.block())?)?;
//!     let b = DistributedVector::from_fn(&sparse, &rows, |_| 1.0)?;
//!     let mut x = DistributedVector::zeros(&sparse, &rows)?;
//!     Solver::new(&sparse, Method::Cg, &a)?.preconditioner(schwarz)?.solve(&b, &mut x)
//! })?;
//! assert!(report.converged());
//! # Ok::<(), Error>(())
//! ```
//!
//! A call that is *collective* must be made by all ranks, in the same order and with the same
//! settings. If it fails on one, it fails on all with the same [`Error::Rank`](crate::Error::Rank).
//! [`Ranks::together`] extends that promise to the code between such calls.

mod algebra;
mod halo;
mod link;
mod matrix;
mod partition;
mod ranks;
mod share;
mod vector;

pub use mpi;

pub use crate::preconditioner::Schwarz;
pub use link::Traffic;
pub use matrix::DistributedMatrix;
pub use partition::Partition;
pub use ranks::Ranks;
pub use share::HostShare;
pub use vector::DistributedVector;

pub(crate) use share::{Assembly, Entry};
