//! The product of matrices that have strides. What [`real`] does not take goes to the `gemm` crate.

use std::ops::Range;

use gemm::Parallelism;
use wavelane_hal::{DevicePtr, Element, ElementType, Field, c64, threads};

use super::lines::{TERMS_AT_ONCE, blocks, conjugate_if, share};
use super::memory::{Results, Run};
use super::real::{self, Band};
use super::skinny;
use crate::chain::{CHAIN_GRAIN, longest_chain};
use crate::gemm::Problem;
use crate::plan::{OriginParams, Running};
use crate::{Epilogue, Triangle};

/// Operands are converted in square blocks of this side, which bounds the copies.
const CONVERTED_BLOCK: usize = 1024;
/// A triangle is halved down to this side, and then computed as a whole square.
const SMALL_TRIANGLE: usize = 48;
/// A thread's tile needs this many elements, and this depth, to repay packing its own inputs.
const SMALLEST_TILE: usize = 128 * 128;
const SHALLOWEST_TILE: usize = 64;
/// Of a matrix that is multiplied by a few vectors.
const SMALLEST_SKINNY_SIDE: usize = 32;

/// The operands of a call: A, B and C.
struct Operands<'a> {
    problem: &'a Problem,
    origins: [OriginParams; 3],
    epilogue: &'a Epilogue<'a>,
}

/// Multiplies inputs of type `T` with sums of type `S`.
///
/// # Safety
/// The call is on the host, and fits the problem.
pub(crate) unsafe fn multiply<T: Element, S: Field>(problem: &Problem, running: &Running<'_>) {
    let ([a, b], [batch, rows, columns]) = (&problem.inputs, problem.output.shape);
    let origins =
        [a, b, &problem.output].map(|it| running.origin(it.at, it.element.size(), it.strides[0]));
    let product = &Operands { problem, origins, epilogue: running.epilogue(problem.ending) };
    // SAFETY: the caller's promise.
    let [alpha, beta] = product.epilogue.factors.map(|it| unsafe { it.read(T::TYPE.compute()) });
    let depth = if alpha == c64::ZERO { 0 } else { a.shape[2] };
    let solve = |index, parallelism| {
        let member = Member { index, alpha, beta, depth, parallelism };
        // SAFETY: the caller's promise.
        unsafe {
            if member.as_one_product::<T, S>(product) {
                return;
            }
            match problem.part {
                Some(triangle) => member.triangle::<T, S>(product, triangle, 0..rows),
                None => member.rectangle::<T, S>(product, 0..rows, 0..columns),
            }
        }
    };
    if batch > 1 && batch >= 4 * threads::count() {
        share(batch, (batch * rows * columns).saturating_mul(depth), |index| {
            solve(index, Parallelism::None)
        });
    } else {
        (0..batch).for_each(|index| solve(index, Parallelism::Rayon(0)));
    }
}

fn is_skinny([rows, columns, depth]: [usize; 3]) -> bool {
    rows.min(columns) <= skinny::MOST_VECTORS
        && rows.max(columns).min(depth) >= SMALLEST_SKINNY_SIDE
}

/// A matrix on the host.
#[derive(Clone, Copy)]
pub(super) struct Block<T> {
    first: *mut T,
    pub strides: [isize; 2],
    is_conjugated: bool,
}

// SAFETY: a block is only an address, and whoever shares one keeps the threads' writes apart.
unsafe impl<T> Sync for Block<T> {}

impl<T: Copy> Block<T> {
    pub fn at(self, row: usize, column: usize) -> *mut T {
        self.first
            .wrapping_offset(row as isize * self.strides[0] + column as isize * self.strides[1])
    }

    fn row_major(values: &mut [T], columns: usize) -> Self {
        Self { first: values.as_mut_ptr(), strides: [columns as isize, 1], is_conjugated: false }
    }

    fn transposed(self) -> Self {
        Self { strides: [self.strides[1], self.strides[0]], ..self }
    }
}

/// One product of a batch. Its methods need the product's operands to be on the host, with inputs
/// of type `T`, and their ranges to be within them. Sums have type `S`.
#[derive(Clone, Copy)]
struct Member {
    index: usize,
    alpha: c64,
    beta: c64,
    depth: usize,
    parallelism: Parallelism,
}

impl Member {
    /// Of A, B or C, by number.
    unsafe fn block<T: Copy>(
        &self,
        product: &Operands<'_>,
        operand: usize,
        row: usize,
        column: usize,
    ) -> Block<T> {
        let Problem { inputs, are_conjugated, output, .. } = product.problem;
        let [_, strides @ ..] = inputs.get(operand).unwrap_or(output).strides;
        // SAFETY: the caller's promise.
        let first = unsafe { product.origins[operand].member(self.index) };
        let lines =
            Block { first, strides, is_conjugated: are_conjugated.get(operand) == Some(&true) };
        let whole = if operand == 1 { lines.transposed() } else { lines };
        Block { first: whole.at(row, column), ..whole }
    }

    fn real_product<S: Field>(
        shape: [usize; 3],
        [alpha, beta]: [S; 2],
        blocks: [Block<S>; 3],
    ) -> real::Product<S> {
        let [a, b, c] = blocks.map(|Block { first, strides, .. }| real::Block { first, strides });
        real::Product { shape, alpha, beta, a, b, c, band: Band::WHOLE }
    }

    /// Says whether [`real`] takes the product, and if so computes it.
    unsafe fn try_real<S: Field>(&self, product: real::Product<S>) -> bool {
        let is_taken = const { !S::TYPE.is_complex() } && product.is_taken();
        // SAFETY: the caller's promise.
        unsafe {
            match self.parallelism {
                _ if !is_taken => {}
                Parallelism::None => product.run_alone(),
                _ => product.run(),
            }
        }
        is_taken
    }

    /// The same for the whole of a member that needs no conversion, and is not bound by memory.
    unsafe fn as_one_product<T: Element, S: Field>(&self, product: &Operands<'_>) -> bool {
        let (Problem { output, part, .. }, depth) = (product.problem, self.depth);
        let [_, rows, columns] = output.shape;
        if T::TYPE != S::TYPE
            || product.epilogue.is_fused()
            || (part.is_none() && is_skinny([rows, columns, depth]))
        {
            return false;
        }
        let (factors, band) = (
            [self.alpha, self.beta].map(S::from_c64),
            part.map_or(Band::WHOLE, |it| Band::WHOLE.half(it)),
        );
        // SAFETY: the caller's promise, and `S` is the type of all three.
        unsafe {
            let blocks = [0, 1, 2].map(|operand| self.block(product, operand, 0, 0));
            self.try_real(real::Product {
                band,
                ..Self::real_product([rows, columns, depth], factors, blocks)
            })
        }
    }

    unsafe fn triangle<T: Element, S: Field>(
        &self,
        product: &Operands<'_>,
        triangle: Triangle,
        side: Range<usize>,
    ) {
        // SAFETY: the caller's promise, and the parts are disjoint.
        unsafe {
            if side.len() <= SMALL_TRIANGLE {
                return Self { parallelism: Parallelism::None, ..*self }.converted::<T, S>(
                    product,
                    side.clone(),
                    side,
                );
            }
            let middle = side.start + (side.len() / 2).next_multiple_of(16);
            let (top, bottom) = (side.start..middle, middle..side.end);
            let half = |side: &Range<usize>| self.triangle::<T, S>(product, triangle, side.clone());
            threads::join(&mut || half(&top), &mut || half(&bottom));
            let (rows, columns) =
                if triangle == Triangle::Lower { (bottom, top) } else { (top, bottom) };
            self.rectangle::<T, S>(product, rows, columns);
        }
    }

    unsafe fn rectangle<T: Element, S: Field>(
        &self,
        product: &Operands<'_>,
        rows: Range<usize>,
        columns: Range<usize>,
    ) {
        // SAFETY: the caller's promise; the tiles are disjoint; and where the types are all one,
        // `S` names it.
        unsafe {
            if let Some([height, width]) = self.tile(rows.len(), columns.len()) {
                let alone = Self { parallelism: Parallelism::None, ..*self };
                let tiles: Vec<_> = blocks(columns, width)
                    .flat_map(|columns| {
                        blocks(rows.clone(), height).map(move |rows| (rows, columns.clone()))
                    })
                    .collect();
                return threads::for_each(tiles.len(), &|tile| {
                    let (rows, columns) = tiles[tile].clone();
                    alone.rectangle::<T, S>(product, rows, columns)
                });
            }
            if T::TYPE == S::TYPE && !product.epilogue.is_fused() {
                let (a, b) = (
                    self.block(product, 0, rows.start, 0),
                    self.block(product, 1, 0, columns.start),
                );
                let (c, factors) = (
                    self.block(product, 2, rows.start, columns.start),
                    [self.alpha, self.beta].map(S::from_c64),
                );
                return self.plain::<S>(
                    [rows.len(), columns.len(), self.depth],
                    factors,
                    [a, b, c],
                );
            }
            for rows in blocks(rows, CONVERTED_BLOCK) {
                blocks(columns.clone(), CONVERTED_BLOCK)
                    .for_each(|columns| self.converted::<T, S>(product, rows.clone(), columns));
            }
        }
    }

    /// The shape that gives each thread two tiles, if those are large enough. The crate's own
    /// threads meet after every block of the depth, where all wait for the slowest.
    fn tile(&self, rows: usize, columns: usize) -> Option<[usize; 2]> {
        if matches!(self.parallelism, Parallelism::None) || rows * columns < 4 * SMALLEST_TILE {
            return None;
        }
        let threads = threads::count();
        let (tiles, area) = (2 * threads, rows * columns / (2 * threads));
        if threads == 1 || area < SMALLEST_TILE || self.depth < SHALLOWEST_TILE {
            return None;
        }
        let at_most = (rows / area.isqrt()).max(1);
        let down = (1..=at_most.min(tiles)).rev().find(|down| tiles % down == 0)?;
        Some([rows.div_ceil(down).next_multiple_of(16), columns.div_ceil(tiles / down)])
    }

    /// Adds the depth to the output a part at a time, so that no accumulator takes too much of it.
    unsafe fn plain<S: Field>(
        &self,
        [rows, columns, depth]: [usize; 3],
        [alpha, beta]: [S; 2],
        [a, b, c]: [Block<S>; 3],
    ) {
        let is_skinny = is_skinny([rows, columns, depth]) && !(a.is_conjugated || b.is_conjugated);
        let part = longest_chain(depth) * if is_skinny { TERMS_AT_ONCE } else { 1 };
        for start in (0..depth.max(1)).step_by(part) {
            let (depth, beta) = (part.min(depth - start), if start == 0 { beta } else { S::ONE });
            let (a, b) =
                (Block { first: a.at(0, start), ..a }, Block { first: b.at(start, 0), ..b });
            // SAFETY: the caller's promise.
            unsafe {
                if !is_skinny && rows.min(columns) == 1 && start > 0 {
                    // For a vector, the crate would add each term straight to the output.
                    let mut sums = vec![S::ZERO; rows * columns];
                    let apart = Block::row_major(&mut sums, columns);
                    self.packed([rows, columns, depth], [alpha, S::ZERO], [a, b, apart]);
                    for (index, sum) in sums.into_iter().enumerate() {
                        *c.at(index / columns, index % columns) += sum;
                    }
                } else if !is_skinny {
                    self.packed([rows, columns, depth], [alpha, beta], [a, b, c]);
                } else if columns <= rows {
                    skinny::multiply([rows, columns, depth], [alpha, beta], [a, b, c]);
                } else {
                    let blocks = [b, a, c].map(Block::transposed);
                    skinny::multiply([columns, rows, depth], [alpha, beta], blocks);
                }
            }
        }
    }

    unsafe fn packed<S: Field>(
        &self,
        [rows, columns, depth]: [usize; 3],
        [alpha, beta]: [S; 2],
        [a, b, c]: [Block<S>; 3],
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.try_real(Self::real_product([rows, columns, depth], [alpha, beta], [a, b, c])) {
                return;
            }
            let blocks = &[a, b, c];
            let multiply = |parallelism| {
                let [a, b, c] = *blocks;
                gemm::gemm::<S>(
                    rows,
                    columns,
                    depth,
                    c.first,
                    c.strides[1],
                    c.strides[0],
                    beta != S::ZERO,
                    a.first,
                    a.strides[1],
                    a.strides[0],
                    b.first,
                    b.strides[1],
                    b.strides[0],
                    // The crate's names are the other way round: its alpha scales the output.
                    beta,
                    alpha,
                    false,
                    a.is_conjugated,
                    b.is_conjugated,
                    parallelism,
                )
            };
            if !(self.is_shared::<S>([rows, columns, depth])
                && threads::try_in_pool(&mut || multiply(self.parallelism)))
            {
                multiply(Parallelism::None);
            }
        }
    }

    /// Whether the crate would use threads, which it decides for each block of the depth.
    fn is_shared<S: Field>(&self, [rows, columns, depth]: [usize; 3]) -> bool {
        const DEPTH_BLOCK: usize = 512;
        let weight = match S::TYPE {
            ElementType::C32 => 4,
            ElementType::C64 => 16,
            _ => 1,
        };
        let work = (rows * columns).saturating_mul(depth.min(DEPTH_BLOCK) * weight);
        !matches!(self.parallelism, Parallelism::None) && work >= gemm::get_threading_threshold()
    }

    /// Sums a block apart from the output, and then stores each sum on its own.
    unsafe fn converted<T: Element, S: Field>(
        &self,
        product: &Operands<'_>,
        rows: Range<usize>,
        columns: Range<usize>,
    ) {
        let (mut copy_a, mut copy_b) = (Vec::new(), Vec::new());
        let zeros = || vec![S::ZERO; rows.len() * columns.len()];
        // SAFETY: the caller's promise.
        let sums_over = |depths| unsafe {
            let mut sums = zeros();
            for depths in blocks(depths, CONVERTED_BLOCK) {
                let a = convert::<T, S>(
                    self.block(product, 0, rows.start, depths.start),
                    [rows.len(), depths.len()],
                    &mut copy_a,
                );
                let b = convert::<T, S>(
                    self.block(product, 1, depths.start, columns.start),
                    [depths.len(), columns.len()],
                    &mut copy_b,
                );
                let c = Block::row_major(&mut sums, columns.len());
                self.plain([rows.len(), columns.len(), depths.len()], [S::ONE; 2], [a, b, c]);
            }
            sums
        };
        let add = |mut totals: Vec<S>, sums| {
            totals.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
            totals
        };
        let parts = blocks(0..self.depth, CHAIN_GRAIN * longest_chain(self.depth));
        let mut sums = parts.map(sums_over).reduce(add).unwrap_or_else(zeros);
        if const { T::TYPE.is_fp8() } {
            let [of_rows, of_columns] = product.epilogue.scales_params();
            let places = rows.clone().flat_map(|row| columns.clone().map(move |it| (row, it)));
            for (sum, (row, column)) in sums.iter_mut().zip(places) {
                // SAFETY: the caller's promise.
                let scale = unsafe { of_rows.of(row) * of_columns.of(column) };
                *sum = S::from_c64(sum.to_c64().scale(scale));
            }
        }
        let Problem { output, part, bias_strides: [bias_step, bias_strides @ ..], .. } =
            *product.problem;
        let bytes = product.origins[2].scaled(output.element.size());
        // SAFETY: the caller's promise.
        let results = unsafe {
            let first = DevicePtr::from_ptr(bytes.member::<u8>(self.index));
            Results::at(first, output.element, product.epilogue)
        };
        for (row, sums) in rows.zip(sums.chunks(columns.len())) {
            let within = |column: usize| column.clamp(columns.start, columns.end);
            let kept = match part {
                None => columns.clone(),
                Some(Triangle::Lower) => columns.start..within(row + 1),
                Some(Triangle::Upper) => within(row)..columns.end,
            };
            let place =
                |[down, across]: [isize; 2]| row as isize * down + kept.start as isize * across;
            let [_, strides @ ..] = output.strides;
            let run = Run {
                offset: place(strides),
                stride: strides[1],
                channel: self.index as isize * bias_step + place(bias_strides),
                channel_step: bias_strides[1],
            };
            // SAFETY: the caller's promise.
            unsafe { results.write(run, &sums[kept.start - columns.start..][..kept.len()]) };
        }
    }
}

/// The block as type `S`: itself if it has that type, else a copy in the order that it lies in.
///
/// # Safety
/// The block has this shape.
unsafe fn convert<T: Element, S: Field>(
    block: Block<T>,
    [rows, columns]: [usize; 2],
    copy: &mut Vec<S>,
) -> Block<S> {
    let Block { first, strides, is_conjugated } = block;
    if T::TYPE == S::TYPE {
        return Block { first: first.cast(), strides, is_conjugated };
    } else if strides[1].unsigned_abs() > strides[0].unsigned_abs() {
        // SAFETY: the caller's promise.
        return unsafe { convert(block.transposed(), [columns, rows], copy) }.transposed();
    }
    // SAFETY: the caller's promise.
    let stored = |row, column| unsafe { block.at(row, column).read() };
    let read = |row, column| {
        conjugate_if(is_conjugated, S::from_c64(stored(row, column).widen().to_c64()))
    };
    copy.clear();
    (0..rows).for_each(|row| copy.extend((0..columns).map(|column| read(row, column))));
    Block::row_major(copy, columns)
}
