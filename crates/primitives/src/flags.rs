//! Choices that the libraries and their kernels share.

use wavelane_kcache::{apply, mirrored};

/// A `bool` as kernels lay it out.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Flag(u32);

impl Flag {
    /// Whether it is set.
    #[inline]
    pub fn get(self) -> bool {
        self.0 != 0
    }
}

impl From<bool> for Flag {
    #[inline]
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

/// The half of a square matrix that is stored or written. It refers to the matrix as it is passed,
/// after any `.t()`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Triangle {
    /// The diagonal and below.
    Lower,
    /// The diagonal and above.
    Upper,
}

impl Triangle {
    /// The same half of the transpose.
    pub fn t(self) -> Self {
        if self == Self::Lower { Self::Upper } else { Self::Lower }
    }
}
