//! One direction of one convolution: each side's search for its best, and the race of those.

use anyhow::{Context, Result};
use rayon::prelude::*;
use wavelane_dnn::reference::Sums;
use wavelane_dnn::{
    Buffer, Convolution, Direction, Dnn, Float, Layout, Operand, Problem, Slice, Solution, Stream,
    View, ViewMut,
};

use super::{Workload, micros};
use crate::race::{Race, Side, median};
use crate::rig::{self, Rotating};
use crate::vendor::{Cudnn, CudnnPlan};

/// Our search leaves out solvers estimated at more than this many times the best.
const PROMISING: u32 = 4;
const SEARCH_SAMPLES: usize = 3;
/// One sample is enough if it trails the fastest so far by a fifth, and by this much more.
const HOPELESS_MICROS: f64 = 100.0;
/// A sample of the search lasts about this long, within a range of calls.
const SAMPLE_MICROS: f64 = 200.0;
const SAMPLE_CALLS: [usize; 2] = [2, 16];
/// This many of the peer's fastest plans go into the race.
const FINALISTS: usize = 2;

struct Inputs<T> {
    direction: Direction,
    convolution: Convolution,
    tensors: [Rotating<T, 4>; 2],
}

impl<T: Float + Operand<Output = T>> Inputs<T> {
    fn views(&self, turn: usize) -> Result<[View<'_, T, 4>; 2]> {
        Ok([self.tensors[0].view(turn)?, self.tensors[1].view(turn)?])
    }

    fn race<'a>(
        &self,
        stream: &'a Stream,
        rotations: usize,
        output: Rotating<T, 4>,
    ) -> Result<Race<'a, T, 4>> {
        let Self { direction, convolution, tensors } = self;
        let [a, b] = [tensors[0].first.initial()?, tensors[1].first.initial()?];
        let copies = (*direction == Direction::BackwardWeights && size_of::<T>() == 2)
            .then(|| [a, b].map(planar));
        let sums = match &copies {
            Some([x, dy]) => {
                let (x, dy) = (Slice::from(&x[..]), Slice::from(&dy[..]));
                Sums::new::<f32>(*direction, convolution, x.view(a.shape())?, dy.view(b.shape())?)
            }
            None => Sums::new(*direction, convolution, a, b),
        };
        Ok(Race::new(stream, rotations, output, |index| sums.output(index)))
    }

    fn call(&self, dnn: &Dnn, turn: usize, result: ViewMut<'_, T, 4>) -> Result<()> {
        let ([a, b], convolution) = (self.views(turn)?, &self.convolution);
        Ok(match self.direction {
            Direction::Forward => dnn.forward(convolution, a, b, result),
            Direction::BackwardData => dnn.backward_data(convolution, a, b, result),
            Direction::BackwardWeights => dnn.backward_weights(convolution, a, b, result),
        }?)
    }
}

/// Everything that can be made ready without timing anything.
pub struct Contest<'a, T> {
    /// As installed.
    dnn: Dnn,
    problem: Problem,
    inputs: Inputs<T>,
    rotations: usize,
    /// The first is what a plain call takes.
    ours: Vec<(Solution, Dnn)>,
    theirs: Vec<CudnnPlan>,
    /// Outputs for the search.
    spare: Rotating<T, 4>,
    calls_in_sample: usize,
    race: Race<'a, T, 4>,
}

/// The microseconds of each side's candidates, fastest first.
pub struct Rankings {
    pub ours: Vec<(usize, f64)>,
    pub theirs: Vec<(usize, f64)>,
}

impl<'a, T: Float + Operand<Output = T>> Contest<'a, T> {
    pub fn new(
        dnn: &'a Dnn,
        workload: &Workload,
        direction: Direction,
        is_brief: bool,
    ) -> Result<Self> {
        let (stream, convolution) = (dnn.stream(), workload.convolution());
        let layouts @ [x, w, y] = workload.layouts::<T>()?;
        let problem = Problem::new::<T, 4>(direction, &convolution, x, w, y)?;
        let mut solutions = dnn.solutions(&problem)?;
        let fresh = dnn.with_policy(rig::as_installed(dnn.policy(), &solutions));
        solutions.sort_by_key(|solution| solution.is_tuning_only);
        let expected = solutions[0].time;
        solutions.retain(|solution| solution.time <= PROMISING * expected);
        let compile = |solution: Solution| {
            dnn.compile(&problem, &solution.solver).map(|only| (solution, only))
        };
        let ours = solutions.into_par_iter().map(compile).collect::<Result<_, _>>()?;
        let theirs = Cudnn::plans::<T>(stream, workload, direction, layouts)?;

        let bytes = layouts.iter().map(Layout::len).sum::<usize>() * size_of::<T>();
        let (([a, b], result), rotations) =
            (direction.arrange(layouts), rig::rotations(stream, bytes));
        let rotating = |layout, seed| Rotating::<T, 4>::new(stream, layout, rotations, seed);
        let tensors = [rotating(a, 0)?, rotating(b, 1)?];
        let inputs = Inputs { direction, convolution, tensors };
        let outputs = Rotating::new(stream, result, if is_brief { 1 } else { rotations }, 2)?;
        let race = inputs.race(stream, rotations, outputs)?;

        let fitting = (SAMPLE_MICROS / micros(expected)) as usize;
        let calls_in_sample = fitting.clamp(SAMPLE_CALLS[0], SAMPLE_CALLS[1]);
        let spare = Rotating::new(stream, result, rotations.min(calls_in_sample), 2)?;
        Ok(Self {
            dnn: fresh,
            problem,
            inputs,
            rotations,
            ours,
            theirs,
            spare,
            calls_in_sample,
            race,
        })
    }

    pub fn solution(&self, candidate: usize) -> &Solution {
        &self.ours[candidate].0
    }

    pub fn chosen(&self) -> Option<String> {
        self.dnn.explain(&self.problem).chosen().map(str::to_owned)
    }

    /// Times every candidate briefly. Clearing `evicting` empties the L2 cache before each sample.
    pub fn search(&mut self, cudnn: &mut Cudnn, evicting: &mut Buffer<u8>) -> Result<Rankings> {
        let Self { dnn, inputs, rotations, ours, theirs, spare, calls_in_sample, .. } = self;
        let stream = dnn.stream();
        let mut rank = |count: usize, run: &mut Candidates<'_, T>| {
            let mut fastest = f64::INFINITY;
            let time = |entry| {
                run(entry, 0, spare.view_mut(0)?)?;
                let mut turns = (0..*rotations).cycle().take(*calls_in_sample);
                let graph = stream.capture(|| {
                    turns.try_for_each(|turn| run(entry, turn, spare.view_mut(turn)?))
                })?;
                let mut sample = || {
                    stream.fill_zero(&mut *evicting)?;
                    let start = stream.record()?;
                    stream.replay(&graph)?;
                    anyhow::Ok(micros(stream.record()?.elapsed_since(&start)?))
                };
                let mut samples = vec![sample()?];
                while samples.len() < SEARCH_SAMPLES
                    && samples[0] <= 1.2 * fastest + HOPELESS_MICROS
                {
                    samples.push(sample()?);
                }
                let time = median(samples);
                fastest = time.min(fastest);
                Ok((entry, time / *calls_in_sample as f64))
            };
            let mut times = (0..count).map(time).collect::<Result<Vec<_>>>()?;
            times.sort_by(|a, b| a.1.total_cmp(&b.1));
            anyhow::Ok(times)
        };
        Ok(Rankings {
            theirs: rank(theirs.len(), &mut |plan, turn, result| {
                cudnn.run(&theirs[plan], inputs.views(turn)?, result)
            })?,
            ours: rank(ours.len(), &mut |solver, turn, result| {
                let (solution, only) = &ours[solver];
                inputs.call(only, turn, result).with_context(|| solution.solver.clone())
            })?,
        })
    }

    /// Checks the fastest candidates and our plain call, and keeps the times of their search.
    pub fn check(self, cudnn: &mut Cudnn, rankings: &Rankings) -> Result<Vec<(Side, f64)>> {
        let (Self { inputs, ours, theirs, mut race, .. }, mut times) = (self, Vec::new());
        for &(plan, time) in &rankings.theirs {
            if race.admits(&Side::Peer, |turn, result| {
                cudnn.run(&theirs[plan], inputs.views(turn)?, result)
            })? {
                times.push((Side::Peer, time));
                break;
            }
        }
        let plain = rankings.ours.iter().filter(|(candidate, _)| *candidate == 0);
        for (side, &(candidate, time)) in
            [Side::Installed, Side::Tuned].into_iter().zip(plain.chain(&rankings.ours))
        {
            let (solution, only) = &ours[candidate];
            race.admits(&side, |turn, result| inputs.call(only, turn, result))
                .with_context(|| solution.solver.clone())?;
            times.push((side, time));
        }
        Ok(times)
    }

    /// Checks the same, and then times them in turns. The contest must not be brief.
    pub fn race(self, cudnn: &mut Cudnn, rankings: &Rankings) -> Result<Vec<(Side, f64)>> {
        let Self { dnn, inputs, ours, theirs, mut race, .. } = self;
        for &(plan, _) in rankings.theirs.iter().take(FINALISTS) {
            race.enter(Side::Peer, |turn, result| {
                cudnn.run(&theirs[plan], inputs.views(turn)?, result)
            })?;
        }
        race.enter(Side::Installed, |turn, result| inputs.call(&dnn, turn, result))?;
        let (best, _) = rankings.ours[0];
        if best != 0 {
            let (solution, only) = &ours[best];
            race.enter(Side::Tuned, |turn, result| inputs.call(only, turn, result))
                .with_context(|| solution.solver.clone())?;
        }
        let mut times = race.run()?;
        times.extend(times.last().filter(|_| best == 0).map(|&(_, time)| (Side::Tuned, time)));
        Ok(times)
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
