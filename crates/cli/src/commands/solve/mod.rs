//! `wavelane solve`: its options, and the files that go in and out.

mod monitor;
mod plot;
#[cfg(feature = "mpi")]
mod ranks;
mod recipe;
mod system;
mod vectors;

use std::path::PathBuf;

use anyhow::{Context, Result};
use wavelane_sparse::{Double, Format, Generator};

use super::demo::Scale;
use super::matrix::{AnyMatrix, Matrix, MatrixArgument};
use super::rows::Rows;
use crate::launcher;
use crate::report::Report;
use crate::run::{Common, Run};
pub use recipe::PreconditionerKind;
use recipe::Recipe;
use system::{Solution, System};

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Solve {
    #[command(flatten)]
    matrix: MatrixArgument,
    #[command(flatten)]
    recipe: Recipe,
    /// b as Matrix Market, .npy or one number a line [default: A·ones]
    #[arg(long, value_name = "FILE")]
    rhs: Option<PathBuf>,
    /// The x to start from, in the same forms [default: zeros]
    #[arg(long, value_name = "FILE")]
    guess: Option<PathBuf>,
    /// A near-null-space vector for amg, in the same forms; may be repeated
    #[arg(long, value_name = "FILE")]
    near_null: Vec<PathBuf>,
    /// Writes x as .npy if the name ends so, and else as Matrix Market
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Draws the residual history
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

impl Solve {
    pub fn run(self) -> Result<bool> {
        #[cfg(feature = "mpi")]
        if launcher::rank().is_some() {
            return ranks::run(&self);
        }
        if launcher::rank() == Some(0) {
            log::warn!("this build lacks the mpi feature, so each rank solves the whole system");
        }
        self.run_on(&self.common.clone().without_inputs()?.open()?)
    }

    /// Follows the options of `run` instead of the command's own.
    pub fn run_on(&self, run: &Run) -> Result<bool> {
        self.check_outputs()?;
        run.publish(match self.matrix.read()? {
            AnyMatrix::Real(matrix) => self.solve(run, matrix)?,
            AnyMatrix::Complex(matrix) => self.solve(run, matrix)?,
        })
    }

    fn check_outputs(&self) -> Result<()> {
        self.out.iter().chain(&self.plot).try_for_each(|path| vectors::check_writable(path))
    }

    fn solve<R: Rows<Value: Double>>(&self, run: &Run, matrix: Matrix<R>) -> Result<Report> {
        let (length, own) = (matrix.host.size()[0], matrix.host.own());
        let read = |path: &PathBuf| Ok(vectors::read(path, length)?[own.clone()].to_vec());
        let system = System {
            rhs: self.rhs.as_ref().map(read).transpose()?,
            guess: self.guess.as_ref().map(read).transpose()?,
            near_null_space: self.near_null.iter().map(read).collect::<Result<_>>()?,
            matrix,
        };
        let solution = system.solve(run, &self.recipe)?;
        let failed = |path: &PathBuf| format!("cannot write {}", path.display());
        let is_kept = self.out.is_some() || run.saves_results();
        if is_kept && let Some(x) = system.matrix.host.gather(solution.x)? {
            if let Some(path) = &self.out {
                vectors::write(path, &x).with_context(|| failed(path))?;
            }
            run.save("x", &[x.len()], || Ok(x))?;
        }
        if let Some(path) = self.plot.as_ref().filter(|_| !run.is_silent) {
            let title = format!("{}, by {}", system.matrix.name, self.recipe);
            std::fs::write(path, plot::svg(&title, &solution.history))
                .with_context(|| failed(path))?;
        }
        Ok(solution.report)
    }
}

pub fn demo(run: &Run, scale: Scale) -> Result<Report> {
    let grid = match scale {
        Scale::Cpu => 48,
        Scale::SmallGpu => 12,
        Scale::LargeGpu => 128,
    };
    let (name, host) = (format!("poisson3d:{grid}"), Generator::Poisson3d(grid).generate::<f64>()?);
    let matrix = Matrix { name, format: Format::Auto, host };
    let system = System { matrix, rhs: None, guess: None, near_null_space: Vec::new() };
    let Solution { report, x, .. } = system.solve(run, &Recipe::cg(PreconditionerKind::Jacobi))?;
    run.save("x", &[x.len()], || Ok(x)).map(|()| report)
}
