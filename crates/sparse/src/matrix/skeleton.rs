//! All of a matrix but its values. Matrices with the same pattern and format share one.

use std::sync::{Arc, OnceLock};

use wavelane_hal::{Buffer, Field};

use super::placement::Task;
use super::{Arrangement, Choice, Format, Indexing, Pattern, Placement, SparseMatrix};
use crate::device::DevicePattern;
use crate::host::BareValues;
use crate::{Result, Sparse};

#[derive(Debug, Clone)]
pub(crate) struct Skeleton {
    pub(super) pattern: Arc<Pattern>,
    pub(super) indexing: Arc<Indexing>,
    pub(super) wanted: Format,
}

impl Skeleton {
    pub(super) fn in_csr<T: Field>(sparse: &Sparse, pattern: Pattern) -> Result<Self> {
        let indexing = Indexing::new(sparse, &pattern, None, Arrangement::CSR, T::TYPE)?;
        Ok(Self { pattern: Arc::new(pattern), indexing: Arc::new(indexing), wanted: Format::Csr })
    }

    /// For a pattern on a GPU, in the format that should multiply fastest.
    pub fn choose<T: Field>(sparse: &Sparse, csr: DevicePattern) -> Result<Self> {
        let (pattern, wanted) = (Pattern::survey(sparse, csr)?, Format::Auto);
        let problem = Choice { element: T::TYPE, structure: pattern.structure, wanted };
        let indexing = Indexing::new(sparse, &pattern, None, sparse.choose(&problem)?, T::TYPE)?;
        Ok(Self { pattern: Arc::new(pattern), indexing: Arc::new(indexing), wanted })
    }

    pub fn csr(&self) -> &DevicePattern {
        &self.pattern.csr
    }

    /// On a GPU.
    pub fn fingerprint(&self, sparse: &Sparse) -> Result<[u32; 2]> {
        self.pattern.fingerprint(sparse)
    }

    /// A matrix with these values in row order.
    pub fn filled<T: Field>(&self, sparse: &Sparse, values: Buffer<T>) -> Result<SparseMatrix<T>> {
        if self.indexing.arrangement.is_in_row_order() {
            return Ok(self.with_slots(values));
        }
        let mut slots = sparse.stream().zeros(self.indexing.slots)?;
        self.placement().transfer(sparse, Task::Pack, values.as_slice(), slots.as_slice_mut())?;
        Ok(self.with_slots(slots))
    }

    pub(super) fn placement(&self) -> Placement<'_> {
        Placement { pattern: &self.pattern, indexing: &self.indexing }
    }

    pub(super) fn with_slots<T: Field>(&self, slots: Buffer<T>) -> SparseMatrix<T> {
        assert_eq!(slots.len(), self.indexing.slots, "each slot has a value");
        SparseMatrix {
            skeleton: self.clone(),
            slots,
            bare_values: BareValues::InRowOrder,
            transposed: OnceLock::new(),
            transposed_may_lag: false,
        }
    }
}
