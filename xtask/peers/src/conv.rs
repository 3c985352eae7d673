//! Convolutions beside cuDNN.

use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rayon::prelude::*;
use serde::Deserialize;
use wavelane_dnn::reference::Sums;
use wavelane_dnn::{
    Convolution, Direction, Dnn, Float, Layout, Operand, Options, Problem, Slice, Stream, View,
    ViewMut, f16,
};
use wavelane_kcache::{Cache, median_time};

use crate::race::{Race, Side, median};
use crate::rig::{self, Rotating, Selection};
use crate::table::Table;
use crate::vendor::Cudnn;

/// Our search leaves out solvers estimated at more than this many times the best.
const PROMISING: u32 = 4;
const SEARCH_SAMPLES: usize = 3;
/// This many of the peer's fastest plans go into the race.
const FINALISTS: usize = 2;

#[derive(Clone, Copy, clap::ValueEnum)]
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
    /// Times the first call on each of 200 image sizes, and nothing else
    #[arg(long)]
    new_sizes: bool,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Deserialize)]
pub struct Workload {
    set: String,
    n: usize,
    c: usize,
    h: usize,
    w: usize,
    k: usize,
    r: usize,
    s: usize,
    pub stride: usize,
    pub pad: usize,
    pub dilation: usize,
    groups: usize,
    /// How often the layer occurs in its network.
    count: u32,
}

impl Workload {
    fn name(&self) -> String {
        let Self { n, c, h, w, k, r, s, stride, groups, .. } = self;
        format!("{n}x{c}x{h}x{w} k{k} {r}x{s}/{stride} g{groups}")
    }

    fn convolution(&self) -> Convolution {
        let sliding = Convolution::new().stride([self.stride; 2]).padding([self.pad; 2]);
        sliding.dilation([self.dilation; 2]).groups(self.groups)
    }

    /// Those of x, w and y.
    fn layouts<T>(&self) -> Result<[Layout<4>; 3]> {
        let (x, w) =
            ([self.n, self.c, self.h, self.w], [self.k, self.c / self.groups, self.r, self.s]);
        let layout = if size_of::<T>() == 2 { Layout::channels_last } else { Layout::row_major };
        Ok([x, w, self.convolution().output_shape(x, w)?].map(layout))
    }
}

impl Benchmark {
    pub fn run(&self) -> Result<()> {
        let stream = &rig::open()?;
        for kind in &self.kinds {
            match (kind, self.new_sizes) {
                (Kind::F16, true) => new_sizes::<f16>(stream),
                (Kind::F32, true) => new_sizes::<f32>(stream),
                (Kind::F16, false) => self.run_as::<f16>(stream),
                (Kind::F32, false) => self.run_as::<f32>(stream),
            }?;
        }
        Ok(())
    }

    fn run_as<T: Float + Operand<Output = T>>(&self, stream: &Stream) -> Result<()> {
        let (dnn, mut cudnn) = (Dnn::new(stream)?, Cudnn::new(stream)?);
        let untuned = dnn.with_policy(dnn.policy().user_records(false));
        for &pass in &self.direction {
            let direction = Direction::ALL[pass as usize];
            let mut table = Table::new(&format!("{direction:?} in {}", T::TYPE));
            let list = &include_bytes!("../workloads/conv.csv")[..];
            for workload in csv::Reader::from_reader(list).deserialize::<Workload>() {
                let workload = workload?;
                if self.selection.includes(&workload.set, &workload.name()) {
                    self.race::<T>(&untuned, &mut cudnn, &workload, direction, &mut table)?;
                }
            }
            table.summarise();
        }
        Ok(())
    }

    /// Each side's candidates are timed briefly. The fastest are then checked, and race.
    fn race<T: Float + Operand<Output = T>>(
        &self,
        dnn: &Dnn,
        cudnn: &mut Cudnn,
        workload: &Workload,
        direction: Direction,
        table: &mut Table,
    ) -> Result<()> {
        let (stream, convolution) = (dnn.stream(), workload.convolution());
        let layouts @ [x, w, y] = workload.layouts::<T>()?;
        let problem = Problem::new::<T, 4>(direction, &convolution, x, w, y)?;
        let mut solutions = dnn.solutions(&problem)?;
        let cutoff = PROMISING * solutions[0].time;
        solutions.retain(|solution| solution.time <= cutoff);
        let ours = solutions.par_iter().map(|solution| dnn.compile(&problem, &solution.solver));
        let ours = ours.collect::<Result<Vec<_>, _>>()?;
        let plans = cudnn.plans::<T>(workload, direction, layouts)?;

        let bytes = layouts.iter().map(Layout::len).sum::<usize>() * size_of::<T>();
        let (([a, b], result), rotations) =
            (direction.arrange(layouts), rig::rotations(stream, bytes));
        let rotating = |layout, seed| Rotating::<T, 4>::new(stream, layout, rotations, seed);
        let (a, b, mut spare) =
            (rotating(a, 0)?, rotating(b, 1)?, stream.zeros::<T>(result.len())?);
        let on_host = [a.first.initial()?, b.first.initial()?];
        let copies = (direction == Direction::BackwardWeights && size_of::<T>() == 2)
            .then(|| on_host.map(planar));
        let sums = match &copies {
            Some([x, dy]) => {
                let [x, dy] = [(x, a.first.layout()), (dy, b.first.layout())]
                    .map(|(copy, layout)| Slice::from(&copy[..]).view(layout.shape));
                Sums::new::<f32>(direction, &convolution, x?, dy?)
            }
            None => Sums::new(direction, &convolution, on_host[0], on_host[1]),
        };
        let mut race =
            Race::new(stream, rotations, rotating(result, 2)?, |index| sums.output(index));
        let inputs = |turn| -> Result<[View<'_, T, 4>; 2]> { Ok([a.view(turn)?, b.view(turn)?]) };
        let call = |dnn: &Dnn, turn, result: ViewMut<'_, T, 4>| -> Result<()> {
            let [a, b] = inputs(turn)?;
            Ok(match direction {
                Direction::Forward => dnn.forward(&convolution, a, b, result),
                Direction::BackwardData => dnn.backward_data(&convolution, a, b, result),
                Direction::BackwardWeights => dnn.backward_weights(&convolution, a, b, result),
            }?)
        };

        let _turn = take_turn()?;
        let mut rank = |count: usize, run: &mut Candidates<'_, T>| {
            let time = |entry| {
                let mut turns = (0..rotations).cycle();
                let once = || run(entry, turns.next().unwrap_or(0), spare.view_mut(result)?);
                Ok((entry, median_time(stream, SEARCH_SAMPLES, once)?))
            };
            let mut times = (0..count).map(time).collect::<Result<Vec<_>>>()?;
            times.sort_by_key(|&(_, time)| time);
            anyhow::Ok(times)
        };
        let theirs = rank(plans.len(), &mut |plan, turn, result| {
            cudnn.run(&plans[plan], inputs(turn)?, result)
        })?;
        let ranked =
            rank(ours.len(), &mut |solver, turn, result| call(&ours[solver], turn, result))?;
        for &(plan, _) in theirs.iter().take(FINALISTS) {
            race.enter(Side::Peer, |turn, result| cudnn.run(&plans[plan], inputs(turn)?, result))?;
        }
        for (side, dnn) in [(Side::Installed, dnn), (Side::Tuned, &ours[ranked[0].0])] {
            race.enter(side, |turn, result| call(dnn, turn, result)).context(workload.name())?;
        }
        let (mut times, explanation) = (race.run()?, dnn.explain(&problem));
        let shown = self.selection.extra_solvers(&explanation);
        for (solution, time) in ranked.iter().map(|&(solver, time)| (&solutions[solver], time)) {
            let name =
                format!("{} ~{:.0}", solution.solver.replace('/', ":"), micros(solution.time));
            times.extend(
                shown.contains(&solution.solver).then(|| (Side::Solver(name), micros(time))),
            );
        }
        if theirs.is_empty() {
            println!("{}: cuDNN has no engine of this accuracy", workload.name());
            return Ok(());
        }
        table.add(&workload.set, &workload.name(), workload.count, explanation.chosen(), &times)
    }
}

/// Runs one of several candidates on one of several sets of inputs.
type Candidates<'a, T> = dyn FnMut(usize, usize, ViewMut<'_, T, 4>) -> Result<()> + 'a;

/// An image in f32 with its channels first, where a weight's long sum is quick to check.
fn planar<T: Float>(image: View<'_, T, 4>) -> Vec<f32> {
    let [images, channels, height, width] = image.shape();
    let mut copy = vec![0.0; images * channels * height * width];
    copy.par_chunks_mut(width).enumerate().for_each(|(row, values)| {
        let (n, c, y) = (row / height / channels, row / height % channels, row % height);
        for (x, value) in values.iter_mut().enumerate() {
            *value =
                image.get([n, c, y, x]).map_or(f32::NAN, |value| value.widen().to_f64() as f32);
        }
    });
    copy
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

/// Several processes can prepare their problems at once, and take turns to run kernels.
fn take_turn() -> Result<File> {
    let file = File::create(std::env::temp_dir().join("wavelane-peers.lock"))?;
    file.lock()?;
    Ok(file)
}

/// One 3 × 3 layer, with an empty cache.
fn new_sizes<T: Float + Operand<Output = T>>(stream: &Stream) -> Result<()> {
    const SIZES: usize = 200;
    let (cache, convolution) = (Cache::builder().build(), Convolution::new().padding([1, 1]));
    let dnn = Dnn::with_options(stream, Options::new().cache(cache.clone()))?;
    let layout = if size_of::<T>() == 2 { Layout::channels_last } else { Layout::row_major };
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
