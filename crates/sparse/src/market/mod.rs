//! Matrix Market files, plain or gzipped.
//!
//! The reader is lenient about spacing, letter case, line ends, byte-order marks and Fortran's `D`
//! exponents, and strict about anything that could change a value. A line holds at most 1 MiB. A
//! header may claim at most 2²⁶ rows or columns, and 16 more for each entry.

mod checks;
mod columns;
mod entries;
mod header;
mod reader;
#[cfg(feature = "mpi")]
mod shares;
mod table;
mod text;
mod writer;

pub use columns::Columns;
pub use header::{Header, Listing, Symmetry, Values};
pub use reader::Reader;
pub use writer::Writer;

use std::io::Read;
use std::path::Path;

use wavelane_hal::Field;

use crate::{HostCsr, Result};

/// Reads a matrix from a file, as [`Reader::read`] does.
pub fn open<T: Field>(path: impl AsRef<Path>) -> Result<HostCsr<T>> {
    Reader::open(path)?.read()
}

/// Reads a matrix, as [`Reader::read`] does.
pub fn read<T: Field>(reader: impl Read) -> Result<HostCsr<T>> {
    Reader::new(reader)?.read()
}

/// Reads a vector, as [`Columns::into_vector`] gives it.
pub fn read_vector<T: Field>(reader: impl Read) -> Result<Vec<T>> {
    Columns::read(reader, None)?.into_vector()
}

/// Writes a vector as an array of one column. It is gzipped if the name ends in `.gz`.
pub fn save_vector<T: Field>(path: impl AsRef<Path>, vector: &[T]) -> Result<()> {
    let triplets = vector.iter().enumerate().map(|(row, &value)| (row, 0, value));
    let column = HostCsr::from_triplets([vector.len(), 1], triplets)?;
    Writer::new().listing(Listing::Array).save(path, &column)
}
