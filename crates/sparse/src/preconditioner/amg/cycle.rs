//! The V-cycle, over matrices on one device or spread over many.

use wavelane_hal::{Field, Slice, SliceMut};

use crate::preconditioner::chebyshev::{Guess, Smoother};
use crate::product::Multiply;
use crate::{Result, Sparse, SparseMatrix};

#[derive(Debug)]
pub(super) struct Level<T, A> {
    pub smoother: Smoother<T, A>,
    /// To the next level, and back.
    pub transfers: Option<[A; 2]>,
}

#[derive(Debug)]
pub(super) struct Cycle<T, A = SparseMatrix<T>> {
    pub levels: Vec<Level<T, A>>,
    /// Absent if coarsening stopped early, when the last level is only smoothed.
    pub coarsest_inverse: Option<SparseMatrix<T>>,
}

impl<T: Field, A: Multiply<T>> Cycle<T, A> {
    /// Each level needs two vectors to smooth in, and all but the finest a b and an x.
    pub fn scratch_len(&self) -> usize {
        let own = |level: &Level<T, A>| {
            let coarse =
                level.transfers.as_ref().map_or(0, |[restrictor, _]| restrictor.shape()[0]);
            2 * (level.smoother.matrix.shape()[0] + coarse)
        };
        self.levels.iter().map(own).sum()
    }

    /// Moves x towards the solution on this level.
    pub fn run(
        &self,
        sparse: &Sparse,
        level: usize,
        b: Slice<'_, T>,
        (mut x, guess): (SliceMut<'_, T>, Guess),
        scratch: SliceMut<'_, T>,
    ) -> Result<()> {
        let Some(Level { smoother, transfers }) = self.levels.get(level) else {
            let solve = |inverse| sparse.spmv(T::ONE, inverse, b, T::ZERO, x);
            return self.coarsest_inverse.as_ref().map_or(Ok(()), solve);
        };
        let (mut own, rest) = scratch.split_at(2 * b.len())?;
        smoother.smooth(sparse, b, x.reborrow(), guess, own.reborrow())?;
        if let Some([restrictor, prolongator]) = transfers {
            let mut residual = own.reborrow().slice(..b.len())?;
            smoother.matrix.residual(sparse, b, x.as_shared(), residual.reborrow())?;

            let (mut coarse_b, rest) = rest.split_at(restrictor.shape()[0])?;
            let (mut coarse_x, rest) = rest.split_at(coarse_b.len())?;
            restrictor.apply(sparse, residual.as_shared(), coarse_b.reborrow())?;
            let unknown = (coarse_x.reborrow(), Guess::Zero);
            self.run(sparse, level + 1, coarse_b.as_shared(), unknown, rest)?;
            prolongator.multiply(sparse, T::ONE, coarse_x.as_shared(), T::ONE, x.reborrow())?;
        }
        smoother.smooth(sparse, b, x, Guess::Given, own)
    }
}
