//! The same checks on every back end.

mod algebra;
#[cfg(any(feature = "faer", feature = "sprs"))]
mod convert;
mod distributed;
#[cfg(unix)]
mod fork;
mod formats;
mod kit;
mod large;
mod market;
mod multigrid;
mod preconditioners;
mod product;
#[cfg(feature = "mpi")]
mod ranks;
mod real_input;
mod solvers;
mod stopping;

#[global_allocator]
static HEAP: testkit::CountingAllocator = testkit::CountingAllocator;
