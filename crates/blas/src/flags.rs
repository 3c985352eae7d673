//! The choices that BLAS spells with letters.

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

/// The two operations that stand for a product's addition and multiplication.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Semiring {
    /// The least of the sums, as for shortest paths.
    MinPlus,
    /// The sum of the minima.
    PlusMin,
}
