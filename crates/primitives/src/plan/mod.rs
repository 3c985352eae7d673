//! A solver's work as data: steps over a call's operands and scratch memory.
//!
//! An offer's time and workspace are read from its [`Plan`]. If the offer wins, the same steps are
//! loaded, and then run for each call.

mod run;

pub use run::{Accesses, Call, LoadedPlan, OriginParams, Running};

use wavelane_hal::{ElementType, Geometry, Properties};
use wavelane_kcache::Kernel;
use wavelane_kcache::select::cost::{LAUNCH_SECONDS, bytes_to_seconds};
use wavelane_kcache::select::{Declined, Offer, Problem};

use crate::cost::Costs;
use crate::{Memory, Place, Start, Tensor};
use run::Step;

/// Tensors in scratch memory start on a cache line.
pub const SCRATCH_ALIGNMENT: usize = 128;

/// A part of a plan, or why there can be none.
pub type Outcome<T = ()> = Result<T, Declined>;

/// The steps so far, for one device.
pub struct Plan<'a> {
    /// The device.
    pub device: &'a Properties,
    /// What things cost on it.
    pub costs: &'static Costs,
    steps: Vec<Step>,
    seconds: f64,
    surcharge: f64,
    scratch_in_use: usize,
    workspace: usize,
}

impl<'a> Plan<'a> {
    /// The offer to do what `write` adds to an empty plan.
    pub fn offer<P: Problem<Plan = LoadedPlan>>(
        variant: impl ToString,
        device: &'a Properties,
        write: impl FnOnce(&mut Self) -> Outcome,
    ) -> Outcome<Offer<P>> {
        let mut plan = Self::empty(device, Costs::of(device), 0);
        write(&mut plan)?;
        let Self { steps, seconds, surcharge, workspace, .. } = plan;
        Declined::unless(workspace < isize::MAX as usize, "needs too much workspace")?;
        let offer = Offer::<P>::new(variant, seconds, move |loader| {
            LoadedPlan::load(loader, steps, workspace).map(Box::new)
        });
        Ok(offer.workspace(workspace).surcharge(surcharge))
    }

    fn empty(device: &'a Properties, costs: &'static Costs, scratch_in_use: usize) -> Self {
        let (steps, workspace) = (Vec::new(), scratch_in_use);
        Self { device, costs, steps, seconds: 0.0, surcharge: 0.0, scratch_in_use, workspace }
    }

    /// A plan that could come next. Its scratch memory lies past what this one has in use.
    pub fn part(&self, write: impl FnOnce(&mut Self) -> Outcome) -> Outcome<Self> {
        let mut part = Self::empty(self.device, self.costs, self.scratch_in_use);
        write(&mut part).map(|()| part)
    }

    /// Adds a [part](Self::part). Later steps reuse its scratch memory.
    pub fn append(&mut self, part: Self) {
        self.steps.extend(part.steps);
        (self.seconds, self.surcharge) =
            (self.seconds + part.seconds, self.surcharge + part.surcharge);
        self.workspace = self.workspace.max(part.workspace);
    }

    /// Appends the quickest of some parts, and of equal ones the first. If none could be written, the
    /// last reason counts.
    pub fn append_quickest(&mut self, parts: Vec<Outcome<Self>>) -> Outcome {
        let best = any_of(parts)?.into_iter().min_by(|a, b| a.seconds.total_cmp(&b.seconds));
        best.map(|part| self.append(part)).ok_or(Declined::new("has no tile"))
    }

    /// Writes a [part](Self::part), and appends it.
    pub fn nest(&mut self, write: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        self.part(write).map(|part| self.append(part))
    }

    /// The estimated time of all the steps.
    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    /// Room in scratch memory.
    pub fn scratch_bytes(&mut self, bytes: usize) -> Place {
        let offset = self.scratch_in_use;
        let end = offset.saturating_add(bytes).checked_next_multiple_of(SCRATCH_ALIGNMENT);
        self.scratch_in_use = end.unwrap_or(usize::MAX);
        self.workspace = self.workspace.max(self.scratch_in_use);
        Place { memory: Memory::Scratch, start: Start::Aligned, offset: offset as isize }
    }

    /// A new tensor in scratch memory, packed with the axes in `order` from the finest. The first
    /// of them is padded to a multiple of `pitch`.
    pub fn scratch<const N: usize>(
        &mut self,
        element: ElementType,
        shape: [usize; N],
        order: [usize; N],
        pitch: usize,
    ) -> Tensor<Place, N> {
        self.scratch_copies(1, element, shape, order, pitch).first
    }

    /// As [`scratch`](Self::scratch), several times over.
    pub fn scratch_copies<const N: usize>(
        &mut self,
        count: usize,
        element: ElementType,
        shape: [usize; N],
        order: [usize; N],
        pitch: usize,
    ) -> Parts<N> {
        let (mut strides, mut len) = ([0; N], 1usize);
        for axis in order {
            strides[axis] = len as isize;
            let padded =
                if axis == order[0] { shape[axis].next_multiple_of(pitch) } else { shape[axis] };
            len = len.saturating_mul(padded);
        }
        let at = self.scratch_bytes(len.saturating_mul(count).saturating_mul(element.size()));
        Parts { first: Tensor { at, element, rank: N, shape, strides }, count, stride: len }
    }

    /// The time of a launch that only moves this many bytes.
    pub fn streaming_seconds(&self, bytes: usize) -> f64 {
        LAUNCH_SECONDS + self.costs.streaming * bytes_to_seconds(self.device, bytes)
    }

    /// The time of a launch that computes for this long while it moves this many bytes.
    pub fn overlapped_seconds(&self, computing: f64, bytes: usize) -> f64 {
        let moving = self.streaming_seconds(bytes);
        computing.max(moving) + self.costs.unhidden_share * computing.min(moving)
    }

    /// Adds time that no step accounts for.
    pub fn delay(&mut self, seconds: f64) {
        self.seconds += seconds;
    }

    /// Adds time that only a fused epilogue takes, and that tuning therefore does not see.
    pub fn surcharge(&mut self, seconds: f64) {
        self.surcharge += seconds;
    }

    /// Adds a kernel. Most plans lose, so `describe` is called only on loading. It gives the kernel,
    /// its geometry, and a function that fills its `Params`. Those must keep the kernel within the
    /// call's operands and this plan's scratch memory.
    pub fn launch<P: Copy, F>(
        &mut self,
        seconds: f64,
        describe: impl FnOnce() -> (Kernel, Geometry, F) + Send + 'static,
    ) where
        F: Fn(&Running<'_>) -> wavelane_kcache::Result<P> + Send + Sync + 'static,
    {
        self.seconds += seconds;
        self.steps.push(Step::launch(describe));
    }

    /// Adds work for the CPU, which is called only if all the memory is the host's.
    pub fn on_host(&mut self, seconds: f64, work: impl Fn(&Running<'_>) + Send + Sync + 'static) {
        self.seconds += seconds;
        self.steps.push(Step::on_host(work));
    }
}

/// The offers that were made, or the last reason for making none.
pub fn any_of<T>(attempts: impl IntoIterator<Item = Outcome<T>>) -> Outcome<Vec<T>> {
    let (mut offers, mut refusal) = (Vec::new(), None);
    for attempt in attempts {
        match attempt {
            Ok(offer) => offers.push(offer),
            Err(declined) => refusal = Some(declined),
        }
    }
    refusal.filter(|_| offers.is_empty()).map_or(Ok(offers), Err)
}

/// Tensors of one layout, one after another.
#[derive(Debug, Clone, Copy)]
pub struct Parts<const N: usize> {
    /// The first.
    pub first: Tensor<Place, N>,
    /// How many there are.
    pub count: usize,
    /// Elements from one to the next.
    pub stride: usize,
}

impl<const N: usize> From<Tensor<Place, N>> for Parts<N> {
    fn from(first: Tensor<Place, N>) -> Self {
        Self { first, count: 1, stride: 0 }
    }
}

#[cfg(test)]
mod tests {
    use wavelane_hal::Device;

    use super::*;

    #[test]
    fn the_parts_of_a_plan_add_their_times_and_share_their_scratch() {
        let device = Device::cpu();
        let mut plan = Plan::empty(device.properties(), Costs::of(device.properties()), 0);
        plan.scratch_bytes(100);
        for bytes in [256, 1024, 1] {
            let outcome = plan.nest(|part| {
                assert_eq!(part.scratch_bytes(bytes).offset, 128);
                part.on_host(2.0, |_| ());
                part.surcharge(1.0);
                Ok(())
            });
            assert!(outcome.is_ok());
        }
        assert_eq!((plan.seconds, plan.surcharge), (6.0, 3.0));
        assert_eq!((plan.steps.len(), plan.workspace), (3, 128 + 1024));
    }
}
