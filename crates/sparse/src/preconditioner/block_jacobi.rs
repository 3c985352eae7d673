use wavelane_hal::{Field, Slice, SliceMut};

use super::dense::Inverse;
use super::inverses::Parts;
use super::{Origin, Preconditioner, replayable_operator};
use crate::error::invalid;
use crate::{Error, HostCsr, Result, Source, Sparse, SparseMatrix};

const LARGEST_BLOCK: usize = 256;

/// The inverses of the dense blocks along a matrix's diagonal.
#[derive(Debug)]
pub struct BlockJacobi<T> {
    origin: Origin,
    block: usize,
    inverse: SparseMatrix<T>,
}

impl<T: Field> BlockJacobi<T> {
    /// Inverts blocks with this side, from 1 to 256. The last may be smaller.
    pub fn new(sparse: &Sparse, matrix: &dyn Source<T>, block: usize) -> Result<Self> {
        let matrix = &*matrix.located().on_host(sparse)?;
        if !(1..=LARGEST_BLOCK).contains(&block) {
            return Err(invalid("block size", format!("{block} is not 1 to {LARGEST_BLOCK}")));
        }
        let origin = Origin::new(&matrix.pattern)?;
        Ok(Self { origin, block, inverse: sparse.upload(&inverse_blocks(matrix, block)?)? })
    }

    fn run(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()> {
        sparse.spmv(T::ONE, &self.inverse, x, T::ZERO, y)
    }
}

fn singular(row: usize) -> Error {
    Error::Pivot { what: "block Jacobi", row, reason: "its block is singular or not finite" }
}

fn inverse_blocks<T: Field>(matrix: &HostCsr<T>, block: usize) -> Result<HostCsr<T>> {
    let size = matrix.shape()[0];
    HostCsr::from_rows([size; 2], &|rows, part| {
        for top in (rows.start - rows.start % block..rows.end).step_by(block) {
            let inverse = Inverse::new(matrix, top..size.min(top + block));
            if let Some(within) = inverse.first_singular {
                return Err(singular(top + within));
            }
            for row in top.max(rows.start)..rows.end.min(top + block) {
                part.push_row((top..).zip(inverse.row(row - top)))?;
            }
        }
        Ok(())
    })
}

impl<T: Field> Preconditioner<T> for BlockJacobi<T> {
    fn refresh(&mut self, sparse: &Sparse, matrix: &HostCsr<T>) -> Result<()> {
        self.origin.expect(&matrix.pattern)?;
        sparse.write_values(&mut self.inverse, inverse_blocks(matrix, self.block)?.values())
    }

    /// On a GPU, the values stay there.
    fn refresh_from(&mut self, sparse: &Sparse, matrix: &SparseMatrix<T>) -> Result<()> {
        if !self.origin.admits(sparse, matrix)? {
            return self.refresh(sparse, &sparse.download(matrix)?);
        }
        // SAFETY: the inverse is made of these blocks, and the origin has the matrix's size.
        let values = unsafe {
            Parts::Blocks(self.block).invert(sparse, matrix, self.inverse.skeleton.csr())
        }?;
        sparse.set_sorted_values(&mut self.inverse, &values.map_err(singular)?)
    }
}

replayable_operator!(BlockJacobi);
