//! One rank's rows of a matrix on its device, and the product that exchanges the halo.

use std::sync::Arc;

use parking_lot::Mutex;
use wavelane_hal::{Buffer, Field, PinnedBuffer, Slice, SliceMut};
use xxhash_rust::xxh3::xxh3_64;

use super::halo::Halo;
use super::{HostShare, Partition};
use crate::error::{forbid_capture, invalid};
use crate::memory::try_push;
use crate::operator::check_lengths;
use crate::product::Multiply;
use crate::{Format, HostCsr, Indices, Operator, Reduction, Result, Sparse, SparseMatrix};

/// A matrix whose rows are spread over the ranks' devices. Clones share it.
///
/// As an [`Operator`] it maps this rank's share of x to its share of y, and makes a
/// [`Solver`](crate::Solver) collective. To apply it oneself, do so on all ranks, within
/// [`Ranks::together`](super::Ranks::together).
#[derive(Debug, Clone)]
pub struct DistributedMatrix<T>(Arc<Parts<T>>);

#[derive(Debug)]
struct Parts<T> {
    rows: Partition,
    fingerprint: [u64; 3],
    halo: Arc<Halo>,
    block: SparseMatrix<T>,
    /// The rows that have entries outside the block.
    border: Indices,
    /// Those entries, with a row for each of these and a column for each ghost.
    outer: SparseMatrix<T>,
    wanted: Indices,
    staging: Mutex<Staging<T>>,
}

#[derive(Debug)]
struct Staging<T> {
    wanted: Buffer<T>,
    outgoing: PinnedBuffer<T>,
    incoming: PinnedBuffer<T>,
    ghosts: Buffer<T>,
    border: Buffer<T>,
}

impl<T: Field> DistributedMatrix<T> {
    /// Copies a share to the device, in the format that should multiply fastest. Collective.
    pub fn new(sparse: &Sparse, share: &HostShare<T>) -> Result<Self> {
        Self::with_format(sparse, share, Format::Auto)
    }

    /// Copies a share to the device, with its [block](HostShare::block) in this format. Collective.
    pub fn with_format(sparse: &Sparse, share: &HostShare<T>, format: Format) -> Result<Self> {
        let parts = share.partition().ranks().together(|| Parts::new(sparse, share, format))?;
        Ok(Self(Arc::new(parts)))
    }

    /// Takes the values of a share with the same pattern, as [`HostShare::add_at`] and
    /// [`HostShare::map`] make. Clones keep the old values. Collective.
    pub fn write_values(&mut self, sparse: &Sparse, share: &HostShare<T>) -> Result<()> {
        let ranks = self.partition().ranks().clone();
        ranks.together(|| {
            let is_same =
                self.partition() == share.partition() && self.0.fingerprint == fingerprint(share);
            if is_same {
                Ok(())
            } else {
                Err(invalid("share", "it has another pattern than the matrix"))
            }
        })?;
        ranks.together(|| match Arc::get_mut(&mut self.0) {
            Some(Parts { block, outer, .. }) => {
                sparse.write_values(block, share.block().values())?;
                sparse.write_values(outer, share.outer.values())
            }
            None => Parts::new(sparse, share, self.block().format())
                .map(|parts| self.0 = Arc::new(parts)),
        })
    }

    /// Which rank has which rows.
    pub fn partition(&self) -> &Partition {
        &self.0.rows
    }

    /// The entries in this rank's own columns.
    pub fn block(&self) -> &SparseMatrix<T> {
        &self.0.block
    }
}

fn fingerprint<T: Field>(share: &HostShare<T>) -> [u64; 3] {
    let ghosts = xxh3_64(bytemuck::cast_slice(&share.halo.ghosts));
    let [block, outer] =
        [share.block(), &share.outer].map(|part| bytemuck::cast(part.pattern.fingerprint()));
    [block, outer, ghosts]
}

impl<T: Field> Parts<T> {
    fn new(sparse: &Sparse, share: &HostShare<T>, format: Format) -> Result<Self> {
        let (stream, halo, [rows, columns]) = (sparse.stream(), &share.halo, share.block().shape());
        let mut border = Vec::new();
        for row in (0..rows).filter(|&row| share.outer.row(row).len() > 0) {
            try_push(&mut border, row)?;
        }
        let outer = HostCsr::from_rows([border.len(), halo.ghosts.len()], &|own, part| {
            border[own].iter().try_for_each(|&row| part.push_row(share.outer.row(row)))
        })?;
        let staging = Staging {
            wanted: stream.zeros(halo.wanted.len())?,
            outgoing: PinnedBuffer::zeros(stream.device(), halo.wanted.len())?,
            incoming: PinnedBuffer::zeros(stream.device(), halo.ghosts.len())?,
            ghosts: stream.zeros(halo.ghosts.len())?,
            border: stream.zeros(border.len())?,
        };
        Ok(Self {
            rows: share.partition().clone(),
            fingerprint: fingerprint(share),
            halo: halo.clone(),
            block: sparse.upload_as(share.block(), format)?,
            border: sparse.upload_indices(border, rows)?,
            outer: sparse.upload_as(&outer, Format::Csr)?,
            wanted: sparse.upload_indices(halo.wanted.iter().copied(), columns)?,
            staging: Mutex::new(staging),
        })
    }
}

impl<T: Field> Multiply<T> for DistributedMatrix<T> {
    fn multiply(
        &self,
        sparse: &Sparse,
        alpha: T,
        x: Slice<'_, T>,
        beta: T,
        mut y: SliceMut<'_, T>,
    ) -> Result<()> {
        let Parts { halo, block, border, outer, wanted, staging, .. } = &*self.0;
        check_lengths(block.shape(), x.len(), y.len())?;
        forbid_capture(sparse.stream(), "a product across ranks")?;
        let (stream, staging) = (sparse.stream(), &mut *staging.lock());
        if !wanted.is_empty() {
            sparse.gather(wanted, x, &mut staging.wanted)?;
            stream.read_async(&staging.wanted, &mut staging.outgoing)?;
        }
        // A GPU is given the interior before the host waits for that copy. The CPU computes it
        // once the messages are on their way.
        let mut interior_if =
            |is_due| if is_due { sparse.spmv(alpha, block, x, beta, y.reborrow()) } else { Ok(()) };
        interior_if(!sparse.is_cpu())?;
        let (outgoing, incoming) = (staging.outgoing.wait()?, staging.incoming.wait()?);
        halo.exchange(outgoing, incoming, &mut || interior_if(sparse.is_cpu()))?;
        if border.is_empty() {
            return Ok(());
        }
        stream.write_async(&mut staging.incoming, &mut staging.ghosts)?;
        sparse.gather(border, y.as_shared(), &mut staging.border)?;
        sparse.spmv(alpha, outer, &staging.ghosts, T::ONE, &mut staging.border)?;
        sparse.scatter(border, &staging.border, y)
    }
}

impl<T: Field> Operator<T> for DistributedMatrix<T> {
    fn shape(&self) -> [usize; 2] {
        self.block().shape()
    }

    fn apply(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()> {
        self.multiply(sparse, T::ONE, x, T::ZERO, y)
    }

    fn reduction(&self) -> Option<&dyn Reduction> {
        Some(self.partition().ranks())
    }
}
