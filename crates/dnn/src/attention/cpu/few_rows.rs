//! The forward pass for a few rows, as in decoding. Vectors run along the heads, and tasks split
//! the keys.

use std::ops::Range;

use pulp::{Arch, Simd, WithSimd};
use wavelane_hal::{ElementType, threads};
use wavelane_primitives::Elementary;

use super::{STEP, Sequence, finite_base, in_steps};
use crate::attention::problem::Forward;

/// The keys of one task. It is fixed, so that results do not depend on the threads.
const SPLIT: usize = 3 * STEP;

/// A row's softmax over some keys.
#[derive(Clone)]
struct Partial {
    largest: f32,
    total: f32,
    sums: Vec<f32>,
}

impl Partial {
    fn new(size: usize) -> Self {
        Self { largest: f32::NEG_INFINITY, total: 0.0, sums: vec![0.0; size] }
    }

    /// Takes in a larger score, and returns what exponents are now taken about.
    #[inline(always)]
    fn raise(&mut self, score: f32) -> f32 {
        let top = self.largest.at_least(score);
        let kept = (self.largest - finite_base(top)).decay();
        self.sums.iter_mut().for_each(|sum| *sum *= kept);
        (self.largest, self.total) = (top, self.total * kept);
        finite_base(top)
    }

    fn merge(&mut self, other: &Self) {
        let weight = (other.largest - self.raise(other.largest)).decay();
        self.total += weight * other.total;
        self.sums.iter_mut().zip(&other.sums).for_each(|(sum, other)| *sum += weight * other);
    }
}

/// # Safety
/// As for [`forward`](super::forward()).
pub unsafe fn forward(element: ElementType, call: &Forward) {
    let (p, rows) = (&call.problem, 0..call.problem.rows());
    // SAFETY: the caller's promise, and only this thread writes.
    let sequences =
        Vec::from_iter((0..p.sequences()).map(|index| unsafe { Sequence::new(element, p, index) }));
    let splits = |sequence: &Sequence<'_>| in_steps(sequence.keys_of_any(&rows), SPLIT);
    let tasks =
        Vec::from_iter(sequences.iter().flat_map(|it| splits(it).map(move |keys| (it, keys))));
    let partials = threads::map(tasks.len(), &|task| {
        Arch::new().dispatch(Split(tasks[task].0, tasks[task].1.clone()))
    });

    let mut partials = partials.iter();
    for sequence in &sequences {
        let mut wholes = vec![Partial::new(sequence.sizes()[1]); rows.len()];
        for split in partials.by_ref().take(splits(sequence).count()) {
            wholes.iter_mut().zip(split).for_each(|(whole, partial)| whole.merge(partial));
        }
        for (row, Partial { largest, total, mut sums }) in wholes.into_iter().enumerate() {
            sums.iter_mut().for_each(|sum| *sum = if total == 0.0 { 0.0 } else { *sum / total });
            // SAFETY: each row has a head of this size, and one log-sum.
            unsafe {
                sequence.row(&call.o, row).write(&sums);
                if call.log_sums.exists() {
                    sequence.log_sum(&call.log_sums, row).write(&[largest + total.ln()]);
                }
            }
        }
    }
}

struct Split<'a>(&'a Sequence<'a>, Range<usize>);

impl WithSimd for Split<'_> {
    type Output = Vec<Partial>;

    #[inline(always)]
    fn with_simd<V: Simd>(self, simd: V) -> Vec<Partial> {
        let (Self(sequence, all), p) = (&self, self.0.p);
        let [head_size, value_size] = sequence.sizes();
        let (mut queries, mut k, mut v) = (vec![0.0; p.rows() * head_size], Vec::new(), Vec::new());
        for (row, query) in queries.chunks_mut(head_size).enumerate() {
            // SAFETY: a head has this size.
            unsafe { sequence.row(&p.q, row).read(query) };
        }
        let mut partials = vec![Partial::new(value_size); p.rows()];
        for keys in in_steps(all.clone(), STEP) {
            sequence.read_keys(&p.k, &keys, head_size, &mut k);
            sequence.read_keys(&p.v, &keys, value_size, &mut v);
            for (row, (partial, query)) in
                partials.iter_mut().zip(queries.chunks(head_size)).enumerate()
            {
                let (biases, mut top) = (sequence.biases(row, &keys), f32::NEG_INFINITY);
                let mut scores = biases;
                for (score, key) in scores.iter_mut().zip(k.chunks(head_size)) {
                    if *score != f32::NEG_INFINITY {
                        *score += p.scale * dot(simd, query, key);
                        top = top.at_least(*score);
                    }
                }
                let base = partial.raise(top);
                for score in &mut scores {
                    *score = (*score - base).decay();
                }
                for ((&weight, bias), value) in scores.iter().zip(biases).zip(v.chunks(value_size))
                {
                    if bias != f32::NEG_INFINITY {
                        partial.total += weight;
                        add_scaled(simd, weight, value, &mut partial.sums);
                    }
                }
            }
        }
        partials
    }
}

#[inline(always)]
fn dot<V: Simd>(simd: V, a: &[f32], b: &[f32]) -> f32 {
    let ((a, odd_a), (b, odd_b), mut sum) =
        (V::as_simd_f32s(a), V::as_simd_f32s(b), simd.splat_f32s(0.0));
    for (&a, &b) in a.iter().zip(b) {
        sum = simd.mul_add_e_f32s(a, b, sum);
    }
    odd_a.iter().zip(odd_b).fold(simd.reduce_sum_f32s(sum), |sum, (a, b)| sum + a * b)
}

#[inline(always)]
fn add_scaled<V: Simd>(simd: V, factor: f32, terms: &[f32], sums: &mut [f32]) {
    let ((terms, odd_terms), (sums, odd_sums)) =
        (V::as_simd_f32s(terms), V::as_mut_simd_f32s(sums));
    for (sum, &term) in sums.iter_mut().zip(terms) {
        *sum = simd.mul_add_e_f32s(simd.splat_f32s(factor), term, *sum);
    }
    odd_sums.iter_mut().zip(odd_terms).for_each(|(sum, term)| *sum += factor * term);
}
