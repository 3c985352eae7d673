//! The elements of a vector that a rank's rows need from other ranks.

use bytemuck::Pod;

use super::Partition;
use super::ranks::Neighbour;
use crate::Result;
use crate::error::expect_size;
use crate::memory::{collected, zeroed};

#[derive(Debug)]
pub(super) struct Halo {
    /// How the vector is shared.
    pub partition: Partition,
    /// The other ranks' elements that this one needs, in rising order.
    pub ghosts: Vec<u64>,
    sources: Vec<Neighbour>,
    /// The positions of this rank's elements that each target needs, one target after another.
    pub wanted: Vec<usize>,
    pub targets: Vec<Neighbour>,
}

impl Halo {
    /// Collective.
    pub fn new(partition: &Partition, ghosts: Vec<u64>) -> Result<Self> {
        let sources = partition.owners(&ghosts, |&ghost| ghost);
        let (targets, wanted) = partition.ranks().deliver(&sources, &ghosts)?;
        let first = partition.own().start;
        let wanted = collected(wanted.into_iter().map(|index| (index - first) as usize))?;
        Ok(Self { partition: partition.clone(), ghosts, sources, wanted, targets })
    }

    /// Sends the wanted elements and receives the ghosts, while other work goes on.
    pub fn exchange<V: Pod>(
        &self,
        wanted: &[V],
        ghosts: &mut [V],
        meanwhile: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let ranks = self.partition.ranks();
        ranks.exchange((&self.targets, wanted), (&self.sources, ghosts), meanwhile)
    }

    /// The ghosts of a vector on the host. Collective.
    pub fn fetch<V: Pod>(&self, own: &[V]) -> Result<Vec<V>> {
        expect_size("the length of this rank's share", own.len(), self.partition.own_len())?;
        let wanted = collected(self.wanted.iter().map(|&position| own[position]))?;
        let mut ghosts = zeroed(self.ghosts.len())?;
        self.exchange(&wanted, &mut ghosts, &mut || Ok(()))?;
        Ok(ghosts)
    }
}
