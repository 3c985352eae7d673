//! Finding rows that dwarf the others, as those of penalty boundary conditions do. They alone would
//! decide ‖b − A·x‖ / ‖b‖, so they get weights that bring them down to the others' size.
//!
//! A row's size is what the operator makes of noise there, so any operator serves, on any number of
//! processes. An ordinary one costs a product and three passes for each solve.

use wavelane_hal::{Buffer, Field, Slice, SliceMut};

use super::pass::Extras;
use super::program::{D, Q, Step};
use super::restart;
use super::stepper::{OnHalt, Stepper, System};
use crate::{Operator, Result, Sparse};

/// Each size is the largest of so many, since noise can cancel.
const PROBES: u32 = 3;
/// Rows are counted below limits that fall by this factor.
const STEP: f64 = 4.0;
/// So many steps without a row are a gap.
const GAP_STEPS: u32 = 4;
/// A gap counts only with this share of the rows below it. A few tiny rows make no others huge.
const LEAST_SHARE: f64 = 1.0 / 32.0;
/// There is no gap worth finding unless that share lies this far below the root mean square.
const LEAST_SPREAD: f64 = 64.0;
/// The squares of smaller sizes underflow.
const LEAST_NORM: f64 = 1e-140;

/// One for ordinary rows, and a smaller power of two for those above each gap.
pub(super) struct Weights<T> {
    pub diagonal: Buffer<T>,
    /// Those of all processes.
    pub huge_rows: f64,
}

/// Also a preconditioner, for a solve that has none.
impl<T: Field> Operator<T> for Weights<T> {
    fn shape(&self) -> [usize; 2] {
        [self.diagonal.len(); 2]
    }

    fn apply(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()> {
        sparse.scale(&self.diagonal, x, y)
    }

    fn as_diagonal(&self) -> Option<Slice<'_, T>> {
        Some(self.diagonal.as_slice())
    }

    fn is_replayable(&self) -> bool {
        true
    }
}

/// The rows that are not zero, and smaller than a limit.
#[derive(Clone, Copy)]
struct Below {
    limit: f64,
    rows: f64,
    /// Of their sizes.
    norm: f64,
}

/// The rows on either side of a gap.
struct Gap {
    below: Below,
    /// The root mean square size of the rows from here to the next gap up.
    size_above: f64,
}

pub(super) struct Survey<'a, T> {
    pub sparse: &'a Sparse,
    pub system: System<'a, T>,
    pub stepper: &'a mut Stepper<T>,
}

impl<T: Field> Survey<'_, T> {
    /// The weights, if any row is huge. They stay in `memory`, where the stepper's graph expects them.
    pub fn weigh(mut self, memory: &mut Option<Weights<T>>) -> Result<Option<&Weights<T>>> {
        let all = self.probe(0)?;
        let limit = all.norm / all.rows.sqrt() / LEAST_SPREAD;
        let is_measurable = (LEAST_NORM..f64::INFINITY).contains(&all.norm);
        if all.rows == 0.0 || (is_measurable && self.below(limit)?.rows < LEAST_SHARE * all.rows) {
            return Ok(None);
        }
        let all = (1..PROBES).try_fold(all, |_, seed| self.probe(seed))?;
        let gaps = self.gaps(all)?;
        let Some(Gap { below: ordinary, .. }) = gaps.last() else { return Ok(None) };

        self.step(restart::Step::Weigh, [0.0, 1.0])?;
        for Gap { below, size_above } in gaps.iter().rev() {
            let weight = (ordinary.norm / ordinary.rows.sqrt() / size_above).log2().round().exp2();
            self.step(restart::Step::Weigh, [below.limit, weight.clamp(T::MIN_NORMAL, 1.0)])?;
        }
        let (stream, found) = (self.sparse.stream(), self.stepper.vector(D)?);
        let kept = memory.take().filter(|kept| kept.diagonal.len() == found.len());
        let diagonal = kept.map_or_else(|| stream.zeros(found.len()), |kept| Ok(kept.diagonal))?;
        let weights = memory.insert(Weights { diagonal, huge_rows: all.rows - ordinary.rows });
        stream.copy(found.as_shared(), &mut weights.diagonal)?;
        Ok(Some(weights))
    }

    /// From the highest down.
    fn gaps(&mut self, all: Below) -> Result<Vec<Gap>> {
        let mut last = self.below((2.0 * all.norm).clamp(LEAST_NORM, f64::MAX))?;
        let (mut gaps, mut group, mut empty_steps) = (Vec::new(), last, 0);
        while last.rows >= LEAST_SHARE * all.rows && last.limit >= f64::MIN_POSITIVE {
            let next = self.below(last.limit / STEP)?;
            if next.rows == last.rows {
                (last, empty_steps) = (next, empty_steps + 1);
                continue;
            }
            // Norms are taken from just above their rows, where no square underflows.
            if last.rows == group.rows {
                group = last;
            } else if empty_steps >= GAP_STEPS {
                let size_above = group.norm / (group.rows - last.rows).sqrt();
                gaps.push(Gap { below: last, size_above });
                group = last;
            }
            (last, empty_steps) = (next, 0);
        }
        Ok(gaps)
    }

    fn probe(&mut self, seed: u32) -> Result<Below> {
        self.step(restart::Step::Probe, [seed.into(), 0.0])?;
        self.stepper.apply(self.sparse, self.system.operator, D, Q)?;
        self.below(f64::INFINITY)
    }

    fn below(&mut self, limit: f64) -> Result<Below> {
        let unit = if limit.is_finite() { limit } else { 1.0 };
        self.step(restart::Step::Census, [limit, unit])?;
        let [rows, squares, _] = self.stepper.sums(self.sparse)?.map(|sum| sum.re);
        Ok(Below { limit, rows, norm: unit * squares.sqrt() })
    }

    fn step(&mut self, step: restart::Step, factors: [f64; 2]) -> Result<()> {
        let extras = Extras { factors, ..Extras::default() };
        self.stepper.step(self.sparse, self.system, Step::Restart(step), OnHalt::Run, extras)
    }
}
