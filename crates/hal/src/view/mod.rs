//! Borrowed windows onto memory: contiguous slices, and strided views of any rank.

#[cfg(any(feature = "faer", feature = "ndarray"))]
mod convert;
mod layout;
mod slice;
mod strided;

pub use layout::Layout;
pub use slice::{Slice, SliceMut};
pub use strided::{Matrix, MatrixMut, Vector, VectorMut, View, ViewMut};

use std::ops::{Bound, Range, RangeBounds};

use crate::memory::Mode;
use crate::{Error, Result};

/// Marks a slice or view that reads, and can be copied.
#[derive(Debug, Clone, Copy)]
pub enum Shared {}

/// Marks a slice or view that writes, and has its elements to itself.
#[derive(Debug)]
pub enum Exclusive {}

mod sealed {
    pub trait Sealed {
        const WRITES: bool;
    }

    impl Sealed for super::Shared {
        const WRITES: bool = false;
    }

    impl Sealed for super::Exclusive {
        const WRITES: bool = true;
    }
}

/// [`Shared`] or [`Exclusive`].
pub trait Mutability: sealed::Sealed {}

impl Mutability for Shared {}
impl Mutability for Exclusive {}

fn mode<M: Mutability>() -> Mode {
    if M::WRITES { Mode::Write } else { Mode::Read }
}

fn resolve_range(range: impl RangeBounds<usize>, len: usize) -> Result<Range<usize>> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start as i128,
        Bound::Excluded(&before) => before as i128 + 1,
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last as i128 + 1,
        Bound::Excluded(&end) => end as i128,
        Bound::Unbounded => len as i128,
    };
    if start > end || end > len as i128 {
        return Err(Error::OutOfBounds { what: "the range", start, end, len });
    }
    Ok(start as usize..end as usize)
}
