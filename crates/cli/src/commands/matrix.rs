//! The matrix argument of the sparse commands.

use std::path::PathBuf;

use anyhow::{Context, Result};
use wavelane_sparse::{Csr, Generator, HostCsr, Sparse, market};

use crate::report::{MatrixFacts, Report};
use crate::run::Run;

#[derive(clap::Args)]
pub struct MatrixArgument {
    /// A Matrix Market file, plain or gzipped, or poisson2d:N, poisson3d:N, stencil27:N,
    /// block27:N or rmat:S
    matrix: PathBuf,
    /// The storage format
    #[arg(long, value_parser = ["auto", "csr"], default_value = "auto")]
    format: String,
}

impl MatrixArgument {
    pub fn read(&self) -> Result<Matrix> {
        let name = self.matrix.display().to_string();
        let is_generator =
            name.contains(':') && !name.contains(['/', '\\']) && !self.matrix.exists();
        let host = if is_generator {
            name.parse::<Generator>()?.generate()?
        } else {
            market::open(&self.matrix).with_context(|| format!("cannot read {name}"))?
        };
        Ok(Matrix { name, host })
    }
}

pub struct Matrix {
    pub name: String,
    pub host: HostCsr<f64>,
}

impl Matrix {
    /// The matrix on the device, and a report that names it and its product's solver.
    pub fn upload(&self, run: &Run, op: &'static str) -> Result<(Sparse, Csr<f64>, Report)> {
        let sparse = Sparse::new(&run.stream)?;
        if let Some(budget) = run.tuning_budget {
            sparse.tune_spmv(&self.host, budget)?;
        }
        let a = sparse.upload(&self.host)?;
        let ([rows, cols], nnz, solver) =
            (a.shape(), a.nnz(), run.explain(&sparse.explain_spmv(&a))?);
        let problem = format!("{} ({rows}×{cols}, {nnz} entries)", self.name);
        let matrix = Some(MatrixFacts { rows, cols, nnz, format: "csr" });
        Ok((sparse, a, Report { op, problem, solver, matrix, ..Report::default() }))
    }
}
