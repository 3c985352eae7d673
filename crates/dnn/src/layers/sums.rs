//! Sums that lie side by side on the CPU, one for each element of a run.

use wavelane_hal::LongSum;
use wavelane_primitives::{Elementary, Staging};

/// The terms that are added in plain arithmetic.
const SHORT_SUM: usize = 64;

pub(super) struct Sums<S> {
    recent: Staging<S>,
    earlier: Vec<LongSum<S>>,
    len: usize,
    terms: usize,
}

impl<S: Elementary> Sums<S> {
    pub fn new() -> Self {
        Self { recent: Staging::default(), earlier: Vec::new(), len: 0, terms: 0 }
    }

    #[inline(always)]
    pub fn restart(&mut self, len: usize) {
        self.recent.0[..len].fill(S::ZERO);
        self.earlier.clear();
        (self.len, self.terms) = (len, 0);
    }

    /// The sums, for this many more terms to be added to each.
    #[inline(always)]
    pub fn for_terms(&mut self, terms: usize) -> &mut [S] {
        if self.terms + terms > SHORT_SUM {
            self.carry();
        }
        self.terms += terms;
        &mut self.recent.0[..self.len]
    }

    #[inline(always)]
    pub fn totals(&mut self) -> &mut [S] {
        if !self.earlier.is_empty() {
            self.carry();
            self.recent.0.iter_mut().zip(&self.earlier).for_each(|(total, sum)| *total = sum.value);
        }
        &mut self.recent.0[..self.len]
    }

    #[cold]
    fn carry(&mut self) {
        self.earlier.resize_with(self.len, LongSum::default);
        for (sum, recent) in self.earlier.iter_mut().zip(&mut self.recent.0) {
            *sum += std::mem::replace(recent, S::ZERO);
        }
        self.terms = 0;
    }
}
