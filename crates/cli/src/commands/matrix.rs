//! The matrix argument of the sparse commands.

use std::path::PathBuf;

use anyhow::{Context, Result};
use wavelane_sparse::market::{Reader, Values};
use wavelane_sparse::{Field, Format, Generator, HostCsr, Sparse, SparseMatrix, c64};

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

pub enum AnyMatrix {
    Real(Matrix<f64>),
    Complex(Matrix<c64>),
}

impl MatrixArgument {
    pub fn read(&self) -> Result<AnyMatrix> {
        let (name, format) = (self.matrix.display().to_string(), self.format);
        if name.contains(':') && !name.contains(['/', '\\']) && !self.matrix.exists() {
            let host = name.parse::<Generator>()?.generate()?;
            return Ok(AnyMatrix::Real(Matrix { name, format, host }));
        }
        let context = format!("cannot read {name}");
        let read = |reader: Reader<'_>| {
            Ok(match reader.header().values {
                Values::Complex => {
                    AnyMatrix::Complex(Matrix { name, format, host: reader.read()? })
                }
                _ => AnyMatrix::Real(Matrix { name, format, host: reader.read()? }),
            })
        };
        Reader::open(&self.matrix).and_then(read).context(context)
    }
}

pub struct Matrix<T> {
    pub name: String,
    pub format: Format,
    pub host: HostCsr<T>,
}

impl<T: Field> Matrix<T> {
    /// The matrix on the device, and a report that names it and its product's solver.
    pub fn upload(&self, run: &Run, op: &'static str) -> Result<(Sparse, SparseMatrix<T>, Report)> {
        let sparse = Sparse::with_options(&run.stream, run.options())?;
        if let Some(budget) = run.tuning_budget {
            sparse.tune_spmv(&self.host, self.format, budget)?;
        }
        let a = sparse.upload_as(&self.host, self.format)?;
        let ([rows, cols], nnz, format) = (a.shape(), a.nnz(), a.format());
        let solver = run.explain(&sparse.explain_spmv(&a))?;
        let problem = format!("{} ({rows}×{cols}, {nnz} entries, {format})", self.name);
        let matrix = Some(MatrixFacts { rows, cols, nnz, format: format.name() });
        Ok((sparse, a, Report { op, problem, solver, matrix, ..Report::default() }))
    }
}
