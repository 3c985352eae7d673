//! Vectors in files.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use wavelane_sparse::{Field, market};

use crate::npy;

const NPY_MAGIC: &[u8] = b"\x93NUMPY";

/// The contents say which form the file has, whatever its name.
pub fn read<T: Field>(path: &Path, length: usize) -> Result<Vec<T>> {
    let read = || {
        let (mut file, mut start) = (File::open(path)?, Vec::new());
        file.by_ref().take(NPY_MAGIC.len() as u64).read_to_end(&mut start)?;
        if start == NPY_MAGIC {
            return npy::read(path, &[length]);
        }
        let vector = market::read_vector(start.chain(file))?;
        ensure!(
            vector.len() == length,
            "it has {} values, and the matrix needs {length}",
            vector.len()
        );
        Ok(vector)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub fn write<T: Field>(path: &Path, vector: &[T]) -> Result<()> {
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy")) {
        npy::write(path, &[vector.len()], vector)
    } else {
        Ok(market::save_vector(path, vector)?)
    }
}

/// Finds a mistyped path before the solve, and not after it.
pub fn check_writable(path: &Path) -> Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    ensure!(
        folder.is_none_or(Path::is_dir),
        "cannot write {}: its folder does not exist",
        path.display()
    );
    ensure!(!path.is_dir(), "cannot write {}: it is a folder", path.display());
    Ok(())
}
