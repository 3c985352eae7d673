//! The choices that BLAS spells with letters.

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

/// Whether a triangular matrix's diagonal is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Diagonal {
    /// It is.
    Stored,
    /// It is taken to be all ones.
    Unit,
}

/// Where the symmetric, triangular or diagonal matrix stands in a product.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Side {
    /// A · B.
    Left,
    /// B · A.
    Right,
}
