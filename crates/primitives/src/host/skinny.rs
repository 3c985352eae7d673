//! A matrix times a few vectors, which is bound by memory: the matrix is read once, and not packed.

use parking_lot::Mutex;
use wavelane_hal::{Field, threads};

use super::dense::Block;
use super::lines::{Line, add_product, blocks, piece};
use crate::gemm::is_along_lines;

pub(super) const MOST_VECTORS: usize = 4;
/// The matrix's elements that repay waking a thread. Tasks do not depend on the count of threads,
/// and so neither do the sums.
const SMALLEST_TASK: usize = 1 << 17;
const MOST_TASKS: usize = 64;
/// The rows and depth of the part of the matrix that stays in the cache for all the vectors.
const PART_ALONG_ROWS: [usize; 2] = [16, 2048];
const PART_ALONG_COLUMNS: [usize; 2] = [2048, 16];

/// `c = alpha · a · b + beta · c`, where `b` and `c` have few columns and nothing is conjugated.
///
/// # Safety
/// The blocks have these shapes, and this thread has `c` to itself.
pub(super) unsafe fn multiply<S: Field>(
    [rows, vectors, depth]: [usize; 3],
    [alpha, beta]: [S; 2],
    [a, b, c]: [Block<S>; 3],
) {
    let is_along_rows = is_along_lines([rows, depth], a.strides);
    let [between, stride] = if is_along_rows { a.strides } else { [a.strides[1], a.strides[0]] };
    let [height, part_depth] = if is_along_rows { PART_ALONG_ROWS } else { PART_ALONG_COLUMNS };
    let tasks = (rows.saturating_mul(depth) / SMALLEST_TASK).clamp(1, MOST_TASKS);
    let bands = rows.div_ceil(height).min(tasks);
    let (band, share) = (rows.div_ceil(bands), depth.div_ceil(tasks / bands).next_multiple_of(4));
    let shares = depth.div_ceil(share);

    // For each band and share of the depth, each vector's sums.
    let mut sums = vec![S::ZERO; bands * shares * vectors * band];
    let task = |task: usize, sums: &mut [S]| {
        let own = piece(task / shares, band, rows);
        for rows in blocks(own.clone(), height) {
            for depths in blocks(piece(task % shares, share, depth), part_depth) {
                let lines = (Line { first: a.at(rows.start, depths.start), stride }, between);
                let shape = [rows.len(), depths.len()];
                for (vector, sums) in sums.chunks_mut(band).enumerate() {
                    let x = Line { first: b.at(depths.start, vector), stride: b.strides[0] };
                    let sums =
                        Line { first: sums[rows.start - own.start..].as_mut_ptr(), stride: 1 };
                    // SAFETY: the part lies within the caller's blocks.
                    unsafe { add_product(lines, is_along_rows, shape, false, x, sums) };
                }
            }
        }
    };
    if tasks > 1 {
        let parts = Vec::from_iter(sums.chunks_mut(vectors * band).map(Mutex::new));
        threads::for_each(parts.len(), &|index| task(index, &mut parts[index].lock()));
    } else {
        task(0, &mut sums);
    }

    for (index, sums) in sums.chunks_mut(shares * vectors * band).enumerate() {
        let (totals, others) = sums.split_at_mut(vectors * band);
        for other in others.chunks(totals.len()) {
            totals.iter_mut().zip(other).for_each(|(total, &sum)| *total += sum);
        }
        for (vector, totals) in totals.chunks(band).enumerate() {
            for (row, &total) in piece(index, band, rows).zip(totals) {
                // SAFETY: the caller's promise.
                let output = unsafe { &mut *c.at(row, vector) };
                *output =
                    if beta == S::ZERO { alpha * total } else { alpha * total + beta * *output };
            }
        }
    }
}
