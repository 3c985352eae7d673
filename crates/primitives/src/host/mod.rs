//! The matrix product on the CPU's threads.
//!
//! Matrices that have strides take the kernels of `real`, or if they are complex the `gemm` crate's.
//! [`kernel`] is for those that exist only as tables of offsets. All end in the epilogue of [`memory`].

#[cfg(feature = "gemm")]
pub(crate) mod dense;
pub mod gathered;
pub mod kernel;
pub mod lines;
pub mod memory;
pub mod panel;
#[cfg(feature = "gemm")]
pub mod real;
mod scratch;
pub mod side;
#[cfg(feature = "gemm")]
mod skinny;

pub use scratch::with_lines;

use crate::plan::Plan;

impl Plan<'_> {
    /// The time of work that would take one thread `seconds`, in this many tasks.
    pub fn shared_seconds(&self, seconds: f64, tasks: usize) -> f64 {
        let rounds = tasks.div_ceil(self.device.compute_units.max(1) as usize);
        self.costs.host.fork + seconds * rounds as f64 / tasks.max(1) as f64
    }

    /// What it takes one thread to convert an element, if its neighbours come next and if not.
    pub fn moving_seconds(&self, is_contiguous: bool) -> f64 {
        if is_contiguous { self.costs.host.contiguous_move } else { self.costs.host.scattered_move }
    }
}
