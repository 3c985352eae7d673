//! `wavelane solve`: its options, and the files that go in and out.

mod advice;
mod monitor;
mod plot;
#[cfg(feature = "mpi")]
mod ranks;
mod recipe;
mod system;
mod vectors;
mod verify;

use std::path::PathBuf;

use anyhow::{Context, Result};
use wavelane_kcache::file;
use wavelane_sparse::{Double, Format, Generator, PreconditionerKind, c64};

use super::demo::Scale;
use super::matrix::{Matrix, MatrixArgument};
use super::rows::Rows;
use crate::files::{Ending, unwritable};
use crate::launcher;
use crate::report::Report;
use crate::run::{Common, Run};
use recipe::SolverChoice;
use system::{Solution, System};
use vectors::{NullVectors, Vectors};

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Solve {
    #[command(flatten)]
    matrix: MatrixArgument,
    #[command(flatten)]
    recipe: SolverChoice,
    /// b as Matrix Market, .npy or one number a line [default: A·ones]
    #[arg(long, value_name = "FILE")]
    rhs: Option<PathBuf>,
    /// The x to start from, in the same forms [default: zeros]
    #[arg(long, value_name = "FILE")]
    guess: Option<PathBuf>,
    /// Near-null-space vectors for amg, one to a column, in the same forms; may be repeated
    #[arg(long, value_name = "FILE")]
    near_null: Vec<PathBuf>,
    /// What a singular matrix maps to zero, to project out of b and x: `constants`, or vectors in the
    /// same forms; may be repeated
    #[arg(long, value_name = "constants|FILE")]
    null_space: Vec<NullVectors>,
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
        self.check_outputs(run)?;
        let source = self.matrix.open()?;
        let vectors = Vectors::read(self, source.rows()?)?;
        run.publish(if source.is_complex() || vectors.are_complex() {
            self.solve(run, self.matrix.read::<c64>(source)?, vectors)?
        } else {
            self.solve(run, self.matrix.read::<f64>(source)?, vectors)?
        })
    }

    fn check_outputs(&self, run: &Run) -> Result<()> {
        run.files.add_input(self.matrix.path());
        let vectors = self.rhs.iter().chain(&self.guess).chain(&self.near_null);
        let vectors = vectors.chain(self.null_space.iter().filter_map(NullVectors::path));
        vectors.for_each(|path| run.files.add_input(path));
        if let (Some(out), Some(plot)) = (&self.out, &self.plot) {
            anyhow::ensure!(
                out != plot && !(out.is_file() && file::is_same(out, plot)),
                "--out and --plot both name {}",
                out.display()
            );
        }
        let mut outputs = self.out.iter().chain(&self.plot);
        outputs.try_for_each(|path| run.files.check_output(path).map(drop))
    }

    fn solve<R: Rows<Value: Double>>(
        &self,
        run: &Run,
        matrix: Matrix<R>,
        given: Vectors,
    ) -> Result<Report> {
        let system = given.beside(matrix)?;
        let solution = system.solve(run, &self.recipe)?;
        let ending = Ending::passed_if(solution.report.failure().is_none());
        let is_kept = self.out.is_some() || run.saves_results();
        if is_kept && let Some(x) = system.matrix.host.gather(solution.x)? {
            if let Some(path) = &self.out {
                run.files.write(path, ending, |path| vectors::write(path, &x))?;
            }
            run.save("x", &[x.len()], ending, || Ok(x))?;
        }
        if let Some(path) = self.plot.as_ref().filter(|_| !run.is_silent) {
            let title = format!("{}, by {}", system.matrix.name, solution.solved_by);
            // A failed solve's history is as true as any, and the most wanted.
            let svg = plot::svg(&title, &solution.history)?;
            file::replace(path, |output| output.write_all(svg.as_bytes()))
                .with_context(|| unwritable(path))?;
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
    let system = System {
        matrix,
        rhs: None,
        guess: None,
        near_null_space: Vec::new(),
        null_space: Vec::new(),
    };
    let Solution { report, x, .. } =
        system.solve(run, &SolverChoice::cg(PreconditionerKind::Jacobi))?;
    let ending = Ending::passed_if(report.failure().is_none());
    run.save("x", &[x.len()], ending, || Ok(x)).map(|()| report)
}
