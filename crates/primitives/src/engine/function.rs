//! The functions that are handed to the engine, and the kernels that are built from them.

use std::hash::{Hash, Hasher};

use wavelane_hal::ElementType;
use wavelane_kcache::mirror::{Mirror, Mirrored};
use wavelane_kcache::{Kernel, Source};

use super::gpu::Work;
use super::rows::RowKernel;
use super::space::PACK_BYTES;
use super::{Reduction, Teams, Total, transpose};
use crate::{Elementary, HEADERS};

/// A HIP struct that engine.h can run.
#[derive(Debug)]
pub struct DeviceFunction {
    source: &'static Source,
    name: &'static str,
    pub(super) inputs: u32,
    pub(super) job: Job,
    has_padding: bool,
    /// Its fields where it computes in `f32`, and in `f64`.
    params: Option<[&'static Mirror; 2]>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Job {
    Elementwise,
    MapLines,
    Reduce(Reduction),
    ReduceAndMap(Reduction),
}

impl DeviceFunction {
    /// An element-wise function of one to three inputs. It is a template of the compute type.
    pub const fn map(source: &'static Source, name: &'static str, inputs: u32) -> Self {
        Self { source, name, inputs, job: Job::Elementwise, has_padding: false, params: None }
    }

    /// A function that maps each line with constants of its own. Like the two below, it is a
    /// template of the element type.
    pub const fn map_lines(source: &'static Source, name: &'static str, inputs: u32) -> Self {
        Self { source, name, inputs, job: Job::MapLines, has_padding: false, params: None }
    }

    /// A function that reduces each line.
    pub const fn reduce(
        source: &'static Source,
        name: &'static str,
        inputs: u32,
        reduction: Reduction,
    ) -> Self {
        Self { source, name, inputs, job: Job::Reduce(reduction), has_padding: false, params: None }
    }

    /// A function that reduces each line, and then maps it.
    pub const fn reduce_and_map(
        source: &'static Source,
        name: &'static str,
        inputs: u32,
        reduction: Reduction,
    ) -> Self {
        Self {
            source,
            name,
            inputs,
            job: Job::ReduceAndMap(reduction),
            has_padding: false,
            params: None,
        }
    }

    /// For a function that reduces and maps, and whose `padding()` is an input that adds nothing to a
    /// line. Lines of odd lengths are then moved in packs too.
    pub const fn with_padding(self) -> Self {
        Self { has_padding: true, ..self }
    }

    /// Lets it compile only if it is [laid out](wavelane_kcache::mirror) like `Single` where it
    /// computes in `f32`, and like `Double` in `f64`.
    pub const fn with_params<Single: Mirrored, Double: Mirrored>(self) -> Self {
        Self { params: Some([Single::MIRROR, Double::MIRROR]), ..self }
    }

    /// Every kernel that may be built from it.
    pub fn kernels(&'static self) -> impl Iterator<Item = Kernel> {
        let walks: &[bool] = if self.job == Job::Elementwise { &[false] } else { &[false, true] };
        let of_type = move |element: ElementType| {
            let variant = move |pack, is_across, fit| Variant {
                function: self,
                element,
                pack,
                is_across,
                fit,
            };
            let of_walk = move |&is_across| {
                self.packs(element, is_across).map(move |pack| variant(pack, is_across, Fit::Whole))
            };
            let odd = self.odd_fit().map(|fit| variant(PACK_BYTES / element.size(), false, fit));
            walks.iter().flat_map(of_walk).chain(odd).map(Variant::kernel)
        };
        ElementType::FLOATS.iter().copied().flat_map(of_type)
    }

    /// How it can move packs where the finest axis is not made of them.
    pub(super) fn odd_fit(&self) -> Option<Fit> {
        match self.job {
            Job::Elementwise => Some(Fit::Straddling),
            _ => self.has_padding.then_some(Fit::Ragged),
        }
    }

    /// The elements that one access may move, the most first.
    pub(super) fn packs(
        &self,
        element: ElementType,
        is_across: bool,
    ) -> impl Iterator<Item = usize> + use<> {
        // Planes such as 14 × 14 are common, and single 16-bit accesses are slow. Across lines, a
        // thread has registers for only four of them.
        let has_halves = element.size() == 2 && self.job != Job::Elementwise;
        let whole = PACK_BYTES / element.size();
        [(!has_halves || !is_across).then_some(whole), has_halves.then_some(whole / 2), Some(1)]
            .into_iter()
            .flatten()
    }
}

impl Job {
    pub const fn reduction(self) -> Option<Reduction> {
        match self {
            Self::Reduce(reduction) | Self::ReduceAndMap(reduction) => Some(reduction),
            Self::Elementwise | Self::MapLines => None,
        }
    }

    pub const fn maps(self) -> bool {
        !matches!(self, Self::Reduce(_))
    }
}

/// Functions are statics, so each is its address.
impl PartialEq for DeviceFunction {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for DeviceFunction {}

impl Hash for DeviceFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

/// A function of a tensor's lines, with `N` inputs, that computes in `S`.
///
/// The struct is the parameter of its [`DEVICE`](Self::DEVICE) twin, and so is laid out like it.
/// The methods are the CPU's side. Those that are `unsafe` take the number of one of the call's
/// [`Lines`](super::Lines).
pub trait LineFunction<S: Elementary, const N: usize>: Copy + Sync {
    /// The HIP twin, which also says whether lines are reduced, mapped or both.
    const DEVICE: &'static DeviceFunction;

    /// Whether [`map`](Self::map) gets e^(x − largest) for its first input x, which saves working
    /// that out twice. It then has no other input, and a line's first constant is its largest value.
    const MAPS_EXPONENTIALS: bool = false;

    /// A value of the line's own for its [`terms`](Self::terms).
    ///
    /// # Safety
    /// The line is the call's.
    unsafe fn centre(&self, _line: isize) -> S {
        S::ZERO
    }

    /// What the inputs at one index add to [two sums](Reduction::TwoSums).
    #[inline(always)]
    fn terms(&self, _centre: S, inputs: [S; N]) -> [S; 2] {
        [inputs[0], S::ZERO]
    }

    /// Stores what a line was reduced to.
    ///
    /// # Safety
    /// The line is the call's, and no other thread has it.
    unsafe fn publish(&self, _line: isize, _total: Total<S>) {}

    /// What [`map`](Self::map) needs to know of a line.
    ///
    /// # Safety
    /// The line is the call's.
    unsafe fn constants(&self, _line: isize, _total: Total<S>) -> [S; 4] {
        [S::ZERO; 4]
    }

    /// One output. Mark it `#[inline(always)]`, so that its loop is vectorised.
    fn map(&self, _constants: [S; 4], inputs: [S; N]) -> S {
        inputs[0]
    }
}

/// One instance of `Engine` in engine.h.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Variant {
    pub function: &'static DeviceFunction,
    pub element: ElementType,
    pub pack: usize,
    pub is_across: bool,
    pub fit: Fit,
}

/// How packs lie along the finest axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Fit {
    /// It is made of them.
    Whole,
    /// Lines may start and end inside one.
    Ragged,
    /// The output has no gaps, and one of its packs may reach from one run into the next.
    Straddling,
}

impl Variant {
    /// The packs of each input that a thread has in flight.
    pub fn unroll(&self) -> usize {
        let DeviceFunction { job, inputs, .. } = *self.function;
        match (job, self.pack) {
            (Job::Elementwise, 2..) => 2,
            (_, 1) => 8 / inputs.next_power_of_two() as usize,
            _ => {
                4 * PACK_BYTES
                    / (self.pack * self.element.size())
                    / inputs.next_power_of_two() as usize
            }
        }
    }

    /// The most in a block. A large team keeps a long line in its registers between the two passes.
    pub fn threads(&self) -> usize {
        match self.function.job {
            Job::ReduceAndMap(_) if !self.is_across => 4 * Teams::USUAL_THREADS,
            _ => Teams::USUAL_THREADS,
        }
    }

    /// The threads that a compute unit has registers for. Across lines, each has several to keep.
    pub fn resident(&self) -> usize {
        if self.is_across && self.pack > 1 && self.function.job.maps() { 768 } else { 1024 }
    }

    fn kernel(self) -> Kernel {
        let DeviceFunction { source, name, inputs, job, params, .. } = *self.function;
        let work = match inputs {
            1 => Work::<1>::MIRROR,
            2 => Work::<2>::MIRROR,
            _ => Work::<3>::MIRROR,
        };
        let kernel = Kernel::function(
            source,
            name,
            if job == Job::Elementwise { "wl::Map" } else { "wl::Lines" },
        );
        let own = params
            .map(|[single, double]| if self.element == ElementType::F64 { double } else { single });
        own.into_iter()
            .fold(kernel, |kernel, own| kernel.with_mirror("Given", own))
            .with_mirror("Work", work)
            .with_headers(HEADERS)
            .with_type("Element", self.element)
            .with_int("inputs", inputs)
            .with_int("pack", self.pack as u32)
            .with_int("unroll", self.unroll() as u32)
            .with_int("threads", self.threads() as u32)
            .with_int("resident", self.resident() as u32)
            .with_flag("is_across", self.is_across)
            .with_flag("is_ragged", self.fit == Fit::Ragged)
            .with_flag("straddles", self.fit == Fit::Straddling)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum EngineKernel {
    Function(Variant),
    Rows(RowKernel),
    Transpose(ElementType),
}

impl From<EngineKernel> for Kernel {
    fn from(kernel: EngineKernel) -> Self {
        match kernel {
            EngineKernel::Function(variant) => variant.kernel(),
            EngineKernel::Rows(kernel) => kernel.into(),
            EngineKernel::Transpose(element) => transpose::kernel(element),
        }
    }
}
