//! Our libblas.so.3 beside OpenBLAS's, alone and under the reference LAPACK.
//!
//! A process can load only one of them, so each side is a child that times what it is asked to.

mod workload;

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use libloading::Library;

use crate::results::{self, RATIO_CAP, Row};
use workload::{LAPACK, LEVELS, Operands, Routine};

const SETS: [(&str, &[Routine]); 4] =
    [("1", LEVELS[0]), ("2", LEVELS[1]), ("3", LEVELS[2]), ("lapack", LAPACK)];

#[derive(clap::Args)]
pub struct Benchmark {
    /// The folder that `cargo xtask capi --out` wrote
    ours: PathBuf,
    /// The folder of OpenBLAS's libblas.so.3
    #[arg(long, default_value = "/usr/lib/x86_64-linux-gnu/openblas-pthread")]
    openblas: PathBuf,
    /// The folder of the reference liblapack.so.3
    #[arg(long, default_value = "/usr/lib/x86_64-linux-gnu/lapack")]
    lapack: PathBuf,
    #[arg(long, default_value_t = 1)]
    threads: usize,
    /// The levels of BLAS, and lapack
    #[arg(long, value_delimiter = ',', default_value = "1,2,3,lapack")]
    set: Vec<String>,
    /// LAPACK starts at 8
    #[arg(long, value_delimiter = ',', default_value = "4,8,16,32,64,128,256,512,1024,2048", value_parser = clap::value_parser!(u16).range(4..))]
    orders: Vec<u16>,
    /// Only the routines whose names hold this
    #[arg(long, default_value = "")]
    only: String,
}

struct Side(Child, BufReader<ChildStdout>);

impl Side {
    fn time(&mut self, question: &str) -> Result<[f64; 2]> {
        let mut answer = String::new();
        writeln!(self.0.stdin.as_mut().context("no pipe")?, "{question}")?;
        self.1.read_line(&mut answer)?;
        let (seconds, size) = answer.trim().split_once(' ').context("a side has stopped")?;
        Ok([seconds.parse()?, size.parse()?])
    }
}

impl Benchmark {
    fn start(&self, folder: &Path) -> Result<Side> {
        ensure!(folder.join("libblas.so.3").exists(), "{} has no libblas.so.3", folder.display());
        let mut child = Command::new(std::env::current_exe()?)
            .arg("system-blas-side")
            .env("LD_LIBRARY_PATH", std::env::join_paths([&self.lapack, folder])?)
            .env("OPENBLAS_NUM_THREADS", self.threads.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let answers = BufReader::new(child.stdout.take().context("no pipe")?);
        Ok(Side(child, answers))
    }

    /// The best seconds of the peer, and our own.
    fn race(&self, sides: &mut [Side; 2], question: &str) -> Result<[f64; 2]> {
        const PATIENCE: Duration = Duration::from_secs(2);
        let (mut best, start) = ([f64::INFINITY; 2], Instant::now());
        for _ in 0..if self.threads > 1 { 2 } else { 6 } {
            let mut sizes = [0.0; 2];
            for ((side, best), size) in sides.iter_mut().zip(&mut best).zip(&mut sizes) {
                let seconds;
                [seconds, *size] = side.time(question)?;
                *best = best.min(seconds);
                // OpenBLAS's idle threads spin for a while, and would take the other side's cores.
                std::thread::sleep(Duration::from_millis(if self.threads > 1 { 120 } else { 0 }));
            }
            ensure!((sizes[0] / sizes[1] - 1.0).abs() < 1e-4, "the sides disagree: {sizes:?}");
            if start.elapsed() > PATIENCE {
                break;
            }
        }
        Ok(best)
    }

    pub fn run(self) -> Result<()> {
        let mut sides = [self.start(&self.openblas)?, self.start(&self.ours)?];
        for (set_index, (set, routines)) in SETS.into_iter().enumerate() {
            let (mut rows, is_lapack) = (Vec::new(), set == "lapack");
            let wanted = routines.iter().enumerate().filter(|it| it.1.0.contains(&self.only));
            let orders = self.orders.iter().filter(|&&order| !is_lapack || order >= 8);
            for letter in if is_lapack { "d" } else { "ds" }
                .chars()
                .filter(|_| self.set.iter().any(|it| it == set))
            {
                let mut lines = vec![String::new(); routines.len()];
                for order in orders.clone() {
                    for (index, (name, arguments)) in wanted.clone() {
                        let flags = arguments.split(' ').take_while(|&word| word != "n");
                        let label = format!("{letter}{name} {}", String::from_iter(flags));
                        let problem = format!("{} {order}", label.trim());
                        let question = format!("{letter} {order} {set_index} {index}");
                        let [peer, ours] =
                            self.race(&mut sides, &question).context(problem.clone())?;
                        if lines[index].is_empty() {
                            lines[index] = format!("{label:12}");
                        }
                        lines[index] += &format!(" {:5.2}", peer / ours);
                        let (benchmark, set) =
                            (format!("system BLAS, {} threads", self.threads), set.into());
                        let [peer_us, ours] = [peer, ours].map(|seconds| seconds * 1e6);
                        rows.push(Row {
                            benchmark,
                            set,
                            problem,
                            peer_us,
                            installed_us: ours,
                            tuned_us: ours,
                        });
                    }
                }
                println!(
                    "{:12}{}",
                    "order",
                    String::from_iter(orders.clone().map(|it| format!(" {it:5}")))
                );
                lines.iter().filter(|line| !line.is_empty()).for_each(|line| println!("{line}"));
            }
            if let Some(worst) = rows.iter().min_by(|a, b| a.installed().total_cmp(&b.installed()))
            {
                let mean = results::mean(&rows, Row::installed, RATIO_CAP);
                let slow = rows.iter().filter(|row| row.installed() < 0.6).count();
                println!(
                    "set {set}: mean ratio {mean:.2}, worst {:.2} ({}), {slow} of {} under 0.6\n",
                    worst.installed(),
                    worst.problem,
                    rows.len()
                );
            }
        }
        Ok(())
    }
}

/// Answers each line of standard input, until that ends.
pub fn serve() -> Result<()> {
    // SAFETY: neither LAPACK nor a BLAS has an initialiser with preconditions.
    let library = unsafe { Library::new("liblapack.so.3") }?;
    let is_alone = std::env::var("OPENBLAS_NUM_THREADS")? == "1";
    let (mut single, mut double, mut held) =
        (Operands::<f32>::new(4), Operands::<f64>::new(4), String::new());
    for line in std::io::stdin().lines() {
        let line = line?;
        let [letter, order, set, index] = Vec::from_iter(line.split(' '))[..] else {
            anyhow::bail!("cannot read {line:?}")
        };
        let routine = SETS[set.parse::<usize>()?].1[index.parse::<usize>()?];
        let is_new = std::mem::replace(&mut held, format!("{letter}{order}")) != held;
        match letter {
            "s" if is_new => single = Operands::new(order.parse()?),
            _ if is_new => double = Operands::new(order.parse()?),
            _ => {}
        }
        let [seconds, size] = match letter {
            "s" => single.time(&library, routine, is_alone)?,
            _ => double.time(&library, routine, is_alone)?,
        };
        println!("{seconds:e} {size:e}");
    }
    Ok(())
}
