use sprs::{CsMat, CsMatViewI, SpIndex};
use wavelane_hal::Field;

use crate::error::invalid;
use crate::{Error, HostCsr, Result};

/// From rows or columns.
impl<T: Field, I: SpIndex, O: SpIndex> TryFrom<CsMatViewI<'_, T, I, O>> for HostCsr<T> {
    type Error = Error;

    fn try_from(matrix: CsMatViewI<'_, T, I, O>) -> Result<Self> {
        let triplets = matrix.iter().map(|(&value, (i, j))| (i.index(), j.index(), value));
        Self::from_triplets(matrix.shape().into(), triplets)
    }
}

impl<T: Field> TryFrom<&HostCsr<T>> for CsMat<T> {
    type Error = Error;

    fn try_from(matrix: &HostCsr<T>) -> Result<Self> {
        let (offsets, columns, values) = matrix.wide_arrays()?;
        Self::try_new(matrix.shape().into(), offsets, columns, values)
            .map_err(|(.., reason)| invalid("matrix", reason.to_string()))
    }
}
