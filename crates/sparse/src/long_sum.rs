//! Sums whose error does not grow with their length. values.h has the same for a GPU.
//!
//! One accumulator loses like-signed terms once it has grown. So terms are added plainly only in
//! short runs, and the runs by Kahan's method.

use std::ops::Range;

use wavelane_hal::{Field, LongSum};

/// So many terms keep the documented tolerance, however their roundings fall.
pub(crate) const LONGEST_RUN: usize = 64;

fn runs(terms: Range<usize>, length: usize) -> impl Iterator<Item = Range<usize>> {
    terms.clone().step_by(length).map(move |first| first..terms.end.min(first + length))
}

/// The total of what `sum_of` gives for each run of the terms.
#[inline(always)]
pub(crate) fn sum_in_runs<T: Field>(terms: Range<usize>, sum_of: impl Fn(Range<usize>) -> T) -> T {
    if terms.len() <= LONGEST_RUN {
        return sum_of(terms);
    }
    runs(terms, LONGEST_RUN).map(sum_of).sum::<LongSum<T>>().value
}

/// For up to `N` sums at once, which must start as zeros. `add` adds a run of terms to each.
#[inline(always)]
pub(crate) fn add_in_runs<T: Field, const N: usize>(
    terms: Range<usize>,
    run_length: usize,
    sums: &mut [T],
    add: impl Fn(Range<usize>, &mut [T]),
) {
    if terms.len() <= run_length {
        return add(terms, sums);
    }
    let mut totals = [LongSum::new(T::ZERO); N];
    for run in runs(terms, run_length) {
        sums.fill(T::ZERO);
        add(run, sums);
        totals.iter_mut().zip(&*sums).for_each(|(total, &sum)| *total += sum);
    }
    sums.iter_mut().zip(&totals).for_each(|(sum, total)| *sum = total.value);
}
