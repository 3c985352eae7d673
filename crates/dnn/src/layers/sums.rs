//! Sums that lie side by side on the CPU, one for each element of a run.

use wavelane_hal::LongSum;
use wavelane_primitives::{Elementary, RUN};

/// The terms that are added in plain arithmetic.
const SHORT_SUM: usize = 64;

pub(super) struct Sums<S> {
    /// With one spare, for terms that belong to none.
    recent: [S; RUN + 1],
    earlier: Vec<LongSum<S>>,
    len: usize,
    terms: usize,
}

impl<S: Elementary> Sums<S> {
    pub fn new() -> Self {
        Self { recent: [S::ZERO; RUN + 1], earlier: Vec::new(), len: 0, terms: 0 }
    }

    #[inline(always)]
    pub fn restart(&mut self, len: usize) {
        self.recent[..=len].fill(S::ZERO);
        self.earlier.clear();
        (self.len, self.terms) = (len, 0);
    }

    /// The sums and the spare, for this many more terms to be added to each.
    #[inline(always)]
    pub fn for_terms(&mut self, terms: usize) -> &mut [S] {
        if self.terms + terms > SHORT_SUM {
            self.carry();
        }
        self.terms += terms;
        &mut self.recent[..=self.len]
    }

    #[inline(always)]
    pub fn totals(&mut self) -> &mut [S] {
        if !self.earlier.is_empty() {
            self.carry();
            self.recent.iter_mut().zip(&self.earlier).for_each(|(total, sum)| *total = sum.value);
        }
        &mut self.recent[..self.len]
    }

    #[cold]
    fn carry(&mut self) {
        self.earlier.resize_with(self.len, LongSum::default);
        for (sum, recent) in self.earlier.iter_mut().zip(&mut self.recent) {
            *sum += std::mem::replace(recent, S::ZERO);
        }
        self.terms = 0;
    }
}
