//! Matrix Market files, plain or gzipped.
//!
//! The reader is lenient about spacing, letter case, line ends, byte-order marks and Fortran's `D`
//! exponents, and strict about anything that could change a value. A line holds at most 1 MiB. A
//! header may claim at most 2²⁶ rows or columns, and 16 more for each entry.

mod checks;
mod entries;
mod header;
mod reader;
#[cfg(feature = "mpi")]
mod shares;
mod text;
mod writer;

pub use header::{Header, Listing, Symmetry, Values};
pub use reader::Reader;
pub use writer::Writer;

use std::io::Read;
use std::path::Path;

use wavelane_hal::Field;

use crate::error::invalid;
use crate::memory::{try_push, zeroed};
use crate::{HostCsr, Result};
use text::{Text, is_data};

/// Reads a matrix from a file, as [`Reader::read`] does.
pub fn open<T: Field>(path: impl AsRef<Path>) -> Result<HostCsr<T>> {
    Reader::open(path)?.read()
}

/// Reads a matrix, as [`Reader::read`] does.
pub fn read<T: Field>(reader: impl Read) -> Result<HostCsr<T>> {
    Reader::new(reader)?.read()
}

/// Reads a vector: a Matrix Market vector or matrix of one column or row, or one number a line. For
/// a complex type, every line may instead hold a real and an imaginary part.
pub fn read_vector<T: Field>(reader: impl Read) -> Result<Vec<T>> {
    let mut text = Text::new(reader)?;
    let mut next = text.next_line(|line| is_data(line) || header::banner(line).is_some())?;
    if let Some(banner) = next.as_ref().filter(|line| !is_data(line)) {
        return only_vector(&Reader::from_banner(banner, text)?.read()?);
    }
    let has_pairs =
        T::TYPE.is_complex() && next.iter().any(|line| line.split_whitespace().count() == 2);
    let names: &[_] =
        if has_pairs { &["a real part", "an imaginary part"] } else { &["one number"] };
    let mut vector = Vec::new();
    while let Some(line) = next {
        let value = entries::words(&line, names).and_then(|words| entries::value(&words));
        try_push(&mut vector, value.map_err(|reason| text.error(reason))?)?;
        next = text.next_line(is_data)?;
    }
    Ok(vector)
}

fn only_vector<T: Field>(matrix: &HostCsr<T>) -> Result<Vec<T>> {
    let [rows, columns] = matrix.shape();
    if rows != 1 && columns != 1 {
        return Err(invalid("vector", format!("it is a {rows} × {columns} matrix")));
    }
    let mut vector = zeroed(rows * columns)?;
    matrix.triplets().for_each(|(row, column, value)| vector[row + column] = value);
    Ok(vector)
}

/// Writes a vector as an array of one column. It is gzipped if the name ends in `.gz`.
pub fn save_vector<T: Field>(path: impl AsRef<Path>, vector: &[T]) -> Result<()> {
    let triplets = vector.iter().enumerate().map(|(row, &value)| (row, 0, value));
    let column = HostCsr::from_triplets([vector.len(), 1], triplets)?;
    Writer::new().listing(Listing::Array).save(path, &column)
}
