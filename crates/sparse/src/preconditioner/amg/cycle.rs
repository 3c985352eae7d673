//! The V-cycle, over matrices on one device or spread over many.

use wavelane_hal::{Field, Slice, SliceMut};

use crate::memory::carve;
use crate::operator::paired;
use crate::preconditioner::chebyshev::{Guess, Smoother};
use crate::product::Multiply;
use crate::{Operator, Pair, Result, Sparse, SparseMatrix};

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

    /// Moves each x towards the solution for its b on this level. Each needs its own scratch.
    pub fn run(
        &self,
        sparse: &Sparse,
        level: usize,
        systems: &mut [Pair<'_, T>],
        guess: Guess,
        scratch: SliceMut<'_, T>,
    ) -> Result<()> {
        let Some(Level { smoother, transfers }) = self.levels.get(level) else {
            let solve = |inverse: &SparseMatrix<T>| inverse.apply_several(sparse, systems);
            return self.coarsest_inverse.as_ref().map_or(Ok(()), solve);
        };
        let (count, length) = (systems.len(), smoother.matrix.shape()[0]);
        let (mut own, rest) = scratch.split_at(2 * count * length)?;
        smoother.smooth(sparse, systems, guess, own.reborrow())?;
        if let Some([restrictor, prolongator]) = transfers {
            let mut residuals = carve(own.reborrow(), count, length)?.0;
            for ((b, _), residual) in systems.iter().zip(&mut residuals) {
                sparse.stream().copy(*b, residual.reborrow())?;
            }
            let x = systems.iter().map(|(_, x)| x.as_shared());
            smoother.matrix.multiply_several(
                sparse,
                [-T::ONE, T::ONE],
                &mut paired(x, writable(&mut residuals)),
            )?;

            let (mut coarse_b, rest) = carve(rest, count, restrictor.shape()[0])?;
            let (mut coarse_x, rest) = carve(rest, count, restrictor.shape()[0])?;
            restrictor.apply_several(
                sparse,
                &mut paired(readable(&residuals), writable(&mut coarse_b)),
            )?;
            self.run(
                sparse,
                level + 1,
                &mut paired(readable(&coarse_b), writable(&mut coarse_x)),
                Guess::Zero,
                rest,
            )?;
            let x = systems.iter_mut().map(|(_, x)| x.reborrow());
            prolongator.multiply_several(
                sparse,
                [T::ONE; 2],
                &mut paired(readable(&coarse_x), x),
            )?;
        }
        smoother.smooth(sparse, systems, Guess::Given, own)
    }
}

fn readable<'a, T: Field>(vectors: &'a [SliceMut<'_, T>]) -> impl Iterator<Item = Slice<'a, T>> {
    vectors.iter().map(SliceMut::as_shared)
}

fn writable<'a, T: Field>(
    vectors: &'a mut [SliceMut<'_, T>],
) -> impl Iterator<Item = SliceMut<'a, T>> {
    vectors.iter_mut().map(SliceMut::reborrow)
}
