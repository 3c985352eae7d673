//! Leaving out the terms that lie over the padding.

use std::ops::Range;

use wavelane_kcache::select::Declined;
use wavelane_primitives::host::side::Mark;
use wavelane_primitives::plan::Outcome;

use crate::form::Form;
use crate::tensor::SPATIAL;

/// Which of `count` places, `step` apart from `first` on, lie over an axis of so many pixels.
pub(super) fn within(pixels: usize, first: isize, step: usize, count: usize) -> Range<usize> {
    let before = |pixel: isize| ((pixel - first).max(0) as usize).div_ceil(step).min(count);
    before(0)..before(pixels as isize)
}

/// Along each axis, a tap that some window has over the padding gets a bit, and so do those windows.
pub(super) struct Marks {
    pub windows: [Vec<(usize, Mark)>; 6],
    pub taps: [Vec<(usize, Mark)>; 6],
    /// The share of the terms that lie over the image.
    pub density: f64,
}

impl Marks {
    pub const NONE: Self =
        Self { windows: [const { Vec::new() }; 6], taps: [const { Vec::new() }; 6], density: 1.0 };

    /// The form is no data gradient.
    pub fn of(form: &Form) -> Outcome<Self> {
        let (mut marks, mut first_bit) = (Self::NONE, 0);
        for (axis, slide) in SPATIAL.into_iter().zip(form.slides) {
            let (windows, taps) = (form.y.shape[axis], form.w.shape[axis]);
            let inside = |tap| within(form.x.shape[axis], slide.pixel(0, tap), slide.step, windows);
            if [0, taps - 1].map(inside) == [0..windows, 0..windows] {
                continue;
            }
            Declined::unless(first_bit + taps <= Mark::BITS as usize, "has too many taps to mark")?;
            let spans = Vec::from_iter((0..taps).map(|tap| (inside(tap), 1 << (first_bit + tap))));
            let mut ends = Vec::from_iter(spans.iter().flat_map(|(it, _)| [it.start, it.end]));
            ends.push(windows);
            ends.sort_unstable();
            ends.dedup();
            let outside = |window| spans.iter().filter(move |(span, _)| !span.contains(&window));
            let marked =
                |end: usize| Some((end, outside(end.checked_sub(1)?).map(|it| it.1).sum()));
            marks.windows[axis] = ends.into_iter().filter_map(marked).collect();
            marks.taps[axis] = (1..).zip(spans.iter().map(|&(_, bit)| bit)).collect();
            let terms: usize = spans.iter().map(|(span, _)| span.len()).sum();
            marks.density *= terms as f64 / (windows * taps) as f64;
            first_bit += taps;
        }
        Ok(marks)
    }
}
