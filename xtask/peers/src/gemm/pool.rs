//! Random operands for a whole list of products, made once.

use anyhow::Result;
use rayon::prelude::*;
use wavelane_blas::reference;
use wavelane_hal::{Buffer, Element, Layout, Slice, Stream, Vector, View, ViewMut};
use wavelane_kcache::verify::{Comparison, Coverage, Expected};

use super::Workload;
use crate::rig;

/// Operands start as if each had been allocated by itself.
const ALIGNMENT: usize = 256;
const STREAMED_BYTES: usize = 900 << 20;
const MOST_STREAMED_SETS: usize = 16;
/// An output is checked in runs of neighbours, from its first element to its last.
const CHECKED_RUNS: usize = 16;
const LONGEST_RUN: usize = 16;
/// Bounds the reference's work on one run.
const TERMS_IN_RUN: usize = 1 << 18;

/// Where one product's sets of operands lie in the pool.
#[derive(Clone, Copy)]
pub struct Places {
    layouts: [Layout<3>; 3],
    pub rotations: usize,
}

impl Places {
    pub fn of<T>(stream: &Stream, workload: &Workload) -> Self {
        let layouts = workload.layouts();
        let bytes = layouts.iter().map(Layout::len).sum::<usize>() * size_of::<T>();
        // A kernel that streams a large matrix past the cache would find part of it still there.
        let against_streaming = STREAMED_BYTES.div_ceil(bytes).min(MOST_STREAMED_SETS);
        Self { layouts, rotations: rig::rotations(stream, bytes).max(against_streaming) }
    }

    /// Of A and B among the inputs, and of C among the outputs.
    fn starts(&self, turn: usize) -> [usize; 3] {
        let [a, b, c] = self.layouts.map(|layout| layout.len().next_multiple_of(ALIGNMENT));
        [turn * (a + b), turn * (a + b) + a, turn * c]
    }

    pub fn checked_runs(&self) -> impl Iterator<Item = std::ops::Range<usize>> + use<> {
        let outputs = self.layouts[2].len();
        let length = (TERMS_IN_RUN / self.layouts[0].shape[2]).clamp(1, LONGEST_RUN.min(outputs));
        let starts =
            (0..CHECKED_RUNS).map(move |run| (outputs - length) * run / (CHECKED_RUNS - 1));
        starts.map(move |start| start..start + length)
    }
}

pub struct Pool<T> {
    stream: Stream,
    host: Vec<T>,
    inputs: Buffer<T>,
    outputs: Buffer<T>,
}

pub type Operands<'a, T> = (View<'a, T, 3>, View<'a, T, 3>, ViewMut<'a, T, 3>);

impl<T: Element> Pool<T> {
    pub fn new(stream: &Stream, workloads: &[Workload]) -> Result<Self> {
        let places = workloads.iter().map(|workload| Places::of::<T>(stream, workload));
        let ends = places.map(|places| places.starts(places.rotations));
        let [inputs, outputs] = [0, 2].map(|i| ends.clone().map(|end| end[i]).max().unwrap_or(0));
        let mut host = vec![T::zeroed(); inputs];
        rig::randomise(&mut host, 0);
        let (inputs, outputs) = (stream.upload(&host)?, stream.zeros(outputs)?);
        Ok(Self { stream: stream.clone(), host, inputs, outputs })
    }

    pub fn operands(&mut self, places: &Places, turn: usize) -> Result<Operands<'_, T>> {
        let ([a, b, c], [of_a, of_b, of_c]) = (places.starts(turn), places.layouts);
        Ok((
            self.inputs.slice(a..a + of_a.len())?.view(of_a)?,
            self.inputs.slice(b..b + of_b.len())?.view(of_b)?,
            self.outputs.slice_mut(c..c + of_c.len())?.view(of_c)?,
        ))
    }

    /// What [`check`](Self::check) compares with.
    pub fn expected(&self, places: &Places) -> Result<Vec<Expected>> {
        let input = |i: usize| {
            let (start, layout) = (places.starts(0)[i], places.layouts[i]);
            Slice::from(&self.host[start..start + layout.len()]).view(layout)
        };
        let (a, b, [_, m, n]) = (input(0)?, input(1)?, places.layouts[2].shape);
        let positions: Vec<_> = places.checked_runs().flatten().collect();
        let one = |at: usize| reference::gemm(a, b, [at / (m * n), at % m, at / m % n]);
        Ok(positions.into_par_iter().map(one).collect())
    }

    /// Clears the first output, and has `call` fill it.
    pub fn check(
        &mut self,
        places: &Places,
        expected: &[Expected],
        call: impl FnOnce(Operands<'_, T>) -> Result<()>,
    ) -> Result<Comparison> {
        self.stream.fill_zero(self.outputs.slice_mut(..places.layouts[2].len())?)?;
        call(self.operands(places, 0)?)?;
        let mut found = Vec::new();
        for run in places.checked_runs() {
            found.extend(self.stream.download(self.outputs.slice(run)?)?);
        }
        Ok(Comparison::of(Vector::from(&found[..]), Coverage::Full, |[at]| expected[at]))
    }
}
