use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use wavelane_sparse::{Cg, Generator, HostCsr, Jacobi, Stopping, market, reference};

use super::demo::Scale;
use super::matrix::{Matrix, MatrixArgument};
use crate::npy;
use crate::report::{Report, SolveFacts};
use crate::run::{Common, Run};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Preconditioner {
    None,
    Jacobi,
}

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Solve {
    #[command(flatten)]
    matrix: MatrixArgument,
    /// The Krylov method
    #[arg(long, value_parser = ["cg"], default_value = "cg")]
    solver: String,
    /// The preconditioner
    #[arg(long, default_value = "none")]
    precond: Preconditioner,
    /// The tolerance on the true residual, relative to b
    #[arg(long, default_value = "1e-8")]
    rtol: f64,
    /// The iteration limit
    #[arg(long, default_value_t = 10_000)]
    max_iter: usize,
    /// b as Matrix Market, .npy or one number a line [default: A·ones]
    #[arg(long, value_name = "FILE")]
    rhs: Option<PathBuf>,
    /// Writes x as .npy if the name ends so, and else as Matrix Market
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

fn is_npy(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"))
}

fn read_vector(path: &Path, length: usize) -> Result<Vec<f64>> {
    if is_npy(path) {
        npy::read(path, &[length])
    } else {
        Ok(market::read_vector(File::open(path)?)?)
    }
}

fn write_vector(path: &Path, x: &[f64]) -> Result<()> {
    if is_npy(path) {
        npy::write(path, &[x.len()], x)
    } else {
        Ok(market::write_vector(BufWriter::new(File::create(path)?), x)?)
    }
}

impl Solve {
    pub fn run(self) -> Result<bool> {
        let (run, matrix) = (self.common.without_inputs()?.open()?, self.matrix.read()?);
        let read = |path: &Path| {
            read_vector(path, matrix.host.shape()[0])
                .with_context(|| format!("cannot read {}", path.display()))
        };
        let rhs = self.rhs.as_deref().map(read).transpose()?;
        let stopping = Stopping::new().relative(self.rtol).max_iterations(self.max_iter);
        let (report, x) =
            System { matrix, rhs, preconditioner: self.precond, stopping }.run(&run)?;
        if let Some(path) = &self.out {
            write_vector(path, &x).with_context(|| format!("cannot write {}", path.display()))?;
        }
        run.publish(report)
    }
}

pub fn demo(run: &Run, scale: Scale) -> Result<Report> {
    let grid = match scale {
        Scale::Cpu => 48,
        Scale::SmallGpu => 12,
        Scale::LargeGpu => 128,
    };
    let matrix =
        Matrix { name: format!("poisson3d:{grid}"), host: Generator::Poisson3d(grid).generate()? };
    let preconditioner = Preconditioner::Jacobi;
    Ok(System { matrix, rhs: None, preconditioner, stopping: Stopping::new() }.run(run)?.0)
}

pub struct System {
    pub matrix: Matrix,
    pub rhs: Option<Vec<f64>>,
    pub preconditioner: Preconditioner,
    pub stopping: Stopping,
}

impl System {
    /// The report, and x.
    pub fn run(self, run: &Run) -> Result<(Report, Vec<f64>)> {
        let (stream, host) = (&run.stream, &self.matrix.host);
        let (sparse, a, report) = self.matrix.upload(run, "solve")?;
        let mut cg = Cg::new(&sparse, &a)?.stopping(self.stopping);
        let jacobi = (self.preconditioner == Preconditioner::Jacobi)
            .then(|| Jacobi::new(&sparse, host))
            .transpose()?;
        if let Some(jacobi) = &jacobi {
            cg = cg.preconditioner(jacobi)?;
        }
        let row_sum = |row| host.row(row).map(|(_, value)| value).sum();
        let host_b = self.rhs.unwrap_or_else(|| (0..host.shape()[0]).map(row_sum).collect());
        let (b, mut x) = (stream.upload(&host_b)?, stream.zeros(host.shape()[1])?);

        let start = Instant::now();
        let outcome = cg.solve(&b, &mut x)?;
        let (time, x) = (start.elapsed(), stream.download(&x)?);
        run.save("x", &[x.len()], || Ok(x.clone()))?;

        let verified_residual =
            run.coverage().map(|_| reference::relative_residual(host, &x, &host_b));
        let failure = if outcome.converged() {
            let agrees =
                |verified: &f64| (verified - outcome.residual).abs() <= rounding(host, &x, &host_b);
            verified_residual
                .filter(|verified| !agrees(verified))
                .map(|verified| format!("the residual is really {verified:e}"))
        } else {
            Some(format!("the solve did not converge: {}", outcome.status))
        };
        let (status, iterations, residual) =
            (outcome.status.to_string(), outcome.iterations, outcome.residual);
        let solve = Some(SolveFacts { status, iterations, residual, verified_residual, failure });
        Ok((Report { solver: "cg".to_owned(), time, solve, ..report }, x))
    }
}

/// How far rounding in A·x can move a relative residual.
fn rounding(a: &HostCsr<f64>, x: &[f64], b: &[f64]) -> f64 {
    let in_product = (0..b.len())
        .map(|row| reference::product(a, x, row).tolerance::<f64>())
        .fold(0.0, f64::hypot);
    in_product / b.iter().copied().fold(f64::MIN_POSITIVE, f64::hypot) + 1e-12
}
