//! Approximate inverses. Each is set up from a matrix on the host or on the device, and applied on the device.

pub(crate) mod amg;
mod block_jacobi;
mod chebyshev;
mod dense;
#[cfg(feature = "direct")]
mod direct;
mod factored;
mod fill_levels;
mod fsai;
mod ilut;
pub(crate) mod inverses;
mod jacobi;
pub(crate) mod refactor;
mod saddle_point;
pub(crate) mod single_precision;
pub(crate) mod spectrum;
pub(crate) mod sweep;
mod triangular;

#[cfg(feature = "mpi")]
pub use amg::Schwarz;
pub use amg::{Amg, AmgOptions, Coarsening};
pub use block_jacobi::BlockJacobi;
pub use chebyshev::{Chebyshev, MatrixFreeChebyshev};
#[cfg(feature = "direct")]
pub use direct::Direct;
pub use factored::{Ic0, Ilu0, IluP, SymmetricGaussSeidel};
pub use fsai::Fsai;
pub use ilut::{Ilut, IlutOptions};
pub use jacobi::Jacobi;
pub use saddle_point::SaddlePoint;
pub use single_precision::{Double, SinglePrecision};
pub use triangular::{Diagonal, Triangle, Triangular};

use wavelane_hal::{Field, Slice, SliceMut};

use crate::error::expect_square;
use crate::host::HostPattern;
use crate::operator::check_lengths;
use crate::scalar::Scalar;
use crate::{Error, HostCsr, Operator, Result, Source, Sparse, SparseMatrix};

const REFRESH: &str = "its preconditioner was refreshed";

/// An [`Operator`] that is made from a matrix, and can follow its values.
pub trait Preconditioner<T: Field>: Operator<T> {
    /// Takes new values on the same pattern. After an error, it is as it was. A graph that was
    /// captured earlier either follows the new values or refuses to be replayed.
    fn refresh(&mut self, sparse: &Sparse, matrix: &HostCsr<T>) -> Result<()>;

    /// The same from a matrix on the device. Unless a type says that its values stay there, they are
    /// first copied to the host.
    fn refresh_from(&mut self, sparse: &Sparse, matrix: &SparseMatrix<T>) -> Result<()> {
        self.refresh(sparse, &*matrix.located().on_host(sparse)?)
    }
}

/// What a complete factorisation may take.
#[derive(Debug, Clone, Copy)]
#[cfg_attr(not(feature = "direct"), allow(dead_code, reason = "nothing then factorises"))]
pub(crate) struct Limits {
    pub bytes: usize,
    pub operations: f64,
}

/// The pattern that a preconditioner was set up for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Origin {
    size: usize,
    fingerprint: [u32; 2],
}

impl Origin {
    fn new(pattern: &HostPattern) -> Result<Self> {
        Ok(Self { size: expect_square(pattern.shape())?, fingerprint: pattern.fingerprint() })
    }

    fn expect(self, pattern: &HostPattern) -> Result<()> {
        if Self::new(pattern)? == self { Ok(()) } else { Err(Error::PatternChanged) }
    }

    fn check_operands<T: Field>(
        self,
        sparse: &Sparse,
        x: Slice<'_, T>,
        y: &SliceMut<'_, T>,
    ) -> Result<()> {
        check_lengths([self.size; 2], x.len(), y.len())?;
        Ok(sparse.stream().check_operands(&[x.access(), y.access()])?)
    }

    fn on_gpu<T: Field>(sparse: &Sparse, matrix: &SparseMatrix<T>) -> Result<Self> {
        let size = expect_square(matrix.shape())?;
        Ok(Self { size, fingerprint: matrix.skeleton.fingerprint(sparse)? })
    }

    /// Whether new values can be taken without leaving the device, which is then a GPU.
    fn admits<T: Field>(self, sparse: &Sparse, matrix: &SparseMatrix<T>) -> Result<bool> {
        match matrix.located().on_gpu(sparse)? {
            Some(matrix) if Self::on_gpu(sparse, matrix)? != self => Err(Error::PatternChanged),
            found => Ok(found.is_some()),
        }
    }
}

/// That of a definite matrix on a GPU, whose diagonal must be regular.
fn sign_on_gpu<T: Field>(sparse: &Sparse, matrix: &SparseMatrix<T>) -> Result<f64> {
    let inverse = spectrum::device::inverse_diagonal(sparse, matrix)?;
    let first = sparse.stream().download(inverse.slice(..inverse.len().min(1))?)?;
    Ok(first.first().map_or(1.0, |first| first.to_c64().re.signum()))
}

fn inverse_diagonal<T: Field>(matrix: &HostCsr<T>) -> Result<Vec<T>> {
    inverted(matrix.diagonal()?)
}

fn inverted<T: Field>(mut inverse: Vec<T>) -> Result<Vec<T>> {
    inverse.iter_mut().for_each(|value| *value = T::ONE.divide(*value));
    let is_singular = |&row: &usize| inverse[row] == T::ZERO || !inverse[row].has_finite_parts();
    let mut singular = (0..inverse.len()).filter(is_singular);
    match singular.next() {
        Some(first_row) => Err(Error::SingularDiagonal { count: 1 + singular.count(), first_row }),
        None => Ok(inverse),
    }
}

/// Implements [`Operator`] for a type with an `origin` and a `run` that the host never waits in.
/// That takes an x and a y, or else a batch of pairs.
macro_rules! replayable_operator {
    ($type:ident) => {
        replayable_operator!($type, {
            fn apply(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()> {
                self.origin.check_operands(sparse, x, &y)?;
                self.run(sparse, x, y)
            }
        });
    };
    ($type:ident, in batches) => {
        replayable_operator!($type, {
            fn apply(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()> {
                self.apply_several(sparse, &mut [(x, y)])
            }

            fn apply_several(&self, sparse: &Sparse, pairs: &mut [Pair<'_, T>]) -> Result<()> {
                pairs.iter().try_for_each(|(x, y)| self.origin.check_operands(sparse, *x, y))?;
                let mut batches = pairs.chunks_mut($crate::product::batched::BATCH);
                batches.try_for_each(|batch| self.run(sparse, batch))
            }
        });
    };
    ($type:ident, { $($apply:item)* }) => {
        impl<T: Field> $crate::Operator<T> for $type<T> {
            fn shape(&self) -> [usize; 2] {
                [self.origin.size; 2]
            }

            $($apply)*

            fn is_replayable(&self) -> bool {
                true
            }
        }
    };
}
use replayable_operator;
