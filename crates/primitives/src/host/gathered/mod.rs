//! The product of two matrices that exist only as tables of offsets, as a convolution's do.
//!
//! One operand is read where it lies, a value at a time. The other is gathered into small panels,
//! whose columns fill the vectors.

mod task;

use std::ops::Range;

use wavelane_hal::{ElementType, threads};

use super::kernel::{HEIGHT, Sum, WIDTH, register_lanes};
use super::memory::{Host, Results};
use super::side::Side;
use super::with_lines;
use crate::chain::longest_chain;
use crate::plan::{Plan, Running};
use crate::{Ending, Place, Tensor};
use task::Task;

/// The elements of a panel, which stays in the first-level cache.
const PANEL: usize = 96 * WIDTH;
/// The sums of a tile, which stay in the second-level cache.
const SUMS: usize = 512 * WIDTH;
/// Lines are padded to a multiple of this.
const LANES: usize = 16;
/// Up to this many rows do not repay the copy of a panel whose columns are neighbours already.
const FEW_ROWS: usize = 24;
const TASKS_PER_THREAD: usize = 8;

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
    /// The share of the terms that the marks of the rows and of the depth leave.
    pub density: f64,
    /// Whether each column has a tensor's next element to itself, as the groups of one channel do.
    pub is_depthwise: bool,
    /// What is done with the sums.
    pub ending: Ending,
}

/// How a product is cut up. A strip is one panel's columns in one member. A task takes some strips
/// of one block of rows, and one share of the depth.
#[derive(Clone, Copy)]
struct Cut {
    /// Of a panel, and of the sums.
    pitch: usize,
    /// The lines of a panel.
    step: usize,
    /// Whether the gathered tensor serves as the panel.
    is_in_place: bool,
    rows: Parts,
    strips: Parts,
    shares: Parts,
}

/// A whole in parts of one size, but for the last.
#[derive(Clone, Copy)]
struct Parts {
    whole: usize,
    size: usize,
}

impl Parts {
    fn new(whole: usize, count: usize, multiple: usize) -> Self {
        Self { whole, size: whole.div_ceil(count).next_multiple_of(multiple) }
    }

    fn count(self) -> usize {
        self.whole.div_ceil(self.size)
    }

    fn nth(self, index: usize) -> Range<usize> {
        index * self.size..self.whole.min((index + 1) * self.size)
    }
}

impl Cut {
    fn tasks(&self) -> usize {
        self.rows.count() * self.strips.count() * self.shares.count()
    }
}

impl<const N: usize> GatheredProduct<N> {
    /// Adds it to a plan. Its terms must keep within their tensors.
    pub fn write(self, plan: &mut Plan<'_>) {
        let cut = self.cut(plan.device.compute_units.max(1) as usize);
        let seconds = plan.shared_seconds(self.seconds(plan, &cut), cut.tasks());
        plan.on_host(seconds, move |running| match self.tensors[self.roles[0]].element {
            ElementType::F32 => self.run::<f32>(running, cut),
            _ => self.run::<f64>(running, cut),
        });
    }

    fn cut(&self, threads: usize) -> Cut {
        let [batch, rows, columns, depth] =
            [&self.batch, &self.rows, &self.columns, &self.depth].map(Side::len);
        let (pitch, strips) =
            (columns.min(WIDTH).next_multiple_of(LANES), batch * columns.div_ceil(WIDTH));
        let (step, mut blocks) = (PANEL / pitch / LANES * LANES, rows.div_ceil(SUMS / pitch));
        // A sum takes one term from each panel. One that has too many is added up in shares.
        let mut shares = depth.div_ceil(step * longest_chain(depth));
        if strips * blocks < TASKS_PER_THREAD * threads {
            let even = (strips * blocks).next_multiple_of(threads);
            match depth > 4 * rows {
                true if even > strips * blocks => shares = shares.next_multiple_of(threads),
                true => {}
                false => blocks = even / strips,
            }
        }
        let [source, gathered, _] = self.roles;
        let is_in_place = rows <= FEW_ROWS
            && self.columns.neighbours_in(gathered) == columns
            && self.tensors[gathered].element == self.tensors[source].element;
        let groups =
            if shares > 1 { strips } else { (TASKS_PER_THREAD * threads).div_ceil(blocks) };
        Cut {
            pitch,
            step,
            is_in_place,
            rows: Parts::new(rows, blocks, HEIGHT),
            strips: Parts::new(strips, groups, 1),
            shares: Parts::new(depth, shares, LANES),
        }
    }

    /// On one thread.
    fn seconds(&self, plan: &Plan<'_>, cut: &Cut) -> f64 {
        let [batch, rows, columns, depth] =
            [&self.batch, &self.rows, &self.columns, &self.depth].map(|side| side.len() as f64);
        let ([_, gathered, result], costs) = (self.roles, &plan.costs.host);
        let (strips, blocks) = (cut.strips.whole as f64, cut.rows.count() as f64);
        let classes = self.rows.classes().min(cut.rows.size) as f64;

        // A lone vector waits for its own last sum, and so does a short block.
        let vectors = (columns / register_lanes() as f64).ceil().max(1.5);
        let block_rows = (rows + classes * blocks).max(8.0 / vectors.min(4.0));
        let loads = if self.is_depthwise { 2.0 } else { 1.0 };
        let multiplying = batch * block_rows * vectors * loads * self.density * costs.vector_step;

        let moving = |tensor: usize, down: &Side, [transposed, lone]: [f64; 2]| {
            let runs = strips + batch * columns / self.columns.finest().extent as f64;
            let each = match self.columns.finest().steps[tensor] {
                1 => costs.contiguous_move,
                2 if tensor == gathered => transposed,
                _ if down.is_contiguous_in(tensor) => transposed,
                _ => lone,
            };
            batch * columns * each + runs * costs.scattered_move
        };
        let gathering = match cut.is_in_place {
            true => 0.0,
            false => moving(gathered, &self.depth, [costs.transposed_read, costs.lone_read]),
        };
        // A depth that fits one panel is listed once for each task, and else for each strip.
        let listings = if depth > cut.step as f64 { strips * blocks } else { cut.tasks() as f64 };
        let groups = (cut.strips.count() * cut.shares.count()) as f64;
        let listing = listings * self.depth.stretch_count() as f64 * (1.0 + classes / 8.0)
            + groups * self.rows.stretch_count() as f64 * 2.0
            + strips * blocks * 8.0;
        depth * (multiplying + blocks * gathering)
            + rows * moving(result, &self.rows, [costs.transposed_write, costs.lone_write])
            + listing * costs.stretch
            + groups * rows * costs.listed_row
    }

    fn run<S: Sum>(&self, running: &Running<'_>, cut: Cut) {
        let [source, gathered, _] = self.roles.map(|role| Host::new(running, self.tensors[role]));
        let results = Results::new(running, self.tensors[self.roles[2]], self.ending);
        let (groups, shares) = (cut.strips.count(), cut.shares.count());
        let task = |tile: usize| {
            Task::new(self, &cut, [source, gathered], &results, cut.rows.nth(tile / groups))
        };
        let (tiles, panel) = (cut.rows.count() * groups, cut.step * cut.pitch);
        let lines = (panel + cut.rows.size * cut.pitch).div_ceil(WIDTH);

        // SAFETY, for all below: the terms keep within their tensors, and the tiles are apart.
        if shares == 1 {
            return threads::for_each_item(tiles, |tile| {
                let mut task = task(tile);
                with_lines::<S>(lines, |lines| {
                    let room = lines.as_mut_ptr().cast::<S>();
                    for strip in cut.strips.nth(tile % groups) {
                        // SAFETY: as above.
                        unsafe { task.solve(strip, room, room.add(panel)) };
                    }
                });
            });
        }
        let parts = threads::map(tiles * shares, &|index| {
            let (tile, mut sums) = (index / shares, vec![S::ZERO; cut.rows.size * cut.pitch]);
            with_lines::<S>(lines, |lines| {
                let (panel, depths) = (lines.as_mut_ptr().cast(), cut.shares.nth(index % shares));
                // SAFETY: as above.
                unsafe {
                    task(tile).accumulate(tile % groups, depths, panel, sums.as_mut_ptr(), None)
                };
            });
            sums
        });
        threads::for_each(tiles, &|tile| {
            let mut sums = parts[tile * shares].clone();
            for part in &parts[tile * shares..][1..shares] {
                sums.iter_mut().zip(part).for_each(|(sum, term)| *sum += *term);
            }
            // SAFETY: as above.
            unsafe { task(tile).store(tile % groups, sums.as_mut_ptr()) };
        });
    }
}
