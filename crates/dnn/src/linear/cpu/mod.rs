//! On the CPU, a few tokens take dot products with the weights as those are decoded. Many become
//! the lanes of panels, so that the weights are used row by row, as they lie.

mod decode;

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::{Simd, WithSimd};
use wavelane_hal::threads;

pub(super) use decode::Source;
use decode::{Decode, Halves, Plain, with_decoder};

use super::planes::{GROUP, Planes};
use crate::operations::Operand;
use crate::simd::{Floats, HEIGHT, Line, Product, WIDTH, dispatch, prefetch};

/// More tokens are better off in panels.
const MOST_DOTS: usize = 12;
/// The weights that are worth a task of their own.
const GRAIN: usize = 1 << 16;
/// The bytes past the next rows that are fetched early. Short rows hide their order from the processor.
const AHEAD: isize = 1024;
/// The rows, the depth and the panels of one step. One panel's part stays in the first cache.
const ROWS: usize = 8 * HEIGHT;
const DEPTH: usize = 4 * GROUP;
const PANELS: usize = 4;

/// The rows of a matrix of floats.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    first: Floats,
    pitch: isize,
}

impl Rows {
    pub fn of(matrix: &Operand<'_>) -> Self {
        let first = Floats {
            element: matrix.element,
            first: matrix.at.address(),
            stride: matrix.strides[1],
        };
        Self { first, pitch: matrix.strides[0].wrapping_mul(matrix.element.size() as isize) }
    }

    fn at(self, row: usize, column: usize) -> Floats {
        let first = self.first.first.byte_offset(self.pitch.wrapping_mul(row as isize));
        Floats { first, ..self.first }.skip(column)
    }
}

/// # Safety
/// The weights are on the host and have these rows. `y` has as many, and is mutable.
pub(super) unsafe fn expand(weights: &Source, rows: Range<usize>, y: Rows) {
    let per_task = GRAIN.div_ceil(weights.depth().max(1));
    threads::for_each(rows.len().div_ceil(per_task), &|task| {
        let mut values = vec![0.0; weights.depth()];
        for row in (task * per_task..rows.len()).take(per_task) {
            // SAFETY: the caller's promise.
            unsafe {
                weights.read(rows.start + row..rows.start + row + 1, 0..values.len(), &mut values);
                values.iter_mut().for_each(|value| *value *= weights.scale(rows.start + row));
                y.at(row, 0).write(&values);
            }
        }
    });
}

/// # Safety
/// All is on the host, the shapes fit each other, and `y` is mutable.
pub(super) unsafe fn multiply(x: Rows, tokens: usize, weights: &Source, y: Rows) {
    // SAFETY: the caller's promise.
    unsafe {
        if tokens <= MOST_DOTS {
            by_dots(x, tokens, weights, y)
        } else {
            by_panels(x, tokens, weights, y)
        }
    }
}

unsafe fn by_dots(x: Rows, tokens: usize, weights: &Source, y: Rows) {
    let (rows, depth) = (weights.rows(), weights.depth());
    let pitch = depth.max(1).next_multiple_of(WIDTH);
    let mut lines = vec![Line::ZERO; tokens * pitch / WIDTH];
    for (token, values) in cast_slice_mut(&mut lines).chunks_mut(pitch).enumerate() {
        // SAFETY: the caller's promise.
        unsafe { x.at(token, 0).read(&mut values[..depth]) };
    }
    let (x, per_task): (&[f32], _) = (cast_slice(&lines), GRAIN.div_ceil(pitch));
    threads::for_each(rows.div_ceil(per_task), &|task| {
        let rows = task * per_task..rows.min((task + 1) * per_task);
        let (mut sums, mut staged) = (vec![0.0; rows.len()], Vec::new());
        // SAFETY: the caller's promise, and each task has its own outputs.
        unsafe {
            if weights.needs_staging() {
                staged.resize(rows.len() * pitch, 0.0);
                weights.read(rows.clone(), 0..depth, &mut staged);
            }
            for (token, x) in x.chunks(pitch).enumerate() {
                let (x, planes) = (
                    &x[..depth.next_multiple_of(GROUP)],
                    weights.planes.rows_from(rows.start, rows.len()),
                );
                with_decoder!(
                    weights,
                    |decoder| dispatch(Dots { decoder, planes, x, sums: &mut sums }),
                    {
                        let (codes, pitch) = (
                            wavelane_hal::DevicePtr::from_ptr(staged.as_ptr()),
                            (pitch * size_of::<f32>()) as isize,
                        );
                        dispatch(Dots {
                            decoder: Plain,
                            planes: Planes { codes, pitch, ..planes },
                            x,
                            sums: &mut sums,
                        })
                    }
                );
                sums.iter_mut().zip(rows.clone()).for_each(|(sum, row)| *sum *= weights.scale(row));
                y.at(token, rows.start).write(&sums);
            }
        }
    });
}

/// One token's products with some rows. The planes have a row for each sum, as long as `x`.
struct Dots<'a, D> {
    decoder: D,
    planes: Planes,
    x: &'a [f32],
    sums: &'a mut [f32],
}

impl<D: Decode> Dots<'_, D> {
    /// Several rows at once share the loads of `x`, and keep several streams of memory going.
    #[inline(always)]
    fn rows<V: Simd, const N: usize>(&mut self, simd: V, top: usize) {
        let (mut rows, mut sums) = ([self.planes; N], [[simd.splat_f32s(0.0); 2]; N]);
        for (i, row) in rows.iter_mut().enumerate() {
            *row = self.planes.rows_from(top + i, 1);
        }
        let (halves, group_bytes) =
            (Halves::table(), self.planes.pitch / (self.x.len() / GROUP).max(1) as isize);
        let distance = self.planes.pitch.wrapping_mul(N as isize).wrapping_add(AHEAD);
        let mut ahead = rows[0].codes.as_ptr::<u8>().cast_const().wrapping_offset(distance);
        for (group, x) in self.x.as_chunks::<GROUP>().0.iter().enumerate() {
            for i in 0..N {
                prefetch(ahead);
                ahead = ahead.wrapping_offset(group_bytes);
                // SAFETY: the row has this group.
                let weights = unsafe { self.decoder.group::<V>(&rows[i], group, halves) };
                for lane in 0..GROUP / V::F32_LANES {
                    // SAFETY: both have this many vectors.
                    let (a, b) = unsafe {
                        (
                            weights.as_ptr().cast::<V::f32s>().add(lane).read_unaligned(),
                            x.as_ptr().cast::<V::f32s>().add(lane).read_unaligned(),
                        )
                    };
                    sums[i][lane % 2] = simd.mul_add_e_f32s(a, b, sums[i][lane % 2]);
                }
            }
        }
        for (i, [even, odd]) in sums.into_iter().enumerate() {
            self.sums[top + i] = simd.reduce_sum_f32s(simd.add_f32s(even, odd));
        }
    }
}

impl<D: Decode> WithSimd for Dots<'_, D> {
    type Output = ();

    #[inline(always)]
    fn with_simd<V: Simd>(mut self, simd: V) {
        let whole = self.sums.len() / 4 * 4;
        for top in (0..whole).step_by(4) {
            self.rows::<V, 4>(simd, top);
        }
        for top in whole..self.sums.len() {
            self.rows::<V, 1>(simd, top);
        }
    }
}

unsafe fn by_panels(x: Rows, tokens: usize, weights: &Source, y: Rows) {
    let (rows, depth) = (weights.rows(), weights.depth());
    for first in (0..tokens).step_by(PANELS * WIDTH) {
        let lanes = |panel: usize| first + panel * WIDTH..tokens.min(first + (panel + 1) * WIDTH);
        let count = (tokens - first).div_ceil(WIDTH).min(PANELS);
        // SAFETY: the caller's promise.
        let panels = threads::map(count, &|panel| unsafe { pack(x, lanes(panel), depth) });
        threads::for_each(rows.div_ceil(ROWS), &|task| {
            let rows = task * ROWS..rows.min((task + 1) * ROWS);
            let (mut sums, mut decoded) = (
                vec![Line::ZERO; count * rows.len()],
                vec![Line::ZERO; rows.len() * DEPTH / WIDTH],
            );
            for start in (0..depth).step_by(DEPTH) {
                let part = start..depth.min(start + DEPTH);
                // SAFETY: the caller's promise.
                unsafe { weights.read(rows.clone(), part.clone(), cast_slice_mut(&mut decoded)) };
                for (index, sums) in sums.chunks_mut(rows.len()).enumerate() {
                    let (panel, columns) = (&panels[index][part.clone()], lanes(index).len());
                    Product { sums, a: cast_slice(&decoded), strides: [DEPTH, 1], panel, columns }
                        .add();
                }
            }
            let (mut scales, mut outputs) = ([1.0; ROWS], [0.0; ROWS]);
            // SAFETY: the caller's promise, and each task has its own outputs.
            unsafe {
                scales
                    .iter_mut()
                    .zip(rows.clone())
                    .for_each(|(scale, row)| *scale = weights.scale(row));
                for (index, sums) in sums.chunks(rows.len()).enumerate() {
                    for (lane, token) in lanes(index).enumerate() {
                        for ((output, line), scale) in outputs.iter_mut().zip(sums).zip(&scales) {
                            *output = scale * line.0[lane % WIDTH];
                        }
                        y.at(token, rows.start).write(&outputs[..rows.len()]);
                    }
                }
            }
        });
    }
}

/// A panel with a lane for each token.
unsafe fn pack(x: Rows, tokens: Range<usize>, depth: usize) -> Vec<Line> {
    let (mut panel, mut square) = (Vec::with_capacity(depth), [Line::ZERO; WIDTH]);
    for start in (0..depth).step_by(WIDTH) {
        let len = WIDTH.min(depth - start);
        for (token, line) in tokens.clone().zip(&mut square) {
            // SAFETY: the caller's promise.
            unsafe { x.at(token, start).read(&mut line.0[..len]) };
        }
        panel.extend(
            (0..len).map(|column| Line(std::array::from_fn(|lane| square[lane].0[column % WIDTH]))),
        );
    }
    panel
}
