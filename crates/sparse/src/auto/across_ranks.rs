//! An automatic solve of a matrix whose rows are spread over ranks.

use std::sync::Arc;

use wavelane_hal::{Field, Slice, SliceMut};

use super::assembled::{Assembled, Shared};
use super::options::Prepared;
use super::survey::Survey;
use super::{AutoOptions, AutoSolver};
use crate::distributed::{DistributedMatrix, Entry, HostShare, Partition, Schwarz};
use crate::error::invalid;
use crate::memory::{expect_factors_within, try_push};
use crate::operator::check_lengths;
use crate::preconditioner::Limits;
use crate::preconditioner::spectrum::Spread;
use crate::{AmgOptions, Error, HostCsr, Operator, Result, Sparse};

/// The most bytes of a failure's message that reach the other ranks.
const MESSAGE: usize = 256;

impl<'a, T: Field> AutoSolver<'a, T> {
    /// As [`with_options`](Self::with_options), for a matrix that was made from this share. Each rank
    /// preconditions its own block, but a complete factorisation is of the whole matrix, on rank 0.
    /// Collective, as its solves then are.
    pub fn across_ranks(
        sparse: &Sparse,
        matrix: &'a DistributedMatrix<T>,
        share: &'a HostShare<T>,
        options: AutoOptions<T>,
    ) -> Result<Self> {
        share.partition().ranks().together(|| {
            if matrix.partition() != share.partition() {
                return Err(invalid("share", "it has another partition than the matrix"));
            }
            Self::over(sparse, matrix, Box::new(Split { matrix, share }), options)
        })
    }
}

struct Split<'a, T> {
    matrix: &'a DistributedMatrix<T>,
    share: &'a HostShare<T>,
}

impl<T: Field> Assembled<T> for Split<'_, T> {
    fn block(&self) -> &HostCsr<T> {
        self.share.block()
    }

    fn entries(&self) -> u64 {
        self.share.nnz()
    }

    fn spread(&self) -> &dyn Spread<T> {
        self.share
    }

    fn survey(&self) -> Result<Survey> {
        Survey::new(&self.share.joined()?, self.share)
    }

    fn factorise(&self, limits: Limits) -> Result<Prepared<T>> {
        let rows = self.share.partition();
        // The factors are no smaller than the matrix, and all ranks must refuse to gather it alike.
        let bytes = rows.ranks().all_gather(limits.bytes)?[0];
        expect_factors_within::<Entry<T>>(
            "the complete factorisation",
            self.entries() as usize,
            bytes,
        )?;
        let (mut own, mut counts) = (Vec::new(), vec![0; rows.ranks().count()]);
        for (position, row) in rows.own().enumerate() {
            self.share
                .row(position)
                .try_for_each(|(column, value)| try_push(&mut own, Entry { row, column, value }))?;
        }
        counts[0] = rows.rows();
        let gathered = Partition::from_counts(rows.ranks(), &counts);
        let triplets = gathered.route(own, |entry| entry.row)?.into_iter();
        let triplets =
            triplets.map(|Entry { row, column, value }| (row as usize, column as usize, value));
        let whole = HostCsr::from_triplets([gathered.own_len(); 2], triplets)?;
        let Prepared { operator, is_nearly_singular, .. } = (&whole).factorise(limits)?;
        let operator =
            operator.map(|inverse| Arc::new(OnRankZero { rows: rows.clone(), inverse }) as _);
        Ok(Prepared { operator, hierarchy: None, is_nearly_singular })
    }

    fn is_split(&self) -> bool {
        self.share.partition().ranks().count() > 1
    }

    fn agree(&self, own: Result<Prepared<T>>) -> Result<Result<Prepared<T>>> {
        let (rows, ranks) = (self.share.partition(), self.share.partition().ranks());
        let text = match (&own, rows.own().start) {
            (Ok(_), _) => String::new(),
            (Err(Error::Singular { reason }), 0) => reason.clone(),
            (Err(error), 0) => error.to_string(),
            (Err(error), first) => format!("counting rows from {first}: {error}"),
        };
        let is_singular = match &own {
            Ok(prepared) => prepared.is_nearly_singular,
            Err(error) => matches!(error, Error::Singular { .. }),
        };
        let message: [u8; MESSAGE] =
            std::array::from_fn(|i| text.as_bytes().get(i).copied().unwrap_or(0));
        let (messages, is_singular) =
            (ranks.all_gather(message)?, ranks.all_gather(u8::from(is_singular))?[0] == 1);
        let Some(rank) = messages.iter().position(|message| message[0] != 0) else {
            return Ok(own.map(|own| Prepared { is_nearly_singular: is_singular, ..own }));
        };
        let message = String::from_utf8_lossy(&messages[rank]).trim_end_matches('\0').to_owned();
        Ok(Err(if is_singular && rank == 0 {
            Error::Singular { reason: message }
        } else {
            Error::Rank { rank, message }
        }))
    }

    fn corrected(
        &self,
        sparse: &Sparse,
        local: Shared<T>,
        options: AmgOptions<T>,
    ) -> Result<Shared<T>> {
        Ok(Arc::new(Schwarz::with_options(sparse, self.matrix, self.share, local, options)?))
    }
}

/// An operator on whole vectors, which only rank 0 has.
struct OnRankZero<T> {
    rows: Partition,
    inverse: Shared<T>,
}

impl<T: Field> Operator<T> for OnRankZero<T> {
    fn shape(&self) -> [usize; 2] {
        [self.rows.own_len(); 2]
    }

    fn apply(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()> {
        check_lengths(self.shape(), x.len(), y.len())?;
        let (stream, mut entries) = (sparse.stream(), Vec::new());
        if let Some(b) = self.rows.gather(&stream.download(x)?)? {
            let mut whole = stream.zeros(b.len())?;
            self.inverse.apply(sparse, stream.upload(&b)?.as_slice(), whole.as_slice_mut())?;
            for (row, value) in (0..).zip(stream.download(&whole)?) {
                try_push(&mut entries, Entry { row, column: 0, value })?;
            }
        }
        let own = self.rows.route(entries, |entry| entry.row)?;
        Ok(stream.write(&Vec::from_iter(own.iter().map(|entry| entry.value)), y)?)
    }
}
