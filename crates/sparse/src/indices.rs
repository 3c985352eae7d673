//! Integer vectors on a device.

use wavelane_hal::Buffer;

use crate::error::invalid;
use crate::host::check_size;
use crate::memory::{try_push, zeroed};
use crate::{Result, Sparse};

/// Positions in a vector, for [`Sparse::gather`] and [`Sparse::scatter`]. They are checked once,
/// when they are uploaded, and cannot change.
#[derive(Debug)]
pub struct Indices {
    buffer: Buffer<u32>,
    bound: usize,
    repeated: Option<usize>,
}

impl Indices {
    /// The number of indices.
    pub fn len(&self) -> usize {
        self.buffer.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// The length of the vector that they point into.
    pub fn bound(&self) -> usize {
        self.bound
    }

    /// # Safety
    /// The buffer has each of its own positions once.
    pub(crate) unsafe fn permutation(buffer: Buffer<u32>) -> Self {
        Self { bound: buffer.len(), buffer, repeated: None }
    }

    pub(crate) fn buffer(&self) -> &Buffer<u32> {
        &self.buffer
    }

    pub(crate) fn expect_distinct(&self) -> Result<()> {
        let error = |index| invalid("indices", format!("{index} occurs more than once"));
        self.repeated.map(error).map_or(Ok(()), Err)
    }
}

/// Indices on the host that lie below their bound.
pub(crate) struct Checked {
    pub indices: Vec<u32>,
    pub repeated: Option<usize>,
}

impl Checked {
    pub fn new(indices: &mut dyn Iterator<Item = usize>, bound: usize) -> Result<Self> {
        check_size([0; 2], bound as u128)?;
        let mut is_seen = zeroed::<bool>(bound)?;
        let mut checked = Self { indices: Vec::new(), repeated: None };
        for (position, index) in indices.enumerate() {
            let outside = || format!("{index}, at position {position}, is not below {bound}");
            let seen = is_seen.get_mut(index).ok_or_else(|| invalid("indices", outside()))?;
            if std::mem::replace(seen, true) {
                checked.repeated.get_or_insert(index);
            }
            try_push(&mut checked.indices, index as u32)?;
        }
        Ok(checked)
    }
}

impl Sparse {
    /// Copies positions in a vector of length `bound` to the device.
    pub fn upload_indices(
        &self,
        indices: impl IntoIterator<Item = usize>,
        bound: usize,
    ) -> Result<Indices> {
        let Checked { indices, repeated } = Checked::new(&mut indices.into_iter(), bound)?;
        Ok(Indices { buffer: self.stream().upload(&indices)?, bound, repeated })
    }

    /// Copies indices back to the host.
    pub fn download_indices(&self, indices: &Indices) -> Result<Vec<usize>> {
        let narrow = self.stream().download(&indices.buffer)?;
        crate::memory::collected(narrow.into_iter().map(|index| index as usize))
    }
}
