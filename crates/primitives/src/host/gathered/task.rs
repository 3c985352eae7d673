//! What one thread does with one block of rows.

use std::ops::Range;

use super::{Cut, GatheredProduct};
use crate::host::kernel::{Multiply, Reading, Row, Sum, Term, WIDTH, prefetch_far};
use crate::host::memory::{Host, Results, Run};
use crate::host::panel::{Panel, Spread};
use crate::host::side::{Mark, OUTPUT_CHANNEL, Offsets, Stretch, moved};

/// The runs of memory that the processor follows by itself.
const STREAMS: usize = 16;

/// Asks for the same line of the next strip.
#[inline(always)]
fn prefetch_next<S>(line: *mut S) {
    for column in (WIDTH..2 * WIDTH).step_by(64 / size_of::<S>()) {
        prefetch_far(line.wrapping_add(column).cast());
    }
}

/// Its methods need a product whose terms keep within their tensors, room for a panel and for the
/// sums, and a tile that is no other thread's.
pub(super) struct Task<'a, const N: usize> {
    product: &'a GatheredProduct<N>,
    cut: &'a Cut,
    inputs: [Host<N>; 2],
    results: &'a Results<'a>,
    rows: Range<usize>,
    /// The rows by their marks.
    classes: Vec<(Mark, Vec<Row>)>,
    /// Where the rows lie in the result, once that is needed.
    outputs: Vec<isize>,
    step: Step,
}

/// The terms of one panel.
#[derive(Default)]
struct Step {
    depths: Range<usize>,
    /// Where each lies in the gathered tensor.
    lines: Vec<isize>,
    terms: Vec<Term>,
    marks: Vec<(Range<usize>, Mark)>,
    all_marks: Mark,
    /// Those that one class of rows is left.
    kept: Vec<Term>,
}

impl Step {
    fn list<const N: usize>(
        &mut self,
        product: &GatheredProduct<N>,
        cut: &Cut,
        depths: Range<usize>,
    ) {
        if self.depths == depths {
            return;
        }
        let ([source, gathered, _], steps) = (product.roles, product.depth.finest().steps);
        self.lines.clear();
        self.terms.clear();
        self.marks.clear();
        for Stretch { indices, place, mark } in product.depth.stretches(depths.clone()) {
            let offset = |tensor: usize, i: usize| place[tensor] + i as isize * steps[tensor];
            let (count, first) = (indices.len(), indices.start);
            if cut.is_in_place {
                let term = |i| Term { source: offset(source, i), panel: offset(gathered, i) };
                self.terms.extend((0..count).map(term));
            } else {
                let line = |i| ((first + i) * cut.pitch) as isize;
                let term = |i| Term { source: offset(source, i), panel: line(i) };
                self.terms.extend((0..count).map(term));
            }
            self.lines.extend((0..count).map(|i| offset(gathered, i)));
            self.marks.push((indices, mark));
        }
        self.all_marks = self.marks.iter().fold(0, |all, (_, mark)| all | mark);
        self.depths = depths;
    }

    fn terms_for(&mut self, mark: Mark) -> &[Term] {
        if mark & self.all_marks == 0 {
            return &self.terms;
        }
        self.kept.clear();
        for (indices, _) in self.marks.iter().filter(|(_, own)| own & mark == 0) {
            match &self.terms[indices.clone()] {
                [term] => self.kept.push(*term),
                terms => self.kept.extend_from_slice(terms),
            }
        }
        &self.kept
    }
}

impl<'a, const N: usize> Task<'a, N> {
    pub fn new(
        product: &'a GatheredProduct<N>,
        cut: &'a Cut,
        inputs: [Host<N>; 2],
        results: &'a Results<'a>,
        rows: Range<usize>,
    ) -> Self {
        let ([source, _, result], steps) = (product.roles, product.rows.finest().steps);
        let (mut classes, mut latest) = (Vec::<(Mark, Vec<Row>)>::new(), 0);
        for Stretch { indices, place, mark } in product.rows.stretches(rows.clone()) {
            // The marks mostly come round in the same order.
            let mut order = (latest..classes.len()).chain((0..latest).rev());
            latest = order.find(|&class| classes[class].0 == mark).unwrap_or_else(|| {
                classes.push((mark, Vec::new()));
                classes.len() - 1
            });
            classes[latest].1.extend((0..indices.len()).map(|i| Row {
                source: place[source] + i as isize * steps[source],
                sums: (indices.start + i) * cut.pitch,
                output: place[result] + i as isize * steps[result],
            }));
        }
        let (outputs, step) = Default::default();
        Self { product, cut, inputs, results, rows, classes, outputs, step }
    }

    /// The place of a strip's member, and its columns.
    fn locate(&self, strip: usize) -> (Offsets, Range<usize>) {
        let columns = self.product.columns.len();
        let (member, first) =
            (strip / columns.div_ceil(WIDTH), strip % columns.div_ceil(WIDTH) * WIDTH);
        (self.product.batch.place(member), first..columns.min(first + WIDTH))
    }

    /// Sums a strip over the whole depth, and writes it.
    pub unsafe fn solve<S: Sum>(&mut self, strip: usize, panel: *mut S, sums: *mut S) {
        let (product, columns) = (self.product, self.locate(strip).1);
        let neighbours = product.columns.neighbours_in(product.roles[2]);
        let is_one_line = columns.start % neighbours + columns.len() <= neighbours;
        let output = self.results.taking::<S>().filter(|_| is_one_line);
        // SAFETY: the caller's promise.
        unsafe {
            self.accumulate(strip, 0..product.depth.len(), panel, sums, output);
            if output.is_none() {
                self.store(strip, sums);
            }
        }
    }

    /// Leaves the sums over some depths in `sums`, or else in the result that `output` starts.
    pub unsafe fn accumulate<S: Sum>(
        &mut self,
        strip: usize,
        depths: Range<usize>,
        panel: *mut S,
        sums: *mut S,
        output: Option<*mut S>,
    ) {
        let (product, cut, (member, columns)) = (self.product, self.cut, self.locate(strip));
        let [source, gathered, result] = product.roles;
        let corner = moved(member, product.columns.place(columns.start), 1);
        let reading = match cut.is_in_place {
            _ if product.is_depthwise => Reading::Depthwise,
            true => Reading::Exact,
            false => Reading::Padded,
        };
        let is_streamed = product.columns.finest().steps[gathered] == 1
            && product.columns.len() > 4 * WIDTH
            && !product.is_depthwise;
        // Even steps of whole squares, which a panel is transposed in.
        let size = depths.len().div_ceil(depths.len().div_ceil(cut.step)).next_multiple_of(4);
        for first in depths.clone().step_by(size) {
            self.step.list(product, cut, first..depths.end.min(first + size));
            if !cut.is_in_place {
                let (lines, stride) = (&self.step.lines, product.columns.finest().steps[gathered]);
                for run in product.columns.stretches(columns.clone()) {
                    let (first, columns) =
                        (panel.wrapping_add(run.indices.start), run.indices.len());
                    let spread =
                        Spread { start: member[gathered] + run.place[gathered], lines, stride };
                    // SAFETY: the caller's promise.
                    unsafe {
                        Panel { first, pitch: cut.pitch, columns }.gather(&self.inputs[1], spread)
                    };
                }
            }
            if is_streamed && depths.len() > STREAMS {
                let lines = self.step.lines.iter().copied();
                lines.for_each(|line| {
                    prefetch_next::<S>(self.inputs[1].at(corner[gathered] + line))
                });
            }
            let output = output.filter(|_| first + size >= depths.end);
            for (mark, rows) in &self.classes {
                if let Some(start) = output.filter(|_| is_streamed && rows.len() > STREAMS) {
                    let start = start.wrapping_offset(corner[result]);
                    rows.iter().for_each(|row| prefetch_next(start.wrapping_offset(row.output)));
                }
                let multiply = Multiply {
                    source: self.inputs[0].at(corner[source]),
                    panel: if cut.is_in_place {
                        self.inputs[1].at(corner[gathered])
                    } else {
                        panel
                    },
                    sums,
                    output: output.map(|start| start.wrapping_offset(corner[result])),
                    rows,
                    terms: self.step.terms_for(*mark),
                    columns: columns.len(),
                    is_first: first == depths.start,
                    reading,
                };
                // SAFETY: the caller's promise, and the source has the type of the sums.
                unsafe { multiply.run() };
            }
        }
    }

    /// Takes a strip's sums to the result.
    pub unsafe fn store<S: Sum>(&mut self, strip: usize, sums: *mut S) {
        let (product, pitch, (member, columns)) =
            (self.product, self.cut.pitch, self.locate(strip));
        let (result, across) = (product.roles[2], product.columns.finest().steps);
        let bare = self.results.taking::<S>().filter(|_| across[result] != 1);
        if bare.is_some() && self.outputs.is_empty() {
            product.rows.fill(&mut self.outputs, self.rows.clone(), result);
        }
        for run in product.columns.stretches(columns) {
            let left = moved(member, run.place, 1);
            let panel = Panel {
                first: sums.wrapping_add(run.indices.start),
                pitch,
                columns: run.indices.len(),
            };
            let spread =
                Spread { start: left[result], lines: &self.outputs, stride: across[result] };
            // SAFETY: the caller's promise.
            unsafe {
                match bare {
                    Some(start) => panel.scatter(start, spread),
                    None => self.finish(panel, left),
                }
            }
        }
    }

    /// Writes through the epilogue, along whichever side is the finer in the result.
    unsafe fn finish<S: Sum>(&self, sums: Panel<S>, left: Offsets) {
        let (product, result) = (self.product, self.product.roles[2]);
        let run = |place: Offsets, steps: Offsets| Run {
            offset: left[result] + place[result],
            stride: steps[result],
            channel: left[OUTPUT_CHANNEL] + place[OUTPUT_CHANNEL],
            channel_step: steps[OUTPUT_CHANNEL],
        };
        let (down, across) = (product.rows.finest().steps, product.columns.finest().steps);
        let goes_down = down[result] != 0 && down[result].abs() < across[result].abs();
        let mut values = [S::ZERO; WIDTH];
        for Stretch { indices, place, .. } in product.rows.stretches(self.rows.clone()) {
            let height = if goes_down && indices.len() > 1 { WIDTH } else { 1 };
            for row in indices.clone().step_by(height) {
                let top = moved(place, down, row - indices.start);
                // SAFETY: the caller's promise.
                unsafe {
                    let line = sums.first.add(row * sums.pitch);
                    if height == 1 {
                        self.results.write(
                            run(top, across),
                            std::slice::from_raw_parts(line, sums.columns),
                        );
                        continue;
                    }
                    let values = &mut values[..height.min(indices.end - row)];
                    for column in 0..sums.columns {
                        for (i, value) in values.iter_mut().enumerate() {
                            *value = *line.add(i * sums.pitch + column);
                        }
                        self.results.write(run(moved(top, across, column), down), values);
                    }
                }
            }
        }
    }
}
