//! Writing files.

use std::io::{BufWriter, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use wavelane_hal::Field;
use wavelane_kcache::file;

use super::header::{Listing, Symmetry, Values};
use crate::error::{expect_square, invalid};
use crate::host::check_size;
use crate::{HostCsr, Result};

/// The form to write a matrix in. Nothing is guessed: a form that would lose a value is an error,
/// before anything is written. Numbers have digits enough to read back exactly.
#[derive(Debug, Clone, Copy, Default)]
pub struct Writer {
    listing: Listing,
    values: Option<Values>,
    symmetry: Symmetry,
    is_gzipped: bool,
}

impl Writer {
    /// Coordinates of a general matrix, real or complex as its type is.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how the entries are listed.
    pub fn listing(self, listing: Listing) -> Self {
        Self { listing, ..self }
    }

    /// Sets the kind of the values. A pattern has none, whatever the matrix holds.
    pub fn values(self, values: Values) -> Self {
        Self { values: Some(values), ..self }
    }

    /// Writes only the lower triangle of a matrix that has this symmetry exactly.
    pub fn symmetry(self, symmetry: Symmetry) -> Self {
        Self { symmetry, ..self }
    }

    /// Compresses the output.
    pub fn gzip(self) -> Self {
        Self { is_gzipped: true, ..self }
    }

    /// Writes a file, which is gzipped if its name ends in `.gz`. If that fails, what the file held
    /// is still there.
    pub fn save<T: Field>(self, path: impl AsRef<Path>, matrix: &HostCsr<T>) -> Result<()> {
        let is_gz = path.as_ref().extension().is_some_and(|end| end.eq_ignore_ascii_case("gz"));
        self.check(matrix)?;
        let writer = if is_gz { self.gzip() } else { self };
        file::replace(path.as_ref(), |output| writer.write_checked(output, matrix))
    }

    /// Writes a matrix.
    pub fn write<T: Field>(self, mut output: impl Write, matrix: &HostCsr<T>) -> Result<()> {
        self.check(matrix)?;
        self.write_checked(&mut output, matrix)
    }

    fn values_of<T: Field>(self) -> Values {
        self.values.unwrap_or(if T::TYPE.is_complex() { Values::Complex } else { Values::Real })
    }

    fn check<T: Field>(self, matrix: &HostCsr<T>) -> Result<()> {
        let (values, Self { listing, symmetry, .. }) = (self.values_of::<T>(), self);
        let is_valid = match (values, symmetry) {
            (Values::Pattern, Symmetry::General | Symmetry::Symmetric) => {
                listing == Listing::Coordinate
            }
            (Values::Pattern, _) => false,
            (_, Symmetry::Hermitian) => values == Values::Complex,
            _ => true,
        };
        if !is_valid {
            return Err(invalid(
                "form",
                format!("Matrix Market has no '{listing} {values} {symmetry}'"),
            ));
        }
        if listing == Listing::Array {
            check_size([0; 2], matrix.shape().map(|side| side as u128).iter().product())?;
        }
        let mirror = symmetry.mirror::<T>();
        mirror.map(|_| expect_square(matrix.shape())).transpose()?;
        for (row, column, value) in matrix.triplets() {
            let (number, opposite) = (value.to_c64(), mirror.map(|_| matrix.get(column, row)));
            let fault = match (values, mirror.zip(opposite)) {
                (Values::Pattern, Some((_, None))) => symmetry.to_string(),
                (Values::Pattern, _) => continue,
                (_, Some((mirror, opposite))) if mirror(value) != opposite.unwrap_or(T::ZERO) => {
                    symmetry.to_string()
                }
                (Values::Real | Values::Integer, _) if number.im != 0.0 => values.to_string(),
                (Values::Integer, _) if number.re.fract() != 0.0 => values.to_string(),
                _ => continue,
            };
            return Err(invalid("form", format!("the matrix is not {fault} at ({row}, {column})")));
        }
        Ok(())
    }

    fn write_checked<T: Field>(self, output: &mut dyn Write, matrix: &HostCsr<T>) -> Result<()> {
        if self.is_gzipped {
            let mut encoder = GzEncoder::new(output, Compression::default());
            Self { is_gzipped: false, ..self }.write_checked(&mut encoder, matrix)?;
            return Ok(encoder.finish()?.flush()?);
        }
        let (values, Self { listing, symmetry, .. }) = (self.values_of::<T>(), self);
        let ([rows, columns], mut output) = (matrix.shape(), BufWriter::new(output));
        write!(output, "%%MatrixMarket matrix {listing} {values} {symmetry}\n{rows} {columns}")?;
        if listing == Listing::Array {
            for column in 0..columns {
                for row in symmetry.first_row(column)..rows {
                    write_value(
                        &mut output,
                        "\n",
                        values,
                        matrix.get(row, column).unwrap_or(T::ZERO),
                    )?;
                }
            }
        } else {
            let listed =
                || matrix.triplets().filter(|&(row, column, _)| row >= symmetry.first_row(column));
            write!(output, " {}", listed().count())?;
            for (row, column, value) in listed() {
                write!(output, "\n{} {}", row + 1, column + 1)?;
                write_value(&mut output, " ", values, value)?;
            }
        }
        writeln!(output)?;
        Ok(output.flush()?)
    }
}

fn write_value<T: Field>(
    output: &mut impl Write,
    before: &str,
    values: Values,
    value: T,
) -> std::io::Result<()> {
    let number = value.to_c64();
    match values {
        Values::Pattern => Ok(()),
        Values::Integer => write!(output, "{before}{:.0}", number.re),
        Values::Real => write!(output, "{before}{:e}", number.re),
        Values::Complex => write!(output, "{before}{:e} {:e}", number.re, number.im),
    }
}
