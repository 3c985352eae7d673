//! The trait that matrices, preconditioners and solvers share.

use std::sync::Arc;

use wavelane_hal::{Field, Slice, SliceMut, c64};

use crate::error::expect_size;
use crate::{Result, Sparse};

/// A linear map that can be applied on a device: a matrix, a preconditioner, a solver, or one's
/// own code.
pub trait Operator<T: Field>: Send + Sync {
    /// The lengths of the result and of the argument.
    fn shape(&self) -> [usize; 2];

    /// Enqueues `y = self · x` on the handle's stream, without reading `y`.
    fn apply(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()>;

    /// The entries, if the map is diagonal. CG then fuses it into its own steps.
    fn as_diagonal(&self) -> Option<Slice<'_, T>> {
        None
    }

    /// Whether `apply` enqueues the same work every time, and never waits for the host. Solvers
    /// then record it in a graph, and replay that in place of calling it.
    fn is_replayable(&self) -> bool {
        false
    }

    /// For an operator whose rows are spread over processes, how to sum across them. Its shape
    /// and vectors are then this process's share.
    fn reduction(&self) -> Option<&dyn Reduction> {
        None
    }
}

/// The only communication that a solver needs, beyond what its operators do.
///
/// All processes make the same calls in the same order, provided that they use the same settings
/// and that their callbacks cancel together.
pub trait Reduction {
    /// Replaces each element by its sum over all processes, which must all get the same bits.
    fn sum(&self, sparse: &Sparse, values: SliceMut<'_, c64>) -> Result<()>;

    /// Runs a whole solve. If it fails on one process, this is where to tell the others.
    fn together(&self, solve: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        solve()
    }
}

macro_rules! forward_through {
    ($($pointer:ty),*) => {$(
        impl<T: Field, O: Operator<T> + ?Sized> Operator<T> for $pointer {
            fn shape(&self) -> [usize; 2] {
                O::shape(self)
            }

            fn apply(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()> {
                O::apply(self, sparse, x, y)
            }

            fn as_diagonal(&self) -> Option<Slice<'_, T>> {
                O::as_diagonal(self)
            }

            fn is_replayable(&self) -> bool {
                O::is_replayable(self)
            }

            fn reduction(&self) -> Option<&dyn Reduction> {
                O::reduction(self)
            }
        }
    )*};
}

forward_through!(&O, &mut O, Box<O>, Arc<O>);

/// The identity map on vectors of this length.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Identity(pub usize);

impl<T: Field> Operator<T> for Identity {
    fn shape(&self) -> [usize; 2] {
        [self.0; 2]
    }

    fn apply(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()> {
        check_lengths([self.0; 2], x.len(), y.len())?;
        Ok(sparse.stream().copy(x, y)?)
    }

    fn is_replayable(&self) -> bool {
        true
    }
}

pub(crate) fn check_lengths([rows, columns]: [usize; 2], x: usize, y: usize) -> Result<()> {
    expect_size("the length of x", x, columns)?;
    expect_size("the length of y", y, rows)
}
