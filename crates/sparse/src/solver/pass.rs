//! A step's pass over the vectors, on the CPU.

use std::array::from_fn;
use std::ops::{Index, IndexMut};

use wavelane_hal::{Field, c64};

use super::program::{MethodSettings, Vector};
use super::state::State;
use crate::parallel::{self, GRAIN, Shared};

/// What only some steps are given.
#[derive(Clone, Copy)]
pub(super) struct Extras<V> {
    pub diagonal: Option<V>,
    pub b: Option<V>,
    pub x: Option<V>,
    pub factors: [f64; 2],
}

impl<V> Default for Extras<V> {
    fn default() -> Self {
        Self { diagonal: None, b: None, x: None, factors: [1.0; 2] }
    }
}

pub(super) struct Pass<'a, T> {
    pub settings: &'a MethodSettings,
    pub state: &'a State,
    pub table: &'a [c64],
    pub sums: &'a mut [c64],
    pub vectors: &'a mut [T],
    pub stride: usize,
    pub extras: Extras<&'a [T]>,
}

impl<T: Field> Pass<'_, T> {
    /// Gives `body` each index with that element of these vectors, and sums what it returns.
    #[inline]
    pub fn sum<const K: usize, const N: usize>(
        self,
        vectors: [Vector; K],
        body: impl Fn(usize, [&mut T; K]) -> [c64; N] + Sync,
    ) {
        assert!((1..K).all(|k| !vectors[..k].contains(&vectors[k])), "the vectors are distinct");
        let (memory, stride) = (Shared::new(self.vectors), self.stride);
        let totals = parallel::sum(0..self.settings.length, GRAIN, &|range| {
            let own = |vector| vector * stride + range.start..vector * stride + range.end;
            // SAFETY: the vectors are distinct, and each task has a range of its own.
            let parts = vectors.map(|vector| unsafe { memory.part(own(vector)) }.as_mut_ptr());
            let mut sums = [c64::ZERO; N];
            for offset in 0..range.len() {
                // SAFETY: each part is as long as the range.
                let terms =
                    body(range.start + offset, from_fn(|k| unsafe { &mut *parts[k].add(offset) }));
                (0..N).for_each(|n| sums[n] += terms[n]);
            }
            sums
        });
        self.sums[..N].copy_from_slice(&totals);
    }

    #[inline]
    pub fn each<const K: usize>(
        self,
        vectors: [Vector; K],
        body: impl Fn(usize, [&mut T; K]) + Sync,
    ) {
        self.sum(vectors, |i, elements| {
            body(i, elements);
            []
        });
    }

    /// For a step whose vectors depend on its depth. `body` adds to the sums.
    #[inline]
    pub fn across<const N: usize>(self, body: impl Fn(Elements<'_, T>, &mut [c64; N]) + Sync) {
        let (memory, stride) = (&Shared::new(self.vectors), self.stride);
        let totals = parallel::sum(0..self.settings.length, GRAIN, &|range| {
            let mut sums = [c64::ZERO; N];
            range.for_each(|index| body(Elements { memory, stride, index }, &mut sums));
            sums
        });
        self.sums.iter_mut().zip(totals).for_each(|(sum, total)| *sum = total);
    }
}

/// One element of every vector.
pub(super) struct Elements<'a, T> {
    memory: &'a Shared<'a, T>,
    stride: usize,
    index: usize,
}

impl<T> Elements<'_, T> {
    pub fn position(&self) -> usize {
        self.index
    }

    #[inline]
    fn place(&self, vector: Vector) -> *mut T {
        let at = vector * self.stride + self.index;
        // SAFETY: no other task has this index.
        unsafe { self.memory.part(at..at + 1) }.as_mut_ptr()
    }
}

impl<T> Index<Vector> for Elements<'_, T> {
    type Output = T;

    #[inline]
    fn index(&self, vector: Vector) -> &T {
        // SAFETY: the element is reached only through `self`.
        unsafe { &*self.place(vector) }
    }
}

impl<T> IndexMut<Vector> for Elements<'_, T> {
    #[inline]
    fn index_mut(&mut self, vector: Vector) -> &mut T {
        // SAFETY: as for `index`.
        unsafe { &mut *self.place(vector) }
    }
}
