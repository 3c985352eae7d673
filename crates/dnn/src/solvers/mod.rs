//! The registry of solvers.

mod cpu;
mod gpu;
mod patches;
mod toom_cook;

use wavelane_hal::ElementType;
use wavelane_kcache::select::{Offer, Solver};

use crate::form::Form;
use crate::recipe::{Outcome, Recipe};
use crate::tensor::Parts;

type Offers = Outcome<Vec<Offer<Form>>>;

/// Of two equal estimates the earlier wins.
pub(crate) static ALL: &[&dyn Solver<Form>] = &[
    &gpu::hopper::Hopper::Pointwise,
    &gpu::hopper::Hopper::Implicit,
    &gpu::hopper::Hopper::Split,
    &gpu::hopper::double::Double,
    &gpu::pointwise::Pointwise,
    &gpu::implicit::Implicit::MatrixCores,
    &gpu::implicit::Implicit::Portable,
    &gpu::im2col::ON_HOPPER,
    &gpu::im2col::PORTABLE,
    &gpu::col2im::Col2im,
    &gpu::halo::Matrix,
    &gpu::halo::Depthwise,
    &gpu::strips::DEPTHWISE,
    &gpu::strips::ONE_BY_ONE,
    &gpu::strips::THREE_BY_THREE,
    &gpu::strips::LARGE_FILTER,
    &gpu::winograd::Winograd,
    &gpu::fft::Fft,
    &gpu::general::General,
    &cpu::direct::Direct,
    &cpu::gemm::Gemm,
    &cpu::winograd::Winograd,
    &cpu::general::General,
];

/// The offers that were made, or the last reason for making none.
fn any_of(attempts: impl IntoIterator<Item = Outcome<Offer<Form>>>) -> Offers {
    let (mut offers, mut refusal) = (Vec::new(), None);
    for attempt in attempts {
        match attempt {
            Ok(offer) => offers.push(offer),
            Err(declined) => refusal = Some(declined),
        }
    }
    refusal.filter(|_| offers.is_empty()).map_or(Ok(offers), Err)
}

/// Describes each [phase](Form::phases) in turn, and fills those that meet no tap.
fn each_phase(
    recipe: &mut Recipe<'_>,
    form: &Form,
    write: impl Fn(&mut Recipe<'_>, &Form) -> Outcome,
) -> Outcome {
    form.phases()?.iter().try_for_each(|phase| match phase.taps() {
        0 if recipe.device.architecture.is_gpu() => gpu::transfer::write(
            recipe,
            Parts { count: 0, ..phase.y.into() },
            phase.y,
            phase.ending,
        ),
        0 => cpu::fill(recipe, phase.y, phase.ending),
        _ => recipe.scoped(|recipe| write(recipe, phase)),
    })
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
