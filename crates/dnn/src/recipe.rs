//! How solvers describe their work: as steps over the call's tensors and scratch memory.
//!
//! A solver's function runs twice. The first run only adds up time and scratch memory, for the
//! offer. If the offer wins, the second run keeps the steps, and they become the plan.

use wavelane_hal::{Access, Device, DevicePtr, ElementType, Geometry, Properties};
use wavelane_kcache::select::cost::{LAUNCH_SECONDS, bytes_to_seconds};
use wavelane_kcache::select::{Declined, Offer};
use wavelane_kcache::{Error, Handle, Kernel, Launch, Loader, Result};
use wavelane_primitives::Context;

use crate::Blend;
use crate::epilogue::{Accesses, Finishing, PlacedFinishing};
use crate::form::{Ending, Form, Pieces};
use crate::tensor::{Memory, Parts, Tensor};

/// Tensors in scratch memory start on a cache line.
const SCRATCH_ALIGNMENT: usize = 128;

pub(crate) type Outcome<T = ()> = Result<T, Declined>;
type Step = Box<dyn Fn(&Running<'_>) -> Result<()> + Send + Sync>;
type Unloaded = Box<dyn FnOnce(Loader<'_>) -> Result<Step>>;

pub(crate) struct Recipe<'a> {
    pub device: &'a Properties,
    seconds: f64,
    surcharge: f64,
    scratch_in_use: usize,
    workspace: usize,
    /// `None` while estimating.
    steps: Option<Vec<Unloaded>>,
}

impl<'a> Recipe<'a> {
    fn new(device: &'a Properties, steps: Option<Vec<Unloaded>>) -> Self {
        Self { device, seconds: 0.0, surcharge: 0.0, scratch_in_use: 0, workspace: 0, steps }
    }

    /// The offer to do what `write` describes.
    pub fn offer(
        variant: impl ToString,
        &form: &Form,
        device: &Properties,
        write: impl Fn(&mut Recipe<'_>, &Form) -> Outcome + Send + 'static,
    ) -> Outcome<Offer<Form>> {
        let mut estimate = Recipe::new(device, None);
        write(&mut estimate, &form)?;
        let Recipe { seconds, surcharge, workspace, .. } = estimate;
        Declined::unless(workspace < isize::MAX as usize, "needs too much workspace")?;
        let build = move |loader: Loader<'_>| {
            let mut recipe = Recipe::new(loader.device().properties(), Some(Vec::new()));
            write(&mut recipe, &form).map_err(|declined| Error::NoSolver {
                problem: "a piece of the convolution".to_owned(),
                reasons: declined.to_string(),
            })?;
            let steps = recipe.steps.into_iter().flatten().map(|step| step(loader));
            let workspace = recipe.workspace.max(workspace);
            Ok(Box::new(Plan { steps: steps.collect::<Result<_>>()?, workspace }))
        };
        Ok(Offer::<Form>::new(variant, seconds, build).workspace(workspace).surcharge(surcharge))
    }

    /// A new tensor in scratch memory, packed with the axes in `order` from the finest. The first
    /// of them is padded to a multiple of `pitch`.
    pub fn scratch(
        &mut self,
        element: ElementType,
        shape: [usize; 6],
        order: [usize; 6],
        pitch: usize,
    ) -> Tensor {
        self.scratch_copies(1, element, shape, order, pitch).first
    }

    /// As [`scratch`](Self::scratch), several times over.
    pub fn scratch_copies(
        &mut self,
        count: usize,
        element: ElementType,
        shape: [usize; 6],
        order: [usize; 6],
        pitch: usize,
    ) -> Parts {
        let (mut strides, mut len) = ([0; 6], 1usize);
        for axis in order {
            strides[axis] = len as isize;
            let padded =
                if axis == order[0] { shape[axis].next_multiple_of(pitch) } else { shape[axis] };
            len = len.saturating_mul(padded);
        }
        let offset = self.scratch_in_use;
        let end = offset.saturating_add(len.saturating_mul(count).saturating_mul(element.size()));
        self.scratch_in_use = end.checked_next_multiple_of(SCRATCH_ALIGNMENT).unwrap_or(usize::MAX);
        self.workspace = self.workspace.max(self.scratch_in_use);
        let (memory, offset) = (Memory::Scratch, offset as isize);
        let first = Tensor { memory, memory_is_aligned: true, element, offset, shape, strides };
        Parts { first, count, stride: len }
    }

    /// What some steps would take, if they can be done. They are not added.
    pub fn seconds_of(&self, write: impl FnOnce(&mut Self) -> Outcome) -> Option<f64> {
        let mut estimate = Self::new(self.device, None);
        write(&mut estimate).ok().map(|()| estimate.seconds)
    }

    /// Later steps may reuse the scratch memory that `write` takes.
    pub fn scoped(&mut self, write: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let in_use = self.scratch_in_use;
        write(self)?;
        self.scratch_in_use = in_use;
        Ok(())
    }

    /// Describes each piece in turn, given its number.
    pub fn each_piece(
        &mut self,
        pieces: &Pieces,
        write: impl Fn(&mut Self, usize, Form) -> Outcome,
    ) -> Outcome {
        let piece = |recipe: &mut Self, index| {
            recipe.scoped(|recipe| write(recipe, index, pieces.nth(index)))
        };
        let (count, seconds, surcharge) = (pieces.count(), self.seconds, self.surcharge);
        if self.steps.is_some() || count == 1 {
            return (0..count).try_for_each(|index| piece(self, index));
        }
        // The first and the last have every shape that there is.
        piece(self, 0)?;
        let between = (count - 2) as f64;
        self.seconds += (self.seconds - seconds) * between;
        self.surcharge += (self.surcharge - surcharge) * between;
        piece(self, count - 1)
    }

    /// The time of a launch that only moves this many bytes.
    pub fn streaming_seconds(&self, bytes: usize) -> f64 {
        const SHARE_OF_PEAK: f64 = 0.8;
        LAUNCH_SECONDS + bytes_to_seconds(self.device, bytes) / SHARE_OF_PEAK
    }

    /// The time of a launch that computes for this long while it moves this many bytes.
    pub fn overlapped_seconds(&self, computing: f64, bytes: usize) -> f64 {
        const UNHIDDEN_SHARE: f64 = 0.2;
        let moving = self.streaming_seconds(bytes);
        computing.max(moving) + UNHIDDEN_SHARE * computing.min(moving)
    }

    /// Adds time that only a fused epilogue takes, and that tuning therefore does not see.
    pub fn surcharge(&mut self, seconds: f64) {
        self.surcharge += seconds;
    }

    /// Adds a kernel. `describe` gives it, its geometry, and a function that fills its `Params`,
    /// which must keep the kernel within the call's tensors and this recipe's scratch memory.
    pub fn launch<P: Copy, F>(
        &mut self,
        seconds: f64,
        describe: impl FnOnce() -> (Kernel, Geometry, F),
    ) where
        F: Fn(&Running<'_>) -> Result<P> + Send + Sync + 'static,
    {
        self.seconds += seconds;
        let Some(steps) = &mut self.steps else { return };
        let (kernel, geometry, params) = describe();
        steps.push(Box::new(move |loader| {
            let launch: Launch = loader.prepare(&kernel, geometry)?;
            Ok(Box::new(move |running| {
                // SAFETY: only `Plan::run` makes a `Running`, and its caller vouches for the tensors.
                unsafe { launch.run(running.handle.stream(), &params(running)?, &running.accesses) }
            }))
        }));
    }

    /// Adds work for the CPU, which is called only if all the memory is the host's.
    pub fn on_host(&mut self, seconds: f64, work: impl Fn(&Running<'_>) + Send + Sync + 'static) {
        self.seconds += seconds;
        let Some(steps) = &mut self.steps else { return };
        let step: Step = Box::new(move |running| {
            Ok(running.handle.stream().run_on_host(&running.accesses, || work(running))?)
        });
        steps.push(Box::new(|_| Ok(step)));
    }
}

/// The data of one call, in the order of its [`Form`].
pub(crate) struct Call<'a> {
    /// x, w and y.
    pub tensors: [Access<'a>; 3],
    pub finishing: PlacedFinishing,
    pub accesses: Accesses<'a>,
}

impl<'a> Call<'a> {
    pub fn new(form: &Form, tensors: [Access<'a>; 3], finishing: &Finishing<'a>) -> Self {
        let mut accesses = Accesses::from_slice(&tensors);
        finishing.declare(&mut accesses);
        let result = form.direction.arrange(tensors).1.address();
        Self { tensors, finishing: finishing.placed(result), accesses }
    }
}

pub(crate) struct Plan {
    steps: Vec<Step>,
    workspace: usize,
}

impl Plan {
    /// # Safety
    /// The call's tensors are laid out as in the plan's form, and its epilogue fits their result.
    pub unsafe fn run(&self, context: &Context, call: &Call<'_>) -> Result<()> {
        context.with_scratch(self.workspace, |scratch| {
            let scratch = scratch.map(|bytes| bytes.access());
            let [x, w, y] = call.tensors.map(|tensor| tensor.address());
            let memories = [x, w, y, scratch.map_or(DevicePtr::NULL, |scratch| scratch.address())];
            let accesses = call.accesses.iter().copied().chain(scratch).collect();
            let running =
                Running { handle: context, memories, finishing: call.finishing, accesses };
            self.steps.iter().filter(|_| context.computes()).try_for_each(|step| step(&running))
        })
    }
}

/// Where the tensors of a call are, while its steps run.
pub(crate) struct Running<'a> {
    handle: &'a Handle,
    memories: [DevicePtr; 4],
    finishing: PlacedFinishing,
    accesses: Accesses<'a>,
}

impl Running<'_> {
    pub fn device(&self) -> &Device {
        self.handle.device()
    }

    /// The address of index zero.
    pub fn address(&self, tensor: &Tensor) -> DevicePtr {
        self.memories[tensor.memory as usize].byte_offset(tensor.offset)
    }

    pub fn finishing(&self, ending: Ending) -> PlacedFinishing {
        let blend = match ending {
            Ending::Callers | Ending::Fused => return self.finishing,
            Ending::Continued => Blend::new(self.finishing.blend.alpha, 1.0),
            Ending::Overwrite => Blend::OVERWRITE,
            Ending::Accumulate => Blend::ACCUMULATE,
        };
        Finishing::from(blend).placed(DevicePtr::NULL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Convolution, Direction, Problem};

    #[test]
    fn an_estimate_counts_every_piece() {
        let (x, w) = ([5, 1, 1, 1], [1; 4]);
        let problem = Problem::new::<f32, 4>(Direction::Forward, &Convolution::new(), x, w, x);
        let (pieces, device) = (problem.unwrap().form().pieces(1), Device::cpu());
        let mut estimate = Recipe::new(device.properties(), None);
        let outcome = estimate.each_piece(&pieces, |recipe, _, _| {
            recipe.on_host(2.0, |_| ());
            recipe.surcharge(1.0);
            Ok(())
        });
        assert!(outcome.is_ok());
        assert_eq!((estimate.seconds, estimate.surcharge), (10.0, 5.0));
    }
}
