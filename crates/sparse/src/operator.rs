//! The trait that matrices, preconditioners and solvers share.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;
use wavelane_hal::{Field, Slice, SliceMut, c64};

use crate::error::{expect_size, invalid};
use crate::product::batched::BATCH;
use crate::{Result, Sparse};

/// An operator's argument, and the place for its result.
pub type Pair<'a, T> = (Slice<'a, T>, SliceMut<'a, T>);

/// Up to a batch of them need no heap.
pub(crate) type Batch<E> = SmallVec<[E; BATCH]>;

pub(crate) fn paired<'a, T: Field>(
    x: impl IntoIterator<Item = Slice<'a, T>>,
    y: impl IntoIterator<Item = SliceMut<'a, T>>,
) -> Batch<Pair<'a, T>> {
    x.into_iter().zip(y).collect()
}

/// A linear map that can be applied on a device: a matrix, a preconditioner, a solver, or one's
/// own code.
pub trait Operator<T: Field>: Send + Sync {
    /// The lengths of the result and of the argument.
    fn shape(&self) -> [usize; 2];

    /// Enqueues `y = self · x` on the handle's stream, without reading `y`.
    fn apply(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()>;

    /// The same for each pair of an x and a y. A matrix reads its entries once for them all.
    fn apply_several(&self, sparse: &Sparse, pairs: &mut [Pair<'_, T>]) -> Result<()> {
        pairs.iter_mut().try_for_each(|(x, y)| self.apply(sparse, *x, y.reborrow()))
    }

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

            fn apply_several(&self, sparse: &Sparse, pairs: &mut [Pair<'_, T>]) -> Result<()> {
                O::apply_several(self, sparse, pairs)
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

/// A closure as an operator, such as a product that needs no matrix.
///
/// ```
/// # use wavelane_sparse::*;
/// # let stream = Device::cpu().stream()?;
/// # let sparse = Sparse::new(&stream)?;
/// let k = sparse.upload(&Generator::Poisson2d(8).generate::<f64>()?)?;
/// let step = FnOperator::new([64, 64], |sparse, x, mut y| {
///     sparse.stream().copy(x, y.reborrow())?;
///     sparse.spmv(0.1, &k, x, 1.0, y) // y = (I + 0.1 K) x
/// });
/// let (b, mut x) = (stream.upload(&[1.0; 64])?, stream.zeros(64)?);
/// assert!(Solver::new(&sparse, Method::Cg, step)?.solve(&b, &mut x)?.converged());
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct FnOperator<F> {
    shape: [usize; 2],
    apply: F,
}

impl<F> FnOperator<F> {
    /// The closure does what [`Operator::apply`] does, and gets only vectors that fit the shape.
    pub fn new<T: Field>(shape: [usize; 2], apply: F) -> Self
    where
        F: Fn(&Sparse, Slice<'_, T>, SliceMut<'_, T>) -> Result<()>,
    {
        Self { shape, apply }
    }
}

impl<T: Field, F> Operator<T> for FnOperator<F>
where
    F: Fn(&Sparse, Slice<'_, T>, SliceMut<'_, T>) -> Result<()> + Send + Sync,
{
    fn shape(&self) -> [usize; 2] {
        self.shape
    }

    fn apply(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()> {
        check_lengths(self.shape, x.len(), y.len())?;
        (self.apply)(sparse, x, y)
    }
}

impl<F> fmt::Debug for FnOperator<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FnOperator").field(&self.shape).finish_non_exhaustive()
    }
}

/// If the operator is spread over processes, a failure on one of them is then one on all.
pub(crate) fn together<T: Field, R>(
    operator: &dyn Operator<T>,
    mut work: impl FnMut() -> Result<R>,
) -> Result<R> {
    let Some(reduction) = operator.reduction() else { return work() };
    let mut result = None;
    reduction.together(&mut || work().map(|made| result = Some(made)))?;
    result.ok_or_else(|| invalid("reduction", "it did not run the solve"))
}

pub(crate) fn check_lengths([rows, columns]: [usize; 2], x: usize, y: usize) -> Result<()> {
    expect_size("the length of x", x, columns)?;
    expect_size("the length of y", y, rows)
}
