//! Building candidates' plans, and checking and timing them.

use std::time::Duration;

use wavelane_hal::{Element, Stream, ViewMut};

use super::Problem;
use super::ranking::{Candidate, Terms};
use crate::verify::{Expected, Sample, Specimen};
use crate::{Loader, Result, median_time, parallel};

const SAMPLES: usize = 7;

type Built<P> = (Terms, Result<Box<<P as Problem>::Plan>>);

/// Builds the first candidate, and the others in order while there is time. Gives back the rest.
pub(super) fn build_in_parallel<P: Problem>(
    candidates: Vec<Candidate<P>>,
    loader: Loader<'_>,
    has_time: impl Fn() -> bool + Sync,
) -> (Vec<Built<P>>, Vec<Candidate<P>>) {
    let (mut built, mut unbuilt) = (Vec::new(), Vec::new());
    let attempts = parallel::map(candidates.into_iter().enumerate(), |(place, candidate)| {
        if place > 0 && !has_time() {
            return Err(Box::new(candidate));
        }
        Ok((candidate.terms, (candidate.build)(loader)))
    });
    for attempt in attempts {
        match attempt {
            Ok(plan) => built.push(plan),
            Err(candidate) => unbuilt.push(*candidate),
        }
    }
    (built, unbuilt)
}

/// A scratch output, and what some of it should hold after a call.
pub(super) struct Trial<'a, T, const N: usize> {
    stream: &'a Stream,
    output: Specimen<T, N>,
    sample: Sample<N>,
}

impl<'a, T: Element, const N: usize> Trial<'a, T, N> {
    pub fn new(
        stream: &'a Stream,
        output: Specimen<T, N>,
        reference: impl FnMut([usize; N]) -> Expected,
    ) -> Self {
        Self { stream, sample: Sample::brief(output.layout().shape, reference), output }
    }

    /// The time of one call, or else what is wrong with its output.
    pub fn time(
        &mut self,
        error_bound: Option<f64>,
        mut run: impl FnMut(ViewMut<'_, T, N>) -> Result<()>,
    ) -> Result<Result<Duration, String>> {
        self.output.restore()?;
        run(self.output.view_mut()?)?;
        let comparison = self.sample.compare(&self.output)?;
        let is_in_bound = error_bound.is_some_and(|bound| comparison.relative_error() <= bound);
        if !comparison.passed() && !is_in_bound {
            return Ok(Err(comparison.to_string()));
        }
        median_time(self.stream, SAMPLES, || run(self.output.view_mut()?)).map(Ok)
    }
}
