//! Checking contenders, and then timing them in turns.

use anyhow::{Result, ensure};
use wavelane_hal::{Element, Graph, Stream, ViewMut};
use wavelane_kcache::verify::{Expected, Sample};

use crate::rig::Rotating;

const WARM_UP_ROUNDS: usize = 2;
const ROUNDS: usize = 11;
/// A replay has at least this many calls, so that its own cost does not count.
const FEWEST_CALLS: usize = 4;

#[derive(Clone, PartialEq)]
pub enum Side {
    /// One of the peer's algorithms. The fastest counts.
    Peer,
    Installed,
    Tuned,
    Solver(String),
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

    /// `call` gets the number of the set of inputs to use, and the output.
    pub fn enter(
        &mut self,
        side: Side,
        mut call: impl FnMut(usize, ViewMut<'_, T, N>) -> Result<()>,
    ) -> Result<()> {
        self.stream.fill_zero(self.output.first.memory_mut())?;
        call(0, self.output.view_mut(0)?)?;
        let comparison = self.expected.compare(&self.output.first)?;
        if side == Side::Peer && !comparison.passed() {
            // Some of the peers' algorithms trade accuracy away.
            eprintln!("leaving out one of the peer's algorithms: {comparison}");
            return Ok(());
        }
        ensure!(comparison.passed(), "{comparison}");

        let turns = (0..self.calls()).map(|call| call % self.rotations);
        let graph = self.stream.capture(|| {
            turns.into_iter().try_for_each(|turn| call(turn, self.output.view_mut(turn)?))
        })?;
        self.entries.push((side, graph));
        Ok(())
    }

    fn calls(&self) -> usize {
        FEWEST_CALLS.next_multiple_of(self.rotations)
    }

    /// Each contender's median microseconds for one call.
    pub fn run(self) -> Result<Vec<(Side, f64)>> {
        let mut samples = vec![Vec::new(); self.entries.len()];
        for round in 0..WARM_UP_ROUNDS + ROUNDS {
            // The order turns round, because a hot card slows whoever comes later.
            for entry in (0..samples.len()).map(|place| (place + round) % self.entries.len()) {
                let start = self.stream.record()?;
                self.stream.replay(&self.entries[entry].1)?;
                let time = self.stream.record()?.elapsed_since(&start)?;
                samples[entry].extend(
                    (round >= WARM_UP_ROUNDS)
                        .then(|| time.as_secs_f64() * 1e6 / self.calls() as f64),
                );
            }
        }
        Ok(self
            .entries
            .into_iter()
            .zip(samples)
            .map(|((side, _), times)| (side, median(times)))
            .collect())
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
