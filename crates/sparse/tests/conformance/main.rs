//! The same checks on every back end.

mod algebra;
mod auto;
#[cfg(any(feature = "faer", feature = "sprs"))]
mod convert;
mod distributed;
mod factorisations;
#[cfg(unix)]
mod fork;
mod formats;
mod graphs;
mod kit;
mod large;
mod long_sums;
mod market;
mod multigrid;
mod on_device;
mod penalty;
mod preconditioners;
mod product;
#[cfg(feature = "mpi")]
mod ranks;
mod real_input;
mod several;
mod singular;
mod solvers;
mod stopping;
mod systems;
mod value_order;
mod vectors;

#[global_allocator]
static HEAP: testkit::CountingAllocator = testkit::CountingAllocator;
