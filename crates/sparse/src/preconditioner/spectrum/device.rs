//! The same on a GPU, and inverting a diagonal there.

use wavelane_hal::{Buffer, DevicePtr, Field};
use wavelane_kcache::{apply, mirrored};

use super::{estimate, not_finite};
use crate::device::{CsrParams, DeviceCsr, Figures, first_noted};
use crate::kernels::{Family, Uses, Variant};
use crate::{Error, Operator, Result, Sparse, SparseMatrix};

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(u32)]
enum Task {
    /// current = 1 / current, or zero where that fails. Counts those places, and notes the first.
    Invert,
    /// The largest sum of a scaled row's sizes. Notes the first that is not finite.
    Gershgorin,
    /// current = noise. Sums its squares.
    Draw,
    /// current = factor · current, and other = |D|^-½ · current.
    Normalise,
    /// last = |D|^-½ · other − factor · last. Sums current · last.
    Project,
    /// last −= factor · current. Sums its squares.
    Orthogonalise,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Params {
    a: CsrParams,
    inverse: DevicePtr,
    #[hip("current last other")]
    vectors: [DevicePtr; 3],
    shares: DevicePtr,
    figures: DevicePtr,
    length: usize,
    factor: f64,
    task: Task,
}

/// Runs the tasks over the rows of one square matrix.
struct Passes<'a, T> {
    sparse: &'a Sparse,
    length: usize,
    scaled: Option<(DeviceCsr<'a, T>, &'a Buffer<T>)>,
    shares: Buffer<f64>,
    figures: Figures<1>,
}

impl<'a, T: Field> Passes<'a, T> {
    fn new(
        sparse: &'a Sparse,
        length: usize,
        scaled: Option<(DeviceCsr<'a, T>, &'a Buffer<T>)>,
    ) -> Result<Self> {
        let shares = sparse.stream().zeros(sparse.many_blocks_for(length))?;
        Ok(Self { sparse, length, scaled, shares, figures: Figures::new(sparse.stream())? })
    }

    /// Returns each block's share of the result.
    ///
    /// # Safety
    /// The task has the vectors that it uses, and all have the length.
    unsafe fn run<const N: usize>(
        &mut self,
        task: Task,
        factor: f64,
        given: [&mut Buffer<T>; N],
    ) -> Result<Vec<f64>> {
        let (mut uses, mut given, blocks) = (Uses::default(), given.into_iter(), self.shares.len());
        let params = Params {
            a: self.scaled.map(|(matrix, _)| matrix.params(&mut uses)).unwrap_or_default(),
            inverse: uses.read(self.scaled.map(|(_, inverse)| inverse)),
            vectors: [(); 3].map(|()| uses.write(given.next())),
            shares: uses.write(&mut self.shares),
            figures: self.figures.address(&mut uses),
            length: self.length,
            factor,
            task,
        };
        // SAFETY: the caller's promise, and each block has a share.
        unsafe { self.sparse.launch(Variant(Family::Spectrum, T::TYPE), blocks, &params, &uses) }?;
        drop(uses);
        Ok(self.sparse.stream().download(&self.shares)?)
    }

    fn first_noted(&self) -> Result<Option<usize>> {
        Ok(first_noted(self.figures.read(self.sparse.stream())?[0]))
    }
}

/// The inverse of the diagonal with zeros where there is none, and then also the error that says so.
pub(crate) fn lenient_inverse_diagonal<T: Field>(
    sparse: &Sparse,
    matrix: &SparseMatrix<T>,
) -> Result<(Buffer<T>, Option<Error>)> {
    let mut inverse = sparse.diagonal(matrix)?;
    let mut passes = Passes::new(sparse, inverse.len(), None)?;
    // SAFETY: the task uses one vector.
    let count =
        unsafe { passes.run(Task::Invert, 0.0, [&mut inverse]) }?.iter().sum::<f64>() as usize;
    let error = passes.first_noted()?.map(|first_row| Error::SingularDiagonal { count, first_row });
    Ok((inverse, error))
}

pub(crate) fn inverse_diagonal<T: Field>(
    sparse: &Sparse,
    matrix: &SparseMatrix<T>,
) -> Result<Buffer<T>> {
    let (inverse, error) = lenient_inverse_diagonal(sparse, matrix)?;
    error.map_or(Ok(inverse), Err)
}

/// A little more than the spectral radius of D⁻¹·A. `csr` is the matrix in row order.
pub(crate) fn radius<T: Field>(
    sparse: &Sparse,
    matrix: &SparseMatrix<T>,
    csr: DeviceCsr<'_, T>,
    inverse: &Buffer<T>,
) -> Result<f64> {
    let size = inverse.len();
    assert_eq!(csr.pattern.rows(), size, "each row has a diagonal");
    let mut passes = Passes::new(sparse, size, Some((csr, inverse)))?;
    // SAFETY: the task uses no vector.
    let gershgorin =
        unsafe { passes.run(Task::Gershgorin, 0.0, []) }?.into_iter().fold(1.0, f64::max);
    if let Some(row) = passes.first_noted()? {
        return Err(not_finite(row));
    }
    let zeros = || sparse.stream().zeros::<T>(size);
    let (mut current, mut last, mut scaled, mut product) = (zeros()?, zeros()?, zeros()?, zeros()?);
    let mut sum = |task, factor, vectors: [&mut Buffer<T>; 3]| {
        // SAFETY: each task gets all three vectors.
        unsafe { passes.run(task, factor, vectors) }.map(|shares| shares.iter().sum::<f64>())
    };
    let length = sum(Task::Draw, 0.0, [&mut current, &mut last, &mut scaled])?.sqrt();
    estimate::<T>(size, gershgorin, length, &mut |length| {
        sum(Task::Normalise, length.recip(), [&mut current, &mut last, &mut scaled])?;
        matrix.apply(sparse, scaled.as_slice(), product.as_slice_mut())?;
        let alpha = sum(Task::Project, length, [&mut current, &mut last, &mut product])?;
        let squares = sum(Task::Orthogonalise, alpha, [&mut current, &mut last, &mut product])?;
        std::mem::swap(&mut last, &mut current);
        Ok((alpha, squares.sqrt()))
    })
}
