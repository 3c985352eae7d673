//! The registry of solvers.

mod col2im;
mod cpu;
mod gpu;
mod patches;
mod toom_cook;

use wavelane_hal::ElementType;
use wavelane_kcache::select::cost::bytes_to_seconds;
use wavelane_kcache::select::{Offer, Solver};
use wavelane_primitives::Ending;
use wavelane_primitives::plan::{Outcome, Plan};

use crate::Direction;
use crate::form::Form;
use crate::tensor::{Parts, Tensor, X};

type Offers = Outcome<Vec<Offer<Form>>>;

/// Of two equal estimates the earlier wins.
pub(crate) static ALL: &[&dyn Solver<Form>] = &[
    &gpu::hopper::Hopper::Pointwise,
    &gpu::hopper::Hopper::Implicit,
    &gpu::hopper::Hopper::Split,
    &gpu::hopper::double::Double,
    &gpu::as_gemm::Flexible,
    &gpu::as_gemm::Planar,
    &gpu::pointwise::Pointwise,
    &gpu::implicit_matrix::ImplicitMatrix::Wide,
    &gpu::implicit_matrix::ImplicitMatrix::Narrow,
    &gpu::implicit::Implicit,
    &gpu::im2col::Im2col::Hopper,
    &gpu::im2col::Im2col::MatrixCores,
    &gpu::im2col::Im2col::Portable,
    &gpu::col2im::Col2im,
    &gpu::halo::Matrix,
    &gpu::halo::Depthwise,
    &gpu::strips::DEPTHWISE,
    &gpu::strips::ONE_BY_ONE,
    &gpu::strips::THREE_BY_THREE,
    &gpu::strips::LARGE_FILTER,
    &gpu::planes::Planes,
    &gpu::shallow::Shallow,
    &gpu::dots::Dots,
    &gpu::winograd::Winograd,
    &gpu::fft::Fft,
    &gpu::general::General,
    &cpu::direct::Direct,
    &cpu::rows::Rows,
    &cpu::dots::Dots,
    &cpu::gemm::Gemm,
    &cpu::col2im::Col2im,
    &cpu::winograd::Winograd,
    &cpu::general::General,
];

/// Describes each [phase](Form::phases) in turn, and fills those that meet no tap.
fn each_phase(
    plan: &mut Plan<'_>,
    form: &Form,
    write: impl Fn(&mut Plan<'_>, &Form) -> Outcome,
) -> Outcome {
    delay_for_gaps(plan, form);
    form.phases()?.iter().try_for_each(|phase| match phase.taps() {
        0 => fill(plan, phase.y, phase.ending),
        _ => plan.nest(|plan| write(plan, phase)),
    })
}

/// Writes sums of no terms.
fn fill(plan: &mut Plan<'_>, result: Tensor, ending: Ending) -> Outcome {
    match plan.device.architecture.is_gpu() {
        true => gpu::transfer::write(plan, Parts { count: 0, ..result.into() }, result, ending),
        false => cpu::fill(plan, result, ending),
    }
}

/// The phases of a strided data gradient each write a part of the same sectors, unless pixels fill those.
fn delay_for_gaps(plan: &mut Plan<'_>, form @ Form { x, .. }: &Form) {
    if form.direction == Direction::BackwardData
        && form.slides[2].step > 1
        && x.strides[X].unsigned_abs() * x.element.size() < gpu::SECTOR
        && plan.device.architecture.is_gpu()
    {
        plan.delay(plan.costs.product.gapped_writes * bytes_to_seconds(plan.device, x.bytes()));
    }
}

/// States the error of a Winograd or FFT offer, which is relative to the outputs as a whole. For
/// the 16-bit types it is about twice that of rounding alone.
fn normwise(offer: Offer<Form>, element: ElementType) -> Offer<Form> {
    offer.error_bound(match element {
        ElementType::F16 => 5e-4,
        ElementType::Bf16 => 4e-3,
        ElementType::F32 => 1e-5,
        _ => 1e-13,
    })
}
