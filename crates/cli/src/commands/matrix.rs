//! The matrix argument of the sparse commands.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use wavelane_sparse::market::{Reader, Values};
use wavelane_sparse::{Field, Format, Generator, HostCsr, Sparse};

use super::rows::Rows;
use crate::report::{MatrixFacts, Report};
use crate::run::Run;

#[derive(clap::Args)]
pub struct MatrixArgument {
    /// A Matrix Market file, plain or gzipped, or poisson2d:N, poisson3d:N, stencil27:N,
    /// block27:N or rmat:S
    matrix: PathBuf,
    /// auto, csr, coo, ell, hyb, dia, mcsr, bcsr, bcsr:SIDE or dense
    #[arg(long, default_value = "auto")]
    format: Format,
}

pub enum Source {
    Generator(Generator),
    File(Reader<'static>),
}

impl Source {
    pub fn rows(&self) -> Result<usize> {
        Ok(match self {
            Self::Generator(generator) => generator.side()? as usize,
            Self::File(reader) => reader.header().shape[0],
        })
    }

    pub fn is_complex(&self) -> bool {
        matches!(self, Self::File(reader) if reader.header().values == Values::Complex)
    }
}

impl MatrixArgument {
    pub fn path(&self) -> &Path {
        &self.matrix
    }

    pub fn open(&self) -> Result<Source> {
        let name = self.matrix.to_string_lossy();
        if name.contains(':') && !name.contains(['/', '\\']) && !self.matrix.exists() {
            return Ok(Source::Generator(name.parse()?));
        }
        Reader::open(&self.matrix).map(Source::File).with_context(|| self.unreadable())
    }

    pub fn read<T: Field>(&self, source: Source) -> Result<Matrix<HostCsr<T>>> {
        match source {
            Source::Generator(generator) => Ok(self.holding(generator.generate()?)),
            Source::File(reader) => self.read_from(reader.read()),
        }
    }

    pub fn holding<R>(&self, host: R) -> Matrix<R> {
        Matrix { name: self.matrix.display().to_string(), format: self.format, host }
    }

    pub fn read_from<R>(&self, outcome: wavelane_sparse::Result<R>) -> Result<Matrix<R>> {
        outcome.map(|host| self.holding(host)).with_context(|| self.unreadable())
    }

    fn unreadable(&self) -> String {
        format!("cannot read {}", self.matrix.display())
    }
}

pub struct Matrix<R> {
    pub name: String,
    pub format: Format,
    pub host: R,
}

impl<R: Rows> Matrix<R> {
    /// The matrix on the device, and a report that names it and its product's solver.
    pub fn upload(&self, run: &Run, op: &str) -> Result<(Sparse, R::OnDevice, Report)> {
        let sparse = Sparse::with_options(&run.stream, run.options())?;
        if let Some(budget) = run.tuning_budget {
            sparse.tune_spmv(self.host.block(), self.format, budget)?;
        }
        let a = self.host.upload(&sparse, self.format)?;
        let (block, [rows, cols, nnz]) = (R::block_on_device(&a), self.host.size());
        let (format, ranks) = (block.format(), self.host.ranks());
        let solver = run.explain(&sparse.explain_spmv(block))?;
        let spread = ranks.map_or_else(String::new, |count| format!(", {count} ranks"));
        let problem = format!("{} ({rows}×{cols}, {nnz} entries, {format}{spread})", self.name);
        let matrix = Some(MatrixFacts { rows, cols, nnz, format: format.name(), ranks });
        Ok((sparse, a, Report { op: op.to_owned(), problem, solver, matrix, ..Report::default() }))
    }
}
