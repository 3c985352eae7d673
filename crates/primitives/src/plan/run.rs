//! Loading a plan's kernels, and running them on a call's data.

use smallvec::SmallVec;
use wavelane_hal::{Access, Device, DevicePtr, Geometry, Stream};
use wavelane_kcache::{Kernel, Launch, Loader, Result, apply, mirrored};

use crate::{Context, Ending, Epilogue, Memory, Place, Start, Tensor};

/// All that a call touches, with room for three operands, the workspace and an epilogue.
pub type Accesses<'a> = SmallVec<[Access<'a>; 12]>;

type Work = Box<dyn Fn(&Running<'_>) -> Result<()> + Send + Sync>;
type Run = Box<dyn Fn(&Running<'_>, &Launch) -> Result<()> + Send + Sync>;

pub(super) enum Step {
    Launch(Box<dyn FnOnce() -> (Kernel, Geometry, Run) + Send>),
    OnHost(Work),
}

enum Described {
    Launch(Box<Kernel>, Geometry, Run),
    OnHost(Work),
}

enum LoadedStep {
    Launch { kernel: String, launch: Launch, run: Run },
    OnHost(Work),
}

impl Step {
    pub fn launch<P: Copy, F>(
        describe: impl FnOnce() -> (Kernel, Geometry, F) + Send + 'static,
    ) -> Self
    where
        F: Fn(&Running<'_>) -> Result<P> + Send + Sync + 'static,
    {
        Self::Launch(Box::new(move || {
            let (kernel, geometry, params) = describe();
            let run: Run = Box::new(move |running, launch| {
                // SAFETY: only `LoadedPlan::run_in` makes a `Running`, and its caller vouches for it.
                let run = |params| unsafe { launch.run(running.stream, params, running.accesses) };
                // They are large, and so are left where they were made.
                params(running).as_ref().map_or_else(|error| Err(error.clone()), run)
            });
            (kernel, geometry, run)
        }))
    }

    pub fn on_host(work: impl Fn(&Running<'_>) + Send + Sync + 'static) -> Self {
        Self::OnHost(Box::new(move |running| {
            Ok(running.stream.run_on_host(running.accesses, || work(running))?)
        }))
    }

    fn described(self) -> Described {
        match self {
            Self::Launch(describe) => {
                let (kernel, geometry, run) = describe();
                Described::Launch(Box::new(kernel), geometry, run)
            }
            Self::OnHost(work) => Described::OnHost(work),
        }
    }
}

impl Described {
    fn kernel(&self) -> Option<&Kernel> {
        if let Self::Launch(kernel, ..) = self { Some(kernel) } else { None }
    }

    fn loaded(self, loader: Loader<'_>) -> Result<LoadedStep> {
        Ok(match self {
            Self::Launch(kernel, geometry, run) => {
                let launch = loader.prepare(&kernel, geometry)?;
                LoadedStep::Launch { kernel: kernel.name().to_owned(), launch, run }
            }
            Self::OnHost(work) => LoadedStep::OnHost(work),
        })
    }
}

/// The data of one call.
pub struct Call<'a> {
    /// Where each [operand](Memory::Operand) starts, or its list of addresses.
    pub operands: [DevicePtr; 3],
    /// What is done with the sums.
    pub epilogue: Epilogue<'a>,
    /// Those of the operands and the epilogue.
    pub accesses: Accesses<'a>,
}

/// A plan whose kernels are loaded. Running it looks nothing up, and allocates nothing.
pub struct LoadedPlan {
    steps: Vec<LoadedStep>,
    workspace: usize,
}

impl LoadedPlan {
    pub(super) fn load(loader: Loader<'_>, steps: Vec<Step>, workspace: usize) -> Result<Self> {
        let steps = Vec::from_iter(steps.into_iter().map(Step::described));
        loader.load_together(steps.iter().filter_map(Described::kernel));
        let steps = steps.into_iter().map(|step| step.loaded(loader));
        Ok(Self { steps: steps.collect::<Result<_>>()?, workspace })
    }

    /// The names of the kernels that it launches, in order.
    pub fn kernels(&self) -> Vec<String> {
        let name = |step: &LoadedStep| match step {
            LoadedStep::Launch { kernel, .. } => Some(kernel.clone()),
            LoadedStep::OnHost(_) => None,
        };
        self.steps.iter().filter_map(name).collect()
    }

    /// Runs it in the context's workspace.
    ///
    /// # Safety
    /// The call's operands are laid out as in the plan's problem, and its epilogue fits the result.
    #[inline]
    pub unsafe fn run(&self, context: &Context, call: &Call<'_>) -> Result<()> {
        context.with_scratch(self.workspace, |scratch| {
            // SAFETY: the caller's promise.
            unsafe { self.run_in(context, call, scratch.map(|bytes| bytes.access())) }
        })
    }

    /// Runs it in a part of the workspace that the caller has leased.
    ///
    /// # Safety
    /// As for [`run`](Self::run), and `scratch` writes to as many bytes as the plan's offer stated.
    #[inline]
    pub unsafe fn run_in(
        &self,
        context: &Context,
        call: &Call<'_>,
        scratch: Option<Access<'_>>,
    ) -> Result<()> {
        let mut with_scratch = Accesses::new();
        if let Some(scratch) = scratch {
            with_scratch.extend_from_slice(&call.accesses[..]);
            with_scratch.push(scratch);
        }
        let running = Running {
            stream: context.stream(),
            operands: call.operands,
            scratch: scratch.map_or(DevicePtr::NULL, |scratch| scratch.address()),
            epilogue: &call.epilogue,
            accesses: if scratch.is_some() { &with_scratch[..] } else { &call.accesses[..] },
        };
        self.steps.iter().filter(|_| context.computes()).try_for_each(|step| match step {
            LoadedStep::Launch { launch, run, .. } => run(&running, launch),
            LoadedStep::OnHost(work) => work(&running),
        })
    }
}

/// Where the tensors of a call are, while its steps run.
pub struct Running<'a> {
    stream: &'a Stream,
    operands: [DevicePtr; 3],
    scratch: DevicePtr,
    epilogue: &'a Epilogue<'a>,
    accesses: &'a [Access<'a>],
}

impl<'a> Running<'a> {
    /// The device that they run on.
    pub fn device(&self) -> &Device {
        self.stream.device()
    }

    /// The address of index zero of a tensor that is not listed.
    #[inline]
    pub fn address<const N: usize>(&self, tensor: &Tensor<Place, N>) -> DevicePtr {
        self.address_of(tensor.at)
    }

    /// The address of a place that is not listed.
    #[inline]
    pub fn address_of(&self, place: Place) -> DevicePtr {
        self.start_of(place.memory).byte_offset(place.offset)
    }

    /// Where the members of a batch start, which are `step` elements apart unless they are listed.
    #[inline]
    pub fn origin(&self, place: Place, element_bytes: usize, step: isize) -> OriginParams {
        match place.start {
            Start::Listed => OriginParams::listed(
                self.start_of(place.memory),
                place.offset / element_bytes as isize,
            ),
            _ => OriginParams::spaced(self.address_of(place), step),
        }
    }

    /// What a step with this ending does with its sums.
    #[inline]
    pub fn epilogue(&self, ending: Ending) -> &'a Epilogue<'a> {
        match ending {
            Ending::Callers | Ending::Fused => self.epilogue,
            Ending::Overwrite => &Epilogue::OVERWRITE,
            Ending::Accumulate => &Epilogue::ACCUMULATE,
        }
    }

    #[inline]
    fn start_of(&self, memory: Memory) -> DevicePtr {
        match memory {
            Memory::Operand(index) => self.operands[usize::from(index)],
            Memory::Scratch => self.scratch,
        }
    }
}

/// Mirrors `Origin` in operands.h.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct OriginParams {
    /// The first member, or the list.
    pub data: DevicePtr,
    step: isize,
    is_listed: u32,
}

impl OriginParams {
    /// Members that lie `step` elements apart.
    #[inline]
    pub fn spaced(data: DevicePtr, step: isize) -> Self {
        Self { data, step, is_listed: 0 }
    }

    /// Members that lie `shift` elements past each address in a list.
    #[inline]
    pub fn listed(list: DevicePtr, shift: isize) -> Self {
        Self { data: list, step: shift, is_listed: 1 }
    }

    /// The same origin for an array of bytes.
    pub fn scaled(self, element_bytes: usize) -> Self {
        Self { step: self.step.wrapping_mul(element_bytes as isize), ..self }
    }

    /// Where a member starts.
    ///
    /// # Safety
    /// A list is on the host, and has this member.
    #[inline]
    pub unsafe fn member<T>(&self, member: usize) -> *mut T {
        if self.is_listed == 0 {
            let distance = self.step.wrapping_mul(member as isize);
            return self.data.as_ptr::<T>().wrapping_offset(distance);
        }
        // SAFETY: the caller's promise.
        unsafe { self.data.as_ptr::<*mut T>().add(member).read() }.wrapping_offset(self.step)
    }
}
