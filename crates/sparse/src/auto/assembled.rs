//! What an automatic solve needs of a matrix, whether this process has all its rows or a share.

use std::sync::Arc;

use wavelane_hal::Field;

use super::options::Prepared;
use super::survey::Survey;
use crate::preconditioner::Limits;
use crate::preconditioner::spectrum::{Spread, Whole};
use crate::{AmgOptions, HostCsr, Operator, Result, Sparse};

pub(super) type Shared<T> = Arc<dyn Operator<T>>;

/// Across ranks, all but `block` and `entries` are collective.
pub(super) trait Assembled<T: Field>: Send + Sync {
    /// The entries that need no other process.
    fn block(&self) -> &HostCsr<T>;

    /// Those of the whole matrix.
    fn entries(&self) -> u64;

    fn spread(&self) -> &dyn Spread<T>;

    fn survey(&self) -> Result<Survey>;

    /// A complete factorisation of the whole matrix. It may fail on one process alone.
    fn factorise(&self, limits: Limits) -> Result<Prepared<T>>;

    fn is_split(&self) -> bool {
        false
    }

    /// Makes a failure of any process's set-up that of all, and lets them go on.
    fn agree(&self, own: Result<Prepared<T>>) -> Result<Result<Prepared<T>>> {
        Ok(own)
    }

    /// Adds a coarse correction to the block's preconditioner, if there are other blocks.
    fn corrected(&self, _: &Sparse, local: Shared<T>, _: AmgOptions<T>) -> Result<Shared<T>> {
        Ok(local)
    }
}

impl<T: Field> Assembled<T> for &HostCsr<T> {
    fn block(&self) -> &HostCsr<T> {
        self
    }

    fn entries(&self) -> u64 {
        self.nnz() as u64
    }

    fn spread(&self) -> &dyn Spread<T> {
        &Whole
    }

    fn survey(&self) -> Result<Survey> {
        Survey::new(self, &Whole)
    }

    #[cfg(feature = "direct")]
    fn factorise(&self, limits: Limits) -> Result<Prepared<T>> {
        let direct = crate::Direct::within(self, limits)?;
        let is_nearly_singular = direct.is_nearly_singular();
        Ok(Prepared { operator: Some(Arc::new(direct)), hierarchy: None, is_nearly_singular })
    }

    #[cfg(not(feature = "direct"))]
    fn factorise(&self, _: Limits) -> Result<Prepared<T>> {
        Err(crate::error::invalid("preconditioner", "this build lacks the direct feature"))
    }
}
