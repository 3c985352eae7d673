//! A matrix wherever it is, for what can be set up from either place.

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;

use wavelane_hal::Field;

use crate::{HostCsr, Result, Sparse, SparseMatrix};

/// A [`HostCsr`] or a [`SparseMatrix`]. A preconditioner can be set up from either.
pub trait Source<T> {
    /// Which of them it is.
    fn located(&self) -> Located<'_, T>;
}

/// What a [`Source`] is.
#[derive(Debug, Clone, Copy)]
pub enum Located<'a, T> {
    /// A matrix on the host.
    Host(&'a HostCsr<T>),
    /// A matrix on a device.
    Device(&'a SparseMatrix<T>),
}

impl<T> Source<T> for HostCsr<T> {
    fn located(&self) -> Located<'_, T> {
        Located::Host(self)
    }
}

impl<T> Source<T> for SparseMatrix<T> {
    fn located(&self) -> Located<'_, T> {
        Located::Device(self)
    }
}

macro_rules! forward_through {
    ($($pointer:ty),*) => {$(
        impl<T, S: Source<T> + ?Sized> Source<T> for $pointer {
            fn located(&self) -> Located<'_, T> {
                S::located(self)
            }
        }
    )*};
}

forward_through!(&S, &mut S, Box<S>, Rc<S>, Arc<S>);

impl<'a, T: Field> Located<'a, T> {
    pub(crate) fn on_host(self, sparse: &Sparse) -> Result<Cow<'a, HostCsr<T>>> {
        match self {
            Self::Host(matrix) => Ok(Cow::Borrowed(matrix)),
            Self::Device(matrix) => {
                matrix.expect_at_hand(sparse, "setting up a preconditioner")?;
                sparse.download(matrix).map(Cow::Owned)
            }
        }
    }

    /// The matrix, if it is on the handle's device and that is a GPU.
    pub(crate) fn on_gpu(self, sparse: &Sparse) -> Result<Option<&'a SparseMatrix<T>>> {
        let Self::Device(matrix) = self else { return Ok(None) };
        matrix.expect_at_hand(sparse, "setting up a preconditioner")?;
        Ok((!sparse.is_cpu()).then_some(matrix))
    }
}
