//! The product of two matrices that exist only as tables of offsets, as a convolution's do.
//!
//! One operand is read where it lies, a value at a time. The other is gathered into small panels,
//! whose columns fill the vectors.

use std::ops::Range;

use smallvec::SmallVec;
use wavelane_hal::{ElementType, threads};

use super::kernel::{HEIGHT, Line, Multiply, Sum, WIDTH, register_lanes};
use super::memory::{Host, Results, Run};
use super::scratch::with_lines;
use super::side::{OUTPUT_CHANNEL, Offsets, Side};
use crate::chain::longest_chain;
use crate::plan::{Plan, Running};
use crate::{Ending, Place, Tensor};

/// The lines of a panel, which stays in the first-level cache.
const DEPTH: usize = 96;
/// The sums of a task stay in the second-level cache.
const MOST_ROWS: usize = 512;
const LANES: usize = 16;

/// A batch of products over three tensors.
#[derive(Clone)]
pub struct GatheredProduct<const N: usize> {
    /// The tensors, in the order that the sides have their offsets in.
    pub tensors: [Tensor<Place, N>; 3],
    /// Which of them is read in place, which is gathered, and which is the result. The first has the
    /// type of the sums, which is `f32` or `f64`.
    pub roles: [usize; 3],
    /// The members.
    pub batch: Side,
    /// The rows.
    pub rows: Side,
    /// The columns.
    pub columns: Side,
    /// The depth.
    pub depth: Side,
    /// Whether each column has a tensor's next element to itself, as the groups of one channel do.
    pub is_depthwise: bool,
    /// What is done with the sums.
    pub ending: Ending,
}

impl<const N: usize> GatheredProduct<N> {
    /// Adds it to a plan. Its sides must keep within their tensors.
    pub fn write(self, plan: &mut Plan<'_>) {
        let (rows, columns) = (self.rows.len(), self.columns.len());
        let panels = self.batch.len() * columns.div_ceil(WIDTH);
        let threads = plan.device.compute_units.max(1) as usize;
        let blocks = (panels * rows.div_ceil(MOST_ROWS)).next_multiple_of(threads) / panels;
        let block_rows = rows.div_ceil(blocks).next_multiple_of(HEIGHT);
        let seconds =
            plan.shared_seconds(self.seconds(plan, block_rows), panels * rows.div_ceil(block_rows));
        plan.on_host(seconds, move |running| match self.tensors[self.roles[0]].element {
            ElementType::F32 => self.run::<f32>(running, block_rows),
            _ => self.run::<f64>(running, block_rows),
        });
    }

    /// On one thread.
    fn seconds(&self, plan: &Plan<'_>, block_rows: usize) -> f64 {
        let [batch, rows, columns, depth] =
            [&self.batch, &self.rows, &self.columns, &self.depth].map(Side::len);
        let [_, gathered, result] = self.roles;
        let steps =
            rows.next_multiple_of(HEIGHT) * columns.next_multiple_of(LANES) / register_lanes();
        // A lone vector waits for its own last sum.
        let slowdown = if self.is_depthwise || columns <= LANES { 3.0 } else { 1.0 };
        let multiplying = slowdown * plan.costs.host.vector_step * steps as f64;
        let gathering = plan.moving_seconds(self.columns.is_contiguous_in(gathered))
            * rows.div_ceil(block_rows) as f64;
        let writing = plan.moving_seconds(self.columns.is_contiguous_in(result)) * rows as f64;
        batch as f64
            * (depth as f64 * (multiplying + columns as f64 * gathering) + columns as f64 * writing)
    }

    fn run<S: Sum>(&self, running: &Running<'_>, block_rows: usize) {
        let [source, gathered, _] = self.roles.map(|role| Host::new(running, self.tensors[role]));
        let results = Results::new(running, self.tensors[self.roles[2]], self.ending);
        let (rows, columns) = (self.rows.len(), self.columns.len());
        let (panels, blocks) = (columns.div_ceil(WIDTH), rows.div_ceil(block_rows));
        threads::for_each(self.batch.len() * blocks * panels, &|task| {
            let (row, column) = (task / panels % blocks * block_rows, task % panels * WIDTH);
            let tile = Tile {
                corner: self.batch.place(task / panels / blocks),
                rows: row..rows.min(row + block_rows),
                columns: column..columns.min(column + WIDTH),
            };
            let (count, length) = (tile.rows.len().next_multiple_of(HEIGHT), self.depth.len());
            // A sum takes one term from each panel. One that has too many is added up in parts.
            let part = DEPTH * longest_chain(length);
            with_lines::<S>(DEPTH + count * if length > part { 2 } else { 1 }, |lines| {
                let (panel, lines) = lines.split_at_mut(DEPTH);
                let ((sums, later), inputs) = (lines.split_at_mut(count), [&source, &gathered]);
                // SAFETY: the sides keep within their tensors, and the tasks' tiles are apart.
                unsafe {
                    let outputs = match length > part {
                        true => Vec::new(),
                        false => self.outputs_in_place(&tile, &results, count),
                    };
                    self.accumulate(&tile, 0..length.min(part), inputs, sums, panel, &outputs);
                    for start in (part..length).step_by(part) {
                        let depths = start..length.min(start + part);
                        self.accumulate(&tile, depths, inputs, later, panel, &[]);
                        sums.iter_mut().zip(&*later).for_each(|(sums, later)| sums.add(later));
                    }
                    if outputs.is_empty() {
                        self.store(&tile, &results, sums);
                    }
                }
            });
        });
    }

    /// Where each of `count` rows starts in the result, if whole lines of sums can go there as they
    /// are. Rows past the tile repeat the first.
    fn outputs_in_place<S: Sum>(
        &self,
        tile: &Tile,
        results: &Results<'_>,
        count: usize,
    ) -> Vec<*mut S> {
        let (result, mut rows) = (self.roles[2], Vec::new());
        let is_one_line = self.columns.finest().1[result] == 1
            && self.columns.runs(tile.columns.clone()).any(|(run, _)| run.len() == WIDTH);
        let Some(first) = results.taking::<S>().filter(|_| is_one_line && !self.is_depthwise)
        else {
            return Vec::new();
        };
        self.rows.fill(&mut rows, tile.rows.clone(), result);
        rows.resize(count, rows[0]);
        let corner = tile.corner[result] + self.columns.place(tile.columns.start)[result];
        rows.into_iter().map(|row| first.wrapping_offset(corner + row)).collect()
    }

    unsafe fn accumulate<S: Sum>(
        &self,
        tile: &Tile,
        part: Range<usize>,
        [source, gathered]: [&Host<N>; 2],
        sums: &mut [Line<S>],
        panel: &mut [Line<S>],
        outputs: &[*mut S],
    ) {
        let [in_source, in_gathered, _] = self.roles;
        let (mut rows, mut depths) = (Vec::with_capacity(sums.len()), Vec::with_capacity(DEPTH));
        self.rows.fill(&mut rows, tile.rows.clone(), in_source);
        rows.resize(sums.len(), rows[0]);
        let corner = tile.corner[in_source] + self.columns.place(tile.columns.start)[in_source];
        let columns: SmallVec<[_; 8]> = self.columns.runs(tile.columns.clone()).collect();
        let (length, across) = (part.len(), self.columns.finest().1[in_gathered]);
        // Whole vectors, so that a panel can be transposed in squares.
        let step = length.div_ceil(length.div_ceil(DEPTH)).next_multiple_of(LANES);
        for first in part.clone().step_by(step) {
            let range = first..part.end.min(first + step);
            self.depth.fill(&mut depths, range.clone(), in_gathered);
            for (run, place) in &columns {
                let start = tile.corner[in_gathered] + place[in_gathered];
                // SAFETY: the caller's promise.
                unsafe { gathered.gather(start, &depths, across, panel, run.clone()) };
            }
            self.depth.fill(&mut depths, range, in_source);
            let (columns, is_first, is_depthwise) =
                (tile.columns.len(), first == part.start, self.is_depthwise);
            let outputs = if first + step < part.end { &[] } else { outputs };
            let (source, rows, depths) = (source.at::<S>(corner).cast_const(), &rows, &depths);
            // SAFETY: the caller's promise, and the source has the type of the sums.
            unsafe {
                Multiply {
                    sums,
                    outputs,
                    source,
                    rows,
                    depths,
                    panel,
                    columns,
                    is_first,
                    is_depthwise,
                }
                .run()
            };
        }
    }

    /// Goes along whichever side is the finer in the result.
    unsafe fn store<S: Sum>(&self, tile: &Tile, results: &Results<'_>, sums: &[Line<S>]) {
        let result = self.roles[2];
        let run = |first: Offsets, second: Offsets, steps: Offsets| Run {
            offset: tile.corner[result] + first[result] + second[result],
            stride: steps[result],
            channel: tile.corner[OUTPUT_CHANNEL] + first[OUTPUT_CHANNEL] + second[OUTPUT_CHANNEL],
            channel_step: steps[OUTPUT_CHANNEL],
        };
        let (down, across) = (self.rows.finest().1, self.columns.finest().1);
        let moved = |place: Offsets, steps: Offsets, count: usize| -> Offsets {
            std::array::from_fn(|i| place[i] + count as isize * steps[i])
        };
        let goes_down = down[result] != 0 && down[result].abs() < across[result].abs();
        let columns: SmallVec<[_; 8]> = self.columns.runs(tile.columns.clone()).collect();
        let mut column_of_sums = Line::<S>::ZERO;
        for (rows, top) in self.rows.runs(tile.rows.clone()) {
            let height = if goes_down { WIDTH } else { 1 };
            for (chunk, lines) in sums[rows].chunks(height).enumerate() {
                let top = moved(top, down, chunk * height);
                for (columns, left) in &columns {
                    if !goes_down {
                        // SAFETY: the caller's promise.
                        unsafe {
                            results.write(run(top, *left, across), &lines[0].0[columns.clone()])
                        };
                        continue;
                    }
                    for (count, column) in columns.clone().enumerate() {
                        let values = &mut column_of_sums.0[..lines.len()];
                        values
                            .iter_mut()
                            .zip(lines)
                            .for_each(|(value, line)| *value = line.0[column]);
                        // SAFETY: the caller's promise.
                        unsafe {
                            results.write(run(top, moved(*left, across, count), down), values)
                        };
                    }
                }
            }
        }
    }
}

/// The sums of one task.
struct Tile {
    /// The place of its member of the batch.
    corner: Offsets,
    rows: Range<usize>,
    columns: Range<usize>,
}
