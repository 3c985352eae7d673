//! Moving between a tensor and a panel, whose lines are contiguous.

use std::array::from_fn;

use wavelane_hal::{ElementType, Real, threads};

use super::kernel::{WIDTH, prefetch};
use super::memory::Host;
use super::side::Side;
use crate::plan::Plan;
use crate::{Place, Tensor};

/// The side of the squares that a panel is transposed in.
const SQUARE: usize = 4;
/// The `f32` in a cache line.
const TILE: usize = 16;

/// Some columns of lines that lie `pitch` apart.
#[derive(Clone, Copy)]
pub(super) struct Panel<S> {
    pub first: *mut S,
    pub pitch: usize,
    pub columns: usize,
}

/// Where a panel's elements lie in a tensor.
#[derive(Clone, Copy)]
pub(super) struct Spread<'a> {
    pub start: isize,
    pub lines: &'a [isize],
    /// Between the columns.
    pub stride: isize,
}

impl<S: Real> Panel<S> {
    /// # Safety
    /// The elements are within the tensor, and the panel is this thread's and has as many lines.
    pub unsafe fn gather<const N: usize>(
        self,
        from: &Host<N>,
        spread @ Spread { start, lines, stride }: Spread<'_>,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            if from.tensor.element == S::TYPE {
                match (stride, self.columns) {
                    // A call would take longer than these few copies.
                    (1, SQUARE..TILE) => return self.gather_fours::<1>(from.at(start), lines),
                    (1, _) => {}
                    (2, SQUARE..) => return self.gather_fours::<2>(from.at(start), lines),
                    _ => return self.exchange::<true>(from.at(0), spread),
                }
            }
            for (i, line) in lines.iter().enumerate() {
                let own =
                    std::slice::from_raw_parts_mut(self.first.add(i * self.pitch), self.columns);
                from.read(start + line, stride, own);
            }
        }
    }

    /// The last four columns may overlap the others.
    #[inline(always)]
    unsafe fn gather_fours<const STRIDE: usize>(self, first: *const S, lines: &[isize]) {
        for column in (0..self.columns).step_by(SQUARE) {
            let column = column.min(self.columns - SQUARE);
            for (i, &line) in lines.iter().enumerate() {
                let from = first.wrapping_offset(line).wrapping_add(column * STRIDE);
                let into = self.first.wrapping_add(i * self.pitch + column).cast::<[S; SQUARE]>();
                // SAFETY: the promise made to `gather`.
                unsafe { into.write(from_fn(|j| *from.add(j * STRIDE))) };
            }
        }
    }

    /// # Safety
    /// As for [`gather`](Self::gather), and no other thread writes those elements.
    pub unsafe fn scatter(self, into: *mut S, spread: Spread<'_>) {
        // SAFETY: the caller's promise.
        unsafe { self.exchange::<false>(into, spread) }
    }

    /// Goes through tiles that fill cache lines on both sides.
    #[inline(always)]
    unsafe fn exchange<const GATHERS: bool>(self, tensor: *mut S, spread: Spread<'_>) {
        let Spread { start, lines, stride } = spread;
        let order = |there, here| if GATHERS { (there, here) } else { (here, there) };
        for left in (0..self.columns).step_by(TILE) {
            let (width, mut top) = (TILE.min(self.columns - left), 0);
            while top < lines.len() {
                let neighbours = lines[top..].iter().zip(lines[top]..).take(TILE);
                let height = neighbours.take_while(|(line, next)| *line == next).count();
                let corner = tensor.wrapping_offset(start + lines[top] + left as isize * stride);
                let there =
                    |line, column| corner.wrapping_offset(line as isize + column as isize * stride);
                let here = |line, column| {
                    self.first.wrapping_add((top + line) * self.pitch + left + column)
                };
                let [down, across] = [height, width].map(|side| side / SQUARE * SQUARE);
                let across = if down == 0 { 0 } else { across };
                // SAFETY: the caller's promise.
                unsafe {
                    for column in (0..across).step_by(SQUARE) {
                        (0..SQUARE).for_each(|i| prefetch(there(2 * TILE, column + i).cast()));
                        for line in (0..down).step_by(SQUARE) {
                            let runs = from_fn(|i| there(line, column + i));
                            let rows = from_fn(|i| here(line + i, column));
                            if GATHERS { transpose(runs, rows) } else { transpose(rows, runs) }
                        }
                    }
                    for line in if across == width { down } else { 0 }..height {
                        for column in if line < down { across } else { 0 }..width {
                            let (from, into): (*mut S, *mut S) =
                                order(there(line, column), here(line, column));
                            *into = *from;
                        }
                    }
                }
                top += height;
            }
        }
    }
}

#[inline(always)]
unsafe fn transpose<S: Real>(from: [*mut S; SQUARE], into: [*mut S; SQUARE]) {
    // SAFETY: the caller's promise, that each has a square's side.
    unsafe {
        let square = transposed(from.map(|run| run.cast::<[S; SQUARE]>().read()));
        into.into_iter().zip(square).for_each(|(run, it)| run.cast::<[S; SQUARE]>().write(it));
    }
}

#[inline(always)]
fn transposed<S: Real>(square: [[S; SQUARE]; SQUARE]) -> [[S; SQUARE]; SQUARE] {
    // The compiler would move the elements one by one.
    #[cfg(target_arch = "x86_64")]
    if let Ok([mut a, mut b, mut c, mut d]) = bytemuck::try_cast::<_, [_; SQUARE]>(square) {
        // SAFETY: every x86-64 processor has SSE.
        unsafe { std::arch::x86_64::_MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d) };
        return bytemuck::cast([a, b, c, d]);
    }
    std::array::from_fn(|i| square.map(|run| run[i]))
}

/// Adds a copy into a packed tensor of `f32` or `f64`, whose neighbours are along `columns`. The
/// sides have the offsets of the source first.
pub fn write_copy<const N: usize>(
    plan: &mut Plan<'_>,
    [from, into]: [Tensor<Place, N>; 2],
    lines: Side,
    columns: Side,
) {
    fn copy<S: Real, const N: usize>([from, into]: [Host<N>; 2], lines: &Side, columns: &Side) {
        let (count, pitch) = (lines.len(), columns.len());
        let height = WIDTH.max(4 * WIDTH * WIDTH / pitch);
        threads::for_each_item(count.div_ceil(height), |part| {
            let mut offsets = Vec::with_capacity(height);
            lines.fill(&mut offsets, part * height..count.min((part + 1) * height), 0);
            for run in columns.stretches(0..pitch) {
                let first = into.at::<S>((part * height * pitch + run.indices.start) as isize);
                let stride = columns.finest().steps[0];
                let spread = Spread { start: run.place[0], lines: &offsets, stride };
                // SAFETY: the sides keep within the source, and these lines are this thread's.
                unsafe { Panel { first, pitch, columns: run.indices.len() }.gather(&from, spread) };
            }
        });
    }
    let is_quick = columns.is_contiguous_in(0) || lines.is_contiguous_in(0);
    let seconds = 2.0 * plan.moving_seconds(is_quick) * into.len() as f64;
    plan.on_host(plan.shared_seconds(seconds, into.len()), move |running| {
        let hosts = [from, into].map(|tensor| Host::new(running, tensor));
        match into.element {
            ElementType::F32 => copy::<f32, N>(hosts, &lines, &columns),
            _ => copy::<f64, N>(hosts, &lines, &columns),
        }
    });
}
