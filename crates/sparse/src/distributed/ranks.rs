//! The processes of a solve, and what they do together.

use std::fmt::{self, Display};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use bytemuck::{Pod, bytes_of, cast_slice, cast_slice_mut};
use mpi::traits::Communicator;
use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};
use wavelane_hal::{Choice, Device, DeviceRequest, Discovery, SliceMut, c64};

use super::link::{Link, Traffic};
use crate::error::invalid;
use crate::memory::zeroed;
use crate::{Error, Reduction, Result, Sparse};

/// Another rank, and how many elements of an array go to it or come from it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Neighbour {
    pub rank: usize,
    pub len: usize,
}

/// The processes of a communicator. Its messages never mix with the caller's own. Clones share it.
///
/// It serves one thread at a time, and only the one that made it unless MPI was started with
/// `Threading::Serialized` or more.
#[derive(Clone)]
pub struct Ranks {
    link: Arc<Mutex<Link>>,
    rank: usize,
    count: usize,
    rank_on_node: usize,
    count_on_node: usize,
}

impl Ranks {
    /// The ranks of an intra-communicator. Collective.
    pub fn new(communicator: &impl Communicator) -> Result<Self> {
        let link = Arc::new(Mutex::new(Link::new(communicator)?));
        let node = communicator.split_shared(communicator.rank());
        Ok(Self {
            link,
            rank: communicator.rank() as usize,
            count: communicator.size() as usize,
            rank_on_node: node.rank() as usize,
            count_on_node: node.size() as usize,
        })
    }

    /// This process's number, from zero.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many processes there are.
    pub fn count(&self) -> usize {
        self.count
    }

    /// How many of them share this one's machine, and so its cores.
    pub fn count_on_node(&self) -> usize {
        self.count_on_node
    }

    /// What this rank has sent so far.
    pub fn traffic(&self) -> Traffic {
        self.link.lock().traffic
    }

    /// The device that `WAVELANE_DEVICE` names, or else [this rank's own](Self::open).
    pub fn device(&self) -> Result<Device> {
        Ok(self.open(&Discovery::from_env(), DeviceRequest::from_env()?)?.device)
    }

    /// As [`Discovery::open`], but the automatic choice for a machine's Nth rank is its Nth GPU.
    /// Further ranks start again from the first. Integrated GPUs count only if there is no other.
    pub fn open(&self, discovery: &Discovery, request: DeviceRequest) -> Result<Choice> {
        if request != DeviceRequest::Auto {
            return Ok(discovery.open(request)?);
        }
        let mut gpus = discovery.inventory().devices;
        gpus.retain(|device| !device.is_cpu());
        if gpus.iter().any(|gpu| !gpu.properties().integrated) {
            gpus.retain(|gpu| !gpu.properties().integrated);
        }
        if gpus.iter().any(|gpu| gpu.compiler_library().is_ok()) {
            gpus.retain(|gpu| gpu.compiler_library().is_ok());
        } else {
            // Only prebuilt kernels could make them usable, which the usual choice knows about.
            let usual = discovery.open(request)?;
            if usual.device.is_cpu() {
                return Ok(usual);
            }
        }
        let own = gpus.get(self.rank_on_node % gpus.len().max(1));
        Ok(discovery.open(own.map_or(request, |gpu| gpu.id().into()))?)
    }

    /// Does some work on every rank. If it fails or panics on any, it ends on the others at their
    /// next collective call, and all return the same [`Error::Rank`]. Collective.
    ///
    /// Calls may nest. Once a collective call inside has failed, all later ones do, until the
    /// outermost has returned. MPI calls of one's own cannot be interrupted, and belong outside.
    pub fn together<R, E: From<Error> + Display>(
        &self,
        work: impl FnOnce() -> Result<R, E>,
    ) -> Result<R, E> {
        self.link.lock().enter()?;
        let outcome = catch_unwind(AssertUnwindSafe(work));
        let failure = match &outcome {
            Ok(result) => result.as_ref().err().map(|error| format!("{error:#}")),
            Err(_) => Some("it panicked".to_owned()),
        };
        let verdict = self.link.lock().leave(failure);
        let result = outcome.unwrap_or_else(|panic| resume_unwind(panic));
        verdict?;
        result
    }

    /// Each rank's value, in the order of the ranks. Collective.
    pub fn all_gather<V: Pod>(&self, own: V) -> Result<Vec<V>> {
        let mut all = vec![own; self.count];
        self.link.lock().all_gather(bytes_of(&own), cast_slice_mut(&mut all))?;
        Ok(all)
    }

    pub(crate) fn add_up(&self, values: &mut [f64]) -> Result<()> {
        self.link.lock().sum(values)
    }

    /// Makes sure that no rank has failed so far.
    pub(crate) fn barrier(&self) -> Result<()> {
        self.link.lock().barrier()
    }

    pub(crate) fn expect_same(&self, what: &'static str, fingerprint: u64) -> Result<()> {
        let all = self.all_gather(fingerprint)?;
        match all.iter().position(|&other| other != all[0]) {
            Some(rank) => Err(invalid(what, format!("it differs between ranks 0 and {rank}"))),
            None => Ok(()),
        }
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.link, &other.link)
    }

    /// Sends consecutive parts of one array, and fills those of another.
    pub(super) fn exchange<V: Pod>(
        &self,
        (targets, outgoing): (&[Neighbour], &[V]),
        (sources, incoming): (&[Neighbour], &mut [V]),
        meanwhile: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let (mut outgoing, mut incoming) = (cast_slice(outgoing), cast_slice_mut(incoming));
        let part = |other: &Neighbour| ..other.len * size_of::<V>();
        self.link.lock().exchange(
            &mut targets.iter().map_while(|to| Some((to.rank, outgoing.split_off(part(to))?))),
            &mut sources.iter().map_while(|by| Some((by.rank, incoming.split_off_mut(part(by))?))),
            meanwhile,
        )
    }

    /// As `exchange`, for ranks that do not know what to expect. What arrives is in rank order.
    pub(super) fn deliver<V: Pod>(
        &self,
        targets: &[Neighbour],
        outgoing: &[V],
    ) -> Result<(Vec<Neighbour>, Vec<V>)> {
        let (mut to_each, mut from_each) = (vec![0; self.count], vec![0; self.count]);
        targets.iter().for_each(|target| to_each[target.rank] = target.len as u64);
        self.link.lock().all_to_all(&to_each, &mut from_each)?;
        let sources = from_each.iter().enumerate().filter(|&(_, &len)| len > 0);
        let sources: Vec<_> =
            sources.map(|(rank, &len)| Neighbour { rank, len: len as usize }).collect();
        let mut incoming = zeroed(from_each.iter().sum::<u64>() as usize)?;
        self.exchange((targets, outgoing), (&sources, &mut incoming), &mut || Ok(()))?;
        Ok((sources, incoming))
    }
}

impl Reduction for Ranks {
    fn sum(&self, sparse: &Sparse, values: SliceMut<'_, c64>) -> Result<()> {
        let mut host: SmallVec<[c64; 32]> = smallvec![c64::default(); values.len()];
        sparse.stream().read(values.as_shared(), &mut host)?;
        self.add_up(cast_slice_mut(&mut host))?;
        Ok(sparse.stream().write(&host, values)?)
    }

    fn together(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        Self::together(self, work)
    }
}

impl fmt::Debug for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rank {} of {}", self.rank, self.count)
    }
}
