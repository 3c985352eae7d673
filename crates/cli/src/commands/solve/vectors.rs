//! Vectors in files.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use wavelane_sparse::market::{self, Columns};
use wavelane_sparse::{Field, c64};

use super::Solve;
use super::system::System;
use crate::commands::matrix::Matrix;
use crate::commands::rows::Rows;
use crate::npy;

const NPY_MAGIC: &[u8] = b"\x93NUMPY";

#[derive(Clone)]
pub enum NullVectors {
    Constants,
    File(PathBuf),
}

impl From<OsString> for NullVectors {
    fn from(text: OsString) -> Self {
        if text == "constants" { Self::Constants } else { Self::File(text.into()) }
    }
}

impl NullVectors {
    pub fn path(&self) -> Option<&PathBuf> {
        match self {
            Self::Constants => None,
            Self::File(path) => Some(path),
        }
    }
}

/// A solve's vectors. They are read before the matrix, since a complex one makes the solve complex.
pub struct Vectors {
    rhs: Option<VectorFile>,
    guess: Option<VectorFile>,
    near_null: Vec<VectorFile>,
    null: Vec<VectorFile>,
    are_constants_null: bool,
}

impl Vectors {
    pub fn read(solve: &Solve, length: usize) -> Result<Self> {
        let read = |path: &PathBuf| {
            let columns = read_columns(path, length).with_context(|| unreadable(path))?;
            anyhow::Ok(VectorFile { path: path.clone(), columns })
        };
        Ok(Self {
            rhs: solve.rhs.as_ref().map(read).transpose()?,
            guess: solve.guess.as_ref().map(read).transpose()?,
            near_null: solve.near_null.iter().map(read).collect::<Result<_>>()?,
            null: solve
                .null_space
                .iter()
                .filter_map(NullVectors::path)
                .map(read)
                .collect::<Result<_>>()?,
            are_constants_null: solve.null_space.iter().any(|given| given.path().is_none()),
        })
    }

    pub fn are_complex(&self) -> bool {
        self.rhs.iter().chain(&self.guess).any(|file| file.columns.is_complex_vector())
            || self.near_null.iter().chain(&self.null).any(|file| file.columns.is_complex())
    }

    /// The system of this process's rows.
    pub fn beside<R: Rows>(self, matrix: Matrix<R>) -> Result<System<R>> {
        let own = |mut whole: Vec<R::Value>| {
            whole.truncate(matrix.host.own().end);
            whole.drain(..matrix.host.own().start);
            whole.shrink_to_fit();
            whole
        };
        let only = |VectorFile { path, columns }| {
            columns.into_vector().map(own).with_context(|| unreadable(&path))
        };
        let (rhs, guess) = (self.rhs.map(only).transpose()?, self.guess.map(only).transpose()?);
        let all = |files: Vec<VectorFile>| {
            let mut vectors = Vec::new();
            for VectorFile { path, columns } in files {
                vectors.extend(
                    columns.into_vectors().with_context(|| unreadable(&path))?.into_iter().map(own),
                );
            }
            anyhow::Ok(vectors)
        };
        let (near_null_space, mut null_space) = (all(self.near_null)?, all(self.null)?);
        null_space
            .extend(self.are_constants_null.then(|| vec![R::Value::ONE; matrix.host.own().len()]));
        Ok(System { matrix, rhs, guess, near_null_space, null_space })
    }
}

struct VectorFile {
    path: PathBuf,
    columns: Columns,
}

fn unreadable(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

/// The contents say which form the file has, whatever its name.
fn read_columns(path: &Path, length: usize) -> Result<Columns> {
    let (mut file, mut start) = (File::open(path)?, Vec::new());
    file.by_ref().take(NPY_MAGIC.len() as u64).read_to_end(&mut start)?;
    if start != NPY_MAGIC {
        return Ok(Columns::read(start.chain(file), Some(length))?);
    }
    let shape = match npy::shape(path)?[..] {
        [rows, width] if rows == length as u64 => vec![length, width as usize],
        _ => vec![length],
    };
    Ok(Columns::from_rows(npy::read::<c64>(path, &shape)?, shape[1..].iter().product())?)
}

pub fn write<T: Field>(path: &Path, vector: &[T]) -> Result<()> {
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy")) {
        npy::write(path, &[vector.len()], vector)
    } else {
        Ok(market::save_vector(path, vector)?)
    }
}
