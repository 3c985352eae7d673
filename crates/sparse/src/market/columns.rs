//! Vectors, from a Matrix Market file or a table of numbers.

use std::io::Read;

use wavelane_hal::{Field, c64};

use super::header::banner;
use super::table::{self, Table};
use super::text::{Text, is_data};
use super::{Reader, Values};
use crate::error::invalid;
use crate::memory::{collected, with_room, zeroed};
use crate::scalar::Scalar;
use crate::{Error, Result};

/// One or more vectors of one length, before their type is chosen.
///
/// The file is a Matrix Market vector or matrix, or a table with a line for each element. A table
/// may have title lines and an index column, and commas, semicolons or blanks between its columns.
/// A complex number is written as `1+2j`, or as a table's only two columns.
#[derive(Debug)]
pub struct Columns {
    /// Row by row.
    values: Vec<c64>,
    width: usize,
    is_complex: bool,
    pairing: Pairing,
}

/// Whether two columns of real numbers can be the parts of one vector.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Pairing {
    No,
    Yes,
    /// The first counts the rows, and may just as well be an index.
    Doubtful,
}

/// A matrix with more columns is no set of vectors, and might not fit in memory as one.
const MOST_VECTORS: usize = 1024;

impl Columns {
    /// Reads a file. With a `length`, vectors of any other are refused as soon as that shows.
    pub fn read(reader: impl Read, length: Option<usize>) -> Result<Self> {
        let (mut text, mut title) = (Text::new(reader)?, None);
        loop {
            match text.next_line(|line| table::has_cells(line) || banner(line).is_some())? {
                Some(line) if !is_data(&line) => {
                    return Self::from_matrix(Reader::from_banner(&line, text)?, length);
                }
                Some(line) if table::is_title(&line) => title = Some(line),
                first => return Ok(Table::read(title, first, text, length)?.into()),
            }
        }
    }

    /// From values that are listed row by row.
    pub fn from_rows(values: Vec<c64>, width: usize) -> Result<Self> {
        if width == 0 || !values.len().is_multiple_of(width) {
            return Err(invalid(
                "vector",
                format!("{} values are not {width} columns", values.len()),
            ));
        }
        let is_complex = values.iter().any(|value| value.im != 0.0);
        Ok(Self { values, width, is_complex, pairing: Pairing::No })
    }

    fn from_matrix(reader: Reader<'_>, length: Option<usize>) -> Result<Self> {
        let (header, [rows, columns]) = (*reader.header(), reader.header().shape);
        let is_row = rows == 1 && length != Some(1);
        let [found, width] = if is_row { [columns, 1] } else { [rows, columns] };
        if let Some(needed) = length.filter(|&needed| needed != found) {
            return Err(Error::Length { found, needed, hint: String::new() });
        }
        if width > MOST_VECTORS {
            return Err(invalid("vector", format!("it is a {rows} × {columns} matrix")));
        }
        let (matrix, mut values) = (reader.read::<c64>()?, zeroed(found * width)?);
        matrix.triplets().for_each(|(row, column, value)| values[row * columns + column] = value);
        let is_complex = header.values == Values::Complex;
        Ok(Self { values, width, is_complex, pairing: Pairing::No })
    }

    /// Whether the values are written as complex numbers.
    pub fn is_complex(&self) -> bool {
        self.is_complex
    }

    /// Whether, as one vector, they need a complex type.
    pub fn is_complex_vector(&self) -> bool {
        self.is_complex || self.pairing == Pairing::Yes
    }

    /// The only vector.
    pub fn into_vector<T: Field>(self) -> Result<Vec<T>> {
        let hint = match self.pairing {
            Pairing::Doubtful if !T::TYPE.is_complex() => {
                ": if the first is an index, put a line of names above them; if it is a real \
                 part, name them 're' and 'im'"
            }
            Pairing::Yes if !T::TYPE.is_complex() => "",
            Pairing::No if self.width != 1 => "",
            _ => return Ok(self.into_vectors()?.pop().unwrap_or_default()),
        };
        Err(invalid("vector", format!("it has {} columns, and not one{hint}", self.width)))
    }

    /// Each column. For a complex type, a table's only two are one vector.
    pub fn into_vectors<T: Field>(mut self) -> Result<Vec<Vec<T>>> {
        if self.is_complex && !T::TYPE.is_complex() {
            return Err(invalid("vector", format!("it is complex, and {} is real", T::TYPE)));
        }
        if self.pairing != Pairing::No && T::TYPE.is_complex() {
            let pairs = self.values.chunks(2).map(|parts| c64::new(parts[0].re, parts[1].re));
            (self.values, self.width) = (collected(pairs)?, 1);
        }
        let overflows =
            |value: &&c64| value.is_finite() && !T::from_c64(**value).has_finite_parts();
        if let Some(value) = self.values.iter().find(overflows) {
            let reason = format!("{:e} is too large for {}", value.norm(), T::TYPE);
            return Err(invalid("vector", reason));
        }
        let mut vectors = with_room(self.width)?;
        for column in 0..self.width {
            let values = self.values.chunks(self.width).map(|row| T::from_c64(row[column]));
            vectors.push(collected(values)?);
        }
        Ok(vectors)
    }
}

impl From<Table> for Columns {
    fn from(Table { values, width, is_complex, may_have_index }: Table) -> Self {
        let pairing = match width {
            2 if !is_complex && may_have_index => Pairing::Doubtful,
            2 if !is_complex => Pairing::Yes,
            _ => Pairing::No,
        };
        Self { values, width, is_complex, pairing }
    }
}
