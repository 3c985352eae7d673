//! Multigrid and several right-hand sides, by the wall clock and beside our own plain CG.

use std::time::Instant;

use anyhow::{Result, ensure};
use wavelane_sparse::{
    Amg, AmgOptions, Buffer, Coarsening, Generator, Method, Preconditioner, Report, Solver, Sparse,
    SparseMatrix,
};

use crate::race::median;
use crate::rig;

/// After one that loads the kernels and fills the memory pool.
const ROUNDS: usize = 3;

#[derive(clap::Args)]
pub struct Multigrid {
    /// A generated matrix
    #[arg(default_value = "poisson3d:256")]
    matrix: String,
    /// Coarsens classically, and not by aggregation
    #[arg(long)]
    classical: bool,
}

#[derive(clap::Args)]
pub struct Several {
    /// A generated matrix
    #[arg(default_value = "stencil27:128")]
    matrix: String,
    /// The right-hand sides
    #[arg(long, default_value_t = 8)]
    count: u32,
}

fn upload(name: &str) -> Result<(Sparse, SparseMatrix<f64>)> {
    let sparse = Sparse::new(&rig::open()?)?;
    let a = sparse.upload(&name.parse::<Generator>()?.generate()?)?;
    Ok((sparse, a))
}

/// The result, and the milliseconds until the device has finished.
fn timed<R>(
    sparse: &Sparse,
    work: impl FnOnce() -> wavelane_sparse::Result<R>,
) -> Result<(R, f64)> {
    sparse.stream().synchronize()?;
    let start = Instant::now();
    let result = work()?;
    sparse.stream().synchronize()?;
    Ok((result, start.elapsed().as_secs_f64() * 1e3))
}

/// Each column's first time, and the median of the others.
fn print_times<const N: usize>(names: [&str; N], rounds: &[[f64; N]]) -> [f64; N] {
    println!("{:<28}{:>11}{:>11}", "", "ms", "first time");
    std::array::from_fn(|column| {
        let time = median(rounds[1..].iter().map(|round| round[column]).collect());
        println!("{:<28}{time:>11.1}{:>11.1}", names[column], rounds[0][column]);
        time
    })
}

fn iterations(reports: &[Report]) -> Result<usize> {
    ensure!(reports.iter().all(Report::converged), "{reports:?}");
    Ok(reports.iter().map(|report| report.iterations).sum())
}

impl Multigrid {
    pub fn run(&self) -> Result<()> {
        let (sparse, a) = &upload(&self.matrix)?;
        let (stream, size) = (sparse.stream(), a.shape()[0]);
        let mut b = stream.zeros(size)?;
        sparse.spmv(1.0, a, &stream.upload(&vec![1.0; size])?, 0.0, &mut b)?;
        let coarsening =
            if self.classical { Coarsening::Classical } else { Coarsening::Aggregation };
        let (options, mut rounds) = (AmgOptions::new().coarsening(coarsening), Vec::new());
        for round in 0..=ROUNDS {
            let (mut amg, set_up) =
                timed(sparse, || Amg::with_options(sparse, a, options.clone()))?;
            let ((), refresh) = timed(sparse, || amg.refresh_from(sparse, a))?;
            let (new, mut x) = (|| Solver::new(sparse, Method::Cg, a), stream.zeros(size)?);
            let (report, solve) = timed(sparse, || new()?.preconditioner(&amg)?.solve(&b, &mut x))?;
            stream.fill_zero(&mut x)?;
            let (plain_report, plain) = timed(sparse, || new()?.solve(&b, &mut x))?;
            let (with, without) = (iterations(&[report])?, iterations(&[plain_report])?);
            if round == 0 {
                let (levels, complexity) =
                    (Vec::from_iter(amg.level_sizes()), amg.operator_complexity());
                println!("{}: levels of {levels:?}, complexity {complexity:.2}", self.matrix);
                println!("{with} iterations, and {without} without multigrid");
            }
            rounds.push([set_up, solve, set_up + solve, refresh, plain]);
        }
        let [set_up, _, both, refresh, plain] =
            print_times(["set-up", "solve", "both", "refresh", "plain CG"], &rounds);
        println!(
            "{:.2} times as fast as plain CG; a refresh is {:.2} set-ups",
            plain / both,
            refresh / set_up
        );
        Ok(())
    }
}

impl Several {
    pub fn run(&self) -> Result<()> {
        let (sparse, a) = &upload(&self.matrix)?;
        let (stream, mut host) = (sparse.stream(), vec![0.0; a.shape()[0]]);
        let drawn = |seed| {
            rig::randomise(&mut host, seed);
            stream.upload(&host)
        };
        let b = (0..self.count).map(drawn).collect::<Result<Vec<Buffer<f64>>, _>>()?;
        let zeros = || b.iter().map(|b| stream.zeros(b.len())).collect::<Result<Vec<_>, _>>();
        let (mut solver, mut rounds) = (Solver::new(sparse, Method::Cg, a)?, Vec::new());
        for round in 0..=ROUNDS {
            let (mut x, mut y) = (zeros()?, zeros()?);
            let in_turn = || b.iter().zip(&mut x).map(|(b, x)| solver.solve(b, x)).collect();
            let (reports, in_turn): (Vec<_>, _) = timed(sparse, in_turn)?;
            let (joint_reports, together) = timed(sparse, || solver.solve_several(&b, &mut y))?;
            let (alone, jointly) = (iterations(&reports)?, iterations(&joint_reports)?);
            if round == 0 {
                println!(
                    "{} × {}: {alone} iterations in turn, {jointly} together",
                    self.count, self.matrix
                );
            }
            rounds.push([in_turn, together]);
        }
        let [in_turn, together] = print_times(["one after another", "together"], &rounds);
        println!("{:.2} times as fast together", in_turn / together);
        Ok(())
    }
}
