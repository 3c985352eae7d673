//! Substitution, level by level. sweep.hip is the same for a GPU.

use std::ops::Range;

use wavelane_hal::{Buffer, DevicePtr, Field, Slice, SliceMut};
use wavelane_kcache::{apply, mirrored};

use super::REFRESH;
use crate::host::HostPattern;
use crate::kernels::{Family, THREADS, Uses, Variant};
use crate::long_sum::sum_in_runs;
use crate::memory::{collected, zeroed};
use crate::parallel::{self, Shared};
use crate::{HostCsr, Result, Sparse};

const WIDEST_GROUP: usize = 32;
const ENTRIES_PER_LANE: usize = 2;
/// A level with work for at most this many threads is not worth a launch of its own.
const SMALL_LEVEL: usize = 2 * THREADS;

/// Mirrors `Params` in sweep.hip.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Params {
    level_starts: DevicePtr,
    order: DevicePtr,
    offsets: DevicePtr,
    columns: DevicePtr,
    values: DevicePtr,
    inverse_diagonal: DevicePtr,
    x: DevicePtr,
    y: DevicePtr,
    #[hip("first_level end_level")]
    levels: [u32; 2],
    lanes: u32,
}

/// One launch: a large level, or small ones in a single block.
#[derive(Debug)]
struct Stage {
    levels: Range<usize>,
    threads: usize,
}

/// y\[i\] = (x\[i\] − Σ a\[i, j\] · y\[j\]) · inverse\[i\], with the rows stored level by level.
#[derive(Debug)]
pub(super) struct Sweep<T> {
    level_starts: Buffer<u32>,
    order: Buffer<u32>,
    offsets: Buffer<u32>,
    columns: Buffer<u32>,
    values: Buffer<T>,
    inverse_diagonal: Buffer<T>,
    stages: Vec<Stage>,
    lanes: usize,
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
        let (order, level_starts) = schedule(&strict.pattern, sequence)?;
        let ordered = HostCsr::from_rows([size; 2], &|rows, part| {
            order[rows].iter().try_for_each(|&row| part.push_row(strict.row(row as usize)))
        })?;
        let mean = strict.nnz() / size.max(1);
        let lanes = (mean / ENTRIES_PER_LANE).clamp(1, WIDEST_GROUP).next_power_of_two();
        let inverse = collected(order.iter().map(|&row| inverse(row as usize)))?;
        Ok(Self {
            level_starts: stream.upload(&level_starts)?,
            order: stream.upload(&order)?,
            offsets: stream.upload(&ordered.pattern.offsets)?,
            columns: stream.upload(&ordered.pattern.columns)?,
            values: stream.upload(ordered.values())?,
            inverse_diagonal: stream.upload(&inverse)?,
            stages: stages(&level_starts, lanes),
            lanes,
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
        if sparse.is_cpu() {
            return self.run_on_host(
                sparse,
                x.map(<Slice<T>>::into_host).transpose()?,
                y.into_host()?,
            );
        }
        let mut uses = Uses::default();
        let params = Params {
            level_starts: uses.read(&self.level_starts),
            order: uses.read(&self.order),
            offsets: uses.read(&self.offsets),
            columns: uses.read(&self.columns),
            values: uses.read(&self.values),
            inverse_diagonal: uses.read(&self.inverse_diagonal),
            x: uses.of(x.map_or(y.access(), |x| x.access())),
            y: uses.of(y.access()),
            levels: [0; 2],
            lanes: self.lanes as u32,
        };
        self.stages.iter().try_for_each(|Stage { levels, threads }| {
            let params = Params { levels: [levels.start as u32, levels.end as u32], ..params };
            let blocks = if levels.len() > 1 { 1 } else { sparse.blocks_for(*threads) };
            // SAFETY: the caller's promise, and only a single block runs several levels.
            unsafe { sparse.launch(Variant(Family::Sweep, T::TYPE), blocks, &params, &uses) }
        })
    }

    fn run_on_host(&self, sparse: &Sparse, x: Option<&[T]>, y: &mut [T]) -> Result<()> {
        let [level_starts, order, offsets, columns] =
            [&self.level_starts, &self.order, &self.offsets, &self.columns]
                .map(|buffer| buffer.as_slice().into_host());
        let (level_starts, order, offsets, columns) = (level_starts?, order?, offsets?, columns?);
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
fn schedule(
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

fn stages(level_starts: &[u32], lanes: usize) -> Vec<Stage> {
    let mut stages: Vec<Stage> = Vec::new();
    for (level, bounds) in level_starts.windows(2).enumerate() {
        let threads = (bounds[1] - bounds[0]) as usize * lanes;
        match stages.last_mut() {
            Some(last) if last.threads.max(threads) <= SMALL_LEVEL => last.levels.end += 1,
            _ => stages.push(Stage { levels: level..level + 1, threads }),
        }
    }
    stages
}
