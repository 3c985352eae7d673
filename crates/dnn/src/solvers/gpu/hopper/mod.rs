//! The solvers for Hopper's tensor cores.

pub(in crate::solvers) mod double;
mod maps;
mod product;
mod staging;

use wavelane_hal::{Architecture, ElementType, Properties};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Kernel, Source, embed};
use wavelane_primitives::plan::{Outcome, Plan};
use wavelane_primitives::product::hopper::{
    LINE_ELEMENTS, flat_tile, require_hopper, warpgroup_tiles,
};
use wavelane_primitives::product::{Repacking, Tile};

use super::product::{Phases, Scratch, offer_tiles};
use super::{HALVES, require_half, require_pointwise, template};
use crate::Direction;
use crate::form::Form;
use crate::solvers::Offers;
use staging::Staged;

static SOURCE: Source = embed!("implicit_hopper.hip");
pub(super) const LINE: usize = LINE_ELEMENTS as usize;
/// TMA starts its lines on multiples of this many elements.
const PACK: usize = 8;

/// The kernels differ in which operands are transposed.
fn kernel(tile: Tile, direction: Direction) -> Kernel {
    let name = match direction {
        Direction::BackwardWeights => "wl::hopper::ImplicitHopperWeights",
        _ => "wl::hopper::ImplicitHopper",
    };
    let kernel =
        tile.configure(template(&SOURCE, name).with_params::<product::Params>(), tile.element);
    kernel.with_flag("filter_is_transposed", direction == Direction::BackwardData)
}

fn tiles(element: ElementType, direction: Direction) -> impl Iterator<Item = Tile> + Clone {
    let has_flat = direction == Direction::BackwardWeights;
    warpgroup_tiles(element).chain(has_flat.then(|| flat_tile(element)))
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::solvers) enum Hopper {
    /// Takes the input as a plain matrix, and never copies a tensor.
    Pointwise,
    Implicit,
    /// Takes `f32`, in split precision.
    Split,
}

impl Solver<Form> for Hopper {
    fn name(&self) -> &'static str {
        match self {
            Self::Pointwise => "gemm/hopper-1x1",
            Self::Implicit => "implicit-gemm/hopper",
            Self::Split => "implicit-gemm/hopper-split",
        }
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        let this = *self;
        if this == Self::Pointwise {
            require_pointwise(form)?;
        }
        match this {
            Self::Split => require_f32(form, device)?,
            _ => require_tensor_cores(form, device)?,
        }
        require_wide_groups(form)?;
        let tiles = tiles(form.element(), form.direction);
        let lean = tiles.clone().find(|tile| (tile.rows, tile.columns) == (128, 64));
        let lean = lean.ok_or(Declined::new("has no tile"))?;
        let offers = offer_tiles(tiles, lean, device, |plan, tile, scratch| {
            let staged = match this {
                Self::Pointwise => Staged::in_place(*form),
                _ => Staged::new(plan, *form)?,
            };
            let is_matrix = this != Self::Implicit && staged.form.is_pointwise();
            Phases::write(plan, &staged.form, |plan, phases| {
                product::write(plan, &staged, phases, is_matrix, tile, scratch)
            })
        });
        Ok(offers?.into_iter().map(Offer::architecture_specific).collect())
    }

    fn kernels(&self, target: &Architecture) -> Vec<Kernel> {
        let (elements, mut kernels) = match self {
            Self::Implicit if target.is_hopper() => (&HALVES[..], Vec::new()),
            Self::Split if target.is_hopper() => {
                (&[ElementType::F32][..], vec![Repacking::Split.kernel(ElementType::F32)])
            }
            _ => return Vec::new(),
        };
        for &element in elements {
            for direction in Direction::ALL {
                kernels.extend(tiles(element, direction).map(|tile| kernel(tile, direction)));
            }
        }
        kernels
    }
}

pub(super) fn require_tensor_cores(form: &Form, device: &Properties) -> Outcome {
    require_hopper(device)?;
    Declined::unless(form.has_terms(), "has nothing to multiply")?;
    require_half(form)?;
    Declined::unless(form.has_small_shapes(), "has 32-bit coordinates")
}

pub(super) fn require_f32(form: &Form, device: &Properties) -> Outcome {
    require_hopper(device)?;
    Declined::unless(form.has_terms(), "has nothing to multiply")?;
    Declined::unless(form.element() == ElementType::F32, "takes only f32")?;
    Declined::unless(form.is_small(), "has 32-bit indices")
}

/// A step that ran on into the next group would pick up its NaNs.
fn require_wide_groups(form: &Form) -> Outcome {
    let wholes = match form.direction {
        Direction::Forward => [LINE, 1],
        Direction::BackwardData => [1, LINE],
        Direction::BackwardWeights => [PACK, PACK],
    };
    let fits =
        form.channels().is_multiple_of(wholes[0]) && form.filters().is_multiple_of(wholes[1]);
    Declined::unless(fits || form.groups() == 1, "takes no groups this narrow")
}

/// Multiplies with the best tile. The form is pointwise, and is no data gradient.
pub(super) fn write_pointwise(plan: &mut Plan<'_>, &form: &Form) -> Outcome {
    require_wide_groups(&form)?;
    let staged = Staged::new(plan, form)?;
    let phases = Phases::one(staged.form);
    let part =
        |tile| plan.part(|plan| product::write(plan, &staged, &phases, true, tile, Scratch::Free));
    let parts = tiles(form.element(), form.direction).map(part).collect();
    plan.append_quickest(parts)
}
