//! Convolutions beside cuDNN.

mod contest;
mod workload;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use wavelane_dnn::{Convolution, Direction, Dnn, Float, Operand, Options, Stream, f16};
use wavelane_kcache::Cache;

use crate::race::{Side, median};
use crate::rig::{self, Selection};
use crate::table::Table;
use crate::vendor::Cudnn;
use contest::Contest;
pub use workload::Workload;

/// This many problems are made ready on all cores, and then timed while nothing else runs.
const BATCH: usize = 40;
/// The cost model is asked to come this close to our best solver.
const CLOSE_TO_BEST: f64 = 1.1;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Kind {
    /// f16 in NHWC
    F16,
    /// f32 in NCHW
    F32,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Pass {
    Forward,
    Data,
    Weights,
}

#[derive(clap::Args)]
pub struct Benchmark {
    #[arg(long = "type", value_delimiter = ',', default_value = "f16,f32")]
    kinds: Vec<Kind>,
    #[arg(long, value_delimiter = ',', default_value = "forward,data,weights")]
    direction: Vec<Pass>,
    /// DeepBench's convolutions as a CSV file, to run in place of our own list
    #[arg(long)]
    deepbench: Option<PathBuf>,
    /// Keeps the times of each side's search, and does not race the winners
    #[arg(long)]
    brief: bool,
    /// Times the first call on each of 200 image sizes, and nothing else
    #[arg(long)]
    new_sizes: bool,
    #[command(flatten)]
    selection: Selection,
}

impl Benchmark {
    pub fn run(&self) -> Result<()> {
        let stream = &rig::open()?;
        for &kind in &self.kinds {
            match (kind, self.new_sizes) {
                (Kind::F16, true) => new_sizes::<f16>(stream),
                (_, true) => new_sizes::<f32>(stream),
                (Kind::F16, false) => self.run_as::<f16>(stream, kind),
                (_, false) => self.run_as::<f32>(stream, kind),
            }?;
        }
        Ok(())
    }

    fn run_as<T: Float + Operand<Output = T>>(&self, stream: &Stream, kind: Kind) -> Result<()> {
        let (dnn, mut cudnn) = (Dnn::new(stream)?, Cudnn::new(stream)?);
        let policy = dnn.policy().user_records(false).installed_records(self.deepbench.is_none());
        let untuned = dnn.with_policy(self.selection.narrowed(policy));
        let mut workloads = Workload::list(self.deepbench.as_deref())?;
        workloads.retain(|workload| self.selection.includes(&workload.set, &workload.name()));
        for &pass in &self.direction {
            let list = if self.deepbench.is_some() { "DeepBench " } else { "" };
            let tensors = ["f16 NHWC", "f32 NCHW"][kind as usize];
            let title = format!(
                "{list}Convolution {} {tensors}{}",
                ["forward", "data", "weights"][pass as usize],
                self.selection.suffix()
            );
            self.run_list::<T>(
                &untuned,
                &mut cudnn,
                &workloads,
                Direction::ALL[pass as usize],
                &title,
            )?;
        }
        Ok(())
    }

    fn run_list<T: Float + Operand<Output = T>>(
        &self,
        dnn: &Dnn,
        cudnn: &mut Cudnn,
        workloads: &[Workload],
        direction: Direction,
        title: &str,
    ) -> Result<()> {
        let stream = dnn.stream();
        let mut evicting = stream.zeros(stream.device().properties().l2_cache * 3 / 2)?;
        let (mut table, mut close, mut failures) = (Table::new(title), 0, 0);
        for batch in workloads.chunks(BATCH) {
            let prepare = |workload| Contest::<T>::new(dnn, workload, direction, self.brief);
            let contests: Vec<_> = batch.par_iter().with_max_len(1).map(prepare).collect();
            for (workload, contest) in batch.iter().zip(contests) {
                let name = workload.name();
                let mut contest = contest.context(name.clone())?;
                let rankings = contest.search(cudnn, &mut evicting).context(name.clone())?;
                if rankings.theirs.is_empty() {
                    println!("{name}: cuDNN has no engine of this accuracy");
                    continue;
                }
                let describe = |&(candidate, time): &(usize, f64)| {
                    let solution = contest.solution(candidate);
                    (Side::solver(&solution.solver, solution.time), time)
                };
                let shown = rankings.ours.iter().filter(|_| self.selection.every_solver);
                let (shown, chosen): (Vec<_>, _) =
                    (shown.map(describe).collect(), contest.chosen());
                let finish = if self.brief { Contest::check } else { Contest::race };
                let mut times = match finish(contest, cudnn, &rankings) {
                    Ok(times) => times,
                    Err(error) => {
                        eprintln!("{name}: {error:#}");
                        failures += 1;
                        continue;
                    }
                };
                if let [.., (Side::Installed, plain), (Side::Tuned, best)] = times[..] {
                    close += usize::from(plain <= CLOSE_TO_BEST * best);
                }
                times.extend(shown);
                table.add(&workload.set, &name, workload.count, chosen.as_deref(), &times)?;
            }
        }
        table.summarise();
        println!("  within 10% of our best solver: {close} of {}", workloads.len());
        ensure!(failures == 0, "{failures} problems have a wrong result");
        Ok(())
    }
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

/// One 3 × 3 layer, with an empty cache.
fn new_sizes<T: Float + Operand<Output = T>>(stream: &Stream) -> Result<()> {
    const SIZES: usize = 200;
    let (cache, convolution) = (Cache::builder().build(), Convolution::new().padding([1, 1]));
    let dnn = Dnn::with_options(stream, Options::new().cache(cache.clone()))?;
    let layout = workload::layout::<T>;
    let image = |size: usize| layout([1, 128, 16 + size, 24 + size * 7 % SIZES]);
    let largest = (0..SIZES).map(|size| image(size).len()).max().unwrap_or(0);
    let (x, mut y) = (stream.zeros::<T>(largest)?, stream.zeros::<T>(largest)?);
    let filter = layout([128, 128, 3, 3]);
    let w = stream.zeros::<T>(filter.len())?;
    let mut times = [Vec::new(), Vec::new()];
    for image in (0..SIZES).map(image) {
        for times in &mut times {
            let start = Instant::now();
            dnn.forward(&convolution, x.view(image)?, w.view(filter)?, y.view_mut(image)?)?;
            times.push(micros(start.elapsed()));
            stream.synchronize()?;
        }
    }
    let ([first, repeated], compiled) = (times.map(median), cache.stats().compiled);
    println!(
        "{SIZES} image sizes in {}: {compiled} compiles; a median first call of {first:.1} µs, of which {:.1} select",
        T::TYPE,
        first - repeated
    );
    Ok(())
}
