//! Additive Schwarz, balanced by a coarse correction.

use wavelane_hal::{Field, Slice, SliceMut};

use super::AmgOptions;
use super::across_ranks::CoarseSpace;
use crate::distributed::{DistributedMatrix, HostShare};
use crate::error::{expect_size, invalid};
use crate::memory::Scratch;
use crate::operator::check_lengths;
use crate::preconditioner::chebyshev::Guess;
use crate::product::Multiply;
use crate::{Operator, Result, Sparse};

/// Additive Schwarz with a block for each rank, between two coarse corrections that keep the
/// iterations from climbing with the number of ranks. It is Hermitian and definite if the matrix
/// and the blocks' preconditioners are, and suits the same matrices as [`Amg`](crate::Amg).
///
/// The coarse problem comes from smoothed aggregation, and is solved by a V-cycle across the
/// ranks. On a single rank there is none, and this is the block's preconditioner alone.
#[derive(Debug)]
pub struct Schwarz<T, M> {
    matrix: DistributedMatrix<T>,
    local: M,
    coarse: Option<CoarseSpace<T>>,
    scratch: Scratch<T>,
}

impl<T: Field, M: Operator<T>> Schwarz<T, M> {
    /// `matrix` was made from `share`, and `local` is any preconditioner of the share's
    /// [block](HostShare::block). Collective.
    pub fn new(
        sparse: &Sparse,
        matrix: &DistributedMatrix<T>,
        share: &HostShare<T>,
        local: M,
    ) -> Result<Self> {
        Self::with_options(sparse, matrix, share, local, AmgOptions::new())
    }

    /// The options describe the coarse problem. Each rank gives its own share of the vectors of a
    /// near-null space, and must have whole nodes. Collective.
    pub fn with_options(
        sparse: &Sparse,
        matrix: &DistributedMatrix<T>,
        share: &HostShare<T>,
        local: M,
        options: AmgOptions<T>,
    ) -> Result<Self> {
        let (ranks, size) = (share.partition().ranks(), share.partition().own_len());
        ranks.together(|| {
            if matrix.partition() != share.partition() {
                return Err(invalid("share", "it has another partition than the matrix"));
            }
            for side in local.shape() {
                expect_size("the size of the block's preconditioner", side, size)?;
            }
            options.check(size)?;
            let coarse =
                if ranks.count() > 1 { CoarseSpace::new(sparse, share, options)? } else { None };
            let elements = coarse.as_ref().map_or(0, |coarse| {
                size + 2 * coarse.restrictor.shape()[0] + coarse.cycle.scratch_len()
            });
            let scratch = Scratch::new(sparse.stream(), elements)?;
            Ok(Self { matrix: matrix.clone(), local, coarse, scratch })
        })
    }
}

impl<T: Field, M: Operator<T>> Operator<T> for Schwarz<T, M> {
    fn shape(&self) -> [usize; 2] {
        self.matrix.shape()
    }

    /// With Q for the coarse solve and B for the blocks: Q + Q·(I − A·Q) + (I − Q·A)·B·(I − A·Q).
    fn apply(&self, sparse: &Sparse, x: Slice<'_, T>, mut y: SliceMut<'_, T>) -> Result<()> {
        check_lengths(self.shape(), x.len(), y.len())?;
        let Some(CoarseSpace { restrictor, prolongator, cycle }) = &self.coarse else {
            return self.local.apply(sparse, x, y);
        };
        self.scratch.lend(sparse.stream(), |scratch| {
            let (mut residual, rest) = scratch.split_at(x.len())?;
            let (mut coarse_b, rest) = rest.split_at(restrictor.shape()[0])?;
            let (mut coarse_x, mut rest) = rest.split_at(coarse_b.len())?;
            let mut correct = |residual: Slice<'_, T>, guess, y: SliceMut<'_, T>| {
                restrictor.apply(sparse, residual, coarse_b.reborrow())?;
                let system = (coarse_b.as_shared(), coarse_x.reborrow());
                cycle.run(sparse, 0, &mut [system], guess, rest.reborrow())?;
                let beta = if guess == Guess::Zero { T::ZERO } else { T::ONE };
                prolongator.multiply(sparse, T::ONE, coarse_x.as_shared(), beta, y)
            };
            correct(x, Guess::Zero, y.reborrow())?;
            self.matrix.residual(sparse, x, y.as_shared(), residual.reborrow())?;
            // The first correction lives on in `coarse_x`, as the second one's guess.
            self.local.apply(sparse, residual.as_shared(), y.reborrow())?;
            self.matrix.residual(sparse, x, y.as_shared(), residual.reborrow())?;
            correct(residual.as_shared(), Guess::Given, y)
        })
    }
}
