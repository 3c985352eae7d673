//! The sides of a product's matrices, as offsets into its tensors.

use std::ops::Range;

use smallvec::SmallVec;

/// Neighbours move no faster than scattered elements unless there are this many.
const SHORTEST_RUN: usize = 8;

/// Where an index lies in each of three tensors, and its output channel.
pub type Offsets = [isize; 4];
pub(super) const OUTPUT_CHANNEL: usize = 3;

/// The rows, the columns, the depth or the batch of the product: some axes, finest first.
#[derive(Clone, Default)]
pub struct Side(SmallVec<[(usize, Offsets); 4]>);

impl Side {
    /// Joins axes that follow on from each other, so that runs are long.
    pub fn new(axes: impl IntoIterator<Item = (usize, Offsets)>) -> Self {
        let mut side = Self::default();
        for (extent, steps) in axes.into_iter().filter(|&(extent, _)| extent != 1) {
            match side.0.last_mut() {
                Some((finer, own)) if own.map(|step| step * *finer as isize) == steps => {
                    *finer *= extent
                }
                _ => side.0.push((extent, steps)),
            }
        }
        side
    }

    pub(super) fn len(&self) -> usize {
        self.0.iter().map(|axis| axis.0).product()
    }

    pub(super) fn finest(&self) -> (usize, Offsets) {
        self.0.first().copied().unwrap_or((1, [0; 4]))
    }

    pub(super) fn place(&self, mut index: usize) -> Offsets {
        let mut place = [0; 4];
        for &(extent, steps) in &self.0 {
            place = std::array::from_fn(|i| place[i] + (index % extent) as isize * steps[i]);
            index /= extent;
        }
        place
    }

    /// Cuts a range where the finest axis starts again. Each run is relative to the range.
    pub(super) fn runs(
        &self,
        range: Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, Offsets)> {
        let (extent, mut next) = (self.finest().0, range.start);
        std::iter::from_fn(move || {
            let start = next;
            next = (start - start % extent + extent).min(range.end);
            (start < next).then(|| (start - range.start..next - range.start, self.place(start)))
        })
    }

    pub(super) fn fill(&self, offsets: &mut Vec<isize>, range: Range<usize>, tensor: usize) {
        let step = self.finest().1[tensor];
        offsets.clear();
        for (run, place) in self.runs(range) {
            offsets.extend((0..run.len() as isize).map(|i| place[tensor] + i * step));
        }
    }

    /// Whether neighbours along this side are neighbours in a tensor, for long enough to count.
    pub(super) fn is_contiguous_in(&self, tensor: usize) -> bool {
        let (extent, steps) = self.finest();
        steps[tensor] == 1 && extent >= SHORTEST_RUN
    }
}
