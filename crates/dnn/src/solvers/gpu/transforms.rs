//! The host's side of patches.h.

use wavelane_hal::{DevicePtr, ElementType, Geometry};
use wavelane_kcache::{Kernel, apply, mirrored};
use wavelane_primitives::EpilogueParams;
use wavelane_primitives::cost::Costs;
use wavelane_primitives::counting::Walk;
use wavelane_primitives::plan::{Outcome, Plan, Running};

use super::SINGLES;
use super::multiplier::Multiplier;
use super::product::Scratch;
use crate::form::Form;
use crate::solvers::patches::{Domain, Role, Transform};
use crate::tensor::{CHANNEL, Channels, OUTER, Tensor, X, Y};

/// The transforms magnify the error of the sums, which grows with their length.
const LONGEST_SUM: usize = 1024;

/// A kernel that transforms patches, either way. The sizes are those of [`Domain`].
pub(super) trait Basis: Copy + Send + Sync + 'static {
    const NUMBERS: usize;
    const THREADS: u32;
    /// Transforming takes this much longer than moving its bytes.
    const SLOWDOWN: fn(&Costs) -> f64;

    fn size(&self) -> usize;
    fn planes(&self) -> usize;
    fn taps(&self, filter: usize) -> usize;
    fn patches_in_block(&self) -> usize;
    fn template(&self) -> Kernel;
    fn table(&self, role: Role, is_inverse: bool) -> [f32; 36];
}

fn kernel(basis: &impl Basis, element: ElementType) -> Kernel {
    basis
        .template()
        .with_params::<Params>()
        .with_type("Element", element)
        .with_int("size", basis.size() as u32)
}

pub(super) fn kernels(bases: &[impl Basis]) -> Vec<Kernel> {
    bases.iter().flat_map(|basis| SINGLES.map(|element| kernel(basis, element))).collect()
}

/// Mirrors `Patches`.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    epilogue: EpilogueParams,
    tensor: DevicePtr,
    planes: DevicePtr,
    walk: Walk<5>,
    #[hip("height width")]
    shape: [u32; 2],
    #[hip("y_stride x_stride")]
    strides: [i32; 2],
    #[hip("reach_y reach_x")]
    reach: [u32; 2],
    plane_stride: u32,
    imaginary_stride: u32,
    twin_stride: u32,
    is_inverse: u32,
    table: [f32; 36],
}

#[derive(Clone, Copy)]
pub(super) struct OnGpu<B> {
    pub basis: B,
    pub multiplier: Multiplier,
}

impl<B: Basis> Domain for OnGpu<B> {
    const NUMBERS: usize = B::NUMBERS;
    const PITCH: usize = 4;

    fn size(&self) -> usize {
        self.basis.size()
    }

    fn planes(&self) -> usize {
        self.basis.planes()
    }

    fn taps(&self, filter: usize) -> usize {
        self.basis.taps(filter)
    }

    fn has_channels_last(image: &Tensor) -> bool {
        image.is_channels_last()
    }

    fn multiply(&self, plan: &mut Plan<'_>, form: &Form) -> Outcome {
        self.multiplier.write(plan, form, Scratch::ShortSums(LONGEST_SUM))
    }

    fn transform(&self, plan: &mut Plan<'_>, transform: Transform) {
        let Transform { role, is_inverse, tensor, planes, plane_stride, reach, ending, .. } =
            transform;
        // A piece of the windows reads only its part of x.
        let bytes = planes.bytes() + tensor.bytes().min(planes.bytes());
        let basis = self.basis;
        plan.launch(B::SLOWDOWN(plan.costs) * plan.streaming_seconds(bytes), move || {
            let walk = Walk::sorted(transform.start, &transform.axes, 1);
            let second_half =
                |axis: usize| planes.strides[axis] * (planes.shape[axis] / 2) as isize;
            let twin_stride = if role == Role::W { second_half(OUTER) } else { 0 };
            let (imaginary_stride, table) = (second_half(CHANNEL), basis.table(role, is_inverse));
            let params = move |running: &Running<'_>| {
                Ok(Params {
                    epilogue: running.epilogue(ending).params(tensor.element),
                    tensor: running.address(&tensor),
                    planes: running.address(&planes),
                    walk,
                    shape: [Y, X].map(|axis| tensor.shape[axis] as u32),
                    strides: [Y, X].map(|axis| tensor.strides[axis] as i32),
                    reach: reach.map(|reach| reach as u32),
                    plane_stride: plane_stride as u32,
                    imaginary_stride: imaginary_stride as u32,
                    twin_stride: twin_stride as u32,
                    is_inverse: is_inverse.into(),
                    table,
                })
            };
            let blocks = walk.count().div_ceil(basis.patches_in_block());
            let geometry = Geometry::strided(blocks, B::THREADS).starting_early();
            (kernel(&basis, tensor.element), geometry, params)
        });
    }
}
