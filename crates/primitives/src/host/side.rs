//! The sides of a product's matrices, as offsets into its tensors.

use std::ops::Range;

use smallvec::SmallVec;

/// Neighbours move no faster than scattered elements unless there are this many.
const SHORTEST_RUN: usize = 8;

/// Where an index lies in each of three tensors, and its output channel.
pub type Offsets = [isize; 4];
pub(super) const OUTPUT_CHANNEL: usize = 3;

/// Bits that rows and depths carry. A term is left out if its row and its depth share one, as a
/// window and a tap that meet over the padding do.
pub type Mark = u64;

/// One axis of a side.
#[derive(Clone)]
pub struct Axis {
    /// Its indices.
    pub extent: usize,
    /// How far each moves.
    pub steps: Offsets,
    /// The mark of each range of indices, by the range's end. Later indices have none.
    pub marks: Vec<(usize, Mark)>,
}

impl From<(usize, Offsets)> for Axis {
    fn from((extent, steps): (usize, Offsets)) -> Self {
        Self { extent, steps, marks: Vec::new() }
    }
}

impl Axis {
    /// The end of the indices that are marked as this one is, and their mark.
    #[inline]
    fn marked(&self, index: usize) -> (usize, Mark) {
        let range = self.marks.partition_point(|&(end, _)| end <= index);
        self.marks.get(range).copied().unwrap_or((self.extent, 0))
    }
}

/// Evenly spaced indices with one mark.
pub(super) struct Stretch {
    /// From the start of the range that was cut.
    pub indices: Range<usize>,
    pub place: Offsets,
    pub mark: Mark,
}

#[inline(always)]
pub(super) fn moved(place: Offsets, steps: Offsets, count: usize) -> Offsets {
    std::array::from_fn(|i| place[i] + count as isize * steps[i])
}

/// The rows, the columns, the depth or the batch of the product: some axes, finest first.
#[derive(Clone)]
pub struct Side(SmallVec<[Axis; 4]>);

impl Side {
    /// Joins axes that follow on from each other, so that runs are long.
    pub fn new(axes: impl IntoIterator<Item = impl Into<Axis>>) -> Self {
        let (mut long, mut lone_mark) = (SmallVec::<[Axis; 4]>::new(), 0);
        for axis in axes.into_iter().map(Into::into) {
            match long.last_mut() {
                _ if axis.extent == 1 => lone_mark |= axis.marked(0).1,
                Some(finer)
                    if moved([0; 4], finer.steps, finer.extent) == axis.steps
                        && finer.marks.is_empty()
                        && axis.marks.is_empty() =>
                {
                    finer.extent *= axis.extent
                }
                _ => long.push(axis),
            }
        }
        if long.is_empty() || lone_mark != 0 {
            long.push(Axis { extent: 1, steps: [0; 4], marks: vec![(1, lone_mark)] });
        }
        Self(long)
    }

    pub(super) fn len(&self) -> usize {
        self.0.iter().map(|axis| axis.extent).product()
    }

    pub(super) fn finest(&self) -> &Axis {
        &self.0[0]
    }

    /// How many different marks its indices have, at most.
    pub(super) fn classes(&self) -> usize {
        self.0.iter().map(|axis| axis.marks.len().max(1)).product()
    }

    /// How many [stretches](Self::stretches) it has.
    pub(super) fn stretch_count(&self) -> usize {
        self.len() / self.finest().extent * self.finest().marks.len().max(1)
    }

    pub(super) fn place(&self, mut index: usize) -> Offsets {
        let mut place = [0; 4];
        for axis in &self.0 {
            (place, index) = (moved(place, axis.steps, index % axis.extent), index / axis.extent);
        }
        place
    }

    /// Cuts a range where the finest axis starts again, or changes its mark.
    #[inline]
    pub(super) fn stretches(&self, range: Range<usize>) -> impl Iterator<Item = Stretch> {
        let (finest, outer) = (self.finest(), &self.0[1..]);
        let (mut column, mut rest) = (range.start % finest.extent, range.start / finest.extent);
        let mut digits = SmallVec::<[usize; 4]>::with_capacity(outer.len());
        for axis in outer {
            digits.push(rest % axis.extent);
            rest /= axis.extent;
        }
        let line_at = |digits: &[usize]| {
            outer.iter().zip(digits).fold(([0; 4], 0), |(place, mark), (axis, &digit)| {
                (moved(place, axis.steps, digit), mark | axis.marked(digit).1)
            })
        };
        let (mut line, mut done) = (line_at(&digits), 0);
        std::iter::from_fn(move || {
            if column == finest.extent {
                for (digit, axis) in digits.iter_mut().zip(outer) {
                    *digit = if *digit + 1 == axis.extent { 0 } else { *digit + 1 };
                    if *digit != 0 {
                        break;
                    }
                }
                (line, column) = (line_at(&digits), 0);
            }
            let (end, mark) = finest.marked(column);
            let (indices, place) =
                (done..range.len().min(done + end - column), moved(line.0, finest.steps, column));
            (done, column) = (indices.end, end);
            (!indices.is_empty()).then_some(Stretch { indices, place, mark: line.1 | mark })
        })
    }

    pub(super) fn fill(&self, offsets: &mut Vec<isize>, range: Range<usize>, tensor: usize) {
        let step = self.finest().steps[tensor];
        offsets.clear();
        for Stretch { indices, place, .. } in self.stretches(range) {
            offsets.extend((0..indices.len() as isize).map(|i| place[tensor] + i * step));
        }
    }

    /// How many of its first indices are neighbours in a tensor.
    pub(super) fn neighbours_in(&self, tensor: usize) -> usize {
        let mut count = 1;
        for axis in &self.0 {
            if axis.steps[tensor] != count as isize {
                break;
            }
            count *= axis.extent;
        }
        count
    }

    /// Whether neighbours along this side are neighbours in a tensor, for long enough to count.
    pub(super) fn is_contiguous_in(&self, tensor: usize) -> bool {
        self.neighbours_in(tensor) >= SHORTEST_RUN
    }
}
