//! Classical coarsening: PMIS, and extended+i interpolation.

use wavelane_hal::{Buffer, DevicePtr, Field};
use wavelane_kcache::{apply, mirrored};

use super::Fine;
use crate::Result;
use crate::device::product::Factors;
use crate::device::{CsrParams, DevicePattern, Figures, PatternParams};
use crate::host::MOST_ENTRIES;
use crate::kernels::{Family, Uses, Variant};

#[apply(mirrored!)]
#[derive(Clone, Copy, Default)]
#[repr(u32)]
enum Task {
    /// Marks the strong entries, and counts the points that each one influences.
    #[default]
    Classify,
    /// Hubs are coarse, and points without influence are fine.
    Begin,
    /// Of two undecided neighbours, the one with less influence is beaten.
    Compete,
    /// Those that were not become coarse.
    Win,
    /// Those that depend on one become fine. Counts the rest.
    Follow,
    /// Each coarse point itself, and the coarse points that each fine one depends on.
    Reach,
    /// Each fine point's sums for its sources, and for itself.
    Weigh,
    /// The sources with the largest sums.
    Choose,
    /// The prolongator's values.
    Truncate,
}

#[apply(mirrored!)]
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Params {
    a: CsrParams,
    inverse: DevicePtr,
    reached: PatternParams,
    kept: PatternParams,
    links: DevicePtr,
    points: DevicePtr,
    influences: DevicePtr,
    numbers: DevicePtr,
    into: DevicePtr,
    figures: DevicePtr,
    weights: DevicePtr,
    diagonals: DevicePtr,
    values: DevicePtr,
    strength: f64,
    longest: u32,
    task: Task,
}

/// What a refresh keeps of a level's coarse points.
#[derive(Debug)]
pub(super) struct Splitting {
    links: Buffer<u8>,
    /// The coarse points before each point, and then all of them.
    numbers: Buffer<u32>,
    /// Each point's coarse points within two strong steps.
    sources: DevicePattern,
}

struct Sums<T> {
    weights: Buffer<T>,
    diagonals: Buffer<T>,
}

impl<'a, T: Field> Fine<'a, T> {
    /// Also the prolongator's pattern. There is nothing if the next level would be no smaller.
    pub(super) fn split(self, strength: f64) -> Result<Option<(Splitting, DevicePattern)>> {
        let (mut links, mut numbers) = self.elect(strength)?;
        let (sparse, coarse) = (self.sparse, self.sparse.count_up(&mut numbers, MOST_ENTRIES)?.sum);
        if !(1..self.rows()).contains(&coarse) {
            return Ok(None);
        }
        let reached = self.count_and_list(coarse, |offsets, into| {
            // SAFETY: the task lists what it has counted.
            unsafe {
                sparse.launch_over(Variant(Family::Classical, T::TYPE), self.rows(), |uses| {
                    Params {
                        reached: PatternParams {
                            offsets: uses.read(offsets),
                            ..Default::default()
                        },
                        links: uses.write(&mut links),
                        numbers: uses.read(&numbers),
                        into: uses.write(into),
                        ..self.classical_params(uses, Task::Reach)
                    }
                })
            }
        })?;
        let factors = Factors { a: self.csr.pattern, links: Some(&links), b: &reached };
        let splitting =
            Splitting { sources: factors.product(sparse, MOST_ENTRIES)?, links, numbers };
        let Sums { weights, .. } = self.weigh(&splitting)?;
        let prolongator = self.count_and_list(coarse, |offsets, into| {
            // SAFETY: the task lists what it has counted.
            unsafe {
                sparse.launch_over(Variant(Family::Classical, T::TYPE), self.rows(), |uses| {
                    Params {
                        reached: splitting.sources.params(uses),
                        kept: PatternParams { offsets: uses.read(offsets), ..Default::default() },
                        weights: uses.read(&weights),
                        into: uses.write(into),
                        ..self.classical_params(uses, Task::Choose)
                    }
                })
            }
        })?;
        Ok(Some((splitting, prolongator)))
    }

    /// The values of the prolongator, whose pattern came with the splitting.
    pub(super) fn interpolated(
        self,
        splitting: &Splitting,
        prolongator: &DevicePattern,
    ) -> Result<Buffer<T>> {
        let (sparse, Sums { weights, diagonals }) = (self.sparse, self.weigh(splitting)?);
        let mut values = sparse.stream().zeros(prolongator.entries())?;
        // SAFETY: each of the prolongator's entries is one of the sources.
        unsafe {
            sparse.launch_over(Variant(Family::Classical, T::TYPE), self.rows(), |uses| Params {
                reached: splitting.sources.params(uses),
                kept: prolongator.params(uses),
                numbers: uses.read(&splitting.numbers),
                weights: uses.read(&weights),
                diagonals: uses.read(&diagonals),
                values: uses.write(&mut values),
                ..self.classical_params(uses, Task::Truncate)
            })
        }?;
        Ok(values)
    }

    /// The strong links, and a one for each coarse point.
    fn elect(self, strength: f64) -> Result<(Buffer<u8>, Buffer<u32>)> {
        let (sparse, stream, rows) = (self.sparse, self.sparse.stream(), self.rows());
        let (mut links, mut numbers) = (stream.zeros(self.matrix.nnz())?, stream.zeros(rows + 1)?);
        let (mut points, mut influences) = (stream.zeros::<u8>(rows)?, stream.zeros::<u32>(rows)?);
        let mut tasks = &[Task::Classify, Task::Begin, Task::Compete, Task::Win, Task::Follow][..];
        loop {
            let mut undecided = Figures::new(stream)?;
            for &task in tasks {
                // SAFETY: each array has an element for each row or for each entry.
                unsafe {
                    sparse.launch_over(Variant(Family::Classical, T::TYPE), rows, |uses| Params {
                        links: uses.write(&mut links),
                        points: uses.write(&mut points),
                        influences: uses.write(&mut influences),
                        numbers: uses.write(&mut numbers),
                        figures: undecided.address(uses),
                        strength,
                        ..self.classical_params(uses, task)
                    })
                }?;
            }
            if undecided.read(stream)? == [0] {
                return Ok((links, numbers));
            }
            tasks = &[Task::Compete, Task::Win, Task::Follow];
        }
    }

    fn weigh(self, Splitting { links, numbers, sources }: &Splitting) -> Result<Sums<T>> {
        let (sparse, stream) = (self.sparse, self.sparse.stream());
        let mut sums = Sums {
            weights: stream.zeros(sources.entries())?,
            diagonals: stream.zeros(self.rows())?,
        };
        // SAFETY: the splitting was made for a pattern of these sizes.
        unsafe {
            sparse.launch_over(Variant(Family::Classical, T::TYPE), self.rows(), |uses| Params {
                reached: sources.params(uses),
                links: uses.read(links),
                numbers: uses.read(numbers),
                weights: uses.write(&mut sums.weights),
                diagonals: uses.write(&mut sums.diagonals),
                ..self.classical_params(uses, Task::Weigh)
            })
        }?;
        Ok(sums)
    }

    /// `launch` writes each row's length, and then, given the offsets, its columns.
    fn count_and_list(
        self,
        width: usize,
        mut launch: impl FnMut(Option<&Buffer<u32>>, &mut Buffer<u32>) -> Result<()>,
    ) -> Result<DevicePattern> {
        let mut lengths = self.sparse.stream().zeros(self.rows() + 1)?;
        launch(None, &mut lengths)?;
        let mut pattern = self.sparse.with_lengths(lengths, width, MOST_ENTRIES)?;
        launch(Some(&pattern.offsets), &mut pattern.columns).map(|()| pattern)
    }

    fn classical_params(self, uses: &mut Uses<'a>, task: Task) -> Params {
        let (a, inverse) = (self.csr.params(uses), uses.read(self.inverse));
        Params { a, inverse, longest: self.longest_ordinary_row(), task, ..Params::default() }
    }
}
