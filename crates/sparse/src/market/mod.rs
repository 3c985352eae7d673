//! Matrix Market files, plain or gzipped.
//!
//! The reader takes the coordinate and array formats, with real, integer or pattern entries, and
//! general, symmetric or skew-symmetric storage. It is lenient about spacing, letter case, line
//! ends, byte-order marks and Fortran's `D` exponents, and strict about anything that could change
//! a value. A line holds at most 1 MiB.

mod header;
mod lines;

use std::collections::HashSet;
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use wavelane_hal::Real;

use crate::host_csr::{Triplet, filled, try_push};
use crate::{Error, HostCsr, Result};
use header::{Field, Format, Header, Symmetry};
use lines::Lines;

/// Reads a matrix from a file.
pub fn open<T: Real>(path: impl AsRef<Path>) -> Result<HostCsr<T>> {
    read(File::open(path)?)
}

/// Reads a matrix. Symmetric halves are mirrored, duplicates summed, and a pattern's entries are one.
pub fn read<T: Real>(reader: impl Read) -> Result<HostCsr<T>> {
    let mut lines = Lines::new(reader)?;
    lines.advance()?;
    read_matrix(&mut lines)
}

/// Reads a vector: a Matrix Market matrix of one column or row, or one number a line.
pub fn read_vector<T: Real>(reader: impl Read) -> Result<Vec<T>> {
    let mut lines = Lines::new(reader)?;
    let mut has_line = lines.advance()?;
    if header::is_banner(lines.text()) {
        let matrix = read_matrix::<T>(&mut lines)?;
        let [rows, columns] = matrix.shape();
        if rows != 1 && columns != 1 {
            return Err(Error::Invalid {
                field: "vector",
                reason: format!("it is a {rows} × {columns} matrix"),
            });
        }
        let mut vector = filled(rows * columns, T::ZERO)?;
        matrix.triplets().for_each(|(row, column, value)| vector[row + column] = value);
        return Ok(vector);
    }
    let mut vector = Vec::new();
    while has_line {
        if !lines.is_comment() {
            let [word] = lines.words("one number")?;
            try_push(&mut vector, lines.value(word)?)?;
        }
        has_line = lines.advance()?;
    }
    Ok(vector)
}

/// Writes a vector as an array of one column, with digits enough to read back exactly.
pub fn write_vector<T: Real>(mut writer: impl Write, vector: &[T]) -> Result<()> {
    writeln!(writer, "%%MatrixMarket matrix array real general\n{} 1", vector.len())?;
    vector.iter().try_for_each(|value| writeln!(writer, "{:e}", value.to_f64()))?;
    Ok(writer.flush()?)
}

fn read_matrix<T: Real>(lines: &mut Lines<'_>) -> Result<HostCsr<T>> {
    let header = Header::read(lines)?;
    let mut array_positions = header.array_positions();
    let mut triplets: Vec<Triplet<T>> = Vec::new();
    while lines.advance_to_data()? {
        if triplets.len() == header.entries {
            return Err(lines.error(format!(
                "the header promises {} entries, and there are more",
                header.entries
            )));
        }
        let triplet = match (header.format, header.field) {
            (Format::Array, _) => {
                let ([value], (row, column)) =
                    (lines.words("one value")?, array_positions.next().unwrap_or_default());
                (row, column, lines.value(value)?)
            }
            (Format::Coordinate, Field::Pattern) => {
                let [row, column] = lines.words("a row and a column")?;
                (
                    lines.index("row", row, header.shape[0])?,
                    lines.index("column", column, header.shape[1])?,
                    T::ONE,
                )
            }
            (Format::Coordinate, Field::Number) => {
                let [row, column, value] = lines.words("a row, a column and a value")?;
                (
                    lines.index("row", row, header.shape[0])?,
                    lines.index("column", column, header.shape[1])?,
                    lines.value(value)?,
                )
            }
        };
        if header.symmetry == Symmetry::Skew && triplet.0 == triplet.1 && triplet.2 != T::ZERO {
            return Err(lines.error("a skew-symmetric matrix has only zeros on its diagonal"));
        }
        try_push(&mut triplets, triplet)?;
    }
    if triplets.len() < header.entries {
        return Err(lines.error(format!(
            "the header promises {} entries, and the file ends after {}",
            header.entries,
            triplets.len()
        )));
    }
    complete(&mut triplets, &header)?;
    HostCsr::from_checked(header.shape, triplets)
}

/// Adds the entries that the file's symmetry leaves out.
fn complete<T: Real>(triplets: &mut Vec<Triplet<T>>, header: &Header) -> Result<()> {
    if header.symmetry == Symmetry::General {
        return Ok(());
    }
    if let Some((row, column)) = listed_on_both_sides(triplets) {
        let (row, column) = (row + 1, column + 1);
        let reason = format!(
            "both ({row}, {column}) and ({column}, {row}) are listed: keep one triangle, or say 'general'"
        );
        return Err(Error::Parse { line: header.line, reason });
    }
    for listed in 0..triplets.len() {
        let (row, column, value) = triplets[listed];
        if row != column {
            try_push(
                triplets,
                (column, row, if header.symmetry == Symmetry::Skew { -value } else { value }),
            )?;
        }
    }
    if (header.format, header.symmetry) == (Format::Array, Symmetry::Skew) {
        (0..header.shape[0] as u32).try_for_each(|row| try_push(triplets, (row, row, T::ZERO)))?;
    }
    Ok(())
}

/// Mirroring such a pair would double it, which its writer is unlikely to have meant.
fn listed_on_both_sides<T>(triplets: &[Triplet<T>]) -> Option<(u32, u32)> {
    let positions = || triplets.iter().map(|entry| (entry.0, entry.1));
    let mut lower = positions().filter(|(row, column)| row > column).peekable();
    lower.peek()?;
    let upper: HashSet<_> = positions().filter(|(row, column)| row < column).collect();
    lower.find(|&(row, column)| upper.contains(&(column, row)))
}
