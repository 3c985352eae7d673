//! Substitution, with the rows sorted by level. The CPU shares out each level, and sweep.hip does
//! them all in one launch.

use wavelane_hal::{Buffer, DevicePtr, Field, Slice, SliceMut};
use wavelane_kcache::{apply, mirrored};

use super::REFRESH;
use crate::device::DevicePattern;
use crate::host::HostPattern;
use crate::kernels::{Family, THREADS, Uses, Variant};
use crate::long_sum::sum_in_runs;
use crate::memory::{Scratch, collected, try_push, zeroed};
use crate::parallel::{self, Shared};
use crate::{HostCsr, Result, Sparse};

/// Mirrors `widest_group` in sweep.hip.
const WIDEST_GROUP: usize = 32;
const ENTRIES_PER_LANE: usize = 8;
/// Threads for so many levels run at once, and fetch their entries while they wait. Any more would
/// only slow the others by their polling.
const LEVELS_IN_FLIGHT: usize = 6;
const FEWEST_BLOCKS: usize = 16;

/// Mirrors `Params` in sweep.hip.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Params {
    run_starts: DevicePtr,
    order: DevicePtr,
    offsets: DevicePtr,
    columns: DevicePtr,
    values: DevicePtr,
    inverse_diagonal: DevicePtr,
    x: DevicePtr,
    y: DevicePtr,
    solved: DevicePtr,
    rows: u32,
    runs: u32,
}

#[derive(Debug)]
enum Schedule<T> {
    Cpu { level_starts: Vec<u32> },
    Gpu { run_starts: Buffer<u32>, blocks: usize, solved: Scratch<T> },
}

/// y\[i\] = (x\[i\] − Σ a\[i, j\] · y\[j\]) · inverse\[i\], with the rows stored level by level.
#[derive(Debug)]
pub(super) struct Sweep<T> {
    pub order: Buffer<u32>,
    /// On a GPU, the columns are in the order of the rows too.
    pub pattern: DevicePattern,
    pub values: Buffer<T>,
    pub inverse_diagonal: Buffer<T>,
    schedule: Schedule<T>,
}

impl<T: Field> Sweep<T> {
    /// `sequence` lists every row of `strict`, each after those that its entries refer to.
    pub fn new(
        sparse: &Sparse,
        strict: &HostCsr<T>,
        sequence: &mut dyn Iterator<Item = usize>,
        inverse: &dyn Fn(usize) -> T,
    ) -> Result<Self> {
        let (stream, size) = (sparse.stream(), strict.shape()[0]);
        let (order, level_starts) = levels(&strict.pattern, sequence)?;
        let mut places = collected(0..size as u32)?;
        if !sparse.is_cpu() {
            (0..).zip(&order).for_each(|(place, &row)| places[row as usize] = place);
        }
        let ordered = HostCsr::from_rows([size; 2], &|rows, part| {
            order[rows].iter().try_for_each(|&row| {
                part.push_row(
                    strict.row(row as usize).map(|(j, value)| (places[j] as usize, value)),
                )
            })
        })?;
        let schedule = if sparse.is_cpu() {
            Schedule::Cpu { level_starts }
        } else {
            let run_starts = runs(&ordered.pattern)?;
            let runs = run_starts.len() - 1;
            // The share of all rows that a typical row has in its level.
            let share = |level: &[u32]| (f64::from(level[1] - level[0]) / size as f64).powi(2);
            let in_level = runs as f64 * level_starts.windows(2).map(share).sum::<f64>();
            let wanted = ((LEVELS_IN_FLIGHT as f64 * in_level) as usize).max(FEWEST_BLOCKS);
            Schedule::Gpu {
                run_starts: stream.upload(&run_starts)?,
                blocks: sparse.blocks_for(wanted.min(runs) * THREADS),
                solved: Scratch::new(stream, size + 1)?,
            }
        };
        let inverse = collected(order.iter().map(|&row| inverse(row as usize)))?;
        Ok(Self {
            order: stream.upload(&order)?,
            pattern: DevicePattern::upload(stream, &ordered.pattern)?,
            values: stream.upload(ordered.values())?,
            inverse_diagonal: stream.upload(&inverse)?,
            schedule,
        })
    }

    /// Call this when a refresh has replaced it.
    pub fn supersede(&self) {
        self.inverse_diagonal.supersede(REFRESH);
    }

    /// Without `x` it works in place.
    ///
    /// # Safety
    /// The vectors have an element for each row.
    pub unsafe fn run(
        &self,
        sparse: &Sparse,
        x: Option<Slice<'_, T>>,
        y: SliceMut<'_, T>,
    ) -> Result<()> {
        sparse.stream().check_operands(&[self.order.as_slice().access()])?;
        let (run_starts, blocks, solved) = match &self.schedule {
            Schedule::Gpu { run_starts, blocks, solved } => (run_starts, *blocks, solved),
            Schedule::Cpu { level_starts } => {
                let x = x.map(<Slice<T>>::into_host).transpose()?;
                return self.run_on_host(sparse, level_starts, x, y.into_host()?);
            }
        };
        solved.lend(sparse.stream(), |mut solved| {
            sparse.stream().fill_zero(solved.reborrow())?;
            let mut uses = Uses::default();
            let params = Params {
                run_starts: uses.read(run_starts),
                order: uses.read(&self.order),
                offsets: uses.read(&self.pattern.offsets),
                columns: uses.read(&self.pattern.columns),
                values: uses.read(&self.values),
                inverse_diagonal: uses.read(&self.inverse_diagonal),
                x: uses.of(x.map_or(y.access(), |x| x.access())),
                y: uses.of(y.access()),
                solved: uses.of(solved.access()),
                rows: self.order.len() as u32,
                runs: run_starts.len() as u32 - 1,
            };
            // SAFETY: the caller's promise, and each row refers only to earlier ones.
            unsafe { sparse.launch(Variant(Family::Sweep, T::TYPE), blocks, &params, &uses) }
        })
    }

    fn run_on_host(
        &self,
        sparse: &Sparse,
        level_starts: &[u32],
        x: Option<&[T]>,
        y: &mut [T],
    ) -> Result<()> {
        let [order, offsets, columns] = [&self.order, &self.pattern.offsets, &self.pattern.columns]
            .map(|buffer| buffer.as_slice().into_host());
        let (order, offsets, columns) = (order?, offsets?, columns?);
        let values = self.values.as_slice().into_host()?;
        let (inverse, y) = (self.inverse_diagonal.as_slice().into_host()?, Shared::new(y));
        let substitute = |i: usize| {
            let (row, own) = (order[i] as usize, offsets[i] as usize..offsets[i + 1] as usize);
            // SAFETY: a row reads only itself and earlier levels, and writes only itself.
            unsafe {
                let sum = sum_in_runs(own, |run| {
                    let terms = columns[run.clone()].iter().zip(&values[run]);
                    terms.fold(T::ZERO, |sum, (&j, &value)| sum + value * y.get(j as usize))
                });
                y.set(row, (x.map_or_else(|| y.get(row), |x| x[row]) - sum) * inverse[i]);
            }
        };
        let grain = parallel::row_grain(order.len(), values.len());
        Ok(sparse.stream().run_on_host(&[], || {
            for level in level_starts.windows(2) {
                let (first, rows) = (level[0] as usize, (level[1] - level[0]) as usize);
                parallel::for_ranges(rows, grain, &|own| own.for_each(|i| substitute(first + i)));
            }
        })?)
    }
}

/// The rows by level, and where each level starts among them.
fn levels(
    strict: &HostPattern,
    sequence: &mut dyn Iterator<Item = usize>,
) -> Result<(Vec<u32>, Vec<u32>)> {
    let size = strict.shape()[0];
    let mut levels = zeroed::<u32>(size)?;
    for row in sequence {
        levels[row] = strict.row(row).iter().map(|&j| levels[j as usize] + 1).max().unwrap_or(0);
    }
    // Grouping rows by level is transposing the matrix that has each row's level as its column.
    let width = levels.iter().max().map_or(0, |&deepest| deepest as usize + 1);
    let offsets = collected(0..size as u32 + 1)?;
    let by_level = HostPattern { width, offsets, columns: levels }.transposed()?.0;
    Ok((by_level.columns, by_level.offsets))
}

/// Where each block's rows start. It takes as many as leave its longest enough lanes.
fn runs(ordered: &HostPattern) -> Result<Vec<u32>> {
    let (rows, mut starts, mut lanes) = (ordered.shape()[0], vec![0], 1);
    for row in 0..rows {
        let own = ordered.row(row).len().div_ceil(ENTRIES_PER_LANE).next_power_of_two();
        let own = own.min(WIDEST_GROUP);
        lanes = own.max(lanes);
        if (row + 1 - starts[starts.len() - 1] as usize) * lanes > THREADS {
            try_push(&mut starts, row as u32)?;
            lanes = own;
        }
    }
    try_push(&mut starts, rows as u32).map(|()| starts)
}
