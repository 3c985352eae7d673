//! The banner and the size line.

use super::lines::Lines;
use crate::Result;
use crate::host_csr::check_size;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Coordinate,
    Array,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Field {
    Number,
    Pattern,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Symmetry {
    General,
    Symmetric,
    Skew,
}

pub(super) struct Header {
    /// Where the banner is.
    pub line: u64,
    pub format: Format,
    pub field: Field,
    pub symmetry: Symmetry,
    pub shape: [usize; 2],
    /// The data lines that follow.
    pub entries: usize,
}

/// What follows `%%MatrixMarket`, in lower case.
fn banner(line: &str) -> Option<String> {
    let line = line.strip_prefix('%')?.trim_start_matches(['%', ' ']).to_ascii_lowercase();
    line.strip_prefix("matrixmarket").map(str::to_owned)
}

pub(super) fn is_banner(line: &str) -> bool {
    banner(line).is_some()
}

impl Header {
    /// Starts at the current line, and ends at the size line.
    pub fn read(lines: &mut Lines<'_>) -> Result<Self> {
        const EXAMPLE: &str =
            "expected a banner like '%%MatrixMarket matrix coordinate real general'";
        let (banner, line) = (banner(lines.text()).unwrap_or_default(), lines.number());
        let ["matrix", format, field, symmetry] = banner.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return Err(lines.error(EXAMPLE));
        };
        let unknown = |word, known| lines.error(format!("'{word}' is not {known}"));
        let format = match format {
            "coordinate" => Format::Coordinate,
            "array" => Format::Array,
            _ => return Err(unknown(format, "coordinate or array")),
        };
        let field = match field {
            "real" | "double" | "integer" => Field::Number,
            "pattern" if format == Format::Coordinate => Field::Pattern,
            "complex" => return Err(lines.error("complex matrices are not supported")),
            _ => return Err(unknown(field, "real, integer or a coordinate file's pattern")),
        };
        let symmetry = match symmetry {
            "general" => Symmetry::General,
            // Real numbers are their own conjugates.
            "symmetric" | "hermitian" => Symmetry::Symmetric,
            "skew-symmetric" => Symmetry::Skew,
            _ => return Err(unknown(symmetry, "general, symmetric or skew-symmetric")),
        };

        if !lines.advance_to_data()? {
            return Err(lines.error("the file ends before its sizes"));
        }
        let (rows, columns, entries) = if format == Format::Coordinate {
            let [rows, columns, entries] =
                lines.words("the rows, columns and entries")?.map(|word| lines.count(word));
            (rows?, columns?, entries?)
        } else {
            let [rows, columns] =
                lines.words("the rows and columns")?.map(|word| lines.count(word));
            let (rows, columns) = (rows?, columns?);
            let below_diagonal = rows * rows.saturating_sub(1) / 2;
            let entries = match symmetry {
                Symmetry::General => rows * columns,
                Symmetry::Symmetric => below_diagonal + rows,
                Symmetry::Skew => below_diagonal,
            };
            (rows, columns, entries)
        };
        check_size([rows, columns], entries).map_err(|error| lines.error(error))?;
        if symmetry != Symmetry::General && rows != columns {
            return Err(lines.error(format!("a {rows} × {columns} matrix cannot have a symmetry")));
        }
        Ok(Self {
            line,
            format,
            field,
            symmetry,
            shape: [rows as usize, columns as usize],
            entries: entries as usize,
        })
    }

    /// The (row, column) of each value that an array file lists.
    pub fn array_positions(&self) -> impl Iterator<Item = (u32, u32)> + use<> {
        let ([rows, columns], symmetry) = (self.shape.map(|side| side as u32), self.symmetry);
        (0..columns).flat_map(move |column| {
            let first = match symmetry {
                Symmetry::General => 0,
                Symmetry::Symmetric => column,
                Symmetry::Skew => column + 1,
            };
            (first..rows).map(move |row| (row, column))
        })
    }
}
