//! The main loops that a solver may hand its pointwise product to.

use wavelane_hal::Properties;
use wavelane_kcache::select::Offer;
use wavelane_primitives::gemm::Tiles;
use wavelane_primitives::plan::{Outcome, Plan};

use super::product::Scratch;
use super::{HALVES, as_gemm, hopper, implicit_matrix, pointwise};
use crate::form::Form;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Multiplier {
    /// Hopper's tensor cores, in split precision.
    Split,
    /// Hopper's `f64` tensor cores.
    Double,
    /// Hopper's tensor cores, on 16 bits.
    Hopper,
    MatrixCores,
    /// Matrix cores, on any layout where it lies.
    Flexible,
    Portable,
}

impl Multiplier {
    pub const ALL: [Self; 6] = [
        Self::Split,
        Self::Double,
        Self::Hopper,
        Self::MatrixCores,
        Self::Flexible,
        Self::Portable,
    ];
    /// Those for a product in `f32`, whatever the convolution's type.
    pub const OF_TRANSFORMS: [Self; 3] = [Self::Split, Self::Double, Self::Portable];

    pub fn name(self) -> &'static str {
        match self {
            Self::Split => "split",
            Self::Double => "double",
            Self::Hopper => "hopper",
            Self::MatrixCores => "matrix-cores",
            Self::Flexible => "flexible",
            Self::Portable => "plain",
        }
    }

    /// The offer that `make` gives for a convolution, if this suits it, with what this implies.
    pub fn offer(
        self,
        form: &Form,
        device: &Properties,
        make: impl FnOnce() -> Outcome<Offer<Form>>,
    ) -> Outcome<Offer<Form>> {
        match self {
            Self::Split | Self::Double => hopper::require_f32(form, device)?,
            Self::Hopper => hopper::require_tensor_cores(form, device)?,
            Self::MatrixCores | Self::Flexible => {}
            Self::Portable => return make(),
        }
        Ok(make()?.architecture_specific())
    }

    /// The form is pointwise, and is no data gradient. `scratch` is for the portable main loop.
    pub fn write(self, plan: &mut Plan<'_>, form: &Form, scratch: Scratch) -> Outcome {
        // A convolution's loop sets sums of 16-bit inputs aside before it writes them in `f32`.
        let tiles = match self {
            Self::Hopper => Tiles::Hopper,
            Self::MatrixCores if HALVES.contains(&form.element()) => Tiles::MatrixCores,
            _ => return self.write_own(plan, form, scratch),
        };
        let as_gemm = plan.part(|plan| as_gemm::write(plan, form, tiles));
        let own = plan.part(|plan| self.write_own(plan, form, scratch));
        plan.append_quickest(vec![as_gemm, own])
    }

    fn write_own(self, plan: &mut Plan<'_>, form: &Form, scratch: Scratch) -> Outcome {
        match self {
            Self::Split | Self::Hopper => hopper::write_pointwise(plan, form),
            Self::Double => hopper::double::write(plan, form),
            Self::MatrixCores => implicit_matrix::write_pointwise(plan, form),
            Self::Flexible => as_gemm::write(plan, form, Tiles::Flexible),
            Self::Portable => pointwise::write(plan, form, scratch),
        }
    }
}
