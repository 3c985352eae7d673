//! The banner and the size line.

use std::fmt;

use super::entries::{count, words};
use super::text::{Text, is_data};
use crate::Result;
use crate::host::check_size;

/// A file may claim this many rows or columns, and `SIDE_PER_ENTRY` more for each entry. Rows take
/// memory even when they are empty, so a few bytes could otherwise ask for gigabytes.
const FREE_SIDE: u128 = 1 << 26;
const SIDE_PER_ENTRY: u128 = 16;

/// How a file lists its entries.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Listing {
    /// A row and a column with each.
    #[default]
    Coordinate,
    /// Every position, column by column.
    Array,
}

/// What a file's values are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Values {
    /// Real numbers.
    Real,
    /// Whole numbers.
    Integer,
    /// A real and an imaginary part.
    Complex,
    /// None: each entry is one.
    Pattern,
}

/// What a file's lower triangle says about the upper one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Symmetry {
    /// Nothing: both are listed.
    #[default]
    General,
    /// It is the same.
    Symmetric,
    /// It is the negative, and the diagonal is zero.
    SkewSymmetric,
    /// It is the conjugate, and the diagonal is real.
    Hermitian,
}

macro_rules! keywords {
    ($($type:ident: $($name:literal = $variant:ident),*;)*) => {$(
        impl $type {
            fn parse(word: &str) -> Result<Self, String> {
                match word {
                    $($name => Ok(Self::$variant),)*
                    _ => Err(format!("'{word:.40}' is none of {}", [$($name),*].join(", "))),
                }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $name),*
                })
            }
        }
    )*};
}

keywords! {
    Listing: "coordinate" = Coordinate, "array" = Array;
    Values: "real" = Real, "integer" = Integer, "complex" = Complex, "pattern" = Pattern;
    Symmetry: "general" = General, "symmetric" = Symmetric, "skew-symmetric" = SkewSymmetric,
        "hermitian" = Hermitian;
}

impl Symmetry {
    /// The first row that a file lists of this column.
    pub(super) fn first_row(self, column: usize) -> usize {
        match self {
            Self::General => 0,
            Self::Symmetric | Self::Hermitian => column,
            Self::SkewSymmetric => column + 1,
        }
    }

    /// What turns a value into that of its transposed position.
    pub(super) fn mirror<T: crate::Field>(self) -> Option<fn(T) -> T> {
        match self {
            Self::General => None,
            Self::Symmetric => Some(|value| value),
            Self::SkewSymmetric => Some(|value| -value),
            Self::Hermitian => Some(T::conjugate),
        }
    }
}

/// What the first lines of a file say.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// How it lists its entries.
    pub listing: Listing,
    /// What its values are.
    pub values: Values,
    /// What it leaves out.
    pub symmetry: Symmetry,
    /// Rows and columns. A `vector` is one column.
    pub shape: [usize; 2],
    /// The lines of data that follow.
    pub entries: usize,
    /// The indices on each of them.
    pub(super) indices: usize,
}

/// What follows `%%MatrixMarket`, in lower case.
pub(super) fn banner(line: &str) -> Option<String> {
    let line = line.strip_prefix('%')?.trim_start_matches(['%', ' ', '\t']).to_ascii_lowercase();
    line.strip_prefix("matrixmarket").map(str::to_owned)
}

impl Header {
    /// Starts from the line that should be the banner, and takes the size line.
    pub(super) fn read(first_line: &str, text: &mut Text<'_>) -> Result<Self> {
        let mut header = Self::from_banner(first_line).map_err(|reason| text.error(reason))?;
        let sizes = text.next_line(is_data)?;
        let sizes = sizes.ok_or_else(|| text.error("the file ends before its sizes"))?;
        header.set_sizes(&sizes).map_err(|reason| text.error(reason))?;
        Ok(header)
    }

    /// Until the sizes are known, `indices` is the number of sides.
    fn from_banner(line: &str) -> Result<Self, String> {
        const EXAMPLE: &str =
            "expected a banner like '%%MatrixMarket matrix coordinate real general'";
        let banner = banner(line).unwrap_or_default();
        let (indices, listing, values, symmetry) =
            match banner.split_whitespace().collect::<Vec<_>>()[..] {
                ["matrix", listing, values, symmetry] => (2, listing, values, symmetry),
                ["vector", listing, values] | ["vector", listing, values, "general"] => {
                    (1, listing, values, "general")
                }
                _ => {
                    return Err(format!(
                        "{EXAMPLE}, and found {:.60?}",
                        line.chars().take(60).collect::<String>()
                    ));
                }
            };
        let (listing, symmetry) = (Listing::parse(listing)?, Symmetry::parse(symmetry)?);
        let values = match values {
            "double" => Values::Real,
            "unsigned-integer" => Values::Integer,
            other => Values::parse(other)?,
        };
        if (listing, values) == (Listing::Array, Values::Pattern) {
            return Err("an array cannot be a pattern".to_owned());
        }
        Ok(Self { listing, values, symmetry, shape: [0; 2], entries: 0, indices })
    }

    fn set_sizes(&mut self, line: &str) -> Result<(), String> {
        let is_array = self.listing == Listing::Array;
        let names = ["the rows", "the columns"][..self.indices]
            .iter()
            .chain((!is_array).then_some(&"the entries"));
        let sizes = words(line, &names.copied().collect::<Vec<_>>())?;
        let sizes = sizes.into_iter().map(count).collect::<Result<Vec<_>, _>>()?;
        let (rows, columns) = (sizes[0], if self.indices == 2 { sizes[1] } else { 1 });
        let below_diagonal = rows * rows.saturating_sub(1) / 2;
        let entries = match self.symmetry {
            _ if !is_array => sizes[self.indices],
            Symmetry::General => rows * columns,
            Symmetry::Symmetric | Symmetry::Hermitian => below_diagonal + rows,
            Symmetry::SkewSymmetric => below_diagonal,
        };
        check_size([rows, columns], entries).map_err(|error| error.to_string())?;
        let (side, limit) = (rows.max(columns), FREE_SIDE + SIDE_PER_ENTRY * entries);
        if side > limit {
            return Err(format!(
                "a side of {side} is more than the limit of {limit} for a file with {entries} entries"
            ));
        }
        if self.symmetry != Symmetry::General && rows != columns {
            return Err(format!("a {rows} × {columns} matrix cannot be {}", self.symmetry));
        }
        (self.shape, self.entries) = ([rows as usize, columns as usize], entries as usize);
        self.indices = if is_array { 0 } else { self.indices };
        Ok(())
    }
}
