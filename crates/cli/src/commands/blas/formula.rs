//! What each routine should give, in plain loops that share nothing with the library.

use std::cmp::Ordering;
use std::collections::HashMap;

use anyhow::Result;
use rayon::prelude::*;
use wavelane_blas::classic::{Call, Operation, Routine, Shape, Storage, Variant};
use wavelane_blas::{Diagonal, Element, Semiring, Side, Triangle, Vector, c64, reference};
use wavelane_kcache::verify::{Comparison, Expected};

use super::array::{Array, Lookup};
use crate::run::Run;

/// Where packed storage would hold row zero of a column.
fn column_start(call: &Call, side: usize, column: usize) -> usize {
    if call.uplo == Triangle::Upper {
        column * (column + 1) / 2
    } else {
        column * (2 * side - column - 1) / 2
    }
}

/// The row and column of the element that a place in the stored array holds, if any.
pub fn logical_index(call: &Call, shape: &Shape, [row, column]: [usize; 2]) -> Option<[usize; 2]> {
    match shape.storage {
        Storage::Vector | Storage::Full | Storage::Scalars => Some([row, column]),
        Storage::Band { above, .. } => Some([(row + column).checked_sub(above)?, column]),
        Storage::Packed => {
            let side = shape.extents[0];
            let first_of =
                |j| column_start(call, side, j) + if call.uplo == Triangle::Upper { 0 } else { j };
            let (mut low, mut high) = (0, side);
            while high - low > 1 {
                let middle = low.midpoint(high);
                *(if first_of(middle) <= row { &mut low } else { &mut high }) = middle;
            }
            Some([row - column_start(call, side, low), low])
        }
    }
}

fn sum(terms: impl IntoIterator<Item = (c64, c64)>) -> Expected {
    let mut sum = Expected::default();
    terms.into_iter().for_each(|(a, b)| sum.add_product(a, b));
    sum
}

/// A real factor gives a real infinity no imaginary NaN.
fn scaled(factor: c64, value: c64) -> c64 {
    if factor.im == 0.0 { value.scale(factor.re) } else { factor * value }
}

/// A term that BLAS leaves out if its factor is zero.
fn term(factor: c64, value: c64) -> (c64, c64) {
    (factor, if factor == c64::ZERO { factor } else { value })
}

pub struct Formula<'a> {
    call: &'a Call,
    routine: Routine,
    arrays: Vec<(Shape, Lookup<'a>)>,
    /// What a solve gave. Each element is checked given the others, which bounds the residual.
    solution: Option<Lookup<'a>>,
}

impl<'a> Formula<'a> {
    pub fn new(call: &'a Call, arrays: &'a [Array]) -> Result<Self> {
        let routine = call.function.routine();
        let solves = matches!(routine, Routine::Trsv | Routine::Trsm | Routine::Trtri);
        let solution = arrays.last().filter(|_| solves).map(Array::now).transpose()?;
        let arrays =
            arrays.iter().map(|array| Ok((array.shape, array.before()?))).collect::<Result<_>>()?;
        Ok(Self { call, routine, arrays, solution })
    }

    fn is_in_half(&self, i: usize, j: usize) -> bool {
        if self.call.uplo == Triangle::Lower { i >= j } else { i <= j }
    }

    fn mirror(&self, value: c64) -> c64 {
        if self.routine.is_hermitian() { value.conj() } else { value }
    }

    fn stored(&self, array: usize, member: usize, i: usize, j: usize) -> c64 {
        let (shape, memory) = &self.arrays[array];
        match shape.storage {
            Storage::Vector | Storage::Full | Storage::Scalars => memory([member, i, j]),
            Storage::Band { above, .. } => memory([member, above + i - j, j]),
            Storage::Packed => {
                memory([member, column_start(self.call, shape.extents[0], j) + i, 0])
            }
        }
    }

    /// Whether the first operand has a term at this place. An implied zero multiplies nothing.
    fn counts(&self, i: usize, j: usize) -> bool {
        let shape = &self.arrays[0].0;
        let (i, j) = if shape.operation == Operation::Plain { (i, j) } else { (j, i) };
        let is_mirrored = self.routine.reads_half() && !self.routine.is_triangular();
        let (i, j) = if is_mirrored && !self.is_in_half(i, j) { (j, i) } else { (i, j) };
        match shape.storage {
            _ if self.routine.is_triangular() && !self.is_in_half(i, j) => false,
            Storage::Band { below, above } => i <= j + below && j <= i + above,
            _ => true,
        }
    }

    /// An element of an operand as the routine sees it: after its structure and its operation.
    fn at(&self, array: usize, member: usize, i: usize, j: usize) -> c64 {
        let operation = self.arrays[array].0.operation;
        let (i, j) = if operation == Operation::Plain { (i, j) } else { (j, i) };
        let (is_triangular, is_mirrored) =
            (array == 0 && self.routine.is_triangular(), array == 0 && self.routine.reads_half());
        let value = match () {
            () if is_triangular && i == j && self.call.diag == Diagonal::Unit => c64::ONE,
            () if is_mirrored && !self.is_in_half(i, j) => {
                self.mirror(self.stored(array, member, j, i))
            }
            () if is_mirrored && i == j && self.routine.is_hermitian() => {
                self.stored(array, member, i, j).re.into()
            }
            () => self.stored(array, member, i, j),
        };
        if operation == Operation::Adjoint { value.conj() } else { value }
    }

    /// The columns of the first operand, after its operation.
    fn depth(&self) -> usize {
        let Shape { extents, operation, .. } = self.arrays[0].0;
        extents[usize::from(operation == Operation::Plain)]
    }

    /// [`output`](Self::output) for many places, on all threads.
    pub fn outputs(
        &self,
        array: usize,
        mut places: Vec<[usize; 3]>,
    ) -> HashMap<[usize; 3], Expected> {
        /// Places that take a part of the depth together, while it is in the cache.
        const TOGETHER: usize = 64;
        const PART: usize = 256;
        let general = |places: &[[usize; 3]]| {
            let (mut sums, depth) = (vec![Expected::default(); places.len()], self.depth());
            for start in (0..depth).step_by(PART) {
                for (sum, &[member, i, j]) in sums.iter_mut().zip(places) {
                    for l in start..depth.min(start + PART) {
                        sum.add_product(self.at(0, member, i, l), self.at(1, member, l, j));
                    }
                }
            }
            let [alpha, beta] =
                [self.call.alpha, self.call.beta].map(|factor| factor.value().unwrap_or_default());
            Vec::from_iter(
                sums.into_iter()
                    .zip(places)
                    .map(|(sum, &place)| sum.blend(alpha, beta, self.arrays[array].1(place))),
            )
        };
        places.sort_unstable();
        let values: Vec<_> = match self.routine {
            Routine::Gemm => places.par_chunks(TOGETHER).flat_map_iter(general).collect(),
            _ => places.par_iter().map(|&place| self.output(array, place)).collect(),
        };
        places.into_iter().zip(values).collect()
    }

    /// The right value at a place in an array that is written.
    pub fn output(&self, array: usize, place: [usize; 3]) -> Expected {
        let expected = self.given_the_rest(array, place);
        let Some(solved) = self.solution.as_ref().filter(|_| !expected.value().is_finite()) else {
            return expected;
        };
        // A wrong NaN would explain all that follow from it, so the first must stand by itself.
        let axis =
            if self.call.side == Side::Right && self.routine == Routine::Trsm { 2 } else { 1 };
        let rises = self.arrays[0].0.operation == Operation::Plain;
        let rises = (rises == (self.call.uplo == Triangle::Lower)) == (axis == 1);
        let mut line = (0..self.depth()).map(|step| {
            let mut other = place;
            other[axis] = if rises { step } else { self.depth() - 1 - step };
            other
        });
        let first = line.find(|&other| !solved(other).is_finite()).unwrap_or(place);
        let cause = self.given_the_rest(array, first);
        if cause.value().is_finite() { cause } else { expected }
    }

    /// As [`output`](Self::output), if the other elements of a solution are right.
    fn given_the_rest(&self, array: usize, place @ [member, row, column]: [usize; 3]) -> Expected {
        use Routine::*;
        let (call, (shape, memory)) = (self.call, &self.arrays[array]);
        let (old, [i, j]) =
            (memory(place), logical_index(call, shape, [row, column]).unwrap_or_default());
        let [has_alpha, has_beta] = call.function.has_factors();
        let alpha = call.alpha.value().filter(|_| has_alpha).unwrap_or(c64::ONE);
        let beta = call.beta.value().filter(|_| has_beta);
        let is_right =
            call.side == Side::Right && matches!(self.routine, Symm | Hemm | Trmm | Trsm | Dgmm);
        let (first, second) = (|i, j| self.at(0, member, i, j), |i, j| self.at(1, member, i, j));
        let product = |other: &dyn Fn(usize, usize) -> c64, l| match is_right {
            true => self.counts(l, j).then(|| (other(i, l), first(l, j))),
            false => self.counts(i, l).then(|| (first(i, l), other(l, j))),
        };

        match self.routine {
            Scal => sum([(alpha, old)]),
            Axpy => sum([term(alpha, first(i, 0)), (c64::ONE, old)]),
            Axpby => sum([term(alpha, first(i, 0)), term(beta.unwrap_or_default(), old)]),
            MinProduct => {
                let scaled = |factor, value| term(factor, value).1.re * factor.re;
                let pairs = (0..self.depth()).map(|l| [first(i, l), second(l, j)]);
                let pairs = pairs.map(|pair| pair.map(|value| scaled(alpha, value)));
                let old = scaled(beta.unwrap_or_default(), old);
                let terms = match call.semiring {
                    Semiring::PlusMin => Vec::from_iter(pairs.map(|[a, b]| a.min(b)).chain([old])),
                    Semiring::MinPlus => {
                        let wins = |new: f64, best: f64| new < best || best.is_nan();
                        let least = pairs.fold([old, 0.0], |best, new| {
                            if wins(new[0] + new[1], best[0] + best[1]) { new } else { best }
                        });
                        least.into()
                    }
                };
                sum(terms.into_iter().map(|value| (c64::ONE, value.into())))
            }
            Copy | Swap => sum([(c64::ONE, self.at(1 - array, member, i, 0))]),
            Rot | Rotm => {
                let (sine, [_, h11, h21, h12, h22]) =
                    (beta.unwrap_or_default(), call.rotation.map(c64::from));
                let rows = if self.routine == Rot {
                    [[alpha, sine], [-sine.conj(), alpha]]
                } else {
                    [[h11, h12], [h21, h22]]
                };
                sum(rows[array].into_iter().zip([first(i, 0), second(i, 0)]))
            }
            Ger if call.function.variant() == Variant::Conjugated => {
                sum([(first(i, 0), second(j, 0).conj())]).blend(alpha, 1.0, old)
            }
            Ger => sum([(first(i, 0), second(j, 0))]).blend(alpha, 1.0, old),
            Geam => sum([term(alpha, first(i, j)), term(beta.unwrap_or_default(), second(i, j))]),
            Dgmm => sum([(first(i, j), second(if is_right { j } else { i }, 0))]),
            _ if self.routine.writes_half() && !self.is_in_half(i, j) => sum([(c64::ONE, old)]),
            Syr | Her | Syr2 | Her2 | Syrk | Herk | Syr2k | Her2k | Syrkx | Herkx => {
                self.update(alpha, beta.unwrap_or(c64::ONE), old, [member, i, j])
            }
            Trsv | Trsm | Trtri => {
                let solved = |i, j| {
                    self.solution.as_ref().map_or(f64::NAN.into(), |now| now([member, i, j]))
                };
                let own = if is_right { j } else { i };
                let right_side = if self.routine == Trtri { f64::from(i == j).into() } else { old };
                let others = (0..self.depth()).filter(|&l| l != own);
                let others = others.filter_map(|l| product(&solved, l));
                sum(others.map(|(a, b)| (-a, b)).chain([term(alpha, right_side)]))
                    .over(first(own, own))
            }
            _ => sum((0..self.depth()).filter_map(|l| product(&second, l))).blend(
                alpha,
                beta.unwrap_or_default(),
                old,
            ),
        }
    }

    /// A symmetric or Hermitian update.
    fn update(&self, alpha: c64, beta: c64, old: c64, [member, i, j]: [usize; 3]) -> Expected {
        let depth = if alpha == c64::ZERO { 0 } else { self.depth() };
        let is_untouched = depth == 0 && beta == c64::ONE;
        let is_real = i == j && self.routine.is_hermitian() && !is_untouched;
        let old = if is_real { old.re.into() } else { old };
        let is_rank_two = self.routine.is_rank_two();
        let halves = [(alpha, 0, self.arrays.len() - 2), (self.mirror(alpha), 1, 0)];
        let terms = halves.into_iter().take(1 + usize::from(is_rank_two)).flat_map(
            |(factor, left, right)| {
                (0..depth).map(move |l| {
                    (
                        scaled(factor, self.at(left, member, i, l)),
                        self.mirror(self.at(right, member, j, l)),
                    )
                })
            },
        );
        let total = sum(terms.chain([term(beta, old)]));
        // Only here do the terms not make the diagonal real by themselves.
        if is_real && self.routine == Routine::Herkx { total.map(|z| z.re.into()) } else { total }
    }

    /// The size that `iamax` compares, or one that no element has if the index is wrong.
    pub fn size_at(&self, member: usize, index: i64) -> f64 {
        let length = self.arrays[0].0.extents[0];
        match usize::try_from(index).ok().filter(|&index| index < length) {
            Some(index) => self.at(0, member, index, 0).l1_norm(),
            None => -f64::from(length > 0),
        }
    }

    /// Checks a reduction. A search is checked by the sizes that it found, since rounding may
    /// break a tie either way.
    pub fn compare_results<T: Element>(&self, run: &Run, results: &[T]) -> Option<Comparison> {
        Some(Comparison::of(Vector::from(results), run.coverage()?, |[member]| {
            self.reduced(member)
        }))
    }

    fn reduced(&self, member: usize) -> Expected {
        let indices = 0..self.arrays[0].0.extents[0];
        let x = indices.clone().map(|i| self.at(0, member, i, 0));
        let sizes = x.clone().map(|value| value.l1_norm());
        let extreme = |wanted: Ordering| {
            let wins = |size: f64, best| size.is_nan() || size.partial_cmp(&best) == Some(wanted);
            sizes.clone().reduce(|best, size| if wins(size, best) { size } else { best })
        };
        let y = indices.map(|i| self.at(1, member, i, 0));
        match self.routine {
            Routine::Dot if self.call.function.variant() == Variant::Conjugated => {
                sum(x.map(|x| x.conj()).zip(y))
            }
            Routine::Dot => sum(x.zip(y)),
            Routine::Nrm2 => reference::nrm2(Vector::from(&Vec::from_iter(x)[..])),
            Routine::Iamax => sum(extreme(Ordering::Greater).map(|size| (c64::ONE, size.into()))),
            Routine::Iamin => sum(extreme(Ordering::Less).map(|size| (c64::ONE, size.into()))),
            _ => sum(sizes.map(|size| (c64::ONE, size.into()))),
        }
    }
}
