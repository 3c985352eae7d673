//! One rank's elements of a vector, on its device.

use wavelane_hal::{Buffer, Field, Slice, SliceMut};

use super::Partition;
use crate::error::expect_size;
use crate::memory::collected;
use crate::{Result, Sparse};

/// A vector whose elements are spread over the ranks' devices. A reference to it serves wherever a
/// slice of this rank's elements does, and the other way round.
#[derive(Debug)]
pub struct DistributedVector<T> {
    partition: Partition,
    own: Buffer<T>,
}

impl<T: Field> DistributedVector<T> {
    /// Copies this rank's elements to the device. Collective.
    pub fn new(sparse: &Sparse, partition: &Partition, own: &[T]) -> Result<Self> {
        Self::build(partition, || {
            expect_size("the length of this rank's share", own.len(), partition.own_len())?;
            Ok(sparse.stream().upload(own)?)
        })
    }

    /// Zeros. Collective.
    pub fn zeros(sparse: &Sparse, partition: &Partition) -> Result<Self> {
        Self::build(partition, || Ok(sparse.stream().zeros(partition.own_len())?))
    }

    /// Computes this rank's elements from their rows in the whole vector. Collective.
    pub fn from_fn(
        sparse: &Sparse,
        partition: &Partition,
        mut element: impl FnMut(u64) -> T,
    ) -> Result<Self> {
        let first = partition.own().start;
        let own = (0..partition.own_len()).map(|position| element(first + position as u64));
        Self::build(partition, || Ok(sparse.stream().upload(&collected(own)?)?))
    }

    fn build(partition: &Partition, own: impl FnOnce() -> Result<Buffer<T>>) -> Result<Self> {
        Ok(Self { partition: partition.clone(), own: partition.ranks().together(own)? })
    }

    /// Which rank has which elements.
    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    /// Brings the whole vector to rank 0's host. The others get nothing. Collective.
    pub fn gather(&self, sparse: &Sparse) -> Result<Option<Vec<T>>> {
        self.partition.ranks().together(|| self.partition.gather(&sparse.stream().download(self)?))
    }
}

impl<'a, T: Field> From<&'a DistributedVector<T>> for Slice<'a, T> {
    fn from(vector: &'a DistributedVector<T>) -> Self {
        vector.own.as_slice()
    }
}

impl<'a, T: Field> From<&'a mut DistributedVector<T>> for SliceMut<'a, T> {
    fn from(vector: &'a mut DistributedVector<T>) -> Self {
        vector.own.as_slice_mut()
    }
}
