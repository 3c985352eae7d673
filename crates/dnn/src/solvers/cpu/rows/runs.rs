//! Which terms each pixel of a result has, going forward and for the data gradient alike.

use std::ops::Range;

use crate::Direction;
use crate::form::{Form, Slide};
use crate::solvers::cpu::padding::within;
use crate::tensor::{CHANNEL, GROUP, OUTER, Tensor, X, Y, Z};

/// The filter has the output's channels for its outer axis.
#[derive(Clone, Copy)]
pub(super) struct Sums {
    pub input: Tensor,
    pub filter: Tensor,
    pub output: Tensor,
    slides: [Slide; 3],
    is_gradient: bool,
}

/// Where a term's factors lie.
#[derive(Clone, Copy)]
pub(super) struct Term {
    pub input: isize,
    pub filter: isize,
}

/// Evenly spaced pixels of a row that meet the same taps.
pub(super) struct Run {
    /// From the start of the span that was cut.
    pub first: usize,
    pub pixels: usize,
    /// Those of the first pixel, in one row of the input.
    pub terms: Vec<Term>,
}

impl Sums {
    pub fn of(form: &Form) -> Self {
        let ([input, w], is_gradient) = (form.inputs(), form.direction == Direction::BackwardData);
        let filter = if is_gradient { w.swapped(OUTER, CHANNEL) } else { w };
        Self { input, filter, output: form.result(), slides: form.slides, is_gradient }
    }

    #[inline]
    pub fn is_depthwise(&self) -> bool {
        self.filter.shape[GROUP] > 1 && self.filter.shape[OUTER] * self.filter.shape[CHANNEL] == 1
    }

    /// The output's axis that fills the vectors, and the other one of its channels.
    pub fn axes(&self) -> [usize; 2] {
        if self.is_depthwise() { [GROUP, CHANNEL] } else { [CHANNEL, GROUP] }
    }

    /// How far a run's pixels are apart in the input, and in the output.
    #[inline]
    pub fn steps(&self, axis: usize) -> [usize; 2] {
        let step = self.slides[axis - Z].step;
        if self.is_gradient { [1, step] } else { [step, 1] }
    }

    /// The taps that an output meets along an axis, roughly.
    pub fn mean_taps(&self, axis: usize) -> f64 {
        let taps = self.filter.shape[axis] as f64 / self.steps(axis)[1] as f64;
        taps.min(self.input.shape[axis] as f64)
    }

    /// The taps that an output has along an axis, and the input's pixels for them, padding and all.
    fn taps(&self, axis: usize, output: usize) -> impl Iterator<Item = (usize, isize)> + Clone {
        let (slide, is_gradient) = (self.slides[axis - Z], self.is_gradient);
        (0..self.filter.shape[axis]).filter_map(move |tap| match is_gradient {
            true => Some((tap, slide.window_over(output, tap)?)),
            false => Some((tap, slide.pixel(output, tap))),
        })
    }

    fn term(&self, axis: usize, (tap, pixel): (usize, isize)) -> Term {
        let (input, filter) = (self.input.strides[axis], self.filter.strides[axis]);
        Term { input: pixel * input, filter: tap as isize * filter }
    }

    /// Lists the input's rows that one of the output's meets.
    pub fn list_rows(&self, rows: &mut Vec<Term>, [z, y]: [usize; 2]) {
        let inside = |axis: usize, output: usize| {
            let pixels = 0..self.input.shape[axis] as isize;
            let taps = self.taps(axis, output).filter(move |(_, pixel)| pixels.contains(pixel));
            taps.map(move |tap| self.term(axis, tap))
        };
        rows.clear();
        for plane in inside(Z, z) {
            rows.extend(inside(Y, y).map(|row| plane + row));
        }
    }

    /// Cuts some pixels of a row into runs.
    pub fn runs(&self, span: Range<usize>) -> Vec<Run> {
        let ([step, spread], mut runs) = (self.steps(X), Vec::new());
        for phase in 0..spread.min(span.len()) {
            let (count, taps) =
                ((span.len() - phase).div_ceil(spread), self.taps(X, span.start + phase));
            let spans = taps.clone().map(|it| within(self.input.shape[X], it.1, step, count));
            let mut ends =
                Vec::from_iter(spans.flat_map(|it| [it.start, it.end]).chain([0, count]));
            ends.sort_unstable();
            ends.dedup();
            for (&start, &end) in ends.iter().zip(&ends[1..]) {
                let moved = taps.clone().map(|(tap, pixel)| (tap, pixel + (start * step) as isize));
                let kept = moved.filter(|it| (0..self.input.shape[X] as isize).contains(&it.1));
                let terms = kept.flat_map(|tap| {
                    let channels = 0..self.input.shape[CHANNEL];
                    channels
                        .map(move |it| self.term(X, tap) + self.term(CHANNEL, (it, it as isize)))
                });
                let (first, pixels) = (phase + start * spread, end - start);
                runs.push(Run { first, pixels, terms: terms.collect() });
            }
        }
        runs
    }
}

impl std::ops::Add for Term {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { input: self.input + other.input, filter: self.filter + other.filter }
    }
}
