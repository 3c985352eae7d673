//! Rows and strips on the CPU. Only a call that has been vouched for makes them, so their methods
//! are safe.

use std::array::from_fn;
use std::ops::Range;

use pulp::{Arch, Simd, WithSimd};
use wavelane_hal::{DevicePtr, threads};

use super::{Lookup, Room, Scalar, Walk};
use crate::engine::space::Offsets;
use crate::engine::worker::{Stretch, runs};
use crate::engine::{Run, fold, vectorised};
use crate::{Elementary, Total};

/// The elements that are worth a task of their own.
pub(super) const GRAIN: usize = 1 << 15;

/// # Safety
/// As for [`Context::each_row`](crate::Context::each_row).
pub(super) unsafe fn run<const N: usize>(walk: &Walk<N>, function: &(dyn Fn(&Row<'_, N>) + Sync)) {
    let (rows, length) = (walk.across.count(), walk.along.count());
    let (count, share_length) = (rows * walk.shares, length.div_ceil(walk.shares));
    let per_task = GRAIN.div_ceil(share_length.max(1));
    threads::for_each(count.div_ceil(per_task), &|task| {
        for index in (task * per_task..count).take(per_task) {
            let (share, start) = (index / rows, walk.across.locate(index % rows, Offsets::ZERO));
            let positions = share * share_length..length.min((share + 1) * share_length);
            function(&Row { walk, start, share, positions });
        }
    });
}

/// One share of a row.
pub struct Row<'a, const N: usize> {
    walk: &'a Walk<N>,
    start: Offsets<N>,
    share: usize,
    positions: Range<usize>,
}

impl<const N: usize> Row<'_, N> {
    /// Its strips, which are the same each time.
    #[inline]
    pub fn strips(&self) -> impl Iterator<Item = Strip<'_, N>> {
        let walk = self.walk;
        runs(&walk.along, self.start, self.positions.clone()).map(move |at| Strip { walk, at })
    }

    /// The count of its elements.
    pub fn count(&self) -> usize {
        self.positions.len()
    }

    /// Where an operand starts, as a strip of one. For an operand that is the same all along the
    /// row, that is its element.
    #[inline]
    pub fn first(&self) -> Strip<'_, N> {
        let start = self.start.advanced(self.walk.share_step, self.share);
        Strip { walk: self.walk, at: Stretch { start, strides: Offsets::ZERO, len: 1 } }
    }

    /// The sum of a function of some operands.
    #[inline(always)]
    pub fn sum<S: Scalar + Elementary, const K: usize>(
        &self,
        inputs: [usize; K],
        term: impl Fn([S; K]) -> S + Copy,
    ) -> S {
        let mut total = 0.0;
        for strip in self.strips() {
            let (mut rooms, mut room) = ([const { Room::new() }; K], Room::new());
            let values = strip.read_all(inputs, &mut rooms);
            total += sum(room.map(
                values,
                #[inline(always)]
                move |_, values| term(values),
            ))
            .to_f64();
        }
        S::of(total)
    }

    /// Reduces a function of some operands to its largest value, and the sum of e^(x − largest).
    #[inline(always)]
    pub fn exponentials<S: Scalar + Elementary, const K: usize>(
        &self,
        inputs: [usize; K],
        function: impl Fn([S; K]) -> S + Copy,
    ) -> Total<S> {
        let (mut pivot, mut total) = (-S::INFINITY, 0.0);
        for strip in self.strips() {
            let (mut rooms, mut room, mut terms) =
                ([const { Room::new() }; K], Room::new(), Room::new());
            let values = strip.read_all(inputs, &mut rooms);
            let values = room.map(
                values,
                #[inline(always)]
                move |_, values| function(values),
            );
            let top = pivot.at_least(Arch::new().dispatch(Largest(values)));
            let base = crate::engine::total::finite_base(top);
            let terms = terms.map(
                [values],
                #[inline(always)]
                move |_, [x]| (x - base).decay(),
            );
            total = total * (pivot - base).to_f64().exp() + sum(terms).to_f64();
            pivot = top;
        }
        Total { count: self.positions.len(), pivot, sums: [S::of(total), S::ZERO] }
    }
}

fn sum<S: Elementary>(values: &[S]) -> S {
    struct Sum<'a, S>(&'a [S]);
    impl<S: Elementary> WithSimd for Sum<'_, S> {
        type Output = S;

        #[inline(always)]
        fn with_simd<V: Simd>(self, simd: V) -> S {
            fold::sum(simd, self.0)
        }
    }
    Arch::new().dispatch(Sum(values))
}

struct Largest<'a, S>(&'a [S]);

impl<S: Elementary> WithSimd for Largest<'_, S> {
    type Output = S;

    #[inline(always)]
    fn with_simd<V: Simd>(self, simd: V) -> S {
        fold::largest(simd, self.0)
    }
}

/// Up to [`RUN`](crate::RUN) evenly spaced elements of each operand.
#[derive(Clone, Copy)]
pub struct Strip<'a, const N: usize> {
    walk: &'a Walk<N>,
    at: Stretch<N>,
}

impl<const N: usize> Strip<'_, N> {
    /// The count of its elements.
    #[inline]
    pub fn count(&self) -> usize {
        self.at.len
    }

    /// An element's [number](super::Rows::numbered).
    #[inline(always)]
    pub fn number(&self, index: usize) -> isize {
        self.at.number(index)
    }

    /// Whether an operand has one element all along it.
    #[inline]
    pub fn repeats(&self, operand: usize) -> bool {
        self.at.strides.inputs[operand] == 0
    }

    /// One of its elements, as a strip.
    #[inline]
    pub fn element(mut self, index: usize) -> Self {
        assert!(index < self.at.len);
        self.at =
            Stretch { start: self.at.start.advanced(self.at.strides, index), len: 1, ..self.at };
        self
    }

    /// The same strip, with one operand this many bytes further on.
    #[inline]
    pub fn shifted(mut self, operand: usize, bytes: isize) -> Self {
        self.at.start.inputs[operand] += bytes;
        self
    }

    #[inline]
    fn run(&self, operand: usize) -> Run {
        let element = self.walk.elements[operand];
        let first: DevicePtr = self.walk.starts[operand].byte_offset(self.at.start.inputs[operand]);
        let stride = self.at.strides.inputs[operand] >> element.size().trailing_zeros();
        Run { element, first, stride, len: self.at.len }
    }

    /// An operand's values, which last until it is written.
    #[inline]
    pub fn read<'r, S: Scalar>(&self, operand: usize, room: &'r mut Room<S>) -> &'r [S] {
        // SAFETY: the call has been vouched for.
        unsafe { room.read(self.run(operand)) }
    }

    /// The same for several operands.
    #[inline]
    pub fn read_all<'r, S: Scalar, const K: usize>(
        &self,
        operands: [usize; K],
        rooms: &'r mut [Room<S>; K],
    ) -> [&'r [S]; K] {
        let mut values: [&[S]; K] = from_fn(|_| &[][..]);
        for (i, room) in rooms.iter_mut().enumerate() {
            values[i] = self.read(operands[i], room);
        }
        values
    }

    /// An operand's first value.
    #[inline]
    pub fn get<S: Scalar>(&self, operand: usize) -> S {
        self.element(0).read(operand, &mut Room::new())[0]
    }

    /// An operand's values where the indices of another point. One that is off the axis gives zero.
    pub fn gather<'r, S: Scalar>(
        &self,
        [operand, indices]: [usize; 2],
        lookup: &Lookup,
        room: &'r mut Room<S>,
    ) -> &'r [S] {
        let chosen = |strip: Self| Some(strip.shifted(operand, lookup.shift(strip.get(indices))?));
        if self.repeats(indices)
            && let Some(strip) = chosen(*self)
        {
            return strip.read(operand, room);
        }
        room.fill(self.count(), |i| {
            chosen(self.element(i)).map_or(S::zeroed(), |it| it.get(operand))
        })
    }

    /// Converts one value for each element to the operand's type, and stores it.
    #[inline]
    pub fn write<S: Scalar>(&self, operand: usize, values: &[S]) {
        assert_eq!(values.len(), self.at.len);
        // SAFETY: the call has been vouched for.
        unsafe { S::store(self.run(operand), values) }
    }

    /// Sets an operand from others, and the index in the strip. Mark the function
    /// `#[inline(always)]` and `move`, so that its loop is vectorised.
    #[inline(always)]
    pub fn map<S: Scalar, R: Scalar, const K: usize>(
        &self,
        inputs: [usize; K],
        output: usize,
        function: impl Fn(usize, [S; K]) -> R,
    ) {
        let (mut rooms, mut results) = ([const { Room::new() }; K], Room::new());
        self.write(output, results.map(self.read_all(inputs, &mut rooms), function));
    }
}

impl<R: Scalar> Room<R> {
    /// Holds a function of each index, and of the values there.
    #[inline(always)]
    pub fn map<S: Copy, const K: usize>(
        &mut self,
        inputs: [&[S]; K],
        function: impl Fn(usize, [S; K]) -> R,
    ) -> &[R] {
        let len = inputs.iter().map(|input| input.len()).min().unwrap_or(0);
        vectorised(
            #[inline(always)]
            move || {
                self.fill(
                    len,
                    #[inline(always)]
                    move |i| {
                        // SAFETY: no input is shorter.
                        function(
                            i,
                            from_fn(
                                #[inline(always)]
                                |k| unsafe { *inputs[k].get_unchecked(i) },
                            ),
                        )
                    },
                )
            },
        )
    }
}
