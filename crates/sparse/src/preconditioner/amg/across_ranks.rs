//! Coarsening a matrix whose rows are spread over ranks. Each aggregates its own rows, and the
//! prolongator is smoothed across them. Coarser levels live on ever fewer ranks.

use wavelane_hal::Field;

use super::cycle::{Cycle, Level};
use super::strength::{Strength, Threshold};
use super::tentative::Candidates;
use super::{
    AmgOptions, COARSEST, Coarsening, DAMPING, MOST_LEVELS, aggregate, coarse_inverse_diagonal,
    dense_inverse,
};
use crate::distributed::{DistributedMatrix, Entry, HostShare, Partition, Ranks};
use crate::memory::{collected, try_push, zeroed};
use crate::preconditioner::chebyshev::Smoother;
use crate::preconditioner::inverse_diagonal;
use crate::preconditioner::spectrum::{self, Spread};
use crate::{HostCsr, Result, Sparse};

/// Ranks pool their coarse rows until one has this many, since messages would cost more than work.
const FEWEST_ROWS: u64 = 500;
/// Coarsening ends at a level that would keep more than this share of its unknowns.
const MOST_KEPT: f64 = 0.9;

#[derive(Debug)]
pub(super) struct CoarseSpace<T> {
    pub restrictor: DistributedMatrix<T>,
    pub prolongator: DistributedMatrix<T>,
    pub cycle: Cycle<T, DistributedMatrix<T>>,
}

impl<T: Field> CoarseSpace<T> {
    /// There is none if the matrix has no aggregates. Collective.
    pub fn new(
        sparse: &Sparse,
        finest: &HostShare<T>,
        options: AmgOptions<T>,
    ) -> Result<Option<Self>> {
        let AmgOptions { block, near_null_space, strength, degree, coarsening } = options;
        // Across ranks it always aggregates, and a classical threshold means something else.
        let strength = strength.filter(|_| coarsening == Coarsening::Aggregation);
        let candidates = Candidates::new(finest.partition().own_len(), block, near_null_space)?;
        let ranks = finest.partition().ranks();
        ranks.expect_same("number of near-null-space vectors", candidates.vectors.len() as u64)?;
        let mut coarsener = Coarsener { sparse, candidates, strength, level: 0 };

        let fine = Fine::new(finest, inverse_diagonal(finest.block())?)?;
        coarsener.relax(&fine)?;
        let Some(([restrictor, prolongator], mut share)) = coarsener.coarsen(fine)? else {
            return Ok(None);
        };
        let mut cycle = Cycle { levels: Vec::new(), coarsest_inverse: None };
        // So few rows have been pooled on one rank.
        while share.partition().rows() > COARSEST as u64 {
            let fine = Fine::new(&share, coarse_inverse_diagonal(share.block())?)?;
            let matrix = DistributedMatrix::new(sparse, &share)?;
            let smoother = Smoother::over(sparse, matrix, &fine.inverse, fine.radius, degree)?
                .above_coarse_level();
            let next =
                if cycle.levels.len() < MOST_LEVELS { coarsener.coarsen(fine)? } else { None };
            let (transfers, next) = next.unzip();
            cycle.levels.push(Level { smoother, transfers });
            match next {
                Some(next) => share = next,
                None => return Ok(Some(Self { restrictor, prolongator, cycle })),
            }
        }
        cycle.coarsest_inverse = Some(dense_inverse(sparse, share.block())?);
        Ok(Some(Self { restrictor, prolongator, cycle }))
    }
}

/// A level that is about to be coarsened.
struct Fine<'a, T> {
    share: &'a HostShare<T>,
    joined: HostCsr<T>,
    inverse: Vec<T>,
    radius: f64,
}

impl<'a, T: Field> Fine<'a, T> {
    fn new(share: &'a HostShare<T>, inverse: Vec<T>) -> Result<Self> {
        let joined = share.joined()?;
        Ok(Self { radius: spectrum::radius(&joined, &inverse, share)?, share, joined, inverse })
    }
}

/// The transfers to a level and back, and its matrix.
type Coarsened<T> = ([DistributedMatrix<T>; 2], HostShare<T>);

struct Coarsener<'a, T> {
    sparse: &'a Sparse,
    candidates: Candidates<T>,
    strength: Option<f64>,
    level: usize,
}

impl<T: Field> Coarsener<'_, T> {
    /// The ghosts keep their values meanwhile. Without them, a rank's edge would act as a wall.
    fn relax(&mut self, fine: &Fine<'_, T>) -> Result<()> {
        for vector in &mut self.candidates.vectors {
            fine.share.ghosts_of(vector)?.into_iter().try_for_each(|x| try_push(vector, x))?;
        }
        self.candidates.relax(&fine.joined, &fine.inverse);
        Ok(())
    }

    fn coarsen(&mut self, fine: Fine<'_, T>) -> Result<Option<Coarsened<T>>> {
        let Fine { share, joined, inverse, radius } = fine;
        let threshold =
            Threshold::new(self.strength, self.level, self.candidates.single().is_some());
        self.level += 1;
        let strength =
            Strength::new(&joined, &inverse, self.candidates.single(), threshold, share)?;
        let aggregates = aggregate::aggregates(&strength, &self.candidates.nodes)?;
        let tentative = self.candidates.coarsen(&aggregates)?;
        let (rows, ranks) = (share.partition(), share.partition().ranks());
        let counts = ranks.all_gather(tentative.shape()[1] as u64)?;
        let (first, coarse) = (counts[..ranks.rank()].iter().sum::<u64>(), pooled(ranks, &counts));
        if coarse.rows() == 0 || coarse.rows() as f64 > MOST_KEPT * rows.rows() as f64 {
            return Ok(None);
        }
        self.move_candidates(first, &coarse)?;

        let tentative = HostShare::from_rows(rows, &coarse, &|mut own, part| {
            let numbered = |(column, value)| (first + column as u64, value);
            own.try_for_each(|row| part.push_row(tentative.row(row).map(numbered)))
        })?;
        let step = HostCsr::from_rows(joined.shape(), &|mut own, part| {
            own.try_for_each(|row| part.push_row(strength.jacobi_step(DAMPING / radius, row)))
        })?;
        let prolongator = share.product(&tentative, &|row, column, _| step.get(row, column))?;
        drop((tentative, strength, step));
        drop(joined);
        let (restrictor, as_it_is) = (prolongator.adjoint()?, &|_, _, value| Some(value));
        let matrix = restrictor.product(&share.product(&prolongator, as_it_is)?, as_it_is)?;
        let upload = |share| DistributedMatrix::new(self.sparse, &share);
        Ok(Some(([upload(restrictor)?, upload(prolongator)?], matrix)))
    }

    /// Sends the coarse near-null space, which starts here at row `first`, to the rows' owners.
    fn move_candidates(&mut self, first: u64, coarse: &Partition) -> Result<()> {
        let Candidates { vectors, nodes, .. } = &mut self.candidates;
        let ends = collected(nodes[1..].iter().map(|&end| first + u64::from(end)))?;
        let (ends, start) = (coarse.route(ends, |end| end - 1)?, coarse.own().start);
        nodes.truncate(1);
        ends.into_iter().try_for_each(|end| try_push(nodes, (end - start) as u32))?;
        for vector in vectors {
            let entry = |(i, &value)| Entry { row: first + i as u64, column: 0, value };
            let entries = collected(vector.iter().enumerate().map(entry))?;
            *vector = zeroed(coarse.own_len())?;
            for Entry { row, value, .. } in coarse.route(entries, |entry| entry.row)? {
                vector[(row - start) as usize] = value;
            }
        }
        Ok(())
    }
}

/// Gives the rows of each run of small shares to its first rank. Their numbers stay.
fn pooled(ranks: &Ranks, counts: &[u64]) -> Partition {
    let (mut pooled, mut keeper) = (vec![0; counts.len()], 0);
    for (rank, count) in counts.iter().enumerate() {
        if pooled[keeper] >= FEWEST_ROWS {
            keeper = rank;
        }
        pooled[keeper] += count;
    }
    Partition::from_counts(ranks, &pooled)
}

impl<T: Field> Spread<T> for HostShare<T> {
    fn complete(&self, vector: &mut [T]) -> Result<()> {
        let (own, ghosts) = vector.split_at_mut(self.partition().own_len());
        ghosts.copy_from_slice(&self.ghosts_of(own)?);
        Ok(())
    }

    fn sum(&self, own: f64) -> Result<f64> {
        let mut sum = [own];
        self.partition().ranks().add_up(&mut sum).map(|()| sum[0])
    }

    fn largest(&self, own: f64) -> Result<f64> {
        Ok(self.partition().ranks().all_gather(own)?.into_iter().fold(own, f64::max))
    }
}
