//! The vectorised loops over some pixels of a row.

use pulp::{Simd, WithSimd};
use wavelane_primitives::host::kernel::Sum;

use super::runs::{Run, Sums, Term};
use crate::simd::prefetch;
use crate::tensor::{CHANNEL, GROUP, X};

/// The pixels whose sums are in registers at once.
pub(super) const PIXELS: usize = 4;
const CACHE_LINE: usize = 64;
/// How far ahead the input's rows are asked for.
const PREFETCHED_BYTES: usize = 2048;

/// Some pixels of a row. Only the solver makes one, and keeps it within the tensors.
pub(super) struct Piece<'a, S> {
    pub sums: &'a Sums,
    pub input: *const S,
    pub filter: *const S,
    /// Its first pixel, and the distance to the next.
    pub output: (*mut S, isize),
    /// The rows that it meets.
    pub above: &'a [Term],
    pub runs: &'a [Run],
}

impl<S: Sum> WithSimd for Piece<'_, S> {
    type Output = ();

    #[inline(always)]
    fn with_simd<V: Simd>(self, simd: V) {
        match self.sums.is_depthwise() {
            true => self.walk::<V, true>(simd),
            false => self.walk::<V, false>(simd),
        }
    }
}

/// Where a block of sums starts in each tensor, and how far its pixels are apart.
#[derive(Clone, Copy)]
struct Block<S> {
    input: (*const S, isize),
    filter: *const S,
    output: (*mut S, isize),
}

impl<S> Block<S> {
    #[inline(always)]
    fn moved(self, [input, filter, output]: [isize; 3]) -> Self {
        Self {
            input: (self.input.0.wrapping_offset(input), self.input.1),
            filter: self.filter.wrapping_offset(filter),
            output: (self.output.0.wrapping_offset(output), self.output.1),
        }
    }
}

impl<S: Sum> Piece<'_, S> {
    #[inline(always)]
    fn walk<V: Simd, const IS_DEPTHWISE: bool>(&self, simd: V) {
        let [step, spread] = self.sums.steps(X).map(|step| step as isize);
        let steps @ [in_input, _, in_output] =
            [step * self.sums.input.strides[X], 0, spread * self.output.1];
        for run in self.runs {
            let first = self.output.0.wrapping_offset(run.first as isize * self.output.1);
            let (input, output) = ((self.input, in_input), (first, in_output));
            let mut block = Block { input, filter: self.filter, output };
            for _ in 0..run.pixels / PIXELS {
                self.prefetch(block, &run.terms);
                self.pixels::<V, IS_DEPTHWISE, PIXELS, 2>(simd, block, &run.terms);
                block = block.moved(steps.map(|step| step * PIXELS as isize));
            }
            for _ in 0..run.pixels % PIXELS {
                self.pixels::<V, IS_DEPTHWISE, 1, 4>(simd, block, &run.terms);
                block = block.moved(steps);
            }
        }
    }

    /// The processor is slow to follow several short rows at once.
    #[inline(always)]
    fn prefetch(&self, block: Block<S>, terms: &[Term]) {
        let bytes = PIXELS * block.input.1.unsigned_abs() * size_of::<S>();
        let Some(term) = terms.first().filter(|_| (CACHE_LINE..PREFETCHED_BYTES).contains(&bytes))
        else {
            return;
        };
        for row in self.above {
            let first = block.input.0.wrapping_offset(row.input + term.input).cast::<u8>();
            for byte in (0..bytes).step_by(CACHE_LINE) {
                prefetch(first.wrapping_add(PREFETCHED_BYTES + byte));
            }
        }
    }

    /// Writes all the channels of some pixels.
    #[inline(always)]
    fn pixels<V: Simd, const IS_DEPTHWISE: bool, const COUNT: usize, const VECTORS: usize>(
        &self,
        simd: V,
        mut block: Block<S>,
        terms: &[Term],
    ) {
        let (Sums { input, filter, output, .. }, lanes) =
            (self.sums, size_of::<S::Vector<V>>() / size_of::<S>());
        let (columns, members) = match IS_DEPTHWISE {
            true => (output.shape[GROUP], 1),
            false => (output.shape[CHANNEL], output.shape[GROUP]),
        };
        for _ in 0..members {
            let mut column = 0;
            while column < columns {
                let (left, at) = (columns - column, column as isize);
                let own = block.moved([if IS_DEPTHWISE { at } else { 0 }, at, at]);
                if left >= VECTORS * lanes {
                    self.sum::<V, IS_DEPTHWISE, COUNT, VECTORS>(simd, own, terms, None);
                    column += VECTORS * lanes;
                } else if left >= lanes {
                    self.sum::<V, IS_DEPTHWISE, COUNT, 1>(simd, own, terms, None);
                    column += lanes;
                } else {
                    self.sum::<V, IS_DEPTHWISE, COUNT, 1>(
                        simd,
                        own,
                        terms,
                        Some(S::mask(simd, left)),
                    );
                    break;
                }
            }
            block = block.moved([input.strides[GROUP], filter.strides[GROUP], columns as isize]);
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
    fn sum<V: Simd, const IS_DEPTHWISE: bool, const COUNT: usize, const VECTORS: usize>(
        &self,
        simd: V,
        Block { input, filter, output }: Block<S>,
        terms: &[Term],
        mask: Option<S::Mask<V>>,
    ) {
        let mut sums = [[S::splat(simd, S::ZERO); VECTORS]; COUNT];
        // SAFETY: the piece is within the tensors, and the mask ends with the channels.
        unsafe {
            for row in self.above {
                for term in terms {
                    let first = input.0.wrapping_offset(row.input + term.input);
                    for j in 0..VECTORS {
                        let weights =
                            S::read(simd, mask, filter.offset(row.filter + term.filter), j);
                        for i in 0..COUNT {
                            let pixel = first.wrapping_offset(i as isize * input.1);
                            let values = match IS_DEPTHWISE {
                                true => S::read(simd, mask, pixel, j),
                                false => S::splat(simd, *pixel),
                            };
                            sums[i][j] = S::mul_add(simd, [values, weights], sums[i][j]);
                        }
                    }
                }
            }
            for i in 0..COUNT {
                for j in 0..VECTORS {
                    let into = output.0.offset(i as isize * output.1).cast::<S::Vector<V>>().add(j);
                    match mask {
                        Some(mask) => S::store(simd, mask, into.cast(), sums[i][j]),
                        None => into.write_unaligned(sums[i][j]),
                    }
                }
            }
        }
    }
}
