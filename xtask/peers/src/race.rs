//! Checking contenders, and then timing them in turns.

use std::time::Duration;

use anyhow::{Result, ensure};
use wavelane_hal::{Element, Graph, Stream, ViewMut};
use wavelane_kcache::verify::{Expected, Sample};

use crate::rig::Rotating;

/// A replay has at least this many calls, so that its own cost does not count.
const FEWEST_CALLS: usize = 4;
const SHORT_REPLAY: Duration = Duration::from_micros(250);
const LONGEST_REST: Duration = Duration::from_millis(15);
/// Long enough for the other side's threads to stop spinning, and for this side's to spread out.
pub const CPU_WARM_UP: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub struct Rounds {
    warm_up: usize,
    timed: usize,
}

impl Rounds {
    pub const ONE: Self = Self { warm_up: 0, timed: 1 };
    pub const FEW: Self = Self { warm_up: 1, timed: 5 };
    pub const MANY: Self = Self { warm_up: 2, timed: 11 };
}

#[derive(Clone, PartialEq)]
pub enum Side {
    /// One of the peer's algorithms. The fastest counts.
    Peer,
    Installed,
    Tuned,
    Solver(String),
}

impl Side {
    /// Labelled with the solver's estimate.
    pub fn solver(name: &str, estimate: Duration) -> Self {
        Self::Solver(format!("{name} ~{:.2}", estimate.as_secs_f64() * 1e6))
    }
}

pub struct Race<'a, T, const N: usize> {
    stream: &'a Stream,
    rotations: usize,
    output: Rotating<T, N>,
    expected: Sample<N>,
    entries: Vec<(Side, Graph)>,
}

impl<'a, T: Element, const N: usize> Race<'a, T, N> {
    pub fn new(
        stream: &'a Stream,
        rotations: usize,
        output: Rotating<T, N>,
        reference: impl Fn([usize; N]) -> Expected,
    ) -> Self {
        let expected = Sample::new(output.first.layout().shape, reference);
        Self { stream, rotations, output, expected, entries: Vec::new() }
    }

    /// Whether a contender is accurate enough, which ours must be. `call` gets the number of the set
    /// of inputs to use, and the output.
    pub fn admits(
        &mut self,
        side: &Side,
        call: impl FnOnce(usize, ViewMut<'_, T, N>) -> Result<()>,
    ) -> Result<bool> {
        self.stream.fill_zero(self.output.first.memory_mut())?;
        call(0, self.output.view_mut(0)?)?;
        let comparison = self.expected.compare(&self.output.first)?;
        if *side == Side::Peer && !comparison.passed() {
            // Some of the peers' algorithms trade accuracy away.
            eprintln!("leaving out one of the peer's algorithms: {comparison}");
            return Ok(false);
        }
        ensure!(comparison.passed(), "{comparison}");
        Ok(true)
    }

    /// Adds a contender, if the race [admits](Self::admits) it.
    pub fn enter(
        &mut self,
        side: Side,
        mut call: impl FnMut(usize, ViewMut<'_, T, N>) -> Result<()>,
    ) -> Result<()> {
        if !self.admits(&side, &mut call)? {
            return Ok(());
        }
        let turns = (0..calls(self.rotations)).map(|call| call % self.rotations);
        let graph = self.stream.capture(|| {
            turns.into_iter().try_for_each(|turn| call(turn, self.output.view_mut(turn)?))
        })?;
        self.entries.push((side, graph));
        Ok(())
    }

    /// Each contender's median microseconds for one call.
    pub fn run(self) -> Result<Vec<(Side, f64)>> {
        let graphs: Vec<_> = self.entries.iter().map(|(_, graph)| graph).collect();
        let times = take_turns(self.stream, &graphs, calls(self.rotations), Rounds::MANY)?;
        Ok(self.entries.into_iter().map(|(side, _)| side).zip(times).collect())
    }
}

/// The calls in a graph that rotates through this many sets of operands.
pub fn calls(rotations: usize) -> usize {
    FEWEST_CALLS.next_multiple_of(rotations)
}

/// The median microseconds for one of each graph's calls.
pub fn take_turns(
    stream: &Stream,
    graphs: &[&Graph],
    calls: usize,
    rounds: Rounds,
) -> Result<Vec<f64>> {
    let mut samples = vec![Vec::new(); graphs.len()];
    for round in 0..rounds.warm_up + rounds.timed {
        // The order turns round, because a hot card slows whoever comes later.
        for entry in (0..graphs.len()).map(|place| (place + round) % graphs.len()) {
            let start = stream.record()?;
            stream.replay(graphs[entry])?;
            let time = stream.record()?.elapsed_since(&start)?;
            std::thread::sleep(rest_after(time));
            let time = time.as_secs_f64() * 1e6;
            samples[entry].extend((round >= rounds.warm_up).then_some(time / calls as f64));
        }
    }
    Ok(samples.into_iter().map(median).collect())
}

/// Without a rest the card runs into its power limit, and one side's heat slows the other.
fn rest_after(work: Duration) -> Duration {
    if work < SHORT_REPLAY { Duration::ZERO } else { (2 * work).min(LONGEST_REST) }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
