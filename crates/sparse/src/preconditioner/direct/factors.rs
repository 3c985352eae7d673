//! The calls to `faer`. Nothing generic leaves this file, so it is compiled once for all users.

use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::sparse::linalg::cholesky::{
    self, LltRef, SymbolicCholesky, SymbolicCholeskyRaw, SymmetricOrdering,
};
use faer::sparse::linalg::lu::{self, LuRef, NumericLu, SymbolicLu};
use faer::sparse::linalg::{LuError, qr};
use faer::sparse::{FaerError, SparseColMatRef, SymbolicSparseColMatRef};
use faer::traits::ComplexField;
use faer::{Conj, MatMut, Par, Side};
use wavelane_hal::{Field, c64};

use crate::host::HostPattern;
use crate::memory::{collected, exhausted, expect_factors_within, zeroed};
use crate::preconditioner::Limits;
use crate::{Error, HostCsr, Result};

pub(super) enum Factors {
    Real(Typed<f64>),
    Complex(Typed<c64>),
}

impl Factors {
    /// There are none if the matrix is not positive definite.
    pub fn cholesky(
        matrix: &HostCsr<c64>,
        is_complex: bool,
        limits: Limits,
    ) -> Result<Option<Self>> {
        Ok(if is_complex {
            Typed::cholesky(matrix, limits)?.map(Self::Complex)
        } else {
            Typed::cholesky(matrix, limits)?.map(Self::Real)
        })
    }

    pub fn lu(matrix: &HostCsr<c64>, is_complex: bool, limits: Limits) -> Result<Self> {
        Ok(if is_complex {
            Self::Complex(Typed::lu(matrix, limits)?)
        } else {
            Self::Real(Typed::lu(matrix, limits)?)
        })
    }

    pub fn solve(&self, vector: &mut [c64]) -> Result<()> {
        match self {
            Self::Complex(factors) => factors.solve(vector),
            Self::Real(factors) => {
                let mut real = collected(vector.iter().map(|element| element.re))?;
                factors.solve(&mut real)?;
                vector.iter_mut().zip(real).for_each(|(element, x)| *element = x.into());
                Ok(())
            }
        }
    }
}

pub(super) enum Typed<W> {
    Empty,
    Cholesky(Box<SymbolicCholesky<usize>>, Vec<W>),
    Lu(Box<(SymbolicLu<usize>, NumericLu<usize, W>)>),
}

impl<W: Field + ComplexField> Typed<W> {
    fn cholesky(matrix: &HostCsr<c64>, limits: Limits) -> Result<Option<Self>> {
        if matrix.shape()[0] == 0 {
            return Ok(Some(Self::Empty));
        }
        // The rows of a Hermitian matrix, conjugated, are its columns.
        let pattern = Wide::new(&matrix.pattern)?;
        let values = collected(matrix.values.iter().map(|value| W::from_c64(value.conj())))?;
        let symbolic = cholesky::factorize_symbolic_cholesky(
            pattern.view(),
            Side::Upper,
            SymmetricOrdering::Amd,
            Default::default(),
        )
        .map_err(failure)?;
        let operations = match symbolic.raw() {
            SymbolicCholeskyRaw::Simplicial(factor) => {
                factor.col_ptr().windows(2).map(|ends| ((ends[1] - ends[0]) as f64).powi(2)).sum()
            }
            SymbolicCholeskyRaw::Supernodal(factor) => (0..factor.n_supernodes())
                .map(|node| {
                    let below = factor.supernode(node).pattern().len() as f64;
                    let side =
                        (factor.supernode_end()[node] - factor.supernode_begin()[node]) as f64;
                    ((below + side).powi(3) - below.powi(3)) / 3.0
                })
                .sum(),
        };
        admit::<W>("the Cholesky factorisation", symbolic.len_val(), operations, limits)?;

        let mut factor = zeroed(symbolic.len_val())?;
        let mut scratch =
            scratch(symbolic.factorize_numeric_llt_scratch::<W>(Par::Seq, Default::default()))?;
        let (a, stack) =
            (SparseColMatRef::new(pattern.view(), &values), MemStack::new(&mut scratch));
        let is_definite = symbolic
            .factorize_numeric_llt(
                &mut factor,
                a,
                Side::Upper,
                Default::default(),
                Par::Seq,
                stack,
                Default::default(),
            )
            .is_ok();
        Ok(is_definite.then(|| Self::Cholesky(Box::new(symbolic), factor)))
    }

    fn lu(matrix: &HostCsr<c64>, limits: Limits) -> Result<Self> {
        let (by_columns, sources) = matrix.pattern.transposed()?;
        let pattern = Wide::new(&by_columns)?;
        let values =
            collected(sources.iter().map(|&entry| W::from_c64(matrix.values[entry as usize])))?;
        let symbolic =
            lu::factorize_symbolic_lu(pattern.view(), Default::default()).map_err(failure)?;
        let counts = bounds(&symbolic, &pattern, &Wide::new(&matrix.pattern)?)?;
        let operations = counts.iter().map(|&count| 2.0 * (count as f64).powi(2)).sum();
        admit::<W>("the LU factorisation", 2 * counts.iter().sum::<usize>(), operations, limits)?;

        let mut numeric = NumericLu::new();
        let mut scratch =
            scratch(symbolic.factorize_numeric_lu_scratch::<W>(Par::Seq, Default::default()))?;
        let (a, stack) =
            (SparseColMatRef::new(pattern.view(), &values), MemStack::new(&mut scratch));
        match symbolic.factorize_numeric_lu(&mut numeric, a, Par::Seq, stack, Default::default()) {
            Ok(_) => Ok(Self::Lu(Box::new((symbolic, numeric)))),
            Err(LuError::Generic(error)) => Err(failure(error)),
            Err(LuError::SymbolicSingular { .. }) => {
                Err(Error::Singular { reason: "its factorisation has a zero pivot".into() })
            }
        }
    }

    fn solve(&self, vector: &mut [W]) -> Result<()> {
        let size = vector.len();
        let b = MatMut::from_column_major_slice_mut(vector, size, 1);
        match self {
            Self::Empty => {}
            Self::Cholesky(symbolic, factor) => {
                let mut scratch = scratch(symbolic.solve_in_place_scratch::<W>(1, Par::Seq))?;
                LltRef::new(symbolic, factor).solve_in_place_with_conj(
                    Conj::No,
                    b,
                    Par::Seq,
                    MemStack::new(&mut scratch),
                );
            }
            Self::Lu(factors) => {
                let mut scratch = scratch(factors.0.solve_in_place_scratch::<W>(1, Par::Seq))?;
                let factors = LuRef::new_unchecked(&factors.0, &factors.1);
                factors.solve_in_place_with_conj(
                    Conj::No,
                    b,
                    Par::Seq,
                    MemStack::new(&mut scratch),
                );
            }
        }
        Ok(())
    }
}

/// A pattern in `faer`'s indices. Its rows are `faer`'s columns.
struct Wide {
    offsets: Vec<usize>,
    indices: Vec<usize>,
}

impl Wide {
    fn new(pattern: &HostPattern) -> Result<Self> {
        let widened = |array: &[u32]| collected(array.iter().map(|&index| index as usize));
        Ok(Self { offsets: widened(&pattern.offsets)?, indices: widened(&pattern.columns)? })
    }

    fn view(&self) -> SymbolicSparseColMatRef<'_, usize> {
        let size = self.offsets.len() - 1;
        SymbolicSparseColMatRef::new_checked(size, size, &self.offsets, None, &self.indices)
    }
}

/// The columns' lengths in the Cholesky factor of Aᴴ·A, which bound L and U whatever the pivots.
fn bounds(symbolic: &SymbolicLu<usize>, a: &Wide, transposed: &Wide) -> Result<Vec<usize>> {
    let (size, order) = (symbolic.ncols(), Some(symbolic.col_perm()));
    let mut scratch = scratch(StackReq::any_of(&[
        qr::col_etree_scratch::<usize>(size, size),
        qr::postorder_scratch::<usize>(size),
        qr::column_counts_aat_scratch::<usize>(size, size),
    ]))?;
    let stack = MemStack::new(&mut scratch);
    let (mut parents, mut postorder) = (zeroed(size)?, zeroed(size)?);
    let (mut counts, mut first_columns) = (zeroed(size)?, zeroed(size)?);
    let tree = qr::col_etree(a.view(), order, &mut parents, stack);
    qr::postorder(&mut postorder, tree, stack);
    qr::column_counts_ata(
        &mut counts,
        &mut first_columns,
        transposed.view(),
        order,
        tree,
        &postorder,
        stack,
    );
    Ok(counts)
}

fn admit<W>(what: &'static str, entries: usize, operations: f64, limits: Limits) -> Result<()> {
    expect_factors_within::<W>(what, entries, limits.bytes)?;
    if operations > limits.operations {
        let (count, limit) = (operations as u128, limits.operations as usize);
        return Err(Error::TooLarge { what: "operations", count, limit });
    }
    Ok(())
}

fn scratch(request: StackReq) -> Result<MemBuffer> {
    MemBuffer::try_new(request).map_err(|_| exhausted::<u8>(request.size_bytes()))
}

fn failure(error: FaerError) -> Error {
    crate::error::invalid("matrix", format!("it is too large to factorise: {error}"))
}
