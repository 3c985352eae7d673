//! Grouping nodes into aggregates. All nodes decide at once, by priorities that depend only on
//! their numbers, so the result repeats.

use wavelane_hal::{Buffer, DevicePtr, Field};
use wavelane_kcache::{apply, mirrored};

use super::Fine;
use crate::device::{DevicePattern, Figures, PatternParams};
use crate::host::{MOST_ENTRIES, check_size};
use crate::kernels::Family;
use crate::preconditioner::amg::strength::Link;
use crate::{Result, Sparse};

/// A root needs so many free strong neighbours, in the first election and in the second. The first
/// leaves gaps, and aggregates that swallowed them would be too large.
const FEWEST_NEIGHBOURS: [u32; 2] = [1, 2];

#[apply(mirrored!)]
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
enum Task {
    /// Each hub is an aggregate of its own, and all other nodes are free.
    Begin,
    /// A free node with enough free neighbours gets a priority.
    Nominate,
    /// The highest state among a free node and its neighbours.
    Look,
    /// The highest within two links becomes a root, and those near a root are out. Counts the rest.
    Decide,
    /// Roots take their free neighbours.
    Gather,
    /// A free node joins the aggregate that it is most tied to.
    Join,
    /// One for each root, and each row's length in the tentative prolongator.
    Count,
    /// That prolongator's columns.
    List,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Params {
    a: PatternParams,
    links: DevicePtr,
    ties: DevicePtr,
    owners: DevicePtr,
    states: DevicePtr,
    nearby: DevicePtr,
    new_owners: DevicePtr,
    numbers: DevicePtr,
    offsets: DevicePtr,
    columns: DevicePtr,
    figures: DevicePtr,
    block: u32,
    vectors: u32,
    longest: u32,
    fewest: u32,
    wanted: u32,
    task: Task,
}

/// What is known of each entry.
pub(super) struct Links {
    pub kinds: Buffer<u8>,
    pub ties: Buffer<f32>,
}

struct Aggregator<'a> {
    sparse: &'a Sparse,
    pattern: &'a DevicePattern,
    links: &'a Links,
    /// The current ones, and room for the next.
    owners: [Buffer<u32>; 2],
    states: Buffer<u32>,
    nearby: Buffer<u32>,
    numbers: Buffer<u32>,
    offsets: Buffer<u32>,
    columns: Buffer<u32>,
    undecided: Figures<1>,
    block: usize,
    vectors: usize,
    longest: u32,
    fewest: u32,
    wanted: Link,
}

impl Links {
    /// The pattern in which each unknown has all the coarse unknowns of its aggregate. A node
    /// without neighbours is left out, since smoothing solves for it.
    pub fn tentative<T: Field>(
        &self,
        fine: Fine<'_, T>,
        block: usize,
        vectors: usize,
    ) -> Result<DevicePattern> {
        let (sparse, stream, nodes) = (fine.sparse, fine.sparse.stream(), fine.rows() / block);
        let zeros = || stream.zeros(nodes);
        let mut own = Aggregator {
            sparse,
            pattern: fine.csr.pattern,
            links: self,
            owners: [zeros()?, zeros()?],
            states: zeros()?,
            nearby: zeros()?,
            numbers: zeros()?,
            offsets: stream.zeros(fine.rows() + 1)?,
            columns: stream.zeros(0)?,
            undecided: Figures::new(stream)?,
            block,
            vectors,
            longest: fine.longest_ordinary_row(),
            fewest: 0,
            wanted: Link::STRONG,
        };
        own.run(Task::Begin)?;
        FEWEST_NEIGHBOURS.into_iter().try_for_each(|fewest| own.elect(fewest))?;
        for wanted in [Link::STRONG, Link::COUPLED] {
            own.wanted = wanted;
            own.run(Task::Join)?;
        }
        own.run(Task::Count)?;
        let width = vectors * sparse.count_up(&mut own.numbers, MOST_ENTRIES)?.sum;
        check_size([width as u128; 2], 0)?;
        own.columns = stream.zeros(sparse.count_up(&mut own.offsets, MOST_ENTRIES)?.sum)?;
        own.run(Task::List)?;
        Ok(DevicePattern {
            width,
            offsets: own.offsets,
            columns: own.columns,
            longest_row: vectors,
        })
    }
}

impl Aggregator<'_> {
    fn elect(&mut self, fewest: u32) -> Result<()> {
        self.fewest = fewest;
        self.run(Task::Nominate)?;
        loop {
            self.undecided = Figures::new(self.sparse.stream())?;
            self.run(Task::Look)?;
            self.run(Task::Decide)?;
            if self.undecided.read(self.sparse.stream())? == [0] {
                return self.run(Task::Gather);
            }
        }
    }

    fn run(&mut self, task: Task) -> Result<()> {
        let [owners, new_owners] = &mut self.owners;
        // SAFETY: each array has an element for each node, row or entry, an owner is a node, and the
        // columns have been counted by the time that they are listed.
        unsafe {
            self.sparse.launch_over(Family::Aggregate.untyped(), owners.len(), |uses| Params {
                a: self.pattern.params(uses),
                links: uses.read(&self.links.kinds),
                ties: uses.read(&self.links.ties),
                owners: uses.read(&*owners),
                states: uses.write(&mut self.states),
                nearby: uses.write(&mut self.nearby),
                new_owners: uses.write(new_owners),
                numbers: uses.write(&mut self.numbers),
                offsets: uses.write(&mut self.offsets),
                columns: uses.write(&mut self.columns),
                figures: self.undecided.address(uses),
                block: self.block as u32,
                vectors: self.vectors as u32,
                longest: self.longest,
                fewest: self.fewest,
                wanted: self.wanted.0.into(),
                task,
            })
        }?;
        if matches!(task, Task::Begin | Task::Gather | Task::Join) {
            self.owners.reverse();
        }
        Ok(())
    }
}
