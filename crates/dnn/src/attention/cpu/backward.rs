//! The gradients. A task takes one key head of one member, so no two add to one number.

use std::ops::Range;

use bytemuck::cast_slice;
use wavelane_hal::{ElementType, threads};
use wavelane_primitives::{Elementary, vectorised};

use super::{STEP, Sequence, add_weighed, in_steps};
use crate::attention::problem::{Backward, Heads, LARGEST_HEAD};
use crate::simd::{Line, Product, WIDTH};

/// Some tokens' heads, as a panel for each 64 of their columns.
struct Slabs {
    size: usize,
    panels: Vec<Vec<Line>>,
}

impl Slabs {
    fn zeros(tokens: usize, size: usize) -> Self {
        Self { size, panels: vec![vec![Line::ZERO; tokens]; size.div_ceil(WIDTH)] }
    }

    /// From a panel that has a lane for each token.
    fn transposed(panel: &[Line], tokens: usize) -> Self {
        let mut slabs = Self::zeros(tokens, panel.len());
        for (column, line) in panel.iter().enumerate() {
            for (head, value) in slabs.panels[column / WIDTH].iter_mut().zip(line.0) {
                head.0[column % WIDTH] = value;
            }
        }
        slabs
    }

    /// Adds to each of some keys the rows' heads, each times its lane of that key's weights.
    fn add(&mut self, keys: &Range<usize>, weights: &[Line], rows: &Self, is_edge: bool) {
        for (slab, (sums, panel)) in self.panels.iter_mut().zip(&rows.panels).enumerate() {
            let (sums, columns) = (&mut sums[keys.clone()], WIDTH.min(self.size - slab * WIDTH));
            add_weighed(
                Product { sums, a: cast_slice(weights), strides: [WIDTH, 1], panel, columns },
                is_edge,
                cast_slice(panel),
            );
        }
    }

    fn write(&self, sequence: &Sequence<'_>, heads: &Heads) {
        let mut head = [0.0; LARGEST_HEAD];
        for key in 0..sequence.p.keys as usize {
            head.chunks_mut(WIDTH)
                .zip(&self.panels)
                .for_each(|(part, panel)| part.copy_from_slice(&panel[key].0));
            // SAFETY: a head has this size.
            unsafe { sequence.key(heads, key).write(&head[..self.size]) };
        }
    }
}

/// # Safety
/// The call's operands are on the host and have this type.
pub unsafe fn backward(element: ElementType, call: &Backward) {
    let p = &call.problem;
    threads::for_each(p.sequences(), &|index| {
        // SAFETY: the caller's promise, and each sequence is one task.
        let sequence = unsafe { Sequence::new(element, p, index) };
        let [mut dk, mut dv] = sequence.sizes().map(|size| Slabs::zeros(p.keys as usize, size));
        for rows in in_steps(0..p.rows(), WIDTH) {
            differentiate(&sequence, call, rows, [&mut dk, &mut dv]);
        }
        dk.write(&sequence, &call.dk);
        dv.write(&sequence, &call.dv);
    });
}

fn differentiate(
    sequence: &Sequence<'_>,
    call: &Backward,
    rows: Range<usize>,
    [dk, dv]: [&mut Slabs; 2],
) {
    let (p, [head_size, value_size], columns) = (sequence.p, sequence.sizes(), rows.len());
    let (q, d_o) = (
        sequence.panel(&p.q, &rows, head_size, p.scale),
        sequence.panel(&call.d_o, &rows, value_size, 1.0),
    );
    let (q_rows, d_o_rows) = (Slabs::transposed(&q, columns), Slabs::transposed(&d_o, columns));
    let (mut log_sums, mut drifts) = (Line::ZERO, Line::ZERO);
    for (o, d_o) in sequence.panel(&call.o, &rows, value_size, 1.0).iter().zip(&d_o) {
        (0..WIDTH).for_each(|lane| drifts.0[lane] += o.0[lane] * d_o.0[lane]);
    }
    for (row, log_sum) in rows.clone().zip(log_sums.0.chunks_mut(1)) {
        // SAFETY: each row has one.
        unsafe { sequence.log_sum(&call.log_sums, row).read(log_sum) };
    }

    let (mut dq, mut k, mut v) = (vec![Line::ZERO; head_size], Vec::new(), Vec::new());
    let mut lines = vec![Line::ZERO; 2 * STEP];
    for keys in in_steps(sequence.keys_of_any(&rows), STEP) {
        lines.fill(Line::ZERO);
        let ((scores, slopes), is_edge) =
            (lines[..2 * keys.len()].split_at_mut(keys.len()), sequence.is_edge(&rows, &keys));
        sequence.read_keys(&p.k, &keys, head_size, &mut k);
        sequence.read_keys(&p.v, &keys, value_size, &mut v);
        Product { sums: scores, a: &k, strides: [head_size, 1], panel: &q, columns }.add();
        Product { sums: slopes, a: &v, strides: [value_size, 1], panel: &d_o, columns }.add();
        if is_edge {
            sequence.mask(scores, &rows, &keys);
        }
        vectorised(
            #[inline(always)]
            || {
                for (scores, slopes) in scores.iter_mut().zip(slopes.iter_mut()) {
                    for lane in 0..WIDTH {
                        let is_hidden = scores.0[lane] == f32::NEG_INFINITY;
                        let weight = (scores.0[lane] - log_sums.0[lane]).at_most(0.0).decay();
                        let slope = weight * (slopes.0[lane] - drifts.0[lane]);
                        (scores.0[lane], slopes.0[lane]) =
                            if is_hidden { (0.0, 0.0) } else { (weight, slope) };
                    }
                }
            },
        );
        add_weighed(
            Product { sums: &mut dq, a: &k, strides: [1, head_size], panel: slopes, columns },
            is_edge,
            &k,
        );
        dk.add(&keys, slopes, &q_rows, is_edge);
        dv.add(&keys, scores, &d_o_rows, is_edge);
    }
    rows.for_each(|row| sequence.write_lane(&call.dq, row, &dq, p.scale));
}
