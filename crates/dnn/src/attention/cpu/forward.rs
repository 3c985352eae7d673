//! The forward pass, for rows enough to fill much of a panel.

use std::ops::Range;

use wavelane_hal::{ElementType, threads};
use wavelane_primitives::{Elementary, vectorised};

use super::{STEP, Sequence, add_weighed, few_rows, finite_base, in_steps};
use crate::attention::problem::Forward;
use crate::simd::{Line, Product, WIDTH};

/// Fewer rows are better taken one at a time.
const LEAST_ROWS: usize = 9;

/// # Safety
/// The call's operands are on the host and have this type, and it has rows.
pub unsafe fn forward(element: ElementType, call: &Forward) {
    let (p, tiles) = (&call.problem, call.problem.rows().div_ceil(WIDTH));
    if p.rows() < LEAST_ROWS {
        // SAFETY: the caller's promise.
        return unsafe { few_rows::forward(element, call) };
    }
    threads::for_each(p.sequences() * tiles, &|task| {
        // The last rows see the most keys, and so start first.
        let top = (tiles - 1 - task / p.sequences()) * WIDTH;
        // SAFETY: the caller's promise, and each row is in one task.
        let sequence = unsafe { Sequence::new(element, p, task % p.sequences()) };
        attend(&sequence, call, top..p.rows().min(top + WIDTH));
    });
}

fn attend(sequence: &Sequence<'_>, call: &Forward, rows: Range<usize>) {
    let (p, [head_size, value_size], columns) = (sequence.p, sequence.sizes(), rows.len());
    let queries = sequence.panel(&p.q, &rows, head_size, p.scale);
    let (mut sums, mut scores, mut heads) =
        (vec![Line::ZERO; value_size], vec![Line::ZERO; STEP], Vec::new());
    let (mut largest, mut total) = (Line([f32::NEG_INFINITY; WIDTH]), Line::ZERO);
    for keys in in_steps(sequence.keys_of_any(&rows), STEP) {
        let (scores, is_edge) = (&mut scores[..keys.len()], sequence.is_edge(&rows, &keys));
        scores.fill(Line::ZERO);
        sequence.read_keys(&p.k, &keys, head_size, &mut heads);
        Product { sums: scores, a: &heads, strides: [head_size, 1], panel: &queries, columns }
            .add();
        if is_edge {
            sequence.mask(scores, &rows, &keys);
        }
        vectorised(
            #[inline(always)]
            || soften(scores, &mut largest, &mut total, &mut sums),
        );
        sequence.read_keys(&p.v, &keys, value_size, &mut heads);
        let product = Product {
            sums: &mut sums,
            a: &heads,
            strides: [1, value_size],
            panel: scores,
            columns,
        };
        add_weighed(product, is_edge, &heads);
    }
    for (row, (total, largest)) in rows.zip(total.0.into_iter().zip(largest.0)) {
        sequence.write_lane(&call.o, row, &sums, if total == 0.0 { 0.0 } else { 1.0 / total });
        if call.log_sums.exists() {
            // SAFETY: each row has one.
            unsafe { sequence.log_sum(&call.log_sums, row).write(&[largest + total.ln()]) };
        }
    }
}

/// Turns scores into weights about each row's largest so far, and brings the rest to that too.
#[inline(always)]
fn soften(scores: &mut [Line], largest: &mut Line, total: &mut Line, sums: &mut [Line]) {
    let (mut top, mut kept, mut added) = (largest.0, [0.0; WIDTH], [0.0; WIDTH]);
    for line in &*scores {
        top.iter_mut().zip(&line.0).for_each(|(top, &score)| *top = top.at_least(score));
    }
    let mut base = top;
    for lane in 0..WIDTH {
        base[lane] = finite_base(top[lane]);
        kept[lane] = (largest.0[lane] - base[lane]).decay();
    }
    for line in scores {
        for lane in 0..WIDTH {
            line.0[lane] = (line.0[lane] - base[lane]).decay();
            added[lane] += line.0[lane];
        }
    }
    for line in sums.iter_mut().chain([&mut *total]) {
        line.0.iter_mut().zip(&kept).for_each(|(sum, kept)| *sum *= kept);
    }
    total.0.iter_mut().zip(&added).for_each(|(total, added)| *total += added);
    largest.0 = top;
}
