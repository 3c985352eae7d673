use std::fmt;
use std::str::FromStr;

use crate::error::invalid;
use crate::{Error, Result};

/// How a matrix is laid out on a device. Parses from the names that it prints as.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Whichever of the others should multiply fastest.
    #[default]
    Auto,
    /// Compressed sparse rows.
    Csr,
    /// A row and a column for each entry.
    Coo,
    /// As many slots for every row as the longest needs.
    Ell,
    /// ELL as wide as the mean row, and COO for the rest.
    Hyb,
    /// Whole diagonals.
    Dia,
    /// The main diagonal, and CSR for the rest. The matrix must be square and store all of it.
    Mcsr,
    /// CSR over dense square blocks with this side, from 1 to 16. Without one, it is the side of
    /// the blocks that the matrix consists of, or else 2. Parses from `bcsr` or `bcsr:3`.
    Bcsr(Option<usize>),
    /// Every position, column by column.
    Dense,
}

impl Format {
    /// The eight formats that a matrix can be in.
    pub const STORED: &[Self] = &[
        Self::Csr,
        Self::Coo,
        Self::Ell,
        Self::Hyb,
        Self::Dia,
        Self::Mcsr,
        Self::Bcsr(None),
        Self::Dense,
    ];

    /// The name in lower case, without a block size.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Csr => "csr",
            Self::Coo => "coo",
            Self::Ell => "ell",
            Self::Hyb => "hyb",
            Self::Dia => "dia",
            Self::Mcsr => "mcsr",
            Self::Bcsr(_) => "bcsr",
            Self::Dense => "dense",
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bcsr(Some(side)) => f.pad(&format!("bcsr:{side}")),
            _ => f.pad(self.name()),
        }
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const KNOWN: &str = "auto, csr, coo, ell, hyb, dia, mcsr, bcsr, bcsr:SIDE or dense";
        let name = text.to_ascii_lowercase();
        let plain = Self::STORED.iter().chain([&Self::Auto]).find(|format| format.name() == name);
        let blocked = || Some(Self::Bcsr(Some(name.strip_prefix("bcsr:")?.parse().ok()?)));
        (plain.copied().or_else(blocked))
            .ok_or_else(|| invalid("format", format!("'{text}' is not {KNOWN}")))
    }
}
