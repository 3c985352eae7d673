//! What the sparse commands need of a matrix, whether this process has all its rows or a share.

use std::ops::Range;

use anyhow::Result;
use wavelane_kcache::verify::Expected;
use wavelane_sparse::{
    AutoOptions, AutoSolver, Field, Format, HostCsr, Operator, Sparse, SparseMatrix, reference,
};

pub trait Rows {
    type Value: Field;
    type OnDevice: Operator<Self::Value> + 'static;
    type Of<U: Field>: Rows<Value = U>;

    /// The rows, columns and entries of the whole matrix.
    fn size(&self) -> [usize; 3];

    fn own(&self) -> Range<usize>;

    /// The entries that need no other process.
    fn block(&self) -> &HostCsr<Self::Value>;

    fn block_on_device(a: &Self::OnDevice) -> &SparseMatrix<Self::Value>;

    /// The (column, value) of each entry in one of this process's rows.
    fn row(&self, position: usize) -> impl Iterator<Item = (usize, Self::Value)>;

    fn converted<U: Field>(&self, convert: fn(Self::Value) -> U) -> Result<Self::Of<U>>;

    fn upload(&self, sparse: &Sparse, format: Format) -> Result<Self::OnDevice>;

    /// This process's elements of the product, by the reference.
    fn reference(&self, x: &[Self::Value]) -> Result<impl Iterator<Item = Expected>>;

    /// How many processes MPI has, if it is in use.
    fn ranks(&self) -> Option<usize> {
        None
    }

    fn solver<'a>(
        &'a self,
        sparse: &Sparse,
        a: &'a Self::OnDevice,
        options: AutoOptions<Self::Value>,
    ) -> Result<AutoSolver<'a, Self::Value>>;

    /// Each process's figure.
    fn all(&self, own: f64) -> Result<Vec<f64>> {
        Ok(vec![own])
    }

    /// The whole vector, for the one process that writes files.
    fn gather(&self, own: Vec<Self::Value>) -> Result<Option<Vec<Self::Value>>> {
        Ok(Some(own))
    }
}

impl<T: Field> Rows for HostCsr<T> {
    type Value = T;
    type OnDevice = SparseMatrix<T>;
    type Of<U: Field> = HostCsr<U>;

    fn size(&self) -> [usize; 3] {
        [self.shape()[0], self.shape()[1], self.nnz()]
    }

    fn own(&self) -> Range<usize> {
        0..self.shape()[0]
    }

    fn block(&self) -> &Self {
        self
    }

    fn block_on_device(a: &SparseMatrix<T>) -> &SparseMatrix<T> {
        a
    }

    fn row(&self, position: usize) -> impl Iterator<Item = (usize, T)> {
        self.row(position)
    }

    fn converted<U: Field>(&self, convert: fn(T) -> U) -> Result<HostCsr<U>> {
        Ok(self.map(convert)?)
    }

    fn upload(&self, sparse: &Sparse, format: Format) -> Result<SparseMatrix<T>> {
        Ok(sparse.upload_as(self, format)?)
    }

    fn solver<'a>(
        &'a self,
        sparse: &Sparse,
        a: &'a SparseMatrix<T>,
        options: AutoOptions<T>,
    ) -> Result<AutoSolver<'a, T>> {
        Ok(AutoSolver::with_options(sparse, a, self, options)?)
    }

    fn reference(&self, x: &[T]) -> Result<impl Iterator<Item = Expected>> {
        Ok(self.own().map(|row| reference::product(self, x, row)))
    }
}
