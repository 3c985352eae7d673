use wavelane_hal::{Real, Slice, SliceMut};

use crate::error::expect_size;
use crate::{Result, Sparse};

/// A linear map that can be applied on a device: a matrix, a preconditioner, or one's own code.
pub trait Operator<T: Real>: Send + Sync {
    /// The lengths of the result and of the argument.
    fn shape(&self) -> [usize; 2];

    /// Enqueues `y = self · x` on the handle's stream, without reading `y`.
    fn apply(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()>;

    /// The entries, if the map is diagonal. Solvers then fuse it into their own steps.
    fn as_diagonal(&self) -> Option<Slice<'_, T>> {
        None
    }
}

pub(crate) fn check_lengths([rows, columns]: [usize; 2], x: usize, y: usize) -> Result<()> {
    expect_size("the length of x", x, columns)?;
    expect_size("the length of y", y, rows)
}
