//! Copies of other crates' sparse matrices, and copies for them. Explicit zeros are kept.

#[cfg(feature = "faer")]
mod faer;
#[cfg(feature = "sprs")]
mod sprs;

use wavelane_hal::Field;

use crate::memory::collected;
use crate::{HostCsr, Result};

impl<T: Field> HostCsr<T> {
    /// The offsets, columns and values, with indices as wide as the other crates usually have.
    fn wide_arrays(&self) -> Result<(Vec<usize>, Vec<usize>, Vec<T>)> {
        let wide = |indices: &[u32]| collected(indices.iter().map(|&index| index as usize));
        let values = collected(self.values.iter().copied())?;
        Ok((wide(&self.pattern.offsets)?, wide(&self.pattern.columns)?, values))
    }
}
