//! The solvers for Hopper's tensor cores.

mod cost;
pub(in crate::solvers) mod double;
mod maps;
mod output;
mod product;
mod staging;

use wavelane_hal::{Architecture, ElementType, Properties};
use wavelane_kcache::select::{Accuracy, Declined, Offer, Solver};
use wavelane_kcache::{Kernel, Source, embed};
use wavelane_primitives::tiling::{Extents, HopperTile, LINE_ELEMENTS};

use super::product::{Scratch, offer_tiles};
use super::{each_phase, template};
use crate::Direction;
use crate::form::Form;
use crate::recipe::{Outcome, Recipe};
use crate::solvers::Offers;
use product::ImplicitProduct;
use staging::Staged;

static SOURCE: Source = embed!("implicit_hopper.hip");
pub(super) const LINE: usize = LINE_ELEMENTS as usize;
/// TMA starts its lines on multiples of this many elements.
const PACK: usize = 8;

/// The kernels differ in which operands are transposed.
fn kernel(element: ElementType, tile: &HopperTile, direction: Direction) -> Kernel {
    if direction == Direction::BackwardWeights {
        return tile.configure(
            template(&SOURCE, "wl::hopper::ImplicitHopperWeights").with_params::<product::Params>(),
            element,
        );
    }
    tile.configure(
        template(&SOURCE, "wl::hopper::ImplicitHopper").with_params::<product::Params>(),
        element,
    )
    .with_flag("filter_is_transposed", direction == Direction::BackwardData)
}

fn tiles(
    element: ElementType,
    direction: Direction,
) -> impl Iterator<Item = &'static HopperTile> + Clone {
    let is_split = element == ElementType::F32;
    let flat = (direction == Direction::BackwardWeights).then_some(&HopperTile::FLAT);
    let usual = if is_split { HopperTile::SPLIT } else { HopperTile::ALL };
    usual.iter().chain(HopperTile::BETWEEN.iter().chain(flat).filter(move |_| !is_split))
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
        match this {
            Self::Pointwise => {
                Declined::unless(form.is_pointwise(), "takes only 1 × 1 with no stride or padding")?
            }
            _ => Declined::unless(form.is_flat(), "takes two spatial axes")?,
        }
        match this {
            Self::Split => require_f32(form, device)?,
            _ => require_tensor_cores(form, device)?,
        }
        require_wide_groups(form)?;
        let tiles = tiles(form.element(), form.direction);
        let lean = tiles.clone().find(|tile| (tile.rows, tile.columns) == (128, 64));
        let lean = lean.ok_or(Declined::new("has no tile"))?;
        let offers = offer_tiles(tiles, lean, form, device, move |recipe, &form, tile, scratch| {
            let staged = match this {
                Self::Pointwise => Staged::in_place(form),
                _ => Staged::new(recipe, form)?,
            };
            write(
                recipe,
                &staged,
                this != Self::Implicit && staged.form.is_pointwise(),
                tile,
                scratch,
            )
        });
        let accuracy = if this == Self::Split { Accuracy::Split } else { Accuracy::Full };
        let mark = |offer: Offer<Form>| offer.architecture_specific().accuracy(accuracy);
        Ok(offers?.into_iter().map(mark).collect())
    }

    fn kernels(&self, target: &Architecture) -> Vec<Kernel> {
        let (elements, mut kernels) = match self {
            Self::Implicit => (HopperTile::elements(target), Vec::new()),
            Self::Split if target.is_hopper() => {
                (&[ElementType::F32][..], vec![staging::planes_kernel()])
            }
            _ => return Vec::new(),
        };
        for &element in elements {
            for direction in Direction::ALL {
                kernels
                    .extend(tiles(element, direction).map(|tile| kernel(element, tile, direction)));
            }
        }
        kernels
    }
}

/// A data gradient takes one launch for all its phases or one for each, whichever is quicker.
fn write(
    recipe: &mut Recipe<'_>,
    staged: &Staged,
    is_matrix: bool,
    tile: &'static HopperTile,
    scratch: Scratch,
) -> Outcome {
    let apart = |recipe: &mut Recipe<'_>| {
        each_phase(recipe, &staged.form, |recipe, phase| {
            let product = ImplicitProduct::new(staged, phase, is_matrix)?;
            product.write(recipe, tile, product.split(recipe, tile, scratch))
        })
    };
    if let Ok(merged) = ImplicitProduct::merged(staged) {
        let split = merged.split(recipe, tile, scratch);
        if recipe.seconds_of(apart).is_none_or(|seconds| split.seconds <= seconds) {
            return merged.write(recipe, tile, split);
        }
    }
    apart(recipe)
}

fn any_product(form: &Form) -> Extents {
    Extents { batch: 1, rows: 1, columns: 1, depth: form.has_terms().into() }
}

pub(super) fn require_tensor_cores(form: &Form, device: &Properties) -> Outcome {
    HopperTile::check(form.element(), any_product(form), device)?;
    Declined::unless(form.has_small_shapes(), "has 32-bit coordinates")
}

pub(super) fn require_f32(form: &Form, device: &Properties) -> Outcome {
    HopperTile::check_extents(any_product(form), device)?;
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
pub(super) fn write_pointwise(recipe: &mut Recipe<'_>, &form: &Form) -> Outcome {
    require_wide_groups(&form)?;
    let staged = Staged::new(recipe, form)?;
    let product = ImplicitProduct::new(&staged, &staged.form, true)?;
    let splits = tiles(staged.element, form.direction)
        .map(|tile| (tile, product.split(recipe, tile, Scratch::Free)));
    let best = splits.min_by(|a, b| a.1.total_seconds.total_cmp(&b.1.total_seconds));
    let (tile, split) = best.ok_or(Declined::new("has no tile"))?;
    product.write(recipe, tile, split)
}
